"""The first pass of an iterative fit: all that can be learnt with no coefficients in hand."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from glr_dask.errors import DataError, TooWideError
from glr_dask.losses.loss import Loss
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.layout import WorkingShape
from glr_dask.matrix.levels import Levels
from glr_dask.summaries.moments import MAX_WIDTH, Margins, Moments
from glr_dask.summaries.questions import Question

MAX_CLASSES = 1_000

_SAMPLE_CELLS = 3_000_000


@dataclass(frozen=True, eq=False)
class Survey:
    """The moments of [X, y], two sums that the family needs, and a sample to start from.

    `exposure` is log Σ w·exp(offset).
    """

    moments: Moments | Margins
    likelihood_term: float
    exposure: float
    sample: tuple[DesignBlock, ...] = ()

    @property
    def n_cells(self) -> int:
        return self.moments.n_cells

    def __add__(self, other: Survey) -> Survey:
        return Survey(
            _added(self.moments, other.moments),
            self.likelihood_term + other.likelihood_term,
            float(np.logaddexp(self.exposure, other.exposure)),
            self.sample + other.sample,
        )


def _added(left: Moments | Margins, right: Moments | Margins) -> Moments | Margins:
    if isinstance(left, Moments) and isinstance(right, Moments):
        try:
            return left + right
        except TooWideError:
            if left.limit == MAX_WIDTH:
                raise
    return left.margins() + right.margins()


@dataclass(frozen=True, eq=False)
class Surveyor(Question[Survey]):
    """Past a width `limit` below the general one, only margins are kept.

    `sampling` scales the sample's size.
    """

    shape: WorkingShape
    family: Loss
    frequency: bool
    limit: int
    sampling: float = 0.0
    name = "survey"

    def answer(self, block: DesignBlock) -> Survey:
        least_squares = self.family.least_squares
        joint = (block if least_squares else replace(block, offset=None)).with_targets_as_columns()
        if block.label is not None:
            require_labels(joint.categories[-1].levels)
        moments = self._moments(joint)
        exposure = np.log(moments.weight)
        if block.offset is not None and not least_squares:
            exposure = logsumexp(block.offset, b=block.weight)
        return Survey(moments, self.likelihood_term(block), float(exposure), self.sample(block))

    def _moments(self, joint: DesignBlock) -> Moments | Margins:
        try:
            return Moments.of(joint, self.shape, self.limit)
        except TooWideError:
            if self.limit == MAX_WIDTH:
                raise
        return Margins.of(joint, self.shape)

    def likelihood_term(self, block: DesignBlock) -> float:
        if not block.targets:
            return 0.0
        if block.weight is not None and not self.frequency:
            return float(self.family.likelihood_term(block.targets[0], block.weight).sum())
        return float(block.weighted(self.family.likelihood_term(block.targets[0], 1.0)).sum())

    def sample(self, block: DesignBlock) -> tuple[DesignBlock, ...]:
        """One row from each of some equal runs, weighted to stand for its run."""
        width = self.shape.n_dense + 2 * len(self.shape.factors) + len(self.shape.sparse) // 50
        wanted = _SAMPLE_CELLS // width * self.sampling * block.share
        count = min(int(np.ceil(wanted)), block.n_rows // 8)
        if not count:
            return ()
        run = block.n_rows / count
        rows = (np.arange(count) + np.random.default_rng(block.n_rows).random(count)) * run
        sample = block.gathered(rows.astype(np.intp))
        weight = sample.weighted(np.full(count, run))
        return (replace(sample, weight=weight, key=None, clusters=()),)


def require_labels(levels: Levels) -> None:
    is_continuous = levels.dtype == float and (np.asarray(levels) % 1).any()
    if is_continuous or len(levels) > MAX_CLASSES:
        raise DataError(
            f"Unknown label type: the target is continuous, or has over {MAX_CLASSES:,} classes. "
            'For proportions use GLM(family="binomial"), and for amounts LinearRegression.'
        )
