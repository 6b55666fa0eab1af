"""A file system with its credentials: requests are retried, and secrets stay out of messages."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import cloudpickle
import fsspec
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.implementations.local import LocalFileSystem, make_path_posix

from glr_dask.sources.files.ahead import REQUESTS, Answer, Item, ahead

_PAUSES = (0.1, 0.5, 2.0)  # Seconds before each retry.
_PERMANENT = (FileNotFoundError, PermissionError, FileExistsError, NotADirectoryError)
_REFUSAL = re.compile(r"\bForbidden\b|ACCESS_DENIED|AccessDenied|Authorization(Failure|Permission)")
_SECRET_WORDS = ("key", "secret", "token", "pass", "credential", "auth", "connection", "sig")
_LOGIN = re.compile(r"://([^/:@]*:(?!\d+/)([^@]+))@")  # user:password, and the password alone.
_QUERY = re.compile(r"[?&]([^=&/]+)=([^&]*)")
_ALIASES = {"s3a": "s3", "s3n": "s3", "abfss": "abfs", "az": "abfs", "gcs": "gs"}
_ONE_AT_A_TIME = {"ftp", "sftp", "tar", "libarchive", "blockcache", "filecache", "simplecache"}
_TURN = threading.RLock()  # For those clients, which keep one connection, position or index.


class StorageError(OSError):
    """A file system kept failing."""


def scheme_of(url: str) -> str:
    """A URL's scheme in its usual spelling, such as s3 for s3a. A local path has none."""
    scheme, is_url, _ = url.partition("://")
    return _ALIASES.get(scheme, scheme) if is_url else ""


class FileSystem:
    """The file system of a URL or path. `root` is the path within it.

    A `client` that another library made may stand in for fsspec's. Its paths start at the URL.
    """

    def __init__(
        self,
        url: str | os.PathLike[str],
        options: Mapping[str, Any] | None = None,
        client: fsspec.AbstractFileSystem | None = None,
    ) -> None:
        url, options = os.fspath(url), dict(options or {})
        self._in_url = _longest_first(_secrets_in_url(url))
        self._secrets = _longest_first([*self._in_url, *_secrets(options)])
        try:
            self.fs, self.root = (client, "") if client else _connect(url, options)
        except (ImportError, TypeError, ValueError) as error:
            raise StorageError(self.scrub(f"Cannot open {url}: {error}")) from None
        self.is_local = isinstance(self.fs, LocalFileSystem)
        protocol = self.fs.protocol
        self.protocol: str = protocol if isinstance(protocol, str) else protocol[0]
        self._host, self._container = (url, "") if client else self._host_in(url)
        self._archive = "" if self.is_local else _archive_in(url)

    def _host_in(self, url: str) -> tuple[str, str]:
        """The host or account that fsspec leaves out of its paths, and what it puts there.

        Of abfs://lake@mine.dfs.core.windows.net/sales it keeps only lake/sales.
        """
        typed = _LOGIN.sub("://", url.partition("::")[0]).partition("://")[2]
        kept = _LOGIN.sub("://", f"://{self.root.strip('/')}").removeprefix("://")
        host, _, path = typed.partition("/")
        if self.is_local or not host or "://" in kept or kept == typed.rstrip("/"):
            return "", ""
        container = kept.removesuffix(path.partition("?")[0].rstrip("/"))
        if container.strip("/") == host:
            return "", ""
        return f"{self.protocol}://{host}/", container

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
        if self.is_local:
            return path
        if self._host:
            url = self._host + path.lstrip("/").removeprefix(self._container).lstrip("/")
        else:
            url = path if "://" in path else self.fs.unstrip_protocol(path)
        return _without(self._in_url, url + self._archive)

    def identity(self, path: str) -> str:
        """What tells a file from all others, as its URL may not once the secrets are left out."""
        return " ".join([self.protocol, self._host, self._archive, path])

    def is_like(self, other: FileSystem) -> bool:
        """Whether either can stand for the other."""
        is_same = self.fs is other.fs and self.identity("") == other.identity("")
        return is_same and self._in_url == other._in_url

    def each(self, function: Callable[[Item], Answer], items: Iterable[Item]) -> Iterator[Answer]:
        """`map`, for a function that makes requests. Remote ones are made many at a time."""
        return map(function, items) if self.is_local else ahead(function, items)

    def read(self, path: str, places: range) -> bytes:
        if self.is_local:
            handle = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
            try:  # A tiny file's time goes into calls, and `open` makes twice as many.
                if places.start:
                    os.lseek(handle, places.start, os.SEEK_SET)
                return os.read(handle, len(places))
            finally:
                os.close(handle)
        options = {"seekable": True} if isinstance(self.fs, ArrowFSWrapper) else {}
        return self.call("cat_file", path, start=places.start, end=places.stop, **options)

    def call(self, method: str, path: str, *arguments: Any, **options: Any) -> Any:
        """Call an fsspec method, afresh rather than from a cached listing."""
        request = getattr(self.fs, method)
        if self.is_local:
            return request(path, *arguments, **options)
        for pause in (*_PAUSES, None):
            try:
                with _TURN if self.protocol in _ONE_AT_A_TIME else nullcontext():
                    self.fs.invalidate_cache()
                    return request(path, *arguments, **options)
            except Exception as error:  # Each store's client has error classes of its own.
                permanent = next((kind for kind in _PERMANENT if isinstance(error, kind)), None)
                permanent = permanent or (PermissionError if _REFUSAL.search(str(error)) else None)
                failure = (permanent or StorageError)(
                    self.scrub(f"Cannot access {self.url(path)}: {type(error).__name__}: {error}")
                )
                if permanent or pause is None or isinstance(error, ValueError | TypeError):
                    break
                time.sleep(pause)
        raise failure  # Outside the handler, so that the original message is not chained to it.


def _connect(url: str, options: Mapping[str, Any]) -> tuple[fsspec.AbstractFileSystem, str]:
    scheme, _, rest = url.partition("://")
    if scheme in _ALIASES and scheme not in {*fsspec.registry, *fsspec.available_protocols()}:
        url = f"{_ALIASES[scheme]}://{rest}"
    if scheme_of(url) == "s3":  # Its client allows only 10 requests at once.
        settings = {"max_pool_connections": 2 * REQUESTS, **options.get("config_kwargs", {})}
        options = {**options, "config_kwargs": settings}
    return fsspec.core.url_to_fs(url, **options)


def _archive_in(url: str) -> str:
    """The end of a chained URL such as `zip://a.csv::2026.zip`, from any working directory."""
    links = [link for link in url.split("::") if not re.fullmatch("[a-z]+(://)?", link)]
    links = links if url.startswith(("zip::", "zip://::", "tar::", "tar://::")) else links[1:]
    return "".join(f"::{link if '://' in link else make_path_posix(link)}" for link in links)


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
