"""What Newton steps with absorbed effects ask of the rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto

import numpy as np

from glr_dask.kernels.effects import add_columns
from glr_dask.losses.loss import Loss, RowLoss
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.layout import WorkingShape
from glr_dask.matrix.working import WorkingMatrix, gram_of
from glr_dask.stored import stored
from glr_dask.summaries.derivatives import response
from glr_dask.summaries.effect_levels import ByLevel, Members, plain_layout, with_own_levels
from glr_dask.summaries.effect_moments import row_counts
from glr_dask.summaries.effect_sums import NO_COLUMNS, EffectSums, add_by_level, empty_sums
from glr_dask.summaries.moments import Moments, SumMoments
from glr_dask.summaries.questions import Question
from glr_dask.summaries.scores import RowScores, Scorer
from glr_dask.summaries.survey import require_labels


class Census(IntEnum):
    """The columns of a census. A row holds its level `UP` unless its best η is -∞, and so on."""

    ROWS = 0
    WEIGHT = 1
    TARGET = 2
    UP = 3
    DOWN = 4


@dataclass(frozen=True, eq=False)
class TakeCensus(Question[EffectSums]):
    """A classifier's rows all count as undecided, until its `classes` are known."""

    family: Loss
    frequency: bool
    classes: np.ndarray | None = None

    name = "census"
    reason = "Levels with an infinite effect are removed until none is left, a pass at a time."

    @np.errstate(all="ignore")
    def answer(self, block: DesignBlock) -> EffectSums:
        is_known = block.label is None or self.classes is not None
        y = response(block, self.family, self.classes, 0)[0] if is_known else 0.5
        best, columns = self.family.predictor(np.asarray(y)), np.empty((len(Census), block.n_rows))
        columns[Census.ROWS] = row_counts(block, self.frequency)
        columns[Census.WEIGHT] = 1.0 if block.weight is None else block.weight
        columns[Census.TARGET] = columns[Census.WEIGHT] * y
        columns[Census.UP], columns[Census.DOWN] = best > -np.inf, best != np.inf
        sums, ones = empty_sums(block, len(Census)), np.ones(block.n_rows)
        for own, effect in zip(sums, block.effects, strict=True):
            add_columns(own, effect.codes, columns, ones, NO_COLUMNS)
        return EffectSums.of(block, sums, columns[Census.ROWS])


def census_without_zeros(census: EffectSums, removed: ByLevel) -> EffectSums | None:
    """The census less the rows of the `removed` levels, or None if it takes a pass to tell.

    Unweighted counts of 0 add only to their levels' numbers of rows, which two effects' table has.
    """
    counts, others = [Census.ROWS, Census.WEIGHT, Census.DOWN], [Census.TARGET, Census.UP]
    pairs = list(zip(census.sums, removed, strict=True))
    are_zeros = not any(own[gone][:, others].any() for own, gone in pairs)
    are_alike = all((own[:, c] == own[:, Census.ROWS]).all() for own, _ in pairs for c in counts)
    if not (len(pairs) == 2 and are_zeros and are_alike):
        return None
    table = census.tables[0].copy()
    table.data[np.repeat(removed[0], np.diff(table.indptr)) | removed[1][table.indices]] = 0
    sums = tuple(own.copy() for own in census.sums)
    for own, axis in zip(sums, (1, 0), strict=True):
        own[:, counts] = table.sum(axis)[:, None]
    return replace(census, sums=sums, tables=(table,))


@stored("effect_survey")
@dataclass(frozen=True, eq=False)
class EffectSurvey:
    """The moments of [X, y], and the census of the effects' levels."""

    moments: Moments
    sums: EffectSums

    def __add__(self, other: EffectSurvey) -> EffectSurvey:
        return EffectSurvey(self.moments + other.moments, self.sums + other.sums)


@dataclass(frozen=True, eq=False)
class SurveyEffects(Question[EffectSurvey]):
    shape: WorkingShape
    members: Members
    census: TakeCensus

    name = "effect-survey"

    def answer(self, block: DesignBlock) -> EffectSurvey:
        if block.label is not None:
            require_labels(block.label.pruned().levels)
        levels, block = with_own_levels(self.members, block)
        census = replace(self.census.answer(block), levels=levels)
        return EffectSurvey(SumMoments(self.shape).answer(block), census)


class Curvature(Enum):
    """Which curvature weights the rows."""

    AT_TARGET = auto()  # Half way from the level's mean to the row's target: needs no good start.
    OWN = auto()
    EXPECTED = auto()


@dataclass(frozen=True, eq=False)
class EffectDerivatives:
    """`matrix` is U'HU, and `descent` minus the gradient. `by_level` has HU, then the descent."""

    loss: float
    pearson: float
    matrix: np.ndarray
    descent: np.ndarray
    by_level: EffectSums

    @np.errstate(over="ignore", invalid="ignore")
    def __add__(self, other: EffectDerivatives) -> EffectDerivatives:
        return EffectDerivatives(*(a + vars(other)[name] for name, a in vars(self).items()))

    def without_tables(self) -> EffectDerivatives:
        return replace(self, by_level=self.by_level.without_tables())

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.loss + self.descent.sum() + self.matrix.trace()))


@dataclass(frozen=True, eq=False)
class ProbeEffects(Question[EffectDerivatives]):
    """The derivatives at the scorer's coefficients and effects."""

    scorer: Scorer
    curvature: Curvature = Curvature.OWN

    name = "newton-step"
    reason = "Each step of this solver needs every row."

    @np.errstate(all="ignore")  # A step too far gives an infinite loss, and is retried.
    def answer(self, block: DesignBlock) -> EffectDerivatives:
        layout = self.scorer.likelihood.layout
        layout = plain_layout(layout.width) if self.scorer.means else layout
        sums, weights = empty_sums(block, layout.width + 1), []
        totals, descent = np.zeros(2), np.zeros(layout.width)

        def tiles() -> Iterator[tuple[WorkingMatrix, np.ndarray]]:
            for scores in self.scorer.tiles(block):
                tile, rows = scores.block, scores.columns
                loss, slope, curvature = self._derivatives(scores)
                pull, weight = -tile.weighted(slope), tile.weighted(curvature[0])
                totals[0] += tile.weighted(loss).sum()
                totals[1] -= np.vdot(pull, slope / np.maximum(curvature, 1e-300))
                descent[:] += rows.transposed_times(pull)[0]
                add_by_level(sums, tile, rows, weight, pull)
                weights.append(weight)
                yield rows, weight

        matrix = gram_of(layout, tiles()).matrix(layout)
        by_level = EffectSums.of(block, sums, np.concatenate(weights))
        return EffectDerivatives(float(totals[0]), float(totals[1]), matrix, descent, by_level)

    def _derivatives(self, scores: RowScores) -> RowLoss:
        likelihood, eta, block = self.scorer.likelihood, scores.eta, scores.block
        family = likelihood.family
        if self.curvature is Curvature.OWN:
            return scores.losses
        if self.curvature is Curvature.EXPECTED:
            return scores.losses._replace(curvature=family.information(eta))
        y = response(block, family, likelihood.classes, 0)
        level = eta if block.offset is None else eta - block.offset
        near = family.predictor((y + family.link.mean(level)) / 2)
        near = np.where(np.isfinite(near), near, level)
        _, slope, curvature = family.row_loss(y, near)
        return RowLoss(scores.losses.loss, slope + curvature * (eta - near), curvature)
