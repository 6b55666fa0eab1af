"""Loops that turn values into codes and into the columns of splines."""

from __future__ import annotations

from typing import Annotated

import numpy as np

from glr_dask.kernels.compiling import (
    Array,
    Bytes,
    Codes,
    Floats,
    Indices,
    OutFloats2,
    OutIndices,
    compiled,
)

OutMarks = Annotated[np.ndarray, Array("boolean", 1, written=True)]
Floats3 = Annotated[np.ndarray, Array("float64", 3)]


@compiled
def mark_used(codes: Codes, used: OutMarks) -> int:
    """Mark the levels that some row has, and count them. It stops once all are marked."""
    count = 0
    for code in codes:
        if code >= 0 and not used[code]:
            used[code] = True
            count += 1
            if count == len(used):
                break
    return count


@compiled
def search_texts(
    ends: Indices, data: Bytes, level_ends: Indices, level_data: Bytes, out: OutIndices
) -> None:
    """Each text's position among the levels, or else ~p if it would come before position p.

    Both are sorted, and laid out as in Arrow. Each search starts where the last one ended, in
    steps that double, so its cost follows the number of texts rather than of levels.
    """
    low = 0
    for i in range(len(out)):
        start, length = ends[i], ends[i + 1] - ends[i]
        high, step, found = len(level_ends) - 1, 0, False
        while low < high and not found:
            probe = low + min(step, (high - low) // 2)
            level_start = level_ends[probe]
            level_length = level_ends[probe + 1] - level_start
            order = length - level_length
            for k in range(min(length, level_length)):
                if data[start + k] != level_data[level_start + k]:
                    order = 1 if data[start + k] > level_data[level_start + k] else -1
                    break
            if order > 0:
                low, step = probe + 1, 2 * step + 1
            elif order < 0:
                high = probe
            else:
                low, found = probe, True
        out[i] = low if found else ~low


@compiled
def leading_bytes(ends: Indices, data: Bytes, skip: int, out: OutIndices) -> None:
    """The eight bytes of each text after the first `skip`, as a number that sorts as they do."""
    for i in range(len(out)):
        key = 0
        for k in range(ends[i] + skip, ends[i] + skip + 8):
            key = key << 8 | (int(data[k]) if k < ends[i + 1] else 0)
        out[i] = key ^ (-1 << 63)


@compiled
def evaluate_pieces(
    x: Floats, breaks: Floats, first: Indices, coefficients: Floats3, out: OutFloats2
) -> None:
    """Piecewise polynomials, of which only a few neighbours are not 0 on any one piece.

    On piece p, `out[first[p] + j]` has `coefficients[p, j]`, highest power first, in the distance
    from the break before it. The first piece is measured from the break after it.
    """
    _, n_active, n_powers = coefficients.shape
    pieces, distances, values = np.empty(1024, np.int64), np.empty(1024), np.empty(1024)
    for start in range(0, len(x), 1024):  # Each inner loop runs over a tile, as vectors.
        tile = x[start : start + 1024]
        pieces[:] = 0
        for edge in breaks:
            for i in range(len(tile)):
                pieces[i] += tile[i] >= edge
        for i in range(len(tile)):
            distances[i] = tile[i] - breaks[np.uint64(max(pieces[i] - 1, 0))]
        for j in range(len(out)):
            column = out[j, start:]
            for i in range(len(tile)):
                column[i] = 0.0
        for j in range(n_active):
            values[:] = 0.0
            for power in range(n_powers):
                table = coefficients[:, j, power].copy()
                for i in range(len(tile)):
                    values[i] = values[i] * distances[i] + table[np.uint64(pieces[i])]
            for i in range(len(tile)):
                out[np.uint64(first[np.uint64(pieces[i])] + j), np.uint64(start + i)] = values[i]
