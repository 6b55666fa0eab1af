"""An opened file of any format, with its columns under the names that users know."""

from __future__ import annotations

from collections import Counter
from functools import cached_property

import pyarrow as pa

from glr_dask.sources.columns import Names, loose
from glr_dask.sources.files.file import File
from glr_dask.sources.files.formats import DAMAGE, explained, format_of, reading


class Opened:
    def __init__(self, file: File) -> None:
        self.file = file
        try:
            self.contents = format_of(file)(file)
        except DAMAGE as error:
            raise explained(file, error) from None

    @cached_property
    def _pairs(self) -> list[tuple[str, str]]:
        """Each column's name of today and its stored name, without those that a table dropped."""
        columns, names = self.contents.columns, self.file.view.names
        if names is None:
            return list(zip(columns, columns, strict=True))
        has_ids = any(isinstance(key, int) for key in names)
        ids = self.contents.field_ids() if has_ids else [None] * len(columns)
        keys = (column if i is None else i for column, i in zip(columns, ids, strict=True))
        return [(names[key], c) for key, c in zip(keys, columns, strict=True) if key in names]

    @cached_property
    def stored(self) -> dict[str, str]:
        """The stored name of each column that is in the file itself, and not in its path."""
        return dict(self._pairs)

    @cached_property
    def names(self) -> Names:
        taken = set(map(loose, self.stored))
        keys = [key for key in self.file.keys if loose(key) not in taken]
        return Names([*(name for name, _ in self._pairs), *keys], self.file.url)

    def default_columns(self) -> list[str]:
        with reading(self.file):
            hidden = self.contents.index_columns()
        return [name for name in self.names.all if self.stored.get(name) not in hidden]

    def column_counts(self) -> Counter[str]:
        """What files with the same columns have in common."""
        return Counter(map(loose, self.default_columns()))

    def type_of(self, name: str, as_category: bool) -> pa.DataType:
        with reading(self.file):
            return self.contents.type_of(self.stored[name], as_category)
