"""From the moments of [X, y] and the user's options to a `Problem`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.design.design import Design
from glr_dask.errors import DataError
from glr_dask.fitting.options import Options
from glr_dask.matrix.layout import WorkingLayout, submatrix
from glr_dask.solvers.least_squares import Products
from glr_dask.solvers.problem import Problem
from glr_dask.summaries.moments import Margins, Moments

_LOST_SHARE = 1e-10  # A level with less of the weight is lost in the rounding of the others' sums.


@dataclass(frozen=True, eq=False)
class XYMoments:
    """The moments of [X, y], told apart. The y of a classifier is an indicator for each class."""

    design: Design
    moments: Moments | Margins

    @cached_property
    def layout(self) -> WorkingLayout:
        """That of X alone."""
        return self.moments.layout.narrowed(self.design.shape)

    @cached_property
    def x(self) -> np.ndarray:
        return self.layout.columns_in(self.moments.layout)

    @cached_property
    def y(self) -> np.ndarray:
        if self.design.roles.label is not None:
            return np.arange(self.layout.width, self.moments.layout.width)
        return 1 + len(self.design.shape.variables) + np.arange(len(self.design.roles.targets))

    @property
    def classes(self) -> np.ndarray | None:
        if self.design.roles.label is None:
            return None
        return np.asarray(self.moments.layout.levels[-1])

    @cached_property
    def margins(self) -> Margins:
        return self.moments.margins()

    @cached_property
    def products(self) -> Products:
        assert isinstance(self.moments, Moments)
        matrix, x, y = self.moments.matrix(), self.x, self.y
        centre = self.moments.layout.centre[y - 1] if self.classes is None else np.zeros(len(y))
        uu = submatrix(matrix, x)
        return Products(uu, matrix[y][:, x], matrix[y, y], centre, self.moments.n_rows)

    def problem(
        self,
        terms: CoefficientIndex,
        options: Options,
        strengths: tuple[float, float] | None = None,
        aliased: np.ndarray | None = None,
    ) -> Problem:
        """`strengths` multiply the L1 and L2 penalties; by default they are the options'.

        Margins cannot tell which terms are `aliased`, and must be told.
        """
        moments, columns = self.moments, terms.columns
        penalty = terms.penalty.scaled(*(strengths or options.strengths(moments.weight)))
        if options.standardize:
            deviations = self.margins.deviations[self.x[columns]]
            penalty = penalty.scaled(deviations, deviations**2)
        if isinstance(moments, Moments):
            gram = self.products.uu
            problem = Problem.from_gram(self.layout, columns, penalty, gram, moments.n_rows)
        else:
            means, deviations = moments.means[self.x], moments.deviations[self.x]
            weight, n_rows = moments.weight, moments.n_rows
            problem = Problem.from_margins(
                self.layout, columns, penalty, means, deviations, weight, n_rows, aliased
            )
        if not problem.kept.all():
            self._require_weighty_references(terms, problem.kept)
        return problem

    def _require_weighty_references(self, terms: CoefficientIndex, kept: np.ndarray) -> None:
        """Beside a reference of next to no weight, the other levels seem to sum to the constant."""
        for factor, span in zip(self.layout.shape.factors, self.layout.spans, strict=True):
            levels = np.arange(span.start, span.stop, len(factor.monomials))
            shares = self.margins.means[self.x[np.setdiff1d(levels, terms.columns)]]
            aliased = np.flatnonzero(~kept & np.isin(terms.columns, levels))
            if len(aliased) and 0 < shares.sum() < _LOST_SHARE:
                raise DataError(
                    f"The reference level of {terms.names[aliased[-1]]!r} has only "
                    f"{shares.sum():.1g} of the rows' weight, too little to measure the other "
                    'levels against. Pass reference="largest", or name another reference level.'
                )
