"""Levels of text, kept in Arrow, so that no level costs a Python object or holds the GIL."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator
from os.path import commonprefix
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glr_dask.kernels.encoding import leading_bytes, search_texts

_FEW_LEVELS = 2_000  # Hashing so many anew for each chunk is cheap, and needs no compiled loop.


class Texts:
    """Strings that read like a one-dimensional array of objects. As levels, they are sorted."""

    dtype = np.dtype(object)

    def __init__(self, array: pa.LargeStringArray) -> None:
        self.array = array

    @staticmethod
    def of(strings: Any) -> Texts:
        return (
            strings if isinstance(strings, Texts) else Texts(pa.array(strings, pa.large_string()))
        )

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: Any) -> Any:
        """A string for a position; `Texts` for a slice, a mask or several positions."""
        if isinstance(index, int | np.integer):
            return self.array[index].as_py()
        if isinstance(index, slice):
            return Texts(self.array[index])
        index = np.asarray(index)
        if index.dtype == bool:
            return Texts(self.array.filter(index))
        return Texts(self.array.take(index.astype(np.intp, copy=False)))

    def __iter__(self) -> Iterator[str]:
        return iter(self.tolist())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.array.to_numpy(zero_copy_only=False), dtype)

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array:
        return self.array if type is None else self.array.cast(type)

    def __repr__(self) -> str:
        return f"Texts({np.asarray(self)})"

    def tolist(self) -> list[str]:
        return np.asarray(self).tolist()

    @property
    def nbytes(self) -> int:
        return self.array.nbytes

    def finder(self) -> Callable[[str], int]:
        """A function that says where one string stands among these levels, or -1."""
        ends, data = (buffer.data for buffer in self._buffers())
        places = range(len(self))

        def level(place: int) -> bytes:
            return data[ends[place] : ends[place + 1]].tobytes()

        def find(text: str) -> int:
            wanted = text.encode(errors="surrogatepass")
            place = bisect_left(places, wanted, key=level)
            return place if place in places and level(place) == wanted else -1

        return find

    def positions(self, values: Texts) -> np.ndarray:
        """Where each value stands among these levels, or -1."""
        if len(self) > _FEW_LEVELS and is_ascending(values.array):
            return self._search(values).clip(-1)
        return pc.index_in(values.array, self.array).fill_null(-1).to_numpy().astype(np.intp)

    def union(self, other: Texts) -> Texts:
        if max(len(self), len(other)) <= _FEW_LEVELS:
            return Texts(pc.unique(pa.concat_arrays([self.array, other.array])).sort())
        places = self._search(other)
        fresh = np.flatnonzero(places < 0)
        if not len(fresh):
            return self
        order = np.insert(np.arange(len(self)), ~places[fresh], len(self) + fresh)
        return Texts(pa.concat_arrays([self.array, other.array]).take(order))

    def quick_order(self) -> np.ndarray | None:
        """The order that sorts many strings, if the eight bytes after a shared prefix decide it.

        That is so for most codes and ids, and numbers sort several times as fast as strings.
        """
        if len(self) <= _FEW_LEVELS or self.array.null_count:
            return None
        extremes = [text.encode() for text in pc.min_max(self.array).as_py().values()]
        keys = np.empty(len(self), np.int64)
        leading_bytes(*self._buffers(), len(commonprefix(extremes)), keys)
        order = np.argsort(keys)
        return order if np.diff(keys.take(order)).all() else None

    def _search(self, values: Texts) -> np.ndarray:
        places = np.empty(len(values), np.int64)
        search_texts(*values._buffers(), *self._buffers(), places)
        return places

    def _buffers(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each string starts and the last one ends, and the bytes of them all."""
        _, ends, data = self.array.buffers()
        return (
            np.frombuffer(ends, np.int64, len(self) + 1, 8 * self.array.offset),
            np.frombuffer(data or b"", np.uint8),
        )


def is_ascending(values: pa.Array) -> bool:
    """Whether each value is greater than the one before."""
    return len(values) < 2 or pc.less(values[:-1], values[1:]).true_count == len(values) - 1
