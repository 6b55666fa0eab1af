"""A solver's result, from which the model and its covariance follow."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.models.effects import Effect
from glr_dask.solvers.basis import Basis
from glr_dask.solvers.problem import Problem
from glr_dask.solvers.rank import Inverse
from glr_dask.summaries.derivatives import Derivatives, Likelihood
from glr_dask.summaries.scores import Scorer


@dataclass(frozen=True, eq=False)
class Fit:
    """The arrays of deviances have an entry for each target.

    `breads` invert the information, one for each target, where there can be standard errors.
    `breads_are_final` if they were taken at the final coefficients, by the method's own rule.
    `alpha` and `l1_ratio` are the penalty's, against the mean loss.

    With absorbed `effects`, the rows' scores come from the `within` scorer. With instruments, the
    `score_basis` holds the terms as the first stage predicts them.
    """

    terms: CoefficientIndex
    problem: Problem
    likelihood: Likelihood
    coefficients: np.ndarray
    working_coefficients: np.ndarray
    deviance: np.ndarray
    null_deviance: np.ndarray
    pearson: np.ndarray
    likelihood_term: float
    breads: list[Inverse] | None
    alpha: float = 0.0
    l1_ratio: float = 0.0
    solver: str = "normal"
    n_iter: int = 1
    converged: bool = True
    separated: list[str] = field(default_factory=list)
    breads_are_final: bool = False
    effects: tuple[Effect, ...] = ()
    within: Scorer | None = None
    score_basis: Basis | None = None

    @property
    def scorer(self) -> Scorer:
        return self.within or Scorer(self.likelihood, self.working_coefficients)


def bread(problem: Problem, sums: Derivatives) -> Inverse:
    """The inverse of the expected information."""
    grams = sums.information or sums.curvature
    assert grams is not None
    information, free = problem.curvature(grams) * problem.weight, ~problem.pinned
    information *= np.outer(free, free) if problem.n_outputs > 1 else 1
    return Inverse.of(information, 1e-16 * np.diagonal(information))
