"""File systems for tests, which serve local files as other stores would."""

import asyncio
import os
import threading
from collections import Counter
from contextlib import contextmanager

import fsspec
from fsspec.asyn import AsyncFileSystem
from fsspec.utils import infer_storage_options


class Remote(fsspec.AbstractFileSystem):
    """`remote://host/path`. It drops the host from its paths, as HDFS and SFTP do.

    `marks` gives the stamps of a path, and `before` is called at every request.
    """

    protocol, root_marker = "remote", "/"
    marks = before = requests = None

    @classmethod
    def _strip_protocol(cls, path):
        return infer_storage_options(path)["path"].rstrip("/") or "/"

    @staticmethod
    def _get_kwargs_from_urls(url):
        return {"host": infer_storage_options(url).get("host")}

    def _local(self, kind, path, n_bytes=0):
        Remote.requests.update({kind: 1, "bytes": n_bytes})
        Remote.before(kind, path)
        return path.replace("HOST", self.storage_options.get("host") or "")

    def _described(self, path, local):
        kind = "directory" if os.path.isdir(local) else "file"
        return {"name": path, "size": os.stat(local).st_size, "type": kind, **Remote.marks(local)}

    def info(self, path):
        return self._described(path, self._local("info", path))

    def ls(self, path, detail=True):
        local = self._local("ls", path)
        return [self._described(f"{path}/{n}", f"{local}/{n}") for n in os.listdir(local)]

    def cat_file(self, path, start=None, end=None):
        with open(self._local("read", path, (end or 0) - (start or 0)), "rb") as file:
            return file.read()[start:end]


class AsyncRemote(AsyncFileSystem):
    protocol, root_marker = "async-remote", "/"

    async def _info(self, path):
        return await asyncio.to_thread(Remote().info, path)

    async def _ls(self, path, detail=True):
        return await asyncio.to_thread(Remote().ls, path)

    async def _cat_file(self, path, start=None, end=None):
        return await asyncio.to_thread(Remote().cat_file, path, start, end)


@contextmanager
def serving():
    for kind in (Remote, AsyncRemote):
        fsspec.register_implementation(kind.protocol, kind, clobber=True)
    Remote.marks = lambda path: {"ETag": str(os.stat(path).st_ctime_ns)}
    Remote.before, Remote.requests = lambda kind, path: None, Counter()
    yield Remote


class Meeting:
    """Holds each request until so many are in flight at once, and notes whether they ever were."""

    def __init__(self, size):
        self.size, self.waiting, self.met = size, [], threading.Event()

    def attend(self):
        self.waiting.append(None)
        if len(self.waiting) >= self.size:
            self.met.set()
        self.met.wait(0.5)
        self.waiting.pop()
