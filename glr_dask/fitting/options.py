"""Everything about a fit that is not its terms, checked once."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from glr_dask.design.coefficients import Coding
from glr_dask.design.design import Roles
from glr_dask.discovery import subclasses_in
from glr_dask.errors import require_choice
from glr_dask.inference.covariance import CovarianceEstimator
from glr_dask.inference.errors.clustered import Clustered
from glr_dask.losses.gaussian import GAUSSIAN
from glr_dask.losses.loss import Loss

if TYPE_CHECKING:
    from glr_dask.fitting.method import Method

COV_TYPES = subclasses_in("glr_dask.inference.errors", CovarianceEstimator, "cov_type")


def require_number(
    name: str, value: Any, low: float, high: float = np.inf, whole: bool = False
) -> None:
    is_number = isinstance(value, Integral if whole else Real)
    if not (is_number and low <= value <= high and value != np.inf):
        span = f"{low} or more" if high == np.inf else f"from {low} to {high}"
        raise ValueError(
            f"{name} must be a {'whole' if whole else 'finite'} number, {span}, not {value!r}."
        )


@dataclass(frozen=True)
class Search:
    """The penalties that cross-validation tries. `alphas` is a count or the values."""

    alphas: Any
    l1_ratios: tuple[float, ...]
    rule: str

    def __post_init__(self) -> None:
        require_choice("rule", self.rule, ("min", "1se"))
        if np.ndim(self.alphas) == 0:
            require_number("alphas", self.alphas, 1, 10_000, whole=True)
        if not np.size(self.alphas) or not self.l1_ratios:
            raise ValueError("alphas and l1_ratio must each hold at least one value.")
        for alpha in np.ravel(self.alphas):
            require_number("alphas", alpha, 0)
        for l1_ratio in self.l1_ratios:
            require_number("l1_ratio", l1_ratio, 0, 1)


@dataclass(frozen=True)
class Options:
    """The estimators' parameters of the same names, and a few derived ones.

    With `alpha_is_total`, alpha weighs against the sum of the losses rather than their mean.
    `norm_limits` are the largest L1 norm and squared L2 norm of a constrained fit.
    An estimator whose loss needs a `method` of its own names it.
    A `provisional` fit awaits more rows, which may bring the levels that its settings name.
    """

    family: Loss = GAUSSIAN
    alpha: float = 0.0
    l1_ratio: float = 0.0
    alpha_is_total: bool = False
    norm_limits: tuple[float, float] | None = None
    search: Search | None = None
    standardize: bool = False
    reference: Mapping[str, Any] | str | None = None
    penalty_weights: Mapping[str, float] | None = None
    bounds: Mapping[str, Any] | None = None
    class_weight: Mapping[Any, float] | str | None = None
    solver: str = "auto"
    tol: float = 1e-6
    max_iter: int | None = None
    refine: bool | str = "auto"
    cov_type: str = "nonrobust"
    dispersion: float | str | None = None
    weight_type: str = "precision"
    provisional: bool = False
    method: type[Method[Any]] | None = None

    def __post_init__(self) -> None:
        require_number("alpha", self.alpha, 0)
        require_number("l1_ratio", self.l1_ratio, 0, 1)
        require_number("tol", self.tol, 0)
        if self.max_iter is not None:
            require_number("max_iter", self.max_iter, 1, whole=True)
        if self.dispersion not in (None, "pearson"):
            require_number('dispersion, unless None or "pearson",', self.dispersion, 1e-300)
        require_choice("solver", self.solver, ("auto", "normal", "newton", "gradient"))
        require_choice("refine", self.refine, ("auto", True, False))
        require_choice("standardize", self.standardize, (True, False))
        require_choice("cov_type", self.cov_type, COV_TYPES)
        require_choice("weight_type", self.weight_type, ("precision", "frequency"))
        for name in ("reference", "penalty_weights", "bounds")[self.reference == "largest" :]:
            if not isinstance(getattr(self, name), Mapping | None):
                raise ValueError(f"{name} must be a dict with names for keys, or None.")
        if isinstance(self.class_weight, Mapping):
            for factor in self.class_weight.values():
                require_number("A class_weight", factor, 0)
        else:
            require_choice("class_weight, unless a dict,", self.class_weight, (None, "balanced"))
        if self.solver == "normal" and not self.family.least_squares:
            raise ValueError('solver="normal" is for the Gaussian family with the identity link.')

    @property
    def penalised(self) -> bool:
        return self.alpha > 0 or self.search is not None

    @property
    def has_inference(self) -> bool:
        return not (self.penalised or self.bounds or self.solver == "gradient")

    @property
    def estimates_dispersion(self) -> bool:
        is_usual = self.dispersion is None
        return self.family.estimates_dispersion if is_usual else self.dispersion == "pearson"

    @property
    def frequency(self) -> bool:
        return self.weight_type == "frequency"

    @property
    def coding(self) -> Coding:
        return Coding(
            self.penalised, self.reference, self.penalty_weights, self.bounds, self.provisional
        )

    def covariance_estimator(self, roles: Roles) -> CovarianceEstimator:
        if roles.clusters:
            return Clustered(roles.clusters, grouped=bool(roles.keys))
        return COV_TYPES[self.cov_type]()

    def strengths(self, total_weight: float) -> tuple[float, float]:
        """The multipliers of the L1 and L2 penalties in the objective."""
        alpha = self.alpha / total_weight if self.alpha_is_total else self.alpha
        return alpha * self.l1_ratio, alpha * (1 - self.l1_ratio)
