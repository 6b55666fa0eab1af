"""Some rows, checked and ready for arithmetic."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from glr_dask.matrix.levels import Coded

_CENTRE_ROWS = 200  # A centre need only be near the mean.


@dataclass(frozen=True)
class DesignBlock:
    """Rows with no missing or infinite value. Arrays may be views of the user's own: read only.

    `numbers` holds the variables in one or more strips of shape (variables, rows), in any numeric
    type. `key` is each row's fold or group. `share` is roughly the block's part of the dataset.
    """

    n_rows: int
    numbers: tuple[np.ndarray, ...] = ()
    sparse: sp.csr_array | None = None
    categories: tuple[Coded, ...] = ()
    targets: tuple[np.ndarray, ...] = ()
    label: Coded | None = None
    weight: np.ndarray | None = None
    offset: np.ndarray | None = None
    key: Coded | None = None
    clusters: tuple[Coded, ...] = ()
    effects: tuple[Coded, ...] = ()
    share: float = 1.0

    @property
    def total_weight(self) -> float:
        return float(self.n_rows if self.weight is None else self.weight.sum())

    @property
    def nbytes(self) -> int:
        """The memory that the rows take, without their levels."""

        def size(part: Any) -> int:
            if isinstance(part, tuple):
                return sum(map(size, part))
            if isinstance(part, sp.csr_array):
                return size((part.data, part.indices, part.indptr))
            return 0 if part is None else (part.codes if isinstance(part, Coded) else part).nbytes

        return size(tuple(getattr(self, name) for name in _ROW_FIELDS))

    def weighted(self, values: np.ndarray) -> np.ndarray:
        return values if self.weight is None else values * self.weight

    def centre(self) -> np.ndarray:
        """A rough median: within a deviation of the mean, and unmoved by one huge value."""
        if not self.numbers:
            return np.empty(0)
        rows: slice | np.ndarray = slice(None, None, 1 + self.n_rows // _CENTRE_ROWS)
        if self.weight is not None:
            ends = np.cumsum(self.weight)
            rows = np.searchsorted(ends, ends[-1] * (np.arange(_CENTRE_ROWS) + 0.5) / _CENTRE_ROWS)
        some = np.concatenate([strip[:, rows] for strip in self.numbers], dtype=float)
        middle = some.shape[1] // 2
        return np.partition(some, middle, axis=1)[:, middle].copy()

    def with_targets_as_columns(self) -> DesignBlock:
        """The block [X, y]: the targets, less any offset, or the label, join the features.

        Levels that no row has are left out, because this is the block that levels are learnt from.
        """
        targets = [y if self.offset is None else y - self.offset for y in self.targets]
        categories = self.categories if self.label is None else (*self.categories, self.label)
        return replace(
            self,
            numbers=(*self.numbers, *(y[None] for y in targets)),
            categories=tuple(column.pruned() for column in categories),
        )

    def tallied(self) -> DesignBlock:
        """Each label, or each of the targets 0 and 1, once with its total weight.

        That is all that an intercept depends on. Rows that differ in more stay as they are.
        """
        if self.offset is not None or self.key is not None or len(self.targets) > 1:
            return self
        column = self.label or Coded(np.array([0.0, 1.0]), self.targets[0] == 1)
        if self.label is None and (column.codes != self.targets[0]).any():
            return self
        totals = np.bincount(column.codes, self.weight).astype(float)
        codes = np.flatnonzero(totals)
        block = DesignBlock(len(codes), weight=totals[codes])
        if self.label is None:
            return replace(block, targets=(codes.astype(float),))
        return replace(block, label=Coded(column.levels, codes))

    def take(self, rows: np.ndarray | slice) -> DesignBlock:
        """The rows at some positions. Levels stay, even if no row has them any more."""

        def select(part: Any) -> Any:
            if isinstance(part, tuple):
                return tuple(select(item) for item in part)
            if isinstance(part, np.ndarray) and part.ndim == 2:
                contiguous = part.flags.c_contiguous and not isinstance(rows, slice)
                return part.take(rows, axis=1) if contiguous else part[:, rows]  # type: ignore[arg-type]
            return None if part is None else part[rows]

        n_rows = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(rows)
        parts = {name: select(getattr(self, name)) for name in _ROW_FIELDS}
        return DesignBlock(n_rows, share=self.share * n_rows / max(self.n_rows, 1), **parts)

    def tiles(self, n_rows: int) -> Iterator[DesignBlock]:
        if n_rows >= self.n_rows:
            return iter([self])
        return (self.take(slice(start, start + n_rows)) for start in range(0, self.n_rows, n_rows))

    def stacked(self) -> DesignBlock:
        """With the variables in one strip, which makes the block quick to cut many times."""
        if len(self.numbers) < 2:
            return self
        return replace(self, numbers=(np.concatenate(self.numbers, dtype=float),))

    def gathered(self, rows: np.ndarray) -> DesignBlock:
        """`take(rows).stacked()`, with one copy of the variables in place of two."""
        if len(self.numbers) < 2:
            return self.take(rows)
        columns = [column for strip in self.numbers for column in strip]
        stack = np.empty((len(columns), len(rows)))
        for column, place in zip(columns, stack, strict=True):
            np.take(column.astype(float, copy=False), rows, out=place, mode="wrap")  # Unbuffered.
        return replace(replace(self, numbers=()).take(rows), numbers=(stack,))

    def by_key(
        self, wanted: Container[Hashable] | None = None
    ) -> Iterator[tuple[Hashable, DesignBlock]]:
        """The rows of each `wanted` fold or group. Rows with no key all have the key None."""
        if self.key is None:
            yield None, self
            return
        order, counts = self.key.runs()
        ordered = self.gathered(order)
        ends = np.cumsum(counts).tolist()
        for key, count, end in zip(self.key.levels.tolist(), counts.tolist(), ends, strict=True):
            if count and (wanted is None or key in wanted):
                yield key, ordered.take(slice(end - count, end))

    @staticmethod
    def concatenate(blocks: Sequence[DesignBlock]) -> DesignBlock:
        def join(parts: Sequence[Any]) -> Any:
            if isinstance(parts[0], tuple):
                return tuple(join(items) for items in zip(*parts, strict=True))
            if isinstance(parts[0], Coded):
                return Coded.concatenate(parts)
            if sp.issparse(parts[0]):
                return sp.vstack(parts, format="csr")
            return None if parts[0] is None else np.concatenate(parts, axis=-1)

        if len(blocks) == 1:
            return blocks[0]
        blocks = [block.stacked() for block in blocks]
        parts = {name: join([getattr(block, name) for block in blocks]) for name in _ROW_FIELDS}
        n_rows, share = sum(b.n_rows for b in blocks), sum(b.share for b in blocks)
        return DesignBlock(n_rows, share=share, **parts)


_ROW_FIELDS = [field.name for field in fields(DesignBlock) if field.name not in ("n_rows", "share")]
