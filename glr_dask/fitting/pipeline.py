"""The one pipeline of every fit: learn the terms, summarise, solve, take the covariance."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.design.encoding import Tally
from glr_dask.design.levels import check_levels
from glr_dask.errors import TooWideError
from glr_dask.execution.tuning import tuned
from glr_dask.fitting.choosing import methods_for
from glr_dask.fitting.classes import balance_classes, require_classes
from glr_dask.fitting.closed_form import ClosedForm
from glr_dask.fitting.combinations import Feature, features_of, require_combination
from glr_dask.fitting.dataset import Dataset, with_tally
from glr_dask.fitting.describing import described, level_weights
from glr_dask.fitting.head_start import HeadStart
from glr_dask.fitting.learning import largest_levels, learn_terms, require_frozen
from glr_dask.fitting.learning_from_sums import learn_from_sums
from glr_dask.fitting.levels import encode_once, is_surely_wide, with_all_levels
from glr_dask.fitting.method import Method, Summary, UnsuitableError
from glr_dask.fitting.options import Options
from glr_dask.fitting.recency import weigh_by_age
from glr_dask.fitting.splits import WHOLE, Split
from glr_dask.fitting.statistics import Statistics
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.fitting.wide_levels import WideLevels
from glr_dask.matrix.layout import WorkingLayout
from glr_dask.models.model import Model
from glr_dask.summaries.moments import Moments, SumMoments
from glr_dask.summaries.questions import Answerer, Key, run

_LONG_SOLVE = 2_000  # From this many coefficients, a step's solve is worth several BLAS threads.
_PLAIN = {Feature.PENALTY, Feature.BOUNDS, Feature.NORM_LIMITS, Feature.TARGETS}


@dataclass(frozen=True, eq=False)
class Outcome:
    """The model and, where it came from them alone, its statistics."""

    model: Model
    statistics: Statistics | None = None


def fit_model(dataset: Dataset, options: Options, split: Split, start: WarmStart | None) -> Outcome:
    features = features_of(dataset.design, options) | split.features
    require_combination(features)
    if features <= _PLAIN and (moments := learn_from_sums(dataset, options)):
        closed_form = ClosedForm(dataset.design, replace(options, solver="normal"))
        return _outcome(closed_form, {None: moments}, dataset, split, None)
    learn_terms(dataset, options.frequency)
    weigh_by_age(dataset)
    if Feature.BALANCED in features:
        balance_classes(dataset)
    *preferred, last = methods_for(dataset.design, options, features)
    if options.reference == "largest":  # A head start codes the terms before it has seen all rows.
        preferred = [method for method in preferred if not isinstance(method, HeadStart)]
    if last.options.solver == "gradient" and preferred and is_surely_wide(dataset):
        preferred = [method for method in preferred if isinstance(method, WideLevels)]
    for method in preferred:
        try:
            return _fit_by(method, dataset, split, start)
        except (TooWideError, UnsuitableError):
            dataset.undo_recoding()
    return _fit_by(last, dataset, split, start)


def _fit_by(
    method: Method[Summary], dataset: Dataset, split: Split, start: WarmStart | None
) -> Outcome:
    design, options = method.design, method.options
    if method.takes_steps or features_of(design, options) & {Feature.SANDWICH, Feature.REFINE}:
        dataset.expect_passes()
    if method.takes_steps:
        start = start or dataset.last_coefficients()
    return _outcome(
        method, split.summarise(method, dataset, start is not None), dataset, split, start
    )


def _outcome(
    method: Method[Summary],
    summaries: Mapping[Key, Summary],
    dataset: Dataset,
    split: Split,
    start: WarmStart | None,
) -> Outcome:
    design, options = method.design, method.options
    joint = with_all_levels(method, summaries)
    if method.recodes and design.shape.factors and Feature.GROUPS not in split.features:
        encode_once(dataset, joint.narrowed(design.shape))
    model = _solve(method, summaries, joint, split, start, dataset.answer)
    if method.takes_steps and (latest := WarmStart.of(model)):
        dataset.keep_coefficients(latest)

    # Folds and clusters play no part in prediction.
    roles = replace(design.roles, clusters=(), keys=design.roles.keys if model.groups else ())
    model = replace(
        model, design=replace(model.design, roles=roles), report=dataset.report(model.report)
    )
    moments = summaries.get(None)
    if not isinstance(moments, Moments):
        return Outcome(model)
    return Outcome(model, Statistics(design, moments, dataset.tally or Tally(), options.family))


def _solve(
    method: Method[Summary],
    summaries: Mapping[Key, Summary],
    joint: WorkingLayout,
    split: Split,
    start: WarmStart | None,
    answer: Answerer,
) -> Model:
    """All that follows the first pass. Every check of the levels and classes is made here."""
    design, options = method.design, method.options
    layout = joint.narrowed(design.shape)
    check_levels(design, layout.levels)
    if design.roles.label is not None:
        require_classes(np.asarray(joint.levels[-1]), design.roles, options)
    if options.reference == "largest":
        largest = largest_levels(design, layout.levels, level_weights(method, summaries, layout))
        method = replace(method, options=replace(options, reference=largest))
    terms = CoefficientIndex.of(design, layout, method.options.coding)
    # After a short solve, idle BLAS threads would spin, and take the cores from the next pass.
    least = _LONG_SOLVE if method.takes_steps else _LONG_SOLVE // 4
    is_long = len(terms.names) >= least and options.solver != "gradient"
    with nullcontext() if is_long else tuned():
        model = run(split.fit(method, summaries, joint, terms, start), answer)
    return described(model, method, summaries, layout)


def gather_statistics(dataset: Dataset) -> Statistics:
    require_combination({*features_of(dataset.design, Options()), Feature.NO_ROWS})
    require_frozen(dataset.design)
    moments = dataset.ask(SumMoments(dataset.design.joint_shape))
    family = dataset.encoder.family
    assert family is not None
    return Statistics(dataset.design, moments, dataset.tally or Tally(), family)


def fit_statistics(statistics: Statistics, options: Options) -> Model:
    """Fit with no rows at hand. The statistics are already narrowed to the model's terms."""
    require_combination({*features_of(statistics.design, options), Feature.NO_ROWS})
    require_frozen(statistics.design)
    assert statistics.moments is not None
    method = ClosedForm(statistics.design, options, has_rows=False)
    model = _solve(
        method, {None: statistics.moments}, statistics.moments.layout, WHOLE, None, lambda _: []
    )
    return replace(model, report=with_tally(model.report, statistics.tally))
