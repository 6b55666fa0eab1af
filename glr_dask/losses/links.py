"""Links: how a mean μ follows from the linear predictor η."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Link:
    """The identity, which every other link overrides."""

    name: ClassVar[str] = "identity"

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """NaN where no mean belongs to η."""
        return eta

    def predictor(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def slope(self, eta: np.ndarray) -> np.ndarray:
        """dμ/dη."""
        return np.ones_like(eta)

    def interval(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest mean between two values of η."""
        return self.mean(low), self.mean(high)


class Log(Link):
    name = "log"

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(eta)

    def predictor(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean)

    def slope(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(eta)


class Logit(Link):
    name = "logit"

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return special.expit(eta)

    def predictor(self, mean: np.ndarray) -> np.ndarray:
        return special.logit(mean)

    def slope(self, eta: np.ndarray) -> np.ndarray:
        return special.expit(eta) * special.expit(-eta)


class Probit(Link):
    name = "probit"

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return special.ndtr(eta)

    def predictor(self, mean: np.ndarray) -> np.ndarray:
        return special.ndtri(mean)

    def slope(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)


class ComplementaryLogLog(Link):
    name = "cloglog"

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return -np.expm1(-np.exp(np.minimum(eta, 700)))

    def predictor(self, mean: np.ndarray) -> np.ndarray:
        return np.log(-np.log1p(-mean))

    def slope(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(eta - np.exp(np.minimum(eta, 700)))


class Inverse(Link):
    """η is a negative power of μ. The mean falls from a pole at η = 0, and has no value below."""

    name = "inverse"
    exponent: ClassVar[float] = -1.0

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return np.where(eta > 0, eta, np.nan) ** (1 / self.exponent)

    def predictor(self, mean: np.ndarray) -> np.ndarray:
        return mean**self.exponent

    def slope(self, eta: np.ndarray) -> np.ndarray:
        return self.mean(eta) / (self.exponent * eta)

    def interval(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.mean(high), np.where(low <= 0, np.inf, self.mean(low))


class InverseSquared(Inverse):
    name = "inverse_squared"
    exponent = -2.0


class Softmax(Link):
    """η has a row for each class."""

    name = "softmax"

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return special.softmax(eta, axis=0)

    def predictor(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean / mean[0])


IDENTITY, LOG, LOGIT, PROBIT, CLOGLOG = Link(), Log(), Logit(), Probit(), ComplementaryLogLog()
INVERSE, INVERSE_SQUARED, SOFTMAX = Inverse(), InverseSquared(), Softmax()
