"""The errors and warnings that users see."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches


class DataError(ValueError):
    """Something is wrong with the data. The message names the column, the file and the remedy."""


class TooWideError(DataError):
    """The model has more terms than a square matrix of them may have."""


class ChangingRowsError(DataError):
    def __str__(self) -> str:
        return (
            "The data gave other rows in one pass than in another, as an unseeded sample or a "
            "shuffle does in a Dask collection. Fit with persist=True, call .persist() on it, or "
            "write it to Parquet first."
        )


class TooManyError(DataError):
    """The folds or groups together need more memory than the limit."""


class OverlapError(FileExistsError, ValueError):
    """An output would be written over, or among, the input."""


class ClusterError(OSError):
    """The Dask cluster cannot do the work: it does not answer, or lacks this glr_dask."""


class CollinearityWarning(UserWarning):
    """Some terms depend linearly on earlier ones, and were given the coefficient 0."""


class SeparationWarning(UserWarning):
    """Some coefficients have no finite best value."""


class PrecisionWarning(UserWarning):
    """A fit is ill-conditioned, and its rows are not at hand to refine it."""


class DroppedRowsWarning(UserWarning):
    """Missing values cost a fit most of its rows, or cost one target the rows of another."""


class WeakInstrumentsWarning(UserWarning):
    """The instruments explain so little of an endogenous term that its tests are unreliable."""


class SkippedGroupsWarning(UserWarning):
    """Some groups could not be fitted, and predict NaN."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """The first few names, quoted, for a message."""
    everything = list(names)
    shown = ", ".join(repr(name) for name in everything[:most])
    return shown if len(everything) <= most else f"{shown} and {len(everything) - most:,} more"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists some."""
    candidates = list(known)
    nearest = get_close_matches(name, candidates[:10_000], n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {listing(candidates)}."


def require_choice(parameter: str, value: object, choices: Iterable[object]) -> None:
    """Raise a ValueError unless a parameter has one of its allowed values."""
    allowed = list(choices)
    if value not in allowed:
        raise ValueError(f"{parameter} must be one of {listing(allowed)}, not {value!r}.")
