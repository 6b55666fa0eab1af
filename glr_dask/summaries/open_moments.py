"""Moments that leave imputing and pooling open, since both are linear maps of the columns.

A column whose gaps hold a in place of b differs by (a - b) times the indicator of its gaps. The
indicator of a pooled level is the sum of the rare levels' indicators.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.gram import Gram
from glr_dask.matrix.layout import WorkingShape
from glr_dask.matrix.levels import Coded
from glr_dask.stored import stored
from glr_dask.summaries.moments import Moments

MAX_OPEN_WIDTH = 1_000
"""Past this many columns before pooling, a pass to count the levels costs less than the tables."""


@stored("open_moments")
@dataclass(frozen=True, eq=False)
class OpenMoments:
    """The moments of [X, y] with each gap holding its variable's mean over these rows.

    After the variables and targets comes an indicator for each variable that is `gapped`.
    `observed` is the weight of the rows behind each of the `means`.
    """

    moments: Moments
    means: np.ndarray
    observed: np.ndarray
    gapped: np.ndarray

    @staticmethod
    def of(block: DesignBlock, shape: WorkingShape) -> OpenMoments:
        """The block's variables have NaN for their gaps. `shape` is that of [X, y]."""
        columns = [column for strip in block.numbers for column in strip]
        weight = block.weighted(np.ones(block.n_rows))
        fills, observed = np.zeros(len(columns)), np.full(len(columns), block.total_weight)
        gaps = {j: rows for j, rows in enumerate(map(np.isnan, columns)) if rows.any()}
        for j, rows in gaps.items():
            values, shares = columns[j][~rows], weight[~rows]
            observed[j] = shares.sum()
            if len(values):
                fills[j] = values[0] + (values - values[0]) @ shares / observed[j]
            columns[j] = np.where(rows, fills[j], columns[j])

        strips = tuple(column[None] for column in columns) if gaps else block.numbers
        joint = replace(block, numbers=strips).with_targets_as_columns()
        indicators = (rows[None].astype(float) for rows in gaps.values())
        joint = replace(joint, numbers=(*joint.numbers, *indicators))
        gapped = np.array(list(gaps), np.int64)
        moments = Moments.of(joint, _with_indicators(shape, gapped), MAX_OPEN_WIDTH)
        sums = moments.gram.square[0, 1 : 1 + len(columns)]
        means = moments.layout.centre[: len(columns)] + sums / moments.weight
        means[gapped] = fills[gapped]
        return OpenMoments(moments, means, observed, gapped)

    def __add__(self, other: OpenMoments) -> OpenMoments:
        observed, gapped = self.observed + other.observed, np.union1d(self.gapped, other.gapped)
        share = other.observed / np.where(observed > 0, observed, 1.0)
        means = self.means + (other.means - self.means) * share
        moments = self._refilled(means, gapped) + other._refilled(means, gapped)
        return OpenMoments(moments, means, observed, gapped)

    def _refilled(self, means: np.ndarray, gapped: np.ndarray) -> Moments:
        """With other values in the gaps, and with more indicators, which are 0 in these rows."""
        if not len(gapped):
            return self.moments
        layout, gram = self.moments.layout, self.moments.gram
        first = len(layout.centre) - len(self.gapped)
        ours = first + np.arange(len(self.gapped))
        # From our variables to the new ones, and then the same with the constant in front.
        change = np.zeros((len(layout.centre), first + len(gapped)))
        change[:first, :first] = np.eye(first)
        change[ours, first + np.searchsorted(gapped, self.gapped)] = 1.0
        change[ours, self.gapped] = (means - self.means)[self.gapped]
        whole = np.pad(change, (1, 0))
        whole[0, 0] = 1.0

        plain = replace(layout.shape, variables=layout.shape.variables[:first])
        layout = replace(
            layout, shape=_with_indicators(plain, gapped), centre=layout.centre @ change
        )
        cross = tuple(table @ whole for table in gram.cross)
        gram = Gram(whole.T @ gram.square @ whole, cross, gram.pairs)
        return replace(self.moments, layout=layout, gram=gram)


def indicator_name(column: str) -> str:
    return f"missing({column.strip()})"


def _with_indicators(shape: WorkingShape, gapped: np.ndarray) -> WorkingShape:
    return shape.with_variables([indicator_name(shape.variables[j]) for j in gapped])


def with_merged_levels(moments: Moments, mergers: Sequence[Coded]) -> Moments:
    """For each categorical, a merger has the new levels and each old one's place among them."""
    old = moments.layout
    new = replace(old, levels=tuple(merger.levels for merger in mergers))
    places = [np.arange(old.shape.n_numeric)]
    for factor, span in zip(old.shape.factors, new.spans, strict=True):
        table = np.arange(span.start, span.stop).reshape(*new.grid(factor), -1)
        places.append(table[np.ix_(*(mergers[c].codes for c in factor.categoricals))].ravel())
    entries = np.ones(old.width), (np.concatenate(places), np.arange(old.width))
    adding = sp.csr_array(entries, shape=(new.width, old.width))
    return replace(
        moments, layout=new, gram=Gram.from_matrix(adding @ (adding @ moments.matrix()).T, new)
    )
