"""Merging the neighbours in a ranking."""

from __future__ import annotations

from glr_dask.kernels.compiling import Floats, Indices, OutFloats2, OutIndices, compiled


@compiled
def merge_neighbours(
    order: Indices,
    segments: Indices,
    values: Floats,
    weights: Floats,
    amounts: Floats,
    limits: Floats,
    merged_segments: OutIndices,
    merged: OutFloats2,
) -> int:
    """Take the points in `order`, and write rows of values, weights and amounts. Gives their count.

    A point joins the last one of its segment if their values are equal, or if together they weigh
    no more than the segment's limit. The value is then their weighted mean.
    """
    last = -1
    for i in order:
        segment, value, weight = segments[i], values[i], weights[i]
        if last >= 0 and merged_segments[last] == segment:
            both = merged[1, last] + weight
            if value == merged[0, last] or both <= limits[segment]:
                merged[0, last] += (value - merged[0, last]) * (weight / both)
                merged[1, last] = both
                merged[2, last] += amounts[i]
                continue
        last += 1
        merged_segments[last] = segment
        merged[0, last], merged[1, last], merged[2, last] = value, weight, amounts[i]
    return last + 1
