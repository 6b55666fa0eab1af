"""The levels of all rows, once the first pass has found those of each fold or group."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from glr_dask.design.encoding import Encoder, Tally
from glr_dask.execution.passes import check_cluster, reduce
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.method import Method, Summary
from glr_dask.matrix.layout import WorkingLayout
from glr_dask.matrix.levels import union
from glr_dask.matrix.working import with_final_codes
from glr_dask.sources.source import RawChunk
from glr_dask.summaries.group_moments import SharingLevels
from glr_dask.summaries.moments import MAX_WIDTH
from glr_dask.summaries.questions import Key

_GLANCE_BYTES, _GLANCE_ROWS = 8 << 20, 16_384


def is_surely_wide(dataset: Dataset) -> bool:
    """Whether a large input's first rows already have too many levels for a square matrix.

    A glance costs far less than starting a pass that must be given up.
    """
    design, files = dataset.design, dataset.source.provenance()
    if not design.shape.factors or files is None or files.n_bytes < _GLANCE_BYTES:
        return False
    plan = dataset.source.plan(replace(design.request(), batch_rows=_GLANCE_ROWS))
    check_cluster(plan)
    first = replace(plan, parts=plan.parts[:1])
    return (reduce(first, partial(_first_width, dataset.encoder), "glance") or 0) > MAX_WIDTH


def _first_width(encoder: Encoder, chunks: Iterable[RawChunk]) -> int:
    for chunk in chunks:
        levels = tuple(column.pruned().levels for column in encoder(chunk).block.categories)
        return WorkingLayout(encoder.design.shape, levels, np.empty(0)).width
    return 0


def with_all_levels(method: Method[Summary], summaries: Mapping[Key, Summary]) -> WorkingLayout:
    """The layout of [X, y] with the levels and classes of all folds or groups."""
    first = method.moments(next(iter(summaries.values()))).moments.layout
    if not first.levels or isinstance(summaries, SharingLevels):
        return first
    found = [method.moments(summary).moments.layout.levels for summary in summaries.values()]
    while len(found) > 1:  # In pairs, or the time would grow with the square of their number.
        merged = [tuple(map(union, a, b)) for a, b in zip(found[::2], found[1::2], strict=False)]
        found = merged + found[2 * len(merged) :]
    return replace(first, levels=found[0])


def encode_once(dataset: Dataset, layout: WorkingLayout) -> None:
    """From now on, levels are codes among those of all rows."""
    dataset.recode(partial(with_final_codes, layout.levels))
    # A task's summary is as long as the model is wide, which should not outweigh its rows.
    fair = 2 * (dataset.tally or Tally()).n_rows // layout.width
    dataset.limit_summaries(1 << max(fair.bit_length() - 1, 1))
