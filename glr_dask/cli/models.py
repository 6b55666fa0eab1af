"""From the command line's options to an estimator, and from a fitted one to JSON."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from glr_dask.estimators import GLM, GLMCV, PerGroup
from glr_dask.models.model import Model
from glr_dask.reporting.table import output_names

_SEARCH = ("alphas", "rule", "random_state")


def make_estimator(settings: dict[str, Any], by: list[str] | None, own_folds: bool) -> Any:
    """`settings` are the parameters that the user gave."""
    settings, l1_ratios = dict(settings), settings.get("l1_ratio", [])
    if len(l1_ratios) == 1:
        settings["l1_ratio"] = l1_ratios[0]
    if "cv" in settings or own_folds:
        if "alpha" in settings:
            raise ValueError(
                "--cv chooses alpha, so leave --alpha out, or give a list in --alphas."
            )
        estimator: Any = GLMCV(**settings)
    elif len(l1_ratios) > 1 or any(name in settings for name in _SEARCH):
        raise ValueError("--alphas, --rule, --seed and a list in --l1-ratio need --cv.")
    else:
        estimator = GLM(**settings)
    return PerGroup(estimator, by) if by else estimator


def describe(model: Model) -> dict[str, Any]:
    """Several classes, targets or groups put a level of their names above the terms."""
    outputs = output_names(model)
    names = model.groups.keys.tolist() if model.groups else outputs and outputs[1]

    def named(values: Any) -> dict[Any, Any]:
        rows = [dict(zip(model.terms, row, strict=True)) for row in values.tolist()]
        return dict(zip(names, rows, strict=True)) if names else rows[0]

    found = {"coefficients": named(model.coefficients), "std_errors": named(model.std_errors())}
    found |= {"report": asdict(model.report)}
    figures: dict[str, Any] = {"converged": model.converged, "n_iter": model.n_iter}
    if model.quality is not None:
        figures |= {"alpha": model.alpha, "l1_ratio": model.l1_ratio}
        if len(model.quality.deviance) == 1:
            for name in ("deviance", "null_deviance", "dispersion", "aic"):
                figures[name] = float(getattr(model.quality, name)[0])
    return found | figures
