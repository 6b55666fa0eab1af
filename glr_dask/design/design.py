"""What a model is made of: its terms, and the role of each column."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from glr_dask.design.expressions import Expression
from glr_dask.matrix.layout import Monomial, WorkingShape
from glr_dask.sources.columns import Kind
from glr_dask.sources.source import Request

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
    cluster: str | None = None
    keys: tuple[str, ...] = ()

    @property
    def numbers(self) -> list[str]:
        return [name for name in (*self.targets, self.weight, self.offset) if name is not None]

    @property
    def categories(self) -> list[str]:
        return [name for name in (self.label, self.cluster, *self.keys) if name is not None]


@dataclass(frozen=True, eq=False)
class Design:
    """Each sparse column of `shape` is a term too, after those in `terms`.

    `expressions` holds the variables and targets that a formula computes, and `kinds` what each
    column held at first sight. `inferred` are the categoricals that nobody declared to be such,
    and `encoded` those that only their dictionary type declared.
    `features_given` is false if the features are simply all the columns that were there.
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

    def inputs(self, name: str) -> tuple[str, ...]:
        """The columns that a variable or target is computed from."""
        return self.expressions[name].columns if name in self.expressions else (name,)

    def request(self) -> Request:
        numbers = [*self.shape.variables, *self.roles.numbers]
        categories = [*self.shape.categoricals, *self.roles.categories]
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
