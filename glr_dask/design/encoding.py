"""From a raw chunk to a `DesignBlock`, for fitting and for prediction alike."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from glr_dask.design.checking import CheckedChunk
from glr_dask.design.decay import Decay
from glr_dask.design.design import Design
from glr_dask.design.hashing import RandomFolds, row_checksum
from glr_dask.design.levels import LevelWatch
from glr_dask.design.values import RowValues
from glr_dask.errors import DataError
from glr_dask.execution.summing import add
from glr_dask.losses.loss import Loss
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.levels import Coded, class_key
from glr_dask.sources.source import RawChunk


@dataclass(frozen=True)
class Tally:
    """Rows used and dropped. The `checksum`, where taken, does not depend on the rows' order."""

    n_rows: int = 0
    n_dropped: int = 0
    missing_by_column: Mapping[str, int] = field(default_factory=dict)
    checksum: int = 0
    newest: float = -np.inf  # The latest time among the rows used, under a half-life.

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.n_rows + other.n_rows,
            self.n_dropped + other.n_dropped,
            add(dict(self.missing_by_column), dict(other.missing_by_column)),
            (self.checksum + other.checksum) % 2**64,
            max(self.newest, other.newest),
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


@dataclass(frozen=True, eq=False)
class Encoder:
    """`family` checks the target's range. `class_weight` maps the labels' text to factors."""

    design: Design
    family: Loss | None = None
    folds: RandomFolds | None = None
    class_weight: Mapping[str, float] | None = None
    checksum: bool = False
    fitting: bool = True
    decay: Decay | None = None

    def __call__(self, chunk: RawChunk) -> Encoded:
        try:
            return self._encode(chunk)
        except DataError:
            for part in chunk.parts() if chunk.separate else ():
                self._encode(part)  # Among files that were joined, the one at fault names itself.
            raise

    def _encode(self, chunk: RawChunk) -> Encoded:
        design, roles = self.design, self.design.roles
        checked = CheckedChunk(chunk, design)
        dropped = checked.dropped
        values = RowValues(checked, None if dropped is None else np.flatnonzero(~dropped))
        weight = self._weight(values)
        if weight is not None and not weight.all():
            values, weight = values.where(weight > 0), weight[weight > 0]
        times = np.empty(0) if roles.time is None else values.number(roles.time)
        if self.decay is not None and self.decay.newest is not None:
            weight = self.decay.factors(times) * (1.0 if weight is None else weight)

        block = DesignBlock(
            values.n_rows,
            values.variables(),
            values.sparse(),
            tuple(map(values.categorical, design.shape.categoricals)),
            tuple(self._target(values, name) for name in roles.targets),
            None if roles.label is None else Coded.combine([values.category(roles.label)]),
            weight,
            None if roles.offset is None else values.number(roles.offset),
            self._key(values),
            clusters=tuple(map(values.category, roles.clusters)),
            effects=tuple(map(values.category, design.absorbed_columns)),
            share=chunk.share * values.n_rows / max(chunk.n_rows, 1),
        )
        if self.fitting:
            self._watch.check(block)
        n_dropped = 0 if dropped is None else int(np.count_nonzero(dropped))
        checksum = row_checksum(block) if self.checksum else 0
        newest = float(times.max(initial=-np.inf))
        tally = Tally(block.n_rows, n_dropped, dict(checked.n_missing), checksum, newest)
        return Encoded(block, tally, values.rows, dropped)

    @cached_property
    def _watch(self) -> LevelWatch:
        return LevelWatch(self.design)

    def _weight(self, values: RowValues) -> np.ndarray | None:
        roles, weight = self.design.roles, None
        if roles.weight is not None:
            weight = values.number(roles.weight)
            values.checked.require(roles.weight, weight, weight >= 0, "weights are 0 or more")
        if self.class_weight is None or roles.label is None:
            return weight
        label = values.category(roles.label)
        factors = [self.class_weight.get(class_key(level), 1.0) for level in label.levels.tolist()]
        return np.array(factors)[label.codes] * (1.0 if weight is None else weight)

    def _target(self, values: RowValues, name: str) -> np.ndarray:
        """A fit takes the family's response. Scores are of the target as it is."""
        y, family = values.number(name), self.family
        if family is None:
            return y
        if (allowed := family.allows(y)) is not None:
            values.checked.require(name, y, allowed, family.target_rule())
        return family.response(y) if self.fitting else y

    def _key(self, values: RowValues) -> Coded | None:
        checked, names = values.checked, self.design.roles.keys
        if self.folds is None:
            return Coded.combine(list(map(values.category, names))).pruned() if names else None
        folds = self.folds.assign(checked.chunk, checked.categories[names[0]] if names else None)
        return (folds if values.rows is None else folds[values.rows]).pruned()
