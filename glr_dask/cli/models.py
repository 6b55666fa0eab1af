"""From the options of `glr-dask fit` to an estimator and the arguments of its `fit`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from inspect import signature
from itertools import chain
from typing import Any

import glr_dask as glr
from glr_dask.cli.wording import option_for
from glr_dask.sources.columns import Kind
from glr_dask.sources.opening import open_source

_ROLES = ("y", "sample_weight", "offset", "exposure", "cluster", "store", "folds", "groups")
_SEARCH = ("alphas", "rule", "random_state")
_MAPPINGS = ("reference", "penalty_weights", "bounds")
_LISTS = ("absorb", "cluster", "quantile")  # Each may be repeated, or hold commas.
_PERHAPS_SINGLE = ("l1_ratio", "cluster", "quantile")


@dataclass(frozen=True)
class Job:
    estimator: Any
    roles: Mapping[str, Any]

    @staticmethod
    def of(given: Mapping[str, Any], scan: Any) -> Job:
        """`given` has the options that the user typed, under the names of their parameters."""
        settings = _as_parameters(given)
        roles = {name: settings.pop(name) for name in _ROLES if name in settings}
        by = settings.pop("by", None)
        validates = "cv" in settings or bool(roles.keys() & {"folds", "groups"})
        _check_search(settings, validates)
        if settings.pop("huber", False):
            kind, chosen_by = glr.HuberRegression, "--huber"
        elif "quantile" in settings:
            kind, chosen_by = glr.QuantileRegression, "--quantile"
        elif _has_labels(given, scan):
            kind = glr.LogisticRegressionCV if validates else glr.LogisticRegression
            chosen_by = "a target of labels"
            del settings["family"]
            if settings.get("link") == "logit":
                del settings["link"]
        else:
            kind = glr.GLMCV if validates else glr.GLM
            chosen_by = f"--family {settings.get('family', 'gaussian')}"
        unknown = [name for name in settings if name not in signature(kind).parameters]
        unknown += [name for name in roles if name not in signature(kind.fit).parameters]
        if unknown:
            raise ValueError(
                f"{option_for(unknown[0])} does not go with {chosen_by}. Leave it out."
            )
        return Job(glr.PerGroup(kind(**settings), by) if by else kind(**settings), roles)


def _as_parameters(given: Mapping[str, Any]) -> dict[str, Any]:
    settings = dict(given)
    if "largest" in settings.get("reference", ()) and len(settings["reference"]) > 1:
        raise ValueError("--reference is either largest, or a level for each of some columns.")
    for name, value in given.items():
        if name in _MAPPINGS:
            settings[name] = "largest" if "largest" in value else dict(value)
        if name in _LISTS:
            settings[name] = list(chain(*value))
        if name in _PERHAPS_SINGLE and len(settings[name]) == 1:
            (settings[name],) = settings[name]
    if settings.pop("no_intercept", False):
        settings["fit_intercept"] = False
    return settings


def _check_search(settings: Mapping[str, Any], validates: bool) -> None:
    if validates and "alpha" in settings:
        raise ValueError("--cv chooses alpha, so leave --alpha out, or give a list in --alphas.")
    if not validates and (isinstance(settings.get("l1_ratio"), list) or settings.keys() & _SEARCH):
        raise ValueError("--alphas, --rule, --seed and a list in --l1-ratio need --cv.")


def _has_labels(given: Mapping[str, Any], scan: Any) -> bool:
    """A binomial target is labels if it is text, or if its classes are to be balanced."""
    if given.get("family") != "binomial" or "class_weight" in given:
        return given.get("family") in ("binomial", "multinomial")
    target = given.get("y") or given["formula"].partition("~")[0].strip().strip("`")
    source = open_source(scan, {})
    with suppress(glr.DataError):  # An expression, or a mistake that the fit will explain.
        return source.kind(source.find(target)) is Kind.TEXT
    return False
