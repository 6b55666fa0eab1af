"""Version 1 of the formats: reading its values, and finding its entries in a store.

Version 1 wrote the classes of release 0.1 by their names. Only this file knows them.
"""

from __future__ import annotations

import base64
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from glr_dask.losses.families import make_loss
from glr_dask.losses.gaussian import GAUSSIAN
from glr_dask.losses.logit_normal import LOGIT_NORMAL
from glr_dask.storage.codec import Json, checked_csr, from_keys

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
        case "Model" if item["design"]["logit_target"]:
            parts["family"] = LOGIT_NORMAL
    today, keys = _CLASSES[name]
    return from_keys(today, {keys.get(key, key): value for key, value in parts.items()})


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
    return from_keys("statistics", parts | {"family": family})
