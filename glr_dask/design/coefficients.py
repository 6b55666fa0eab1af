"""The coefficients of a design, once its levels are known: their names, columns and penalties."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import Any

import numpy as np

from glr_dask.design.design import Design, Term
from glr_dask.errors import DataError, listing, suggestion
from glr_dask.matrix.layout import Monomial, WorkingLayout
from glr_dask.matrix.levels import label, positions
from glr_dask.solvers.penalty import Penalty
from glr_dask.sources.columns import loose

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Coding:
    """The settings that decide which levels get a coefficient, and how each is penalised."""

    penalised: bool = False
    reference: Mapping[str, Any] | None = None
    penalty_weights: Mapping[str, float] | None = None
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None
    provisional: bool = False


@dataclass(frozen=True, eq=False)
class CoefficientIndex:
    """Every coefficient, the intercept first. `penalty` is that of strength 1."""

    names: list[str]
    columns: np.ndarray
    penalty: Penalty

    @staticmethod
    def of(design: Design, layout: WorkingLayout, coding: Coding) -> CoefficientIndex:
        shape = design.shape
        weights = {_key(name): value for name, value in (coding.penalty_weights or {}).items()}
        references = _references(layout, coding)
        names, columns = ([INTERCEPT], [0]) if design.intercept else ([], [])
        spans: dict[str, slice] = {}
        present = {(frozenset(term.categoricals), term.monomial) for term in design.terms}
        present |= {(frozenset(), ())} if design.intercept else set()
        earlier: dict[Monomial, list[frozenset[int]]] = {}
        for term in design.terms:
            if not term.categoricals:
                names.append(":".join(map(str, term.parts)))
                columns.append(shape.index[term.monomial])
                continue
            title = ":".join(
                p if isinstance(p, str) else shape.categoricals[p].strip() for p in term.parts
            )
            dropped, members = {}, frozenset(term.categoricals)
            wider = earlier.setdefault(term.monomial, [])
            if not (coding.penalised and weights.get(_key(title), 1)):
                # R's rule: a level is redundant if the term without its categorical is present,
                # on its own or within an earlier term.
                for c in members:
                    rest = members - {c}
                    if (rest, term.monomial) in present or any(rest <= each for each in wider):
                        dropped[c] = references[c]
                wider.append(members)
            cells, places = _cells(term, layout, dropped)
            spans[title] = slice(len(names), len(names) + len(cells))
            names += cells
            columns += places
        _require_distinct(names)
        names += shape.sparse
        places = np.r_[columns, shape.n_dense : shape.n_numeric].astype(np.intp)
        return CoefficientIndex(
            names, places, _unit_penalty(names, spans, design.intercept, coding)
        )


def _require_distinct(names: list[str]) -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise DataError(
            f"Two terms would be named {listing(repeated)}. Rename that column, or leave it out."
        )


def _key(name: str) -> str:
    return str(name).replace(" ", "").casefold()


def _cells(
    term: Term, layout: WorkingLayout, dropped: Mapping[int, int]
) -> tuple[list[str], list[int]]:
    """The names and working columns of a categorical term's coefficients."""
    shape, members = layout.shape, tuple(sorted(term.categoricals))
    place = [factor.categoricals for factor in shape.factors].index(members)
    factor = shape.factors[place]
    kept = {c: [i for i in range(len(layout.levels[c])) if i != dropped.get(c)] for c in members}

    def spellings(part: str | int) -> list[str]:
        if isinstance(part, str):
            return [part]
        name, levels = shape.categoricals[part].strip(), layout.levels[part]
        return [f"{name}[{label(level)}]" for level in levels[kept[part]].tolist()]

    span = layout.spans[place]
    table = np.arange(span.start, span.stop).reshape(*layout.grid(factor), -1)
    table = table[..., factor.monomials.index(term.monomial)][np.ix_(*kept.values())]
    table = table.transpose([members.index(c) for c in term.categoricals])
    return list(map(":".join, product(*map(spellings, term.parts)))), table.ravel().tolist()


def _references(layout: WorkingLayout, coding: Coding) -> list[int]:
    """The position of each categorical's reference level."""
    categoricals = layout.shape.categoricals
    references, known = [0] * len(categoricals), list(map(loose, categoricals))
    for name, level in (coding.reference or {}).items():
        if loose(name) not in known:
            advice = suggestion(name, categoricals) if categoricals else "There are none."
            raise ValueError(
                f"reference names {name!r}, which is not a categorical feature. {advice}"
            )
        c = categoricals.index(name) if name in categoricals else known.index(loose(name))
        (place,) = positions(np.array([label(level)], object), layout.levels[c])
        if place < 0 and not coding.provisional:
            labels = map(label, layout.levels[c].tolist())
            raise DataError(
                f"The reference level {level!r} is not among the rows used of column {name!r}. "
                f"{suggestion(label(level), labels)}"
            )
        references[c] = max(int(place), 0)
    return references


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
