"""What a model is made of: its terms, and the role of each column."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import InitVar, dataclass, field, replace
from functools import cached_property
from math import prod

import numpy as np

from glr_dask.design.expressions import Expression
from glr_dask.errors import DataError
from glr_dask.matrix.layout import Factor, Monomial, WorkingShape, divisors
from glr_dask.sources.columns import Kind
from glr_dask.sources.source import Request
from glr_dask.summaries.moments import MAX_WIDTH

LABEL = "<label>"

_BATCH_CELLS = 3_400_000  # With smaller batches, threads spend their time waiting for the GIL.


def is_array(name: str) -> bool:
    """Whether a role was given as an array, such as `<offset>`, rather than as a column's name."""
    return name.startswith(
        ("<y>", "<sample_weight>", "<offset>", "<cluster>", "<folds>", "<groups>")
    )


@dataclass(frozen=True)
class Term:
    """A product of variables and categoricals. It has a coefficient for each cell of the latter.

    `parts` spells its name: pieces of text, and the positions of the categoricals among them.
    """

    parts: tuple[str | int, ...]
    monomial: Monomial = ()

    @property
    def categoricals(self) -> tuple[int, ...]:
        return tuple(part for part in self.parts if isinstance(part, int))


@dataclass(frozen=True)
class Roles:
    """The columns that are not features. `keys` name each row's group or fold."""

    targets: tuple[str, ...] = ()
    label: str | None = None
    weight: str | None = None
    offset: str | None = None
    clusters: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    cluster: InitVar[str | None] = None

    @property
    def numbers(self) -> list[str]:
        return [name for name in (*self.targets, self.weight, self.offset) if name is not None]

    @property
    def categories(self) -> list[str]:
        return [name for name in (self.label, *self.clusters, *self.keys) if name is not None]


Roles.cluster = property(lambda roles: next(iter(roles.clusters), None))  # type: ignore


@dataclass(frozen=True, eq=False)
class Design:
    """Each sparse column of `shape` is a term too, after those in `terms`.

    `expressions` holds the variables and targets that a formula computes, and `kinds` what each
    column held at first sight. `inferred` are the categoricals that nobody declared to be such,
    and `encoded` those that only their dictionary type declared.
    `features_given` is false if the features are simply all the columns that were there.

    `absorbed` has the columns of each fixed effect. `endogenous` are some of the `terms`.
    `instruments` are further terms, which have working columns but no coefficients.
    """

    shape: WorkingShape
    terms: tuple[Term, ...]
    features: tuple[str, ...]
    roles: Roles
    kinds: Mapping[str, str]
    intercept: bool = True
    missing: str = "error"
    formula: str | None = None
    expressions: Mapping[str, Expression] = field(default_factory=dict)
    inferred: tuple[str, ...] = ()
    features_given: bool = True
    array_width: int | None = None
    several_targets: bool = False
    encoded: tuple[str, ...] = ()
    absorbed: tuple[tuple[str, ...], ...] = ()
    endogenous: tuple[Term, ...] = ()
    instruments: tuple[Term, ...] = ()

    @cached_property
    def absorbed_columns(self) -> tuple[str, ...]:
        """Each column of the fixed effects once, in the order of `DesignBlock.effects`."""
        return tuple(dict.fromkeys(name for effect in self.absorbed for name in effect))

    @cached_property
    def joint_shape(self) -> WorkingShape:
        """The shape of [X, y]."""
        targets = [f"<target {i}>" for i in range(len(self.roles.targets))]
        shape = self.shape.with_variables(targets)
        return shape if self.roles.label is None else shape.with_categorical(LABEL)

    @cached_property
    def has_plain_variables(self) -> bool:
        """Whether there are variables, and all are columns that hold numbers."""
        kinds = {self.kinds.get(name, Kind.NUMBER) for name in self.shape.variables}
        return kinds == {Kind.NUMBER} and not self.expressions.keys() & set(self.shape.variables)

    def title(self, term: Term) -> str:
        """A term's name without any levels, such as `price:region`."""
        names = self.shape.categoricals
        return ":".join(p if isinstance(p, str) else names[p].strip() for p in term.parts)

    def features_of(self, term: Term) -> tuple[str, ...]:
        """The columns that a term is made from."""
        names = [self.shape.variables[v] for v in term.monomial]
        names += [self.shape.categoricals[c] for c in term.categoricals]
        return tuple(dict.fromkeys(column for name in names for column in self.inputs(name)))

    def level_order(self, name: str, levels: np.ndarray) -> np.ndarray:
        """The positions of a categorical's levels, in the order in which people read them."""
        return np.arange(len(levels))

    def inputs(self, name: str) -> tuple[str, ...]:
        """The columns that a variable or target is computed from."""
        return self.expressions[name].columns if name in self.expressions else (name,)

    def request(self) -> Request:
        numbers = [*self.shape.variables, *self.roles.numbers]
        categories = [*self.shape.categoricals, *self.absorbed_columns, *self.roles.categories]
        columns = [*(column for name in numbers for column in self.inputs(name)), *categories]
        width = self.shape.n_dense + 2 + len(categories) // 8
        predicts = not (self.roles.targets or self.roles.label)  # That seldom copies a batch.
        cells = _BATCH_CELLS * (2 if predicts else 1)
        return Request(
            (*dict.fromkeys(columns), *self.shape.sparse),
            frozenset(categories),
            batch_rows=min(max(cells // width, 4096, 2 * width), 1 << 18),
            uniform=not self.features_given,
        )

    def for_new_rows(self, roles: Roles, kinds: Mapping[str, str]) -> Design:
        """The same terms, for predicting or scoring other data."""
        return replace(self, roles=roles, kinds=kinds, features_given=True)

    def without_instruments(self) -> Design:
        """The design that predicts. Its variables and categoricals are the first of ours."""
        n_variables = 1 + max((v for term in self.terms for v in term.monomial), default=-1)
        n_categoricals = 1 + max((c for term in self.terms for c in term.categoricals), default=-1)
        named = replace(
            self.shape,
            variables=self.shape.variables[:n_variables],
            categoricals=self.shape.categoricals[:n_categoricals],
        )
        return replace(self, shape=shape_for(self.terms, named), instruments=())


def shape_for(terms: Iterable[Term], named: WorkingShape) -> WorkingShape:
    """A shape that names the columns, with the products and factors that the terms need."""
    higher: list[Monomial] = []
    slots: dict[tuple[int, ...], list[Monomial]] = {}
    for term in terms:
        if len(term.monomial) > 1:
            higher.append(term.monomial)
        if term.categoricals:
            slots.setdefault(tuple(sorted(term.categoricals)), []).append(term.monomial)
    return replace(
        named,
        products=tuple(monomial for monomial in _with_divisors(higher) if len(monomial) > 1),
        factors=tuple(Factor(members, _with_divisors(own)) for members, own in slots.items()),
    )


def _with_divisors(monomials: Iterable[Monomial]) -> tuple[Monomial, ...]:
    found: set[Monomial] = set()
    for monomial in monomials:
        require_few(max(len(found), prod(n + 1 for n in Counter(monomial).values())))
        found.update(divisor for divisor, _, _ in divisors(monomial))
    return tuple(sorted(found, key=lambda monomial: (len(monomial), monomial)))


def require_few(n_products: int) -> None:
    if n_products > MAX_WIDTH:
        raise DataError(
            f"The degree or formula makes {n_products:,} terms or more, past the limit of "
            f"{MAX_WIDTH:,}. Lower the degree, or use fewer features."
        )
