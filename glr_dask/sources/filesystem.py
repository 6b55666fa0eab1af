"""A file system with its credentials: requests are retried, and secrets stay out of messages."""

from __future__ import annotations

import io
import os
import time
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import fsspec
from fsspec.implementations.local import LocalFileSystem

_PAUSES = (0.1, 0.5, 2.0)  # Seconds before each retry.
_PERMANENT = (FileNotFoundError, PermissionError, FileExistsError, NotADirectoryError)
_SECRET_WORDS = ("key", "secret", "token", "pass", "credential", "auth", "connection", "sig")


class StorageError(OSError):
    """A file system kept failing."""


class FileSystem:
    def __init__(
        self, url: str | os.PathLike[str], options: Mapping[str, Any] | None = None
    ) -> None:
        """The file system of a URL or path. `root` is the path within it."""
        url, options = os.fspath(url), dict(options or {})
        parts = urlsplit(url if "://" in url else "")
        in_url = {"password": parts.password, **dict(parse_qsl(parts.query))}
        self._secrets = sorted({*_secrets(options), *_secrets(in_url)}, key=len, reverse=True)
        try:
            self.fs, self.root = fsspec.core.url_to_fs(url, **options)
        except (ImportError, TypeError, ValueError) as error:
            raise StorageError(self.scrub(f"Cannot open {url}: {error}")) from None
        self.is_local = isinstance(self.fs, LocalFileSystem)

    def __repr__(self) -> str:
        return f"FileSystem({self.url('')!r})"

    def scrub(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text

    def url(self, path: str) -> str:
        """A path as users know it, with no credentials."""
        return path if self.is_local else self.scrub(self.fs.unstrip_protocol(path))

    def call(self, method: str, path: str, *arguments: Any, **options: Any) -> Any:
        """Call an fsspec method, afresh rather than from a cached listing."""
        if self.is_local:
            return getattr(self.fs, method)(path, *arguments, **options)
        for pause in (*_PAUSES, None):
            try:
                self.fs.invalidate_cache()
                return getattr(self.fs, method)(path, *arguments, **options)
            except Exception as error:  # Each store's client has error classes of its own.
                permanent = next((kind for kind in _PERMANENT if isinstance(error, kind)), None)
                failure = (permanent or StorageError)(
                    self.scrub(f"Cannot access {self.url(path)}: {type(error).__name__}: {error}")
                )
                if permanent or pause is None or isinstance(error, ValueError | TypeError):
                    break
                time.sleep(pause)
        raise failure  # Outside the handler, so that the original message is not chained to it.

    def reader(self, path: str, size: int) -> str | io.RawIOBase:
        """What Arrow opens: a local path, which it reads natively, or a file object."""
        return path if self.is_local else _RangeReader(self, path, size)


def _secrets(options: Mapping[str, Any], inside: bool = False) -> Iterator[str]:
    for name, value in options.items():
        secret = inside or any(word in str(name).lower() for word in _SECRET_WORDS)
        if isinstance(value, Mapping):
            yield from _secrets(value, secret)
        elif secret and isinstance(value, str) and len(value) > 3:
            yield value


class _RangeReader(io.RawIOBase):
    """Each read is a request of its own, so a failed one can be repeated."""

    def __init__(self, files: FileSystem, path: str, size: int) -> None:
        self.files, self.path, self.length, self.position = files, path, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.length)[whence]
        return self.position

    def read(self, size: int = -1) -> bytes:
        start = self.position
        self.position = self.length if size < 0 else min(start + size, self.length)
        if start >= self.position:
            return b""
        return self.files.call("cat_file", self.path, start=start, end=self.position)
