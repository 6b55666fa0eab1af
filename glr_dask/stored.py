"""How a class declares that its values may be written to a model, a statistics file or a store."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class StoredForm:
    """A dataclass's `name` in files, and the `keys` of the fields that are renamed there."""

    kind: type
    name: str
    keys: Mapping[str, str]


FORM_BY_NAME: dict[str, StoredForm] = {}
FORM_BY_CLASS: dict[type, StoredForm] = {}


def stored(name: str, /, **keys: str) -> Callable[[type[T]], type[T]]:
    """Let a dataclass be written to files as `name`, with each of its fields under a key.

    Its fields may hold numbers, text, dates, NumPy and CSR arrays, losses, other stored classes,
    and tuples, lists and dicts of those. The name and the keys are part of the file formats: to
    rename a field, pass `new_name="old_key"`. A field that is added later needs a default.
    """

    def declare(kind: type[T]) -> type[T]:
        if name in FORM_BY_NAME and FORM_BY_NAME[name].kind.__qualname__ != kind.__qualname__:
            raise ValueError(f"Two classes would be stored as {name!r}.")
        FORM_BY_NAME[name] = FORM_BY_CLASS[kind] = StoredForm(kind, name, keys)
        return kind

    return declare
