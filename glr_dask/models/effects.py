"""What a model knows of its absorbed effects and of its instruments."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from glr_dask.design.design import Design
from glr_dask.matrix.joint_levels import JointLevels
from glr_dask.stored import stored

WEAK_F = 10.0
"""Staiger and Stock's rule: a first stage whose F statistic is below this is weak."""


@stored("effect")
@dataclass(frozen=True, eq=False)
class Effect:
    """An intercept for each level of some `columns`. A prediction adds its level's `deviations`.

    They have the shape (outputs, levels), and a weighted mean of 0 over the rows of the fit, so a
    new level adds nothing. The effect that people read is its `mean` plus the deviation. The levels
    that were `removed` from the fit have the deviation that reproduces their rows.
    """

    columns: tuple[str, ...]
    levels: JointLevels
    deviations: np.ndarray
    mean: np.ndarray
    removed: np.ndarray

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    @property
    def n_levels(self) -> int:
        return int((~self.removed).sum())

    def table(self, design: Design) -> pd.Series | pd.DataFrame:
        """The effect of each level that was not removed, with a column for each of many targets."""
        kept = ~self.removed
        parts = zip(self.columns, self.levels.levels, self.levels.codes(), strict=True)
        indexes = [
            pd.Index(design.typed(column, levels), name=column)[codes[kept]]
            for column, levels, codes in parts
        ]
        index = indexes[0] if len(indexes) == 1 else pd.MultiIndex.from_arrays(indexes)
        values = self.deviations[:, kept].T + self.mean
        if design.several_targets:
            return pd.DataFrame(values, index, list(design.roles.targets))
        return pd.Series(values[:, 0], index, name=self.name)


@stored("first_stage")
@dataclass(frozen=True, eq=False)
class FirstStage:
    """For each endogenous term, the test that its `df` excluded `instruments` do not predict it.

    `partial_r2` is the share that they explain of what the other terms and the effects leave.
    """

    terms: list[str]
    instruments: list[str]
    f_statistic: np.ndarray
    p_value: np.ndarray
    partial_r2: np.ndarray
    df: int

    @property
    def weak(self) -> list[str]:
        return [self.terms[i] for i in np.flatnonzero(self.f_statistic < WEAK_F)]

    def table(self) -> pd.DataFrame:
        columns = ("f_statistic", "df", "p_value", "partial_r2")
        index = pd.Index(self.terms, name="term")
        return pd.DataFrame({name: getattr(self, name) for name in columns}, index)
