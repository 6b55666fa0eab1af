"""Huber's loss with a scale of its own: squares near the fit, and straight lines far from it."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real

import numpy as np

from glr_dask.losses import links
from glr_dask.losses.loss import Loss, RowLoss


@dataclass(frozen=True)
class Huber(Loss):
    """Its deviance is scikit-learn's objective, which is convex in the fit and the scale together.

    The scale is NaN until it is fitted. At a scale of 0, the loss is epsilon x |residual|.
    """

    epsilon: float
    scale: float = np.nan

    name = "huber"
    links = (links.IDENTITY,)
    is_family = False

    def __post_init__(self) -> None:
        if not (isinstance(self.epsilon, Real) and 1 <= self.epsilon < np.inf):
            raise ValueError(f"epsilon must be a finite number, 1 or more, not {self.epsilon!r}.")

    def row_loss(self, y: np.ndarray, eta: np.ndarray) -> RowLoss:
        error, scale = eta - y, np.maximum(self.scale, 1e-150)
        slope = (error / scale).clip(-self.epsilon, self.epsilon)
        loss = slope * error + scale * (1 - slope**2) / 2
        return RowLoss(loss, slope, (np.abs(slope) < self.epsilon) / scale)
