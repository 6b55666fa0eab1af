"""What every loss answers. No caller asks a loss for its name or its class."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import ClassVar, NamedTuple

import numpy as np

from glr_dask.losses.links import Link

_TINY = np.finfo(float).tiny


class RowLoss(NamedTuple):
    """Half of each row's deviance, its derivative in η, and the curvature to step by (≥ 0)."""

    loss: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray


class NullStart(NamedTuple):
    """Intercepts near those of the model with no terms, and the scale on which η varies."""

    intercepts: np.ndarray
    scale: float = 1.0


@dataclass(frozen=True)
class Loss:
    """A loss of the linear predictor η, which has the shape (outputs, rows).

    A subclass in any file of this folder is found by its `name`. It gives its `links`, the default
    first, `row_loss` and `information`. Its own parameters are further dataclass fields. A
    likelihood is optional: without one there is no AIC.
    """

    link: Link

    name: ClassVar[str]
    links: ClassVar[tuple[Link, ...]]
    is_family: ClassVar[bool] = True  # Whether `GLM` offers it as a `family`.
    has_likelihood: ClassVar[bool] = False
    estimates_dispersion: ClassVar[bool] = False
    gives_probabilities: ClassVar[bool] = False
    couples_outputs: ClassVar[bool] = False  # Whether one row's loss ties all its outputs together.
    counts_events: ClassVar[bool] = False  # Whether a dispersion above 1 is worth a remark.

    @property
    def parameters(self) -> dict[str, float]:
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    @property
    def least_squares(self) -> bool:
        """Whether it is (y - η)² / 2, so that the moments of one pass decide the fit."""
        return False

    @property
    def canonical(self) -> bool:
        """Whether the slope is μ - y, so that the curvature is the expected information."""
        return False

    # The target.

    def allows(self, y: np.ndarray) -> np.ndarray | None:
        """Which values of the target are valid; None if any number is."""
        return None

    def target_rule(self) -> str:
        """What `allows` asks, to end the sentence "The column has this value, but ..."."""
        raise NotImplementedError

    def response(self, y: np.ndarray) -> np.ndarray:
        """The target as `row_loss` takes it."""
        return y

    def response_name(self, target: str) -> str:
        return target

    def predictor(self, mean: np.ndarray) -> np.ndarray:
        return self.link.predictor(mean)

    # Fitting.

    def row_loss(self, y: np.ndarray, eta: np.ndarray) -> RowLoss:
        raise NotImplementedError

    def null_start(self, means: np.ndarray, deviation: float, offset: float) -> NullStart:
        """From the response's mean and standard deviation, and a typical offset."""
        return NullStart(self.predictor(means) - offset)

    def for_classes(self, count: int) -> Loss:
        """The loss that fits a target of so many classes."""
        return self

    @property
    def steps_by_expectation(self) -> bool:
        """Whether `row_loss` gives the expected curvature, since the observed can be negative."""
        return False

    def for_slow_steps(self) -> Loss:
        """The same loss, with the curvature to step by once its usual one has proved slow."""
        return self

    @property
    def offset_power(self) -> float | None:
        """p, if an offset o is the same as dividing y by e^o and weighting by e^((2 - p) o)."""
        return None

    # Predicting.

    @property
    def output_link(self) -> Link:
        """The link whose mean is predicted."""
        return self.link

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return self.output_link.mean(eta)

    # Inference.

    def information(self, eta: np.ndarray) -> np.ndarray:
        """The expected curvature, (dμ/dη)² / V(μ)."""
        raise NotImplementedError

    def likelihood_term(self, y: np.ndarray, weight: np.ndarray | float) -> np.ndarray:
        """Each row's part of the log-likelihood that no coefficient changes."""
        return np.zeros(1)

    def aic(self, deviance: float, term: float, n_rows: float, weight: float) -> float:
        """R's AIC without the 2 for each coefficient. `term` is the sum of `likelihood_term`."""
        return deviance - 2 * term if self.has_likelihood else np.nan


def x_log_x(x: np.ndarray) -> np.ndarray:
    return x * np.log(np.maximum(x, _TINY))
