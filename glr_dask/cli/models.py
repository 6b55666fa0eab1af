"""From the options of `glr-dask fit` to an estimator and the arguments of its `fit`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from glr_dask.estimators import GLM, GLMCV, PerGroup

_ROLES = ("y", "sample_weight", "offset", "cluster", "store", "folds", "groups")
_SEARCH = ("alphas", "rule", "random_state")
_MAPPINGS = ("reference", "penalty_weights", "bounds")


@dataclass(frozen=True)
class Job:
    estimator: Any
    roles: Mapping[str, Any]

    @staticmethod
    def of(given: Mapping[str, Any]) -> Job:
        """`given` has the options that the user typed, under the names of their parameters."""
        settings = dict(given)
        roles = {name: settings.pop(name) for name in _ROLES if name in settings}
        by = settings.pop("by", None)
        settings |= {name: dict(settings[name]) for name in _MAPPINGS if name in settings}
        if settings.pop("no_intercept", False):
            settings["fit_intercept"] = False
        if len(settings.get("l1_ratio", ())) == 1:
            (settings["l1_ratio"],) = settings["l1_ratio"]
        validates = "cv" in settings or bool(roles.keys() & {"folds", "groups"})
        estimator = _estimator(settings, validates)
        return Job(PerGroup(estimator, by) if by else estimator, roles)


def _estimator(settings: dict[str, Any], validates: bool) -> Any:
    if validates and "alpha" in settings:
        raise ValueError("--cv chooses alpha, so leave --alpha out, or give a list in --alphas.")
    if not validates and (isinstance(settings.get("l1_ratio"), list) or settings.keys() & _SEARCH):
        raise ValueError("--alphas, --rule, --seed and a list in --l1-ratio need --cv.")
    return GLMCV(**settings) if validates else GLM(**settings)
