"""Compiling a loop with Numba, at its first call, for the one signature that its annotations give.

Importing Numba takes a while, so work that needs no loop never does. A loop cannot call another.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any, ParamSpec, TypeVar, get_type_hints

import numpy as np


@dataclass(frozen=True)
class Array:
    """A C-contiguous array. Unless it is `written`, it may be read-only, as Arrow's are."""

    dtype: str
    ndim: int
    written: bool = False


Floats = Annotated[np.ndarray, Array("float64", 1)]
Floats2 = Annotated[np.ndarray, Array("float64", 2)]
Codes = Annotated[np.ndarray, Array("int32", 1)]
Codes2 = Annotated[np.ndarray, Array("int32", 2)]
Indices = Annotated[np.ndarray, Array("int64", 1)]
Bytes = Annotated[np.ndarray, Array("uint8", 1)]
OutFloats = Annotated[np.ndarray, Array("float64", 1, written=True)]
OutFloats2 = Annotated[np.ndarray, Array("float64", 2, written=True)]
OutCodes = Annotated[np.ndarray, Array("int32", 1, written=True)]
OutIndices = Annotated[np.ndarray, Array("int64", 1, written=True)]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_compiling = threading.Lock()
_is_interpreting = ContextVar("interpreting", default=False)


@contextmanager
def interpreted() -> Iterator[None]:
    """Run the loops as plain Python, for work so small that compiling could never pay."""
    token = _is_interpreting.set(True)
    try:
        yield
    finally:
        _is_interpreting.reset(token)


def compiled(loop: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """With a parameter that is a bare `np.ndarray`, the loop compiles for each type it meets."""
    return _lazily(loop, set())


def compiled_sums(loop: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """As `compiled`, but sums may be reordered to use vector instructions. NaN still propagates."""
    return _lazily(loop, {"reassoc", "contract"})


def _lazily(
    loop: Callable[_Arguments, _Result], fastmath: set[str]
) -> Callable[_Arguments, _Result]:
    machine_code: Any = None

    @wraps(loop)
    def call(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        nonlocal machine_code
        if _is_interpreting.get():
            return loop(*arguments, **named)
        if machine_code is None:
            with _compiling:
                machine_code = machine_code or _compile(loop, fastmath)
        return machine_code(*arguments, **named)

    return call


def _compile(loop: Callable[..., object], fastmath: set[str]) -> Any:
    import numba

    def numba_type(annotation: Any) -> Any:
        match getattr(annotation, "__metadata__", None):
            case [Array(dtype, ndim, written)]:
                return numba.types.Array(getattr(numba, dtype), ndim, "C", readonly=not written)
        return {int: numba.int64, float: numba.float64, bool: numba.boolean}.get(annotation)

    hints = get_type_hints(loop, include_extras=True)
    types = tuple(numba_type(hint) for name, hint in hints.items() if name != "return")
    signatures: Any = None if None in types else [types]
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": fastmath}
    try:
        return numba.njit(signatures, cache=True, **options)(loop)
    except (RuntimeError, OSError):  # No folder can hold the cache, so each process compiles.
        return numba.njit(signatures, **options)(loop)
