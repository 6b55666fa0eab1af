"""The pinball loss, whose minimum is a quantile."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real

import numpy as np

from glr_dask.losses import links
from glr_dask.losses.loss import Loss, RowLoss


@dataclass(frozen=True)
class Pinball(Loss):
    """τ|r| for a row above the fit, and (1 - τ)|r| below. A tuple has an output for each τ."""

    quantile: float | tuple[float, ...]

    name = "quantile"
    links = (links.IDENTITY,)
    is_family = False

    def __post_init__(self) -> None:
        each = self.quantiles
        if not each or not all(isinstance(one, Real) and 0 < one < 1 for one in each):
            raise ValueError(
                "quantile must be between 0 and 1, such as 0.9 for the 90th percentile, or a "
                f"list of such numbers, not {self.quantile!r}."
            )
        if len(set(each)) < len(each):
            raise ValueError(f"quantile holds a value twice: {list(each)}. Give each once.")

    @property
    def quantiles(self) -> tuple[float, ...]:
        return self.quantile if isinstance(self.quantile, tuple) else (self.quantile,)

    def row_loss(self, y: np.ndarray, eta: np.ndarray) -> RowLoss:
        error = eta - y
        slope = (error >= 0) - np.array(self.quantiles)[:, None]
        return RowLoss(slope * error, slope, np.zeros_like(error))
