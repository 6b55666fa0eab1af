"""The curvature times a direction, for models too wide to hold the curvature itself."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glr_dask.execution.summing import total
from glr_dask.matrix.block import DesignBlock
from glr_dask.summaries.derivatives import Probe, Rows
from glr_dask.summaries.questions import Question


@dataclass(frozen=True, eq=False)
class Sweep(Question[np.ndarray]):
    """U'HU times a `direction`, for the rows' curvatures H at a probe."""

    probe: Probe
    direction: np.ndarray

    name = "gradient-step"
    reason = Probe.reason

    @np.errstate(all="ignore")
    def answer(self, block: DesignBlock) -> np.ndarray:
        return total(map(self._of_rows, self.probe.likelihood.tiles(block)))

    def _of_rows(self, rows: Rows) -> np.ndarray:
        curvature = rows.row_loss(rows.predictor(self.probe.weights), self.probe.without).curvature
        moves = rows.matrix.times(self.direction)
        return rows.matrix.transposed_times(rows.curved(curvature, moves))
