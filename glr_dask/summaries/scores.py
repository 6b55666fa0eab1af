"""Sums of the rows' scores, the middle of a sandwich covariance."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from glr_dask.execution.summing import total
from glr_dask.losses.loss import RowLoss
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.working import WorkingMatrix, cache_tiles
from glr_dask.summaries.derivatives import Likelihood, response
from glr_dask.summaries.effect_levels import ByLevel, demeaned, demeaned_tiles, less_levels
from glr_dask.summaries.questions import Question


@dataclass(frozen=True, eq=False)
class RowScores:
    """A row's score is its `columns` times its slope: the loss's derivative in an output's η."""

    block: DesignBlock
    columns: WorkingMatrix
    eta: np.ndarray
    losses: RowLoss

    @property
    def slopes(self) -> np.ndarray:
        return self.losses.slope


@dataclass(frozen=True, eq=False)
class Scorer:
    """Gives the rows' scores at some working coefficients, of the shape (outputs, columns).

    With absorbed effects, the columns are taken less their levels' `means`, and η gains the
    `effects`. With no target, the weights make a residual of the columns alone.
    """

    likelihood: Likelihood
    weights: np.ndarray
    means: ByLevel = ()
    effects: ByLevel = ()
    has_target: bool = True

    def tiles(self, block: DesignBlock) -> Iterator[RowScores]:
        layout = self.likelihood.layout
        if self.means:
            return map(self._scores, demeaned_tiles(block, layout))
        return map(self._scores, cache_tiles(block, layout))

    def _scores(self, block: DesignBlock) -> RowScores:
        family, classes = self.likelihood.family, self.likelihood.classes
        columns = demeaned(block, self.likelihood.layout, self.means)
        eta = columns.times(self.weights)
        if not self.has_target:
            return RowScores(block, columns, eta, family.row_loss(np.zeros(1), eta))
        if self.effects:
            eta = -less_levels(-eta, block, self.effects)
        if block.offset is not None:
            eta += block.offset
        y = np.array(block.targets) if block.targets else response(block, family, classes, 0)
        return RowScores(block, columns, eta, family.row_loss(y, eta))


class Scores:
    """A sum of scores, in any form from which their products follow."""

    def products(self) -> ScoreProducts:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class ScoreProducts(Scores):
    """Σ ss' over the scores s of rows or clusters, as (outputs, columns, outputs, columns).

    `n_clusters` has a count for each column that is clustered by.
    """

    matrix: np.ndarray
    n_clusters: tuple[int, ...] = ()

    def __add__(self, other: ScoreProducts) -> ScoreProducts:
        return ScoreProducts(self.matrix + other.matrix)

    def products(self) -> ScoreProducts:
        return self


@dataclass(frozen=True, eq=False)
class ScoreQuestion(Question[Scores]):
    scorer: Scorer

    name = "scores"
    reason = "Robust standard errors need every row again: one more pass."

    def condensed(self, answer: Scores) -> Scores:
        return answer.products()


@dataclass(frozen=True, eq=False)
class SumScoreProducts(ScoreQuestion):
    """Unless the loss couples its outputs, as classes are, only each one's own block is filled."""

    frequency: bool

    def answer(self, block: DesignBlock) -> ScoreProducts:
        return total(map(self._products, self.scorer.tiles(block)))

    def slopes(self, scores: RowScores) -> np.ndarray:
        """Those that are multiplied. An estimator may rescale them."""
        return scores.slopes

    def _products(self, scores: RowScores) -> ScoreProducts:
        block, rows, slopes = scores.block, scores.columns, self.slopes(scores)
        meat = np.zeros(self.scorer.weights.shape * 2)
        for i, j in np.ndindex(len(slopes), len(slopes)):
            if i == j or (self.scorer.likelihood.family.couples_outputs and i < j):
                products = block.weighted(slopes[i] * slopes[j])
                products = products if self.frequency else block.weighted(products)
                for sign in (1, -1) if i != j else (1,):
                    gram = rows.gram((sign * products).clip(0))
                    meat[i, :, j] += sign * gram.matrix(rows.layout)
                meat[j, :, i] = meat[i, :, j]
        return ScoreProducts(meat)
