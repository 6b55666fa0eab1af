"""A fitted model. It holds no rows, statistics or credentials, so it can be saved."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from glr_dask.design.design import Design
from glr_dask.losses.loss import Loss
from glr_dask.matrix.layout import WorkingLayout, dense
from glr_dask.models.effects import Effect, FirstStage
from glr_dask.solvers.basis import Basis
from glr_dask.stored import stored


@stored("report")
@dataclass(frozen=True)
class Report:
    """How a fit went.

    Attributes
    ----------
    n_rows, n_dropped
        Rows used, and rows left out for a missing value. Rows of weight 0 are neither.
    n_removed
        Rows of absorbed levels that carry no information: singletons, and levels with an infinite
        effect. They are not in `n_rows`.
    missing_by_column
        The number of missing values in each column that had any.
    n_passes
        How often all the rows were read.
    aliased, separated
        Terms that depend on earlier ones, and terms that run to infinity.
    files_read, files_reused
        Files whose rows were read, and files answered from the store alone.
    skipped
        For `PerGroup`, each group that has no model, with the reason.
    notes
        Why the fit took further passes, if it did.
    paths, filters
        The input's files, with no credentials, and the conditions on its rows as text.
    """

    n_rows: int = 0
    n_dropped: int = 0
    missing_by_column: Mapping[str, int] = field(default_factory=dict)
    n_passes: int = 0
    solver: str = "normal"
    seconds: float = 0.0
    aliased: list[str] = field(default_factory=list)
    separated: list[str] = field(default_factory=list)
    files_read: int = 0
    files_reused: int = 0
    skipped: Mapping[Any, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)
    filters: list[list[str]] = field(default_factory=list)
    n_removed: int = 0


@stored("quality")
@dataclass(frozen=True, eq=False)
class Quality:
    """R's figures for a `glm`. The arrays have an entry for each target.

    `pearson` is the sum of the squared Pearson residuals, and `effects_deviance` the residual sum
    of squares of the absorbed effects alone, where they are known.
    """

    deviance: np.ndarray
    null_deviance: np.ndarray
    dispersion: np.ndarray
    aic: np.ndarray
    df_residual: float
    df_null: float
    pearson: np.ndarray | None = None
    effects_deviance: np.ndarray | None = None


def checked_level(level: Any) -> float:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    return float(level)


@stored("covariance")
@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of the basis' coordinates, from which all errors follow without cancellation.

    `matrices` has one for each target, or a single one across all classes. `kept` marks the terms
    that are not aliased. `df` is infinite where the statistic is normal rather than Student's t.
    A `partial` covariance leaves out absorbed levels, so it cannot bound a prediction.
    """

    matrices: np.ndarray
    basis: Basis
    kept: np.ndarray
    kind: str
    df: float
    partial: bool = False

    def __post_init__(self) -> None:
        """Rounding leaves the two halves a little apart, and a file keeps only one."""
        symmetric = self.matrices + self.matrices.mT
        symmetric /= 2
        object.__setattr__(self, "matrices", symmetric)

    def _blocks(self) -> np.ndarray:
        """As (matrices, outputs, coordinates, outputs, coordinates)."""
        size = max(int(self.kept.sum()), 1)
        outputs = self.matrices.shape[1] // size
        return self.matrices.reshape(len(self.matrices), *(outputs, size) * 2)

    def of_output(self, output: int) -> np.ndarray:
        blocks = self._blocks()
        matrix, own = divmod(output, blocks.shape[1])
        return blocks[matrix, own, :, own]

    def std_errors(self, n_outputs: int) -> np.ndarray:
        errors, to_raw = np.full((n_outputs, len(self.kept)), np.nan), self.basis.to_raw
        for output in range(n_outputs if self.kept.any() else 0):
            variances = ((to_raw @ self.of_output(output)) * to_raw).sum(axis=1)
            errors[output, self.kept] = np.sqrt(variances.clip(0))
        return errors

    def of_coefficients(self) -> np.ndarray:
        """Of the raw coefficients, output by output, with NaN for the aliased ones."""
        outputs = self._blocks().shape[1]
        to_raw = np.kron(np.eye(outputs), dense(self.basis.to_raw))
        kept = np.tile(self.kept, outputs)
        whole = np.full((len(self.matrices), len(kept), len(kept)), np.nan)
        whole[np.ix_(np.arange(len(whole)), kept, kept)] = to_raw @ self.matrices @ to_raw.T
        return whole

    def critical_value(self, level: float) -> float:
        tail = (1 + checked_level(level)) / 2
        return float(special.ndtri(tail) if np.isinf(self.df) else special.stdtrit(self.df, tail))


@stored("validation")
@dataclass(frozen=True, eq=False)
class Validation:
    """Cross-validation at the chosen `l1_ratio`: each alpha's coefficients and fold deviances."""

    alphas: np.ndarray
    path: np.ndarray
    deviances: np.ndarray


@stored("groups")
@dataclass(frozen=True, eq=False)
class Groups:
    """Each group's centre and standard errors. The model has a row of coefficients for each.

    `df` are the degrees of freedom of each group's t tests, and infinite where the tests are z.
    `scales` are those of a Huber fit.
    """

    keys: np.ndarray
    centres: np.ndarray
    std_errors: np.ndarray
    n_rows: np.ndarray
    df: np.ndarray | None = None
    scales: np.ndarray | None = None


@stored("model")
@dataclass(frozen=True, eq=False)
class Model:
    """`coefficients` is (outputs, terms), for people; an output is a target, class or group.

    Predictions use `working_coefficients`, which lose no digits to a large mean.
    `level_weights` has the rows' total weight in each level of each categorical, and
    `deviations` each variable's standard deviation, where they are known.
    """

    design: Design
    family: Loss
    layout: WorkingLayout
    terms: list[str]
    coefficients: np.ndarray
    working_coefficients: np.ndarray
    report: Report
    quality: Quality | None = None
    classes: np.ndarray | None = None
    covariance: Covariance | None = None
    alpha: float = 0.0
    l1_ratio: float = 0.0
    n_iter: int = 1
    converged: bool = True
    validation: Validation | None = None
    groups: Groups | None = None
    level_weights: tuple[np.ndarray, ...] | None = None
    deviations: np.ndarray | None = None
    effects: tuple[Effect, ...] = ()
    first_stage: FirstStage | None = None

    def std_errors(self) -> np.ndarray:
        """Like `coefficients`; NaN where there is none."""
        if self.groups is not None:
            return self.groups.std_errors
        if self.covariance is None:
            return np.full_like(self.coefficients, np.nan)
        errors = self.covariance.std_errors(len(self.coefficients))
        if self.classes is not None and len(self.classes) > 2:
            errors[0] = np.nan  # The reference class is zero by definition.
        return errors
