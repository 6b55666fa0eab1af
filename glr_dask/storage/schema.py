"""What a model file says, in users' terms. docs/formats-and-limits.md is its written form."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from glr_dask.design.design import Design, Roles, Term
from glr_dask.design.encoding import Encoder, Tally
from glr_dask.design.expressions import Expression
from glr_dask.design.hashing import RandomFolds
from glr_dask.matrix.gram import Gram
from glr_dask.matrix.layout import Factor, Monomial, WorkingLayout, WorkingShape
from glr_dask.models.model import Model
from glr_dask.solvers.basis import Basis
from glr_dask.storage.codec import Codec, Json
from glr_dask.stored import stored
from glr_dask.summaries.by_key import ByKey
from glr_dask.summaries.group_moments import GroupMoments
from glr_dask.summaries.moments import Margins, Moments
from glr_dask.summaries.survey import Survey

# The stored names of the building blocks, and the keys that differ from their fields' names.
stored("design", shape="columns", kinds="inputs", expressions="transforms")(Design)
stored("roles", keys="by")(Roles)
stored("term", parts="name", monomial="variables")(Term)
stored("expression")(Expression)
stored("reading")(Encoder)
stored("random_folds")(RandomFolds)
stored("columns", factors="crossings")(WorkingShape)
stored("crossing", monomials="products")(Factor)
stored("centred_columns", shape="columns")(WorkingLayout)
stored("basis", to_raw="to_coefficients")(Basis)
stored("row_counts")(Tally)
stored("products", square="numeric")(Gram)
stored("moments", layout="columns", gram="products")(Moments)
stored("margins", layout="columns")(Margins)
stored("group_moments", shape="columns")(GroupMoments)
stored("survey")(Survey)
stored("by_key")(ByKey)

_FOR_SCORING = ("inputs", "roles", "transforms")
_SPELT_OUT = ("design", "layout", "terms", "coefficients", "working_coefficients")


def write_model(model: Model, codec: Codec) -> dict[str, Json]:
    """First all that scoring needs, then what describes the fit."""
    layout, shape = model.layout, model.layout.shape
    design = codec.encode_fields(model.design, ("shape",) if model.design.shape == shape else ())
    scoring = {
        "variables": [
            {"name": name, "centre": centre}
            for name, centre in zip(shape.variables, layout.centre.tolist(), strict=True)
        ],
        "categoricals": [
            {"name": name, "levels": levels}
            for name, levels in zip(shape.categoricals, layout.levels, strict=True)
        ],
        "terms": list(_terms(layout, model.working_coefficients)),
        "sparse": {
            "names": list(shape.sparse),
            "coefficients": model.working_coefficients[:, shape.n_dense : shape.n_numeric],
        },
        "link": model.family.output_link.name,
    }
    return {
        **{key: design.pop(key) for key in _FOR_SCORING},
        **codec.encode(scoring),
        "coefficients": codec.encode({"names": model.terms, "values": model.coefficients}),
        "design": design,
        **codec.encode_fields(model, without=_SPELT_OUT),
    }


def _terms(layout: WorkingLayout, weights: np.ndarray) -> Iterator[dict[str, object]]:
    """Each product of centred variables, with a coefficient for each output and cell of levels."""
    shape = layout.shape

    def term(monomial: Monomial, members: tuple[int, ...], values: np.ndarray) -> dict[str, object]:
        return {
            "variables": [shape.variables[v] for v in monomial],
            "categoricals": [shape.categoricals[c] for c in members],
            "coefficients": values,
        }

    for monomial, column in shape.index.items():
        yield term(monomial, (), weights[:, column])
    for factor, span in zip(shape.factors, layout.spans, strict=True):
        table = weights[:, span].reshape(len(weights), *layout.grid(factor), -1)
        for slot, monomial in enumerate(factor.monomials):
            yield term(monomial, factor.categoricals, table[..., slot])


def read_model(content: Json, codec: Codec) -> Model:
    shape = _shape(content)
    levels = tuple(codec.decode(each["levels"]) for each in content["categoricals"])
    centre = np.array([each["centre"] for each in content["variables"]], float)
    layout = WorkingLayout(shape, levels, centre)
    design = content["design"] | {key: content[key] for key in _FOR_SCORING}
    return codec.decode_fields(
        Model,
        content,
        design=codec.decode_fields(
            Design, design, **{} if "columns" in design else {"shape": shape}
        ),
        layout=layout,
        terms=codec.decode(content["coefficients"]["names"]),
        coefficients=codec.decode(content["coefficients"]["values"]),
        working_coefficients=_weights(content, layout, codec),
    )


def _shape(content: Json) -> WorkingShape:
    variables = {each["name"]: v for v, each in enumerate(content["variables"])}
    categoricals = {each["name"]: c for c, each in enumerate(content["categoricals"])}
    monomials: dict[tuple[int, ...], list[Monomial]] = {}
    for term in content["terms"]:
        members = tuple(categoricals[name] for name in term["categoricals"])
        monomials.setdefault(members, []).append(tuple(variables[n] for n in term["variables"]))
    products = tuple(monomial for monomial in monomials.pop(()) if len(monomial) > 1)
    factors = tuple(Factor(members, tuple(own)) for members, own in monomials.items())
    sparse = tuple(content["sparse"]["names"])
    return WorkingShape(tuple(variables), products, sparse, tuple(categoricals), factors)


def _weights(content: Json, layout: WorkingLayout, codec: Codec) -> np.ndarray:
    """Fill the very views of the working coefficients that `_terms` wrote out."""
    sparse = codec.decode(content["sparse"]["coefficients"])
    weights = np.empty((len(sparse), layout.width))
    weights[:, layout.shape.n_dense : layout.shape.n_numeric] = sparse
    views: Iterator[Any] = _terms(layout, weights)
    for view, term in zip(views, content["terms"], strict=True):
        view["coefficients"][...] = codec.decode(term["coefficients"])
    return weights
