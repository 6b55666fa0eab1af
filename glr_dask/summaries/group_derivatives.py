"""The loss and its derivatives for very many groups at once, each at its own coefficients."""

from __future__ import annotations

from dataclasses import dataclass
from math import comb

import numpy as np

from glr_dask.execution.summing import add
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.grouped import GroupedMatrix
from glr_dask.summaries.derivatives import Likelihood, Probe, response
from glr_dask.summaries.questions import Question


@dataclass(frozen=True, eq=False)
class GroupDerivatives:
    """Each has a row for each group. The matrices are triangles, as in `GroupMoments`.

    `information` is given where standard errors need it and it differs from the curvature.
    """

    totals: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray
    information: np.ndarray | None

    @property
    def loss(self) -> np.ndarray:
        return self.totals[:, 0]

    @property
    def pearson(self) -> np.ndarray:
        return self.totals[:, 1]

    def __add__(self, other: GroupDerivatives) -> GroupDerivatives:
        with np.errstate(over="ignore", invalid="ignore"):
            return GroupDerivatives(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True, eq=False)
class GroupProbe(Question[GroupDerivatives]):
    """It is asked of blocks that are sorted by group, and leaves out the groups not in `keys`."""

    likelihood: Likelihood
    keys: np.ndarray
    centres: np.ndarray
    coefficients: np.ndarray
    inference: bool

    name = "newton-step"
    reason = Probe.reason

    @np.errstate(all="ignore")  # A step too far gives an infinite loss, and is retried.
    def answer(self, block: DesignBlock) -> GroupDerivatives:
        family, layout = self.likelihood.family, self.likelihood.layout
        count, triangle = len(self.keys), comb(layout.width + 1, 2)
        sums = GroupDerivatives(
            np.zeros((count, 2)),
            np.zeros((count, layout.width)),
            np.zeros((count, triangle)),
            np.zeros((count, triangle)) if self.inference and not family.canonical else None,
        )
        assert block.key is not None
        groups = block.key.codes_in(self.keys)
        if groups.min() < 0:
            asked = np.flatnonzero(groups >= 0)
            block, groups = block.take(asked), groups[asked]
        if not block.n_rows:
            return sums
        for tile, matrix in GroupedMatrix.tiles(block, groups, layout, self.centres):
            eta = matrix.times(self.coefficients)[None]
            if tile.offset is not None:
                eta += tile.offset
            y = response(tile, family, self.likelihood.classes, 0)
            loss, slope, curvature = family.row_loss(y, eta)
            expected = curvature if sums.information is None else family.information(eta)
            pearson = slope**2 / np.maximum(expected, 1e-300)
            weight = tile.weighted(matrix.columns[0])
            matrix.runs.add_sums(sums.totals, np.concatenate([loss, pearson]), weight)
            matrix.runs.add_sums(sums.gradient, matrix.columns, tile.weighted(slope[0]))
            matrix.add_squares(sums.curvature, tile.weighted(curvature[0]))
            if sums.information is not None:
                matrix.add_squares(sums.information, tile.weighted(expected[0]))
        return sums
