"""Cross-validation by steps. The folds share passes, and in a narrow model the alphas do too."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.design.design import Design
from glr_dask.errors import DataError
from glr_dask.fitting.fold_fits import AlphaFits, fit_apart, fit_from_whole
from glr_dask.fitting.method import FoldSummaries, Path
from glr_dask.fitting.options import Options
from glr_dask.fitting.pilot import Pilot
from glr_dask.fitting.starting import NARROW, Setup
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.models.model import Validation
from glr_dask.solvers.gradient import Gradient
from glr_dask.solvers.problem import Problem
from glr_dask.solvers.rank import Inverse
from glr_dask.summaries.moments import MAX_CELLS
from glr_dask.summaries.questions import Key, Solver, Stage, in_stage, together
from glr_dask.summaries.survey import Survey

_MAX_BATCH = 25  # Alphas that share passes. The next batch starts from where this one ended.
_RISES = 3  # So many rises of the held-out loss in a row show that a path has turned.


def follow(
    design: Design,
    options: Options,
    folds: FoldSummaries[Survey],
    terms: CoefficientIndex,
    alphas: np.ndarray,
    start: WarmStart | None,
) -> Solver[Path]:
    """The fits along a grid. A wide model's may end early, unless the user gave its values."""
    assert options.search is not None
    setup, training = _posed(design, options, folds, terms)
    setup, starts = _starts(setup, folds.whole, design, alphas, start)
    weights = np.array([survey.moments.weight for survey in folds.held_out.values()])
    may_stop = not np.ndim(options.search.alphas) and len(setup.start) > NARROW
    batch, fits = _batch_size(setup, len(training)), list[AlphaFits]()
    path, deviances, converged = [], [], True

    def fit(place: int) -> Solver[AlphaFits]:
        whole = _at(setup.problem, alphas[place])
        own = {fold: _at(problem, alphas[place]) for fold, problem in training.items()}
        first = starts[place] if starts else None
        if isinstance(setup.stepper, Gradient):
            return fit_apart(setup, whole, own, first, fits[-1] if fits else None)
        last = fits[-1].point if fits else setup.start
        return fit_from_whole(setup, whole, own, last if first is None else first)

    for done in range(0, len(alphas), batch):
        places = range(done, min(done + batch, len(alphas)))
        fits = yield from in_stage(
            Stage("alpha", done, len(alphas)), together(list(map(fit, places)))
        )
        path += [each.coefficients for each in fits]
        deviances += [2 * np.array(each.held_out_losses) / weights for each in fits]
        converged &= all(each.converged for each in fits)
        if may_stop and _has_turned(np.array(deviances)):
            break
    tried = Validation(alphas[: len(path)], np.concatenate(path), np.array(deviances))
    return Path(tried, converged)


def _posed(
    design: Design, options: Options, folds: FoldSummaries[Survey], terms: CoefficientIndex
) -> tuple[Setup, dict[Key, Problem]]:
    """At alpha = 1: the setup for all rows, and the problem without each fold."""
    strengths, layout = (options.l1_ratio, 1 - options.l1_ratio), folds.whole.moments.layout
    setup = Setup.of(folds.whole, design, options, terms, strengths=strengths)
    training = {}
    for fold, survey in folds.training.items():
        moments = survey.moments.margins() if setup.problem.gram is None else survey.moments
        survey = replace(survey, moments=moments.moved(layout))
        try:
            problem = Setup.of(survey, design, options, terms, strengths=strengths).problem
        except DataError as error:
            raise DataError(
                f"The rows outside fold {fold!r} cannot be fitted, so choose other folds. {error}"
            ) from None
        training[fold] = replace(problem, likelihood=setup.likelihood, without=fold)
    return setup, training


def _starts(
    setup: Setup, survey: Survey, design: Design, alphas: np.ndarray, start: WarmStart | None
) -> tuple[Setup, list[np.ndarray]]:
    """A start for each alpha, if an earlier fit or a sample gives them."""
    if start is not None and start.keys is not None:
        points = (setup.warm(start.near_alpha(alpha)) for alpha in alphas)
        return setup, [setup.start if point is None else point for point in points]
    if not Pilot.is_useful(setup, survey):
        return setup, []
    pilot, starts = Pilot(setup, survey, design), [setup.start]
    for alpha in alphas:
        problem = _at(setup.problem, alpha)
        starts.append(pilot.fit(problem, problem.feasible(starts[-1])))
    return pilot.tuned_setup(), starts[1:]


def _batch_size(setup: Setup, n_folds: int) -> int:
    """A wide model gains more by starting each alpha from the last than by sharing passes."""
    if isinstance(setup.stepper, Gradient):
        return 1
    cells = 5 * n_folds * setup.problem.layout.width**2
    return int(np.clip(MAX_CELLS // 8 // cells, 1, _MAX_BATCH))


def _at(problem: Problem, alpha: float) -> Problem:
    penalty = problem.penalty.scaled(alpha, alpha)
    if alpha == 0 and problem.gram is not None and not penalty.bounded.any():
        # Nothing tells dependent terms apart now, such as all the levels and the intercept.
        room = np.where(Inverse.of(problem.gram, problem.noise).independent, np.inf, 0.0)
        penalty = replace(penalty, low=-room, high=room)
    return replace(problem, penalty=penalty)


def _has_turned(deviances: np.ndarray) -> bool:
    """Whether the loss keeps rising, and is above its best by far more than chance would put it."""
    means = deviances.mean(axis=1)
    if len(means) <= _RISES or not np.isfinite(means).all():
        return False
    excess = deviances[-1] - deviances[means.argmin()]
    error = excess.std(ddof=1) / np.sqrt(len(excess))
    is_clear = excess.mean() > max(3 * error, 1e-3 * means.min())
    return bool(is_clear and (np.diff(means[-_RISES - 1 :]) > 0).all())
