"""From a raw chunk to a `DesignBlock`: the one place where values are checked and converted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np
import scipy.sparse as sp

from glr_dask.design.categories import to_categories
from glr_dask.design.design import Design
from glr_dask.design.hashing import RandomFolds, row_checksum
from glr_dask.design.levels import LevelWatch
from glr_dask.errors import DataError
from glr_dask.execution.summing import add, total
from glr_dask.losses.loss import Loss
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.levels import EXACT_INTEGERS, Coded, class_key
from glr_dask.sources.columns import (
    Column,
    Kind,
    is_all_missing,
    kind_of,
    to_numbers,
    type_of,
)
from glr_dask.sources.source import RawChunk


@dataclass(frozen=True)
class Tally:
    """Rows used and dropped. The `checksum`, where taken, does not depend on the rows' order."""

    n_rows: int = 0
    n_dropped: int = 0
    missing_by_column: Mapping[str, int] = field(default_factory=dict)
    checksum: int = 0

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.n_rows + other.n_rows,
            self.n_dropped + other.n_dropped,
            add(dict(self.missing_by_column), dict(other.missing_by_column)),
            (self.checksum + other.checksum) % 2**64,
        )


@dataclass(frozen=True, eq=False)
class Encoded:
    """A chunk's usable rows. `rows` are their positions in it, unless all are usable.

    `dropped` marks the chunk's rows that lack a value, if any do. Rows of weight 0 are not such.
    """

    block: DesignBlock
    tally: Tally
    rows: np.ndarray | None
    dropped: np.ndarray | None = None

    @property
    def n_rows(self) -> int:
        return self.block.n_rows

    @staticmethod
    def joined(parts: Sequence[Encoded]) -> Encoded:
        blocks = [part.block for part in parts if part.n_rows] or [parts[0].block]
        return Encoded(DesignBlock.concatenate(blocks), total(part.tally for part in parts), None)


@dataclass(frozen=True, eq=False)
class Encoder:
    """`family` checks the target's range. `class_weight` maps the labels' text to factors."""

    design: Design
    family: Loss | None = None
    folds: RandomFolds | None = None
    class_weight: Mapping[str, float] | None = None
    checksum: bool = False
    fitting: bool = True

    def __call__(self, chunk: RawChunk, hopeful: bool = False) -> Encoded:
        """`hopeful` skips a sweep for NaN and infinity, for callers whose sums would show them."""
        design, shape, roles = self.design, self.design.shape, self.design.roles
        read = _Reading(chunk, design)
        keys = [read.category(name) for name in roles.keys]
        clusters = tuple(map(read.category, roles.clusters))
        block = DesignBlock(
            chunk.n_rows,
            read.strips(shape.variables),
            read.sparse(shape.sparse),
            tuple(map(read.category, shape.categoricals)),
            tuple(read.floats(name) for name in roles.targets),
            None if roles.label is None else Coded.combine([read.category(roles.label)]),
            None if roles.weight is None else read.floats(roles.weight),
            None if roles.offset is None else read.floats(roles.offset),
            cluster=clusters[0] if clusters else None,
            clusters=clusters,
            effects=tuple(map(read.category, design.absorbed_columns)),
            share=chunk.share,
        )
        if self.folds is not None:
            keys = [self.folds.assign(chunk, keys[0] if keys else None)]
        if not hopeful or read.missing or block.weight is not None or self.class_weight:
            read.check_strips()
        usable = read.usable()
        dropped = None if usable is None else ~usable
        n_dropped = 0 if usable is None else chunk.n_rows - int(usable.sum())
        if roles.weight is not None and block.weight is not None:
            read.require(roles.weight, block.weight, ~(block.weight < 0), "weights are 0 or more")
        block = self._class_weighted(block)
        if block.weight is not None and not block.weight.all():
            usable = (block.weight > 0) & (True if usable is None else usable)
        rows = None if usable is None else np.flatnonzero(usable)
        if rows is not None:
            block, keys = block.take(rows), [key[rows] for key in keys]

        block = replace(
            block,
            targets=tuple(map(partial(read.target, self), roles.targets, block.targets)),
            key=Coded.combine(keys).pruned() if keys else None,
        )
        if self.fitting:
            self._watch.check(block)
        checksum = row_checksum(block) if self.checksum else 0
        return Encoded(
            block, Tally(block.n_rows, n_dropped, read.missing_counts(), checksum), rows, dropped
        )

    @cached_property
    def _watch(self) -> LevelWatch:
        return LevelWatch(self.design)

    def _class_weighted(self, block: DesignBlock) -> DesignBlock:
        if self.class_weight is None or block.label is None:
            return block
        factors = [
            self.class_weight.get(class_key(level), 1.0) for level in block.label.levels.tolist()
        ]
        return replace(block, weight=block.weighted(np.array([*factors, 1.0])[block.label.codes]))


class _Reading:
    """The conversion of one chunk, which notes the missing values on its way."""

    def __init__(self, chunk: RawChunk, design: Design) -> None:
        self.chunk, self.design = chunk, design
        self.coded: dict[str, Coded] = {}
        self.missing: dict[str, np.ndarray] = {}
        self.missing_in_sparse: Counter[str] = Counter()
        self.unchecked: tuple[np.ndarray, ...] = ()
        self.computed: list[tuple[str, np.ndarray]] = []

    def usable(self) -> np.ndarray | None:
        """The rows with no missing value, if some have one. Their expressions must be finite."""
        usable = ~np.any(list(self.missing.values()), axis=0) if self.missing else None
        for name, values in self.computed:
            used = values if usable is None else values[usable]
            self.require(name, used, np.isfinite(used), "a formula's terms must be finite")
        return usable

    def missing_counts(self) -> dict[str, int]:
        counts = {name: int(rows.sum()) for name, rows in self.missing.items() if name}
        return counts | self.missing_in_sparse

    def refuse(self, name: str, problem: str) -> NoReturn:
        raise DataError(f"Column {name!r} in {self.chunk.origin} {problem}")

    def require(self, name: str, values: Any, allowed: np.ndarray, rule: str) -> None:
        if not allowed.all():
            value = values[np.argmin(allowed)]
            sign = "negative " if value < 0 else ""
            self.refuse(
                name, f"has the {sign}value {value:g}, but {rule}. Correct or filter those rows."
            )

    def _note_missing(self, name: str, rows: np.ndarray) -> None:
        if self.design.missing == "error":
            self.refuse(
                name,
                "has missing values (null or NaN), or is absent there. Fill them in, or pass "
                'missing="drop" to leave those rows out.',
            )
        self.missing[name] = rows

    def _column(self, name: str, as_number: bool) -> Column:
        column = self.chunk.table.column(name)
        kind, expected = kind_of(type_of(column)), self.design.kinds.get(name, Kind.NUMBER)
        agrees = kind == expected or (
            expected == Kind.EMPTY and not (as_number and kind is Kind.TEXT)
        )
        if agrees and kind is not Kind.NESTED:
            return column
        if not is_all_missing(column):  # Writers give a column of nulls any type.
            problem = f"holds {kind}, but elsewhere it holds {expected}."
            self.refuse(name, f"{problem} Give it one type everywhere.")
        return np.full(len(column), np.nan)

    def number(self, name: str) -> np.ndarray:
        expression = self.design.expressions.get(name)
        if expression is None:
            return self._checked(name, to_numbers(self._column(name, as_number=True)))
        inputs = {column: self.number(column) for column in expression.columns}
        values = expression.evaluate(inputs.__getitem__)
        self.computed.append((name, values))
        return values

    def floats(self, name: str) -> np.ndarray:
        return self.number(name).astype(float, copy=False)

    def _checked(self, name: str, values: np.ndarray) -> np.ndarray:
        if not _surely_finite(values):
            if np.isinf(values).any():
                self.refuse(name, "has infinite values (inf). Replace them, or filter those rows.")
            if (rows := np.isnan(values)).any():
                self._note_missing(name, rows)
        return values

    def strips(self, names: tuple[str, ...]) -> tuple[np.ndarray, ...]:
        """The variables. Those that need no conversion are left for `check_strips`."""
        strips = self.chunk.table.numbers(names) if self.design.has_plain_variables else None
        if strips is None:
            return tuple(self.number(name)[None] for name in names)
        self.unchecked = tuple(s if isinstance(s, np.ndarray) else s.toarray() for s in strips)
        return self.unchecked

    def check_strips(self) -> None:
        start, strips = 0, self.unchecked
        if len(strips) > 1 and self.chunk.n_rows < 2_000:  # One call beats many short ones.
            strips = (np.concatenate(strips, dtype=float),)
        for strip in strips:
            if not _surely_finite(strip):
                for j in np.flatnonzero(~np.isfinite(strip).all(axis=1)):
                    self._checked(self.design.shape.variables[start + j], strip[j])
            start += len(strip)

    def sparse(self, names: tuple[str, ...]) -> sp.csr_array | None:
        if not names:
            return None
        strips = self.chunk.table.numbers(names) or [self.number(name)[None] for name in names]
        matrix = (strips[0] if len(strips) == 1 else np.concatenate(strips)).T
        matrix = matrix if isinstance(matrix, sp.csr_array) else sp.csr_array(matrix, dtype=float)
        if not _surely_finite(matrix.data):
            entries = matrix.tocoo()
            bad = ~np.isfinite(entries.data)
            for worst in np.r_[np.flatnonzero(np.isinf(entries.data)), np.flatnonzero(bad)][:1]:
                name = names[entries.col[worst]]
                self._checked(name, entries.data[[worst]])
                del self.missing[name]
            self.missing[""] = np.bincount(entries.row[bad], minlength=matrix.shape[0]) > 0
            self.missing_in_sparse.update(names[j] for j in entries.col[bad])
        return matrix

    def category(self, name: str) -> Coded:
        """A column in several roles is coded once."""
        if name not in self.coded:
            self.coded[name] = self._category(name)
        return self.coded[name]

    def _category(self, name: str) -> Coded:
        coded = to_categories(self._column(name, as_number=False))
        levels, codes = coded.levels, coded.codes
        if levels.dtype == float and (np.abs(self._checked(name, levels)) >= EXACT_INTEGERS).any():
            problem = "has numbers too long for float64 to tell apart as categories."
            self.refuse(name, f"{problem} Store it as 64-bit integers or as text.")
        if codes.min(initial=0) < 0:
            self._note_missing(name, codes < 0)
        return Coded(levels, codes)

    def target(self, encoder: Encoder, name: str, y: np.ndarray) -> np.ndarray:
        """A fit takes the family's response. Scores are of the target as it is."""
        family = encoder.family
        if family is None:
            return y
        if (allowed := family.allows(y)) is not None:
            self.require(name, y, allowed, family.target_rule())
        return family.response(y) if encoder.fitting else y


def _surely_finite(values: np.ndarray) -> bool:
    """One quick sweep. It may also fail on huge finite values."""
    if values.dtype.kind != "f":
        return True
    if values.itemsize < 4 or not values.flags.forc:
        return bool(np.isfinite(values).all())
    flat = values.ravel("K")
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(np.isfinite(np.dot(flat, flat)))
