"""Keeping BLAS to one thread while Dask's threads do the parallel work."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  # SciPy has a BLAS of its own, which the controller must find.
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limit = ExitStack()
_holders = 0


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so the first to enter sets it and the last restores it."""
    global _holders
    with _lock:
        if not _holders:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()
