"""`center(x)` and `scale(x)`, as in R."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from glr_dask.design.transforms.transform import (
    Transform,
    require_distinct,
    require_number,
    sql_number,
)
from glr_dask.errors import DataError
from glr_dask.summaries.quadrature import Quadrature


@dataclass(frozen=True)
class Center(Transform[Quadrature]):
    """x less its mean."""

    name = "center"
    mean: float | None = None

    def __post_init__(self) -> None:
        require_number("mean", self.mean)

    @property
    def is_frozen(self) -> bool:
        return self.mean is not None

    def summarise(self, x: np.ndarray, counts: np.ndarray | None) -> Quadrature:
        return Quadrature.of(x, counts, 1)

    def frozen(self, summary: Quadrature) -> Self:
        return replace(self, mean=summary.mean)

    def apply(self, x: np.ndarray, out: np.ndarray) -> None:
        out[0] = x - self.mean

    def sql(self, x: str) -> list[str]:
        return [f"{x} - {sql_number(self.mean)}"]


@dataclass(frozen=True)
class Scale(Transform[Quadrature]):
    """x less its mean, over its standard deviation with n - 1."""

    name = "scale"
    mean: float | None = None
    std: float | None = None

    def __post_init__(self) -> None:
        require_number("mean", self.mean)
        require_number("std", self.std)
        if self.std is not None and self.std <= 0:
            raise ValueError(f"std must be above 0, not {self.std!r}.")

    @property
    def is_frozen(self) -> bool:
        return self.mean is not None and self.std is not None

    def summarise(self, x: np.ndarray, counts: np.ndarray | None) -> Quadrature:
        return Quadrature.of(x, counts, 2)

    def frozen(self, summary: Quadrature) -> Self:
        mean = summary.mean if self.mean is None else self.mean
        return replace(self, mean=mean, std=self.std or _deviation(summary))

    def apply(self, x: np.ndarray, out: np.ndarray) -> None:
        out[0] = (x - self.mean) / self.std

    def sql(self, x: str) -> list[str]:
        return [f"({x} - {sql_number(self.mean)}) / {sql_number(self.std)}"]


def _deviation(summary: Quadrature) -> float:
    (_, spreads), n = summary.recurrence(), summary.total_weight
    require_distinct(1 + len(spreads), 2)
    if n <= 1:
        raise DataError(f"the frequency weights add up to {n:g}, but it needs more than one row.")
    return float(spreads[0] * np.sqrt(n / (n - 1)))
