"""Sums of the rows' scores, the middle of a sandwich covariance."""

from __future__ import annotations

import numpy as np

from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.working import WorkingMatrix
from glr_dask.summaries.derivatives import Likelihood, response


def row_slopes(
    block: DesignBlock, rows: WorkingMatrix, likelihood: Likelihood, weights: np.ndarray
) -> np.ndarray:
    """Each row's derivative of the loss in each output's η."""
    family, eta = likelihood.family, rows.times(weights)
    if block.offset is not None:
        eta += block.offset
    y = np.array(block.targets) if block.targets else response(block, family, likelihood.classes, 0)
    return family.row_loss(y, eta).slope


def row_products(
    block: DesignBlock, likelihood: Likelihood, weights: np.ndarray, frequency: bool, coupled: bool
) -> np.ndarray:
    """Σ ss' over the rows' scores s, as (outputs, columns, outputs, columns).

    Unless the outputs are `coupled`, as classes are, only each one's own block is filled.
    """
    rows = WorkingMatrix.of(block, likelihood.layout)
    slopes = row_slopes(block, rows, likelihood, weights)
    meat = np.zeros(weights.shape * 2)
    for i, j in np.ndindex(len(weights), len(weights)):
        if i == j or (coupled and i < j):
            products = block.weighted(slopes[i] * slopes[j])
            products = products if frequency else block.weighted(products)
            for sign in (1, -1) if i != j else (1,):
                gram = rows.gram((sign * products).clip(0))
                meat[i, :, j] += sign * gram.matrix(likelihood.layout)
            meat[j, :, i] = meat[i, :, j]
    return meat
