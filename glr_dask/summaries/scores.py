"""Sums of the rows' scores, the middle of a sandwich covariance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.working import WorkingMatrix
from glr_dask.summaries.derivatives import Likelihood, response
from glr_dask.summaries.questions import Question


def row_slopes(
    block: DesignBlock, rows: WorkingMatrix, likelihood: Likelihood, weights: np.ndarray
) -> np.ndarray:
    """Each row's derivative of the loss in each output's η."""
    family, eta = likelihood.family, rows.times(weights)
    if block.offset is not None:
        eta += block.offset
    y = np.array(block.targets) if block.targets else response(block, family, likelihood.classes, 0)
    return family.row_loss(y, eta).slope


class Scores:
    """A sum of scores, in any form from which their products follow."""

    def products(self) -> ScoreProducts:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class ScoreProducts(Scores):
    """Σ ss' over the scores s of rows or clusters, as (outputs, columns, outputs, columns)."""

    matrix: np.ndarray
    n_clusters: int = 0

    def __add__(self, other: ScoreProducts) -> ScoreProducts:
        return ScoreProducts(self.matrix + other.matrix)

    def products(self) -> ScoreProducts:
        return self


@dataclass(frozen=True, eq=False)
class ScoreQuestion(Question[Scores]):
    likelihood: Likelihood
    weights: np.ndarray

    name = "scores"
    reason = "Robust standard errors need every row again: one more pass."

    def condensed(self, answer: Scores) -> Scores:
        return answer.products()


@dataclass(frozen=True, eq=False)
class SumScoreProducts(ScoreQuestion):
    """Unless the loss couples its outputs, as classes are, only each one's own block is filled."""

    frequency: bool

    def answer(self, block: DesignBlock) -> ScoreProducts:
        likelihood, n_outputs = self.likelihood, len(self.weights)
        rows = WorkingMatrix.of(block, likelihood.layout)
        slopes = row_slopes(block, rows, likelihood, self.weights)
        meat = np.zeros(self.weights.shape * 2)
        for i, j in np.ndindex(n_outputs, n_outputs):
            if i == j or (likelihood.family.couples_outputs and i < j):
                products = block.weighted(slopes[i] * slopes[j])
                products = products if self.frequency else block.weighted(products)
                for sign in (1, -1) if i != j else (1,):
                    gram = rows.gram((sign * products).clip(0))
                    meat[i, :, j] += sign * gram.matrix(likelihood.layout)
                meat[j, :, i] = meat[i, :, j]
        return ScoreProducts(meat)
