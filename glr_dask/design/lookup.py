"""Finding the columns that the user names, alone or within expressions, in a source."""

from __future__ import annotations

from typing import Any

from glr_dask.design.categories import type_name
from glr_dask.design.design import Roles
from glr_dask.design.expressions import Expression
from glr_dask.errors import DataError
from glr_dask.sources.columns import Kind, kind_of
from glr_dask.sources.source import Source


class ColumnLookup:
    """Each method gives the design's name for something, and notes what its columns hold."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.kinds: dict[str, str] = {}
        self.types: dict[str, str] = {}
        self.expressions: dict[str, Expression] = {}

    def look_up(self, name: str, as_category: bool = False) -> tuple[str, Any]:
        """A column's name in the design, and its type."""
        found = self.source.find(name)
        column_type = self.source.column_type(found, as_category)
        if kind_of(column_type) is Kind.NESTED:
            raise DataError(
                f"Column {found!r} has the type {column_type}, which is nested or not a value "
                "that a model can use. Flatten or convert it, or leave it out of features=[...]."
            )
        self.kinds[found] = kind_of(column_type).value
        if own_type := type_name(column_type):
            self.types[found] = own_type
        return found, column_type

    def number(self, name: str | Expression) -> str:
        if isinstance(name, Expression):
            if name.is_categorical or name.width > 1:
                raise ValueError(f"{name.text} cannot be the target of this model.")
            return self.computed(name)
        if name in self.expressions:
            return name
        self.source.want_numbers(self.source.find(name))
        found, column_type = self.look_up(name)
        if kind_of(column_type) is Kind.TEXT:
            raise DataError(
                f"Column {found!r} holds text, but is needed as numbers. Convert it to a numeric "
                "type; if it holds class labels, use LogisticRegression."
            )
        return found

    def computed(self, expression: Expression) -> str:
        """Look an expression's columns up. Its text, as the user wrote it, becomes its name."""
        found = {name: self.number(name) for name in expression.numbers}
        found |= {name: self.category(name) for name in expression.texts}
        self.expressions[expression.text] = expression.renamed(found)
        return expression.text

    def role(self, name: str) -> str:
        expression = role_expression(self.source, name)
        return self.number(name) if expression is None else self.computed(expression)

    def category(self, name: str) -> str:
        return self.look_up(name, as_category=True)[0]

    def roles(self, roles: Roles) -> Roles:
        return Roles(
            tuple(map(self.number, roles.targets)),
            roles.label and self.category(roles.label),
            roles.weight and self.role(roles.weight),
            roles.offset and self.role(roles.offset),
            tuple(dict.fromkeys(map(self.category, roles.clusters))),
            tuple(map(self.category, roles.keys)),
            roles.time and self.number(roles.time),
        )


def role_expression(source: Source, name: str) -> Expression | None:
    """What a weight or an offset stands for, if no column has that name."""
    try:
        source.find(name)
    except DataError as no_column:
        if not set(name) & set("()*/+-"):
            raise
        try:
            expression = Expression(name)
            for column in expression.columns:
                source.find(column)
        except ValueError as error:
            raise DataError(f"{no_column} Nor is it an expression. {error}") from None
        if expression.is_categorical or expression.calls():
            raise ValueError(
                f"{name!r} cannot be a weight or an offset: use arithmetic and plain functions."
            ) from None
        return expression
    return None
