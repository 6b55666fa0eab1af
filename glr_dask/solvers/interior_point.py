"""The exact minimum of the pinball loss for rows in memory, by the Frisch-Newton method.

It is Mehrotra's predictor and corrector on the dual problem, as in Portnoy and Koenker (1997). A
row's weight is split into a part `above` the plane and a part `below`, and its residual into a
`rise` and a `fall`. At the minimum, above x fall = below x rise = 0 in every row.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glr_dask.solvers.columns import Columns

_MAX_STEPS = 1_000
_FAR = 1e3
_INFEASIBLE = 1e-7


def typical_size(values: np.ndarray, floor: float = 0.0) -> float:
    """A scale that neither outliers nor many zeros sway; 0 if no value passes the `floor`."""
    sizes = np.abs(values[:: 1 + len(values) // 5_000])
    if (sizes > floor).sum() < 100:
        sizes = np.abs(values)
    sizes = sizes[sizes > floor]
    return float(np.quantile(sizes, 0.75, method="lower")) if len(sizes) else 0.0


class Minimum(NamedTuple):
    """A point of the problem, and the share of each row's weight that is above its plane."""

    point: np.ndarray
    share_above: np.ndarray


class _Parts(NamedTuple):
    """The four positive unknowns of each row, or a step in them."""

    above: np.ndarray
    below: np.ndarray
    rise: np.ndarray
    fall: np.ndarray

    def gap(self) -> float:
        return float(self.above @ self.fall + self.below @ self.rise)

    def room(self, step: _Parts, share: float) -> tuple[float, float]:
        """The lengths, for weights and residuals, that go at most a `share` of the way to 0."""
        worst = [-float((change / part).min()) for part, change in zip(self, step, strict=True)]
        return (
            share / max(*worst[:2], share),
            share / max(*worst[2:], share),
        )

    def moved(self, step: _Parts, lengths: tuple[float, float]) -> _Parts:
        return _Parts(*(self[i] + lengths[i // 2] * step[i] for i in range(4)))


@dataclass(frozen=True, eq=False)
class Program:
    """Minimise Σ weight x pinball(y - Uβ) - pull'β over the working coefficients β.

    The `pull` stands for rows that are not here, and that stay on their side of the plane. The
    products that should be 0 may sum to `tolerance` times a typical loss.
    """

    columns: Columns
    y: np.ndarray
    weight: np.ndarray
    quantile: float
    pull: np.ndarray
    tolerance: float

    def solve(self) -> Minimum | None:
        """None if the pull is more than these rows can balance.

        An outlier would drag the first steps far out, and cost digits. So it is brought closer,
        which changes nothing as long as the plane does not reach it.
        """
        scale = typical_size(self.y)
        if not scale and not self.pull.any():
            above = np.full(len(self.y), 1 - self.quantile)
            return Minimum(np.zeros(self.columns.basis.vectors.shape[1]), above)
        scale = scale or 1e-100
        limit = _FAR * scale
        while found := replace(self, y=self.y.clip(-limit, limit))._descend(scale):
            is_far = np.abs(self.y) > limit
            if not (is_far & (np.abs(self.columns.fitted(found.point)) > limit / 2)).any():
                break
            limit *= _FAR
        return found

    @np.errstate(all="ignore")
    def _descend(self, scale: float) -> Minimum | None:
        columns, weight = self.columns, self.weight
        pull = self.pull @ columns.vectors
        balance = columns.transposed_times((1 - self.quantile) * weight) - pull
        point, parts = np.zeros(len(pull)), self._start(scale)
        loss = scale * len(weight) * np.median(weight) * self.quantile * (1 - self.quantile)
        for _ in range(_MAX_STEPS):
            gap = parts.gap()
            if not gap > self.tolerance * loss:
                break
            step, change, lengths = self._step(parts, gap, balance)
            point, parts = point + lengths[1] * step, parts.moved(change, lengths)
            if lengths[0] < 0.1 and self._falls_for_ever(step, pull):
                return None
        else:
            return None
        sizes = np.sqrt(np.diagonal(columns.gram(weight)) * weight.sum())
        imbalance = np.abs(columns.transposed_times(parts.above) - balance)
        if not (imbalance <= _INFEASIBLE * sizes).all():
            return None
        return Minimum(columns.point(point), parts.above / weight)

    def _start(self, scale: float) -> _Parts:
        """The plane β = 0. With a pull it is near the minimum, and the rows' sides are known."""
        y, weight, quantile = self.y, self.weight, self.quantile
        if not self.pull.any():
            spare = np.average(np.abs(y).clip(scale / 100, scale * 100), weights=weight)
            spare *= 2 * min(quantile, 1 - quantile)
            rise, fall = spare + y.clip(0), spare - y.clip(max=0)
            return _Parts((1 - quantile) * weight, quantile * weight, rise, fall)
        width = scale * min(quantile, 1 - quantile) * weight.mean() / weight
        spare = width + width**2 / (np.hypot(y / 2, width) + np.abs(y) / 2)
        rise, fall = spare + y.clip(0), spare - y.clip(max=0)
        return _Parts(width * weight / fall, width * weight / rise, rise, fall)

    def _step(
        self, parts: _Parts, gap: float, balance: np.ndarray
    ) -> tuple[np.ndarray, _Parts, tuple[float, float]]:
        """A step toward products of 0 shows how small they can get. Then aim for that."""
        columns = self.columns
        fall_rate, rise_rate = parts.fall / parts.above, parts.rise / parts.below
        curvature = 1 / (fall_rate + rise_rate)
        inverse = columns.inverse(curvature)

        def newton(to_rise: np.ndarray, to_fall: np.ndarray) -> tuple[np.ndarray, _Parts]:
            """The arguments are the changes that would do if no weight moved."""
            wanted = to_fall - to_rise
            right = columns.transposed_times(curvature * wanted + parts.above) - balance
            step = inverse.solve(right)
            up = curvature * (wanted - columns.times(step))
            return step, _Parts(up, -up, to_rise + rise_rate * up, to_fall - fall_rate * up)

        _, trial = newton(-parts.rise, -parts.fall)
        left = min(parts.moved(trial, parts.room(trial, 1.0)).gap() / gap, 1.0)
        aim = left**3 * gap / (2 * len(curvature))
        step, change = newton(
            (aim - trial.below * trial.rise) / parts.below - parts.rise,
            (aim - trial.above * trial.fall) / parts.above - parts.fall,
        )
        # While progress is slow, keeping well inside saves many steps at an extreme quantile.
        return step, change, parts.room(change, 1 - np.clip(left, 1e-4, 0.1))

    def _falls_for_ever(self, direction: np.ndarray, pull: np.ndarray) -> bool:
        moves = self.columns.times(direction)
        cost = (self.weight * moves) @ ((moves > 0) - self.quantile)
        return bool(cost * (1 + 1e-9) < pull @ direction)
