"""The loss and its derivatives at some coefficients: what each step of a solver asks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from itertools import combinations

import numpy as np

from glr_dask.execution.summing import add, total
from glr_dask.losses.loss import Loss, RowLoss
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.gram import Gram
from glr_dask.matrix.layout import WorkingLayout
from glr_dask.matrix.working import WorkingMatrix, cache_tiles
from glr_dask.summaries.questions import Key, Question

_BATCH_CELLS = 1 << 20  # How many values of η to hold at once.
_MANY_CLASSES = 5  # From here, one large product beats a Gram matrix for every two classes.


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

    `curvature` is as `Rows.grams` gives it, and `diagonal` as `Rows.diagonal` does.
    `information` is given where it differs from the curvature.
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
    """The derivatives at some working coefficients, of the shape (outputs, working columns).

    The rows of the fold `without` do not count.
    """

    likelihood: Likelihood
    weights: np.ndarray
    detail: Detail
    without: Key = None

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

    def rows(self, block: DesignBlock, matrix: WorkingMatrix | None = None) -> Rows:
        y = response(block, self.family, self.classes, self.target)
        return Rows(self.family, block, matrix or WorkingMatrix.of(block, self.layout), y)

    def tiles(self, block: DesignBlock) -> Iterator[Rows]:
        """A block in pieces that stay small, however many classes there are."""
        n_classes = 1 if self.classes is None else len(self.classes)
        for tile in cache_tiles(block, self.layout):
            yield from map(self.rows, tile.tiles(_BATCH_CELLS // n_classes))

    def answer(
        self, probes: Sequence[Probe], block: DesignBlock, matrix: WorkingMatrix | None = None
    ) -> list[Derivatives]:
        """The block's `Derivatives` at each probe. Its `matrix` may be built already."""
        tiles = self.tiles(block) if matrix is None else [self.rows(block, matrix)]
        return total(rows.answer(probes) for rows in tiles)


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows with their working columns, and their target as the family takes it."""

    family: Loss
    block: DesignBlock
    matrix: WorkingMatrix
    y: np.ndarray

    def predictor(self, weights: np.ndarray) -> np.ndarray:
        eta = self.matrix.times(weights)
        if self.block.offset is not None:
            eta += self.block.offset
        return eta

    def positions_of(self, fold: Key) -> np.ndarray:
        """Those of a fold's rows."""
        if fold is None or self.block.key is None or fold not in self._fold_codes:
            return np.empty(0, np.intp)
        return np.flatnonzero(self.block.key.codes == self._fold_codes[fold])

    @cached_property
    def _fold_codes(self) -> dict[Key, int]:
        assert self.block.key is not None
        return {fold: code for code, fold in enumerate(self.block.key.levels.tolist())}

    def row_loss(self, eta: np.ndarray, without: Key = None) -> RowLoss:
        """Unweighted, and 0 in the rows of one fold, whatever their η is."""
        found = self.family.row_loss(self.y, eta)
        if without is not None:
            held_out = self.positions_of(without)
            for values in found:
                values[:, held_out] = 0.0
        return found

    @np.errstate(all="ignore")  # A step too far gives an infinite loss, and is retried.
    def answer(self, probes: Sequence[Probe]) -> list[Derivatives]:
        size = max(1, _BATCH_CELLS // self.y.size)
        batches = (probes[start : start + size] for start in range(0, len(probes), size))
        return [sums for batch in batches for sums in self._answer_batch(batch)]

    def _answer_batch(self, probes: Sequence[Probe]) -> list[Derivatives]:
        """The probes share one product with the matrix, and one with its transpose."""
        etas = self.predictor(np.concatenate([probe.weights for probe in probes]))
        etas = np.ascontiguousarray(etas)
        found = []
        for probe, eta in zip(probes, etas.reshape(len(probes), *self.y.shape), strict=True):
            losses = self.row_loss(eta, probe.without)
            found.append(self._without_gradient(probe.detail, eta, losses))
            eta[:] = self.block.weighted(losses.slope)
        gradients = self.matrix.transposed_times(etas).reshape(len(probes), len(self.y), -1)
        return [replace(sums, gradient=each) for sums, each in zip(found, gradients, strict=True)]

    def _without_gradient(self, detail: Detail, eta: np.ndarray, losses: RowLoss) -> Derivatives:
        family, weighted = self.family, self.block.weighted
        sums = Derivatives(float(weighted(losses.loss).sum()), np.empty(0))
        if detail is Detail.NONE:
            return sums
        if detail is Detail.DIAGONAL:
            return replace(sums, diagonal=self.diagonal(losses.curvature))
        sums = replace(sums, curvature=self.grams(losses.curvature, detail is Detail.ROUGH))
        if detail is not Detail.FINAL or family.couples_outputs:
            return sums
        expected = losses.curvature if family.canonical else family.information(eta)
        pearson = float(weighted(losses.slope**2 / np.maximum(expected, 1e-300)).sum())
        information = None if family.canonical else self.grams(expected)
        return replace(sums, information=information, pearson=pearson)

    def curved(self, curvature: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """How some moves of η change the rows' weighted slopes."""
        if self.family.couples_outputs:
            moves = moves - np.einsum("kn,kn->n", curvature, moves)
        return self.block.weighted(curvature * moves)

    def diagonal(self, curvature: np.ndarray) -> np.ndarray:
        """U'h and (U²)'h, for each output's own curvature h."""
        own = curvature * (1 - curvature) if self.family.couples_outputs else curvature
        return self.matrix.sums_and_squares(self.block.weighted(own))

    def grams(self, curvature: np.ndarray, rough: bool = False) -> list[Gram]:
        """U'HU. For classes, a matrix for every two of them, or all of those in one stack."""
        matrix, weighted = self.matrix, self.block.weighted
        if not self.family.couples_outputs:
            return [matrix.gram(weighted(curvature[0]), rough)]
        n_classes, width = len(curvature), matrix.layout.width
        if n_classes >= _MANY_CLASSES and width == len(matrix.dense) <= n_classes**2:
            return [Gram(self._stacked_grams(curvature))]
        return [matrix.gram(weighted(p * q), rough) for p, q in combinations(curvature, 2)]

    def _stacked_grams(self, chances: np.ndarray) -> np.ndarray:
        """The products of every two classes' chances, times those of every two columns."""
        dense, n_classes = self.matrix.dense, len(chances)
        left, right = np.triu_indices(len(dense))
        ends = np.cumsum(np.arange(n_classes - 1, 0, -1))
        sums = np.zeros((ends[-1], len(left)))
        weighted, step = self.block.weighted(chances), max(_BATCH_CELLS // 4 // len(left), 256)
        for rows in (slice(start, start + step) for start in range(0, self.block.n_rows, step)):
            columns = dense[left, rows] * dense[right, rows]
            for first, own in enumerate(np.split(sums, ends[:-1])):
                own += (weighted[first, rows] * chances[first + 1 :, rows]) @ columns.T
        stack = np.empty((len(sums), len(dense), len(dense)))
        stack[:, left, right] = stack[:, right, left] = sums
        return stack
