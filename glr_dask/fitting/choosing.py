"""Which methods may fit a model, the cheapest first."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace
from typing import Any

from glr_dask.design.design import Design
from glr_dask.fitting.absorbing_steps import absorbing_method
from glr_dask.fitting.bulk import BulkClosedForm, BulkSteps
from glr_dask.fitting.closed_form import ClosedForm
from glr_dask.fitting.combinations import Feature, refusal
from glr_dask.fitting.head_start import HeadStart
from glr_dask.fitting.instruments import TwoStage
from glr_dask.fitting.method import Method
from glr_dask.fitting.options import Options
from glr_dask.fitting.pooled import PooledSteps
from glr_dask.fitting.steps import Steps
from glr_dask.fitting.wide_levels import WideLevels, plain_categoricals
from glr_dask.summaries.moments import MAX_WIDTH

_WIDE_SPARSE = 2_000  # From here, gradient steps beat a square matrix that no inference needs.


def methods_for(design: Design, options: Options, features: Set[Feature]) -> list[Method[Any]]:
    """Levels are known only once rows are read, so a method may fail and leave it to the next."""
    if options.method is not None:
        return [options.method(design, options)]
    if Feature.INSTRUMENTS in features:
        return [TwoStage(design, options)]
    if Feature.EFFECTS in features:
        return [absorbing_method(design, options)]
    solvers = [options.solver]
    if options.solver == "auto":
        solvers = ["normal" if options.family.least_squares else "newton"]
        if Feature.GROUPS not in features and not refusal({*features, Feature.GRADIENT}):
            limit = _WIDE_SPARSE if design.shape.sparse and options.penalised else MAX_WIDTH
            solvers = [*solvers[: design.joint_shape.n_numeric <= limit], "gradient"]
    grouped = Feature.GROUPS in features
    kinds: dict[str, list[type[Method[Any]]]] = {
        "normal": [BulkClosedForm, ClosedForm] if grouped else [ClosedForm],
        "newton": [BulkSteps, Steps] if grouped else [PooledSteps, HeadStart, Steps],
        "gradient": [Steps],
    }
    methods = [kind(design, replace(options, solver=s)) for s in solvers for kind in kinds[s]]
    may_absorb = options.has_inference and not refusal({*features, Feature.EFFECTS})
    if options.solver != "gradient" and may_absorb and plain_categoricals(design):
        # If absorbing does not help either, gradient steps follow, or the last method's refusal.
        square = methods[:-1] if solvers[-1] == "gradient" else methods
        return [*square, WideLevels(design, options), methods[-1]]
    return methods
