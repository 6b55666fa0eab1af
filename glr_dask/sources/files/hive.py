"""Hive keys: the columns that are spelt in folder names, as in `date=2026-01-01/`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glr_dask.sources.columns import loose

_NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_TYPES = (pa.int64(), pa.float64(), pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))


def above_keys(folder: str) -> str:
    return re.sub(r"(/[^/=]+=[^/]*)+$", "", folder)


def keys_of_folder(folder: str, base: str) -> dict[str, str | None]:
    """The keys below `base`, and those of the partition folders that `base` itself ends in."""
    above = base.split("/")
    folders = folder[len(base) :].split("/")
    while above and "=" in above[-1]:
        folders.insert(0, above.pop())
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(name): None if text in _NULLS else unquote(text) for name, text in pairs}


@dataclass(frozen=True)
class KeyType:
    """`spelt` marks numbers such as 007 or 1.10 that, as categories, must keep their spelling.

    `clashing` marks those of which some differ in nothing else, such as 1.1 and 1.10.
    `declared` marks a type that a table states, where folders' names only suggest one.
    """

    type: pa.DataType
    spelt: bool = False
    clashing: bool = False
    declared: bool = field(default=False, repr=False)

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
                if candidate == pa.int64() and _are_long_integers(values):
                    return KeyType(pa.decimal128(38, 0), spelt=True)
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

    def for_keeping(self, as_category: bool) -> pa.DataType:
        """A type for output that is the same whether tonight's folder is 09, 10 or 10.5."""
        if self.declared or self.type == pa.bool_() or pa.types.is_temporal(self.type):
            return self.type
        return pa.string() if as_category or self.type == pa.string() else pa.float64()

    def column(self, value: object, n_rows: int, as_category: bool = False) -> pa.Array:
        return self.runs([value], [n_rows], as_category)

    def runs(self, values: Sequence[object], lengths: Sequence[int], as_category: bool) -> pa.Array:
        """A column in which each value is repeated so many times."""
        kind = self.for_use(as_category)
        if all(value is None for value in values):
            return pa.nulls(sum(lengths), kind)
        typed = pa.array(values, kind if self.declared else pa.string()).cast(kind)
        places = np.repeat(np.arange(len(values), dtype=np.int32), lengths)
        return (typed.dictionary_encode() if as_category else typed).take(places)


def _are_long_integers(texts: pa.Array) -> bool:
    """Ids past 64 bits, which floats would merge."""
    return pc.all(pc.match_substring_regex(texts, r"^-?\d{1,38}$")).as_py()


def key_types(keys_of_files: Iterable[Mapping[str, Any]]) -> dict[str, KeyType]:
    """Each key's type, from all folders, so that it does not depend on which a filter picks."""
    seen: dict[str, set[str | None]] = {}
    for keys in keys_of_files:
        for name, text in keys.items():
            seen.setdefault(name, set()).add(text)
    alike: dict[str, set[str | None]] = {}
    for name, texts in seen.items():
        alike.setdefault(loose(name), set()).update(texts)
    return {name: KeyType.of([t for t in alike[loose(name)] if t is not None]) for name in seen}
