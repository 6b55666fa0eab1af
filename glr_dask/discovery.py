"""Finding the classes of a folder, so that a new one needs no entry elsewhere."""

from __future__ import annotations

from importlib import import_module
from pkgutil import iter_modules
from typing import TypeVar

_Base = TypeVar("_Base")


def subclasses_in(package: str, base: type[_Base], key: str) -> dict[str, type[_Base]]:
    """The subclasses that set the class attribute `key` themselves, sorted by its value."""
    found = {}
    for module in iter_modules(import_module(package).__path__, f"{package}."):
        for value in list(vars(import_module(module.name)).values()):
            if isinstance(value, type) and issubclass(value, base) and key in vars(value):
                found[getattr(value, key)] = value
    return dict(sorted(found.items()))
