"""Arrays of numbers in a document: small ones spelt out, large ones packed without loss."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np


class UnstorableError(TypeError, ValueError):
    """A value has no stored form."""


@dataclass(frozen=True)
class Packing:
    """Arrays of up to `readable` numbers are spelt out.

    Of a larger one that is symmetric in its last two axes, only the upper triangle is kept.
    """

    readable: int = 10_000

    def write(self, array: np.ndarray) -> dict[str, Any]:
        head: dict[str, Any] = {"type": _checked(array.dtype).name}
        if array.size <= self.readable:
            return head | {"values": _spelt(array.ravel())}
        if array.ndim > 1 and np.array_equal(array, array.mT):
            head["triangle"] = True
            array = np.concatenate([array[..., i, i:] for i in range(array.shape[-1])], axis=-1)
        return head | self.pack(array.astype(_checked(array.dtype), copy=False).ravel())

    def read(self, item: Mapping[str, Any]) -> np.ndarray:
        kind = _checked(np.dtype(item["type"]))
        if "values" in item:
            return np.array(item["values"], kind)
        values = self.unpack(item, kind)
        return _mirrored(values, item["shape"]) if item.get("triangle") else values

    def pack(self, values: np.ndarray) -> dict[str, str]:
        """All the first bytes, then all the second ones: signs and exponents then compress."""
        planes = values.view(np.uint8).reshape(len(values), -1).T
        deflate = zlib.compressobj(level=1, strategy=zlib.Z_RLE)
        parts = [deflate.compress(plane.tobytes()) for plane in planes]
        return {"packed": base64.b64encode(b"".join([*parts, deflate.flush()])).decode()}

    def unpack(self, item: Mapping[str, Any], kind: np.dtype) -> np.ndarray:
        planes = np.frombuffer(zlib.decompress(base64.b64decode(item["packed"])), np.uint8)
        return planes.reshape(kind.itemsize, -1).T.flatten().view(kind)


@dataclass(frozen=True)
class Members(Packing):
    """Packs each array as a member of a NumPy archive."""

    readable: int = 0
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def pack(self, values: np.ndarray) -> dict[str, str]:
        name = f"array_{len(self.arrays)}"
        self.arrays[name] = values
        return {"member": name}

    def unpack(self, item: Mapping[str, Any], kind: np.dtype) -> np.ndarray:
        return self.arrays[item["member"]].view(kind)


def _checked(kind: np.dtype) -> np.dtype:
    """The type in little-endian order."""
    if kind.kind not in "biufmM":
        raise UnstorableError(f"An array of {kind} cannot be saved. Use real numbers.")
    return kind.newbyteorder("<")


def _spelt(values: np.ndarray) -> list[Any]:
    if values.dtype.kind in "mM":
        return values.astype(np.int64).tolist()
    finite = np.isfinite(values)
    spelt = values.astype(object)
    spelt[~finite] = values[~finite].astype(str).tolist()
    return spelt.tolist()


def _mirrored(triangles: np.ndarray, shape: list[int]) -> np.ndarray:
    count, size = prod(shape[:-2]), shape[-1]
    triangles = triangles.reshape(count, size * (size + 1) // 2)
    whole, start = np.empty((count, size, size), triangles.dtype), 0
    for i in range(size):
        whole[:, i, i:] = whole[:, i:, i] = triangles[:, start : start + size - i]
        start += size - i
    return whole
