"""What every transform provides, and the checks of arguments that they share."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from glr_dask.errors import DataError

Summary = TypeVar("Summary")

TRANSFORMS: dict[str, type[Transform[Any]]] = {}
"""Each subclass of `Transform` that has a name."""


@dataclass(frozen=True)
class Transform(Generic[Summary]):
    """A function that a formula calls as `name(x, ...)`. Its fields are the other arguments.

    A field that is left empty is learnt: `summarise` sees each block, the summaries are added, and
    `frozen` fills the field in. The call is then written out with all its constants, and that
    text is what a model stores. Check the arguments in `__post_init__`, with a `ValueError`.
    """

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls):
            TRANSFORMS[cls.name] = cls

    @property
    def width(self) -> int:
        """How many columns it makes. This must be known before any row is read."""
        return 1

    @property
    def is_frozen(self) -> bool:
        """Whether it has all its constants."""
        return True

    def summarise(self, x: np.ndarray, counts: np.ndarray | None) -> Summary:
        """A `stored` value with `+`. `counts` says how many rows each value stands for."""
        raise NotImplementedError

    def frozen(self, summary: Summary) -> Self:
        """With all its constants. A `DataError` if the rows cannot give them."""
        raise NotImplementedError

    def apply(self, x: np.ndarray, out: np.ndarray) -> None:
        """Write its columns into `out`, of shape (width, rows)."""
        raise NotImplementedError

    def sql(self, x: str) -> list[str]:
        """Each column as plain SQL over the number `x`. NULL gives NULL."""
        raise NotImplementedError


def sql_number(value: float | None) -> str:
    assert value is not None
    return f"({float(value)!r})"


def require_distinct(found: int, needed: int) -> None:
    if found < needed:
        raise DataError(
            f"it needs {needed} distinct values, but the rows have too few: {found}. Ask for "
            "less, or use the column as it is or as categories."
        )


def require_whole(name: str, value: object, least: int, most: int) -> None:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}, not {value!r}.")


def require_number(name: str, value: object) -> None:
    """None passes: it is yet to be learnt."""
    if value is not None and not _is_number(value):
        raise ValueError(f"{name} must be a finite number, not {value!r}.")


def require_numbers(name: str, values: object, increasing: bool = True) -> None:
    """None passes: they are yet to be learnt."""
    if values is None:
        return
    if not isinstance(values, list | tuple) or not all(map(_is_number, values)):
        raise ValueError(f"{name} must be a list of finite numbers, not {values!r}.")
    if increasing and any(float(a) >= float(b) for a, b in pairwise(values)):
        raise ValueError(f"{name} must be in increasing order, with no repeats, not {values!r}.")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e308
