"""The coefficients of a design, once its levels are known: their names, columns and penalties."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from numbers import Real
from typing import Any

import numpy as np

from glr_dask.design.design import Design
from glr_dask.design.terms import Term
from glr_dask.errors import DataError, listing, suggestion
from glr_dask.matrix.layout import Monomial, WorkingLayout
from glr_dask.matrix.levels import label, labels, positions
from glr_dask.solvers.penalty import Penalty
from glr_dask.sources.columns import loose

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Coding:
    """The settings that decide which levels get a coefficient, and how each is penalised."""

    penalised: bool = False
    reference: Mapping[str, Any] | str | None = None
    penalty_weights: Mapping[str, float] | None = None
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None
    provisional: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.reference, Mapping | None) and self.reference != "largest":
            raise ValueError(
                'reference must be "largest", or a level for each column, as in '
                f'{{"region": "north"}}, not {self.reference!r}.'
            )


@dataclass(frozen=True, eq=False)
class CoefficientIndex:
    """Every coefficient, the intercept first. `penalty` is that of strength 1.

    `columns` are their working columns, and `endogenous` the positions of the instrumented ones.
    `instruments` maps the name of each instrument, which has no coefficient, to its working column.
    """

    names: list[str]
    columns: np.ndarray
    penalty: Penalty
    endogenous: tuple[int, ...] = ()
    instruments: Mapping[str, int] = field(default_factory=dict)

    @staticmethod
    def of(design: Design, layout: WorkingLayout, coding: Coding) -> CoefficientIndex:
        shape = design.shape
        names, columns = ([INTERCEPT], [0]) if design.intercept else ([], [])
        spans: dict[str, slice] = {}
        endogenous: list[int] = []
        for term, own, places in _coded(design, design.terms, layout, coding):
            start = len(names)
            names += own
            columns += places
            if own != [title := design.title(term)]:
                spans[title] = slice(spans[title].start if title in spans else start, len(names))
            if term in design.endogenous:
                endogenous += range(start, len(names))
        _require_distinct(names)
        names += shape.sparse
        return CoefficientIndex(
            names,
            np.r_[columns, shape.n_dense : shape.n_numeric].astype(np.intp),
            _unit_penalty(names, spans, design.intercept, coding),
            tuple(endogenous),
            _instruments(design, layout, coding) if design.instruments else {},
        )


def _instruments(design: Design, layout: WorkingLayout, coding: Coding) -> dict[str, int]:
    """They are coded as the terms of the first stage, after the exogenous ones."""
    exogenous = [term for term in design.terms if term not in design.endogenous]
    coded = list(_coded(design, [*exogenous, *design.instruments], layout, coding))
    own = coded[len(exogenous) :]
    return {name: at for _, names, places in own for name, at in zip(names, places, strict=True)}


def _coded(
    design: Design, terms: Sequence[Term], layout: WorkingLayout, coding: Coding
) -> Iterator[tuple[Term, list[str], list[int]]]:
    """Each term, with the names and working columns of its coefficients."""
    weights = {_key(name): value for name, value in (coding.penalty_weights or {}).items()}
    references = _references(design, layout, coding)
    present = {(frozenset(term.categoricals), term.monomial) for term in terms}
    present |= {(frozenset(), ())} if design.intercept or design.absorbed else set()
    earlier: dict[Monomial, list[frozenset[int]]] = {}
    for term in terms:
        dropped, members = {}, frozenset(term.categoricals)
        wider = earlier.setdefault(term.monomial, [])
        if members and not (coding.penalised and weights.get(_key(design.title(term)), 1)):
            # R's rule: a level is redundant if the term without its categorical is present,
            # on its own or within an earlier term.
            for c in members:
                rest = members - {c}
                if (rest, term.monomial) in present or any(rest <= each for each in wider):
                    dropped[c] = references[c]
            wider.append(members)
        yield term, *cells(design, term, layout, dropped)


def _require_distinct(names: list[str]) -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise DataError(
            f"Two terms would be named {listing(repeated)}. Rename that column, or leave it out."
        )


def _key(name: str) -> str:
    return str(name).replace(" ", "").casefold()


def cells(
    design: Design, term: Term, layout: WorkingLayout, dropped: Mapping[int, int] | None = None
) -> tuple[list[str], list[int]]:
    """The names and working columns of a term's coefficients, without the `dropped` levels."""
    if not term.categoricals:
        return [":".join(map(str, term.parts))], [layout.shape.index[term.monomial]]
    shape, members = layout.shape, tuple(sorted(term.categoricals))
    place = [factor.categoricals for factor in shape.factors].index(members)
    factor = shape.factors[place]
    kept = {c: design.level_order(shape.categoricals[c], layout.levels[c]) for c in members}
    kept |= {c: kept[c][kept[c] != level] for c, level in (dropped or {}).items()}

    def spellings(part: str | int) -> list[str]:
        if isinstance(part, str):
            return [part]
        name, levels = shape.categoricals[part].strip(), layout.levels[part]
        return [f"{name}[{text}]" for text in labels(levels[kept[part]])]

    span = layout.spans[place]
    table = np.arange(span.start, span.stop).reshape(*layout.grid(factor), -1)
    table = table[..., factor.monomials.index(term.monomial)][np.ix_(*kept.values())]
    table = table.transpose([members.index(c) for c in term.categoricals])
    pieces = list(map(spellings, term.parts))
    names = pieces[0] if len(pieces) == 1 else list(map(":".join, product(*pieces)))
    return names, table.ravel().tolist()


def _references(design: Design, layout: WorkingLayout, coding: Coding) -> list[int]:
    """The position of each categorical's reference level."""
    categoricals = layout.shape.categoricals
    references = [int(o[0]) for o in map(design.level_order, categoricals, layout.levels)]
    chosen = coding.reference if isinstance(coding.reference, Mapping) else {}
    for name, level in chosen.items():
        c = _categorical_named(design, str(name))
        if c is None:
            advice = suggestion(name, categoricals) if categoricals else "There are none."
            raise ValueError(
                f"reference names {name!r}, which is not a categorical feature. {advice}"
            )
        (place,) = positions(np.array([label(level)], object), layout.levels[c])
        if place < 0 and not coding.provisional:
            raise DataError(
                f"The reference level {level!r} is not among the rows used of column {name!r}. "
                f"{suggestion(label(level), labels(layout.levels[c]))}"
            )
        references[c] = int(place) if place >= 0 else references[c]
    return references


def _categorical_named(design: Design, name: str) -> int | None:
    """By its name, or by the one column that it is made from, as `cut(age, [18])` by `age`."""
    names = design.shape.categoricals
    matches = [c for c, each in enumerate(names) if each == name]
    matches += [c for c, each in enumerate(names) if _key(each) == _key(name)]
    matches += [
        c for c, each in enumerate(names) if [loose(name)] == list(map(loose, design.inputs(each)))
    ]
    return matches[0] if matches else None


def _unit_penalty(
    names: list[str], spans: Mapping[str, slice], intercept: bool, coding: Coding
) -> Penalty:
    penalty = Penalty.none(len(names))
    penalty.l1[intercept:] = 1.0

    def entries(parameter: str, settings: Mapping[str, Any] | None) -> list[tuple[Any, Any]]:
        """Where each setting applies. A single level's comes last, to override its column's."""
        if not settings:
            return []
        exact: dict[str, Any] = {name: i for i, name in enumerate(names) if i >= intercept}
        exact |= spans
        relaxed = {_key(name): place for name, place in exact.items()}
        found = []
        for name, value in settings.items():
            is_level = re.sub(r"\[.*?\]", "", _key(name)) in relaxed
            if _key(name) in relaxed:
                found.append((exact.get(name, relaxed[_key(name)]), value))
            elif not (is_level and coding.provisional):
                advice = "A reference level has none. " * is_level + suggestion(str(name), exact)
                raise ValueError(f"{parameter} names {name!r}, which is not a term. {advice}")
        return sorted(found, key=lambda entry: isinstance(entry[0], int))

    for place, factor in entries("penalty_weights", coding.penalty_weights):
        if not isinstance(factor, Real) or not 0 <= float(factor) < np.inf:
            raise ValueError(f"penalty_weights must be finite numbers, 0 or more, not {factor!r}.")
        penalty.l1[place] = factor
    penalty.l2[:] = penalty.l1
    for place, ends in entries("bounds", coding.bounds):
        penalty.low[place], penalty.high[place] = _interval(ends)
    return penalty


def _interval(ends: Any) -> tuple[float, float]:
    try:
        low, high = ends
        low, high = -np.inf if low is None else float(low), np.inf if high is None else float(high)
    except (TypeError, ValueError):
        low = high = np.nan
    if not low <= high or np.inf in (low, -high):
        raise ValueError(f"bounds must be pairs (low, high) with low <= high, not {ends!r}.")
    return low, high
