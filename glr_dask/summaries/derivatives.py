"""The loss and its derivatives at some coefficients: what each step of a solver asks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import combinations
from typing import Any

import numpy as np

from glr_dask.execution.summing import add, total
from glr_dask.losses.loss import Loss
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.gram import Gram
from glr_dask.matrix.layout import WorkingLayout
from glr_dask.matrix.working import WorkingMatrix, cache_tiles
from glr_dask.summaries.questions import Question

_BATCH_CELLS = 1 << 21  # How many values of η to compute with one matrix product.


class Detail(Enum):
    """How much curvature to gather beside the loss and the gradient."""

    NONE = auto()
    DIAGONAL = auto()
    ROUGH = auto()  # float32: good enough to step by
    EXACT = auto()
    FINAL = auto()  # exact, with what standard errors need


@dataclass(frozen=True, eq=False)
class Derivatives:
    """Weighted sums over rows, in the working columns.

    `curvature` has one matrix, or one for every two classes. `diagonal` holds U'h and (U²)'h for
    the rows' curvatures h. `information` is given where it differs from the curvature.
    """

    loss: float
    gradient: np.ndarray
    curvature: list[Gram] | None = None
    diagonal: np.ndarray | None = None
    information: list[Gram] | None = None
    pearson: float | None = None

    def __add__(self, other: Derivatives) -> Derivatives:
        with np.errstate(over="ignore", invalid="ignore"):
            return Derivatives(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True, eq=False)
class Probe(Question[Derivatives]):
    """The derivatives at some working coefficients, of the shape (outputs, working columns)."""

    likelihood: Likelihood
    weights: np.ndarray
    detail: Detail

    reason = "Each step of this solver needs every row."

    @property
    def name(self) -> str:
        first_order = self.detail in (Detail.NONE, Detail.DIAGONAL)
        return "gradient-step" if first_order else "newton-step"

    def answer(self, block: DesignBlock) -> Derivatives:
        return self.likelihood.answer([self], block)[0]

    @classmethod
    def answer_all(cls, questions: Sequence[Probe], block: DesignBlock) -> list[Derivatives]:
        alike: dict[Likelihood, list[Probe]] = {}
        for probe in questions:
            alike.setdefault(probe.likelihood, []).append(probe)
        answers = {owner: iter(owner.answer(probes, block)) for owner, probes in alike.items()}
        return [next(answers[probe.likelihood]) for probe in questions]


def response(
    block: DesignBlock, family: Loss, classes: np.ndarray | None, target: int
) -> np.ndarray:
    """The target as the family takes it: one row of numbers, or an indicator row for each class."""
    if block.label is None or classes is None:
        return block.targets[target][None]
    first = 0 if family.couples_outputs else 1
    return (block.label.codes_in(classes) == np.arange(first, len(classes))[:, None]).astype(float)


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A family on a layout: everything that a worker needs to answer probes."""

    family: Loss
    layout: WorkingLayout
    classes: np.ndarray | None = None
    target: int = 0

    def answer(
        self, probes: Sequence[Probe], block: DesignBlock, matrix: WorkingMatrix | None = None
    ) -> list[Derivatives]:
        """The block's `Derivatives` at each probe. Its `matrix` may be built already."""
        if matrix is None:
            tiles = cache_tiles(block, self.layout)
            return total(self.answer(probes, t, WorkingMatrix.of(t, self.layout)) for t in tiles)
        y = response(block, self.family, self.classes, self.target)
        size = max(1, _BATCH_CELLS // y.size)
        batches = (probes[start : start + size] for start in range(0, len(probes), size))
        with np.errstate(all="ignore"):  # A step too far gives an infinite loss, and is retried.
            return [sums for some in batches for sums in self._answer_batch(block, matrix, y, some)]

    def _answer_batch(
        self, block: DesignBlock, matrix: WorkingMatrix, y: np.ndarray, probes: Sequence[Probe]
    ) -> list[Derivatives]:
        etas = matrix.times(np.concatenate([probe.weights for probe in probes]))
        if block.offset is not None:
            etas += block.offset
        found = []
        for probe, eta in zip(probes, etas.reshape(len(probes), *y.shape), strict=True):
            loss, slope, curvature = self.family.row_loss(y, eta)
            details = self._details(block, matrix, probe.detail, eta, slope, curvature)
            found.append((float(block.weighted(loss).sum()), details))
            eta[:] = block.weighted(slope)
        gradients = matrix.transposed_times(etas).reshape(len(probes), len(y), -1)
        return [
            Derivatives(loss, gradient, **details)
            for (loss, details), gradient in zip(found, gradients, strict=True)
        ]

    def _details(
        self,
        block: DesignBlock,
        matrix: WorkingMatrix,
        detail: Detail,
        eta: np.ndarray,
        slope: np.ndarray,
        curvature: np.ndarray,
    ) -> dict[str, Any]:
        multinomial = self.family.couples_outputs
        if detail is Detail.NONE:
            return {}
        if detail is Detail.DIAGONAL:
            own = block.weighted(curvature * (1 - curvature) if multinomial else curvature)
            sums = [matrix.transposed_times(own), matrix.squared().transposed_times(own)]
            return {"diagonal": np.array(sums)}
        parts = (p * q for p, q in combinations(curvature, 2)) if multinomial else curvature
        rough = detail is Detail.ROUGH
        details: dict[str, Any] = {
            "curvature": [matrix.gram(block.weighted(h), rough) for h in parts]
        }
        if detail is Detail.FINAL and not multinomial:
            expected = curvature if self.family.canonical else self.family.information(eta)
            if not self.family.canonical:
                details["information"] = [matrix.gram(block.weighted(expected[0]))]
            details["pearson"] = float(
                block.weighted(slope**2 / np.maximum(expected, 1e-300)).sum()
            )
        return details
