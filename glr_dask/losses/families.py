"""Finding a loss by its name."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields
from importlib import import_module
from pkgutil import iter_modules

from glr_dask import losses
from glr_dask.errors import require_choice
from glr_dask.losses.loss import Loss


def _named_losses() -> Iterator[type[Loss]]:
    for module in iter_modules(losses.__path__, f"{losses.__name__}."):
        if module.name != __name__:
            for value in vars(import_module(module.name)).values():
                if isinstance(value, type) and issubclass(value, Loss) and "name" in vars(value):
                    yield value


LOSSES = {kind.name: kind for kind in _named_losses()}
FAMILIES = {name: kind for name, kind in sorted(LOSSES.items()) if kind.is_family}


def make_loss(name: str, link: str | None = None, **parameters: float) -> Loss:
    """Any loss, from the names of itself and its link, and its `parameters`."""
    kind = LOSSES[name]
    links = {each.name: each for each in kind.links}
    require_choice(f"The {name} family's link", link or kind.links[0].name, links)
    return kind(links[link] if link else kind.links[0], **parameters)


def make_family(name: str, link: str | None = None, **parameters: float | None) -> Loss:
    """One of the `FAMILIES`, from a user's settings. A parameter that is None was not given."""
    require_choice("family", name, FAMILIES)
    given = {parameter: value for parameter, value in parameters.items() if value is not None}
    for parameter in given.keys() ^ _parameters(FAMILIES[name]):
        owner = next(other for other, kind in FAMILIES.items() if parameter in _parameters(kind))
        raise ValueError(f"{parameter} is needed by family={owner!r}, and by no other.")
    return make_loss(name, link, **given)


def _parameters(kind: type[Loss]) -> set[str]:
    return {field.name for field in fields(kind)} - {"link"}
