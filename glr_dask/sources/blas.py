"""Keeping BLAS to one thread while Dask's threads do the parallel work."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  # SciPy has a BLAS of its own, which the controller must find.
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

_lock = threading.Lock()
_holders = 0
_users_counts: list[int] = []


def _is_per_thread(info: dict[str, object]) -> bool:
    return info["internal_api"] == "mkl" or info.get("threading_layer") == "openmp"


@cache
def _libraries(per_thread: bool) -> list[LibController]:
    """The BLAS libraries whose limit is each thread's own, or else the whole process's."""
    return [
        library
        for library in ThreadpoolController().select(user_api="blas").lib_controllers
        if per_thread == _is_per_thread(library.info())
    ]


def _swap(libraries: Sequence[LibController], counts: Sequence[int] | None = None) -> list[int]:
    """Set the numbers of threads, by default to one, and give the previous ones."""
    previous = [library.num_threads for library in libraries]
    for library, count in zip(libraries, counts or [1] * len(libraries), strict=True):
        # threadpoolctl ignores all threads but the first to set a limit, and any may be our last.
        OpenBLASController.clear_controlling_thread(force=True)
        library.set_num_threads(count)
        OpenBLASController.clear_controlling_thread()
    return previous


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The first to enter sets the limits of the whole process, and the last restores them."""
    global _holders, _users_counts
    with _lock:
        shared, own = _libraries(per_thread=False), _libraries(per_thread=True)
        if not _holders:
            _users_counts = _swap(shared)
        _holders += 1
    own_counts = _swap(own)
    try:
        yield
    finally:
        _swap(own, own_counts)
        with _lock:
            _holders -= 1
            if not _holders:
                _swap(shared, _users_counts)
