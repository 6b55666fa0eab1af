"""Refusing text columns that were probably not meant as categories."""

from __future__ import annotations

import re

import numpy as np

from glr_dask.design.design import Design
from glr_dask.errors import DataError, listing

MAX_UNNAMED_LEVELS = 5_000
"""The most levels of a text column that is a feature only by default."""

_NUMBER = re.compile(r"\s*[-+−(]?[$€£]?\s*(\d[\d,.'\s]*|[.,]\d+)([eE][-+]?\d+)?\s*[%€)]?\s*")
_LOOKED_AT = 1_000


def check_levels(design: Design, levels: tuple[np.ndarray, ...], complete: bool) -> None:
    """Check the levels seen so far. A few numerals prove nothing until the levels are `complete`."""
    for name, values in zip(design.shape.categoricals, levels, strict=False):
        if name not in design.inferred or not (complete or len(values) > _LOOKED_AT):
            continue
        some = values[:: 1 + len(values) // _LOOKED_AT]
        numerals = [text for text in some if _NUMBER.fullmatch(text)]
        if 2 * len(numerals) > len(some):
            raise DataError(
                f"Column {name!r} holds numbers stored as text, such as {listing(numerals[:3])}. "
                f"Convert it to a numeric type, or pass categorical=[{name!r}] if they are codes."
            )
        if not design.features_given and len(values) > MAX_UNNAMED_LEVELS:
            raise DataError(
                f"Column {name!r} has over {MAX_UNNAMED_LEVELS:,} levels, the limit for a default "
                "feature, and looks like an identifier. Name the columns to use in "
                "features=[...], with it or without."
            )
