"""Groups in bulk: the easy ones are solved from one stack of moments, with no Python for each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.fitting.closed_form import ClosedForm
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.method import BulkFits, Method, Summary, UnsuitableError
from glr_dask.fitting.steps import Steps
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.matrix.grouped import can_stack, sorted_by_group, triangle_places
from glr_dask.solvers.stacked import StackedProblem, StackedSolution, least_squares, solve_with
from glr_dask.solvers.stacked_newton import StackedNewton
from glr_dask.summaries.derivatives import Likelihood
from glr_dask.summaries.group_moments import (
    EachGroup,
    GroupMoments,
    ManyLevelsError,
    SharingLevels,
    SumGroupMoments,
    slices,
)
from glr_dask.summaries.moments import Moments
from glr_dask.summaries.questions import Key, Solver, at_once
from glr_dask.summaries.survey import Survey


class BulkClosedForm(ClosedForm):
    def summarise(self, dataset: Dataset, warm: bool) -> Mapping[Key, Moments]:
        if self.design.shape.factors and not dataset.takes_samples:
            raise UnsuitableError  # A store keeps each group's own levels.
        return EachGroup(_stack(self, dataset, offset_apart=False))

    def solve_in_bulk(
        self, summaries: Mapping[Key, Moments], terms: CoefficientIndex, start: WarmStart | None
    ) -> Solver[list[BulkFits]]:
        assert isinstance(summaries, EachGroup)
        bulk = _Bulk.of(self, summaries.stack, terms)
        if bulk is None or self.options.refine is True:
            return at_once([])
        stack, x, y = bulk.stack, bulk.x, bulk.y
        fits = []
        for part in slices(len(stack.keys), stack.layout.width):
            squares, centre = stack.squares(part), stack.centres[part, y - 1]
            products = squares[:, x[:, None], x], squares[:, y, x], squares[:, y, y]
            solution = least_squares(bulk.problem[part], *products, centre, stack.n_rows[part])
            fits.append(bulk.fits(part, solution))
        return at_once(fits)


class BulkSteps(Steps):
    def summarise(self, dataset: Dataset, warm: bool) -> Mapping[Key, Survey]:
        stack = _stack(self, dataset, offset_apart=not self.options.family.least_squares)
        dataset.recode(sorted_by_group)
        return _Surveys(self, EachGroup(stack))

    def solve_in_bulk(
        self, summaries: Mapping[Key, Survey], terms: CoefficientIndex, start: WarmStart | None
    ) -> Solver[list[BulkFits]]:
        assert isinstance(summaries, _Surveys)
        options, bulk = self.options, _Bulk.of(self, summaries.groups.stack, terms)
        if bulk is None or options.family.least_squares:
            return []
        stack, problem = bulk.stack, bulk.problem
        null, trial = np.zeros((2, *problem.l2.shape))
        reach = np.empty_like(null)
        for part in slices(len(stack.keys), stack.layout.width):
            null[part, 0], trial[part], reach[part] = self._first_step(bulk, part)
            if start is not None:
                raw = start.of_groups(stack.keys[part].tolist(), terms.names)
                known = np.linalg.solve(problem[part].to_raw, raw[:, :, None])[:, :, 0]
                trial[part] = np.where(np.isfinite(known + trial[part]), known, trial[part])
        likelihood = Likelihood(options.family, problem.layout, bulk.classes)
        newton = StackedNewton(
            problem, likelihood, stack.keys, reach, null, trial, options.tol, options.has_inference
        )
        solution = yield from newton.solve(options.max_iter or 100)
        return [replace(bulk.fits(slice(0, None), solution), n_iter=newton.n_iter)]

    @np.errstate(all="ignore")
    def _first_step(self, bulk: _Bulk, part: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The null model's intercepts, one step from there, and the reach of each coordinate.

        All rows of a group have one curvature at its null model, so that step needs no pass.
        """
        family, stack, problem = self.options.family, bulk.stack, bulk.problem[part]
        squares, x, y = stack.squares(part), bulk.x, bulk.y
        weight, uu = squares[:, 0, 0], squares[:, x[:, None], x]
        shift = squares[:, 0, y] / weight
        mean = shift if bulk.classes is not None else shift + stack.centres[part, y - 1]
        offset: Any = stack.centres[part, -1] if self.design.roles.offset else 0.0
        eta = family.predictor(mean)
        information, slope = family.information(eta), family.link.slope(eta)
        covariances = (squares[:, y, x] - shift[:, None] * uu[:, 0])[:, problem.columns]
        roots = problem.inverse_roots(uu * information[:, None, None])
        trial = solve_with(roots, covariances * (information / slope)[:, None])
        intercepts = family.null_start(mean, 0.0, offset).intercepts
        trial[:, 0] += intercepts
        spreads = np.sqrt(np.diagonal(uu, 0, 1, 2)[:, problem.columns] / weight[:, None])
        reach = np.where(problem.columns < problem.layout.shape.n_dense, spreads, 1.0)
        scale = np.minimum(np.abs(mean / slope), 1.0)  # An inverse link's η may be tiny.
        return intercepts, trial, reach / scale[:, None]


def _stack(method: Method[Summary], dataset: Dataset, offset_apart: bool) -> GroupMoments:
    shape = method.design.joint_shape
    if not can_stack(shape):
        raise UnsuitableError
    try:
        question = SumGroupMoments(shape, offset_apart)
        return dataset.summary(question, "stack, offset apart" if offset_apart else "stack")
    except ManyLevelsError:
        raise UnsuitableError from None


@dataclass(frozen=True, eq=False)
class _Surveys(SharingLevels[Survey]):
    """Surveys for the groups that are left to the general solver."""

    method: Steps
    groups: EachGroup

    def __iter__(self) -> Iterator[Key]:
        return iter(self.groups)

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, key: Key) -> Survey:
        moments, shape = self.groups[key], self.method.design.joint_shape
        offset = 0.0 if moments.layout.shape == shape else moments.layout.centre[-1]
        return Survey(moments.narrowed(shape), 0.0, float(np.log(moments.weight) + offset))


@dataclass(frozen=True, eq=False)
class _Bulk:
    """A stack with its problem. `x` are the features' columns in it, and `y` is the target's."""

    method: Method[object]
    stack: GroupMoments
    problem: StackedProblem
    x: np.ndarray
    y: int
    classes: np.ndarray | None

    @staticmethod
    def of(method: Method[Summary], stack: GroupMoments, terms: CoefficientIndex) -> _Bulk | None:
        """None for a model that only the general solvers can fit."""
        design, options, columns = method.design, method.options, terms.columns
        layout = stack.layout.narrowed(design.shape)
        is_smooth = not (options.penalised and options.l1_ratio) and not options.bounds
        has_all_dense = (columns < design.shape.n_dense).sum() == design.shape.n_dense
        needs_rows = options.covariance_estimator(design.roles).needs_rows
        classes = None if design.roles.label is None else np.asarray(stack.levels[-1])
        if needs_rows or options.standardize or len(set(columns)) < len(columns):
            return None
        if not (is_smooth and has_all_dense and (classes is None or len(classes) == 2)):
            return None
        x = layout.columns_in(stack.layout)
        y = 1 + len(design.shape.variables) if classes is None else stack.layout.width - 1
        totals = np.ones(len(stack.keys)) if options.alpha_is_total else stack.weights
        l2 = np.outer(options.alpha * totals, terms.penalty.l2)
        level_weights = stack.triangles[:, triangle_places(stack.layout.width)[0, x[columns]]]
        absent = (columns >= design.shape.n_dense) & (level_weights == 0) & (l2 == 0)
        centres = np.ascontiguousarray(stack.centres[:, : len(design.shape.variables)])
        problem = StackedProblem(layout, columns, centres, l2, absent)
        return _Bulk(method, stack, problem, x, y, classes)  # type: ignore[arg-type]

    @np.errstate(all="ignore")
    def fits(self, part: slice, solution: StackedSolution) -> BulkFits:
        options, solved = self.method.options, solution.solved
        groups = part.start + np.flatnonzero(solved)
        problem, points = self.problem[groups], solution.points[solved]
        n = (self.stack.weights if options.frequency else self.stack.n_rows)[groups]
        spare = n - (~problem.absent).sum(axis=1)
        dispersion = np.full(len(groups), np.nan)
        if options.has_inference and options.estimates_dispersion:
            dispersion = solution.pearson[solved] / np.where(spare > 0, spare, np.nan)
        elif options.has_inference:
            dispersion[:] = options.dispersion or 1.0
        return BulkFits(
            groups,
            problem.coefficients(points),
            solution.unit_errors[solved] * np.sqrt(dispersion)[:, None],
            problem.working(points),
            problem.centres,
            self.stack.n_rows[groups],
            spare if options.estimates_dispersion else np.inf,
        )
