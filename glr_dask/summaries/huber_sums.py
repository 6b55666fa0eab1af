"""Huber's loss and its derivatives, in the coefficients and the scale together."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glr_dask.execution.summing import add, total
from glr_dask.losses.huber import Huber
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.gram import Gram
from glr_dask.matrix.layout import WorkingLayout
from glr_dask.matrix.working import WorkingMatrix, cache_tiles
from glr_dask.summaries.questions import Question
from glr_dask.summaries.sample import net_target


@dataclass(frozen=True, eq=False)
class Bordered:
    """A symmetric matrix: the working columns' block, and the scale's edge and corner."""

    block: Gram
    edge: np.ndarray
    corner: float

    @staticmethod
    def of(
        rows: WorkingMatrix, block: np.ndarray, edge: np.ndarray, corner: np.ndarray
    ) -> Bordered:
        """From each row's weight in each part."""
        return Bordered(rows.gram(block), rows.transposed_times(edge[None])[0], corner.sum())

    def __add__(self, other: Bordered) -> Bordered:
        return Bordered(
            self.block + other.block, self.edge + other.edge, self.corner + other.corner
        )


@dataclass(frozen=True, eq=False)
class HuberSums:
    """The gradient ends with the scale's entry. `scores` sums the products of the rows' own."""

    loss: float
    gradient: np.ndarray
    curvature: Bordered
    scores: Bordered

    def __add__(self, other: HuberSums) -> HuberSums:
        return HuberSums(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True, eq=False)
class SumHuber(Question[HuberSums]):
    """An outlier has no curvature. `damping` lends it that share of a parabola's above its loss."""

    loss: Huber
    layout: WorkingLayout
    weights: np.ndarray
    damping: float
    frequency: bool

    name = "newton-step"
    reason = "Each step of this solver needs every row."

    def answer(self, block: DesignBlock) -> HuberSums:
        return total(map(self._of_tile, cache_tiles(block, self.layout)))

    def _of_tile(self, block: DesignBlock) -> HuberSums:
        rows, y = WorkingMatrix.of(block, self.layout), net_target(block)
        eta = rows.times(self.weights[None])[0]
        loss, slope, curvature = self.loss.row_loss(y, eta)
        in_scale = (1 - slope**2) / 2
        lent = self.damping * self.loss.epsilon / np.abs(eta - y).clip(self.loss.scale)
        weight = block.weighted(np.ones(block.n_rows))
        inside, square = weight * curvature, weight if self.frequency else weight**2
        return HuberSums(
            float(weight @ loss),
            np.append(rows.transposed_times((weight * slope)[None]), weight @ in_scale),
            Bordered.of(
                rows, np.maximum(inside, weight * lent), -inside * slope, inside * slope**2
            ),
            Bordered.of(rows, square * slope**2, square * slope * in_scale, square * in_scale**2),
        )
