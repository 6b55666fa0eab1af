"""The way in: pick the cheapest method that fits in memory, and run it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from glr_dask.design.design import Design
from glr_dask.design.encoding import Tally
from glr_dask.errors import TooWideError
from glr_dask.fitting.closed_form import (
    ClosedForm,
    block_moments,
    constrained,
    gather_moments,
    refine,
)
from glr_dask.fitting.dataset import Dataset, with_tally
from glr_dask.fitting.groups import fit_gaussian_groups, fit_groups_iteratively
from glr_dask.fitting.inference import gather_meats, make_model, wants_sandwich
from glr_dask.fitting.iterative import fit_iteratively
from glr_dask.fitting.iterative_validation import validate_iteratively
from glr_dask.fitting.options import Options
from glr_dask.fitting.posing import XYMoments
from glr_dask.fitting.statistics import Statistics
from glr_dask.fitting.validation import validate_gaussian
from glr_dask.models.model import Model
from glr_dask.summaries.moments import MAX_WIDTH, Moments

_WIDE_SPARSE = 2_000  # From here, gradient steps beat a square matrix that no inference needs.


def fit_model(
    dataset: Dataset, options: Options, previous: Model | None = None, grouped: bool = False
) -> tuple[Model, Statistics | None]:
    """The model and, where it came from them alone, its statistics. `previous` is a warm start."""
    design = dataset.design
    _require_compatible(design, options, grouped)
    if options.solver != "auto":
        return _fit(dataset, options, previous, grouped)
    may_step = not (grouped or options.norm_limits or wants_sandwich(design, options))
    limit = _WIDE_SPARSE if design.shape.sparse and options.penalised else MAX_WIDTH
    if design.joint_shape.n_numeric <= limit or not may_step:
        try:
            solver = "normal" if options.family.least_squares else "newton"
            return _fit(dataset, replace(options, solver=solver), previous, grouped)
        except TooWideError:  # The levels are known only once rows have been read.
            if not may_step:
                raise
    return _fit(dataset, replace(options, solver="gradient"), previous, grouped)


def _require_compatible(design: Design, options: Options, grouped: bool) -> None:
    if wants_sandwich(design, options) and (not options.has_inference or options.norm_limits):
        raise ValueError(
            "Robust and clustered errors need a model with no penalty and no bounds, and a solver "
            'other than "gradient".'
        )
    single = options.search or options.norm_limits or grouped or not options.family.least_squares
    if single and len(design.roles.targets) > 1:
        raise ValueError(
            f"This model takes one target, but y has {len(design.roles.targets)} columns."
        )


def _fit(
    dataset: Dataset, options: Options, previous: Model | None, grouped: bool
) -> tuple[Model, Statistics | None]:
    design, statistics = dataset.design, None
    if options.solver != "normal":
        dataset.expect_passes()
        model = (
            fit_groups_iteratively(dataset, options)
            if grouped
            else _by_steps(dataset, options, previous)
        )
    else:
        if wants_sandwich(design, options) or options.refine is True:
            dataset.expect_passes()
        if grouped:
            model = fit_gaussian_groups(dataset, options)
        elif options.search is not None:
            joint, choice = validate_gaussian(design, options, gather_moments(dataset))
            model = replace(_solve(joint, choice.options, dataset), validation=choice.validation)
        else:
            moments = gather_moments(dataset)[None]
            model = _solve(XYMoments(design, moments), options, dataset)
            statistics = Statistics(design, moments, dataset.tally or Tally(), options.family)
    if not grouped:  # Folds and clusters play no part in prediction.
        roles = replace(design.roles, keys=(), cluster=None)
        model = replace(model, design=replace(design, roles=roles))
    return replace(model, report=dataset.report(model.report)), statistics


def _solve(joint: XYMoments, options: Options, dataset: Dataset | None) -> Model:
    options = constrained(joint, options) if options.norm_limits else options
    solved = ClosedForm(joint, options)
    refine(dataset, {None: solved})
    fit = solved.fit()
    meats = {} if dataset is None else gather_meats(dataset, {None: fit}, options)
    return make_model(fit, joint.design, options, meats.get(None))


def _by_steps(dataset: Dataset, options: Options, previous: Model | None) -> Model:
    if options.search is not None:
        fit, choice = validate_iteratively(dataset, options)
        return replace(
            make_model(fit, dataset.design, choice.options), validation=choice.validation
        )
    dataset.notes.append("Each step of this solver needs every row.")
    fit = fit_iteratively(dataset, options, _start_from(previous) or dataset.last_coefficients())
    model = make_model(
        fit, dataset.design, options, gather_meats(dataset, {None: fit}, options).get(None)
    )
    if start := _start_from(model):
        dataset.keep_coefficients(start)
    return model


def _start_from(model: Model | None) -> dict[str, Any] | None:
    if model is None or model.report.separated:
        return None
    return {"terms": model.terms, "coefficients": model.coefficients}


def gather_statistics(dataset: Dataset) -> Statistics:
    moments: Moments | None = dataset.reduce("moments", partial(block_moments, dataset.design))
    return Statistics(dataset.design, moments, dataset.tally or Tally(), dataset.encoder.family)


def fit_statistics(statistics: Statistics, options: Options) -> Model:
    """Fit with no rows at hand. The statistics are already narrowed to the model's terms."""
    needs = {
        "A model that is not Gaussian": not options.family.least_squares,
        "Cross-validation": options.search is not None,
        f"solver={options.solver!r}": options.solver not in ("auto", "normal"),
        "refine=True": options.refine is True,
        "A robust or clustered covariance": wants_sandwich(statistics.design, options),
    }
    for what, applies in needs.items():
        if applies:
            raise ValueError(
                f"{what} needs the rows again, which statistics and partial_fit do not keep. "
                "Call fit on the data instead."
            )
    _require_compatible(statistics.design, options, grouped=False)
    assert statistics.moments is not None
    model = _solve(XYMoments(statistics.design, statistics.moments), options, None)
    return replace(model, report=with_tally(model.report, statistics.tally))
