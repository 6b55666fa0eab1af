"""Hive keys: the columns that are spelt in folder names, as in `date=2026-01-01/`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from glr_dask.sources.columns import loose

_NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_TYPES = (pa.int64(), pa.float64(), pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))


def keys_in_path(path: str, base: str) -> dict[str, str | None]:
    """The keys below `base`, and those of the partition folders that `base` itself ends in."""
    above = base.split("/")
    folders = path[len(base) :].split("/")[:-1]
    while above and "=" in above[-1]:
        folders.insert(0, above.pop())
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(name): None if text in _NULLS else unquote(text) for name, text in pairs}


@dataclass(frozen=True)
class KeyType:
    """`spelt` marks numbers such as 007 or 1.10 that, as categories, must keep their spelling.

    `clashing` marks those of which some differ in nothing else, such as 1.1 and 1.10.
    """

    type: pa.DataType
    spelt: bool = False
    clashing: bool = False

    @staticmethod
    def of(texts: Iterable[str]) -> KeyType:
        values = pa.array(texts, pa.string())
        if not len(values):
            return KeyType(pa.null())
        if set(pc.utf8_lower(values).to_pylist()) <= {"true", "false"}:
            return KeyType(pa.bool_())
        for candidate in _TYPES:
            try:
                parsed = values.cast(candidate)
            except pa.ArrowInvalid:
                continue
            clashing = len(parsed.unique()) < len(values)
            if candidate == pa.int64():
                return KeyType(candidate, not parsed.cast(pa.string()).equals(values), clashing)
            if candidate == pa.float64():
                numbers = zip(values.to_pylist(), map(repr, parsed.to_pylist()), strict=True)
                is_plain = all(shortest in (text, f"{text}.0") for text, shortest in numbers)
                return KeyType(candidate, not is_plain or clashing, clashing)
            return KeyType(candidate)
        return KeyType(pa.string())

    def for_use(self, as_category: bool) -> pa.DataType:
        return pa.string() if as_category and self.spelt else self.type

    def column(self, value: object, n_rows: int, as_category: bool = False) -> pa.Array:
        kind = self.for_use(as_category)
        if value is None:
            return pa.nulls(n_rows, kind)
        one = pa.array([value]).cast(kind)
        if not as_category:
            return pa.repeat(one[0], n_rows)
        return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), n_rows), one)


def key_types(keys_of_files: Iterable[Mapping[str, str | None]]) -> dict[str, KeyType]:
    """Each key's type, from all folders, so that it does not depend on which a filter picks."""
    seen: dict[str, set[str | None]] = {}
    for keys in keys_of_files:
        for name, text in keys.items():
            seen.setdefault(name, set()).add(text)
    alike: dict[str, set[str | None]] = {}
    for name, texts in seen.items():
        alike.setdefault(loose(name), set()).update(texts)
    return {name: KeyType.of([t for t in alike[loose(name)] if t is not None]) for name in seen}
