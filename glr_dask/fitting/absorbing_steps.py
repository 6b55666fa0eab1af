"""Any family with absorbed effects: a census of the levels, and then a pass for each step."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.design.design import Design
from glr_dask.errors import DataError
from glr_dask.fitting.absorbing import AbsorbedLeastSquares
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.null_model import null_fit
from glr_dask.fitting.options import Options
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
from glr_dask.solvers.absorbed_newton import AbsorbedNewton, Descent, probe, within
from glr_dask.solvers.absorbing import Demeaned, largest_effect
from glr_dask.solvers.problem import Problem
from glr_dask.solvers.rank import Inverse
from glr_dask.solvers.singletons import Peeled, peel
from glr_dask.summaries.derivatives import Likelihood
from glr_dask.summaries.effect_levels import ByLevel, EffectLevels, sorted_by_effect
from glr_dask.summaries.effect_steps import (
    Census,
    Curvature,
    EffectDerivatives,
    EffectSurvey,
    SurveyEffects,
    TakeCensus,
    census_without_zeros,
)
from glr_dask.summaries.effect_sums import EffectSums
from glr_dask.summaries.moments import Moments, SumMoments
from glr_dask.summaries.questions import Key, Solver, ask, at_once, run, together
from glr_dask.summaries.scores import Scorer

_FAR = 30.0  # What stands for an infinite effect: the mean is then within 1e-13 of its limit.
_RUNNING = 1e-2  # A term or level that the last step still moved so far runs to infinity.
_MAX_ITER = 100


@dataclass(frozen=True, eq=False)
class Sifted:
    """The `census` of the rows that are `fitted`: all but those of levels with a `far` effect.

    Singletons are fitted too, since that changes nothing else, but are not among the `kept`.
    `moments` and `sums` are those of all rows.
    """

    moments: Moments
    sums: EffectSums
    census: EffectSums
    peeled: Peeled
    far: ByLevel
    fitted: EffectLevels
    kept: EffectLevels


@dataclass(frozen=True, eq=False)
class Start:
    """The first probe, and the `noise` of the columns that it summed."""

    scorer: Scorer
    sums: EffectDerivatives
    within: Demeaned
    noise: Noise


class AbsorbedSteps(Absorbing[Sifted]):
    def summarise(self, dataset: Dataset, warm: bool) -> Mapping[Key, Sifted]:
        if not self.among_features:
            dataset.recode(sorted_by_effect)
        census = TakeCensus(self.options.family, self.options.frequency)
        survey = self.first_pass(
            dataset, SurveyEffects(self.design.joint_shape, self.members, census)
        )
        classes = XYMoments(self.design, survey.moments).classes
        if classes is not None and len(classes) != 2:
            raise DataError(
                f"With absorbed effects a classifier needs two classes, but the target "
                f"{self.design.roles.label!r} has {len(classes)}. Fit one against the rest."
            )
        return {None: run(self._sift(survey, classes), dataset.answer)}

    def moments(self, summary: Sifted) -> XYMoments:
        return XYMoments(self.design, summary.moments)

    def absorb(self, summary: Sifted, terms: CoefficientIndex) -> Solver[Absorbed]:
        joint, sifted = self.moments(summary), summary
        solvers: list[Solver] = [
            self._descend(joint, sifted, terms),
            sifted.kept.answering(null_fit(self.design, self.options)),
        ]
        (problem, descent), null = yield from together(solvers)
        fit = yield from self._fit(terms, problem, descent, null, sifted.fitted)
        fit = self.with_effects(fit, sifted.fitted, sifted.peeled.weights(Census.WEIGHT))

        # An infinite effect must outweigh whatever the terms add to its rows.
        weights = fit.working_coefficients[0, 1:]
        spread = np.abs(weights) @ joint.margins.deviations[joint.x[1:]]
        effects, infinite = [], []
        for f, (effect, far) in enumerate(zip(fit.effects, sifted.far, strict=True)):
            has_rows = sifted.census.sums[f][:, Census.ROWS] > 0
            deviations = np.where(has_rows, effect.deviations, far * (1 + spread / 3))
            effects.append(replace(effect, deviations=deviations))
            runs = descent.escapes & (np.abs(descent.last.effects[f]) > _RUNNING)
            infinite.append(runs | (far != 0))
        n_removed = joint.moments.n_rows - problem.n_rows
        fit = replace(fit, effects=tuple(effects))
        if descent.escapes and not (fit.separated or self.among_features):
            # No term runs, and no level would alone: so it takes several effects together.
            fit = replace(fit, separated=[":".join(own) for own in self.design.absorbed])
        return Absorbed(fit, sifted.kept, n_removed, infinite=tuple(infinite))

    def _sift(self, survey: EffectSurvey, classes: np.ndarray | None) -> Solver[Sifted]:
        """Remove singletons and levels whose rows all pull one way, until none is left."""
        census = survey.sums
        levels = fitted = EffectLevels(self.members, census.levels)
        question = TakeCensus(self.options.family, self.options.frequency, classes)
        far = tuple(np.zeros(len(own)) for own in census.levels)
        if classes is not None:
            census = yield from levels.answering(ask(question))
        while True:
            peeled = peel(census, census.sums)
            self.require_rows(peeled.removed)
            # A feature's levels all keep a coefficient, so no singleton may go with another level.
            later = census.sums if self.among_features else peeled.sums
            found = [np.sign(_pull(a) + _pull(b)) for a, b in zip(census.sums, later, strict=True)]
            if not any(map(np.any, found)):
                break
            # A row that is in two such levels follows the one that was found first.
            far = tuple(
                own + _FAR * (np.sign(own) + new) for own, new in zip(far, found, strict=True)
            )
            fitted = levels.without(tuple(own != 0 for own in far))
            rest = census_without_zeros(census, fitted.excluded)
            rest = rest or (yield from fitted.answering(ask(question)))
            self.require_rows(peeled.removed if rest else (np.ones(1, bool),))
            census = rest.spread(levels.levels)
        kept = levels.without(peeled.removed) if len(peeled.rows) else fitted
        sums = survey.sums if self.among_features else survey.sums.without_tables()
        return Sifted(survey.moments, sums, census.without_tables(), peeled, far, fitted, kept)

    def _descend(
        self, joint: XYMoments, sifted: Sifted, terms: CoefficientIndex
    ) -> Solver[tuple[Problem, Descent]]:
        options, family = self.options, self.options.family
        totals = sifted.census.sums[0].sum(axis=0)
        mean = totals[[Census.TARGET]] / totals[Census.WEIGHT]
        null = family.null_start(mean, float(joint.margins.deviations[joint.y[0]]), 0.0)
        effects = _level_means(sifted.census, family.predictor, float(null.intercepts[0]))
        likelihood = Likelihood(family, joint.layout, joint.classes)
        scorer = Scorer(likelihood, np.zeros((1, joint.layout.width)), effects=effects)

        recount = sifted.kept.answering(ask(SumMoments(joint.moments.layout.shape)))
        solvers: list[Solver] = [
            self._start(scorer, sifted.fitted, terms, null.scale),
            recount if sifted.kept.excluded else at_once(joint.moments),
        ]
        start, moments = yield from together(solvers)
        kept = replace(joint, moments=moments.moved(joint.moments.layout))
        per_weight = moments.weight / start.sums.matrix[0, 0]
        matrix, noise = per_weight * start.within.matrix[:-1, :-1], per_weight * start.noise.total
        penalty = scaled_penalty(kept, terms, options)
        problem = within_problem(kept, terms.columns, penalty, matrix, noise)
        max_iter = options.max_iter or _MAX_ITER
        newton = AbsorbedNewton(problem, sifted.fitted, null.scale, options.tol, max_iter)
        move = newton.first_move(start.scorer, start.sums, start.within)
        del start  # Its sums are large.
        return problem, (yield from newton.solve(move))

    def _start(
        self, scorer: Scorer, levels: EffectLevels, terms: CoefficientIndex, unit: float
    ) -> Solver[Start]:
        """If the effects explain nearly all of a column, every pass takes it less its means."""
        layout = scorer.likelihood.layout
        columns, noise = numeric_columns(layout, terms), None
        for remaining in range(MAX_REFINEMENTS * bool(self.options.refine), -1, -1):
            sums = yield from probe(levels, scorer, Curvature.AT_TARGET)
            left, sums = within(sums, unit), sums.without_tables()
            noise = replace(noise or Noise.of(layout, sums.matrix), squares=sums.matrix.diagonal())
            if not (remaining and noise[columns].blurs(left.matrix.diagonal()[columns])):
                break
            scorer = replace(scorer, means=_all_means(scorer, left))
        assert noise is not None
        return Start(scorer, sums, left, noise)

    def _fit(
        self,
        terms: CoefficientIndex,
        problem: Problem,
        descent: Descent,
        null: Fit,
        levels: EffectLevels,
    ) -> Solver[Fit]:
        options, scorer, sums, left = (
            self.options,
            descent.place.scorer,
            descent.sums,
            descent.within,
        )
        if not options.family.canonical:
            sums = yield from probe(levels, scorer, Curvature.EXPECTED)
            left = within(sums, 1.0)
        pairs = zip(scorer.effects, left.means, strict=True)
        effects = tuple(own + means[:, :-1] @ scorer.weights.T for own, means in pairs)
        information = problem.basis.project(left.matrix[:-1, :-1])
        bread = Inverse.of(information, 1e-16 * np.diagonal(information))
        moves = np.abs(problem.basis.raw(descent.last.point)) * problem.term_reach
        running = np.flatnonzero(problem.kept)[descent.escapes & (moves > _RUNNING)]
        return Fit(
            terms,
            problem,
            scorer.likelihood,
            problem.coefficients(descent.place.point),
            scorer.weights,
            deviance=np.array([max(2 * sums.loss, 0.0)]),
            null_deviance=null.deviance,
            pearson=np.array([sums.pearson]),
            likelihood_term=null.likelihood_term,
            breads=[bread] if options.has_inference else None,
            alpha=sum(options.strengths(problem.weight)),
            l1_ratio=float(options.l1_ratio),
            solver="newton",
            n_iter=descent.n_iter,
            converged=descent.converged and null.converged,
            separated=[terms.names[i] for i in running],
            breads_are_final=True,
            within=replace(scorer, means=_all_means(scorer, left), effects=effects),
        )


def absorbing_method(design: Design, options: Options) -> Absorbing[Any]:
    kind = AbsorbedLeastSquares if options.family.least_squares else AbsorbedSteps
    return kind(design, options)


def _pull(census: np.ndarray) -> np.ndarray:
    """+1 for a level whose effect runs to +∞, -1 for -∞, and 0 for any other."""
    return np.sign(census[:, Census.UP]) - np.sign(census[:, Census.DOWN])


@np.errstate(all="ignore")
def _level_means(
    census: EffectSums, predictor: Callable[[np.ndarray], np.ndarray], typical: float
) -> ByLevel:
    """Effects that give each level of the largest one its mean target."""
    effects = [np.zeros((len(own), 1)) for own in census.sums]
    main = largest_effect(census)
    best = predictor(census.sums[main][:, Census.TARGET] / census.sums[main][:, Census.WEIGHT])
    effects[main][:, 0] = np.where(np.isfinite(best), best, typical)
    return tuple(effects)


def _all_means(scorer: Scorer, left: Demeaned) -> ByLevel:
    """The means of the working columns: those that a probe found, and those that it subtracted."""
    found = tuple(np.ascontiguousarray(own[:, :-1]) for own in left.means)
    return tuple(map(np.add, scorer.means, found)) or found
