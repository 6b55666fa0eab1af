"""Cheap stand-ins for the inverse of the curvature. They act on tables (outputs, coordinates)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from glr_dask.solvers.problem import Problem

Preconditioner: TypeAlias = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Arrows:
    """The exact inverse for the intercept with each factor alone, or with each other term alone.

    A factor's levels share no row, so their curvature is a diagonal with the intercept's border.
    Its inverse removes the slow direction in which the levels rise and the intercept falls.
    Such *runs* of coordinates have `starts` and `lengths`. The intercept is the first.
    """

    inverse_diagonal: np.ndarray
    ties: np.ndarray
    inverse_remainders: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    @staticmethod
    def of(
        diagonal: np.ndarray, border: np.ndarray, runs: np.ndarray, moving: np.ndarray
    ) -> Arrows:
        """`border` is the intercept's row of the curvature. `runs` labels each coordinate's."""
        inverse = moving / diagonal
        ties = border * inverse * moving[:, :1]
        ties[:, 0] = 0.0
        starts = np.flatnonzero(np.r_[True, runs[1:] != runs[:-1]])
        remainders = diagonal[:, :1] - np.add.reduceat(ties * border, starts, axis=1)
        remainders = np.maximum(remainders, 1e-9 * diagonal[:, :1])
        lengths = np.diff(starts, append=len(runs))
        return Arrows(inverse, ties, moving[:, :1] / remainders, starts, lengths)

    def __call__(self, right: np.ndarray) -> np.ndarray:
        unexplained = right[:, :1] - np.add.reduceat(self.ties * right, self.starts, axis=1)
        intercepts = unexplained * self.inverse_remainders
        result = np.repeat(-intercepts, self.lengths, axis=1)
        result *= self.ties
        result += right * self.inverse_diagonal
        result[:, 0] += (intercepts - intercepts[:, :1]).sum(axis=1)
        return result


def runs_of(problem: Problem) -> np.ndarray:
    """A label for each coordinate, which the levels of one factor share."""
    layout, columns = problem.layout, problem.columns
    labels = np.arange(layout.width)
    for factor, span in zip(layout.shape.factors, layout.spans, strict=True):
        labels[span][:: len(factor.monomials)] = span.start
    return labels[columns]


def by_class(squares: np.ndarray, diagonal: np.ndarray) -> Preconditioner:
    """The inverse of each class's curvature with itself, whose `diagonal` may have been raised."""
    scale = diagonal**-0.5
    unit = squares * scale[:, :, None] * scale[:, None, :]
    np.einsum("kii->ki", unit)[:] = np.einsum("kii->ki", unit).clip(1) + 1e-10
    inverses = np.linalg.inv(unit)
    return lambda right: scale * (inverses @ (scale * right)[:, :, None])[:, :, 0]


def across_classes(inner: Preconditioner, pinned: np.ndarray, ridge: np.ndarray) -> Preconditioner:
    """Adding one number to a term in every class changes no probability, so `inner` must not.

    That number is decided by the first class where a term is `pinned`, and else by its `ridge`.
    """
    is_ridged = ridge > 0
    inverse_ridge = is_ridged / np.where(is_ridged, ridge, 1.0)

    def precondition(right: np.ndarray) -> np.ndarray:
        common = right.mean(axis=0)
        balanced = right - common * is_ridged
        balanced[0] -= common * len(right) * pinned
        result = inner(balanced)
        shift = result[0] * pinned + result.mean(axis=0) * is_ridged
        return result + (common * inverse_ridge - shift)

    return precondition
