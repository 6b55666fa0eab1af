"""Our frozen values as strict JSON. Decoding builds only the classes listed here, and runs no code.

A class's name and fields are part of the stored formats. Renaming one needs a new format version
and a migration; a new field needs a default.
"""

from __future__ import annotations

import base64
import math
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import scipy.sparse as sp

from glr_dask.design.design import Design, Roles, Term
from glr_dask.design.encoding import Tally
from glr_dask.design.expressions import Expression
from glr_dask.losses.families import make_loss
from glr_dask.losses.loss import Loss
from glr_dask.matrix.gram import Gram
from glr_dask.matrix.layout import Factor, WorkingLayout, WorkingShape
from glr_dask.models.model import Covariance, Groups, Model, Quality, Report, Validation
from glr_dask.solvers.basis import Basis
from glr_dask.summaries.by_key import ByKey
from glr_dask.summaries.group_moments import GroupMoments
from glr_dask.summaries.moments import Margins, Moments
from glr_dask.summaries.survey import Survey

_STORED_AS = {
    "WorkingShape": "Shape",
    "WorkingLayout": "Layout",
    "GroupMoments": "Stack",
    "ByKey": "Keyed",
}
_CLASSES = {
    _STORED_AS.get(kind.__name__, kind.__name__): kind
    for kind in (
        *(
            Basis,
            Factor,
            Gram,
            ByKey,
            WorkingLayout,
            Margins,
            Moments,
            WorkingShape,
            GroupMoments,
            Survey,
        ),
        *(Design, Expression, Roles, Tally, Term),
        *(Covariance, Groups, Model, Quality, Report, Validation),
    )
}
_READABLE_SIZE = 1_000  # Larger arrays of numbers are packed.


def _pack(array: np.ndarray) -> str:
    return base64.b64encode(array.tobytes()).decode()


def encode(
    value: Any, pack: Callable[[np.ndarray], str] = _pack, readable: int = _READABLE_SIZE
) -> Any:
    """Anything but plain JSON becomes an object whose "$" says what it is."""

    def inner(item: Any) -> Any:
        item = item.item() if isinstance(item, np.generic) else item
        if isinstance(item, float) and not math.isfinite(item):
            return {"$": "float", "value": repr(item)}
        if item is None or isinstance(item, str | int | float):
            return item
        if isinstance(item, list):
            return list(map(inner, item))
        if isinstance(item, tuple):
            return {"$": "tuple", "items": list(map(inner, item))}
        if isinstance(item, Mapping):
            if all(isinstance(key, str) and key != "$" for key in item):
                return {key: inner(each) for key, each in item.items()}
            return {"$": "mapping", "items": [[inner(k), inner(v)] for k, v in item.items()]}
        if isinstance(item, Loss):
            return {"$": "Tweedie", "name": item.name, "link": item.link.name, **item.parameters}
        name = _STORED_AS.get(type(item).__name__, type(item).__name__)
        if _CLASSES.get(name) is type(item):
            named = {field.name: inner(getattr(item, field.name)) for field in fields(item)}
            if name == "Model":
                named["weights"] = named.pop("working_coefficients")
            return {"$": name, **named}
        if isinstance(item, sp.csr_array):
            parts = [item.data, item.indices, item.indptr]
            return {"$": "sparse", "shape": inner(list(item.shape)), "parts": inner(parts)}
        if isinstance(item, np.ndarray):
            array = item.astype(object if item.dtype.kind in "OU" else item.dtype.newbyteorder("<"))
            head = {"$": "array", "type": array.dtype.str, "shape": list(array.shape)}
            if array.dtype == object or array.size <= readable:
                return head | {"values": inner(array.ravel().tolist())}
            return head | {"packed": pack(array)}
        return inner(list(item)) if hasattr(item, "__len__") else str(item)

    return inner(value)


def decode(value: Any, unpack: Callable[[str], Any] = base64.b64decode) -> Any:
    """Raises one of `DAMAGE` for anything that `encode` could not have written."""

    def inner(item: Any) -> Any:
        if isinstance(item, list):
            return [each if type(each) is str else inner(each) for each in item]
        if not isinstance(item, dict):
            return item
        parts = {key: inner(each) for key, each in item.items()}
        match parts.pop("$", None):
            case None:
                return parts
            case "float":
                return float(parts["value"])
            case "tuple":
                return tuple(parts["items"])
            case "mapping":
                return dict(parts["items"])
            case "sparse":
                matrix = sp.csr_array(tuple(parts["parts"]), shape=tuple(parts["shape"]))
                matrix.check_format(full_check=True)
                return matrix
            case "array":
                kind = np.dtype(parts["type"])
                if kind.kind not in "biufO":
                    raise TypeError(f"an array of {kind}")
                if "packed" in parts:
                    return (
                        np.frombuffer(unpack(parts["packed"]), kind).reshape(parts["shape"]).copy()
                    )
                return np.fromiter(parts["values"], kind).reshape(parts["shape"])
            case "Binomial" | "Multinomial" | "NegativeBinomial" | "Tweedie":
                return make_loss(**{key: each for key, each in parts.items() if each is not None})
            case "Design":
                parts.pop("logit_target", None)
                return Design(**parts)
            case "Model":
                return Model(working_coefficients=parts.pop("weights"), **parts)
            case name:
                return _CLASSES[name](**parts)

    return inner(value)


DAMAGE = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)
