"""Which of a fitted model's coefficients belong together, and which levels have none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glr_dask.design.coefficients import cells
from glr_dask.design.design import Design
from glr_dask.matrix.layout import WorkingLayout


@dataclass(frozen=True)
class TermGroup:
    """A term as the user wrote it, such as `region`, `bs(age, df=5)` or `price:region`.

    `features` are the columns that it is made from, and `positions` those of its coefficients.
    """

    title: str
    features: tuple[str, ...]
    positions: list[int]


def term_groups(design: Design, layout: WorkingLayout, names: Sequence[str]) -> list[TermGroup]:
    """Every term but the intercept, in order. `names` are those of the model's coefficients."""
    places = {name: position for position, name in enumerate(names)}
    groups: dict[str, TermGroup] = {}
    for term in design.terms:
        title = design.title(term)
        group = groups.setdefault(title, TermGroup(title, design.features_of(term), []))
        group.positions.extend(places[n] for n in cells(design, term, layout)[0] if n in places)
    sparse = (TermGroup(name, (name,), [places[name]]) for name in design.shape.sparse)
    return [*groups.values(), *sparse]


def reference_levels(design: Design, layout: WorkingLayout, names: Sequence[str]) -> dict[str, int]:
    """For each categorical that has a reference level, its position among the layout's levels."""
    known, references = set(names), {}
    for term in (term for term in design.terms if term.categoricals):
        for c in term.categoricals:
            name = design.shape.categoricals[c]
            if name in references:
                continue
            order = design.level_order(name, layout.levels[c])
            has_coefficient = np.array([n in known for n in cells(design, term, layout)[0]])
            grid = has_coefficient.reshape([len(layout.levels[k]) for k in term.categoricals])
            by_level = np.moveaxis(grid, term.categoricals.index(c), 0).reshape(len(order), -1)
            bare = order[~by_level.any(axis=1)]
            if len(bare) == 1:
                references[name] = int(bare[0])
    return references
