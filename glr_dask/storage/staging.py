"""Replacing a folder's Parquet parts so that `_SUCCESS` only ever stands beside one run's rows.

A run writes its parts to a staging folder of its own. To publish them it waits for its turn, writes
down its plan, and moves files: the old marker first and the new one last. If a move fails it moves
everything back. If it is killed, the next run finds the plan and finishes it.
"""

from __future__ import annotations

import json
import posixpath
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from uuid import uuid4

from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.storage.atomic import can_rename, is_abandoned, name_digest, write_atomically
from glr_dask.storage.moving import Move, make_room, move_all, names_in

MARKER = "_SUCCESS"
FORMAT = "glr_dask predictions"
STAGING = re.compile(r"_glr-staging-(?:[0-9a-f]{8}-)?[0-9a-f]{16}")
PART = re.compile(r"(?:[^/=]+=[^/]*/)*part-\d+-\d+-glr[0-9a-f]{16}\.parquet")

_STARTED, _CLAIM, _PLAN = "started", "claim", "plan"
_UNFINISHED = ".tmp"  # Keeps a glob for Parquet files out of a staging folder.
_PATIENCE_SECONDS = 2.0  # A run that moves nothing for this long has lost its turn,
_REMOTE_PATIENCE = 15  # or so many times as long where a request may be slow or be retried,
_SLOWEST_COPY = 2e6  # with time added for one copy at so many bytes a second.


class SupersededError(FileExistsError):
    def __init__(self, url: str) -> None:
        super().__init__(f"Another job wrote {url} at the same time, and took this one's place.")


@dataclass(frozen=True)
class Staging:
    """One run's folder. `new` in it holds the run's output, and `previous` what that replaces."""

    files: FileSystem
    destination: str
    run: str

    @staticmethod
    def of(files: FileSystem, destination: str) -> Staging:
        return Staging(files, destination, uuid4().hex[:16])

    @property
    def _area(self) -> str:
        """Beside a local destination, which can then be swapped whole; inside any other."""
        return posixpath.dirname(self.destination) if self.files.is_local else self.destination

    @property
    def _prefix(self) -> str:
        return f"_glr-staging-{name_digest(self.destination)}-"

    def path(self, *steps: str) -> str:
        return posixpath.join(self._area, self._prefix + self.run, *steps)

    def staged(self, name: str) -> str:
        """Where a part, or the marker, waits."""
        return self.path(
            "new", name if self.files.is_local or name == MARKER else name + _UNFINISHED
        )

    def staged_parts(self) -> list[str]:
        names = (name.removesuffix(_UNFINISHED) for name in names_in(self.files, self.path("new")))
        return list(filter(PART.fullmatch, names))

    def _entries(self) -> list[str]:
        with suppress(FileNotFoundError):
            paths = self.files.call("ls", self._area, detail=False)
            return sorted(posixpath.basename(path.rstrip("/")) for path in paths)
        return []

    def _runs(self) -> list[Staging]:
        """All that are at work on this destination, or were killed at it."""
        ours = (name for name in self._entries() if name.startswith(self._prefix))
        return [replace(self, run=name[-16:]) for name in ours if STAGING.fullmatch(name)]

    def _has(self, name: str) -> bool:
        return bool(self.files.call("exists", self.path(name)))

    def _drop(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.files.call("rm_file", self.path(name))

    def remove(self) -> None:
        self._drop(_PLAN)  # First, or half of a plan's files could be published.
        self._remove_folder(self.path())

    def _remove_folder(self, path: str) -> None:
        if self.files.is_local:  # fsspec would take brackets in the path for a glob.
            shutil.rmtree(path, ignore_errors=True)
            return
        with suppress(FileNotFoundError):
            self.files.call("rm", path, recursive=True)

    # A run's life.

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Create the folder, and after a success remove those of all runs that began earlier."""
        earlier = self._runs()
        try:
            if can_rename(self.files):
                self.files.call("makedirs", self.path("new"), exist_ok=True)
            self.files.call("pipe_file", self.path(_STARTED), b"")
            yield
            with suppress(OSError):  # The output stands, and the next run will try again.
                self._tidy(earlier)
        except FileNotFoundError:
            if self._has(_STARTED):
                raise
            raise SupersededError(self.files.url(self.destination)) from None
        finally:
            with suppress(OSError):
                if not self._has(_PLAN):  # If it could not be undone, the next run finishes it.
                    self.remove()

    def _tidy(self, earlier: Sequence[Staging]) -> None:
        if earlier:
            with self._turn():
                for run in earlier:
                    run.remove()
        for name in filter(STAGING.fullmatch, self._entries()):
            path = posixpath.join(self._area, name)
            if self.files.is_local:  # Perhaps of a destination that will never be written again.
                if is_abandoned(path) and not Path(path, _PLAN).exists():
                    self._remove_folder(path)
            elif not name.startswith(self._prefix):  # Of version 1.
                self._remove_folder(path)

    def recover(self) -> None:
        """Finish the work of any run that was killed while it published."""
        if any(run._has(_PLAN) for run in self._runs()):
            try:
                with self._turn():
                    pass
            finally:
                self.remove()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Be the only run with a claim, and find no plan half done.

        Of two that claim at once, the one whose name sorts later gives way.
        """
        try:
            while rival := self._claim():
                if rival.run < self.run:
                    self._drop(_CLAIM)
                rival._outwait()
            for run in self._runs():
                if run._has(_PLAN):
                    run._finish()
            yield
        finally:
            with suppress(OSError):
                self._drop(_CLAIM)

    def _claim(self) -> Staging | None:
        """Make a claim, and give the first other run that has one."""
        if can_rename(self.files):
            self.files.call("makedirs", self.path(), exist_ok=True)
        self.files.call("pipe_file", self.path(_CLAIM), b"")
        return next((run for run in self._runs() if run.run != self.run and run._has(_CLAIM)), None)

    def _outwait(self) -> None:
        """Wait until this run gives up its claim. If it stands still, take the claim from it."""
        seen, since = None, 0.0
        patience = _PATIENCE_SECONDS * (1 if self.files.is_local else _REMOTE_PATIENCE)
        while self._has(_CLAIM):
            sizes = names_in(self.files, self.path())
            copying = 0 if can_rename(self.files) else max(sizes.values(), default=0)
            if sizes != seen:
                seen, since = sizes, time.monotonic()
            elif time.monotonic() - since > patience + copying / _SLOWEST_COPY:
                self._drop(_CLAIM)
            time.sleep(_PATIENCE_SECONDS / 20)

    # Publishing.

    def publish(self, parts: Sequence[str], decide: Callable[[], Replacement]) -> None:
        """Put the staged parts in place. `decide` looks at the destination once it is our turn."""
        url = self.files.url(self.destination)
        with self._turn():
            if not self._has(_STARTED):
                raise SupersededError(url)
            if not set(parts) <= set(self.staged_parts()):
                raise OSError(
                    f"The workers wrote to {self.files.url(self.path())}, but their files are not "
                    "visible here. Choose a destination that the client and all workers share."
                )
            if self._carry_out(parts, decide()):
                return
        with self._turn():  # We stood still for too long, and another run has taken over.
            self._take_back_late_moves(parts)
        raise SupersededError(url)

    def _carry_out(self, parts: Sequence[str], replacement: Replacement) -> bool:
        """False if the turn was lost on the way."""
        self.files.call("pipe_file", self.staged(MARKER), self._marker([*replacement.kept, *parts]))
        if self.files.is_local:
            with suppress(FileNotFoundError):
                shutil.copymode(self.destination, self.path("new"))
        swaps = self.files.is_local and not replacement.kept
        retired = None if swaps else list(replacement.retired)
        steps = self._steps(retired, parts)
        make_room(self.files, chain(*steps))
        begun: list[list[Move]] = []
        try:
            write_atomically(self.files, self.path(_PLAN), json.dumps(retired).encode())
            for step in steps:
                if not self._has(_CLAIM):
                    return False
                begun.append(step)
                move_all(self.files, step)
            if not self._has(_CLAIM):
                return False
        except BaseException:
            if not self._has(_CLAIM):
                return False
            for step in reversed(begun):
                move_all(self.files, [move.undone() for move in step])
            self._drop(_PLAN)
            raise
        with suppress(OSError):
            self._drop(_PLAN)
        return True

    def _steps(self, retired: Sequence[str] | None, parts: Sequence[str]) -> list[list[Move]]:
        """The moves that publish. With no list of parts to retire, the whole folder is swapped."""
        if retired is None:
            return [
                [Move(self.destination, self.path("previous"))],
                [Move(self.path("new"), self.destination)],
            ]

        def out(name: str) -> Move:
            return Move(f"{self.destination}/{name}", self.path("previous", name + _UNFINISHED))

        def into(name: str) -> Move:
            return Move(self.staged(name), f"{self.destination}/{name}")

        return [[out(MARKER)], [*map(out, retired), *map(into, parts)], [into(MARKER)]]

    def _finish(self) -> None:
        retired = json.loads(self.files.call("cat_file", self.path(_PLAN)))
        retired = retired and list(filter(PART.fullmatch, retired))
        if self.files.call("exists", self.staged(MARKER)):  # It is the last to move.
            for step in self._steps(retired, self.staged_parts()):
                move_all(self.files, step)
        self.remove()

    def _marker(self, parts: Sequence[str]) -> bytes:
        if self.files.is_local:
            return b""  # Polars refuses a marker with content.
        return json.dumps({"format": FORMAT, "version": 1, "files": sorted(parts)}).encode()

    def _take_back_late_moves(self, ours: Sequence[str]) -> None:
        """An overtaken run may have moved a part or a marker after its successor finished."""
        marker, names = f"{self.destination}/{MARKER}", names_in(self.files, self.destination)
        parts = set(filter(PART.fullmatch, names))
        if names.get(MARKER):  # It is not empty, so it lists the parts.
            listed = json.loads(self.files.call("cat_file", marker))["files"]
            for stray in parts.intersection(ours).difference(listed):
                self.files.call("rm_file", f"{self.destination}/{stray}")
                parts.remove(stray)
        if parts:
            write_atomically(self.files, marker, self._marker(sorted(parts)))


@dataclass(frozen=True)
class Replacement:
    """The earlier parts that go, and those that stay beside the new ones."""

    retired: Sequence[str]
    kept: Sequence[str]
