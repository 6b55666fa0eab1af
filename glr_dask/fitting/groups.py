"""A model for each group, from one scan with no shuffle; models fitted by steps share passes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.design.design import Design
from glr_dask.design.levels import check_levels
from glr_dask.errors import DataError
from glr_dask.execution.summing import total
from glr_dask.fitting.closed_form import ClosedForm, gather_moments, refine
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.inference import Fit, gather_meats, make_model, wants_sandwich
from glr_dask.fitting.iterative import pass_name, solve, survey
from glr_dask.fitting.options import Options
from glr_dask.fitting.posing import XYMoments
from glr_dask.fitting.starting import Setup
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.layout import WorkingLayout
from glr_dask.matrix.levels import union
from glr_dask.models.model import Groups, Model, Report
from glr_dask.solvers.stacked import solve_stack
from glr_dask.summaries.derivatives import Likelihood, Probe, Solver, run, together
from glr_dask.summaries.group_moments import GroupMoments
from glr_dask.summaries.moments import Moments

_BATCH = 20_000  # Groups whose solved systems are held at once.


class _Table:
    """The groups' results, a row each. A group that is skipped keeps its NaNs."""

    def __init__(
        self, dataset: Dataset, options: Options, keys: np.ndarray, joint: WorkingLayout
    ) -> None:
        self.dataset, self.options, self.keys = dataset, options, keys
        self.layout = joint.narrowed(dataset.design.shape)
        check_levels(dataset.design, self.layout.levels)
        self.terms = CoefficientIndex.of(dataset.design, self.layout, options.coding)
        self.places = {key: place for place, key in enumerate(keys.tolist())}
        self.coefficients, self.std_errors = np.full((2, len(keys), len(self.terms.names)), np.nan)
        self.weights = np.full((len(keys), self.layout.width), np.nan)
        self.centres = np.zeros((len(keys), len(self.layout.centre)))
        self.n_rows = np.zeros(len(keys), int)
        self.skipped: dict[Any, str] = {}
        self.aliased: set[str] = set()
        self.separated: set[str] = set()
        self.n_iter, self.converged = 1, True

    def has_enough_rows(self, key: Any, joint: XYMoments) -> bool:
        """A group needs a row for each term that it holds and no penalty decides."""
        n_rows = self.n_rows[self.places[key]] = joint.moments.n_rows
        columns = self.terms.columns
        held = (columns < self.layout.shape.n_dense) | (joint.margins.means[joint.x[columns]] != 0)
        if self.options.penalised:
            held &= self.terms.penalty.l1 == 0
        if n_rows < held.sum():
            self.skipped[key] = f"Too few rows: {n_rows} for {held.sum()} terms."
        return key not in self.skipped

    def enter(self, fits: Mapping[Any, Fit]) -> None:
        meats = gather_meats(self.dataset, fits, self.options)
        for key, fit in fits.items():
            model = make_model(fit, self.dataset.design, self.options, meats.get(key))
            row = self.places[key]
            self.coefficients[row] = model.coefficients[0]
            self.std_errors[row] = model.std_errors()[0]
            self.weights[row], self.centres[row] = (
                model.working_coefficients[0],
                model.layout.centre,
            )
            self.aliased.update(model.report.aliased)
            self.separated.update(model.report.separated)
            self.n_iter = max(self.n_iter, fit.n_iter)
            self.converged &= fit.converged

    def model(self, solver: str, classes: np.ndarray | None = None) -> Model:
        if len(self.skipped) == len(self.keys):
            key, reason = next(iter(self.skipped.items()))
            raise DataError(f"No group can be fitted. For one, group {key!r}: {reason}")
        names = self.terms.names
        report = Report(
            solver=solver,
            aliased=[name for name in names if name in self.aliased],
            separated=[name for name in names if name in self.separated],
            skipped=dict(sorted(self.skipped.items())),
        )
        return Model(
            self.dataset.design,
            self.options.family,
            self.layout,
            names,
            self.coefficients,
            self.weights,
            report,
            classes=classes,
            n_iter=self.n_iter,
            converged=self.converged,
            groups=Groups(self.keys, self.centres, self.std_errors, self.n_rows),
        )


def _key_array(keys: Iterable[Any]) -> np.ndarray:
    ordered = sorted(keys)
    return (
        np.fromiter(ordered, object) if isinstance(ordered[0], str | tuple) else np.array(ordered)
    )


def fit_gaussian_groups(dataset: Dataset, options: Options) -> Model:
    design = dataset.design
    if design.shape.factors or design.shape.sparse:
        by_group = gather_moments(dataset)
        layouts = [moments.layout for moments in by_group.values()]
        levels = layouts[0].levels
        for layout in layouts:
            levels = tuple(map(union, levels, layout.levels))
        table = _Table(dataset, options, _key_array(by_group), replace(layouts[0], levels=levels))
        left = ((k, m.moved(replace(m.layout, levels=levels))) for k, m in by_group.items())
    else:
        stack: GroupMoments = dataset.summary("moments", partial(_stack, design), "stack")
        table = _Table(dataset, options, stack.keys, stack[0].layout)
        keys = stack.keys.tolist()
        left = ((keys[group], stack[group]) for group in _solve_easy_groups(table, stack))
    while batch := dict(islice(left, _BATCH)):
        _solve_each(table, batch)
    return table.model("normal")


def _stack(design: Design, block: DesignBlock) -> GroupMoments:
    return GroupMoments.of(block.with_targets_as_columns(), design.joint_shape)


def _solve_easy_groups(table: _Table, stack: GroupMoments) -> np.ndarray:
    """Plain least squares needs no loop over the groups. Returns the groups that are left."""
    design, options, columns = table.dataset.design, table.options, table.terms.columns
    left = np.ones(len(stack.keys), bool)
    plain = options.has_inference and options.dispersion is None and options.refine is not True
    if (
        plain
        and not wants_sandwich(design, options)
        and len(set(columns)) == len(columns) == design.shape.n_dense
    ):
        table.n_rows[:] = stack.n_rows
        spare = (stack.weights if options.frequency else stack.n_rows) - len(columns)
        for groups, weights, raw, unit_errors, squares in solve_stack(stack, design.shape):
            deviation = np.sqrt(squares / np.where(spare[groups] > 0, spare[groups], np.nan))
            table.coefficients[groups] = raw[:, columns]
            table.std_errors[groups] = unit_errors[:, columns] * deviation[:, None]
            table.weights[groups], table.centres[groups] = weights, stack.centres[groups, :-1]
            left[groups] = False
    return np.flatnonzero(left)


def _solve_each(table: _Table, by_group: Mapping[Any, Moments]) -> None:
    joints = ((key, XYMoments(table.dataset.design, moments)) for key, moments in by_group.items())
    solved = {
        key: ClosedForm(joint, table.options, table.terms)
        for key, joint in joints
        if table.has_enough_rows(key, joint)
    }
    refine(table.dataset, solved, grouped=True)
    table.enter({key: model.fit() for key, model in solved.items()})


def fit_groups_iteratively(dataset: Dataset, options: Options) -> Model:
    design, surveys = dataset.design, survey(dataset, options, None, sample=False)
    whole = XYMoments(design, total(each.moments for each in surveys.values()))
    if whole.classes is not None and len(whole.classes) > 2:
        raise DataError(
            f"PerGroup fits two classes, but {design.roles.label!r} has {len(whole.classes)}."
        )
    table = _Table(dataset, options, _key_array(surveys), whole.moments.layout)
    setups = {}
    for key, own in surveys.items():
        layout = replace(own.moments.layout, levels=whole.moments.layout.levels)
        own = replace(own, moments=own.moments.moved(layout))
        try:
            if table.has_enough_rows(key, XYMoments(design, own.moments)):
                setups[key] = Setup.of(own, design, options, terms=table.terms)
        except DataError as error:
            table.skipped[key] = str(error)
    dataset.notes.append("Each step of this solver needs every row.")
    starts = _last_coefficients(dataset)
    solver = together([_for_group(table, k, setup, starts.get(k)) for k, setup in setups.items()])
    likelihoods = {key: setup.likelihood for key, setup in setups.items()}
    results = zip(setups, run(solver, partial(_answer, dataset, likelihoods)), strict=True)
    fits = {key: fit for key, fit in results if fit is not None}
    table.enter(fits)
    finite = [key for key, fit in fits.items() if not fit.separated]
    rows = table.coefficients[[table.places[key] for key in finite]]
    dataset.keep_coefficients({"terms": table.terms.names, "keys": finite, "coefficients": rows})
    return table.model(options.solver, whole.classes)


def _last_coefficients(dataset: Dataset) -> dict[Any, dict[str, Any]]:
    last = dataset.last_coefficients() or {"keys": [], "coefficients": []}
    return {
        key: {"terms": last["terms"], "coefficients": row[None]}
        for key, row in zip(last["keys"], last["coefficients"], strict=True)
    }


def _for_group(
    table: _Table, key: Any, setup: Setup, previous: dict[str, Any] | None
) -> Solver[Fit | None]:
    """A group's own solver, with its probes marked. If it fails, the other groups go on."""
    start = setup.warm(previous)
    solver = solve(setup, setup.start if start is None else start)
    try:
        probes = next(solver)
        while True:
            probes = solver.send((yield [replace(probe, key=key) for probe in probes]))
    except StopIteration as end:
        fit: Fit = end.value
        if fit.converged or not fit.separated:
            return fit
        # Complete separation is common in small groups. One must not fail the whole model.
        table.separated.update(fit.separated)
        table.skipped[key] = "Its classes are separated completely. Add a penalty."
    except DataError as error:
        table.skipped[key] = str(error)
    return None


def _answer(
    dataset: Dataset, likelihoods: Mapping[Any, Likelihood], probes: list[Probe]
) -> list[Any]:
    """One pass, in which each group's rows answer its own probes."""
    asked: dict[Any, tuple[Likelihood, list[Probe]]] = {}
    for probe in probes:
        asked.setdefault(probe.key, (likelihoods[probe.key], []))[1].append(probe)
    sums = dataset.reduce(pass_name(probes), partial(_answer_block, asked))
    return [answer for key in asked for answer in sums[key]]


def _answer_block(asked: Mapping[Any, Any], block: DesignBlock) -> dict[Any, list[Any]]:
    return {
        key: asked[key][0].answer(asked[key][1], rows)
        for key, rows in block.by_key()
        if key in asked
    }
