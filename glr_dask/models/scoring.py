"""The rows of a chunk that have both a target and a prediction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glr_dask.losses.links import LOG
from glr_dask.matrix.block import DesignBlock
from glr_dask.models.model import Model
from glr_dask.models.prediction import Predictor
from glr_dask.sources.source import RawChunk
from glr_dask.summaries.derivatives import response


@dataclass(frozen=True, eq=False)
class Scored:
    """One model's view of the rows. `y`, `eta` and `mean` are (outputs, rows)."""

    model: Model
    block: DesignBlock
    y: np.ndarray
    eta: np.ndarray
    mean: np.ndarray
    offset: np.ndarray | None

    @property
    def weight(self) -> np.ndarray:
        return self.block.weighted(np.ones(self.block.n_rows))

    def as_rates(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The target and the mean for each unit of exposure, and the weight times the exposure.

        A long policy has more claims than a short one, but is no worse a risk.
        """
        if self.offset is None or not has_exposure(self.model):
            return self.y, self.mean, self.weight
        with np.errstate(all="ignore"):
            exposure = np.exp(self.offset)
            return self.y / exposure, np.exp(self.eta - self.offset), self.weight * exposure


def has_exposure(model: Model) -> bool:
    """Whether the offset multiplies the mean."""
    return model.design.roles.offset is not None and model.family.output_link == LOG


@dataclass(frozen=True, eq=False)
class Comparison:
    """The rows that every model can score, and their positions in the chunk.

    `skipped` marks the others, apart from those of weight 0. `skipped_for_others` has the positions
    of those that the first model could have scored.
    """

    scored: list[Scored]
    rows: np.ndarray
    skipped: np.ndarray
    skipped_for_others: np.ndarray


def compared(predictors: Sequence[Predictor], chunk: RawChunk) -> Comparison:
    """The first predictor reads the targets and the weights for all."""
    answers = [predictor.linear(chunk) for predictor in predictors]
    means = [p.mean_of(eta) for p, (eta, _) in zip(predictors, answers, strict=True)]
    usable = [np.arange(chunk.n_rows) if read.rows is None else read.rows for _, read in answers]
    votes = np.zeros(chunk.n_rows, np.int8)
    for rows, mean in zip(usable, means, strict=True):
        votes[rows if len(rows) < chunk.n_rows else slice(None)] += ~np.isnan(mean).any(axis=0)
    known, first = votes == len(predictors), answers[0][1]

    skipped = np.zeros(chunk.n_rows, bool) if first.dropped is None else first.dropped.copy()
    block, for_others = first.block, np.empty(0, int)
    if np.count_nonzero(known) < block.n_rows:
        skipped[usable[0]] = ~known[usable[0]]
        for_others = usable[0][skipped[usable[0]] & ~np.isnan(means[0]).any(axis=0)]
        block = block.take(_among(known, usable[0]))
    scored = []
    for predictor, (eta, read), mean, rows in zip(predictors, answers, means, usable, strict=True):
        model, offset = predictor.model, read.block.offset
        own = slice(None) if block.n_rows == len(rows) else _among(known, rows)
        if block.targets:
            y = np.broadcast_to(block.targets, (len(eta), block.n_rows))  # Quantiles share one.
        else:
            y = response(block, model.family, model.classes, 0)
        offset = None if offset is None else offset[own]
        scored.append(Scored(model, block, y, eta[:, own], mean[:, own], offset))
    return Comparison(scored, np.flatnonzero(known), skipped, for_others)


def _among(known: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.flatnonzero(known[rows])
