"""A file system with its credentials: requests are retried, and secrets stay out of messages."""

from __future__ import annotations

import io
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import cloudpickle
import fsspec
from fsspec.implementations.local import LocalFileSystem

_PAUSES = (0.1, 0.5, 2.0)  # Seconds before each retry.
_PERMANENT = (FileNotFoundError, PermissionError, FileExistsError, NotADirectoryError)
_SECRET_WORDS = ("key", "secret", "token", "pass", "credential", "auth", "connection", "sig")
_LOGIN = re.compile(r"://([^/:@]*:(?!\d+/)([^@]+))@")  # user:password, and the password alone.
_QUERY = re.compile(r"[?&]([^=&/]+)=([^&]*)")


class StorageError(OSError):
    """A file system kept failing."""


class FileSystem:
    def __init__(
        self, url: str | os.PathLike[str], options: Mapping[str, Any] | None = None
    ) -> None:
        """The file system of a URL or path. `root` is the path within it."""
        url, options = os.fspath(url), dict(options or {})
        self._in_url = _longest_first(_secrets_in_url(url))
        self._secrets = _longest_first([*self._in_url, *_secrets(options)])
        try:
            self.fs, self.root = fsspec.core.url_to_fs(url, **options)
        except (ImportError, TypeError, ValueError) as error:
            raise StorageError(self.scrub(f"Cannot open {url}: {error}")) from None
        self.is_local = isinstance(self.fs, LocalFileSystem)

    def __getstate__(self) -> dict[str, Any]:
        """Unpack the store's client only in a task, where a missing package is a plain error."""
        state = dict(vars(self))
        if not self.is_local and "fs" in state:
            state["_packed"] = cloudpickle.dumps(state.pop("fs"))
        return state

    @cached_property
    def fs(self) -> Any:
        try:
            return cloudpickle.loads(vars(self)["_packed"])
        except ImportError as error:
            raise StorageError(
                f"A worker cannot open the file system ({error}). Install its package there."
            ) from None

    def __repr__(self) -> str:
        return f"FileSystem({self.url('')!r})"

    def scrub(self, text: str) -> str:
        return _without(self._secrets, text)

    def url(self, path: str) -> str:
        """A path as users know it, with no credentials.

        Only a URL's own secrets can be in it. A bucket that is named like a key keeps its name.
        """
        return path if self.is_local else _without(self._in_url, self.fs.unstrip_protocol(path))

    def call(self, method: str, path: str, *arguments: Any, **options: Any) -> Any:
        """Call an fsspec method, afresh rather than from a cached listing."""
        request = getattr(self.fs, method)
        if self.is_local:
            return request(path, *arguments, **options)
        for pause in (*_PAUSES, None):
            try:
                self.fs.invalidate_cache()
                return request(path, *arguments, **options)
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


def _is_secret(name: object) -> bool:
    return any(word in str(name).lower() for word in _SECRET_WORDS)


def _secrets(options: Mapping[str, Any], inside: bool = False) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value, inside or _is_secret(name))
        elif isinstance(value, str):
            yield from _secrets_in_url(value)  # An endpoint's or a proxy's.
            if inside or _is_secret(name):
                yield value


def _secrets_in_url(url: str) -> Iterator[str]:
    """Logins and signatures, both as they are written and as a client may decode them."""
    if "://" in url:
        found = [text for login in _LOGIN.findall(url) for text in login]
        found += [value for name, value in _QUERY.findall(url) if _is_secret(name)]
        yield from (spelling for text in found for spelling in (text, unquote(text)))


def _longest_first(secrets: Iterable[str]) -> list[str]:
    return sorted({secret for secret in secrets if len(secret) > 3}, key=len, reverse=True)


def _without(secrets: Iterable[str], text: str) -> str:
    for secret in secrets:
        text = text.replace(secret, "***")
    return text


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
