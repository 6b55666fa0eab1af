"""The split into groups: a model for each, with no shuffle, from passes that all of them share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Generic

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.errors import ChangingRowsError, DataError, TooManyError, TooWideError
from glr_dask.fitting.combinations import Feature
from glr_dask.fitting.method import BulkFits, Method, Summary
from glr_dask.fitting.posing import XYMoments
from glr_dask.fitting.splits import Split
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.matrix.layout import WorkingLayout, dense
from glr_dask.matrix.levels import as_levels
from glr_dask.models.model import Groups, Model, Report
from glr_dask.solvers.penalty import Penalty
from glr_dask.solvers.problem import Problem
from glr_dask.solvers.rank import Inverse
from glr_dask.summaries.moments import MAX_CELLS, Moments
from glr_dask.summaries.questions import Key, Solver, in_group, together

_BATCH = 20_000  # Groups whose solvers are held at once.


class ByGroup(Split):
    features = frozenset({Feature.GROUPS})

    def fit(
        self,
        method: Method[Summary],
        summaries: Mapping[Key, Summary],
        layout: WorkingLayout,
        terms: CoefficientIndex,
        start: WarmStart | None,
    ) -> Solver[Model]:
        keys = as_levels(summaries).tolist()
        table = _Table(method, keys, layout, terms)
        left = np.ones(len(keys), bool)
        for fits in (yield from method.solve_in_bulk(summaries, terms, start)):
            table.enter_bulk(fits)
            left[fits.groups] = False
        rows = np.flatnonzero(left).tolist()
        for first in range(0, len(rows), _BATCH):
            batch = ((row, keys[row]) for row in rows[first : first + _BATCH])
            yield from together(
                [
                    table.fit(row, summaries[key], start and start.of_group(key))
                    for row, key in batch
                ]
            )
        return table.model()


class _Table(Generic[Summary]):
    """The groups' results, a row each. A group that is skipped keeps its NaNs."""

    def __init__(
        self,
        method: Method[Summary],
        keys: Sequence[Key],
        joint: WorkingLayout,
        terms: CoefficientIndex,
    ) -> None:
        self.method, self.keys, self.terms = method, keys, terms
        self.layout = joint.narrowed(method.design.shape)
        self.classes = None if method.design.roles.label is None else np.asarray(joint.levels[-1])
        if len(keys) * self.layout.width > MAX_CELLS:
            raise TooManyError(
                f"{len(keys):,} groups x {self.layout.width:,} terms pass the limit of "
                f"{MAX_CELLS:,} coefficients. Use fewer groups, or features with fewer levels."
            )
        self.coefficients, self.std_errors = np.full((2, len(keys), len(terms.names)), np.nan)
        self.working = np.full((len(keys), self.layout.width), np.nan)
        self.centres = np.zeros((len(keys), len(self.layout.centre)))
        self.n_rows = np.zeros(len(keys), int)
        self.df, self.scales = np.full((2, len(keys)), np.nan)
        self.skipped: dict[Key, str] = {}
        self.aliased = np.zeros(len(terms.names), bool)
        self.separated: set[str] = set()
        self.n_iter, self.converged = 1, True

    def enter_bulk(self, fits: BulkFits) -> None:
        rows = fits.groups
        self.coefficients[rows], self.std_errors[rows] = fits.coefficients, fits.std_errors
        self.working[rows], self.centres[rows] = fits.working_coefficients, fits.centres
        self.df[rows] = fits.df
        self.aliased |= np.isnan(fits.coefficients).any(axis=0)
        self.n_rows[rows], self.n_iter = fits.n_rows, max(self.n_iter, fits.n_iter)

    def fit(self, row: int, summary: Summary, start: WarmStart | None) -> Solver[None]:
        """Fit one group on the levels that it has. If it cannot be, the others go on."""
        joint = self.method.moments(summary)
        self.n_rows[row] = joint.moments.n_rows
        columns = joint.layout.columns_in(self.layout)
        held, terms = _terms_among(self.terms, columns)
        try:
            _require_enough_rows(joint, terms, self.method.options.penalised)
            model = yield from in_group(self.keys[row], self.method.model(summary, terms, start))
            self.separated.update(model.report.separated)
            if model.report.separated and not model.converged:
                raise DataError("Its classes are separated completely. Add a penalty.")
        except (ChangingRowsError, TooWideError):
            raise
        except DataError as error:
            self.skipped[self.keys[row]] = str(error)
            return
        self.working[row], self.centres[row] = 0.0, model.layout.centre
        self.working[row, columns] = model.working_coefficients[0]
        self.n_iter = max(self.n_iter, model.n_iter)
        self.converged &= model.converged
        self.df[row] = np.nan if model.covariance is None else model.covariance.df
        self.scales[row] = model.family.parameters.get("scale", np.nan)
        self._enter_coefficients(row, model, held, _have_other_meanings(joint, terms, model))

    def _enter_coefficients(
        self, row: int, model: Model, held: np.ndarray, misnamed: np.ndarray
    ) -> None:
        """A coefficient stays NaN where it cannot mean what its name says."""
        penalty = self.terms.penalty
        lacking = np.ones(len(self.aliased), bool)
        lacking[held] = False
        if self.method.options.penalised:  # The penalty alone decides a level that has no rows.
            decided = lacking & (penalty.l1 > 0)
            self.coefficients[row, decided] = np.clip(0, penalty.low, penalty.high)[decided]
            lacking &= ~decided
        aliased = np.array([name in model.report.aliased for name in model.terms], bool)
        self.aliased |= lacking
        self.aliased[held] |= aliased
        known = ~(aliased | misnamed)
        self.coefficients[row, held[known]] = model.coefficients[0, known]
        self.std_errors[row, held[known]] = model.std_errors()[0, known]

    def model(self) -> Model:
        if len(self.skipped) == len(self.keys):
            key, reason = next(iter(self.skipped.items()))
            raise DataError(f"No group can be fitted. For one, group {key!r}: {reason}")
        names, options = self.terms.names, self.method.options
        scales = self.scales if "scale" in options.family.parameters else None
        report = Report(
            solver=options.solver,
            aliased=[names[i] for i in np.flatnonzero(self.aliased)],
            separated=[name for name in names if name in self.separated],
            skipped=dict(sorted(self.skipped.items())),
        )
        return Model(
            self.method.design,
            options.family,
            self.layout,
            names,
            self.coefficients,
            self.working,
            report,
            classes=self.classes,
            n_iter=self.n_iter,
            converged=self.converged,
            groups=Groups(
                as_levels(self.keys), self.centres, self.std_errors, self.n_rows, self.df, scales
            ),
        )


def _terms_among(
    terms: CoefficientIndex, columns: np.ndarray
) -> tuple[np.ndarray, CoefficientIndex]:
    """The positions of the terms that have one of some working columns, and their own index."""
    order = np.argsort(columns)
    places = order[np.searchsorted(columns, terms.columns, sorter=order).clip(max=len(order) - 1)]
    held = np.flatnonzero(columns[places] == terms.columns)
    names = [terms.names[i] for i in held]
    return held, replace(terms, names=names, columns=places[held], penalty=terms.penalty[held])


def _require_enough_rows(joint: XYMoments, terms: CoefficientIndex, penalised: bool) -> None:
    """A group needs a row for each term that it holds and no penalty decides."""
    columns, n_rows = terms.columns, joint.moments.n_rows
    if n_rows >= len(columns):
        return
    held = (columns < joint.layout.shape.n_dense) | (joint.margins.means[joint.x[columns]] != 0)
    if penalised:
        held &= terms.penalty.l1 == 0
    if n_rows < held.sum():
        raise DataError(f"Too few rows: {n_rows} for {held.sum()} terms.")


def _have_other_meanings(joint: XYMoments, terms: CoefficientIndex, model: Model) -> np.ndarray:
    """The terms that stand in for a level which they explain, as when the reference is absent."""
    misnamed, layout = np.zeros(len(terms.names), bool), joint.layout
    free = np.flatnonzero((terms.penalty.l1 == 0) | (model.alpha == 0))
    is_suspect = model.report.aliased or terms.penalty.bounded.any()
    if not (is_suspect and layout.shape.factors and isinstance(joint.moments, Moments)):
        return misnamed
    columns, gram = terms.columns[free], joint.products.uu
    plain = Problem.from_gram(layout, columns, Penalty.none(len(free)), gram, 1)
    explained = ~plain.kept & (columns >= layout.shape.n_numeric)
    if explained.any():
        assert plain.gram is not None
        levels = dense(layout.translation(layout.centre)[:, columns[explained]])
        coordinates = Inverse.of(plain.gram).solve((gram @ levels).T @ plain.basis.vectors)
        shares = np.abs(plain.basis.raw(coordinates)) * plain.term_reach
        sizes = np.sqrt(np.vecdot(levels.T, (gram @ levels).T) / plain.weight)
        misnamed[free[plain.kept]] = (shares > 1e-6 * sizes[:, None]).any(axis=0)
        misnamed[free[explained]] = True
    return misnamed
