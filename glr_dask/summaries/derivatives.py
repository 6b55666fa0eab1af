"""The loss and its derivatives at some coefficients: what each step of a solver asks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from itertools import combinations
from math import comb

import numpy as np

from glr_dask.execution.summing import add, total
from glr_dask.losses.loss import Loss, RowLoss
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.gram import Gram
from glr_dask.matrix.layout import WorkingLayout
from glr_dask.matrix.working import WorkingMatrix, cache_tiles, matrices_of
from glr_dask.summaries.questions import Key, Question

_BATCH_CELLS = 1 << 20  # How many values of η to hold at once.
_CLASS_CELLS = 1 << 17  # Those of many classes go through many steps, and should stay in the cache.
_FEW_COLUMNS = 200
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
    `class_squares` goes with the diagonal: each class's curvature with itself, if that is small.
    """

    loss: float
    gradient: np.ndarray
    curvature: list[Gram] | None = None
    diagonal: np.ndarray | None = None
    information: list[Gram] | None = None
    pearson: float | None = None
    class_squares: np.ndarray | None = None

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
        return Rows(self, block, matrix or WorkingMatrix.of(block, self.layout))

    def tiles(self, block: DesignBlock) -> Iterator[Rows]:
        """A block in pieces that stay small, however many classes there are."""
        n_rows = _BATCH_CELLS
        if self.layout.width == 1:  # Spare the null model cutting up the features.
            block = replace(block, numbers=(), sparse=None, categories=()).tallied()
        if self.classes is not None and len(self.classes) > 2:  # Their sums are made for each tile.
            n_rows = max(_CLASS_CELLS // len(self.classes), 1_000, 4 * self.layout.width)
            n_rows = min(n_rows, 4 * _BATCH_CELLS // len(self.classes))
        tiles = (tile for piece in cache_tiles(block, self.layout) for tile in piece.tiles(n_rows))
        return (Rows(self, *each) for each in matrices_of(tiles, self.layout))

    def answer(
        self, probes: Sequence[Probe], block: DesignBlock, matrix: WorkingMatrix | None = None
    ) -> list[Derivatives]:
        """The block's `Derivatives` at each probe. Its `matrix` may be built already."""
        tiles = self.tiles(block) if matrix is None else [self.rows(block, matrix)]
        return total(rows.answer(probes) for rows in tiles)


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows with their working columns, and their target as the family takes it."""

    likelihood: Likelihood
    block: DesignBlock
    matrix: WorkingMatrix

    @property
    def family(self) -> Loss:
        return self.likelihood.family

    @cached_property
    def y(self) -> np.ndarray:
        return response(self.block, self.family, self.likelihood.classes, self.likelihood.target)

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

    def curvature(self, eta: np.ndarray, without: Key) -> np.ndarray:
        """That of `row_loss`. Under a canonical link it needs neither the target nor the loss."""
        if not self.family.canonical:
            return self.row_loss(eta, without).curvature
        curvature = self.family.information(eta)
        curvature[:, self.positions_of(without)] = 0.0
        return curvature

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
            squares = self._class_squares(losses.curvature)
            return replace(sums, diagonal=self.diagonal(losses.curvature), class_squares=squares)
        sums = replace(sums, curvature=self.grams(losses.curvature, detail is Detail.ROUGH))
        if detail is not Detail.FINAL or family.couples_outputs:
            return sums
        expected = losses.curvature if family.canonical else family.information(eta)
        pearson = float(weighted(losses.slope**2 / np.maximum(expected, 1e-300)).sum())
        information = None if family.canonical else self.grams(expected)
        return replace(sums, information=information, pearson=pearson)

    def curved(self, curvature: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """How some moves of η change the rows' weighted slopes. It overwrites them."""
        if self.family.couples_outputs:
            moves -= np.einsum("kn,kn->n", curvature, moves)
        moves *= curvature
        return self.block.weighted(moves)

    def diagonal(self, curvature: np.ndarray) -> np.ndarray:
        """U'h and (U²)'h, for each output's own curvature h."""
        own = curvature * (1 - curvature) if self.family.couples_outputs else curvature
        return self.matrix.sums_and_squares(self.block.weighted(own))

    def _class_squares(self, chances: np.ndarray) -> np.ndarray | None:
        width = self.matrix.layout.width
        if not (self.family.couples_outputs and len(self.matrix.dense) == width <= _FEW_COLUMNS):
            return None
        own = self.block.weighted(chances * (1 - chances))
        return self._squares(len(own), lambda rows: [own[:, rows]])

    def grams(self, curvature: np.ndarray, rough: bool = False) -> list[Gram]:
        """U'HU. For classes, a matrix for every two of them, or all of those in one stack."""
        matrix, weighted = self.matrix, self.block.weighted
        if not self.family.couples_outputs:
            return [matrix.gram(weighted(curvature[0]), rough)]
        n_classes, width = len(curvature), matrix.layout.width
        if n_classes >= _MANY_CLASSES and width == len(matrix.dense) <= n_classes**2:
            scaled = weighted(curvature)

            def pairs(rows: slice) -> Iterator[np.ndarray]:
                return (scaled[k, rows] * curvature[k + 1 :, rows] for k in range(n_classes - 1))

            return [Gram(self._squares(comb(n_classes, 2), pairs))]
        return [matrix.gram(weighted(p * q), rough) for p, q in combinations(curvature, 2)]

    def _squares(self, count: int, weights: Callable[[slice], Iterable[np.ndarray]]) -> np.ndarray:
        """A stack of U'WU for dense columns. `weights` gives some rows' W, `count` in all."""
        dense = self.matrix.dense
        left, right = np.triu_indices(len(dense))
        sums, step = np.zeros((count, len(left))), max(_BATCH_CELLS // 4 // len(left), 256)
        for rows in (slice(start, start + step) for start in range(0, self.block.n_rows, step)):
            products, done = (dense[left, rows] * dense[right, rows]).T, 0
            for part in weights(rows):
                sums[done : done + len(part)] += part @ products
                done += len(part)
        stack = np.empty((count, len(dense), len(dense)))
        stack[:, left, right] = stack[:, right, left] = sums
        return stack
