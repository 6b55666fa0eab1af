"""The design with which a fitted model reads new rows."""

from __future__ import annotations

from dataclasses import replace

from glr_dask.design.design import Design, Roles, is_array
from glr_dask.errors import DataError
from glr_dask.sources.columns import Kind
from glr_dask.sources.source import Source, array_names


def design_for(fitted: Design, source: Source, given: Roles, scoring: bool, owner: str) -> Design:
    """Fill in the roles not `given` from the fit, and check that the source has every column."""
    roles = _roles(fitted.roles, given, scoring)
    design = fitted if source.array_width is None else _by_position(fitted, source, owner)
    kinds = dict(design.kinds)
    design = design.for_new_rows(roles, kinds)
    request = design.request()
    named = request.columns[: len(request.columns) - len(design.shape.sparse)]
    _require_own_columns({name: source.find(name) for name in named}, set(design.features))
    for name in request.categories:  # Levels match by value, in whatever type they come.
        kinds[name] = source.kind(source.find(name), as_category=True)
    for name in roles.numbers:
        kinds.setdefault(name, Kind.NUMBER)
    return design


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
    roles = Roles(offset=given.offset or fitted.offset, keys=fitted.keys)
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
    if design.expressions:
        raise DataError("A formula's columns are matched by name, so pass a table, not an array.")
    names = dict(zip(design.features, array_names(expected), strict=True))
    shape = replace(
        design.shape,
        variables=tuple(map(names.__getitem__, design.shape.variables)),
        categoricals=tuple(map(names.__getitem__, design.shape.categoricals)),
    )
    return replace(design, shape=shape, kinds={})
