"""Values as strict JSON. Decoding builds only the classes declared `stored`, and runs no code.

A value that JSON lacks is an object whose "$" says what it is. docs/formats-and-limits.md lists
them all.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Set
from dataclasses import MISSING, Field, dataclass, fields
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp

from glr_dask.losses.families import LOSSES, make_loss
from glr_dask.losses.loss import Loss
from glr_dask.matrix.texts import Texts
from glr_dask.storage.packing import Packing, UnstorableError
from glr_dask.storage.scalars import SCALAR_BY_CLASS, SCALAR_BY_NAME
from glr_dask.stored import FORM_BY_CLASS, FORM_BY_NAME

Json: TypeAlias = Any

DAMAGE = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)
"""What decoding raises for anything that encoding could not have written."""

_PLAIN = {str, int, bool, type(None)}


class UnknownKindError(LookupError):
    """A file names a kind of value that only a later release can have written."""


@dataclass(frozen=True)
class Codec:
    """A `brief` codec leaves out the fields at their default, so a new field changes no digest.

    A JSON array stands for the type `sequence`. The other one of list and tuple is marked.
    """

    packing: Packing = Packing()
    brief: bool = False

    def encode(self, value: object, sequence: type = list) -> Json:
        if isinstance(value, np.generic) and type(value) not in SCALAR_BY_CLASS:
            value = value.item()
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, Real) and not isinstance(value, np.timedelta64):
            number = float(value)
            return number if math.isfinite(number) else {"$": "number", "value": repr(number)}
        if scalar := SCALAR_BY_CLASS.get(type(value)):
            return {"$": scalar.name, "value": scalar.write(value)}
        if form := FORM_BY_CLASS.get(type(value)):
            return {"$": form.name, **self.encode_fields(value)}
        if isinstance(value, Loss):
            parameters = self.encode(value.parameters, tuple)
            return {"$": "loss", "name": value.name, "link": value.link.name, **parameters}
        if isinstance(value, np.ndarray | Texts):
            array = np.asarray(value)
            return {"$": "array", "shape": list(array.shape), **self._encode_array(array)}
        if isinstance(value, sp.csr_array):
            parts = [value.data, value.indices, value.indptr]
            return {"$": "sparse", "shape": list(map(int, value.shape)), "csr": self.encode(parts)}
        return self._encode_collection(value, sequence)

    def _encode_collection(self, value: object, sequence: type) -> Json:
        if isinstance(value, Mapping):
            if all(isinstance(key, str) and key != "$" for key in value):
                return {key: self.encode(item, sequence) for key, item in value.items()}
            keys, items = (
                self._encode_each(value, tuple),
                self._encode_each(value.values(), sequence),
            )
            return {"$": "mapping", "keys": keys, "values": items}
        if isinstance(value, list | tuple):
            items = self._encode_each(value, sequence)
            if isinstance(value, sequence):
                return items
            return {"$": "list" if isinstance(value, list) else "tuple", "values": items}
        if isinstance(value, Set | range | pd.Index | pd.Series):
            return self.encode(list(value), sequence)
        raise UnstorableError(
            f"A value of type {type(value).__name__} cannot be saved: {value!r:.80}. Use numbers, "
            "text or dates, or lists or dicts of those."
        )

    def _encode_each(self, values: Collection[object], sequence: type) -> list[Json]:
        if set(map(type, values)) <= _PLAIN:
            return list(values)
        return [self.encode(value, sequence) for value in values]

    def _encode_array(self, array: np.ndarray) -> dict[str, Json]:
        if array.dtype.kind not in "OUS":
            return self.packing.write(array)
        values = array.ravel().tolist()
        if set(map(type, values)) == {tuple} and len(set(map(len, values))) == 1 and values[0]:
            columns = [self._encode_each(column, tuple) for column in zip(*values, strict=True)]
            return {"type": "tuples", "columns": columns}
        return {"type": _OBJECT_TYPES[array.dtype.kind], "values": self._encode_each(values, tuple)}

    def encode_fields(self, value: Any, without: Collection[str] = ()) -> dict[str, Json]:
        """The fields of a `stored` class by their keys, `without` those of some names."""
        return {
            key: self.encode(getattr(value, field.name), _sequence_of(field))
            for key, field in _fields_by_key(type(value)).items()
            if field.name not in without
            and not (self.brief and _is_default(field, getattr(value, field.name)))
        }

    def decode(self, item: Json, sequence: type = list) -> Any:
        if isinstance(item, list):
            return sequence(self._decode_each(item, sequence))
        if not isinstance(item, dict):
            return item
        match item.get("$"):
            case None:
                return {key: self.decode(each, sequence) for key, each in item.items()}
            case "number":
                return float(item["value"])
            case "list":
                return self._decode_each(item["values"], sequence)
            case "tuple":
                return tuple(self._decode_each(item["values"], sequence))
            case "mapping":
                keys = self._decode_each(item["keys"], tuple)
                return dict(zip(keys, self._decode_each(item["values"], sequence), strict=True))
            case "array":
                return self._decode_array(item).reshape(item["shape"])
            case "sparse":
                return checked_csr(self.decode(item["csr"]), item["shape"])
            case "loss":
                return self._decode_loss(item)
            case name if name in SCALAR_BY_NAME:
                return SCALAR_BY_NAME[name].read(item["value"])
            case name if name in FORM_BY_NAME:
                return self.decode_fields(FORM_BY_NAME[name].kind, item)
            case name:
                raise UnknownKindError(name)

    def _decode_each(self, items: list[Json], sequence: type) -> list[Any]:
        if set(map(type, items)) <= _PLAIN:
            return items
        return [self.decode(item, sequence) for item in items]

    def _decode_array(self, item: Json) -> np.ndarray:
        if item["type"] == "tuples":
            columns = [self._decode_each(column, tuple) for column in item["columns"]]
            return np.fromiter(zip(*columns, strict=True), object)
        if item["type"] not in _OBJECT_TYPES.values():
            return self.packing.read(item)
        values = np.fromiter(self._decode_each(item["values"], tuple), object)
        return values if item["type"] == "any" else values.astype(item["type"])

    def _decode_loss(self, item: Json) -> Loss:
        if item["name"] not in LOSSES:
            raise UnknownKindError(item["name"])
        names = {field.name for field in fields(LOSSES[item["name"]])} & item.keys()
        return make_loss(item["name"], **{name: self.decode(item[name], tuple) for name in names})

    def decode_fields(self, kind: type, item: Json, /, **given: object) -> Any:
        """A `stored` class, from the fields `given` and the keys that it knows in the `item`."""
        found = {
            field.name: self.decode(item[key], _sequence_of(field))
            for key, field in _fields_by_key(kind).items()
            if key in item and field.name not in given
        }
        return kind(**found, **given)


_OBJECT_TYPES = {"O": "any", "U": "str", "S": "bytes"}


def from_keys(name: str, values: Mapping[str, object]) -> Any:
    """The class that is stored as `name`, from the decoded values of its keys."""
    kind = FORM_BY_NAME[name].kind
    known = _fields_by_key(kind)
    return kind(**{known[key].name: value for key, value in values.items()})


def checked_csr(parts: list[np.ndarray], shape: list[int]) -> sp.csr_array:
    matrix = sp.csr_array(tuple(parts), shape=tuple(shape))
    matrix.check_format(full_check=True)
    return matrix


def _fields_by_key(kind: type) -> dict[str, Field[Any]]:
    keys = FORM_BY_CLASS[kind].keys
    return {keys.get(field.name, field.name): field for field in fields(kind) if field.init}


def _sequence_of(field: Field[Any]) -> type:
    return list if "list[" in str(field.type) else tuple


def _is_default(field: Field[Any], value: object) -> bool:
    default = field.default if field.default_factory is MISSING else field.default_factory()
    return type(value) is type(default) and value == default
