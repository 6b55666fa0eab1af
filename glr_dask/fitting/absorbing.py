"""Least squares with absorbed effects: one pass for the sums, and then every solve is local."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.posing import XYMoments
from glr_dask.fitting.within import (
    MAX_REFINEMENTS,
    Absorbed,
    Absorbing,
    Noise,
    numeric_columns,
    scaled_penalty,
    within_problem,
)
from glr_dask.inference.fit import Fit
from glr_dask.matrix.gram import Gram
from glr_dask.solvers.absorbing import Demeaned, demean
from glr_dask.solvers.basis import Basis
from glr_dask.solvers.least_squares import LeastSquares, Products
from glr_dask.solvers.penalty import Penalty
from glr_dask.solvers.problem import Problem
from glr_dask.solvers.rank import Inverse
from glr_dask.solvers.singletons import Peeled, peel
from glr_dask.summaries.derivatives import Likelihood
from glr_dask.summaries.effect_levels import EffectLevels
from glr_dask.summaries.effect_moments import EffectMoments, SumEffectMoments, SumRemainders
from glr_dask.summaries.moments import ROUNDING, Moments, SumMoments
from glr_dask.summaries.questions import Key, Solver, ask, together
from glr_dask.summaries.scores import Scorer

_NEAR_PERFECT = 100.0  # Residual squares need fewer digits than a term's do.


@dataclass(frozen=True, eq=False)
class Within:
    """[X, y] less its effects, and the moments of the rows that are `kept`.

    After a refinement, the targets of the `summed` products are less their `fitted` weights.
    """

    kept: XYMoments
    summed: Demeaned
    noise: Noise
    fitted: np.ndarray

    @property
    def unfit(self) -> np.ndarray:
        """The map from the summed columns back to [X, y]."""
        back = np.eye(len(self.summed.matrix))
        back[:, self.kept.y] += self.fitted.T
        return back

    @property
    def products(self) -> Products:
        matrix, x, y = self.summed.matrix, self.kept.x, self.kept.y
        if self.fitted.any():
            matrix = self.unfit.T @ matrix @ self.unfit
        centre = self.kept.moments.layout.centre[y - 1] * (not self.summed.means)
        n_rows = self.kept.moments.n_rows
        return Products(matrix[np.ix_(x, x)], matrix[np.ix_(y, x)], matrix[y, y], centre, n_rows)

    def system(self, columns: np.ndarray, penalty: Penalty) -> LeastSquares:
        products, layout = self.products, self.kept.layout
        if self.summed.means:
            noise = self.noise[self.kept.x].total
            problem = within_problem(self.kept, columns, penalty, products.uu, noise)
        else:
            problem = Problem.from_gram(layout, columns, penalty, products.uu, products.n_rows)
        return LeastSquares(problem, products)

    def joint_weights(self, weights: np.ndarray) -> np.ndarray:
        """Working coefficients as weights of [X, y] that give the targets less their centres."""
        joint = np.zeros_like(self.fitted)
        joint[:, self.kept.x] = weights
        joint[:, 0] -= self.products.centre
        return joint

    def residual_squares(self, weights: np.ndarray) -> np.ndarray:
        residuals, y = self.fitted - self.joint_weights(weights), self.kept.y
        residuals[range(len(y)), y] = 1.0
        squares = np.vecdot(residuals, residuals @ self.summed.matrix)
        return np.where(squares > ROUNDING * self.noise.squares[y] + self.noise.blur[y], squares, 0)


@dataclass(frozen=True, eq=False)
class Slopes:
    """The best `points`, (targets, coordinates), and what their covariance needs."""

    problem: Problem
    points: np.ndarray
    bread: Inverse | None
    converged: bool = True
    score_basis: Basis | None = None

    @property
    def weights(self) -> np.ndarray:
        return self.problem.basis.working(self.points)


class AbsorbedLeastSquares(Absorbing[EffectMoments]):
    """Singletons stay in the sums, since they change no slope. Only the counts leave them out."""

    takes_steps = False

    def summarise(self, dataset: Dataset, warm: bool) -> Mapping[Key, EffectMoments]:
        question = SumEffectMoments(self.design.joint_shape, self.members, self.options.frequency)
        return {None: self.first_pass(dataset, question)}

    def moments(self, summary: EffectMoments) -> XYMoments:
        return XYMoments(self.design, summary.moments)

    def slopes(self, within: Within, terms: CoefficientIndex) -> Slopes:
        system = within.system(terms.columns, scaled_penalty(within.kept, terms, self.options))
        points, converged = system.solve()
        bread = system.inverse if self.options.has_inference else None
        return Slopes(system.problem, points, bread, converged)

    def absorb(self, summary: EffectMoments, terms: CoefficientIndex) -> Solver[Absorbed]:
        return (yield from self.solved(summary, terms))[0]

    def solved(
        self, summary: EffectMoments, terms: CoefficientIndex
    ) -> Solver[tuple[Absorbed, Within]]:
        moments, levels = summary.moments, EffectLevels(self.members, summary.sums.levels)
        peeled = peel(summary.counts or summary.sums, summary.sums.sums)
        self.require_rows(peeled.removed)
        kept, matrix = XYMoments(self.design, _without(moments, peeled)), moments.matrix()
        unfitted = np.zeros((len(kept.y), len(matrix)))
        noise = Noise.of(moments.layout, matrix)
        within = Within(kept, demean(matrix, summary.sums), noise, unfitted)
        slopes = self.slopes(within, terms)
        for done in range(MAX_REFINEMENTS if self.options.refine else 0):
            if (self.options.refine is True and not done) or _is_blurred(within, slopes, terms):
                within = yield from _refined(within, slopes, levels, peeled)
                slopes = self.slopes(within, terms)

        fit = self.with_effects(self._fit(within, slopes, terms), levels, peeled.weights(0))
        effects_deviance = within.products.yy.clip(0) if fit.effects else None
        n_removed = len(peeled.rows)
        return Absorbed(fit, levels.without(peeled.removed), n_removed, effects_deviance), within

    def _fit(self, within: Within, slopes: Slopes, terms: CoefficientIndex) -> Fit:
        kept, problem, options = within.kept, slopes.problem, self.options
        assert isinstance(kept.moments, Moments)
        weights, squares = slopes.weights, within.residual_squares(slopes.weights)
        if has_effects := bool(within.summed.means):
            weights[:, 0] += kept.products.centre
        means = tuple(own.take(kept.x, axis=1) for own in within.summed.means)
        effects = tuple(own.take(kept.y, axis=1) for own in within.summed.means)
        likelihood = Likelihood(options.family, problem.layout)
        coefficients = np.concatenate([problem.coefficients(point) for point in slopes.points])
        return Fit(
            terms,
            problem,
            likelihood,
            coefficients,
            weights if has_effects else problem.for_prediction(weights, coefficients),
            deviance=squares,
            null_deviance=kept.products.null_squares(has_effects or self.design.intercept),
            pearson=squares,
            likelihood_term=0.0 if options.frequency else kept.moments.log_weight,
            breads=None if slopes.bread is None else [slopes.bread] * len(weights),
            alpha=sum(options.strengths(problem.weight)),
            l1_ratio=float(options.l1_ratio),
            converged=slopes.converged and within.summed.converged,
            within=Scorer(likelihood, weights, means, effects),
            score_basis=slopes.score_basis,
        )


def _without(moments: Moments, peeled: Peeled) -> Moments:
    """The moments less the rows of the singletons, each of which is a row of weighted columns."""
    rows = peeled.rows
    if not len(rows):
        return moments
    gram = Gram.from_matrix(moments.matrix() - rows.T @ (rows / rows[:, :1]), moments.layout)
    log_weight = moments.log_weight - float(np.log(rows[:, 0]).sum())
    return replace(moments, gram=gram, n_rows=moments.n_rows - len(rows), log_weight=log_weight)


def _is_blurred(within: Within, slopes: Slopes, terms: CoefficientIndex) -> bool:
    kept, noise = within.kept, within.noise
    columns = kept.x[numeric_columns(kept.layout, terms)]
    squares = _NEAR_PERFECT * within.residual_squares(slopes.weights)
    left = np.diagonal(within.summed.matrix)[columns]
    return noise[columns].blurs(left) or noise[kept.y].blurs(squares)


def _refined(
    within: Within, slopes: Slopes, levels: EffectLevels, peeled: Peeled
) -> Solver[Within]:
    """Sum the columns again, less all that is known of them, so that nothing large cancels."""
    kept, fitted = within.kept, within.joint_weights(slopes.weights)
    layout = kept.moments.layout
    question = SumRemainders(layout, within.summed.means, kept.y, fitted)
    solvers: list[Solver] = [levels.answering(ask(question))]
    if len(peeled.rows):
        solvers.append(levels.without(peeled.removed).answering(ask(SumMoments(layout.shape))))
    sums, *moments = yield from together(solvers)
    if moments:
        kept = replace(kept, moments=moments[0].moved(layout))
    summed = demean(sums.matrix, sums.by_level)
    noise = replace(within.noise, squares=np.diagonal(sums.matrix))
    refined = Within(kept, summed, noise, fitted)
    pairs = zip(within.summed.means, summed.means, strict=True)
    means = tuple(known + more @ refined.unfit for known, more in pairs)
    return replace(refined, summed=replace(summed, means=means))
