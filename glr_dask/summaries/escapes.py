"""Which rows a step carries off toward a loss of 0, and what the other rows still determine.

Only a target that no finite η fits, such as a count of 0, lets its row escape. Terms separate the
target if they can move escaping rows and leave all others where they are.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from glr_dask.execution.summing import add, total
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.gram import Gram
from glr_dask.summaries.derivatives import Detail, Probe, Rows
from glr_dask.summaries.questions import Question

_OUT_OF_REACH = 20.0  # How far η must be from the value that would fit its row.
_OUTWARD = 0.05  # The share of its slope that an escaping row loses in one step, at the least.


@dataclass(frozen=True, eq=False)
class Remaining:
    """The curvature if the rows that remain all had the same, and `motion`, that along the step."""

    n_escaping: int
    motion: float
    curvature: list[Gram] | None
    diagonal: np.ndarray | None

    def __add__(self, other: Remaining) -> Remaining:
        return Remaining(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True, eq=False)
class FindEscapes(Question[Remaining]):
    """`probe` is at the end of the `step`. A row whose slope is `negligible` is gone already."""

    probe: Probe
    step: np.ndarray
    negligible: float

    name = "separation"

    @np.errstate(all="ignore")
    def answer(self, block: DesignBlock) -> Remaining:
        unweighted = replace(block, weight=None)
        return total(map(self._of_rows, self.probe.likelihood.tiles(unweighted)))

    def _of_rows(self, rows: Rows) -> Remaining:
        eta, moves = rows.predictor(self.probe.weights), rows.matrix.times(self.step)
        _, slope, curvature = rows.family.row_loss(rows.y, eta)
        if rows.family.couples_outputs:  # Here it is a row's other classes that escape.
            is_free = rows.y == 0
            outward = np.einsum("kn,kn->n", rows.y, moves) - moves
        else:
            perfect = rows.family.link.predictor(rows.y)
            is_free = ~(np.abs(eta - perfect) < _OUT_OF_REACH)
            outward = np.where(np.isfinite(perfect), 0.0, -curvature * moves / slope)
        escapes = is_free & ((outward > _OUTWARD) | (np.abs(slope) <= self.negligible))

        even = 1.0 - escapes
        if rows.family.couples_outputs:
            even /= even.sum(axis=0)
        even[:, rows.positions_of(self.probe.without)] = 0.0
        motion = float(np.vdot(rows.curved(even, moves.copy()), moves))
        if self.probe.detail is Detail.DIAGONAL:
            return Remaining(int(escapes.sum()), motion, None, rows.diagonal(even)[1])
        return Remaining(int(escapes.sum()), motion, rows.grams(even), None)
