"""Refusing text columns that were probably not meant as categories."""

from __future__ import annotations

import re

import numpy as np

from glr_dask.core.block import Block
from glr_dask.design.design import Design
from glr_dask.errors import DataError, listing

MAX_UNNAMED_LEVELS = 5_000
"""The most levels of a text column that is a feature only by default."""

_NUMBER = re.compile(r"\s*[-+−(]?[$€£]?\s*(\d[\d,.'\s]*|[.,]\d+)([eE][-+]?\d+)?\s*[%€)]?\s*")
_LOOKED_AT = 2_000


def check_block(design: Design, block: Block) -> None:
    """Refuse early. A few numerals prove nothing, though, until all the levels are known."""
    for name, column in zip(design.shape.categoricals, block.categories, strict=True):
        if _is_doubtful(design, name) and len(column.levels) > _LOOKED_AT:
            used = column.pruned().levels
            if len(used) > _LOOKED_AT:
                _check(design, name, used)


def check_levels(design: Design, levels: tuple[np.ndarray, ...]) -> None:
    for name, values in zip(design.shape.categoricals, levels, strict=True):
        if _is_doubtful(design, name):
            _check(design, name, values)


def _is_doubtful(design: Design, name: str) -> bool:
    return name in design.inferred or (name in design.encoded and not design.features_given)


def _check(design: Design, name: str, levels: np.ndarray) -> None:
    some = levels[:: 1 + len(levels) // _LOOKED_AT] if name in design.inferred else []
    numerals = [text for text in some if _NUMBER.fullmatch(text)]
    if 2 * len(numerals) > len(some):
        raise DataError(
            f"Column {name!r} holds numbers stored as text, such as {listing(numerals[:3])}. "
            f"Convert it to a numeric type, or pass categorical=[{name!r}] if they are codes."
        )
    if not design.features_given and len(levels) > MAX_UNNAMED_LEVELS:
        raise DataError(
            f"Column {name!r} has over {MAX_UNNAMED_LEVELS:,} levels, the limit for a default "
            "feature, and looks like an identifier. Name the columns to use in features=[...], "
            "with it or without."
        )
