"""Products with a square matrix, for models too wide to hold the matrix itself."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glr_dask.execution.summing import total
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.layout import WorkingLayout
from glr_dask.matrix.working import WorkingMatrix
from glr_dask.summaries.derivatives import Likelihood, Probe, Rows
from glr_dask.summaries.questions import Key, Question

_TILE_CELLS = 1 << 21


@dataclass(frozen=True, eq=False)
class Sweep(Question[np.ndarray]):
    """U'HU times a direction, for the rows' curvatures H at some working coefficients.

    `vectors` has the coefficients of each output, and then the direction of each.
    """

    likelihood: Likelihood
    vectors: np.ndarray
    without: Key = None

    name = "gradient-step"
    reason = Probe.reason

    @np.errstate(all="ignore")
    def answer(self, block: DesignBlock) -> np.ndarray:
        return total(map(self._of_rows, self.likelihood.tiles(block)))

    def _of_rows(self, rows: Rows) -> np.ndarray:
        eta, moves = np.split(rows.matrix.times(self.vectors), 2)
        if rows.block.offset is not None:
            eta += rows.block.offset
        curvature = rows.curvature(eta, self.without)
        return rows.matrix.transposed_times(rows.curved(curvature, moves))


@dataclass(frozen=True, eq=False)
class GramTimes(Question[np.ndarray]):
    """U'WU times each of some directions."""

    layout: WorkingLayout
    directions: np.ndarray

    name = "aliasing"
    reason = "Finding the aliased terms of a wide model takes some passes."

    def answer(self, block: DesignBlock) -> np.ndarray:
        return total(map(self._of_tile, block.tiles(_TILE_CELLS // len(self.directions))))

    def _of_tile(self, tile: DesignBlock) -> np.ndarray:
        matrix = WorkingMatrix.of(tile, self.layout)
        return matrix.transposed_times(tile.weighted(matrix.times(self.directions)))


@dataclass(frozen=True, eq=False)
class SumSquares(Question[np.ndarray]):
    """The first row and the diagonal of U'WU."""

    layout: WorkingLayout

    name = GramTimes.name

    def answer(self, block: DesignBlock) -> np.ndarray:
        weights = block.weighted(np.ones((1, block.n_rows)))
        return WorkingMatrix.of(block, self.layout).sums_and_squares(weights)
