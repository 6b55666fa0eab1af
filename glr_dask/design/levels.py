"""Refusing text columns that were probably not meant as categories."""

from __future__ import annotations

import re

import numpy as np

from glr_dask.design.design import Design
from glr_dask.errors import DataError, listing
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.levels import Levels, same, union

MAX_UNNAMED_LEVELS = 5_000
"""The most levels of a text column that is a feature only by default."""

_NUMBER = re.compile(r"\s*[-+−(]?[$€£]?\s*(\d[\d,.'\s]*|[.,]\d+)([eE][-+]?\d+)?\s*[%€)]?\s*")
_LOOKED_AT = 2_000


class LevelWatch:
    """Refuses as soon as the blocks that one process has read show many levels.

    It only brings forward what `check_levels` would say, so tasks that share it stay pure.
    """

    def __init__(self, design: Design) -> None:
        self.design = design
        names = (name for name in design.shape.categoricals if _is_doubtful(design, name))
        self.seen: dict[str, Levels] = {name: np.empty(0) for name in names}

    def check(self, block: DesignBlock) -> None:
        for name, column in zip(self.design.shape.categoricals, block.categories, strict=True):
            seen = self.seen.get(name)
            if seen is not None and not same(seen, column.levels):
                self.seen[name] = seen = union(seen, column.pruned().levels)
                if len(seen) > MAX_UNNAMED_LEVELS:  # A few numerals would prove nothing.
                    _check(self.design, name, seen)
                    self.seen.pop(name, None)


def check_levels(design: Design, levels: tuple[Levels, ...]) -> None:
    for name, values in zip(design.shape.categoricals, levels, strict=True):
        if _is_doubtful(design, name):
            _check(design, name, values)


def _is_doubtful(design: Design, name: str) -> bool:
    return name in design.inferred or (name in design.encoded and not design.features_given)


def _check(design: Design, name: str, levels: Levels) -> None:
    some = levels[:: 1 + len(levels) // _LOOKED_AT].tolist()
    numerals = list(filter(_NUMBER.fullmatch, map(str, some))) if name in design.inferred else []
    if 2 * len(numerals) > len(some):
        raise DataError(
            f"Column {name!r} holds numbers stored as text, such as {listing(numerals[:3])}. "
            f"Convert it to a numeric type, or pass categorical=[{name!r}] if they are codes. "
            f"From CSV or JSON Lines, I({name}) in a formula reads it as numbers."
        )
    if not design.features_given and len(levels) > MAX_UNNAMED_LEVELS:
        raise DataError(
            f"Column {name!r} has over {MAX_UNNAMED_LEVELS:,} levels, the limit for a default "
            "feature, and looks like an identifier. Name the columns to use in features=[...], "
            "with it or without."
        )
