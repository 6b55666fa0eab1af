"""What the families of variance μ^p share: Gaussian, Poisson, gamma, inverse Gaussian, Tweedie."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glr_dask.losses import links
from glr_dask.losses.loss import Loss, NullStart, RowLoss, x_log_x


class PowerVariance(Loss):
    """Under the log link, or an inverse link that is canonical but for a constant factor."""

    estimates_dispersion = True

    @property
    def p(self) -> float:
        raise NotImplementedError

    @property
    def canonical(self) -> bool:
        return (self.p, self.link) in ((0, links.IDENTITY), (1, links.LOG))

    def allows(self, y: np.ndarray) -> np.ndarray | None:
        return None if self.p == 0 else y >= 0 if self.p < 2 else y > 0

    def target_rule(self) -> str:
        valid = "0 or more" if self.p < 2 else "above 0"
        return f"the {self.name} family needs a target that is {valid}"

    def row_loss(self, y: np.ndarray, eta: np.ndarray) -> RowLoss:
        if (self.p, self.link) == (2, links.LOG):  # Finite even where the mean overflows.
            log_ratio = np.log(y) - eta
            ratio = np.exp(log_ratio)
            return RowLoss(ratio - 1 - log_ratio, 1 - ratio, ratio)
        mean, p = self.link.mean(eta), self.p
        error = mean - y
        if isinstance(self.link, links.Inverse):
            loss = np.where(eta > 0, self._half_deviance(y, mean), np.inf)
            return RowLoss(loss, error / self.link.exponent, self.information(eta))
        if p == 1:
            return RowLoss(x_log_x(y) - y * eta + error, error, mean)
        if p == 0:
            return RowLoss(error**2 / 2, mean * error, mean**2)
        # μ^(2-p) and y μ^(1-p), which stay finite where μ itself underflows.
        fitted, observed = np.exp((2 - p) * eta), np.where(y > 0, y * np.exp((1 - p) * eta), 0.0)
        loss = y ** (2 - p) / ((1 - p) * (2 - p)) + fitted / (2 - p) - observed / (1 - p)
        # The second derivative is positive only for p up to 2; past that, step by its mean.
        curvature = (2 - p) * fitted + (p - 1) * observed if p < 2 else fitted
        return RowLoss(loss, fitted - observed, curvature)

    @property
    def steps_by_expectation(self) -> bool:
        return self.link == links.LOG and not 1 <= self.p <= 2

    def for_slow_steps(self) -> Loss:
        return _Observed(self.link, self.p) if self.steps_by_expectation else self

    def _half_deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        p = self.p
        if p == 2:
            ratio = y / mean
            return ratio - 1 - np.log(ratio)
        fitted = mean ** (1 - p) * (mean / (2 - p) - y / (1 - p))
        return y ** (2 - p) / ((1 - p) * (2 - p)) + fitted

    def null_start(self, means: np.ndarray, deviation: float, offset: float) -> NullStart:
        if isinstance(self.link, links.Inverse):
            intercepts = self.link.predictor(means)
            return NullStart(intercepts, float(intercepts[0]))
        if self.p == 0:  # The targets' mean may be negative, which no fitted mean can be.
            means = np.maximum(means, 1e-3 * deviation)
        return super().null_start(means, deviation, offset)

    @property
    def offset_power(self) -> float | None:
        return self.p if self.link == links.LOG else None

    def information(self, eta: np.ndarray) -> np.ndarray:
        if self.link == links.LOG:
            return np.exp((2 - self.p) * eta)
        return self.link.slope(eta) ** 2 / self.link.mean(eta) ** self.p


@dataclass(frozen=True)
class _Observed(PowerVariance):
    """Steps by the second derivative, held above a share of its mean since it can be negative."""

    power: float

    @property
    def p(self) -> float:
        return self.power

    def row_loss(self, y: np.ndarray, eta: np.ndarray) -> RowLoss:
        loss, slope, expected = super().row_loss(y, eta)
        return RowLoss(loss, slope, np.maximum(expected + (1 - self.p) * slope, expected / 10))
