"""Products of a matrix in compressed rows with two vectors at once, which reads it half as often.

`starts` and `columns` have the matrix's own integer type. Tables are (columns, 2).
"""

from __future__ import annotations

import numpy as np

from glr_dask.kernels.compiling import Floats, Floats2, OutFloats2, compiled, compiled_sums


@compiled_sums
def add_two_products(
    results: OutFloats2, table: Floats2, starts: np.ndarray, columns: np.ndarray, values: np.ndarray
) -> None:
    flat = table.ravel()
    for i in range(len(starts) - 1):
        first = second = 0.0
        for entry in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            place = np.uint64(2 * columns[entry])
            first += values[entry] * flat[place]
            second += values[entry] * flat[place + np.uint64(1)]
        results[0, i] += first
        results[1, i] += second


@compiled
def add_sums_and_squares(
    table: OutFloats2, weight: Floats, starts: np.ndarray, columns: np.ndarray, values: np.ndarray
) -> None:
    flat = table.ravel()
    for i in range(len(weight)):
        for entry in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            place, weighted = np.uint64(2 * columns[entry]), weight[i] * values[entry]
            flat[place] += weighted
            flat[place + np.uint64(1)] += weighted * values[entry]
