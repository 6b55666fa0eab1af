"""Loops over rows that are sorted by group, and over a small matrix for each group.

Run r holds the rows from `starts[r]` to `starts[r + 1]`, which belong to the group `groups[r]`.
"""

from __future__ import annotations

from typing import Annotated

import numpy as np

from glr_dask.kernels.compiling import (
    Array,
    Codes,
    Floats,
    Floats2,
    Indices,
    OutFloats,
    OutFloats2,
    compiled,
    compiled_sums,
)

Floats3 = Annotated[np.ndarray, Array("float64", 3)]
OutFloats3 = Annotated[np.ndarray, Array("float64", 3, written=True)]

_TILE_ROWS = 256


@compiled
def subtract_centres(
    result: OutFloats2,
    values: Floats2,
    first: int,
    centres: Floats2,
    groups: Codes,
    starts: Indices,
) -> None:
    """The runs count their rows from the column `first` of `values`."""
    for j in range(len(result)):
        source, target = values[j, first:], result[j]
        for r in range(len(groups)):
            centre = centres[groups[r], j]
            for i in range(np.uint64(starts[r]), np.uint64(starts[r + 1])):
                target[i] = source[i] - centre


@compiled_sums
def add_predictors(
    eta: OutFloats, columns: Floats2, coefficients: Floats2, groups: Codes, starts: Indices
) -> None:
    for j in range(len(columns)):
        column = columns[j]
        for r in range(len(groups)):
            coefficient = coefficients[groups[r], j]
            for i in range(np.uint64(starts[r]), np.uint64(starts[r + 1])):
                eta[i] += coefficient * column[i]


@compiled_sums
def add_sums(
    sums: OutFloats2, columns: Floats2, weight: Floats, groups: Codes, starts: Indices
) -> None:
    for j in range(len(columns)):
        column = columns[j]
        for r in range(len(groups)):
            total = 0.0
            for i in range(np.uint64(starts[r]), np.uint64(starts[r + 1])):
                total += weight[i] * column[i]
            sums[groups[r], j] += total


@compiled_sums
def add_squares(
    triangles: OutFloats2, columns: Floats2, weight: Floats, groups: Codes, starts: Indices
) -> None:
    """Add the upper half of U'WU, row by row. Four products at a time share their loads."""
    width, scaled = len(columns), np.empty(_TILE_ROWS)
    for r in range(len(groups)):
        triangle = triangles[groups[r]]
        for first in range(starts[r], starts[r + 1], _TILE_ROWS):
            count, at = np.uint64(min(_TILE_ROWS, starts[r + 1] - first)), np.uint64(first)
            place = 0
            for j in range(width):
                for i in range(count):
                    scaled[i] = weight[at + i] * columns[j, at + i]
                k = j
                while k + 4 <= width:
                    a = b = c = d = 0.0
                    for i in range(count):
                        a += scaled[i] * columns[k, at + i]
                        b += scaled[i] * columns[k + 1, at + i]
                        c += scaled[i] * columns[k + 2, at + i]
                        d += scaled[i] * columns[k + 3, at + i]
                    triangle[place] += a
                    triangle[place + 1] += b
                    triangle[place + 2] += c
                    triangle[place + 3] += d
                    place, k = place + 4, k + 4
                for rest in range(k, width):
                    a = 0.0
                    for i in range(count):
                        a += scaled[i] * columns[rest, at + i]
                    triangle[place] += a
                    place += 1


@compiled
def invert_roots(roots: OutFloats3, matrices: Floats3) -> None:
    """For each matrix G, the triangular R with G⁻¹ = RR'. It holds NaN if G is not definite.

    NumPy's batched Cholesky method would fail for all because of one. `roots` start as zeros.
    """
    size = matrices.shape[1]
    overlaps = np.empty(size)
    for g in range(len(matrices)):
        matrix, root = matrices[g], roots[g]
        for j in range(size):  # Orthonormalise column j against those before it.
            left = matrix[j, j]
            for k in range(j):
                overlap = 0.0
                for i in range(k + 1):
                    overlap += root[i, k] * matrix[j, i]
                overlaps[k] = overlap
                left -= overlap * overlap
            root[j, j] = 1 / np.sqrt(left) if left > 0 else np.nan
            for i in range(j):
                explained = 0.0
                for k in range(i, j):
                    explained += root[i, k] * overlaps[k]
                root[i, j] = -explained * root[j, j]
