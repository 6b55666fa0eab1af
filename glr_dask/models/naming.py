"""The names by which people know a model's targets, terms and levels."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from glr_dask.design.grouping import TermGroup, reference_levels, term_groups
from glr_dask.errors import suggestion
from glr_dask.matrix.levels import label
from glr_dask.models.model import Model

Names = str | Sequence[str] | None


def target_names(model: Model) -> list[str]:
    roles = model.design.roles
    return [name.replace("<y>", "y") for name in roles.targets or [roles.label or ""]]


def output_names(model: Model) -> tuple[str, list[Any]] | None:
    """What the rows of the coefficients stand for, if there is more than the one."""
    if model.classes is not None and len(model.classes) > 2:
        return "class", model.classes.tolist()
    if isinstance(quantiles := model.family.parameters.get("quantile"), tuple):
        return "quantile", list(quantiles)
    return ("target", target_names(model)) if model.design.several_targets else None


def reference_names(model: Model) -> dict[str, str]:
    """The reference level of each categorical that has one."""
    levels = dict(zip(model.layout.shape.categoricals, model.layout.levels, strict=True))
    references = reference_levels(model.design, model.layout, model.terms)
    return {name: label(levels[name][[at]].tolist()[0]) for name, at in references.items()}


class TermIndex:
    """From what a user calls some coefficients to their positions in `model.terms`."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @cached_property
    def groups(self) -> list[TermGroup]:
        return term_groups(self.model.design, self.model.layout, self.model.terms)

    @cached_property
    def by_term(self) -> dict[str, list[int]]:
        """Each coefficient, and each term of the formula, such as a categorical or a spline."""
        single = {name: [position] for position, name in enumerate(self.model.terms)}
        return {group.title: group.positions for group in self.groups} | single

    @cached_property
    def by_feature(self) -> dict[str, list[int]]:
        """All the coefficients that use each column."""
        found: dict[str, list[int]] = {}
        for group in self.groups:
            for feature in group.features:
                found.setdefault(feature, []).extend(group.positions)
        return found


class Spellings:
    """Finds a name as a formula may spell it too: with other spaces, or as `C(zip)` for `zip`."""

    def __init__(self, exact: Mapping[str, Sequence[int]]) -> None:
        self.exact = exact

    @cached_property
    def _loose(self) -> dict[str, Sequence[int]]:
        return {_loosened(name): positions for name, positions in self.exact.items()}

    def find(self, name: str) -> Sequence[int] | None:
        return self.exact[name] if name in self.exact else self._loose.get(_loosened(name))


def _loosened(name: str) -> str:
    return re.sub(r"\bC\((\w+)\)", r"\1", "".join(name.split()))


def selected(model: Model, terms: Names) -> list[int]:
    """The positions, in order, of the coefficients of some features or terms; by default all."""
    if terms is None:
        return list(range(len(model.terms)))
    index = TermIndex(model)
    known = Spellings(index.by_term | index.by_feature)
    chosen: set[int] = set()
    for name in [terms] if isinstance(terms, str) else map(str, terms):
        if (positions := known.find(name)) is None:
            advice = suggestion(name, known.exact)
            raise ValueError(f"terms names {name!r}, which is no feature or term. {advice}")
        chosen.update(positions)
    return sorted(chosen)
