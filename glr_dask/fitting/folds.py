"""The split into folds: choose the penalty by held-out deviance, and fit all rows with it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.design.hashing import CountGroupRows
from glr_dask.errors import DataError, TooManyError
from glr_dask.execution.summing import complements, total
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.method import FoldSummaries, Method, Summary
from glr_dask.fitting.options import Search
from glr_dask.fitting.splits import Split
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.matrix.layout import WorkingLayout
from glr_dask.models.model import Model, Validation
from glr_dask.summaries.questions import Key, Solver

MAX_FOLDS = 10_000
"""The most folds. Each costs a whole path of fits."""

_GRID_SPAN = 1e-3  # The smallest alpha, as a share of the largest: scikit-learn's `eps`.
_RIDGE_SPAN = 1e-7  # A ridge has no largest useful alpha, so its grid is longer.


class Folds(Split):
    def summarise(
        self, method: Method[Summary], dataset: Dataset, warm: bool
    ) -> Mapping[Key, Summary]:
        """A hash spreads many groups well. Few groups it may not, so those are placed by size."""
        summaries, encoder = method.summarise(dataset, warm), dataset.encoder
        folds = encoder.folds
        if folds is None or not method.design.roles.keys:
            return summaries
        sizes = [method.moments(summary).moments.n_rows for summary in summaries.values()]
        if len(sizes) == folds.count and min(sizes) * folds.count >= sum(sizes) / 3:
            return summaries
        dataset.notes.append("The groups filled the folds unevenly, and were placed by size.")
        dataset.reencode(replace(encoder, folds=None))
        groups = dataset.summary(CountGroupRows(), recipe=None)
        dataset.reencode(replace(encoder, folds=folds.balanced(groups)))
        return method.summarise(dataset, warm)

    def fit(
        self,
        method: Method[Summary],
        summaries: Mapping[Key, Summary],
        layout: WorkingLayout,
        terms: CoefficientIndex,
        start: WarmStart | None,
    ) -> Solver[Model]:
        options, search, folds = method.options, method.options.search, _summaries(summaries)
        assert search is not None
        largest = 0.0
        if not np.ndim(search.alphas):
            largest = yield from method.largest_useful_l1(folds.whole, terms)
        paths = []
        for l1_ratio in search.l1_ratios:
            own = replace(method, options=replace(options, l1_ratio=l1_ratio))
            alphas = alpha_grid(search, l1_ratio, largest)
            paths.append((yield from own.path(folds, terms, alphas, start)))

        winner, index = _best([path.validation for path in paths], search.rule)
        validation, l1_ratio = paths[winner].validation, search.l1_ratios[winner]
        # The options keep their search, so that even an alpha of 0 has the terms of the path.
        options = replace(options, alpha=float(validation.alphas[index]), l1_ratio=l1_ratio)
        start = WarmStart(terms.names, validation.path[[index]])
        model = yield from replace(method, options=options).model(folds.whole, terms, start)
        converged = model.converged and all(path.converged for path in paths)
        return replace(model, validation=validation, converged=converged)


def _summaries(by_fold: Mapping[Key, Summary]) -> FoldSummaries[Summary]:
    if len(by_fold) < 2:
        raise DataError(
            "Cross-validation needs rows in at least two folds, but all are in one (1 sample, "
            "group or fold label). Give more rows, or other groups or folds."
        )
    if len(by_fold) > MAX_FOLDS:
        raise TooManyError(
            f"folds has {len(by_fold):,} values, past the limit of {MAX_FOLDS:,} folds. To keep "
            "the rows of each value together in a few folds, pass the column as groups."
        )
    held_out = dict(sorted(by_fold.items()))
    training = dict(zip(held_out, complements(list(held_out.values())), strict=True))
    return FoldSummaries(total(held_out.values()), held_out, training)


def alpha_grid(search: Search, l1_ratio: float, largest_l1: float) -> np.ndarray:
    """Falling alphas. By default they start where every coefficient has just become zero."""
    if np.ndim(search.alphas):
        return np.sort(np.asarray(search.alphas, float))[::-1]
    largest = max(largest_l1, 1e-15) / (l1_ratio or 1e-3)
    return np.geomspace(largest, largest * (_GRID_SPAN if l1_ratio else _RIDGE_SPAN), search.alphas)


def _best(candidates: Sequence[Validation], rule: str) -> tuple[int, int]:
    """The position of the best `l1_ratio`, and that of its best alpha under the rule."""
    tables = [np.where(np.isnan(each.deviances), np.inf, each.deviances) for each in candidates]
    telling = np.isfinite(np.concatenate(tables)).any(axis=0)
    if telling.sum() > 1:  # A fold whose loss is infinite under every penalty favours none.
        tables = [table[:, telling] for table in tables]
    means = [table.mean(axis=1) for table in tables]
    winner = int(np.argmin([each.min() for each in means]))
    mean = means[winner]
    index = int(mean.argmin())
    if rule == "1se" and np.isfinite(mean[index]):
        scores = tables[winner][index]
        index = int(np.argmax(mean <= mean[index] + scores.std(ddof=1) / np.sqrt(len(scores))))
    return winner, index
