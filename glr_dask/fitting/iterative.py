"""Fits by steps: a survey pass, a start from its sample, then one pass for each step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from glr_dask.design.design import Design
from glr_dask.errors import DataError, TooWideError, listing
from glr_dask.execution.summing import total
from glr_dask.execution.tuning import tuned
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.head_start import head_start
from glr_dask.fitting.inference import Fit, bread
from glr_dask.fitting.options import Options
from glr_dask.fitting.posing import XYMoments
from glr_dask.fitting.starting import Pilot, Setup
from glr_dask.matrix.levels import class_key
from glr_dask.solvers.newton import Newton
from glr_dask.solvers.problem import Solution
from glr_dask.summaries.by_key import ByKey, keyed
from glr_dask.summaries.derivatives import (
    Derivatives,
    Detail,
    Likelihood,
    Probe,
    Solver,
    run,
    together,
)
from glr_dask.summaries.moments import MAX_WIDTH
from glr_dask.summaries.survey import Survey, Surveyor

_NARROW = 500  # Up to this width, even gradient steps can afford a Gram matrix to find aliases.
_LONG_SOLVE = 2_000  # From this many coefficients, a Newton solve is worth several threads.


def survey(
    dataset: Dataset, options: Options, finish: Callable[[dict], Any] | None, sample: bool = True
) -> Any:
    """The first pass: a `Survey` for each key, passed through `finish` on a worker."""
    shape, gradient = dataset.design.joint_shape, options.solver == "gradient"
    sample = sample and dataset.takes_samples and not gradient

    def gather(limit: int | None, finish: Any) -> Any:
        surveyor = Surveyor(shape, options.family, options.frequency, limit, float(sample))
        recipe = [options.frequency, limit]
        return dataset.summary("survey", partial(keyed, surveyor), recipe, partial(_unwrap, finish))

    def gather_what_fits(finish: Any) -> Any:
        if not gradient:
            return gather(MAX_WIDTH, finish)
        try:
            return gather(_NARROW if shape.n_numeric <= _NARROW else None, finish)
        except TooWideError:
            return gather(None, finish)

    if options.class_weight == "balanced" and dataset.encoder.class_weight is None:
        balanced = gather_what_fits(partial(_balanced_weights, dataset.design))
        dataset.notes.append("Balanced class weights need the classes' totals: one more pass.")
        dataset.reencode(replace(dataset.encoder, class_weight=balanced))
    return gather_what_fits(finish)


def _unwrap(finish: Callable[[dict], Any] | None, surveys: ByKey) -> Any:
    return surveys.summaries if finish is None else finish(surveys.summaries)


def _balanced_weights(design: Design, surveys: dict[Any, Survey]) -> dict[str, float]:
    joint = XYMoments(design, total(surveys.values()).moments)
    assert joint.classes is not None
    shares = joint.margins.means[joint.y]
    return dict(
        zip(
            map(class_key, joint.classes.tolist()), (1 / len(shares) / shares).tolist(), strict=True
        )
    )


def fit_iteratively(dataset: Dataset, options: Options, previous: dict[str, Any] | None) -> Fit:
    if previous is None and (ahead := head_start(dataset, options)):
        setup, solvers = ahead.setup, [solve(ahead.setup, ahead.start, ahead.sums)]
    else:
        prepare = partial(_prepare, dataset.design, options, previous)
        prepared = survey(dataset, options, prepare, sample=previous is None)
        setup, solvers = prepared[0][0], [solve(*each) for each in prepared]
    require_known_classes(options, setup.likelihood)
    is_long = isinstance(setup.stepper, Newton) and len(setup.start) >= _LONG_SOLVE
    # After a solve, idle BLAS threads would spin, and take the cores from the next pass.
    with nullcontext() if is_long else tuned():
        return _joined(run(together(solvers), partial(answer, dataset, setup.likelihood)))


def require_known_classes(options: Options, likelihood: Likelihood) -> None:
    if isinstance(options.class_weight, dict) and likelihood.classes is not None:
        classes = set(map(class_key, likelihood.classes.tolist()))
        named = {class_key(name) for name, factor in options.class_weight.items() if factor}
        if named - classes and classes - named:
            raise ValueError(
                f"class_weight names {listing(sorted(named - classes))}, but the classes are "
                f"{listing(sorted(classes))}."
            )


def _prepare(
    design: Design, options: Options, previous: dict[str, Any] | None, surveys: dict[Any, Survey]
) -> list[tuple[Setup, np.ndarray]]:
    """Each target's setup and start. This runs on a worker, so the sample never leaves them."""
    prepared, found = [], surveys[None]
    for target in range(len(design.roles.targets) or 1):
        setup = Setup.of(found, design, options, target)
        start = setup.warm(previous)
        if start is None and Pilot.is_useful(setup, found):
            pilot = Pilot(setup, found, design)
            start = pilot.fit(setup.problem, setup.start)
            setup = pilot.tuned_setup()
        prepared.append((setup, setup.start if start is None else start))
    return prepared


def answer(dataset: Dataset, likelihood: Likelihood, probes: list[Probe]) -> list[Any]:
    """One pass that answers probes on all rows."""
    return dataset.reduce(pass_name(probes), partial(likelihood.answer, probes))


def pass_name(probes: Sequence[Probe]) -> str:
    first_order = probes[0].detail in (Detail.NONE, Detail.DIAGONAL)
    return "gradient-step" if first_order else "newton-step"


def solve(setup: Setup, start: np.ndarray, known: list[Derivatives] | None = None) -> Solver[Fit]:
    """Fit a model and, in the same passes, its null model. `known` answers the first probes."""
    problem, null, stepper = setup.problem, setup.null, setup.stepper
    sums, null_sums = known or (yield setup.first_probes(start))
    baseline = null_sums.loss / problem.weight
    zero_is_safe = not problem.intercept and np.isfinite(baseline)
    safe = problem.feasible(0 * start) if zero_is_safe else setup.start
    if problem.objective(start, sums) > baseline * 1.001 and not np.array_equal(start, safe):
        start = safe  # A bad sample, or a stale warm start, costs this one pass.
        (sums,) = yield [problem.probe(start, stepper.first_detail())]
    if not np.isfinite(problem.objective(start, sums)):
        raise DataError(
            f"The {setup.likelihood.family.link.name} link has no valid starting point on this data. "
            "Check the offset and the bounds, fit an intercept, or use another link."
        )

    solvers = [stepper.solve(problem, start, sums)]
    if problem.intercept:
        solvers.append(setup.null_stepper.solve(null, setup.null_start, null_sums))
    solution, *null_solution = yield from together(solvers)
    null_loss = null_solution[0].loss(null) if null_solution else null_sums.loss
    return describe(setup, solution, null_loss)


def describe(setup: Setup, solution: Solution, null_loss: float) -> Fit:
    problem, stepper, last = setup.problem, setup.stepper, solution.last
    family, deviance = setup.likelihood.family, 2 * solution.loss(problem)
    coefficients = problem.coefficients(solution.point)
    weights = problem.basis.working(problem.table(solution.point))
    if problem.n_outputs > 1 and problem.intercept and not problem.penalty.weightless.all():
        weights[:, 0] -= coefficients[:, 0].mean()
        coefficients[:, 0] -= coefficients[:, 0].mean()

    separated, converged = [], solution.converged
    if solution.separated is not None and solution.separated.any():
        separated = [setup.terms.names[i] for i in np.flatnonzero(problem.kept)[solution.separated]]
        is_classifier = family.gives_probabilities
        converged = not (is_classifier and deviance < 1e-3 * null_loss / problem.n_rows**0.5)

    breads = None
    if isinstance(stepper, Newton) and stepper.inference and last.curvature is not None:
        breads = [bread(problem, last)]
    pearson = deviance if family.least_squares else np.nan if last.pearson is None else last.pearson
    return Fit(
        setup.terms,
        problem,
        setup.likelihood,
        coefficients,
        weights,
        np.array([deviance]),
        np.array([2 * null_loss]),
        np.array([pearson]),
        setup.likelihood_term,
        breads,
        "newton" if isinstance(stepper, Newton) else "gradient",
        solution.n_iter,
        converged,
        separated,
    )


def _joined(fits: list[Fit]) -> Fit:
    """The fits of several targets as one."""
    stacked: dict[str, Any] = {
        name: np.concatenate([getattr(fit, name) for fit in fits])
        for name in ("coefficients", "weights", "deviance", "null_deviance", "pearson")
    }
    return replace(
        fits[0],
        **stacked,
        breads=fits[0].breads and [bread for fit in fits for bread in fit.breads or ()],
        n_iter=max(fit.n_iter for fit in fits),
        converged=all(fit.converged for fit in fits),
    )
