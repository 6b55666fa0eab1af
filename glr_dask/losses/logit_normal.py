"""Least squares on logit(y), which predicts through the sigmoid."""

from __future__ import annotations

import numpy as np
from scipy import special

from glr_dask.losses import links
from glr_dask.losses.gaussian import Gaussian
from glr_dask.losses.links import Link


class LogitNormal(Gaussian):
    name = "logit_normal"
    links = (links.IDENTITY,)
    is_family = False

    def allows(self, y: np.ndarray) -> np.ndarray:
        return (y > 0) & (y < 1)

    def target_rule(self) -> str:
        return "its logit needs 0 < y < 1 (for labels of 0 and 1, use LogisticRegression)"

    def response(self, y: np.ndarray) -> np.ndarray:
        return special.logit(y)

    def response_name(self, target: str) -> str:
        return f"logit({target})"

    @property
    def output_link(self) -> Link:
        return links.LOGIT


LOGIT_NORMAL = LogitNormal(links.IDENTITY)
