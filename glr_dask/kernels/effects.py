"""Loops for columns with millions of levels: their sums, their tables of pairs, and their merging.

A table of pairs is laid out as a CSR array is, but the entries of a row are in no order.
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
    OutCodes,
    OutFloats,
    OutFloats2,
    OutIndices,
    compiled,
)

OutIndices2 = Annotated[np.ndarray, Array("int64", 2, written=True)]

_RUN = 256  # Rows go column by column in runs, so that many levels are fetched from memory at once.


@compiled
def merge_sorted(
    left: Indices, right: Indices, out: OutIndices, left_places: OutCodes, right_places: OutCodes
) -> int:
    """Write the union of two ascending arrays, and each value's place in it. Gives its length."""
    i = j = n = 0
    while i < len(left) and j < len(right):
        a, b = left[i], right[j]
        out[n], left_places[i], right_places[j] = min(a, b), n, n
        i, j, n = i + (a <= b), j + (b <= a), n + 1
    for rest in range(i, len(left)):
        out[n], left_places[rest], n = left[rest], n, n + 1
    for rest in range(j, len(right)):
        out[n], right_places[rest], n = right[rest], n, n + 1
    return n


@compiled
def order_by_code(codes: Codes, free: OutIndices, order: OutIndices) -> None:
    """A stable counting sort. Each level's part of the `order` is `free` from some place on."""
    for row in range(len(codes)):
        code = np.uint32(codes[row])
        order[np.uint64(free[code])] = row
        free[code] += 1


@compiled
def add_rows(out: OutFloats2, places: Codes, rows: Floats2) -> None:
    for i in range(len(places)):
        place = np.uint32(places[i])
        for j in range(np.uint64(rows.shape[1])):
            out[place, j] += rows[i, j]


@compiled
def add_columns(
    out: OutFloats2, codes: Codes, weighted: Floats2, weight: Floats, plain: Floats2
) -> None:
    """Add each row to its level's sums: the `weighted` columns first, and the `plain` ones last."""
    width = np.uint64(out.shape[1])
    first_plain, flat = width - np.uint64(len(plain)), out.reshape(-1)
    starts = np.empty(_RUN, np.uint64)
    # Three columns go together, or rows of one level would each wait for the sum before.
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    n_threes = np.uint64(len(weighted) // 3 * 3)
    for first in range(0, len(codes), _RUN):
        run = slice(first, first + _RUN)
        own, scales = codes[run], weight[run]
        for i in range(len(own)):
            starts[i] = np.uint64(own[i]) * width
        for j in range(np.uint64(0), n_threes, three):
            a, b, c = weighted[j, run], weighted[j + one, run], weighted[j + two, run]
            for i in range(len(own)):
                at, scale = starts[i] + j, scales[i]
                flat[at] += scale * a[i]
                flat[at + one] += scale * b[i]
                flat[at + two] += scale * c[i]
        for j in range(n_threes, np.uint64(len(weighted))):
            column = weighted[j, run]
            for i in range(len(own)):
                flat[starts[i] + j] += scales[i] * column[i]
        for k in range(np.uint64(len(plain))):
            column = plain[k, run]
            for i in range(len(own)):
                flat[starts[i] + first_plain + k] += column[i]


@compiled
def subtract_levels(columns: OutFloats2, codes: Codes, places: Indices, table: Floats2) -> None:
    """From each row's columns, subtract the row of the table at its level's place."""
    width, flat, starts = np.uint64(table.shape[1]), table.reshape(-1), np.empty(_RUN, np.uint64)
    for first in range(0, len(codes), _RUN):
        run = slice(first, first + _RUN)
        own = codes[run]
        for i in range(len(own)):
            starts[i] = np.uint64(places[np.uint32(own[i])]) * width
        for j in range(np.uint64(len(columns))):
            column = columns[j, run]
            for i in range(len(own)):
                column[i] -= flat[starts[i] + j]


@compiled
def count_entries(lengths: OutCodes, row_places: Codes, starts: Codes) -> None:
    for row in range(len(row_places)):
        lengths[np.uint32(row_places[row])] += starts[row + 1] - starts[row]


@compiled
def move_entries(
    free: OutCodes,
    out_columns: OutCodes,
    out_weights: OutFloats,
    row_places: Codes,
    column_places: Codes,
    starts: Codes,
    columns: Codes,
    weights: Floats,
) -> None:
    """Copy a table's entries to a larger one, each row of which is `free` from some entry on."""
    for row in range(len(row_places)):
        place = np.uint32(row_places[row])
        at = np.uint64(free[place])
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            out_columns[at] = column_places[np.uint32(columns[entry])]
            out_weights[at] = weights[entry]
            at += np.uint64(1)
        free[place] = at


@compiled
def join_entries(starts: OutCodes, columns: OutCodes, weights: OutFloats, n_columns: int) -> None:
    """Add up the entries that share a row and a column, in place."""
    latest = np.full(n_columns, -1, np.int32)
    begin = kept = 0
    for row in range(len(starts) - 1):
        first, end = kept, starts[row + 1]
        for entry in range(np.uint64(begin), np.uint64(end)):
            column = np.uint32(columns[entry])
            if latest[column] >= first:
                weights[np.uint32(latest[column])] += weights[entry]
            else:
                at = np.uint64(kept)
                latest[column], columns[at], weights[at] = kept, column, weights[entry]
                kept += 1
        begin, starts[row + 1] = end, kept


@compiled
def peel_singletons(
    counts: OutIndices, partners: OutIndices2, sums: OutFloats2, peeled: OutIndices
) -> int:
    """Take the row of each level that has but one from its other levels, until none is left.

    The levels of all effects are numbered in one run. `partners` holds, for each level and effect,
    the sum of the numbers of its rows' levels: so for a singleton, those of its row. The `peeled`
    levels keep their row in `sums`. Gives their number.
    """
    waiting = np.empty(len(counts), np.int64)
    n_waiting = n_peeled = 0
    for level in range(len(counts)):
        if counts[level] == 1:
            waiting[n_waiting], n_waiting = level, n_waiting + 1
    while n_waiting:
        n_waiting -= 1
        level = waiting[n_waiting]
        if counts[level] != 1:
            continue
        counts[level], peeled[n_peeled], n_peeled = 0, level, n_peeled + 1
        for other in partners[level]:
            if other != level:
                counts[other] -= 1
                for f in range(partners.shape[1]):
                    partners[other, f] -= partners[level, f]
                for j in range(sums.shape[1]):
                    sums[other, j] -= sums[level, j]
                if counts[other] == 1:
                    waiting[n_waiting], n_waiting = other, n_waiting + 1
    return n_peeled
