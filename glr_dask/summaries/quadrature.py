"""The first moments of a column, held as the few weighted points that have the same ones.

These are the points of Gauss's quadrature. Unlike sums of powers, they lose no digits to a large
mean or a high degree, and they give the mean, the variance and the orthogonal polynomials.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glr_dask.stored import stored

_ROUNDING = 1e-12


@stored("quadrature")
@dataclass(frozen=True, eq=False)
class Quadrature:
    """`size` points match the moments below 2 × `size`. Fewer distinct values give fewer points."""

    size: int
    origin: float
    points: np.ndarray
    weights: np.ndarray

    @staticmethod
    def of(values: np.ndarray, weights: np.ndarray | None, size: int) -> Quadrature:
        origin = float(values[0] + np.average(values - values[0], weights=weights))
        weights = np.ones(len(values)) if weights is None else weights
        return Quadrature(size, origin, values - origin, weights)._reduced()

    def __add__(self, other: Quadrature) -> Quadrature:
        light, heavy = sorted([self, other], key=lambda each: each.total_weight)
        points = np.r_[heavy.points, light.points + (light.origin - heavy.origin)]
        weights = np.r_[heavy.weights, light.weights]
        return Quadrature(self.size, heavy.origin, points, weights)._reduced()

    @property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @property
    def mean(self) -> float:
        return self.origin + float(np.average(self.points, weights=self.weights))

    def recurrence(self) -> tuple[np.ndarray, np.ndarray]:
        """The a and b of the orthonormal polynomials, by the Lanczos method.

        With x measured from the origin, b[k] p[k+1] = (x - a[k]) p[k] - b[k-1] p[k-1].
        """
        vectors = [np.sqrt(self.weights / self.total_weight)]
        noise = _ROUNDING * np.abs(self.points).max()
        a: list[float] = []
        b: list[float] = []
        while True:
            rest = self.points * vectors[-1]
            a.append(rest @ vectors[-1])
            if len(a) == self.size:
                return np.array(a), np.array(b)
            for vector in 2 * vectors:  # The second round removes the rounding of the first.
                rest -= (rest @ vector) * vector
            if (length := float(np.linalg.norm(rest))) <= noise:
                return np.array(a), np.array(b)
            b.append(length)
            vectors.append(rest / length)

    def _reduced(self) -> Quadrature:
        a, b = self.recurrence()
        points, vectors = np.linalg.eigh(np.diag(a) + np.diag(b, -1))
        return Quadrature(self.size, self.origin, points, self.total_weight * vectors[0] ** 2)
