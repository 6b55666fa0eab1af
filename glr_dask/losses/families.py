"""Distribution families, as functions of the linear predictor η, which has shape (outputs, rows).

To add a family, subclass `Family` and enter it in `FAMILIES`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import special

from glr_dask.errors import require_choice

_TINY = np.finfo(float).tiny


class RowLoss(NamedTuple):
    """Half of each row's deviance, its derivative in η, and the curvature to step by (≥ 0)."""

    loss: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray


@dataclass(frozen=True)
class Family:
    name: str
    link: str
    power: float | None = None
    theta: float | None = None

    target_range: ClassVar[str]

    @property
    def canonical(self) -> bool:
        """Whether the slope is μ - y, so that the curvature is the expected information."""
        return False

    @property
    def least_squares(self) -> bool:
        return (self.name, self.link) == ("gaussian", "identity")

    @property
    def estimates_dispersion(self) -> bool:
        return False

    def mean(self, eta: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def predictor(self, mean: np.ndarray) -> np.ndarray:
        """The link function."""
        raise NotImplementedError

    def row_loss(self, y: np.ndarray, eta: np.ndarray) -> RowLoss:
        raise NotImplementedError

    def information(self, eta: np.ndarray) -> np.ndarray:
        """The expected curvature, (dμ/dη)² / V(μ)."""
        raise NotImplementedError

    def allows(self, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def describe_range(self) -> str:
        return self.target_range

    def likelihood_term(self, y: np.ndarray, weight: np.ndarray | float) -> np.ndarray:
        """Each row's part of the log-likelihood that no coefficient changes."""
        raise NotImplementedError

    def aic(self, deviance: float, term: float, n_rows: float, weight: float) -> float:
        """R's AIC without the 2 for each coefficient. `term` is the sum of `likelihood_term`."""
        return deviance - 2 * term


def _x_log_x(x: np.ndarray) -> np.ndarray:
    return x * np.log(np.maximum(x, _TINY))


class Binomial(Family):
    target_range = "between 0 and 1"

    @property
    def canonical(self) -> bool:
        return self.link == "logit"

    def mean(self, eta: np.ndarray) -> np.ndarray:
        if self.link == "cloglog":
            return -np.expm1(-np.exp(np.minimum(eta, 700)))
        return special.expit(eta) if self.link == "logit" else special.ndtr(eta)

    def predictor(self, mean: np.ndarray) -> np.ndarray:
        if self.link == "cloglog":
            return np.log(-np.log1p(-mean))
        return special.logit(mean) if self.link == "logit" else special.ndtri(mean)

    def row_loss(self, y: np.ndarray, eta: np.ndarray) -> RowLoss:
        if self.link == "logit":
            loss, slope, curvature = _logistic(y, eta)
        else:
            pairs = zip(*self._outcomes(eta), strict=True)
            loss, slope, curvature = (y * one + (1 - y) * zero for one, zero in pairs)
        if (y * (1 - y)).any():
            loss += _x_log_x(y) + _x_log_x(1 - y)
        return RowLoss(loss, slope, curvature)

    def _outcomes(self, eta: np.ndarray) -> tuple[RowLoss, RowLoss]:
        """The losses of the outcomes 1 and 0, accurate far into the tails."""
        if self.link == "probit":
            one, zero = _probit(eta), _probit(-eta)
            return one, zero._replace(slope=-zero.slope)
        rate = np.exp(eta.clip(-700, 700))
        mean = -np.expm1(-rate)
        hazard = rate * np.exp(-rate) / mean
        one = RowLoss(-np.log(mean), -hazard, (hazard * (rate / mean - 1)).clip(0))
        return one, RowLoss(rate, rate, rate)

    def information(self, eta: np.ndarray) -> np.ndarray:
        if self.link == "logit":
            return _logistic(np.zeros(1), eta).curvature
        one, zero = self._outcomes(eta)
        return -one.slope * zero.slope

    def allows(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y <= 1)

    def likelihood_term(self, y: np.ndarray, weight: np.ndarray | float) -> np.ndarray:
        if not (y * (1 - y)).any():
            return np.zeros(1)
        trials, hits = np.round(weight), np.round(weight * y)
        ways = -np.log1p(trials) - special.betaln(hits + 1, trials - hits + 1)
        return ways + weight * (_x_log_x(y) + _x_log_x(1 - y))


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
    log_mean = special.log_ndtr(eta)
    hazard = np.exp(-(eta**2) / 2 - log_mean) / np.sqrt(2 * np.pi)
    return RowLoss(-log_mean, -hazard, (hazard * (eta + hazard)).clip(0))


class Tweedie(Family):
    """Variance μ^p: Gaussian (0), Poisson (1), gamma (2), inverse Gaussian (3) and all between."""

    POWERS: ClassVar = {"gaussian": 0.0, "poisson": 1.0, "gamma": 2.0, "inverse_gaussian": 3.0}
    EXPONENTS: ClassVar = {"identity": 1.0, "inverse": -1.0, "inverse_squared": -2.0}

    @property
    def p(self) -> float:
        return self.POWERS[self.name] if self.power is None else self.power

    @property
    def canonical(self) -> bool:
        return (self.p, self.link) in ((0, "identity"), (1, "log"))

    @property
    def estimates_dispersion(self) -> bool:
        return self.name != "poisson"

    def mean(self, eta: np.ndarray) -> np.ndarray:
        if self.link == "identity":
            return eta
        return np.exp(eta) if self.link == "log" else eta ** (1 / self.EXPONENTS[self.link])

    def predictor(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean) if self.link == "log" else mean ** self.EXPONENTS[self.link]

    def row_loss(self, y: np.ndarray, eta: np.ndarray) -> RowLoss:
        if (self.p, self.link) == (2, "log"):  # Finite even where the mean overflows.
            log_ratio = np.log(y) - eta
            ratio = np.exp(log_ratio)
            return RowLoss(ratio - 1 - log_ratio, 1 - ratio, ratio)
        mean, p = self.mean(eta), self.p
        error = mean - y
        if self.link == "identity":
            return RowLoss(error**2 / 2, error, np.ones_like(eta))
        if p == 1:
            return RowLoss(_x_log_x(y) - y * eta + error, error, mean)
        if self.link != "log":  # The inverse links are canonical but for a constant factor.
            loss = np.where(eta > 0, self._half_deviance(y, mean), np.inf)
            return RowLoss(loss, error / self.EXPONENTS[self.link], self.information(eta))
        scale = np.exp((1 - p) * eta)
        # The second derivative is positive only for p in [1, 2]; elsewhere step by its mean.
        curvature = scale * ((2 - p) * mean + (p - 1) * y if 1 < p < 2 else mean)
        return RowLoss(self._half_deviance(y, mean), scale * error, curvature)

    def _half_deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        p = self.p
        if p == 0:
            return (y - mean) ** 2 / 2
        if p == 2:
            ratio = y / mean
            return ratio - 1 - np.log(ratio)
        fitted = mean ** (1 - p) * (mean / (2 - p) - y / (1 - p))
        return y ** (2 - p) / ((1 - p) * (2 - p)) + fitted

    def information(self, eta: np.ndarray) -> np.ndarray:
        if self.link == "log":
            return np.exp((2 - self.p) * eta)
        exponent = self.EXPONENTS[self.link]
        return self.mean(eta) ** (2 - 2 * exponent - self.p) / exponent**2

    def allows(self, y: np.ndarray) -> np.ndarray:
        return np.isfinite(y) if self.p == 0 else y >= 0 if self.p < 2 else y > 0

    def describe_range(self) -> str:
        return "0 or more" if self.p < 2 else "above 0"

    def likelihood_term(self, y: np.ndarray, weight: np.ndarray | float) -> np.ndarray:
        if self.name == "gaussian":
            return np.log(weight) * np.ones_like(y)
        if self.name == "poisson":
            return weight * (_x_log_x(y) - y - special.gammaln(y + 1))
        return np.zeros(1) if self.name == "tweedie" else weight * np.log(y)

    def aic(self, deviance: float, term: float, n_rows: float, weight: float) -> float:
        if self.name == "poisson":
            return super().aic(deviance, term, n_rows, weight)
        if self.name == "tweedie":
            return np.nan  # Its density is an infinite series.
        if deviance <= 0:
            return -np.inf
        if self.name == "gaussian":
            return n_rows * (np.log(2 * np.pi * deviance / n_rows) + 1) + 2 - term
        if self.name == "inverse_gaussian":
            return weight * (np.log(2 * np.pi * deviance / weight) + 1) + 3 * term + 2
        shape = weight / deviance
        saturated = weight * (shape * np.log(shape) - shape - special.gammaln(shape)) - term
        return weight - 2 * saturated + 2


class NegativeBinomial(Family):
    target_range = "0 or more"

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(eta)

    def predictor(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean)

    def row_loss(self, y: np.ndarray, eta: np.ndarray) -> RowLoss:
        """In terms of the odds μ/θ, which keeps it finite however large μ is."""
        theta = np.float64(self.theta)
        log_odds, total = eta - np.log(theta), y + theta
        loss = _x_log_x(y) - y * eta + total * (np.logaddexp(0, log_odds) - np.log1p(y / theta))
        share, rest = special.expit(log_odds), special.expit(-log_odds)
        return RowLoss(loss, theta * share - y * rest, total * share * rest)

    def information(self, eta: np.ndarray) -> np.ndarray:
        return 1 / (np.exp(-eta) + 1 / np.float64(self.theta))

    def allows(self, y: np.ndarray) -> np.ndarray:
        return y >= 0

    def likelihood_term(self, y: np.ndarray, weight: np.ndarray | float) -> np.ndarray:
        theta = np.float64(self.theta)
        ways = -np.log(y + theta) - special.betaln(theta, y + 1)
        return weight * (ways + _x_log_x(y) - y * np.log(y + theta) - theta * np.log1p(y / theta))


class Multinomial(Family):
    """`y` has a row of indicators for each class. In place of a curvature, it gives the class
    probabilities p, from which the curvature diag(p) - pp' follows."""

    @property
    def canonical(self) -> bool:
        return True

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return special.softmax(eta, axis=0)

    def predictor(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean / mean[0])

    def row_loss(self, y: np.ndarray, eta: np.ndarray) -> RowLoss:
        eta = eta - eta.max(axis=0)
        probability = np.exp(eta)
        total = probability.sum(axis=0)
        probability /= total
        loss = np.log(total) - np.einsum("kn,kn->n", y, eta)
        return RowLoss(loss[None], probability - y, probability)

    def likelihood_term(self, y: np.ndarray, weight: np.ndarray | float) -> np.ndarray:
        return np.zeros(1)


FAMILIES: dict[str, tuple[type[Family], tuple[str, ...]]] = {
    "gaussian": (Tweedie, ("identity", "log")),
    "binomial": (Binomial, ("logit", "probit", "cloglog")),
    "poisson": (Tweedie, ("log",)),
    "gamma": (Tweedie, ("log", "inverse")),
    "inverse_gaussian": (Tweedie, ("log", "inverse_squared")),
    "tweedie": (Tweedie, ("log",)),
    "negative_binomial": (NegativeBinomial, ("log",)),
}
"""Each family's class and links, the default first."""

MULTINOMIAL = Multinomial("multinomial", "softmax")


def make_family(
    name: str, link: str | None = None, power: float | None = None, theta: float | None = None
) -> Family:
    require_choice("family", name, FAMILIES)
    kind, links = FAMILIES[name]
    require_choice(f"The {name} family's link", link or links[0], links)
    for parameter, value, owner in (
        ("power", power, "tweedie"),
        ("theta", theta, "negative_binomial"),
    ):
        if (value is None) == (name == owner):
            raise ValueError(f"{parameter} is needed by family={owner!r}, and by no other.")
    if power is not None and not (power == 0 or 1 <= power < np.inf):
        raise ValueError(f"power must be 0, or 1 or more, not {power!r}.")
    if theta is not None and not 0 < theta < np.inf:
        raise ValueError(f"theta must be a positive number, not {theta!r}.")
    return kind(name, link or links[0], power, theta)


GAUSSIAN = make_family("gaussian")
