"""Links: how a mean μ follows from the linear predictor η."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.polynomial import chebyshev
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

    def sql(self, eta: str) -> str:
        """`mean` as plain SQL over the number `eta`. NULL stands for NaN."""
        return eta


class Log(Link):
    name = "log"

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(eta)

    def predictor(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean)

    def slope(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(eta)

    def sql(self, eta: str) -> str:
        return _sql_exp(eta)


class Logit(Link):
    name = "logit"

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return special.expit(eta)

    def predictor(self, mean: np.ndarray) -> np.ndarray:
        return special.logit(mean)

    def slope(self, eta: np.ndarray) -> np.ndarray:
        return special.expit(eta) * special.expit(-eta)

    def sql(self, eta: str) -> str:
        return f"1 / (1 + {_sql_exp(f'-{eta}')})"


class Probit(Link):
    name = "probit"

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return special.ndtr(eta)

    def predictor(self, mean: np.ndarray) -> np.ndarray:
        return special.ndtri(mean)

    def slope(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)

    def sql(self, eta: str) -> str:
        """Most engines lack erf. With t = 3 / (3 + |η|), the tail is t exp(P(t) - η² / 2).

        The polynomial P is good to 12 digits, however far out.
        """
        nodes = chebyshev.chebpts1(23)
        times = (nodes + 1) / 2
        logarithms = np.log(special.erfcx((3 / times - 3) / np.sqrt(2)) / (2 * times))
        powers = chebyshev.cheb2poly(chebyshev.chebfit(nodes, logarithms, len(nodes) - 1))
        highest, *lower = powers[::-1].tolist()
        polynomial, t = repr(highest), f"(3 / (3 + ABS({eta})))"
        for coefficient in lower:
            polynomial = f"({polynomial} * (2 * {t} - 1) + {coefficient!r})"
        tail = f"{t} * EXP({polynomial} - {eta} * {eta} / 2)"
        side = f"CASE WHEN {eta} > 0 THEN 1 ELSE 0 END"
        return f"CASE WHEN ABS({eta}) > 37.5 THEN {side} ELSE ABS({side} - {tail}) END"


class ComplementaryLogLog(Link):
    name = "cloglog"

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return -np.expm1(-np.exp(np.minimum(eta, 700)))

    def predictor(self, mean: np.ndarray) -> np.ndarray:
        return np.log(-np.log1p(-mean))

    def slope(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(eta - np.exp(np.minimum(eta, 700)))

    def sql(self, eta: str) -> str:
        rate = _sql_exp(eta)
        small = f"WHEN {eta} < -12 THEN {rate} * (1 - {rate} / 2)"  # Or 1 - exp would lose digits.
        return f"CASE {small} WHEN {eta} > 4 THEN 1 ELSE 1 - EXP(-EXP({eta})) END"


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

    def sql(self, eta: str) -> str:
        return f"CASE WHEN {eta} > 0 THEN POWER({eta}, {1 / self.exponent!r}) END"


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


def _sql_exp(x: str) -> str:
    """Some engines take an underflow for an error."""
    return f"CASE WHEN {x} < -708 THEN 0 ELSE EXP({x}) END"


IDENTITY, LOG, LOGIT, PROBIT, CLOGLOG = Link(), Log(), Logit(), Probit(), ComplementaryLogLog()
INVERSE, INVERSE_SQUARED, SOFTMAX = Inverse(), InverseSquared(), Softmax()
