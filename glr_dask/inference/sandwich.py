"""The sandwich: the products of the scores between two inverses of the information."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from glr_dask.inference.fit import Fit, bread
from glr_dask.summaries.derivatives import Detail, Probe
from glr_dask.summaries.questions import Solver, ask
from glr_dask.summaries.scores import ScoreQuestion


@dataclass(frozen=True, eq=False)
class Sandwiches:
    """A matrix for each target, and the number of clusters in each column that is clustered by."""

    matrices: list[np.ndarray]
    n_clusters: tuple[int, ...]


def sandwiches(fit: Fit, question: ScoreQuestion) -> Solver[Sandwiches]:
    """From one pass."""
    problem, breads = fit.problem, fit.breads or []
    if _has_final_breads(fit):
        scores = yield from ask(question)
    else:
        scores, sums = yield [question, _final_probe(fit)]
        breads = [bread(problem, sums)]
    meat, project = scores.products(), (fit.score_basis or problem.basis).project
    outputs = range(len(meat.matrix))
    if problem.n_outputs > 1:
        middles = [np.block([[project(meat.matrix[i, :, j]) for j in outputs] for i in outputs])]
    else:
        middles = [project(meat.matrix[i, :, i]) for i in outputs]
    pairs = zip(breads, middles, strict=True)
    matrices = [outer.solve(outer.solve(middle).T) for outer, middle in pairs]
    return Sandwiches(matrices, meat.n_clusters)


def with_final_breads(fit: Fit) -> Solver[Fit]:
    """For a question that needs the breads itself. It may take a pass."""
    if _has_final_breads(fit):
        return fit
    sums = yield from ask(_final_probe(fit))
    return replace(fit, breads=[bread(fit.problem, sums)], breads_are_final=True)


def _has_final_breads(fit: Fit) -> bool:
    """Newton's information is from one step before the final coefficients."""
    return fit.likelihood.family.least_squares or fit.breads_are_final


def _final_probe(fit: Fit) -> Probe:
    return Probe(fit.likelihood, fit.working_coefficients, Detail.FINAL)
