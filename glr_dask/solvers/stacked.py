"""Least squares for very many groups at once."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from glr_dask.matrix.layout import WorkingLayout, WorkingShape
from glr_dask.solvers.rank import rounding_noise
from glr_dask.solvers.refinement import relative_errors
from glr_dask.summaries.group_moments import GroupMoments, _slices


def solve_stack(stack: GroupMoments, shape: WorkingShape) -> Iterator[tuple[np.ndarray, ...]]:
    """Least squares of the last variable on all columns of `shape`, for the easy groups.

    Yields their positions, working weights, coefficients and standard errors at dispersion 1,
    and residual sums of squares. Groups that are near singular, or need refinement, are left.
    """
    whole = WorkingLayout(stack.shape, (), stack.centres[0])
    layout, target = whole.narrowed(shape), len(stack.shape.variables)
    columns, size = layout.columns_in(whole), shape.n_dense
    for part in _slices(len(stack.keys), size**2):
        squares, centres, n_rows = stack.squares(part), stack.centres[part], stack.n_rows[part]
        gram, right = squares[:, columns[:, None], columns], squares[:, target, columns]
        diagonal = np.diagonal(gram, 0, 1, 2)
        norms = np.sqrt(diagonal.clip(1e-300))
        values, vectors = np.linalg.eigh(gram / norms[:, :, None] / norms[:, None, :])
        root = vectors / norms[:, :, None] / np.sqrt(values.clip(1e-12))[:, None, :]
        noise = rounding_noise(layout, diagonal, centres[:, :-1]) / norms**2
        easy = (values[:, 0] > 1e3 * noise.max(axis=1)) & (diagonal.min(axis=1) > 0)
        root[~easy] = 0.0

        projections = np.vecdot(root.mT, right[:, None, :])
        weights = np.vecdot(root, projections[:, None, :])
        residual = (squares[:, target, target] - np.vecdot(projections, projections)).clip(0)
        scatter = np.sqrt(squares[:, target, target]) + np.linalg.norm(weights * norms, axis=1)
        weights[:, 0] += centres[:, -1]
        to_raw = np.tile(np.eye(size), (len(gram), 1, 1))
        spill = shape.spill_matrix(-centres[:, :-1])
        to_raw[:, : spill.shape[1]] += spill
        raw, raw_root = np.vecdot(to_raw, weights[:, None, :]), to_raw @ root
        deviation = np.sqrt(residual / n_rows)
        easy &= relative_errors(root, raw_root, norms, scatter, raw, deviation) == 0
        found = weights, raw, np.linalg.norm(raw_root, axis=2), residual
        yield part.start + np.flatnonzero(easy), *(array[easy] for array in found)
