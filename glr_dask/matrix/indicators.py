"""The blocks of U'WU that involve levels, summed by code and never through dummy columns."""

from __future__ import annotations

from itertools import combinations
from math import prod
from typing import Any

import numpy as np
import scipy.sparse as sp

_FEW_CELLS = 4  # Up to here, BLAS on indicators beats a sparse product and its transposition.
_ROWS_A_CELL = 16  # Joining factors pays only while their joint cells are well filled.


def multiplied(left: Any, right: Any) -> Any:
    """A product in which None stands for 1."""
    if left is None or right is None:
        return right if left is None else left
    return left * right


def sum_by_code(codes: np.ndarray, size: int, weight: np.ndarray | None) -> Any:
    """The matrix (size, rows) that adds up the weighted rows of each code."""
    weight = np.ones(len(codes)) if weight is None else weight
    if size <= _FEW_CELLS:
        return (codes == np.arange(size)[:, None]) * weight
    return sp.csc_array((weight, codes, np.arange(len(codes) + 1)), shape=(size, len(codes)))


class Indicators:
    """One factor's columns: each row's cell, and the values of the monomials that multiply it."""

    def __init__(self, cells: np.ndarray, size: int, dense: np.ndarray, columns: list[int]) -> None:
        self.cells, self.size = cells, size
        self.values = [dense[column] if column else None for column in columns]

    def cross(
        self, by_row: np.ndarray, sparse: sp.csr_array | None, weight: np.ndarray | None
    ) -> np.ndarray:
        sums = []
        for values in self.values:
            gather = sum_by_code(self.cells, self.size, multiplied(weight, values))
            # For a matrix product BLAS first copies `by_row`, which two vector products avoid.
            parts = [
                np.array([row @ by_row for row in gather]) if self.size < 3 else gather @ by_row
            ]
            if sparse is not None:
                parts.append((sp.csr_array(gather) @ sparse).toarray())
            sums.append(np.hstack(parts))
        return np.stack(sums, axis=1)

    def table(self, other: Indicators, weight: np.ndarray | None) -> np.ndarray:
        joint = self.cells * other.size
        joint += other.cells
        sums = [
            np.bincount(joint, multiplied(multiplied(weight, left), right), self.size * other.size)
            for left in self.values
            for right in other.values
        ]
        table = np.array(sums, float).reshape(len(self.values), -1, self.size, other.size)
        return table.transpose(2, 0, 3, 1)


def factor_blocks(
    factors: list[Indicators],
    dense: np.ndarray,
    sparse: sp.csr_array | None,
    weight: np.ndarray | None,
) -> tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...]]:
    """A `Gram`'s `cross` and `pairs`."""
    many_cells = any(factor.size > _FEW_CELLS for factor in factors)
    by_row = np.ascontiguousarray(dense.T) if many_cells else dense.T
    cross, tables = _small_factors_at_once(factors if sparse is None else [], by_row, weight)
    return (
        tuple(cross[f] if f in cross else f.cross(by_row, sparse, weight) for f in factors),
        tuple(
            tables[f, g] if (f, g) in tables else f.table(g, weight)
            for f, g in combinations(factors, 2)
        ),
    )


def _small_factors_at_once(
    factors: list[Indicators], by_row: np.ndarray, weight: np.ndarray | None
) -> tuple[dict[Any, np.ndarray], dict[Any, np.ndarray]]:
    """One sum by the joint cell of several small factors has all their blocks as its margins."""
    small: list[Indicators] = []
    for factor in sorted(factors, key=lambda factor: factor.size):
        cells = prod(member.size for member in small) * factor.size
        if len(factor.values) == 1 and factor.size > 1 and cells <= len(by_row) // _ROWS_A_CELL:
            small.append(factor)
    if len(small) < 2:
        return {}, {}
    small.sort(key=factors.index)
    joint, grid = small[0].cells, [factor.size for factor in small]
    for factor in small[1:]:
        joint = joint * factor.size + factor.cells
    sums = (sum_by_code(joint, prod(grid), weight) @ by_row).reshape(*grid, -1)
    axes = list(range(len(small)))
    cross = {f: np.einsum(sums, [*axes, ...], [i, ...])[:, None] for i, f in enumerate(small)}
    tables = {
        (f, g): np.einsum(sums[..., 0], axes, [i, j])[:, None, :, None]
        for (i, f), (j, g) in combinations(enumerate(small), 2)
    }
    return cross, tables
