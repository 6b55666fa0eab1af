"""The Tweedie family, of any power. Its density is an infinite series, so it has no AIC."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glr_dask.losses import links
from glr_dask.losses.power_variance import PowerVariance


@dataclass(frozen=True)
class Tweedie(PowerVariance):
    power: float

    name = "tweedie"
    links = (links.LOG,)

    def __post_init__(self) -> None:
        if not (self.power == 0 or 1 <= self.power < np.inf):
            raise ValueError(f"power must be 0, or 1 or more, not {self.power!r}.")

    @property
    def p(self) -> float:
        return self.power
