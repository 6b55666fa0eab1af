"""`poly(x, degree)`: R's orthogonal polynomials, each with a sum of squares of 1."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from glr_dask.design.transforms.transform import (
    Transform,
    require_distinct,
    require_numbers,
    require_whole,
    sql_number,
)
from glr_dask.summaries.quadrature import Quadrature

_MAX_DEGREE = 20


@dataclass(frozen=True)
class Polynomial(Transform[Quadrature]):
    """p[0] = 1 / b[0], and b[k+1] p[k+1] = (x - a[k]) p[k] - b[k] p[k-1]. p[0] is left out."""

    name = "poly"
    degree: int = 1
    a: Sequence[float] = ()
    b: Sequence[float] = ()

    def __post_init__(self) -> None:
        require_whole("degree", self.degree, 1, _MAX_DEGREE)
        require_numbers("a", self.a, increasing=False)
        require_numbers("b", self.b, increasing=False)
        if (len(self.a), len(self.b)) not in ((0, 0), (self.degree, self.degree + 1)):
            raise ValueError("give only the column and the degree, as in poly(x, 3).")

    @property
    def width(self) -> int:
        return self.degree

    @property
    def is_frozen(self) -> bool:
        return bool(self.a)

    def summarise(self, x: np.ndarray, counts: np.ndarray | None) -> Quadrature:
        return Quadrature.of(x, counts, self.degree + 1)

    def frozen(self, summary: Quadrature) -> Self:
        a, b = summary.recurrence()
        require_distinct(len(a), self.degree + 1)
        first = summary.total_weight**0.5
        return replace(self, a=(summary.origin + a[:-1]).tolist(), b=[first, *b.tolist()])

    def apply(self, x: np.ndarray, out: np.ndarray) -> None:
        before, last = 0.0, 1 / self.b[0]
        for k in range(self.degree):
            out[k] = ((x - self.a[k]) * last - self.b[k] * before) / self.b[k + 1]
            before, last = last, out[k]

    def sql(self, x: str) -> list[str]:
        """Each as a product over its roots, since the recurrence's text would double each time."""
        columns = []
        for k in range(1, self.degree + 1):
            jacobi = np.diag(np.subtract(self.a[:k], self.a[0])) + np.diag(self.b[1:k], -1)
            factors = [
                f"(({x} - {sql_number(self.a[0])} - {sql_number(root)}) / {sql_number(spread)})"
                for root, spread in zip(np.linalg.eigvalsh(jacobi), self.b[1:], strict=False)
            ]
            columns.append(" * ".join([sql_number(1 / self.b[0]), *factors]))
        return columns
