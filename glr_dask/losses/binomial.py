"""The binomial family: labels of two classes, or proportions weighted by their trials."""

from __future__ import annotations

import numpy as np
from scipy import special

from glr_dask.losses import links
from glr_dask.losses.loss import Loss, RowLoss, x_log_x
from glr_dask.losses.multinomial import MULTINOMIAL


class Binomial(Loss):
    name = "binomial"
    links = (links.LOGIT, links.PROBIT, links.CLOGLOG)
    has_likelihood = gives_probabilities = True

    @property
    def canonical(self) -> bool:
        return self.link == links.LOGIT

    def for_classes(self, count: int) -> Loss:
        return MULTINOMIAL if count > 2 else self

    def row_loss(self, y: np.ndarray, eta: np.ndarray) -> RowLoss:
        if self.canonical:
            loss, slope, curvature = _logistic(y, eta)
        else:
            pairs = zip(*self._outcomes(eta), strict=True)
            loss, slope, curvature = (y * one + (1 - y) * zero for one, zero in pairs)
        if (y * (1 - y)).any():
            loss += x_log_x(y) + x_log_x(1 - y)
        return RowLoss(loss, slope, curvature)

    def _outcomes(self, eta: np.ndarray) -> tuple[RowLoss, RowLoss]:
        """The losses of the outcomes 1 and 0, accurate far into the tails."""
        if self.link == links.PROBIT:
            one, zero = _probit(eta), _probit(-eta)
            return one, zero._replace(slope=-zero.slope)
        rate = np.exp(eta.clip(-700, 700))
        mean = -np.expm1(-rate)
        hazard = rate * np.exp(-rate) / mean
        one = RowLoss(
            (-700 - eta).clip(0) - np.log(mean), -hazard, (hazard * (rate / mean - 1)).clip(0)
        )
        return one, RowLoss(rate, rate, rate)

    def information(self, eta: np.ndarray) -> np.ndarray:
        if self.canonical:
            tail = np.exp(-np.abs(eta))
            return tail / np.square(1 + tail)
        one, zero = self._outcomes(eta)
        return -one.slope * zero.slope

    def allows(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y <= 1)

    def target_rule(self) -> str:
        return "the binomial family needs a target that is between 0 and 1"

    def likelihood_term(self, y: np.ndarray, weight: np.ndarray | float) -> np.ndarray:
        if not (y * (1 - y)).any():
            return np.zeros(1)
        trials, hits = np.round(weight), np.round(weight * y)
        ways = -np.log1p(trials) - special.betaln(hits + 1, trials - hits + 1)
        return ways + weight * (x_log_x(y) + x_log_x(1 - y))


def _logistic(y: np.ndarray, eta: np.ndarray) -> RowLoss:
    """One exponential and one logarithm a row, in place: this is the hottest loop of all."""
    tail = np.abs(eta)
    np.exp(np.negative(tail, out=tail), out=tail)
    likelier = tail + 1
    loss = np.log(likelier)
    np.reciprocal(likelier, out=likelier)
    tail *= likelier
    curvature = np.multiply(tail, likelier, out=likelier)
    miss = (~np.signbit(eta)) - y
    slope = np.subtract(miss, np.copysign(tail, eta, out=tail), out=tail)
    miss *= eta
    loss += miss
    return RowLoss(loss, slope, curvature)


def _probit(eta: np.ndarray) -> RowLoss:
    hazard = np.sqrt(2 / np.pi) / special.erfcx(-eta / np.sqrt(2))
    curvature = np.where(eta < -1e4, 1.0, hazard * (eta + hazard))  # Out there the sum cancels.
    return RowLoss(-special.log_ndtr(eta), -hazard, curvature)
