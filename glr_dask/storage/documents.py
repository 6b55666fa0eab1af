"""The model file and the statistics file: versioned, checked, and written atomically."""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from glr_dask.errors import DataError
from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.storage import schema, version1
from glr_dask.storage.atomic import FileKind, read_file, replace_file
from glr_dask.storage.codec import DAMAGE, Codec, Json, UnknownKindError
from glr_dask.storage.packing import Members
from glr_dask.version import __version__

VERSIONS = {"model": 2, "statistics": 2}

Path = str | os.PathLike[str]
Options = Mapping[str, Any] | None

_UNREADABLE = (*DAMAGE, ArithmeticError, OSError, EOFError, RuntimeError)
_DESCRIPTION = ("estimator", "parameters")

# A model starts with its format, or with its checksum if somebody has sorted the keys.
_MODEL_HEAD = re.compile(
    rb'\s*{\s*("format":\s*"glr_dask model"|"checksum":\s*"[0-9a-f]{64}",\s*"content":)'
)


def _is_statistics(head: bytes) -> bool:
    """Whether it starts a compressed archive whose first member is our header."""
    name_size, extra_size = (int.from_bytes(head[i : i + 2], "little") for i in (26, 28))
    member = head[30 + name_size + extra_size :]
    with suppress(zlib.error):
        return b'"format": "glr_dask statistics"' in zlib.decompressobj(-15).decompress(member, 999)
    return False


MODEL_FILE = FileKind("a glr_dask model", lambda head: bool(_MODEL_HEAD.match(head)))
_STATISTICS_FILE = FileKind("glr_dask statistics", _is_statistics)


def _header(kind: str) -> dict[str, Json]:
    return {"format": f"glr_dask {kind}", "version": VERSIONS[kind], "written_by": __version__}


def _checksum(content: Json) -> str:
    """Of the values, not their layout, so that reformatting the JSON does no harm."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


@contextmanager
def _opening(kind: str, path: Path, options: Options) -> Iterator[tuple[bytes, str]]:
    files = FileSystem(path, options)
    content, url = read_file(files, files.root), files.url(files.root)
    try:
        yield content, url
    except DataError:
        raise
    except UnknownKindError as error:
        raise DataError(
            f"{url} uses {error.args[0]!r}, which this glr_dask does not know. Upgrade glr_dask."
        ) from None
    except (*_UNREADABLE, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(
            f"{url} is damaged, or is not a glr_dask {kind} file ({error}). Restore it, or write "
            "it again."
        ) from None


def _require_known(kind: str, document: Json, url: str) -> None:
    if document["format"] != f"glr_dask {kind}" or not document["version"] >= 1:
        raise ValueError(f"its format is {document['format']!r}, version {document['version']!r}")
    if document["version"] > VERSIONS[kind]:
        raise DataError(
            f"{url} has format version {document['version']}, from a newer glr_dask; this one "
            f"reads up to version {VERSIONS[kind]}. Upgrade glr_dask."
        )


def _save(path: Path, content: bytes, options: Options, kind: FileKind) -> None:
    files = FileSystem(path, options)
    replace_file(files, files.root, content, kind)


def _encoded(content: Mapping[str, Any]) -> dict[str, Json]:
    description = {key: content[key] for key in _DESCRIPTION}
    return Codec().encode(description) | schema.write_model(content["model"], Codec())


def model_checksum(content: Mapping[str, Any]) -> str:
    """The `checksum` that `write_model` would put in the file."""
    return _checksum(_encoded(content))


def write_model(path: Path, content: Mapping[str, Any], options: Options = None) -> None:
    """`content` has the `estimator`'s name, its `parameters` and the fitted `model`."""
    encoded = _encoded(content)
    document = _header("model") | {"checksum": _checksum(encoded), "content": encoded}
    _save(path, json.dumps(document, allow_nan=False).encode() + b"\n", options, MODEL_FILE)


@contextmanager
def reading_model(path: Path, options: Options = None) -> Iterator[dict[str, Any]]:
    """What `write_model` was given. Within the context, too, a malformed value is damage."""
    with _opening("model", path, options) as (text, url):
        document, codec = json.loads(text), Codec()
        _require_known("model", document, url)
        content = document["content"]
        if document["checksum"] != _checksum(content):
            raise ValueError("its checksum does not match")
        if document["version"] == 1:
            yield version1.decode(content)
        else:
            description = {key: codec.decode(content[key]) for key in _DESCRIPTION}
            yield description | {"model": schema.read_model(content, codec)}


def write_statistics(path: Path, statistics: object, options: Options = None) -> None:
    """A NumPy .npz archive: a JSON `header`, and the arrays that it names."""
    members, buffer = Members(), io.BytesIO()
    document = _header("statistics") | {"content": Codec(members).encode(statistics)}
    header = np.array(json.dumps(document, allow_nan=False).encode())
    arrays: dict[str, Any] = {"header": header, **members.arrays}
    np.savez_compressed(buffer, **arrays)
    _save(path, buffer.getvalue(), options, _STATISTICS_FILE)


@contextmanager
def reading_statistics(path: Path, options: Options = None) -> Iterator[object]:
    with _opening("statistics", path, options) as (content, url):
        if zipfile.ZipFile(io.BytesIO(content)).testzip():  # Before NumPy trusts an array's header.
            raise ValueError("a checksum does not match")
        arrays = dict(np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False))
        document = json.loads(arrays["header"].item())
        _require_known("statistics", document, url)
        if document["version"] == 1:
            yield version1.decode_statistics(document["content"], arrays)
        else:
            yield Codec(Members(arrays=arrays)).decode(document["content"])
