"""What a model is made of: its terms, and the role of each column."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from glr_dask.design.categories import typed
from glr_dask.design.expressions import Expression
from glr_dask.design.quoting import in_quotes
from glr_dask.design.terms import Term, column_names, shape_for
from glr_dask.design.transforms.bands import Bands
from glr_dask.design.transforms.splines import Spline
from glr_dask.matrix.layout import WorkingShape
from glr_dask.matrix.levels import Levels, labels, positions, searchable
from glr_dask.matrix.texts import Texts
from glr_dask.sources.columns import Kind
from glr_dask.sources.source import Request

LABEL = "<label>"
MISSING, OTHER = "(missing)", "(other)"

_BATCH_CELLS = 3_400_000  # With smaller batches, threads spend their time waiting for the GIL.
_ARRAYS = ("<y>", "<sample_weight>", "<offset>", "<exposure>", "<cluster>", "<folds>", "<groups>")


def is_array(name: str) -> bool:
    """Whether a role is made from an array, such as `<offset>`, rather than from the columns."""
    return any(array in name for array in _ARRAYS)


@dataclass(frozen=True)
class Roles:
    """The columns that are not features. `keys` name each row's group or fold."""

    targets: tuple[str, ...] = ()
    label: str | None = None
    weight: str | None = None
    offset: str | None = None
    clusters: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    time: str | None = None

    @property
    def numbers(self) -> list[str]:
        names = (*self.targets, self.weight, self.offset, self.time)
        return [name for name in names if name is not None]

    @property
    def categories(self) -> list[str]:
        return [name for name in (self.label, *self.clusters, *self.keys) if name is not None]


@dataclass(frozen=True)
class Uses:
    """The columns that are read as numbers, and as categories. One may be both."""

    numbers: dict[str, None]
    categories: dict[str, None]

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.numbers | self.categories)


@dataclass(frozen=True, eq=False)
class Design:
    """Each sparse column of `shape` is a term too, after those in `terms`.

    `expressions` holds the variables, categoricals and roles that are computed, and `kinds` what
    each column held at first sight. `inferred` are the categoricals that nobody declared to be
    such, and `encoded` those that only their dictionary type declared.
    `features_given` is false if the features are simply all the columns that were there.

    `absorbed` has the columns of each fixed effect. `endogenous` are some of the `terms`.
    `instruments` are further terms, which have working columns but no coefficients.

    Learning writes constants into the expressions, puts each imputed column's mean in `fills`, and
    replaces `min_count` by `pooled`: the levels that stay, of each categorical that loses some.
    `types` names the type of each category column whose levels are text though its values are not.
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
    fills: Mapping[str, float] = field(default_factory=dict)
    min_count: int | None = None
    pooled: Mapping[str, Levels] = field(default_factory=dict)
    types: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "pooled", {n: searchable(v) for n, v in self.pooled.items()})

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
        return kinds == {Kind.NUMBER} and self.computed.keys().isdisjoint(self.shape.variables)

    @cached_property
    def computed(self) -> dict[str, tuple[str, int]]:
        """For each name that is computed, its key in `expressions` and which of its columns."""
        return {
            name: (key, index)
            for key, expression in self.expressions.items()
            for index, name in enumerate(column_names(key, expression))
        }

    def expression(self, name: str) -> Expression | None:
        return self.expressions[self.computed[name][0]] if name in self.computed else None

    def inputs(self, name: str) -> tuple[str, ...]:
        """The columns that a variable, categorical or role is made from."""
        expression = self.expression(name)
        return (name,) if expression is None else expression.columns

    def _inputs_by_use(self, numbers: Iterable[str], categories: Iterable[str]) -> Uses:
        uses = Uses({}, {})
        for names, plain in ((numbers, uses.numbers), (categories, uses.categories)):
            for name in names:
                if expression := self.expression(name):
                    uses.numbers.update(dict.fromkeys(expression.numbers))
                    uses.categories.update(dict.fromkeys(expression.texts))
                else:
                    plain[name] = None
        return uses

    @cached_property
    def uses(self) -> Uses:
        """All the columns that are read, but for the sparse ones."""
        return self._inputs_by_use(
            [*self.shape.variables, *self.roles.numbers],
            [*self.shape.categoricals, *self.absorbed_columns, *self.roles.categories],
        )

    @cached_property
    def numbers_beside_variables(self) -> tuple[str, ...]:
        """The columns of numbers that roles and categoricals are made from."""
        return tuple(self._inputs_by_use(self.roles.numbers, self.shape.categoricals).numbers)

    @cached_property
    def imputed(self) -> frozenset[str]:
        """The columns in which a gap is filled, and does not cost its row."""
        if self.missing != "impute":
            return frozenset()
        needed = self._inputs_by_use(self.roles.numbers, self.roles.categories).columns
        return frozenset([*self.features, *self.absorbed_columns]).difference(needed)

    @property
    def awaiting_fills(self) -> list[str]:
        """The columns that variables and bands are made from, whose mean is yet to be learnt."""
        if self.missing != "impute":
            return []
        banded = [
            key for key, each in self.expressions.items() if isinstance(each.transform, Bands)
        ]
        numbers = self._inputs_by_use(self.shape.variables, banded).numbers
        waiting = set(self.features).difference(self.fills)
        return [name for name in numbers if name in waiting]

    @property
    def unlearnt(self) -> list[str]:
        """What needs a look at all the rows before any can be encoded, as a message names it."""
        waiting = [key for key, expression in self.expressions.items() if not expression.is_frozen]
        waiting += ['missing="impute"'] * bool(self.awaiting_fills)
        return waiting + ["min_count"] * (self.min_count is not None)

    @property
    def knots(self) -> dict[str, np.ndarray]:
        """Each spline's knots, boundary included, by its column; a column's later ones by term."""
        found: dict[str, np.ndarray] = {}
        for key in dict.fromkeys(
            self.computed[v][0] for v in self.shape.variables if v in self.computed
        ):
            for call in self.expressions[key].calls():
                if isinstance(call.transform, Spline):
                    name = call.argument.column or call.argument.text
                    found[key if name in found else name] = np.array(
                        call.transform.all_knots, float
                    )
        return found

    @property
    def exposure(self) -> str | None:
        """The column of which the offset is the logarithm, if it is one."""
        expression = self.expression(self.roles.offset or "")
        if expression is None or len(expression.columns) != 1:
            return None
        (column,) = expression.columns
        return column if expression.text == f"log({in_quotes(column)})" else None

    def title(self, term: Term) -> str:
        """A term's name without its levels or its place in a basis, such as `bs(age):region`."""
        names, computed = self.shape.categoricals, self.computed
        return ":".join(
            computed.get(part, (part,))[0] if isinstance(part, str) else names[part].strip()
            for part in term.parts
        )

    def features_of(self, term: Term) -> tuple[str, ...]:
        """The columns that a term is made from."""
        names = [self.shape.variables[v] for v in term.monomial]
        names += [self.shape.categoricals[c] for c in term.categoricals]
        return tuple(dict.fromkeys(column for name in names for column in self.inputs(name)))

    def level_order(self, name: str, levels: Levels) -> np.ndarray:
        """The positions of a categorical's levels, in the order in which people read them.

        Bands and numbers come by their value, and the levels that stand for others come last.
        """
        expression, order = self.expression(name), np.arange(len(levels))
        stand_ins = Texts.of([MISSING, OTHER] if self.imputed or self.pooled else [])
        last = [place for place in positions(stand_ins, levels) if place >= 0]
        order = np.delete(order, last)
        if expression is not None and expression.bands:
            order = order[np.argsort(positions(levels[order], np.array(expression.bands, object)))]
        elif last and self.kinds.get(name, Kind.NUMBER) == Kind.NUMBER:
            numbers = pd.to_numeric(np.asarray(labels(levels[order])), errors="coerce")
            order = order[np.argsort(numbers, kind="stable")]
        return np.r_[order, last].astype(np.intp)

    def typed(self, column: str, levels: Levels) -> np.ndarray:
        """A column's levels as values of the type that it had, such as dates."""
        return typed(levels, self.types.get(column))

    def typed_keys(self, keys: np.ndarray) -> np.ndarray:
        """The same for the keys of groups, which are tuples if there are several columns."""
        names = self.roles.keys
        if len(names) == 1:
            return self.typed(names[0], keys)
        if self.types.keys().isdisjoint(names) or not len(keys):
            return keys
        columns = (np.array(values, object) for values in zip(*keys, strict=True))
        return np.fromiter(zip(*map(self.typed, names, columns), strict=True), object)

    def request(self) -> Request:
        categories = self.uses.categories
        width = self.shape.n_dense + 2 + len(categories) // 8
        predicts = not (self.roles.targets or self.roles.label)  # That seldom copies a batch.
        cells = _BATCH_CELLS * (2 if predicts else 1)
        return Request(
            (*self.uses.columns, *self.shape.sparse),
            frozenset(categories),
            batch_rows=min(max(cells // width, 4096, 2 * width), 1 << 18),
            uniform=not self.features_given,
        )

    @property
    def n_own_variables(self) -> int:
        """Those that only instruments need come after them."""
        return 1 + max((v for term in self.terms for v in term.monomial), default=-1)

    def without_instruments(self) -> Design:
        """The design that predicts. Its variables and categoricals are the first of ours."""
        n_categoricals = 1 + max((c for term in self.terms for c in term.categoricals), default=-1)
        named = replace(
            self.shape,
            variables=self.shape.variables[: self.n_own_variables],
            categoricals=self.shape.categoricals[:n_categoricals],
        )
        kept = {*named.variables, *named.categoricals, *self.roles.numbers}
        keys = {key for name, (key, _) in self.computed.items() if name in kept}
        expressions = {key: each for key, each in self.expressions.items() if key in keys}
        shape = shape_for(self.terms, named)
        return replace(self, shape=shape, expressions=expressions, instruments=())
