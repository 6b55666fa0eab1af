"""Choosing the penalty by cross-validation, in as few passes as a single fit or a handful."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.design.design import Design
from glr_dask.errors import DataError
from glr_dask.execution.summing import total
from glr_dask.fitting.options import Options, Search
from glr_dask.fitting.posing import XYMoments
from glr_dask.models.model import Validation
from glr_dask.solvers.least_squares import LeastSquares
from glr_dask.summaries.moments import Moments

_GRID_SPAN = 1e-3  # The smallest alpha, as a share of the largest: scikit-learn's `eps`.
_RIDGE_SPAN = 1e-7  # A ridge has no largest useful alpha, so its grid is longer.


@dataclass(frozen=True, eq=False)
class Choice:
    """The winning penalty: `options` hold it, and `index` is its place among the alphas."""

    options: Options
    validation: Validation
    index: int


def alpha_grid(search: Search, l1_ratio: float, largest_l1: float) -> np.ndarray:
    """Falling alphas. By default they start where every coefficient has just become zero."""
    if np.ndim(search.alphas):
        return np.sort(np.asarray(search.alphas, float))[::-1]
    largest = max(largest_l1, 1e-15) / (l1_ratio or 1e-3)
    return np.geomspace(largest, largest * (_GRID_SPAN if l1_ratio else _RIDGE_SPAN), search.alphas)


def choose(options: Options, candidates: Sequence[Validation]) -> tuple[int, Choice]:
    """The best `l1_ratio`'s position, and its best alpha under the rule."""
    assert options.search is not None
    means = [np.nan_to_num(each.deviances.mean(axis=1), nan=np.inf) for each in candidates]
    winner = int(np.argmin([each.min() for each in means]))
    validation, mean = candidates[winner], means[winner]
    index = int(mean.argmin())
    if options.search.rule == "1se":
        scores = validation.deviances[index]
        index = int(np.argmax(mean <= mean[index] + scores.std(ddof=1) / np.sqrt(len(scores))))
    alpha, l1_ratio = float(validation.alphas[index]), options.search.l1_ratios[winner]
    # The options keep their search, so that even an alpha of 0 has the terms of the path.
    return winner, Choice(replace(options, alpha=alpha, l1_ratio=l1_ratio), validation, index)


def sorted_folds(by_fold: Mapping[Any, Any]) -> dict[Any, Any]:
    if len(by_fold) < 2:
        raise DataError(
            "Cross-validation needs rows in at least two folds, but all are in one (1 sample, "
            "group or fold label, or a few groups that drew the same fold). Give more rows, or "
            "pass a column of few groups as folds."
        )
    return dict(sorted(by_fold.items()))


def complements(parts: Sequence[Any]) -> list[Any]:
    """For each summary, the sum of all the others. Subtracting would cancel digits."""
    return [total([*parts[:i], *parts[i + 1 :]]) for i in range(len(parts))]


def validate_gaussian(
    design: Design, options: Options, by_fold: Mapping[Any, Moments]
) -> tuple[XYMoments, Choice]:
    """Every fold's whole path, and its held-out error, follow from the folds' moments."""
    search = options.search
    assert search is not None
    folds = list(sorted_folds(by_fold).values())
    whole = XYMoments(design, total(folds))
    folds = [fold.moved(whole.moments.layout) for fold in folds]
    held_out = [XYMoments(design, fold).products for fold in folds]
    training = [XYMoments(design, rest.moved(whole.moments.layout)) for rest in complements(folds)]
    terms = CoefficientIndex.of(design, whole.layout, options.coding)

    def system(joint: XYMoments, l1_ratio: float) -> LeastSquares:
        return LeastSquares(joint.problem(terms, options, (l1_ratio, 1 - l1_ratio)), joint.products)

    largest, candidates = system(whole, 1.0).largest_useful_l1(), []
    for l1_ratio in search.l1_ratios:
        alphas = alpha_grid(search, l1_ratio, largest)
        deviances = []
        for joint, test in zip(training, held_out, strict=True):
            trained = system(joint, l1_ratio)
            weights = trained.problem.basis.working(trained.path(alphas))
            deviances.append(test.residual_squares(weights) / test.weight)
        candidates.append(Validation(alphas, np.empty(0), np.array(deviances).T))
    _, choice = choose(options, candidates)
    final = system(whole, choice.options.l1_ratio)
    path = np.concatenate(
        [final.problem.coefficients(p) for p in final.path(choice.validation.alphas)]
    )
    return whole, replace(choice, validation=replace(choice.validation, path=path))
