"""The small problem of a quantile regression: a sample of rows about a plane."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glr_dask.errors import DataError
from glr_dask.solvers.columns import Columns
from glr_dask.solvers.interior_point import Minimum, Program, typical_size
from glr_dask.solvers.problem import Problem
from glr_dask.summaries.neighbours import FAR_SHARE, Band, Neighbours, Plane
from glr_dask.summaries.sample import N_DIRECTIONS, DrawSample, Sample, squared_lengths

_REACH = 3.0  # How many of its standard errors a plane may still move.
_JITTER = 1e-7  # As a share of a typical residual.
_ROUNDING = 1e-12  # The same for the error of a solve.


class Outcome(NamedTuple):
    """The sample after a step. `scale` is a typical residual, and `size` a typical fitted value."""

    point: np.ndarray
    residuals: np.ndarray
    scale: float
    size: float

    @property
    def rounding(self) -> float:
        """Residuals up to this are 0."""
        return _ROUNDING * self.scale + 4e-15 * self.size + 1e-100

    def jitter_for_ties(self) -> float:
        """0, unless more rows are on the plane than it takes to fix it."""
        if (np.abs(self.residuals) <= 10 * self.rounding).sum() <= 2 * len(self.point) + 10:
            return 0.0
        return max(_JITTER * (self.scale or self.size), _ROUNDING * self.size) or _JITTER


@dataclass(frozen=True, eq=False)
class SmallProblem:
    """Its unknown is the step from `point`.

    `pull` is that of all rows, and `sides` has each sampled row's part in it: τ or τ - 1. The
    first sample has neither.
    """

    quantile: float
    point: np.ndarray
    sample: Sample
    columns: Columns
    residuals: np.ndarray
    noise: np.ndarray
    jitter: float = 0.0
    pull: np.ndarray | None = None
    sides: np.ndarray | None = None

    @staticmethod
    def first(sample: Sample, problem: Problem, quantile: float) -> SmallProblem:
        """About a level plane through the sample's quantile."""
        (y,), point = sample.block.targets, np.zeros(len(problem.reach))
        point[: problem.intercept] = np.quantile(y, quantile, method="lower")
        columns = Columns.of(sample.block, problem)
        return SmallProblem(quantile, point, sample, columns, y - columns.fitted(point), 0 * y)

    def next(self, point: np.ndarray, found: Neighbours, problem: Problem) -> SmallProblem:
        sample, quantile = found.sample, self.quantile
        residuals, noise = sample.block.targets
        columns, sides = Columns.of(sample.block, problem), quantile - (residuals + noise <= 0)
        return SmallProblem(
            quantile, point, sample, columns, residuals, noise, self.jitter, found.pull, sides
        )

    def plane(self, point: np.ndarray) -> Plane:
        return Plane(self.columns.basis.working(point[None])[0], self.jitter)

    def jittered(self, jitter: float) -> SmallProblem:
        noise = np.random.default_rng(0).uniform(-jitter, jitter, self.sample.n_rows)
        return replace(self, noise=noise, jitter=jitter)

    def _program(self, y: np.ndarray, weight: np.ndarray) -> Program:
        pull = np.zeros(self.columns.rows.layout.width)
        if self.pull is not None:
            pull = self.pull - self.columns.rows.transposed_times((weight * self.sides)[None])[0]
        return Program(
            self.columns, y, weight, self.quantile, pull, 1e-16 if self.jitter else 1e-13
        )

    def minimum(self) -> Minimum:
        """The best guess. If the sample cannot balance the other rows' pull, it heeds less."""
        program = self._program(self.residuals + self.noise, self.sample.weight)
        if found := program.solve():
            return found
        for heed in (0.5, 0.0):
            if found := replace(program, pull=heed * program.pull).solve():
                return found._replace(share_above=np.full(self.sample.n_rows, np.nan))
        raise DataError(
            "The quantile could not be found: the terms or the weights differ too much in size. "
            "Rescale them, or leave out terms that are nearly collinear."
        )

    def exact(self, guess: Minimum) -> Minimum | None:
        """The true minimum, if the guess suggests that no row which is not here has crossed."""
        if self.sides is None:
            return None
        # A row may take across the plane its own weight, but not that of the rows it stands for.
        crossed = np.abs(guess.share_above - (self.sides > 0))
        if not (crossed <= self.sample.chance + 1e-9).all():
            return None
        if not self.jitter:
            return guess
        own_weight = self.sample.block.weighted(np.ones(self.sample.n_rows))
        return self._program(self.residuals, own_weight).solve()

    def after(self, minimum: Minimum) -> Outcome:
        point = self.point + minimum.point
        residuals = self.residuals - self.columns.fitted(minimum.point)
        size = typical_size(self.columns.fitted(point))
        floor = max(_ROUNDING * max(size, typical_size(self.residuals)), 10 * self.jitter)
        return Outcome(point, residuals, typical_size(residuals, floor) or self.jitter, size)

    def band(self, guess: Minimum, outcome: Outcome, draw: DrawSample) -> Band:
        """Where the new plane is unsure, at the density that fills the next sample."""
        distances = np.abs(outcome.residuals + self.noise)
        band = Band(self._errors(distances, draw) * _REACH * self._noise_left(guess))
        priority = band.priority(self.columns.rows, distances) * draw.heaviness(self.sample.block)
        order = np.argsort(-priority)[draw.leverage.rank :]  # The plane passes through the first.
        priority, counts = priority[order].clip(1e-100), 1 / self.sample.chance[order]
        # The sample's size at each density that makes one more row certain.
        sizes = np.cumsum(counts) - counts + np.cumsum((counts * priority)[::-1])[::-1] / priority
        density = np.interp((1 - FAR_SHARE) * draw.size, np.r_[0, sizes], np.r_[0, 1 / priority])
        return replace(band, density=float(density))

    def _noise_left(self, guess: Minimum) -> float:
        """The guess's error, as a share of a plain sample's: only rows that crossed add to it."""
        if self.sides is None or np.isnan(guess.share_above).any():
            return 1.0
        variances = self.sample.weight**2 * (1 - self.sample.chance)
        crossed = variances @ np.abs(guess.share_above - (self.sides > 0))
        return max(np.sqrt(crossed / (self.sample.weight**2 @ self.sides**2)), 1e-6)

    def _errors(self, distances: np.ndarray, draw: DrawSample) -> np.ndarray:
        """Random draws of the plane's error, from a kernel sandwich.

        Each row's bandwidth is its own error, found by iteration, since one level may be far
        noisier than another, or have nothing but jitter.
        """
        columns, weight = self.columns, self.sample.weight
        signs = np.random.default_rng(0).random((N_DIRECTIONS, len(weight))) - 0.5
        size = np.sqrt(12 * self.quantile * (1 - self.quantile) / N_DIRECTIONS)
        scores = columns.rows.transposed_times(signs * weight) @ columns.vectors * size
        leverage = draw.leverage.of(columns.rows) * np.full_like(weight, weight.mean())
        errors = (np.sqrt(leverage) * typical_size(distances)).clip(1e-150)
        for _ in range(10):
            kernel = 2 * errors / (np.pi * (distances**2 + 4 * errors**2))
            directions = columns.inverse(weight * kernel).solve(scores) @ columns.vectors.T
            earlier, errors = errors, np.sqrt(squared_lengths(columns.rows, directions))
            errors = errors.clip(1e-150)
            if (errors < earlier / 3).mean() < 0.1 / draw.leverage.rank:
                break
        return directions
