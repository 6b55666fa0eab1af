"""The design with which a fitted model reads new rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from glr_dask.design.design import Design, Roles, is_array
from glr_dask.design.lookup import role_expression
from glr_dask.errors import DataError
from glr_dask.sources.source import Source, array_names

Value = TypeVar("Value")


def design_for(fitted: Design, source: Source, given: Roles, scoring: bool, owner: str) -> Design:
    """Fill in the roles not `given` from the fit, and check that the source has every column."""
    roles = _roles(fitted.roles, given, scoring)
    design = fitted if source.array_width is None else _by_position(fitted, source, owner)
    expressions, kinds = dict(design.expressions), dict(design.kinds)
    for role in (given.weight, given.offset):
        if role is not None and (expression := role_expression(source, role)):
            expressions[role] = expression
    design = replace(design, roles=roles, kinds=kinds, expressions=expressions, features_given=True)
    if roles.offset is not None and given.offset is None:
        _require_offset(design, roles.offset, source)
    found = {name: source.find(name) for name in design.uses.columns}
    _require_own_columns(found, set(design.features))
    for name in design.uses.numbers:
        source.want_numbers(name)
    for name in design.uses.categories:  # Levels match by value, in whatever type they come.
        kinds[name] = source.kind(found[name], as_category=True)
    return design


def _require_offset(design: Design, offset: str, source: Source) -> None:
    try:
        for name in design.inputs(offset):
            source.find(name)
    except DataError as error:
        raise DataError(
            f"The model was fitted with the offset {offset!r}. {error} Add that column, or pass "
            "offset=0 to predict without it."
        ) from None


def _require_own_columns(found: dict[str, str], features: set[str]) -> None:
    """Of two features that are spelt alike, such as `t` and `T`, one cannot stand for both."""
    for name, column in found.items():
        if column != name and {name, column} <= features:
            raise DataError(
                f"There is no column {name!r} in the data, and {column!r} is another of the "
                "model's features. Add the column."
            )


def _roles(fitted: Roles, given: Roles, scoring: bool) -> Roles:
    if given.offset is None and fitted.offset is not None and is_array(fitted.offset):
        raise DataError("The model was fitted with an array of offsets, so pass offset= here too.")
    roles = Roles(weight=given.weight, offset=given.offset or fitted.offset, keys=fitted.keys)
    if not scoring:
        return roles
    original = fitted.targets if fitted.label is None else (fitted.label,)
    targets = given.targets or original
    if not given.targets and any(map(is_array, original)):
        raise DataError("The model was fitted with an array of targets, so pass y here too.")
    if len(targets) != len(original):
        raise DataError(f"The model has {len(original)} targets, but y has {len(targets)} columns.")
    named = fitted.weight if fitted.weight and not is_array(fitted.weight) else None
    roles = replace(roles, weight=given.weight or named)
    return (
        replace(roles, targets=targets)
        if fitted.label is None
        else replace(roles, label=targets[0])
    )


def _by_position(design: Design, source: Source, owner: str) -> Design:
    """An array has no names, so it must be as wide as the fitted one, or as the features."""
    width, expected = source.array_width, design.array_width or len(design.features)
    if width != expected:
        raise DataError(
            f"X has {width} features, but {owner} is expecting {expected} features as input."
        )
    if design.array_width is not None:
        return design
    if design.formula is not None and design.expressions or design.absorbed:
        raise DataError(
            "Formulas and effects match columns by name, so pass a table, not an array."
        )
    names = dict(zip(design.features, array_names(expected), strict=True))

    def renamed(by_column: Mapping[str, Value]) -> dict[str, Value]:
        return {names.get(name, name): value for name, value in by_column.items()}

    shape = replace(
        design.shape,
        variables=tuple(names.get(name, name) for name in design.shape.variables),
        categoricals=tuple(names[name] for name in design.shape.categoricals),
    )
    return replace(
        design,
        shape=shape,
        features=array_names(expected),
        kinds={},
        expressions={key: each.renamed(names) for key, each in design.expressions.items()},
        fills=renamed(design.fills),
        pooled=renamed(design.pooled),
    )
