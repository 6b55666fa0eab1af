"""The first step of a fit: learning the constants of transforms, means for gaps, and rare levels.

All of them share one pass, over the rows that the fit uses and only the columns that matter. A
further pass is needed only where one builds on another, or to sharpen crowded quantiles.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from glr_dask.design.design import Design, Roles
from glr_dask.design.encoding import Encoder
from glr_dask.design.expressions import Call, Expression
from glr_dask.design.quoting import in_quotes
from glr_dask.design.terms import Term, shape_for
from glr_dask.design.transforms.transform import Transform
from glr_dask.errors import DataError, listing
from glr_dask.execution.summing import add
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.recency import weigh_by_age
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.layout import WorkingShape
from glr_dask.matrix.levels import Levels
from glr_dask.stored import stored
from glr_dask.summaries.histogram import Histogram
from glr_dask.summaries.level_counts import LevelCounts
from glr_dask.summaries.open_moments import indicator_name
from glr_dask.summaries.quadrature import Quadrature
from glr_dask.summaries.questions import Question


@stored("learnt")
@dataclass(frozen=True, eq=False)
class Learnt:
    """The answer to a `Lesson`, in its order. The summary of a column that is all gaps is None."""

    summaries: list[Any]
    means: list[Quadrature | None]
    n_gaps: list[int]
    counts: list[LevelCounts]

    def __add__(self, other: Learnt) -> Learnt:
        return Learnt(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True, eq=False)
class Lesson(Question[Learnt]):
    """What one pass learns. Its blocks' variables are the calls' arguments, then the `means`.

    If weights are `frequencies`, a row counts as that many. `within` has, for a pass that sharpens
    quantiles, the histogram of each call whose crowded bins alone are wanted.
    """

    calls: list[Call]
    means: list[str]
    categoricals: list[str]
    frequencies: bool
    within: dict[int, Histogram] | None = None

    @property
    def name(self) -> str:
        return "learning"

    def answer(self, block: DesignBlock) -> Learnt:
        columns = [column for strip in block.numbers for column in strip]
        counts = block.weight if self.frequencies else None
        summaries = [
            self._summary(i, *_observed(columns[i], counts)) for i in range(len(self.calls))
        ]
        observed = [_observed(x, block.weight) for x in columns[len(self.calls) :]]
        return Learnt(
            summaries,
            [Quadrature.of(x, weight, 1) if len(x) else None for x, weight in observed],
            [block.n_rows - len(x) for x, _ in observed],
            [LevelCounts.of(column, counts) for column in block.categories],
        )

    def _summary(self, i: int, x: np.ndarray, counts: np.ndarray | None) -> Any:
        if self.within is not None:
            wanted = self.within[i].is_in_crowded(x) if i in self.within else np.zeros(len(x), bool)
            x, counts = x[wanted], None if counts is None else counts[wanted]
        return self.calls[i].transform.summarise(x, counts) if len(x) else None


def _observed(x: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    x = x.astype(float, copy=False)
    if not (gaps := np.isnan(x)).any():
        return x, weight
    return x[~gaps], None if weight is None else weight[~gaps]


def learn_terms(dataset: Dataset, frequencies: bool = False) -> None:
    """Leave the dataset with a design that is frozen. With `frequencies`, weights count rows."""
    encoder, design = dataset.encoder, dataset.design
    if not design.unlearnt:
        return
    dataset.notes.append(f"{listing(design.unlearnt)} had to learn from all the rows first.")
    while design.unlearnt:
        lesson = _next_lesson(design, frequencies)
        decay = encoder.decay if lesson.means else None  # Only the means are weighted.
        dataset.reencode(Encoder(_reading_for(lesson, design), decay=decay))
        weigh_by_age(dataset)
        learnt = _sharpened(dataset, lesson, _learn(dataset, lesson))
        design = _with_transforms(design, lesson.calls, learnt.summaries)
        means = [np.nan if each is None else each.mean for each in learnt.means]
        design = with_fills(
            design,
            dict(zip(lesson.means, means, strict=True)),
            set(compress(lesson.means, learnt.n_gaps)),
        )
        design = with_pools(design, learnt.counts) if learnt.counts else design
    dataset.reencode(replace(encoder, design=design))


def require_frozen(design: Design) -> None:
    """For statistics, which must mean the same in every batch of rows."""
    if design.unlearnt:
        raise ValueError(
            f"{listing(design.unlearnt)} must learn from all the rows at once, which statistics "
            "and partial_fit cannot do. Call fit, with store= to read only new files, or write the "
            "constants out, as in bs(x, knots=[2, 5], boundary=[0, 9]) or center(x, mean=3)."
        )


def largest_levels(
    design: Design, levels: Sequence[Levels], weights: Sequence[np.ndarray]
) -> dict[str, object]:
    """Each categorical's level of most weight: the first, of those that differ by rounding."""
    largest = {}
    for name, own, weight in zip(design.shape.categoricals, levels, weights, strict=True):
        order = design.level_order(name, own)
        largest[name] = own[order[np.argmax(weight[order] >= weight.max() * (1 - 1e-11))]]
    return largest


def _next_lesson(design: Design, frequencies: bool) -> Lesson:
    """All that can be learnt with what is known already."""
    calls = [call for expression in design.expressions.values() for call in expression.calls()]
    ready = [call for call in calls if not call.transform.is_frozen and call.argument.is_frozen]
    means, categoricals = design.awaiting_fills, design.shape.categoricals
    computed = filter(None, map(design.expression, categoricals))
    can_count = all(each.is_frozen and not set(each.numbers) & set(means) for each in computed)
    counted = list(categoricals) if design.min_count is not None and can_count else []
    return Lesson(list({_key(call): call for call in ready}.values()), means, counted, frequencies)


def _key(call: Call) -> str:
    return f"{call.transform} of {call.argument}"


def _reading_for(lesson: Lesson, design: Design) -> Design:
    """A design with the same rows, whose variables and categoricals are those of the lesson."""
    arguments = [call.argument for call in lesson.calls]
    variables = [*(each.column or each.text for each in arguments), *lesson.means]
    known = {key: each for key, each in design.expressions.items() if each.is_frozen}
    known |= {each.text: each for each in arguments if each.column is None}
    # Any other column matters only if its gaps can drop a row.
    uses, drops = design.uses, design.missing != "error"
    needed = {name for name in uses.columns if drops and name not in design.imputed}
    roles = Roles(
        targets=tuple(name for name in uses.numbers if name in needed),
        weight=design.roles.weight,
        clusters=tuple(name for name in uses.categories if name in needed),
        time=design.roles.time,
    )
    shape = WorkingShape(tuple(variables), (), design.shape.sparse, tuple(lesson.categoricals))
    return replace(
        design,
        shape=shape,
        terms=(),
        roles=roles,
        expressions=known,
        absorbed=(),
        instruments=(),
        min_count=None,
    )


def _learn(dataset: Dataset, lesson: Lesson) -> Learnt:
    recipe = [list(map(_key, lesson.calls)), lesson.means, lesson.frequencies, lesson.within]
    return dataset.summary(lesson, recipe)


def _sharpened(dataset: Dataset, lesson: Lesson, learnt: Learnt) -> Learnt:
    summaries = list(learnt.summaries)
    while coarse := {
        i: each
        for i, each in enumerate(summaries)
        if isinstance(each, Histogram) and each.crowded().any()
    }:
        finer = _learn(dataset, replace(lesson, within=coarse)).summaries
        for i, histogram in coarse.items():
            summaries[i] = histogram.refined(finer[i])
    return replace(learnt, summaries=summaries)


def _with_transforms(design: Design, calls: list[Call], summaries: list[Any]) -> Design:
    found = dict(zip(map(_key, calls), summaries, strict=True))

    def frozen(call: Call, term: str) -> Transform[Any]:
        if _key(call) not in found:
            return call.transform
        if found[_key(call)] is None:
            raise _all_gaps(call.argument.column or call.argument.text)
        try:
            return call.transform.frozen(found[_key(call)])
        except ValueError as error:
            raise DataError(f"The term {term!r} cannot be made of this column: {error}") from None

    expressions = {
        key: each
        if each.is_frozen
        else each.with_transforms([frozen(c, key) for c in each.calls()])
        for key, each in design.expressions.items()
    }
    return replace(design, expressions=expressions)


def _all_gaps(name: str) -> DataError:
    return DataError(
        f"Column {name!r} has only missing values, so nothing can be learnt from it. Leave it out."
    )


def with_fills(design: Design, means: Mapping[str, float], gapped: Set[str]) -> Design:
    """Each column takes its mean, and one that had gaps gains the term `missing(column)`."""
    for name in (name for name, mean in means.items() if np.isnan(mean)):
        raise _all_gaps(name)
    indicators = {
        indicator_name(name): Expression(f"missing({in_quotes(name)})")
        for name in means
        if name in gapped and indicator_name(name) not in design.expressions
    }
    first, variables = design.n_own_variables, design.shape.variables
    terms = (*design.terms, *(Term((key,), (first + i,)) for i, key in enumerate(indicators)))
    instruments = tuple(
        Term(term.parts, tuple(v + len(indicators) * (v >= first) for v in term.monomial))
        for term in design.instruments
    )
    named = replace(design.shape, variables=(*variables[:first], *indicators, *variables[first:]))
    return replace(
        design,
        shape=shape_for([*terms, *instruments], named),
        terms=terms,
        instruments=instruments,
        expressions={**design.expressions, **indicators},
        fills={**design.fills, **means},
    )


def with_pools(design: Design, counts: Sequence[LevelCounts]) -> Design:
    """`counts` are those of each categorical's levels."""
    pooled = {}
    for name, found in zip(design.shape.categoricals, counts, strict=True):
        if not (is_common := found.counts >= design.min_count).all():
            pooled[name] = found.levels[is_common]
    return replace(design, min_count=None, pooled=pooled)
