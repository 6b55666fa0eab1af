"""Gathering and scattering by level: the products of indicator columns that are never built.

Codes are cast to unsigned before they index, which spares a test for negative ones.
"""

from __future__ import annotations

import numpy as np

from glr_dask.kernels.compiling import (
    Codes,
    Codes2,
    Floats,
    Floats2,
    Indices,
    OutFloats,
    OutFloats2,
    compiled,
)

_TILE_ROWS = 512


@compiled
def add_gathered(result: OutFloats, table: Floats, codes: Codes, values: Floats) -> None:
    """Add `table[codes] * values`. Empty `values` stand for ones."""
    if len(values):
        for i in range(len(codes)):
            result[i] += table[np.uint32(codes[i])] * values[i]
    else:
        for i in range(len(codes)):
            result[i] += table[np.uint32(codes[i])]


@compiled
def add_scattered(table: OutFloats, codes: Codes, values: Floats) -> None:
    for i in range(len(codes)):
        table[np.uint32(codes[i])] += values[i]


@compiled
def add_level_products(
    cross: OutFloats2,
    pairs: OutFloats,
    dense: Floats2,
    weight: Floats,
    columns: Codes2,
    slots: Indices,
    widths: Indices,
    cross_starts: Indices,
    pair_starts: Indices,
) -> None:
    """Add the blocks of U'WU that involve levels.

    A slot is one monomial of one factor. `columns` holds each row's column among the factor's
    `widths`, and `slots` the row of `dense` that has the monomial. `cross` gets the products with
    the dense columns. `pairs` gets a flat table for every two slots whose start is not negative.
    """
    n_slots, n_rows = columns.shape
    n_dense = np.uint64(len(dense))
    by_row, scaled = np.empty((_TILE_ROWS, len(dense))), np.empty(_TILE_ROWS)
    for first in range(0, n_rows, _TILE_ROWS):
        last = min(first + _TILE_ROWS, n_rows)
        count, weights = last - first, weight[first:last]
        for j in range(n_dense):
            column = dense[j, first:last]
            for i in range(count):
                by_row[i, j] = column[i]
        for s in range(n_slots):
            own, values = columns[s, first:last], dense[slots[s], first:last]
            sums = cross[cross_starts[s] :]
            for i in range(count):
                scale = scaled[i] = weights[i] * values[i]
                level = np.uint32(own[i])
                for j in range(n_dense):
                    sums[level, j] += scale * by_row[i, j]
            for t in range(s + 1, n_slots):
                if pair_starts[s * n_slots + t] >= 0:
                    table, width = pairs[pair_starts[s * n_slots + t] :], widths[t]
                    other, others = columns[t, first:last], dense[slots[t], first:last]
                    for i in range(count):
                        table[np.uint64(own[i] * width + other[i])] += scaled[i] * others[i]
