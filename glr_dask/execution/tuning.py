"""One BLAS thread while our tasks run. The user's own number is restored afterwards."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

_lock = threading.Lock()
_holders = 0
_shared = ExitStack()

# From 3.8 threadpoolctl ignores all threads but the first to set a limit, and any may be our last.
_release_control = getattr(OpenBLASController, "clear_controlling_thread", lambda force=False: None)

if hasattr(os, "register_at_fork"):  # A child must not inherit a lock that is held.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def _is_per_thread(info: dict[str, object]) -> bool:
    return info["internal_api"] == "mkl" or info.get("threading_layer") == "openmp"


@cache
def _libraries(per_thread: bool) -> list[LibController]:
    """The BLAS libraries whose limit is each thread's own, or else the whole process's."""
    import scipy.linalg  # noqa: F401  # SciPy has a BLAS of its own, which must be found too.

    return [
        library
        for library in ThreadpoolController().select(user_api="blas").lib_controllers
        if per_thread == _is_per_thread(library.info())
    ]


def _swap(libraries: Sequence[LibController], counts: Sequence[int] | None = None) -> list[int]:
    """Set the numbers of threads, by default to one, and give the previous ones."""
    previous = [library.num_threads for library in libraries]
    for library, count in zip(libraries, counts or [1] * len(libraries), strict=True):
        _release_control(force=True)
        library.set_num_threads(count)
        _release_control()
    return previous


@contextmanager
def _one_blas_thread(per_thread: bool) -> Iterator[None]:
    """Dask's threads do the parallel work."""
    libraries = _libraries(per_thread)
    counts = _swap(libraries)
    try:
        yield
    finally:
        _swap(libraries, counts)


@contextmanager
def tuned() -> Iterator[None]:
    """The first to enter makes the settings of the whole process, and the last undoes them."""
    global _holders
    with _lock:
        if not _holders:
            _shared.enter_context(_one_blas_thread(per_thread=False))
        _holders += 1
    try:
        with _one_blas_thread(per_thread=True):
            yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _shared.close()
