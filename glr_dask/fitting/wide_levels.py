"""Categoricals with too many levels for a square matrix: absorbed, and then given coefficients."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.design.design import Design
from glr_dask.fitting.absorbing_steps import Sifted, absorbing_method
from glr_dask.fitting.assembling import counts_of, quality_of
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.method import Method, UnsuitableError
from glr_dask.fitting.null_model import null_fit
from glr_dask.fitting.posing import XYMoments
from glr_dask.fitting.steps import Steps
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.fitting.within import Absorbed, Absorbing
from glr_dask.matrix.layout import Factor, WorkingLayout
from glr_dask.models.model import Model
from glr_dask.solvers.basis import Basis
from glr_dask.summaries.effect_moments import EffectMoments
from glr_dask.summaries.effect_sums import EffectSums
from glr_dask.summaries.moments import MAX_WIDTH
from glr_dask.summaries.questions import Key, Solver, together
from glr_dask.summaries.survey import Survey

_MANY_SUMS = 50_000_000  # Past so many absorbed levels x other columns, the next one is absorbed,
_FEW_LEVELS = 100  # unless it is this narrow.


def plain_categoricals(design: Design) -> list[int]:
    """Those that are a term by themselves and part of no other, in the terms' order."""
    uses = [c for term in design.terms for c in term.categoricals]
    alone = (t.categoricals for t in design.terms if len(t.categoricals) == 1 and not t.monomial)
    return [c for (c,) in alone if uses.count(c) == 1]


@dataclass(frozen=True, eq=False)
class WideSummary:
    """The `survey` of all the columns, and the summary of the fit with some of them `absorbed`."""

    survey: Survey
    absorbed: list[int]
    inner: EffectMoments | Sifted


class WideLevels(Method[WideSummary]):
    """The slopes and their errors are those of `absorb`. The rest is as for a narrow model."""

    def summarise(self, dataset: Dataset, warm: bool) -> Mapping[Key, WideSummary]:
        wide = Steps(self.design, replace(self.options, solver="gradient"))
        survey = wide.summarise(dataset, warm)[None]
        absorbed = self._choose(XYMoments(self.design, survey.moments))
        inner = self._inner(absorbed).summarise(dataset, warm)[None]
        return {None: WideSummary(survey, absorbed, inner)}

    def moments(self, summary: WideSummary) -> XYMoments:
        return XYMoments(self.design, summary.survey.moments)

    def _choose(self, joint: XYMoments) -> list[int]:
        """As few as will do, the widest first, and any that stands in for the intercept."""
        design, width = self.design, joint.moments.layout.width
        sizes = {c: len(joint.layout.levels[c]) for c in plain_categoricals(design)}
        chosen: dict[int, int] = {}
        if width > MAX_WIDTH and not design.intercept:
            first = next(t for t in design.terms if t.categoricals and not t.monomial)
            if first.categoricals[0] not in sizes:
                raise UnsuitableError
            chosen = {first.categoricals[0]: sizes[first.categoricals[0]]}
        for c in sorted(sizes, key=sizes.__getitem__, reverse=True):
            n_levels = sum(chosen.values())
            is_large = n_levels * (width - n_levels) > _MANY_SUMS and sizes[c] > _FEW_LEVELS
            if width - n_levels > MAX_WIDTH or is_large:
                chosen[c] = sizes[c]
        has_many_classes = joint.classes is not None and len(joint.classes) != 2
        if not chosen or width - sum(chosen.values()) > MAX_WIDTH or has_many_classes:
            raise UnsuitableError
        return [c for c in sizes if c in chosen]

    def _inner(self, absorbed: list[int]) -> Absorbing[Any]:
        design, shape = self.design, self.design.shape
        factors = tuple(f for f in shape.factors if f.categoricals[0] not in absorbed)
        narrow = replace(
            design,
            shape=replace(shape, factors=factors),
            terms=tuple(term for term in design.terms if not {*term.categoricals} & {*absorbed}),
            intercept=False,
            absorbed=tuple((shape.categoricals[c],) for c in absorbed),
        )
        return replace(absorbing_method(narrow, self.options), among_features=True)

    def model(
        self, summary: WideSummary, terms: CoefficientIndex, start: WarmStart | None
    ) -> Solver[Model]:
        design, options, joint = self.design, self.options, self.moments(summary)
        inner = self._inner(summary.absorbed)
        own = CoefficientIndex.of(inner.design, inner.moments(summary.inner).layout, options.coding)
        solvers: list[Solver] = [inner.absorb(summary.inner, own), self._null_deviance(joint)]
        absorbed, null_deviance = yield from together(solvers)
        model = yield from absorbed.model(inner.design, options)
        model = _with_levels(replace(model, design=design), terms, absorbed, summary)

        # No row is removed from a model that has a coefficient for every level.
        fit, moments = absorbed.fit, joint.moments
        whole = replace(
            fit,
            problem=replace(fit.problem, n_rows=moments.n_rows, weight=moments.weight),
            null_deviance=null_deviance,
            likelihood_term=summary.survey.likelihood_term,
        )
        n_levels = len(terms.names) - len(model.report.aliased) - int(fit.problem.kept.sum())
        quality = quality_of(whole, counts_of(whole, options, n_levels), design.intercept, False)
        return replace(model, quality=quality, report=replace(model.report, n_removed=0))

    def _null_deviance(self, joint: XYMoments) -> Solver[np.ndarray]:
        if not self.options.family.least_squares:
            fit = yield from null_fit(self.design, self.options, self.design.intercept)
            return fit.null_deviance
        margins, y = joint.margins, joint.y
        about_zero = margins.weight * margins.means[y] ** 2 * (not self.design.intercept)
        return margins.squares[y] + about_zero


def _with_levels(
    model: Model, terms: CoefficientIndex, absorbed: Absorbed, summary: WideSummary
) -> Model:
    """The model with its effects as the coefficients of their levels."""
    layout = replace(model.layout, shape=model.design.shape)
    spans = [_span(layout, c) for c in summary.absorbed]
    has_term = np.isin(np.arange(layout.width), terms.columns)
    references = [np.flatnonzero(~has_term[span]) for span in spans]
    values = [effect.deviations.copy() for effect in model.effects]
    aliased, separated = np.zeros((2, layout.width), bool)
    for later in range(len(values) - 1, 0, -1):
        aliased[spans[later]] = _pin(values, later, int(references[later][0]), summary.inner.sums)
    for span, reference, infinite in zip(spans, references, absorbed.infinite, strict=False):
        separated[span] = infinite | infinite[reference].any()
        separated[0] |= infinite[reference].any()

    columns, constant = model.layout.columns_in(layout), model.effects[0].mean.copy()
    working, raw = np.zeros((2, len(constant), layout.width))
    working[:, columns] = model.working_coefficients
    for span, reference, own in zip(spans, references, values, strict=True):
        base = own[:, reference].sum(axis=1)
        raw[:, span] = own - base[:, None]
        constant, working[:, 0] = constant + base, working[:, 0] + base
    if not model.design.intercept:
        raw[:, spans[0]] += constant[:, None]
        working[:, 0] -= constant
    working += raw

    slopes = columns[absorbed.fit.terms.columns]
    raw[:, 0], raw[:, slopes] = constant, model.coefficients
    aliased[slopes] = ~absorbed.fit.problem.kept
    separated[slopes] = np.isin(model.terms, model.report.separated)

    def names(marks: np.ndarray) -> list[str]:
        return [terms.names[i] for i in np.flatnonzero(marks[terms.columns])]

    assert model.covariance is not None
    basis, has_error = model.covariance.basis, np.isin(terms.columns, slopes[~aliased[slopes]])
    widen = sp.eye_array(layout.width, format="csr")[columns].T
    basis = Basis(sp.csr_array(widen @ sp.csr_array(basis.vectors)), basis.to_raw)
    return replace(
        model,
        layout=layout,
        terms=terms.names,
        coefficients=raw[:, terms.columns],
        working_coefficients=working,
        report=replace(model.report, aliased=names(aliased), separated=names(separated & ~aliased)),
        covariance=replace(model.covariance, basis=basis, kept=has_error),
        effects=(),
    )


def _span(layout: WorkingLayout, categorical: int) -> slice:
    return layout.spans[layout.shape.factors.index(Factor((categorical,)))]


def _pin(values: list[np.ndarray], later: int, reference: int, sums: EffectSums) -> np.ndarray:
    """Mark the aliased levels of an effect, and move their values, in place, to an earlier one.

    Two effects may trade a constant within each set of levels that rows connect. So in every such
    set but the reference's, the last level is aliased, and takes the reference's value.
    """

    def connected(earlier: int) -> tuple[int, np.ndarray]:
        table = sums.table(earlier, later)
        links = sp.block_array([[None, table], [table.T, None]])
        return connected_components(links, directed=False)

    found = list(map(connected, range(later)))
    earlier = max(range(later), key=lambda f: found[f][0])
    theirs, ours = np.split(found[earlier][1], [values[earlier].shape[1]])
    pinned = np.zeros(found[earlier][0], np.intp)
    np.maximum.at(pinned, ours, np.arange(len(ours)))
    pinned[ours[reference]] = reference
    excess = values[later][:, pinned] - values[later][:, [reference]]
    values[later] -= excess[:, ours]
    values[earlier] += excess[:, theirs]
    values[later][:, pinned] = values[later][:, [reference]]
    return np.isin(np.arange(len(ours)), pinned[pinned != reference])
