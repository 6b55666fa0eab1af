"""The model file and the statistics file: versioned, checked, and written atomically."""

from __future__ import annotations

import hashlib
import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from glr_dask.errors import DataError
from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.storage.atomic import write_atomically
from glr_dask.storage.codec import DAMAGE, decode, encode
from glr_dask.version import __version__

VERSIONS = {"model": 1, "statistics": 1}

Path = str | os.PathLike[str]
Options = Mapping[str, Any] | None


def _header(kind: str) -> dict[str, Any]:
    return {"format": f"glr_dask {kind}", "version": VERSIONS[kind], "written_by": __version__}


def _checksum(content: Any) -> str:
    """Of the values, not their layout, so that reformatting the JSON does no harm."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


@contextmanager
def _opening(kind: str, path: Path, options: Options) -> Iterator[tuple[bytes, str]]:
    files = FileSystem(path, options)
    content, url = files.call("cat_file", files.root), files.url(files.root)
    try:
        yield content, url
    except DataError:
        raise
    except (*DAMAGE, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(
            f"{url} is damaged, or is not a glr_dask {kind} file ({error}). Restore it, or write "
            "it again."
        ) from None


def _require_known(kind: str, document: Any, url: str) -> None:
    if document["format"] != f"glr_dask {kind}" or not document["version"] >= 1:
        raise ValueError(f"its format is {document['format']!r}, version {document['version']!r}")
    if document["version"] > VERSIONS[kind]:
        raise DataError(
            f"{url} has format version {document['version']}, from a newer glr_dask; this one "
            f"reads up to version {VERSIONS[kind]}. Upgrade glr_dask."
        )


def write_model(path: Path, content: Mapping[str, Any], options: Options = None) -> None:
    encoded = encode(content)
    document = _header("model") | {"checksum": _checksum(encoded), "content": encoded}
    files = FileSystem(path, options)
    write_atomically(files, files.root, json.dumps(document, allow_nan=False).encode() + b"\n")


@contextmanager
def reading_model(path: Path, options: Options = None) -> Iterator[dict[str, Any]]:
    """The content. Within the context, too, a malformed value is reported as damage."""
    with _opening("model", path, options) as (content, url):
        document = json.loads(content)
        _require_known("model", document, url)
        if document["checksum"] != _checksum(document["content"]):
            raise ValueError("its checksum does not match")
        yield decode(document["content"])


def write_statistics(path: Path, content: Mapping[str, Any], options: Options = None) -> None:
    """A NumPy .npz archive: a JSON `header`, and the arrays that it names."""
    arrays: dict[str, Any] = {}

    def pack(array: np.ndarray) -> str:
        arrays[f"array_{len(arrays)}"] = array
        return f"array_{len(arrays) - 1}"

    document = _header("statistics") | {"content": encode(content, pack, readable=0)}
    buffer = io.BytesIO()
    np.savez_compressed(buffer, header=np.array(json.dumps(document).encode()), **arrays)
    files = FileSystem(path, options)
    write_atomically(files, files.root, buffer.getvalue())


@contextmanager
def reading_statistics(path: Path, options: Options = None) -> Iterator[dict[str, Any]]:
    with _opening("statistics", path, options) as (content, url):
        if zipfile.ZipFile(io.BytesIO(content)).testzip():  # Before NumPy trusts an array's header.
            raise ValueError("a checksum does not match")
        archive = np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False)
        document = json.loads(archive["header"].item())
        _require_known("statistics", document, url)
        yield decode(document["content"], lambda name: archive[name].tobytes())
