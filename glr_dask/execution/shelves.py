"""The rows that one process keeps for one fit: a shelf of items for each partition."""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from glr_dask.execution.plan import LostRowsError
from glr_dask.execution.spilling import Disk, Spilled, SpillFile

BUDGET_BYTES = 128_000_000
"""The most that all the fits of a process keep in memory, apart from those told to persist."""

_WORKER_SHARE = 0.2  # The budget is no more than this much of a worker's memory limit.
_PERSIST_SHARE = 0.5  # Past this much of it, even persisted rows are spilled.
_FILES = 7  # Threads take turns at a file, so there are several.


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Item = TypeVar("Item", bound=Sized)


@dataclass(frozen=True, eq=False)
class Recipe(Generic[Item]):
    """How a fit's items are made and kept. `token` names the fit in every process."""

    token: str
    encode: Callable[[Iterable[Any]], Iterable[Item]]
    recodings: Sequence[Callable[[Item], Item]]
    budget: int
    spill: Callable[[Item], bool]
    persist: bool


@dataclass(eq=False)
class _Shelf(Generic[Item]):
    """A partition's items, after so many recodings. `n_bytes` of them are in memory."""

    n_recodings: int
    entries: deque[Item | Spilled[Item]] = field(default_factory=deque)
    n_bytes: int = 0


_open: weakref.WeakValueDictionary[str, Shelves[Any]] = weakref.WeakValueDictionary()
_lock = threading.RLock()


def _start_afresh() -> None:
    """A forked process has none of its parent's fits, nor the thread that held the lock."""
    global _lock
    _lock = threading.RLock()
    _open.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


def bytes_in_memory(persist: bool = False) -> int:
    """What this process holds for the fits that share the budget, or for those that persist."""
    with _lock:
        fits = (fit for fit in _open.values() if fit.recipe.persist == persist)
        return sum(fit.n_bytes for fit in fits if not fit.is_closed)


def shelves_for(recipe: Recipe[Item]) -> Shelves[Item]:
    """This process's shelves for a fit. They last while something refers to them."""
    with _lock:
        shelves = _open.setdefault(recipe.token, Shelves(recipe))
        if len(recipe.recodings) > len(shelves.recipe.recodings):
            shelves.recipe, shelves.files = recipe, {}  # Old files go as their items are recoded.
        return shelves


class Shelves(Generic[Item]):
    """Sent to another process, they arrive as that process's own shelves for the same fit."""

    def __init__(self, recipe: Recipe[Item]) -> None:
        self.recipe = recipe
        self.full: dict[int, _Shelf[Item]] = {}
        self.files: dict[int, SpillFile] = {}
        self.disk: Disk | None = None
        self.folder: str | None = None
        self.memory_limit = float("inf")
        self.n_bytes = 0
        self.is_closed = False

    def __reduce__(self) -> tuple[object, ...]:
        return shelves_for, (self.recipe,)

    def close(self) -> None:
        """Free everything now, though a traceback or a straggling task may still refer to it."""
        with _lock:
            self.is_closed = True
            for shelf in self.full.values():
                self._clear(shelf)
            for file in self.files.values():
                file.close()
            self.full, self.files = {}, {}

    def items(self, number: int, read: Callable[[], Iterable[Any]] | None) -> Iterator[Item]:
        """A partition's items: from its shelf, or else from the chunks that `read` gives."""
        recipe = self.recipe
        with _lock:
            shelf = self.full.get(number)
            if shelf is not None and shelf.n_recodings < len(recipe.recodings):
                del self.full[number]  # It is emptied as it is recoded, so nobody else may see it.
        if shelf is None:
            if read is None:
                raise LostRowsError
            return self._shelving(number, recipe.encode(read()), recipe, 0)
        if shelf.n_recodings < len(recipe.recodings):
            return self._shelving(number, self._emptying(shelf), recipe, shelf.n_recodings)
        return map(_load, shelf.entries)

    def _shelving(
        self, number: int, items: Iterable[Item], recipe: Recipe[Item], n_recoded: int
    ) -> Iterator[Item]:
        """Recode and keep items as they go by. A partition is kept whole or not at all."""
        shelf: _Shelf[Item] = _Shelf(len(recipe.recodings))
        fits = True
        try:
            for item in items:
                for recode in recipe.recodings[n_recoded:]:
                    item = recode(item)
                fits = fits and (self._hold(shelf, item) or self._spill(shelf, item, number))
                if not fits:
                    self._clear(shelf)
                yield item
            with _lock:
                if fits and not self.is_closed:
                    self.full.setdefault(number, shelf)
        finally:
            if self.full.get(number) is not shelf:
                self._clear(shelf)

    def _emptying(self, shelf: _Shelf[Item]) -> Iterator[Item]:
        try:
            while shelf.entries:
                entry = shelf.entries.popleft()
                self._count(shelf, 0 if isinstance(entry, Spilled) else -entry.nbytes)
                yield _load(entry)
        finally:
            self._clear(shelf)

    def _count(self, shelf: _Shelf[Item], n_bytes: int) -> None:
        with _lock:
            shelf.n_bytes += n_bytes
            self.n_bytes += n_bytes

    def _clear(self, shelf: _Shelf[Item]) -> None:
        self._count(shelf, -shelf.n_bytes)
        shelf.entries = deque()

    def _hold(self, shelf: _Shelf[Item], item: Item) -> bool:
        persist, n_bytes = self.recipe.persist, item.nbytes
        budget = min(self.recipe.budget, _WORKER_SHARE * self.memory_limit)
        budget = _PERSIST_SHARE * self.memory_limit if persist else budget
        with _lock:
            if self.is_closed or bytes_in_memory(persist) + n_bytes > budget:
                return False
            self._count(shelf, n_bytes)
        shelf.entries.append(item)
        return True

    def _spill(self, shelf: _Shelf[Item], item: Item, number: int) -> bool:
        if self.is_closed or not self.recipe.spill(item):
            return False
        with _lock:
            disk = self.disk = self.disk or Disk.find(self.folder)
        if disk.is_full:
            return False
        try:
            with _lock:
                file = self.files.get(number % _FILES) or SpillFile(disk)
                self.files[number % _FILES] = file
            shelf.entries.append(file.write(item))
        except OSError:
            disk.is_full = True
            return False
        return True


def _load(entry: Item | Spilled[Item]) -> Item:
    return entry.read() if isinstance(entry, Spilled) else entry
