"""The working columns: monomials of centred variables, sparse columns and level indicators.

Sums of raw values lose their digits once a mean is large, so all arithmetic is done on variables
minus a centre. Every monomial comes with all of its divisors. Moving the centre is then an exact
linear map of the working columns, and any raw term is a combination of them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import comb, prod
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from glr_dask.matrix.levels import Levels, positions

Monomial = tuple[int, ...]
"""Sorted positions of variables: `()` is the constant 1, and `(0, 0, 1)` is a²b."""

Operator: TypeAlias = np.ndarray | sp.csr_array
"""A linear map that is mostly zeros, kept dense while it is small."""

_SMALL = 150**2  # Up to this many cells, SciPy's overhead costs more than the zeros do.


def operator(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> Operator:
    if shape[0] * shape[1] > _SMALL:
        return sp.csr_array((values, (rows, columns)), shape=shape)
    matrix = np.zeros(shape)
    matrix[rows, columns] = values
    return matrix


def dense(matrix: Operator) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def submatrix(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Some rows and the same columns. Read only: the leading ones come as a view."""
    if np.array_equal(columns, np.arange(len(columns))):
        return matrix[: len(columns), : len(columns)]
    return matrix.take(columns, axis=0).take(columns, axis=1)


def divisors(monomial: Monomial) -> Iterator[tuple[Monomial, Monomial, int]]:
    """The binomial expansion: each divisor, with its cofactor and its coefficient."""
    powers = Counter(monomial)
    for kept in product(*(range(power + 1) for power in powers.values())):
        parts = list(zip(powers.items(), kept, strict=True))
        yield (
            tuple(v for (v, _), k in parts for _ in range(k)),
            tuple(v for (v, n), k in parts for _ in range(n - k)),
            prod(comb(n, k) for (_, n), k in parts),
        )


@dataclass(frozen=True)
class Factor:
    """An indicator for each combination of some categoricals' levels, times some monomials."""

    categoricals: tuple[int, ...]
    monomials: tuple[Monomial, ...] = ((),)


@dataclass(frozen=True)
class WorkingShape:
    """What is known of the working columns before any row is read.

    They run: 1, the variables, the products, the sparse columns, then each factor level by level.
    """

    variables: tuple[str, ...] = ()
    products: tuple[Monomial, ...] = ()
    sparse: tuple[str, ...] = ()
    categoricals: tuple[str, ...] = ()
    factors: tuple[Factor, ...] = ()

    @property
    def n_dense(self) -> int:
        return 1 + len(self.variables) + len(self.products)

    @property
    def n_numeric(self) -> int:
        return self.n_dense + len(self.sparse)

    @cached_property
    def index(self) -> dict[Monomial, int]:
        """The column of each monomial."""
        monomials = [(), *((v,) for v in range(len(self.variables))), *self.products]
        return {monomial: column for column, monomial in enumerate(monomials)}

    def columns_of(self, factor: Factor) -> list[int]:
        """The columns of a factor's monomials."""
        return [self.index[monomial] for monomial in factor.monomials]

    @cached_property
    def product_steps(self) -> list[tuple[int, int, int]]:
        """For each product in turn: its column, and two earlier columns that multiply to it."""
        return [(self.index[m], self.index[m[:-1]], 1 + m[-1]) for m in self.products]

    def expand(self, values: np.ndarray) -> np.ndarray:
        """Every monomial of the variables' values, along the last axis."""
        result = np.ones((*values.shape[:-1], self.n_dense), values.dtype)
        result[..., 1 : 1 + len(self.variables)] = values
        for column, left, right in self.product_steps:
            result[..., column] = result[..., left] * result[..., right]
        return result

    @cached_property
    def _binomials(self) -> np.ndarray:
        linear = [(0, v, v, 1) for v in range(1, 1 + len(self.variables))]
        higher = [
            (self.index[divisor], self.index[monomial], self.index[cofactor], coefficient)
            for monomial in self.products
            for divisor, cofactor, coefficient in divisors(monomial)
            if cofactor
        ]
        return np.array(linear + higher, np.intp).reshape(-1, 4).T

    def spill(self, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What adding `shift` to the variables adds to each monomial: values, rows and columns.

        Monomial `column` gains `value` times the lower monomial `row`.
        """
        rows, columns, cofactors, coefficients = self._binomials
        return self.expand(shift)[..., cofactors] * coefficients, rows, columns

    def spill_matrix(self, shift: np.ndarray) -> np.ndarray:
        """`spill` as the leading rows of a matrix: only the first few monomials divide others."""
        values, rows, columns = self.spill(shift)
        matrix = np.zeros((*shift.shape[:-1], rows.max(initial=0) + 1, self.n_numeric))
        matrix[..., rows, columns] = values
        return matrix

    def factor_translation(self, factor: Factor, spill: np.ndarray) -> np.ndarray:
        """The same move among the monomials of one factor, as a square matrix."""
        columns = self.columns_of(factor)
        matrix = np.eye(len(columns))
        for row, column in enumerate(columns):
            if column < len(spill):
                matrix[row] += spill[column, columns]
        return matrix

    def with_variables(self, names: Sequence[str]) -> WorkingShape:
        return replace(self, variables=(*self.variables, *names))

    def with_categorical(self, name: str) -> WorkingShape:
        factors = (*self.factors, Factor((len(self.categoricals),)))
        return replace(self, categoricals=(*self.categoricals, name), factors=factors)


@dataclass(frozen=True, eq=False)
class WorkingLayout:
    """A shape, with the levels of its categoricals and the centre of its variables."""

    shape: WorkingShape
    levels: tuple[Levels, ...]
    centre: np.ndarray

    def grid(self, factor: Factor) -> tuple[int, ...]:
        return tuple(len(self.levels[c]) for c in factor.categoricals)

    @cached_property
    def spans(self) -> list[slice]:
        """The columns of each factor."""
        spans, start = [], self.shape.n_numeric
        for factor in self.shape.factors:
            spans.append(slice(start, start + prod(self.grid(factor)) * len(factor.monomials)))
            start = spans[-1].stop
        return spans

    @property
    def width(self) -> int:
        return self.spans[-1].stop if self.spans else self.shape.n_numeric

    def without_names(self) -> WorkingLayout:
        """With only the number of each categorical's levels, for rows that have final codes."""
        return replace(self, levels=tuple(range(len(levels)) for levels in self.levels))  # type: ignore[misc]

    def translation(self, shift: np.ndarray) -> Operator:
        """S such that `U @ S` are the working columns U with `shift` added to the variables."""
        values, rows, columns = self.shape.spill(shift)
        everything = np.arange(self.width)
        parts = [(np.ones(self.width), everything, everything), (values, rows, columns)]
        for factor, span in zip(self.shape.factors, self.spans, strict=True):
            if len(factor.monomials) > 1:
                local = self.shape.factor_translation(factor, self.shape.spill_matrix(shift))
                starts = everything[span][:: len(local)]
                for i, j in np.argwhere(np.triu(local, 1)):
                    parts.append((np.full(len(starts), local[i, j]), starts + i, starts + j))
        values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        return operator(values, rows, columns, (self.width, self.width))

    def narrowed(self, shape: WorkingShape) -> WorkingLayout:
        """The layout of another shape, whose variables and categoricals are among ours."""
        centre = dict(zip(self.shape.variables, self.centre, strict=True))
        levels = dict(zip(self.shape.categoricals, self.levels, strict=True))
        return WorkingLayout(
            shape,
            tuple(levels[name] for name in shape.categoricals),
            np.array([centre[name] for name in shape.variables], float),
        )

    def columns_in(self, other: WorkingLayout) -> np.ndarray:
        """Where our columns stand in a wider layout, by name. A KeyError if one is not there."""
        ours, theirs = self.shape, other.shape
        variable = _lookup(ours.variables, theirs.variables)
        categorical = _lookup(ours.categoricals, theirs.categoricals)

        def renamed(monomial: Monomial) -> Monomial:
            return tuple(sorted(variable[v] for v in monomial))

        columns = [
            np.array([0, *(1 + v for v in variable)], np.intp),
            np.array([theirs.index[renamed(m)] for m in ours.products], np.intp),
            theirs.n_dense + np.array(_lookup(ours.sparse, theirs.sparse), np.intp),
        ]
        places = {frozenset(f.categoricals): i for i, f in enumerate(theirs.factors)}
        for factor in ours.factors:
            members = [categorical[c] for c in factor.categoricals]
            place = places[frozenset(members)]
            match = theirs.factors[place]
            slots = {monomial: i for i, monomial in enumerate(match.monomials)}
            table = np.arange(other.width)[other.spans[place]].reshape(*other.grid(match), -1)
            table = table.transpose(*(match.categoricals.index(c) for c in members), -1)
            levels = [
                positions(self.levels[c], other.levels[categorical[c]]) for c in factor.categoricals
            ]
            wanted = np.array([slots[renamed(monomial)] for monomial in factor.monomials])
            columns.append(table[np.ix_(*levels, wanted)].ravel())
        return np.concatenate(columns)


def _lookup(names: tuple[str, ...], among: tuple[str, ...]) -> Sequence[int]:
    if names == among[: len(names)]:
        return range(len(names))
    index = {name: position for position, name in enumerate(among)}
    return [index[name] for name in names]


CONSTANT = WorkingLayout(WorkingShape(), (), np.empty(0))
"""The layout of a model with an intercept alone."""
