"""Version 1 of the formats: reading its values, and finding its entries in a store.

Version 1 wrote the classes of release 0.1 by their names. Only this file knows them.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from glr_dask.design.design import Design
from glr_dask.losses.families import make_loss
from glr_dask.losses.gaussian import GAUSSIAN
from glr_dask.losses.logit_normal import LOGIT_NORMAL
from glr_dask.storage.codec import Json, checked_csr, from_keys

_ESCAPE = re.compile(r"\\x[89a-f][0-9a-f]")

# Each class's stored name today, and today's keys for the fields that had another name.
_CLASSES: dict[str, tuple[str, dict[str, str]]] = {
    "Basis": ("basis", {"to_raw": "to_coefficients"}),
    "Covariance": ("covariance", {}),
    "Design": ("design", {"shape": "columns", "kinds": "inputs", "expressions": "transforms"}),
    "Expression": ("expression", {}),
    "Factor": ("crossing", {"monomials": "products"}),
    "Gram": ("products", {"square": "numeric"}),
    "Groups": ("groups", {}),
    "Keyed": ("by_key", {}),
    "Layout": ("centred_columns", {"shape": "columns"}),
    "Margins": ("margins", {"layout": "columns"}),
    "Model": ("model", {"weights": "working_coefficients"}),
    "Moments": ("moments", {"layout": "columns", "gram": "products"}),
    "Quality": ("quality", {}),
    "Report": ("report", {}),
    "Roles": ("roles", {"keys": "by"}),
    "Shape": ("columns", {"factors": "crossings"}),
    "Stack": ("group_moments", {"shape": "columns"}),
    "Survey": ("survey", {}),
    "Tally": ("row_counts", {}),
    "Term": ("term", {"parts": "name", "monomial": "variables"}),
    "Validation": ("validation", {}),
}


def decode(item: Json, unpack: Callable[[str], bytes] = base64.b64decode) -> Any:
    """Today's value for one that version 1 wrote."""
    if isinstance(item, list):
        return [each if type(each) is str else decode(each, unpack) for each in item]
    if not isinstance(item, dict):
        return item
    parts = {key: decode(each, unpack) for key, each in item.items()}
    match name := parts.pop("$", None):
        case None:
            return parts
        case "float":
            return float(parts["value"])
        case "tuple":
            return tuple(parts["items"])
        case "mapping":
            return dict(parts["items"])
        case "sparse":
            return checked_csr(parts["parts"], parts["shape"])
        case "array":
            return _array(parts, unpack)
        case "Binomial" | "Multinomial" | "NegativeBinomial" | "Tweedie":
            return make_loss(**{key: each for key, each in parts.items() if each is not None})
        case "Design":
            del parts["logit_target"]
        case "Roles":
            cluster = parts.pop("cluster")
            parts["clusters"] = () if cluster is None else (cluster,)
        case "Model":
            parts["family"] = LOGIT_NORMAL if item["design"]["logit_target"] else parts["family"]
            parts["design"] = _with_bytes(parts["design"], _levels_of_model(parts))
    today, keys = _CLASSES[name]
    return from_keys(today, {keys.get(key, key): value for key, value in parts.items()})


def _levels_of_model(parts: Mapping[str, Any]) -> dict[str, Iterable[object]]:
    layout, roles = parts["layout"], parts["design"].roles
    levels = dict(zip(layout.shape.categoricals, layout.levels, strict=True))
    if parts["classes"] is not None:
        levels[roles.label] = parts["classes"]
    if parts["groups"] is not None:
        keys = parts["groups"].keys
        columns = zip(*keys, strict=True) if len(roles.keys) > 1 else [keys]
        levels.update(zip(roles.keys, columns, strict=True))
    return levels


def _with_bytes(design: Design, levels: Mapping[str, Iterable[object]]) -> Design:
    """Version 1 spelt UUIDs as it did any bytes, and kept no type. They are still read so."""
    binary = (name for name, own in levels.items() if _are_bytes(list(map(str, own))))
    return replace(design, types=dict.fromkeys(binary, "bytes"))


def _are_bytes(levels: list[str]) -> bool:
    """A UUID that needs no escape, as when they count from 1, is 16 bytes and not printable."""
    whole = " ".join(levels)
    is_sixteen = all(len(level.encode()) == 16 for level in levels)
    return bool(_ESCAPE.search(whole)) or (is_sixteen and not whole.isprintable())


def _array(parts: Mapping[str, Any], unpack: Callable[[str], bytes]) -> np.ndarray:
    kind = np.dtype(parts["type"])
    if kind.kind not in "biufO":
        raise TypeError(f"an array of {kind}")
    if "packed" in parts:
        return np.frombuffer(unpack(parts["packed"]), kind).reshape(parts["shape"]).copy()
    return np.fromiter(parts["values"], kind).reshape(parts["shape"])


def decode_statistics(content: Json, arrays: Mapping[str, np.ndarray]) -> object:
    parts = decode(content, lambda member: arrays[member].tobytes())
    family = LOGIT_NORMAL if content["design"]["logit_target"] else GAUSSIAN
    if (moments := parts["moments"]) is not None:
        levels = zip(moments.layout.shape.categoricals, moments.layout.levels, strict=True)
        parts["design"] = _with_bytes(parts["design"], dict(levels))
    return from_keys("statistics", parts | {"family": family})
