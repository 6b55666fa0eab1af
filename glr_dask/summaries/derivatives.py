"""What an iterative solver asks of the rows, and how a block answers.

A solver is a generator: it yields the probes for the next pass and is sent their sums. It never
reads data itself, so the solvers of many folds, penalties or groups can share each pass.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import combinations
from typing import Any, TypeVar

import numpy as np

from glr_dask.execution.summing import add, total
from glr_dask.losses.loss import Loss
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.gram import Gram
from glr_dask.matrix.layout import CONSTANT, WorkingLayout
from glr_dask.matrix.working import WorkingMatrix, cache_tiles

_BATCH_CELLS = 1 << 21  # How many values of η to compute with one matrix product.


class Detail(Enum):
    """How much curvature to gather beside the loss and the gradient."""

    NONE = auto()
    DIAGONAL = auto()
    ROUGH = auto()  # float32: good enough to step by
    EXACT = auto()
    FINAL = auto()  # exact, with what standard errors need


@dataclass(frozen=True, eq=False)
class Probe:
    """Weights (outputs, working columns) to try. With a single column they are an intercept."""

    weights: np.ndarray
    detail: Detail
    target: int = 0
    key: Any = None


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


Result = TypeVar("Result")
Solver = Generator[list[Probe], list[Any], Result]


def run(solver: Solver[Result], answer: Callable[[list[Probe]], list[Any]]) -> Result:
    """Drive a solver to its end. Each call of `answer` is a pass."""
    try:
        probes = next(solver)
        while True:
            probes = solver.send(answer(probes))
    except StopIteration as end:
        return end.value


def together(solvers: Sequence[Solver[Any]]) -> Solver[list[Any]]:
    """Several solvers as one, which lasts as many passes as the slowest."""
    results: list[Any] = [None] * len(solvers)
    answers: dict[int, Any] = dict.fromkeys(range(len(solvers)))
    while True:
        asking = {}
        for i, answer in answers.items():
            try:
                asking[i] = solvers[i].send(answer)
            except StopIteration as end:
                results[i] = end.value
        if not asking:
            return results
        sums = iter((yield [probe for probes in asking.values() for probe in probes]))
        answers = {i: [next(sums) for _ in probes] for i, probes in asking.items()}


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

    def answer(
        self, probes: Sequence[Probe], block: DesignBlock, rows: WorkingMatrix | None = None
    ) -> list:
        """The block's `Derivatives` at each probe. `rows` is its matrix, if already built."""
        if rows is not None:
            return self._answer_tile(probes, block, rows)
        intercepts = [probe for probe in probes if probe.weights.shape[1] == 1]  # Need no tiles.
        others = [probe for probe in probes if probe.weights.shape[1] != 1]
        answers = self._answer_tile(intercepts, block, None) + total(
            self._answer_tile(others, tile, None) for tile in cache_tiles(block, self.layout)
        )
        found = dict(zip(intercepts + others, answers, strict=True))
        return [found[probe] for probe in probes]

    def _answer_tile(
        self, probes: Sequence[Probe], block: DesignBlock, rows: WorkingMatrix | None
    ) -> list:
        answers: list[Derivatives | None] = [None] * len(probes)
        alike: dict[tuple[int, int], list[int]] = {}
        for i, probe in enumerate(probes):
            alike.setdefault((probe.weights.shape[1], probe.target), []).append(i)
        with np.errstate(all="ignore"):  # A step too far gives an infinite loss, and is retried.
            for (width, target), members in alike.items():
                own = block.tallied() if width == 1 else block
                if width == 1:
                    matrix = WorkingMatrix.of(own, CONSTANT)
                else:
                    matrix = rows = rows or WorkingMatrix.of(block, self.layout)
                y = response(own, self.family, self.classes, target)
                batch = max(1, _BATCH_CELLS // y.size)
                for start in range(0, len(members), batch):
                    some = members[start : start + batch]
                    found = self._answer_batch(own, matrix, y, [probes[i] for i in some])
                    for i, derivatives in zip(some, found, strict=True):
                        answers[i] = derivatives
        return answers

    def _answer_batch(
        self, block: DesignBlock, matrix: WorkingMatrix, y: np.ndarray, probes: list[Probe]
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
