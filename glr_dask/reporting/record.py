"""A model in plain values, for other programs: what `glr-dask show --json` prints."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import numpy as np

from glr_dask.models.model import Model
from glr_dask.models.naming import Names, output_names, reference_names, selected, target_names


def as_record(model: Model, terms: Names = None) -> dict[str, Any]:
    """Several classes, targets or groups put a level of their names above the terms."""
    outputs, chosen = output_names(model), selected(model, terms)
    names = model.groups.keys.tolist() if model.groups else outputs and outputs[1]
    titles = [model.terms[position] for position in chosen]

    def named(values: np.ndarray) -> dict[Any, Any]:
        rows = [dict(zip(titles, row, strict=True)) for row in values[:, chosen].tolist()]
        return dict(zip(names, rows, strict=True)) if names else rows[0]

    family, roles = model.family, model.design.roles
    record = {
        "targets": target_names(model),
        "classes": None if model.classes is None else model.classes.tolist(),
        "family": family.name,
        **family.parameters,
        "link": family.output_link.name,
        "offset": roles.offset,
        "weights": roles.weight,
        "half_life_column": roles.time,
        "reference_levels": reference_names(model),
        "absorbed": {effect.name: effect.n_levels for effect in model.effects},
        "first_stage": model.first_stage and model.first_stage.table().to_dict("index"),
        "coefficients": named(model.coefficients),
        "std_errors": named(model.std_errors()),
        "report": asdict(model.report),
        "converged": model.converged,
        "n_iter": model.n_iter,
    }
    if model.quality is not None:
        record |= {"alpha": model.alpha, "l1_ratio": model.l1_ratio}
        if len(model.quality.deviance) == 1:
            for name in ("deviance", "null_deviance", "dispersion", "aic"):
                record[name] = float(getattr(model.quality, name)[0])
    return record
