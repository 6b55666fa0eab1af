"""Terms, and the working columns that they need."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import prod

from glr_dask.design.expressions import Expression
from glr_dask.errors import DataError
from glr_dask.matrix.layout import Factor, Monomial, WorkingShape, divisors
from glr_dask.summaries.moments import MAX_WIDTH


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


def column_names(key: str, expression: Expression) -> list[str]:
    """The name of each column that an expression makes."""
    width = expression.width
    return [key] if width == 1 else [f"{key}[{j}]" for j in range(1, width + 1)]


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
