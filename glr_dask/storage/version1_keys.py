"""The keys under which version 1 of the store has a summary or a start, if it can have a right one.

Version 1 hashed the classes of release 0.1, so they are spelt out here as they were.
"""

from __future__ import annotations

from numbers import Real

import numpy as np

from glr_dask.design.design import Roles
from glr_dask.design.encoding import Encoder
from glr_dask.losses.gaussian import GAUSSIAN
from glr_dask.losses.logit_normal import LOGIT_NORMAL
from glr_dask.losses.loss import Loss
from glr_dask.sources.files.file import File
from glr_dask.sources.files.filters import Condition
from glr_dask.sources.files.reading import FilePiece
from glr_dask.storage.codec import Json
from glr_dask.storage.recipes import Recipe, digest

_DESIGN_KEYS = {"columns", "roles", "inputs", "missing", "transforms", "array_width"}
_ROLE_KEYS = {"$", "targets", "label", "weight", "offset", "clusters", "by"}
_READING_KEYS = {"family", "folds", "class_weight"}
_FAMILY_CLASSES = {"binomial": "Binomial", "negative_binomial": "NegativeBinomial"}


def fingerprint(file: File) -> object:
    """In memory, a file's time is exact, and was all of its fingerprint but its size."""
    found = file.fingerprint()
    return found[:2] if found and file.url.startswith("memory://") else found


def shared_key(recipe: Recipe) -> str | None:
    """The part of a summary's key that all files share."""
    stated, encoder = recipe.stated, recipe.encoder
    is_known = (
        stated["design"].keys() <= _DESIGN_KEYS
        and stated["design"]["roles"].keys() <= _ROLE_KEYS
        and stated["reading"].keys() <= _READING_KEYS
        and len(encoder.design.roles.clusters) < 2
    )
    folds = encoder.folds
    # It never placed groups in folds by their size, and it spelt UUIDs as bytes.
    has_changed = (folds and folds.placed is not None) or stated["uuids"]
    if has_changed or not is_known:
        return None
    key_types = {
        name: f"KeyType(type={kind.type!r}, spelt={kind.spelt}, clashing={kind.clashing})"
        for name, kind in recipe.key_types.items()
    }
    reading = [
        _family(encoder.family),
        folds and f"RandomFolds(count={folds.count}, seed={folds.seed})",
        encoder.class_weight,
        recipe.columns,
    ]
    return digest([_design(encoder), key_types, reading, [recipe.name, recipe.settings]])


def file_key(shared: str, piece: FilePiece) -> str | None:
    if not all(_meant_the_same(condition) for each in piece.rule for condition in each):
        return None
    rule = [
        [
            f"Condition(column={c.column!r}, operator={c.operator!r}, value={c.value!r})"
            for c in each
        ]
        for each in piece.rule
    ]
    return digest([shared, rule, piece.file.keys])


def start_key(encoder: Encoder, folders: list[str]) -> str:
    design = encoder.design
    return digest([folders, [_roles(design.roles), design.features, _family(encoder.family)]])


def _meant_the_same(condition: Condition) -> bool:
    """Version 1 compared a column of float32, or of huge integers, with a number inexactly."""
    values = condition.value if isinstance(condition.value, tuple) else (condition.value,)
    return all(map(_is_exact_in_any_type, values))


def _is_exact_in_any_type(value: object) -> bool:
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return not isinstance(value, Real)
    return abs(number) < 2**53 and float(np.float32(number)) == number


def _family(loss: Loss | None) -> str:
    loss = GAUSSIAN if loss in (None, LOGIT_NORMAL) else loss
    assert loss is not None
    power, theta = map(loss.parameters.get, ("power", "theta"))
    fields = f"name={loss.name!r}, link={loss.link.name!r}, power={power!r}, theta={theta!r}"
    return f"{_FAMILY_CLASSES.get(loss.name, 'Tweedie')}({fields})"


def _tuple(value: object) -> Json:
    return {"$": "tuple", "items": list(map(_tuple, value))} if isinstance(value, tuple) else value


def _object(name: str, **fields: object) -> Json:
    return {"$": name, **{key: _tuple(value) for key, value in fields.items()}}


def _roles(roles: Roles) -> Json:
    return _object(
        "Roles",
        targets=roles.targets,
        label=roles.label,
        weight=roles.weight,
        offset=roles.offset,
        cluster=next(iter(roles.clusters), None),
        keys=roles.keys,
    )


def _design(encoder: Encoder) -> Json:
    design, shape = encoder.design, encoder.design.shape
    factors = tuple(
        _object("Factor", categoricals=factor.categoricals, monomials=factor.monomials)
        for factor in shape.factors
    )
    return _object(
        "Design",
        shape=_object(
            "Shape",
            variables=shape.variables,
            products=shape.products,
            sparse=shape.sparse,
            categoricals=shape.categoricals,
            factors=factors,
        ),
        terms=(),
        features=(),
        roles=_roles(design.roles),
        kinds=design.kinds,
        intercept=True,
        missing=design.missing,
        formula=None,
        expressions={
            name: _object("Expression", text=each.text) for name, each in design.expressions.items()
        },
        inferred=design.inferred,
        features_given=design.features_given,
        array_width=design.array_width,
        several_targets=design.several_targets,
        logit_target=encoder.family == LOGIT_NORMAL,
        encoded=design.encoded,
    )
