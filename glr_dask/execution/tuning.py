"""The settings of a process that suit our tasks. The user's own are restored afterwards."""

from __future__ import annotations

import ctypes
import os
import platform
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  # SciPy has a BLAS of its own, which the controller must find.
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

_lock = threading.Lock()
_holders = 0
_shared = ExitStack()

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # The parameters of glibc's `mallopt`.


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
def _one_blas_thread(per_thread: bool) -> Iterator[None]:
    """Dask's threads do the parallel work."""
    libraries = _libraries(per_thread)
    counts = _swap(libraries)
    try:
        yield
    finally:
        _swap(libraries, counts)


@contextmanager
def _reusing_memory() -> Iterator[None]:
    """Let glibc keep up to 64 MB of freed memory, as it does unless told otherwise.

    Dask tells its workers to give back every array at once. Each temporary array is then made of
    new pages, which doubles the time of a pass.
    """
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdigit() or platform.libc_ver()[0] != "glibc":
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_TRIM_THRESHOLD, 64 << 20)
    mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    try:
        yield
    finally:
        mallopt(_M_TRIM_THRESHOLD, int(trim))
        mallopt(_M_MMAP_THRESHOLD, int(os.environ.get("MALLOC_MMAP_THRESHOLD_", 128 << 10)))


@contextmanager
def tuned() -> Iterator[None]:
    """The first to enter makes the settings of the whole process, and the last undoes them."""
    global _holders
    with _lock:
        if not _holders:
            _shared.enter_context(_one_blas_thread(per_thread=False))
            _shared.enter_context(_reusing_memory())
        _holders += 1
    try:
        with _one_blas_thread(per_thread=True):
            yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _shared.close()
