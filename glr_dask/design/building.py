"""Three ways to make a design's terms: plain columns, polynomials and formulas."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations_with_replacement, product
from math import comb, prod
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from glr_dask.design.design import Design, Roles, is_array
from glr_dask.design.expressions import MAX_DEGREE, Expression
from glr_dask.design.formula import Formula, Product, parse_formula
from glr_dask.design.lookup import ColumnLookup
from glr_dask.design.terms import Term, column_names, require_few, shape_for
from glr_dask.errors import DataError, listing, require_choice
from glr_dask.matrix.layout import WorkingShape
from glr_dask.sources.columns import Kind, kind_of, loose
from glr_dask.sources.source import Source

_NARROW_SPARSE = 64  # Up to this width, sparse columns are quicker dense, and can be centred.


@dataclass(frozen=True)
class Specification:
    """The terms that the user asked for."""

    features: Sequence[str] | None = None
    categorical: Sequence[str] | None = None
    degree: int = 1
    formula: str | None = None
    fit_intercept: bool = True
    missing: str = "error"
    absorb: Sequence[str] | None = None
    min_count: int | None = None

    def __post_init__(self) -> None:
        require_choice("missing", self.missing, ("error", "drop", "impute"))
        require_choice("fit_intercept", self.fit_intercept, (True, False))
        if not isinstance(self.degree, Integral) or not 1 <= self.degree <= MAX_DEGREE:
            raise ValueError(
                f"degree must be a whole number from 1 to {MAX_DEGREE}, not {self.degree!r}."
            )
        if self.formula is not None and (self.features is not None or self.degree != 1):
            raise ValueError(
                "A formula stands instead of features and degree: give one or the other."
            )
        count = self.min_count
        if count is not None and (
            isinstance(count, bool) or not isinstance(count, Integral) or count < 1
        ):
            raise ValueError(f"min_count must be a whole number of rows, 1 or more, not {count!r}.")
        if not isinstance(self.absorb, str | Collection | None) or not all(
            isinstance(name, str) for name in (() if self.absorb is None else self.absorb)
        ):
            raise ValueError(
                f'absorb must name columns, as in ["worker", "firm:year"], not {self.absorb!r}.'
            )


def as_names(names: Any) -> list[str]:
    if names is None:
        return []
    return [names] if isinstance(names, str) else [str(name) for name in names]


def build_design(
    source: Source, specification: Specification, roles: Roles, classify: bool = False
) -> Design:
    """Look the columns up, and make the terms. With `classify`, the target is a label."""
    builder = _Builder(source, specification)
    formula = None if specification.formula is None else parse_formula(specification.formula)
    targets = (
        [builder.number(target) for target in formula.targets] if formula and not classify else []
    )
    if formula is not None:
        if roles.targets:
            raise ValueError("The formula names the target, so y must be left out.")
        roles = replace(roles, targets=tuple(targets or map(_label_of, formula.targets)))
    if classify:
        if len(roles.targets) != 1:
            raise DataError(
                f"y should be a 1d array of labels, but has {len(roles.targets)} columns."
            )
        roles = replace(roles, targets=(), label=roles.targets[0])
    roles = builder.roles(roles)
    effects = [_effect_columns(name, source) for name in as_names(specification.absorb)]
    builder.absorb([*effects, *(formula.absorbed if formula else ())], roles)

    if formula is not None:
        builder.add_formula(formula)
    else:
        builder.add_features(roles)
    return builder.design(roles, specification.fit_intercept and (not formula or formula.intercept))


def _effect_columns(name: str, source: Source) -> list[str]:
    """`a:b` is the combination of two columns, unless one column has that name."""
    try:
        return [source.find(name)]
    except DataError:
        return [part.strip() for part in name.split(":")]


def _label_of(target: str | Expression) -> str:
    name = target if isinstance(target, str) else target.categorical
    if name is None:
        raise ValueError("The left side of a classifier's formula must be a column of labels.")
    return name


class _Builder(ColumnLookup):
    def __init__(self, source: Source, specification: Specification) -> None:
        super().__init__(source)
        self.specification = specification
        self.declared = {loose(source.find(n)) for n in as_names(specification.categorical)}
        self.variables: dict[str, int] = {}
        self.categoricals: dict[str, int] = {}
        self.sparse: tuple[str, ...] = ()
        self.terms: list[Term] = []
        self.endogenous: list[Term] = []
        self.instruments: list[Term] = []
        self.absorbed: tuple[tuple[str, ...], ...] = ()
        self.inferred: list[str] = []
        self.encoded: list[str] = []
        self.features: dict[str, None] = {}

    def variable(self, name: str) -> int:
        return self.variables.setdefault(name, len(self.variables))

    def column(self, name: str, as_category: bool = False) -> Term:
        """The term of a plain column."""
        as_category = as_category or loose(name) in self.declared
        name, column_type = self.look_up(name, as_category)
        self.features[name] = None
        encoded = not isinstance(column_type, np.dtype) and pa.types.is_dictionary(column_type)
        if not (as_category or encoded or kind_of(column_type) is Kind.TEXT):
            return Term((name.strip(),), (self.variable(name),))
        if not as_category:
            (self.encoded if encoded else self.inferred).append(name)
        return Term((self.categoricals.setdefault(name, len(self.categoricals)),))

    def add_features(self, roles: Roles) -> None:
        source, given, degree = self.source, self.specification.features, self.specification.degree
        taken = [
            name for name in (*roles.numbers, *roles.categories) if name not in self.expressions
        ]
        taken += [name for expression in self.expressions.values() for name in expression.columns]
        taken = [name for name in taken if not is_array(name)]
        taken += [name for effect in self.absorbed for name in effect]
        names = (
            source.default_columns() if given is None else list(map(source.find, as_names(given)))
        )
        if given is None and taken:
            others = {_same_column(name, names) for name in taken}
            names = [name for name in names if name not in others]
        if given is None and source.array_width == 0:
            shape = (getattr(source, "n_rows", 0), 0)
            raise DataError(
                f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required. "
                "Pass features=[] to fit the intercept alone."
            )
        if given is not None:
            _require_distinct(names, [*roles.targets, roles.label])
        if source.is_sparse and degree == 1 and not self.declared and len(names) > _NARROW_SPARSE:
            if self.specification.missing == "impute":
                raise ValueError(
                    f'missing="impute" takes a sparse matrix of up to {_NARROW_SPARSE} columns. '
                    'Fill its gaps in beforehand, or use missing="drop".'
                )
            self.sparse = tuple(names)
            return
        self.terms = [self.column(name) for name in names]
        require_few(comb(len(self.variables) + degree, degree) if degree > 1 else 0)
        spellings = [name.strip() for name in self.variables]
        for size in range(2, degree + 1):
            for monomial in combinations_with_replacement(range(len(spellings)), size):
                powers = Counter(monomial).items()
                parts = (spellings[v] + (f"^{n}" if n > 1 else "") for v, n in powers)
                self.terms.append(Term(tuple(parts), monomial))

    def add_formula(self, formula: Formula) -> None:
        require_few(len(formula.terms) + len(formula.endogenous) + len(formula.instruments))
        self.terms = self.products(formula.terms)
        self.endogenous = self.products(formula.endogenous)
        self.terms += self.endogenous
        features = dict(self.features)
        self.instruments = self.products(formula.instruments)
        self.features = features

    def products(self, products: list[Product]) -> list[Term]:
        """A product with a basis is a term for each of the basis' columns."""
        terms: list[Term] = []
        for factors in products:
            choices = list(map(self.factor, factors))
            require_few(len(terms) + prod(map(len, choices)))
            for parts in product(*choices):
                monomial = tuple(sorted(v for part in parts for v in part.monomial))
                spelling = dict.fromkeys(piece for part in parts for piece in part.parts)
                terms.append(Term(tuple(spelling), monomial))
        return terms

    def absorb(self, effects: Iterable[Sequence[str]], roles: Roles) -> None:
        distinct: dict[frozenset[str], tuple[str, ...]] = {}
        for effect in effects:
            columns = tuple(dict.fromkeys(map(self.category, effect)))
            distinct.setdefault(frozenset(columns), columns)
            if leaked := set(columns) & {*roles.targets, roles.label}:
                raise ValueError(f"The target {listing(leaked)} cannot be absorbed. Leave it out.")
        self.absorbed = tuple(distinct.values())

    def factor(self, factor: str | Expression) -> list[Term]:
        if isinstance(factor, str):
            return [self.column(factor)]
        if factor.categorical is not None:
            return [self.column(factor.categorical, as_category=True)]
        self.features |= dict.fromkeys(map(self.source.find, factor.columns))
        if factor.factors:  # A plain product is built from centred variables, to keep its digits.
            return [
                Term((factor.text,), tuple(map(self.variable, map(self.number, factor.factors))))
            ]
        key = self.computed(factor)
        if factor.is_categorical:
            return [Term((self.categoricals.setdefault(key, len(self.categoricals)),))]
        return [Term((name,), (self.variable(name),)) for name in column_names(key, factor)]

    def design(self, roles: Roles, intercept: bool) -> Design:
        named = WorkingShape(tuple(self.variables), (), self.sparse, tuple(self.categoricals))
        shape = shape_for([*self.terms, *self.instruments], named)
        specification = self.specification
        min_count = specification.min_count or 1
        categories = {*self.categoricals, *roles.categories, *chain(*self.absorbed)}
        categories.update(*(expression.texts for expression in self.expressions.values()))
        return Design(
            shape,
            tuple(self.terms),
            self.sparse or tuple(self.features),
            roles,
            self.kinds,
            intercept and not self.absorbed,
            specification.missing,
            specification.formula,
            self.expressions,
            tuple(self.inferred),
            features_given=specification.features is not None or specification.formula is not None,
            array_width=self.source.array_width,
            several_targets=len(roles.targets) > 1 or roles.targets == ("<y>0",),
            encoded=tuple(self.encoded),
            absorbed=self.absorbed,
            endogenous=tuple(self.endogenous),
            instruments=tuple(self.instruments),
            min_count=int(min_count) if min_count > 1 and self.categoricals else None,
            types={name: kind for name, kind in self.types.items() if name in categories},
        )


def _same_column(name: str, columns: Sequence[str]) -> str | None:
    """A role's column among the default ones, which may spell it another way."""
    return name if name in columns else next((c for c in columns if loose(c) == loose(name)), None)


def _require_distinct(features: Sequence[str], targets: Sequence[str | None]) -> None:
    repeated = [name for name, count in Counter(features).items() if count > 1]
    if repeated:
        raise ValueError(f"features names {listing(repeated)} more than once.")
    leaked = set(features) & set(targets)
    if leaked:
        raise ValueError(f"The target {listing(leaked)} is also in features. Leave it out.")
