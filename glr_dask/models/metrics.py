"""How well a model predicts: sums that one pass can gather, for each segment of the rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import xlogy

from glr_dask.errors import DataError
from glr_dask.execution.summing import total
from glr_dask.models.prediction import Predictor, likeliest, loss_of
from glr_dask.models.scoring import Comparison, Scored, compared
from glr_dask.models.segments import Union, segments_of, sums_by
from glr_dask.sources.source import RawChunk
from glr_dask.summaries.sketch import Sketch


@dataclass(frozen=True, eq=False)
class _Sums:
    """Arrays of (segments, outputs), and tuples of a sketch for each output."""

    def plus(self, other: Self, union: Union) -> Self:
        sums: dict[str, Any] = {}
        for field in fields(self):
            ours, theirs = getattr(self, field.name), getattr(other, field.name)
            if isinstance(ours, np.ndarray):
                sums[field.name] = union.add(ours, theirs)
            elif ours is not None:
                pairs = zip(ours, theirs, strict=True)
                sums[field.name] = tuple(
                    a.renumbered(union.left) + b.renumbered(union.right) for a, b in pairs
                )
        return replace(self, **sums)


@dataclass(frozen=True, eq=False)
class Observed(_Sums):
    """What does not depend on the predictions. `spread` is the targets' centred sum of squares."""

    n_rows: np.ndarray
    n_skipped: np.ndarray
    n_skipped_for_others: np.ndarray
    weight: np.ndarray
    spread: np.ndarray
    target: np.ndarray

    @staticmethod
    def of(comparison: Comparison, codes: np.ndarray, n_segments: int) -> Observed:
        """`codes` has the segment of each of the chunk's rows."""
        rows, segment = comparison.scored[0], codes[comparison.rows]
        add = partial(sums_by, segment, n_segments=n_segments)
        n_rows, n_skipped, for_others = (
            np.bincount(some, minlength=n_segments)[:, None]
            for some in (segment, codes[comparison.skipped], codes[comparison.skipped_for_others])
        )
        weight, target = add(rows.weight[None]), add(rows.y * rows.weight)
        centred = rows.y - _ratio(target, weight).T[:, segment]
        spread = add(centred**2 * rows.weight)
        return Observed(n_rows, n_skipped, for_others, weight, spread, target)

    def plus(self, other: Self, union: Union) -> Self:
        both = super().plus(other, union)
        for side, places in ((self, union.left), (other, union.right)):
            gap = _ratio(side.target, side.weight) - _ratio(both.target, both.weight)[places]
            both.spread[places] += side.weight * gap**2
        return both


@dataclass(frozen=True, eq=False)
class Errors(_Sums):
    """One model's weighted sums. Those that mean nothing for its family are None.

    `ranks` orders the rows by their prediction, and `best_ranks` by the target itself.
    """

    deviance: np.ndarray
    predicted: np.ndarray
    target: np.ndarray
    squares: np.ndarray | None = None
    absolute: np.ndarray | None = None
    pinball: np.ndarray | None = None
    hits: np.ndarray | None = None
    log_loss: np.ndarray | None = None
    known_labels: np.ndarray | None = None
    ranks: tuple[Sketch, ...] = ()
    best_ranks: tuple[Sketch, ...] = ()

    @staticmethod
    def of(rows: Scored, segment: np.ndarray, n_segments: int) -> Errors:
        def add(values: np.ndarray) -> np.ndarray:
            return sums_by(segment, np.atleast_2d(values) * weight, n_segments)

        family, classes, y, weight = rows.model.family, rows.model.classes, rows.y, rows.weight
        loss = loss_of(rows.model, rows.block).row_loss(family.response(y), rows.eta).loss
        if classes is not None and rows.block.label is not None:
            truth = rows.block.label.codes_in(classes)
            loss[:, truth < 0] = np.inf  # The model gives no chance to a label that it never saw.
            sums = Errors(add(2 * loss), add(rows.mean), add(y), known_labels=add(truth >= 0))
            return replace(sums, hits=add(likeliest(rows.eta) == truth), log_loss=add(loss))
        errors = np.abs(y - rows.mean)
        sums = Errors(add(2 * loss), add(rows.mean), add(y), add(errors**2), add(errors))
        if "quantile" in family.parameters:
            return replace(sums, pinball=add(loss))
        if not family.gives_probabilities:
            return sums
        entropy = -(xlogy(y, y) + xlogy(1 - y, 1 - y))
        hits = np.where(rows.mean > 0.5, y, 1 - y)
        return replace(sums, hits=add(hits), log_loss=add(loss + entropy))

    def ranked(self, rows: Scored, segment: np.ndarray) -> Errors:
        y, mean, weight = rows.as_rates()
        sketch = Sketch.roughly if self.hits is None else Sketch.of  # The AUC gets more digits.

        def ordered_by(values: np.ndarray) -> tuple[Sketch, ...]:
            pairs = zip(values, y * weight, strict=True)
            return tuple(sketch(segment, each, weight, amounts) for each, amounts in pairs)

        if self.hits is None:
            return replace(self, ranks=ordered_by(mean), best_ranks=ordered_by(y))
        return replace(self, ranks=ordered_by(rows.eta if len(y) == 1 else mean))  # η never ties.


@dataclass(frozen=True, eq=False)
class Totals:
    """The summary of a pass: for each of the segments' `keys`, and for each model."""

    keys: np.ndarray
    observed: Observed
    errors: tuple[Errors, ...]

    @np.errstate(all="ignore")
    def __add__(self, other: Totals) -> Totals:
        union = Union.of(self.keys, other.keys)
        errors = (a.plus(b, union) for a, b in zip(self.errors, other.errors, strict=True))
        return Totals(union.keys, self.observed.plus(other.observed, union), tuple(errors))


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A pass that scores some models on the same rows. Sorting is spared unless it is `ranked`."""

    predictors: Sequence[Predictor]
    by: Sequence[str] = ()
    ranked: bool = True

    def __call__(self, chunks: Iterable[RawChunk]) -> Totals | None:
        return total(self._totals(chunk) for chunk in chunks if chunk.n_rows)

    @np.errstate(all="ignore")
    def _totals(self, chunk: RawChunk) -> Totals:
        comparison, segments = compared(self.predictors, chunk), segments_of(chunk, self.by)
        count, segment = len(segments.levels), segments.codes[comparison.rows]
        errors = []
        for rows in comparison.scored:
            sums = Errors.of(rows, segment, count)
            errors.append(sums.ranked(rows, segment) if self.ranked else sums)
        observed = Observed.of(comparison, segments.codes, count)
        return Totals(np.asarray(segments.levels), observed, tuple(errors))


def require_rows(totals: Totals | None) -> Totals:
    if totals is None or not totals.observed.n_rows.any():
        n_skipped = 0 if totals is None else totals.observed.n_skipped.sum()
        cause = f" All {n_skipped:,} lack a value or have an unseen level." if n_skipped else ""
        raise DataError(f"There are no rows to score.{cause} Check the path and the filter.")
    if any(e.known_labels is not None and not e.known_labels.any() for e in totals.errors):
        raise DataError("No label to score is one of the model's classes. Check the target column.")
    return totals


@np.errstate(all="ignore")
def figures(observed: Observed, errors: Errors) -> dict[str, np.ndarray]:
    """The columns of the result, with a value for each segment.

    Several targets, or the classes' one-against-the-rest AUCs, are averaged.
    """
    weight = observed.weight
    found = {"deviance": errors.deviance.sum(axis=1, keepdims=True)}
    if errors.squares is not None and errors.absolute is not None:
        # As in scikit-learn, a constant target has an R² of 1 if it is met, and otherwise of 0.
        missed = np.where(np.isfinite(errors.squares), errors.squares > 0, errors.squares)
        unexplained = np.where(observed.spread == 0, missed, errors.squares / observed.spread)
        found["rmse"] = np.sqrt(errors.squares / weight)
        found["mae"] = errors.absolute / weight
        found["r2"] = np.where(weight > 0, 1 - unexplained, np.nan)
    if errors.pinball is not None:
        found["pinball"] = errors.pinball / weight
    if errors.hits is not None and errors.log_loss is not None:
        found |= {"accuracy": errors.hits / weight, "log_loss": errors.log_loss / weight}
    if errors.ranks:
        gini = _gini(weight, errors)
        found |= {"gini": gini} if errors.hits is None else {"auc": (gini + 1) / 2, "gini": gini}
    if errors.squares is not None or errors.predicted.shape[1] == 1:
        found["mean_observed"] = errors.target / weight
        found["mean_predicted"] = errors.predicted / weight
    counts = {"n_rows": observed.n_rows[:, 0], "n_skipped": observed.n_skipped[:, 0]}
    return counts | {name: values.mean(axis=1) for name, values in found.items()}


def _gini(weight: np.ndarray, errors: Errors) -> np.ndarray:
    """How far the target leans towards high predictions, as a share of how far it could."""

    def lean(sketches: Sequence[Sketch]) -> np.ndarray:
        return np.stack([sketch.lean(len(weight)) for sketch in sketches], axis=1)

    if errors.best_ranks:
        best = lean(errors.best_ranks)
    else:
        best = errors.target * (weight - errors.target) / (2 * weight)
    varies = best > 1e-14 * np.abs(errors.target)
    shares = np.where(varies, lean(errors.ranks) / best, 0).clip(-1, 1)
    return shares.sum(axis=1, keepdims=True) / varies.sum(axis=1, keepdims=True)


def _ratio(sums: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return sums / np.where(weight > 0, weight, 1)
