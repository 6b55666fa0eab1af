"""All that shapes a file's summary, apart from the file itself: the key of a store's entry."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from glr_dask.design.encoding import Encoder
from glr_dask.sources.columns import loose
from glr_dask.sources.files.hive import KeyType
from glr_dask.sources.files.reading import FilePiece
from glr_dask.sources.files.source import FileSource
from glr_dask.storage import schema  # noqa: F401 - It declares the stored forms.
from glr_dask.storage.codec import Codec, Json

_CODEC = Codec(brief=True)

# The fields that change no sum. Any other counts, but only once it is away from its default, so
# that a new option neither voids a store nor is answered from an entry that lacks it.
_NAMING_ONLY = (
    *("terms", "features", "intercept", "formula", "several_targets", "types"),
    *("inferred", "encoded", "features_given"),
)
_CHECKING_ONLY = ("checksum", "fitting")


def digest(value: Json) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:20]


@dataclass(frozen=True, eq=False)
class Recipe:
    """The summary `name` with its `settings`, of rows as the `encoder` reads them.

    `key_types` are those of the Hive keys in use, and `columns` those that every file must have.
    """

    name: str
    settings: object
    encoder: Encoder
    key_types: Mapping[str, KeyType]
    columns: list[str] | None

    @staticmethod
    def of(name: str, settings: object, encoder: Encoder, source: FileSource) -> Recipe:
        request = encoder.design.request()
        used = set(map(loose, request.columns))
        key_types = {key: kind for key, kind in source.key_types.items() if loose(key) in used}
        expected = source.reader(request).expected
        return Recipe(name, settings, encoder, key_types, expected and sorted(expected[0]))

    @cached_property
    def stated(self) -> dict[str, Json]:
        return {
            "summary": [self.name, _CODEC.encode(self.settings)],
            "design": _CODEC.encode_fields(self.encoder.design, without=_NAMING_ONLY),
            "reading": _CODEC.encode_fields(self.encoder, without=("design", *_CHECKING_ONLY)),
            "key_types": {key: [str(k.type), k.spelt] for key, k in self.key_types.items()},
            "columns": self.columns,
            "uuids": sorted(
                name for name, kind in self.encoder.design.types.items() if kind == "uuid"
            ),
        }

    @cached_property
    def _shared(self) -> str:
        return digest(self.stated)

    def key(self, piece: FilePiece) -> str:
        """With the file's own Hive keys, and what is left of the filter for its rows."""
        rule = [[(c.column, c.operator, c.value) for c in each] for each in piece.rule]
        own = _CODEC.encode([rule, piece.file.keys])
        return digest([self._shared, own, *self._stored_names(piece)])

    def _stored_names(self, piece: FilePiece) -> list[str]:
        """Where a table keeps the columns in use. Its other columns may change freely."""
        if (names := piece.file.view.names) is None:
            return []
        used = self._used | {loose(test.column) for each in piece.rule for test in each}
        return sorted(repr(pair) for pair in names.items() if loose(pair[1]) in used)

    @cached_property
    def _used(self) -> set[str]:
        return set(map(loose, self.encoder.design.request().columns))


def start_key(encoder: Encoder, folders: list[str]) -> str:
    """Any start gives the same fit, so this leaves out what may drift, such as class weights."""
    design = encoder.design
    return digest(_CODEC.encode([folders, design.roles, design.features, encoder.family]))
