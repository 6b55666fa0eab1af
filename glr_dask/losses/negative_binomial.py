"""The negative binomial family: counts of variance μ + μ² / θ."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from glr_dask.losses import links
from glr_dask.losses.loss import Loss, RowLoss, x_log_x


@dataclass(frozen=True)
class NegativeBinomial(Loss):
    theta: float

    name = "negative_binomial"
    links = (links.LOG,)
    has_likelihood = True

    def __post_init__(self) -> None:
        if not 0 < self.theta < np.inf:
            raise ValueError(f"theta must be a positive number, not {self.theta!r}.")

    def row_loss(self, y: np.ndarray, eta: np.ndarray) -> RowLoss:
        """In terms of the odds μ/θ, which keeps it finite however large μ is."""
        theta = np.float64(self.theta)
        log_odds, total = eta - np.log(theta), y + theta
        loss = y * (np.logaddexp(0, -log_odds) - np.log1p(theta / np.maximum(y, 1e-100)))
        loss += theta * (np.logaddexp(0, log_odds) - np.log1p(y / theta))
        share, rest = special.expit(log_odds), special.expit(-log_odds)
        return RowLoss(loss, theta * share - y * rest, total * share * rest)

    def information(self, eta: np.ndarray) -> np.ndarray:
        return 1 / (np.exp(-eta) + 1 / np.float64(self.theta))

    def allows(self, y: np.ndarray) -> np.ndarray:
        return y >= 0

    def target_rule(self) -> str:
        return "the negative_binomial family needs a target that is 0 or more"

    def likelihood_term(self, y: np.ndarray, weight: np.ndarray | float) -> np.ndarray:
        theta = np.float64(self.theta)
        ways = -np.log(y + theta) - special.betaln(theta, y + 1)
        return weight * (ways + x_log_x(y) - y * np.log(y + theta) - theta * np.log1p(y / theta))
