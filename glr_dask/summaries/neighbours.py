"""The two questions of quantile regression: which rows are near a plane, and is it the best?"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glr_dask.execution.summing import add, total
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.gram import Gram
from glr_dask.matrix.working import WorkingMatrix, cache_tiles
from glr_dask.summaries.questions import Question
from glr_dask.summaries.sample import (
    DrawSample,
    Leverage,
    Sample,
    net_target,
    randomness,
    squared_lengths,
)

FAR_SHARE = 0.2
"""The part of a sample of neighbours that is drawn by leverage, however far from the plane."""

_JITTER_SEED = 1_000_000


@dataclass(frozen=True, eq=False)
class Plane:
    """Working coefficients. Where many rows lie on it, a tiny `jitter` puts each on one side."""

    weights: np.ndarray
    jitter: float = 0.0

    def residuals(self, block: DesignBlock, rows: WorkingMatrix) -> np.ndarray:
        return net_target(block) - rows.times(self.weights[None])[0]

    def noise(self, block: DesignBlock) -> np.ndarray:
        if not self.jitter:
            return np.zeros(block.n_rows)
        return randomness(block, _JITTER_SEED).uniform(-self.jitter, self.jitter, block.n_rows)


@dataclass(frozen=True, eq=False)
class Band:
    """How far a plane may still move at each row: the row's length along some `directions`.

    Within that reach a row's chance to be kept is `density` x reach / distance. Beyond it, the
    chance falls with the square of the distance.
    """

    directions: np.ndarray
    density: float = 1.0

    @np.errstate(all="ignore")
    def priority(self, rows: WorkingMatrix, residuals: np.ndarray) -> np.ndarray:
        nearness = np.sqrt(squared_lengths(rows, self.directions)) / np.abs(residuals)
        return np.fmin(self.density * nearness * np.minimum(nearness, 1.0), 1e100)


@dataclass(frozen=True, eq=False)
class Neighbours:
    """`pull` is minus the loss's gradient over all rows.

    The sample's targets are each row's residual and the noise that was added to it.
    """

    sample: Sample
    pull: np.ndarray

    def __add__(self, other: Neighbours) -> Neighbours:
        return Neighbours(self.sample + other.sample, self.pull + other.pull)


@dataclass(frozen=True, eq=False)
class FindNeighbours(Question[Neighbours]):
    """Sum the pull at a plane, and sample the rows: most by the band, and some by leverage."""

    draw: DrawSample
    quantile: float
    plane: Plane
    band: Band
    seed: int

    name = "neighbours"
    reason = "Each pass narrows the rows that decide the quantile."

    def answer(self, block: DesignBlock) -> Neighbours:
        return total(map(self._of_tile, cache_tiles(block, self.draw.leverage.layout)))

    def _of_tile(self, block: DesignBlock) -> Neighbours:
        leverage, quantile = self.draw.leverage, self.quantile
        rows = WorkingMatrix.of(block, leverage.layout)
        residuals, noise = self.plane.residuals(block, rows), self.plane.noise(block)
        jittered = residuals + noise
        pulls = block.weighted(quantile - (jittered <= 0))
        near = self.band.priority(rows, jittered) * self.draw.heaviness(block)
        each = FAR_SHARE * self.draw.size / (2 * quantile * (1 - quantile) * leverage.rank)
        priority = np.maximum(near, np.abs(pulls) * (each * leverage.of(rows)))
        sample = Sample.of(block, (residuals, noise), priority, self.draw.limit, self.seed)
        return Neighbours(sample, rows.transposed_times(pulls[None])[0])


def crossing(before: np.ndarray, after: np.ndarray, rounding: float) -> np.ndarray:
    """How far each row has gone past the plane, if its residual has changed sign."""
    return np.abs(after) * (((before > 0) != (after > 0)) & (np.abs(before) > rounding))


@dataclass(frozen=True, eq=False)
class Verdict:
    """Weighted sums: the loss, the `crossing`, and U'KU for a kernel K of the residuals.

    `squares` is U'W²U, where the weights are not counts.
    """

    loss: float
    crossing: float
    density: Gram
    squares: Gram | None

    def __add__(self, other: Verdict) -> Verdict:
        return Verdict(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True, eq=False)
class Judge(Question[Verdict]):
    """The sums at a plane that was found from the neighbours of an `earlier` one.

    The Gaussian kernel's `bandwidth` shrinks as the cube root of the rows. So it is widened for a
    row of a rare level.
    """

    leverage: Leverage
    quantile: float
    plane: Plane
    earlier: Plane
    rounding: float
    bandwidth: float
    frequency: bool

    name = "verify"
    reason = "A last pass proves the minimum, and estimates the density at the quantile."

    def answer(self, block: DesignBlock) -> Verdict:
        return total(map(self._of_tile, cache_tiles(block, self.leverage.layout)))

    def _of_tile(self, block: DesignBlock) -> Verdict:
        rows = WorkingMatrix.of(block, self.leverage.layout)
        residuals = self.plane.residuals(block, rows)
        before = self.earlier.residuals(block, rows) + self.earlier.noise(block)
        width = self.bandwidth * np.cbrt(self.leverage.rarity(rows))
        distances = np.minimum(np.abs(residuals) / width, 12.0)
        kernel = np.exp(-(distances**2) / 2) / (np.sqrt(2 * np.pi) * width)
        return Verdict(
            float(block.weighted(residuals) @ (self.quantile - (residuals <= 0))),
            float(block.weighted(crossing(before, residuals, self.rounding)).sum()),
            rows.gram(block.weighted(kernel)),
            None if block.weight is None or self.frequency else rows.gram(block.weight**2),
        )
