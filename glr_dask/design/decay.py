"""Weights that halve with the age of a row."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real

import numpy as np

from glr_dask.design.design import Design
from glr_dask.sources.columns import Kind
from glr_dask.stored import stored

MAX_HALVINGS = 400
"""Still older rows keep a weight of about 1e-120, whose sums and squares float64 can hold."""

_DURATION = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]+?)s?\s*")
_DAYS = {
    **dict.fromkeys(("w", "week"), 7.0),
    **dict.fromkeys(("d", "day"), 1.0),
    **dict.fromkeys(("h", "hour"), 1 / 24),
    **dict.fromkeys(("min", "minute"), 1 / 1440),
    **dict.fromkeys(("s", "second"), 1 / 86_400),
    **dict.fromkeys(("y", "year"), 365.25),
}
_ADVICE = 'half_life must be a column and a positive duration, such as ("date", "14d")'


@stored("decay")
@dataclass(frozen=True)
class Decay:
    """`half_life` is in the unit of the time column, which for dates is days.

    A row of the time `newest` keeps its weight. Until a pass has found that time, all rows do.
    """

    half_life: float
    newest: float | None = None

    def factors(self, times: np.ndarray) -> np.ndarray:
        assert self.newest is not None
        return np.exp2(np.maximum((times - self.newest) / self.half_life, -MAX_HALVINGS))


@dataclass(frozen=True)
class HalfLife:
    """The user's setting. A `length` that `has_unit` is in days."""

    column: str
    length: float
    has_unit: bool

    @staticmethod
    def of(setting: object) -> HalfLife:
        if not (isinstance(setting, tuple | list) and len(setting) == 2):
            raise ValueError(f"{_ADVICE}, not {setting!r}.")
        column, length = setting
        has_unit = isinstance(length, timedelta | np.timedelta64) or not isinstance(length, Real)
        length = _days(length) if has_unit else float(length)
        if not (isinstance(column, str) and 0 < length < np.inf):
            raise ValueError(f"{_ADVICE}, not {setting!r}. The units are s, min, h, d, w and y.")
        return HalfLife(column, length, has_unit)

    def decay(self, design: Design) -> Decay:
        if self.has_unit and design.kinds.get(design.roles.time or "") == Kind.NUMBER:
            raise ValueError(
                f"half_life has a duration, but column {self.column!r} holds numbers, not dates. "
                "Name a column of dates, or give the half-life as a number in the column's unit."
            )
        return Decay(self.length)


def _days(duration: object) -> float:
    if isinstance(duration, timedelta | np.timedelta64):
        return float(np.timedelta64(duration) / np.timedelta64(1, "D"))
    match = _DURATION.fullmatch(duration.lower()) if isinstance(duration, str) else None
    return float(match[1]) * _DAYS.get(match[2], np.nan) if match else np.nan
