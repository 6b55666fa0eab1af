"""What quantile and Huber regression share: a sample to start from, and no likelihood."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.errors import TooManyError, TooWideError
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.method import Method
from glr_dask.fitting.posing import XYMoments
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.inference.fit import Fit
from glr_dask.losses.loss import Loss
from glr_dask.models.model import Model
from glr_dask.solvers.columns import inverse_gram
from glr_dask.solvers.problem import Problem
from glr_dask.solvers.rank import Inverse
from glr_dask.summaries.by_key import SummariseByKey
from glr_dask.summaries.derivatives import Likelihood
from glr_dask.summaries.moments import MAX_CELLS, MAX_WIDTH, Moments, SumMoments
from glr_dask.summaries.questions import Key, Solver
from glr_dask.summaries.sample import N_DIRECTIONS, DrawSample, Leverage

_SAMPLE_CELLS = 8_000_000  # 64 MB for a sample; many quantiles share four times that.
_FEW_ROWS = 20_000  # A smaller sample would save no time worth a pass.
_ROWS_A_TERM = 500


class Sampled(Method[Moments]):
    """The first pass is that of least squares. It finds the levels and the aliased terms."""

    errors: ClassVar[str]  # What the summary calls the default standard errors.

    def summarise(self, dataset: Dataset, warm: bool) -> Mapping[Key, Moments]:
        question = SummariseByKey(SumMoments(self.design.joint_shape))
        try:
            summaries = dataset.summary(question, None).summaries
        except TooWideError as error:  # Its own advice is a solver that these losses lack.
            raise TooWideError(
                f"A quantile or Huber fit takes at most {MAX_WIDTH:,} columns. Use fewer features, "
                "or pool rare levels with min_count."
            ) from error
        n_rows = sum(
            min(each.n_rows, self._sample_size(each.n_rows, each.layout.width))
            for each in summaries.values()
        )
        if len(summaries) > 1 and n_rows * self._cells_a_row > MAX_CELLS:
            raise TooManyError(
                f"{len(summaries):,} groups need {n_rows:,} rows in memory at once, past the limit "
                f"of {MAX_CELLS // self._cells_a_row:,}. Fit some at a time, with a filter."
            )
        return summaries

    def moments(self, summary: Moments) -> XYMoments:
        return XYMoments(self.design, summary)

    def model(
        self, summary: Moments, terms: CoefficientIndex, start: WarmStart | None
    ) -> Solver[Model]:
        model = yield from super().model(summary, terms, start)
        covariance, quality = model.covariance, model.quality
        assert covariance is not None and quality is not None
        if not self._scores_follow:
            covariance = replace(covariance, kind=self.errors)
        quality = replace(quality, dispersion=np.nan * quality.dispersion)
        return replace(model, covariance=covariance, quality=quality)

    @property
    def _scores_follow(self) -> bool:
        """Whether robust or clustered errors were asked for, which sum their own meat."""
        return self.options.covariance_estimator(self.design.roles).needs_rows

    @property
    def _cells_a_row(self) -> int:
        shape = self.design.shape
        return shape.n_dense + len(shape.categoricals) + min(len(shape.sparse), 50) + 4

    def _sample_size(self, n_rows: int, width: int) -> int:
        """Portnoy and Koenker's (rows x terms)^⅔, within the memory that a sample may take."""
        least = _ROWS_A_TERM * width + (0 if self.design.roles.keys else _FEW_ROWS)
        return min(max(int(0.35 * (n_rows * width) ** (2 / 3)), least), self._largest(width))

    def _largest(self, width: int, n_samples: int = 1) -> int:
        return max(int(_SAMPLE_CELLS * min(1, 4 / n_samples)) // self._cells_a_row, 50 * width)

    def _draw(self, problem: Problem, n_samples: int = 1) -> DrawSample:
        """The question for the first sample. Later passes may hold `n_samples` of its size."""
        root = inverse_gram(problem).root
        rank = root.shape[1]
        if rank > N_DIRECTIONS:
            mixing = np.random.default_rng(0).normal(size=(rank, N_DIRECTIONS))
            root = root @ (mixing / np.linalg.norm(mixing, axis=1, keepdims=True))
        leverage = Leverage(
            problem.layout, problem.basis.working(root.T), rank, max(rank, 1) / problem.weight
        )
        n_rows, width = problem.n_rows, problem.layout.width
        largest = self._largest(width, n_samples)
        size = min(self._sample_size(n_rows, width), largest)
        return DrawSample(leverage, size, largest, n_rows, problem.weight / n_rows)


def fit_at(
    points: np.ndarray,
    terms: CoefficientIndex,
    problem: Problem,
    loss: Loss,
    losses: list[float],
    breads: list[Inverse],
) -> Fit:
    """There is a point, a loss and a bread for each output."""
    unknown = np.full(len(points), np.nan)
    coefficients = np.concatenate([problem.coefficients(point) for point in points])
    return Fit(
        terms,
        problem,
        Likelihood(loss, problem.layout),
        coefficients,
        problem.for_prediction(problem.basis.working(points), coefficients),
        deviance=2 * np.array(losses),
        null_deviance=unknown,
        pearson=unknown,
        likelihood_term=0.0,
        breads=breads,
        breads_are_final=True,
    )


def inverse_of(matrix: np.ndarray) -> Inverse:
    return Inverse.of(matrix, 1e-16 * np.diagonal(matrix))


def sandwich_of(outer: np.ndarray, meat: np.ndarray) -> Inverse:
    """outer @ meat @ outer.T, as a bread that classical errors take for the whole covariance."""
    sizes = np.sqrt(np.diagonal(meat)).clip(1e-150)
    values, vectors = np.linalg.eigh(meat / np.outer(sizes, sizes))
    root = (outer * sizes) @ (vectors * np.sqrt(values.clip(0)))
    return Inverse(root, np.ones(len(root), bool))
