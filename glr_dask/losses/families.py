"""Finding a loss by its name."""

from __future__ import annotations

from dataclasses import fields

from glr_dask.discovery import subclasses_in
from glr_dask.errors import require_choice
from glr_dask.losses.loss import Loss

LOSSES = subclasses_in("glr_dask.losses", Loss, "name")
FAMILIES = {name: kind for name, kind in LOSSES.items() if kind.is_family}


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
