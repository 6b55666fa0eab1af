"""The summaries behind clustered standard errors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import scipy.sparse as sp

from glr_dask.execution.summing import add
from glr_dask.kernels.effects import add_columns
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.joint_levels import JointLevels, zero_sums
from glr_dask.matrix.levels import Coded
from glr_dask.summaries.effect_sums import NO_COLUMNS
from glr_dask.summaries.questions import Question
from glr_dask.summaries.scores import RowScores, ScoreProducts, ScoreQuestion, Scores


@dataclass(frozen=True, eq=False)
class ClusterScores:
    """Each cluster's summed scores: an array of the dense columns for each output, and the others
    sparsely, output by output.
    """

    clusters: JointLevels
    dense: list[np.ndarray]
    others: sp.csr_array | None = None

    def __add__(self, other: ClusterScores) -> ClusterScores:
        merger = self.clusters.merged(other.clusters)
        both = ClusterScores(merger.levels, list(map(merger.added, self.dense, other.dense)))
        if self.others is None:
            return both
        left, right = (_gatherer(at, len(merger.levels)) for at in (merger.left, merger.right))
        return replace(both, others=left @ self.others + right @ other.others)

    def with_rows(self, codes: np.ndarray, scores: RowScores) -> ClusterScores:
        """While it is being built: add some rows, to the dense sums in place."""
        rows, slopes = scores.columns, scores.block.weighted(scores.slopes)
        columns = np.ascontiguousarray(rows.dense)
        for sums, slope in zip(self.dense, slopes, strict=True):
            add_columns(sums, codes, columns, np.ascontiguousarray(slope), NO_COLUMNS)
        if len(columns) == rows.layout.width:
            return self
        others = rows.other_columns()
        parts = [_gatherer(codes, len(self.clusters), slope) @ others for slope in slopes]
        return replace(self, others=add(self.others, sp.hstack(parts, format="csr")))

    def products(self) -> np.ndarray:
        """As (outputs, columns, outputs, columns)."""
        outputs = len(self.dense)
        dense = self.dense[0] if outputs == 1 else np.hstack(self.dense)
        whole = dense.T @ dense
        if self.others is not None:
            cross = self.others.T @ dense
            whole = np.block([[whole, cross.T], [cross, (self.others.T @ self.others).toarray()]])
        first, rest = np.split(np.arange(len(whole)), [dense.shape[1]])
        order = np.hstack([first.reshape(outputs, -1), rest.reshape(outputs, -1)])
        return whole[np.ix_(order.ravel(), order.ravel())].reshape(order.shape * 2)


def _gatherer(codes: np.ndarray, size: int, weight: np.ndarray | None = None) -> sp.csr_array:
    """The matrix (size, rows) that adds up the weighted rows of each code."""
    weight = np.ones(len(codes)) if weight is None else weight
    return sp.csc_array((weight, codes, np.arange(len(codes) + 1)), (size, len(codes))).tocsr()


@dataclass(frozen=True, eq=False)
class ManyWayScores(Scores):
    """The scores by each cluster column, and by the combinations of every two or more of them."""

    ways: list[ClusterScores]

    def __add__(self, other: ManyWayScores) -> ManyWayScores:
        return ManyWayScores(add(self.ways, other.ways))

    def products(self) -> ScoreProducts:
        """By inclusion and exclusion, two rows that share any cluster are multiplied once."""
        orders = [len(way.clusters.levels) for way in self.ways]
        parts = zip(orders, self.ways, strict=True)
        matrix = sum(way.products() * (-1) ** (order + 1) for order, way in parts)
        counts = tuple(len(way.clusters) for way in self.ways[: orders.count(1)])
        return ScoreProducts(np.asarray(matrix), counts)


class SumClusterScores(ScoreQuestion):
    def answer(self, block: DesignBlock) -> ManyWayScores:
        orders = range(1, len(block.clusters) + 1)
        found = [JointLevels.of(some) for n in orders for some in combinations(block.clusters, n)]
        ways: list[ClusterScores] = []
        start = 0
        for scores in self.scorer.tiles(replace(block, clusters=())):
            width, rows = len(scores.columns.dense), slice(start, start + scores.block.n_rows)
            ways = ways or [
                ClusterScores(clusters, [zero_sums(len(clusters), width) for _ in scores.slopes])
                for clusters, _ in found
            ]
            pairs = zip(ways, found, strict=True)
            ways, start = (
                [way.with_rows(codes[rows], scores) for way, (_, codes) in pairs],
                rows.stop,
            )
        return ManyWayScores(ways)


@dataclass(frozen=True, eq=False)
class Nesting:
    """The `pairs` of an effect's level and a cluster, for as long as each level has but one."""

    is_nested: bool
    pairs: JointLevels | None = None

    def __add__(self, other: Nesting) -> Nesting:
        if self.pairs is None or other.pairs is None:
            return Nesting(False)
        pairs = self.pairs.merged(other.pairs).levels
        return Nesting(True, pairs) if len(pairs) == len(pairs.levels[0]) else Nesting(False)


@dataclass(frozen=True, eq=False)
class FindNesting(Question[Nesting]):
    """Whether each level of an `effect` lies within one value of a `cluster` column."""

    effect: int
    cluster: int

    name = "scores"

    def answer(self, block: DesignBlock) -> Nesting:
        effect, cluster = block.effects[self.effect].pruned(), block.clusters[self.cluster]
        owners = np.empty(len(effect.levels), np.int32)
        for rows in (slice(1024), slice(None)):  # The first few rows mostly show that it does not.
            owners[effect.codes[rows]] = cluster.codes[rows]
            if (owners[effect.codes[rows]] != cluster.codes[rows]).any():
                return Nesting(False)
        each_once = Coded(effect.levels, np.arange(len(owners)))
        return Nesting(True, JointLevels.of([each_once, Coded(cluster.levels, owners)])[0])

    def condensed(self, answer: Nesting) -> Nesting:
        return Nesting(answer.is_nested)
