"""Plots. matplotlib is an extra, imported on first use. Each function returns its axes."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from glr_dask.design.coefficients import INTERCEPT
from glr_dask.inference.curves import Curve
from glr_dask.losses.links import LOG
from glr_dask.models.diagnostics import Bins
from glr_dask.models.model import Model
from glr_dask.models.naming import Names, output_names
from glr_dask.models.scoring import has_exposure
from glr_dask.reporting.table import coefficient_table

_MAX_TERMS = 40
_MAX_NAMED = 200
_MAX_LABELLED = 10
_SCALES = {"log": "relativity", "identity": "change in the prediction"}
_SCALES |= dict.fromkeys(["logit", "softmax"], "change in the log-odds")


def matplotlib_module(module: str) -> Any:
    try:
        return import_module(f"matplotlib.{module}")
    except ImportError:
        raise ImportError(
            "Plots need matplotlib. Install it, or glr_dask's `plot` extra."
        ) from None


def _axes(ax: Any, title: str, x: str, y: str, height: float = 4.5) -> Any:
    ax = ax or matplotlib_module("pyplot").subplots(figsize=(7, height), layout="constrained")[1]
    ax.set(title=title, xlabel=x, ylabel=y, axisbelow=True)
    ax.grid(color="0.92")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _plain(name: object) -> str:
    """A name that matplotlib will neither typeset as mathematics nor hide from a legend."""
    text = str(name) if len(str(name)) <= 40 else f"{str(name)[:39]}…"
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def height_for(n_terms: int) -> float:
    return max(3.0, 1.2 + 0.22 * n_terms)


def coefficients(model: Model, level: float = 0.95, ax: Any = None, terms: Names = None) -> Any:
    """The intercept is left out unless it is asked for, since its scale would flatten the rest."""
    table = coefficient_table(model, level, terms)
    most = _MAX_TERMS if terms is None else _MAX_NAMED
    slopes = table[table.index.get_level_values("term") != INTERCEPT]
    table = slopes if len(slopes) and terms is None else table
    title = "Coefficients"
    if model.covariance is not None:
        title += f" with {100 * level:g}% intervals"
        if model.classes is not None and len(model.classes) > 2:
            table = table.iloc[len(table) // len(model.classes) :]
            title += f", against {_plain(model.classes[0])}"
    if len(table) > most:
        sizes = table["coef"].abs().to_numpy()
        count = min(np.count_nonzero(sizes), most) or most
        title += f": the {count} largest of {len(table):,}"
        table = table.iloc[np.sort(np.argsort(-sizes)[:count])]
    ax, places = _axes(ax, title, "coefficient", "", height_for(len(table))), np.arange(len(table))
    ax.axvline(0, color="0.5", linewidth=0.8)
    ax.hlines(places, table["ci_low"], table["ci_high"], linewidth=1.5)
    ax.plot(table["coef"], places, "o", markersize=4)
    names = (": ".join(map(str, n)) if isinstance(n, tuple) else n for n in table.index)
    ax.set_yticks(places, list(map(_plain, names)))
    ax.set_ylim(len(table) - 0.5, -0.5)
    return ax


def term(model: Model, feature: str, curve: Curve, level: float, ax: Any = None) -> Any:
    """Under the log link the changes are drawn as factors."""
    link, points, outputs = model.family.output_link, curve.points, output_names(model)
    scale = np.exp if link == LOG else np.asarray
    base = _plain(points[curve.base] if curve.n_levels else f"{points[curve.base]:.4g}")
    kind = _SCALES.get(link.name)
    value = f"{kind or f'change on the {link.name} scale'}, against {base}"
    title, critical = _plain(feature), np.nan
    if model.covariance is not None:
        title, critical = (
            f"{title}, with {100 * level:g}% intervals",
            model.covariance.critical_value(level),
        )
    if curve.n_levels and curve.n_levels > len(points):
        title += f": the {len(points)} heaviest of {curve.n_levels:,} levels"

    if curve.n_levels:
        ax = _axes(ax, title, value, "", height_for(len(points)))
        ax.axvline(scale(0), color="0.5", linewidth=0.8)
        ax.set_yticks(range(len(points)), list(map(_plain, points)))
        ax.set_ylim(len(points) - 0.5, -0.5)
    else:
        ax = _axes(ax, title, _plain(feature), value)
        ax.axhline(scale(0), color="0.5", linewidth=0.8)
    has_reference_class = model.family.couples_outputs and not model.coefficients[0].any()
    for i in range(int(has_reference_class), len(curve.changes)):
        change, margin = curve.changes[i], critical * curve.errors[i]
        middle, low, high = scale([change, change - margin, change + margin])
        name = None if outputs is None else _plain(outputs[1][i])
        if curve.n_levels:
            places = np.arange(len(points)) + 0.6 * ((i + 0.5) / len(curve.changes) - 0.5)
            (line,) = ax.plot(middle, places, "o", markersize=4, label=name)
            ax.hlines(places, low, high, color=line.get_color(), linewidth=1.5)
        else:
            (line,) = ax.plot(points, middle, label=name)
            ax.fill_between(points, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    if outputs is not None:
        ax.legend(frameon=False)
    return ax


def _alpha_axes(model: Model, ax: Any, title: str, y: str) -> Any:
    ax = _axes(ax, title, "alpha", y)
    ax.set_xscale("log")
    ax.axvline(
        model.alpha, color="0.3", linestyle="--", linewidth=1, label=f"alpha = {model.alpha:.3g}"
    )
    return ax


def path(model: Model, ax: Any = None) -> Any:
    assert model.validation is not None
    ax = _alpha_axes(model, ax, "Regularisation path", "coefficient")
    first = int(model.design.intercept)
    alphas, values = model.validation.alphas, model.validation.path[:, first:]
    order = np.argsort(-np.abs(values).max(axis=0, initial=0))
    ax.plot(alphas, values[:, order[_MAX_LABELLED:500]], color="0.8", linewidth=0.8)
    for term in order[:_MAX_LABELLED]:
        ax.plot(alphas, values[:, term], label=_plain(model.terms[first + term]))
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize="small")
    return ax


def validation_curve(model: Model, ax: Any = None) -> Any:
    assert model.validation is not None
    ax = _alpha_axes(model, ax, "Cross-validation", "mean held-out deviance")
    alphas, deviances = model.validation.alphas, model.validation.deviances
    mean = deviances.mean(axis=1)
    error = deviances.std(axis=1, ddof=1) / np.sqrt(deviances.shape[1])
    ax.fill_between(alphas, mean - error, mean + error, alpha=0.25, label="± 1 standard error")
    ax.plot(alphas, mean, marker=".")
    ax.legend(frameon=False)
    return ax


def _draw_bins(model: Model, ax: Any, outputs: Sequence[Bins], add_prediction: bool) -> Any:
    names = output_names(model)
    for i, bins in enumerate(outputs):
        values = bins.residual + add_prediction * bins.predicted
        name = None if names is None else _plain(names[1][i])
        ax.errorbar(bins.predicted, values, 2 * bins.std_error, fmt="o", markersize=4, label=name)
    if names is not None:
        ax.legend(frameon=False)
    return ax


def _per_exposure(model: Model) -> str:
    return " per unit of exposure" if has_exposure(model) else ""


def residuals(model: Model, outputs: Sequence[Bins], ax: Any = None) -> Any:
    per = _per_exposure(model)
    ax = _axes(
        ax, "Binned residuals, ± 2 standard errors", f"prediction{per}", f"mean residual{per}"
    )
    ax.axhline(0, color="0.5", linewidth=0.8)
    return _draw_bins(model, ax, outputs, add_prediction=False)


def calibration(model: Model, outputs: Sequence[Bins], ax: Any = None) -> Any:
    per = _per_exposure(model)
    ax = _axes(
        ax, "Calibration, ± 2 standard errors", f"mean prediction{per}", f"mean observed{per}"
    )
    middle = float(outputs[0].predicted.mean())
    ax.axline((middle, middle), slope=1, color="0.5", linewidth=0.8)
    return _draw_bins(model, ax, outputs, add_prediction=True)
