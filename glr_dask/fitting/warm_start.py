"""An earlier fit's coefficients, from which a fit by steps can start. Any start gives one fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glr_dask.models.model import Model
from glr_dask.summaries.questions import Key


@dataclass(frozen=True, eq=False)
class WarmStart:
    """`coefficients` has a row for each output, or for each of the `keys`: groups, or alphas."""

    terms: Sequence[str]
    coefficients: np.ndarray
    keys: Sequence[Key] | None = None

    @staticmethod
    def of(model: Model) -> WarmStart | None:
        """Coefficients on their way to infinity would be a bad start."""
        if model.groups is not None:
            separated = np.isin(model.terms, model.report.separated)
            usable = np.where(separated, np.nan, model.coefficients)
            return WarmStart(model.terms, usable, model.groups.keys.tolist())
        if model.report.separated:
            return None
        if model.validation is not None:
            return WarmStart(model.terms, model.validation.path, model.validation.alphas.tolist())
        return WarmStart(model.terms, model.coefficients)

    @cached_property
    def _rows(self) -> dict[Key, int]:
        return {key: row for row, key in enumerate(self.keys or ())}

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.terms)}

    def of_group(self, key: Key) -> WarmStart | None:
        return self._row(self._rows[key]) if key in self._rows else None

    def of_groups(self, keys: Sequence[Key], terms: Sequence[str]) -> np.ndarray:
        """A row of coefficients for each group; NaN for one of which nothing is known."""
        rows = np.array([self._rows.get(key, -1) for key in keys])
        some = WarmStart(self.terms, self.coefficients[rows])
        is_known = (rows >= 0) & np.isfinite(some.coefficients).any(axis=1)
        return np.where(is_known[:, None], np.nan_to_num(some.matched(terms)), np.nan)

    def near_alpha(self, alpha: float) -> WarmStart | None:
        if self.keys is None:
            return None
        return self._row(int(np.abs(np.array(self.keys) - alpha).argmin()))

    def _row(self, row: int) -> WarmStart | None:
        known = np.flatnonzero(np.isfinite(self.coefficients[row]))
        names = [self.terms[column] for column in known.tolist()]
        return WarmStart(names, self.coefficients[row, known][None]) if names else None

    def matched(self, terms: Sequence[str]) -> np.ndarray:
        """The coefficients of other terms, by name. A new term starts at 0."""
        if terms is self.terms:
            return self.coefficients
        padded = np.c_[self.coefficients, np.zeros(len(self.coefficients))]
        return padded[:, [self._columns.get(name, -1) for name in terms]]
