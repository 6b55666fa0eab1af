"""The multinomial family: labels of three classes or more."""

from __future__ import annotations

import numpy as np

from glr_dask.losses import links
from glr_dask.losses.loss import Loss, RowLoss


class Multinomial(Loss):
    """`y` has a row of indicators for each class.

    In place of a curvature it gives the class probabilities p, from which diag(p) - pp' follows.
    """

    name = "multinomial"
    links = (links.SOFTMAX,)
    is_family = False
    has_likelihood = gives_probabilities = couples_outputs = True

    @property
    def canonical(self) -> bool:
        return True

    def row_loss(self, y: np.ndarray, eta: np.ndarray) -> RowLoss:
        eta = eta - eta.max(axis=0)
        probability = np.exp(eta)
        total = probability.sum(axis=0)
        probability /= total
        loss = np.log(total) - np.einsum("kn,kn->n", y, eta)
        return RowLoss(loss[None], probability - y, probability)

    def information(self, eta: np.ndarray) -> np.ndarray:
        probability = eta - eta.max(axis=0)
        np.exp(probability, out=probability)
        probability *= 1 / probability.sum(axis=0)
        return probability


MULTINOMIAL = Multinomial(links.SOFTMAX)
