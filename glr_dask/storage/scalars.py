"""The single values that JSON lacks, such as dates, and the text that stands for each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Scalar:
    name: str
    kind: type
    write: Callable[[Any], str]
    read: Callable[[str], object]


def _write_instant(instant: datetime) -> str:
    """ISO 8601, and the name of the time zone if it has one."""
    zone = getattr(instant.tzinfo, "key", None) or getattr(instant.tzinfo, "zone", "")
    return f"{instant.isoformat()} {zone}".strip()


def _read_instant(text: str) -> pd.Timestamp:
    instant, _, zone = text.partition(" ")
    return pd.Timestamp(instant).tz_convert(zone) if zone else pd.Timestamp(instant)


def _write_duration(duration: timedelta | np.timedelta64) -> str:
    return pd.Timedelta(duration).isoformat()


_SCALARS = (
    Scalar("date", date, date.isoformat, date.fromisoformat),
    Scalar("time", time, time.isoformat, time.fromisoformat),
    Scalar("datetime", datetime, _write_instant, lambda t: _read_instant(t).to_pydatetime()),
    Scalar("timestamp", pd.Timestamp, _write_instant, _read_instant),
    Scalar("datetime64", np.datetime64, str, np.datetime64),
    Scalar("duration", timedelta, _write_duration, lambda t: pd.Timedelta(t).to_pytimedelta()),
    Scalar("timedelta", pd.Timedelta, _write_duration, pd.Timedelta),
    Scalar("timedelta64", np.timedelta64, _write_duration, lambda t: pd.Timedelta(t).to_numpy()),
    Scalar(
        "period",
        pd.Period,
        lambda period: f"{period.start_time.isoformat()} {period.freqstr}",
        lambda text: pd.Period(*text.split()),
    ),
    Scalar("decimal", Decimal, str, Decimal),
    Scalar("uuid", UUID, str, UUID),
    Scalar("bytes", bytes, bytes.hex, bytes.fromhex),
)
SCALAR_BY_NAME = {scalar.name: scalar for scalar in _SCALARS}
SCALAR_BY_CLASS = {scalar.kind: scalar for scalar in _SCALARS}
