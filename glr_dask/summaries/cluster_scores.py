"""The summary behind clustered standard errors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.indicators import sum_by_code
from glr_dask.matrix.levels import label
from glr_dask.matrix.working import WorkingMatrix
from glr_dask.summaries.derivatives import Likelihood
from glr_dask.summaries.scores import ScoreProducts, ScoreQuestion, Scores, row_slopes


@dataclass(frozen=True, eq=False)
class ClusterScores(Scores):
    """Each cluster's summed scores: dense columns, and the others sparsely, output by output.

    `clusters` are in no order, and in Arrow's memory: a million Python strings are slow to merge.
    """

    clusters: pa.Array
    dense: np.ndarray
    others: sp.csr_array

    @staticmethod
    def of(block: DesignBlock, likelihood: Likelihood, weights: np.ndarray) -> ClusterScores:
        assert block.cluster is not None
        cluster, rows = block.cluster.pruned(), WorkingMatrix.of(block, likelihood.layout)
        slopes = block.weighted(row_slopes(block, rows, likelihood, weights))
        gathers = [sum_by_code(cluster.codes, len(cluster.levels), slope) for slope in slopes]
        by_row, others = np.ascontiguousarray(rows.dense.T), rows.other_columns()
        return ClusterScores(
            pa.array(cluster.levels),
            np.stack([gather @ by_row for gather in gathers], axis=1),
            sp.hstack([sp.csr_array(gather) @ others for gather in gathers], format="csr"),
        )

    def __add__(self, other: ClusterScores) -> ClusterScores:
        names = [self.clusters, other.clusters]
        if names[0].type != names[1].type:
            names = [pa.array(map(label, each.to_pylist()), pa.string()) for each in names]
        merged = pa.concat_arrays(names).dictionary_encode()
        clusters, codes = merged.dictionary, merged.indices.to_numpy()
        dense = np.zeros((len(clusters), *self.dense.shape[1:]))
        others = sp.csr_array((len(clusters), self.others.shape[1]))
        for side, places in zip((self, other), np.split(codes, [len(names[0])]), strict=True):
            for start in range(0, len(places), 1 << 14):
                part = slice(start, start + (1 << 14))
                dense[places[part]] += side.dense[part]
            others = others + sp.csr_array(sum_by_code(places, len(clusters), None)) @ side.others
        return ClusterScores(clusters, dense, others)

    def products(self) -> ScoreProducts:
        count, outputs, n_dense = self.dense.shape
        dense = self.dense.reshape(count, -1)
        cross = self.others.T @ dense
        whole = np.block(
            [[dense.T @ dense, cross.T], [cross, (self.others.T @ self.others).toarray()]]
        )
        first, rest = np.split(np.arange(len(whole)), [outputs * n_dense])
        order = np.hstack([first.reshape(outputs, -1), rest.reshape(outputs, -1)])
        matrix = whole[np.ix_(order.ravel(), order.ravel())].reshape(order.shape * 2)
        return ScoreProducts(matrix, count)


class SumClusterScores(ScoreQuestion):
    def answer(self, block: DesignBlock) -> ClusterScores:
        return ClusterScores.of(block, self.likelihood, self.weights)
