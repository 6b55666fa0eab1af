"""Newton steps in the coefficients and the absorbed effects at once. Each step is one pass."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from glr_dask.errors import DataError
from glr_dask.solvers.absorbing import Demeaned, demean, largest_effect
from glr_dask.solvers.active_set import DenseCurvature, minimise
from glr_dask.solvers.hurrying import PATIENCE, for_slow_steps
from glr_dask.solvers.problem import Problem
from glr_dask.summaries.effect_levels import ByLevel, EffectLevels
from glr_dask.summaries.effect_steps import Curvature, EffectDerivatives, ProbeEffects
from glr_dask.summaries.questions import Solver, ask
from glr_dask.summaries.scores import Scorer

_LENGTHS = [0.5**halvings for halvings in range(30)]
_LONGEST = 2.0  # No level's own step is longer: on a nearly straight loss it would have no bound.
_LOCAL = 1e-2  # Along a step this short the loss is quadratic, even if rounding hides its fall.
_NEGLIGIBLE = 1e-10  # Long steps that gain less than this share are on their way to infinity.
_REPEATS = 3


def probe(
    levels: EffectLevels, scorer: Scorer, curvature: Curvature = Curvature.OWN
) -> Solver[EffectDerivatives]:
    sums = yield from levels.answering(ask(ProbeEffects(scorer, curvature)))
    return replace(sums, by_level=sums.by_level.spread(levels.levels))


def within(sums: EffectDerivatives, unit: float, weights: ByLevel | None = None) -> Demeaned:
    """The last column is the working residual, whose means are the effects' own Newton step."""
    descent, size = sums.descent[:, None], np.array([[sums.matrix[0, 0] * unit**2]])
    return demean(np.block([[sums.matrix, descent], [descent.T, size]]), sums.by_level, weights)


@dataclass(frozen=True, eq=False)
class Place:
    """A `point` in the problem's coordinates, with a `scorer` that has it and the effects."""

    point: np.ndarray
    scorer: Scorer


@dataclass(frozen=True, eq=False)
class Step:
    """`gain` is twice the fall of the loss that it promises, and `size` its longest move."""

    point: np.ndarray
    effects: ByLevel
    gain: float
    size: float


@dataclass(frozen=True, eq=False)
class Move:
    """A `step` from a place with some `objective`, and a `bold` version of it to try first."""

    place: Place
    objective: float
    step: Step
    bold: Step


@dataclass(frozen=True, eq=False)
class Descent:
    """Where the steps ended. The `sums`, and what is `within` them, are from before the `last`."""

    place: Place
    sums: EffectDerivatives
    within: Demeaned
    last: Step
    n_iter: int
    converged: bool
    escapes: bool


@dataclass(frozen=True, eq=False)
class AbsorbedNewton:
    """`unit` is the scale of η."""

    problem: Problem
    levels: EffectLevels
    unit: float
    tol: float
    max_iter: int

    def first_move(self, start: Scorer, sums: EffectDerivatives, left: Demeaned) -> Move:
        """From the effects of a `start` that was probed at the targets, with no coefficients."""
        place = Place(np.zeros(len(self.problem.reach)), start)
        is_allowed = np.array_equal(place.point, self.problem.feasible(place.point))
        step = self._step(place, sums, left)
        return Move(place, self._objective(place, sums) if is_allowed else np.inf, step, step)

    def solve(self, move: Move) -> Solver[Descent]:
        place, sums = yield from self._first_place(move)
        scale, tol = sums.matrix[0, 0] * self.unit**2, max(self.tol, 1e-10)
        # The curvature is from before the last step. Where passes are cheap, keep that step tiny.
        last_gain = scale * (tol * np.clip(np.sqrt(self.problem.n_rows) / 150, 1, 10)) ** 2
        iteration, repeats, previous, is_stuck = 2, 0, 0.0, False
        while True:
            weights = self._damped_weights(sums)
            left = within(sums, self.unit, weights)
            step = self._step(place, sums, left)
            repeats = repeats + 1 if step.size > max(0.7 * previous, _LOCAL) else 0
            arrives = bool(step.gain <= last_gain and step.size <= np.sqrt(tol))
            escapes = bool(repeats >= _REPEATS and step.gain <= _NEGLIGIBLE * scale)
            if arrives or escapes or is_stuck or iteration >= self.max_iter:
                end, converged = self._moved(place, step, arrives), arrives or escapes
                converged &= left.converged
                return Descent(
                    end, sums.without_tables(), left, step, iteration, converged, escapes
                )
            is_rate = place.scorer.likelihood.family.offset_power == 1
            bold = _by_rates(step, sums, weights) if is_rate else step
            move, previous = Move(place, self._objective(place, sums), step, bold), step.size
            del sums, left  # They are as large as those that the next pass is about to make.
            place, sums = yield from self._search(move, is_slow=iteration >= PATIENCE)
            iteration, is_stuck = iteration + 1, place is move.place

    def _damped_weights(self, sums: EffectDerivatives) -> ByLevel:
        longest = _LONGEST * self.unit
        return tuple(
            np.maximum(own[:, 0], np.abs(own[:, -1]) / longest) for own in sums.by_level.sums
        )

    def _step(self, place: Place, sums: EffectDerivatives, left: Demeaned) -> Step:
        """The coefficients take their step within the effects, and the effects follow."""
        problem, point, matrix = self.problem, place.point, left.matrix / self.problem.weight
        curvature = problem.basis.project(matrix[:-1, :-1]) + problem.ridge_curvature()
        slope = problem.ridge_slope(point) - matrix[-1, :-1] @ problem.basis.vectors
        feasible = problem.feasible(point)
        slope = slope + curvature @ (feasible - point)
        change = minimise(DenseCurvature.of(curvature), slope, feasible, problem.limits)[0] - point
        combination = np.append(-problem.basis.working(change), 1.0)
        effects = tuple(means @ combination for means in left.means)
        pairs = zip(sums.by_level.sums, left.means, strict=True)
        gain = sum(own[:, -1] @ means[:, -1] for own, means in pairs)
        gain += problem.weight * change @ curvature @ change
        size = max(problem.size(change), *(np.abs(each).max() for each in effects))
        return Step(change, effects, float(gain), size / self.unit)

    def _moved(self, place: Place, step: Step, length: float) -> Place:
        point = self.problem.feasible(place.point + length * step.point)
        pairs = zip(place.scorer.effects, step.effects, strict=True)
        effects = tuple(own + length * change[:, None] for own, change in pairs)
        weights = self.problem.basis.working(point[None])
        return Place(point, replace(place.scorer, weights=weights, effects=effects))

    def _objective(self, place: Place, sums: EffectDerivatives) -> float:
        problem, penalty = self.problem, self.problem.penalty
        ridge = problem.basis.raw(place.point) ** 2 @ penalty.l2 / 2
        value = sums.loss / problem.weight + penalty.l1 @ np.abs(place.point) + ridge
        return float(value) if sums.is_finite else np.inf

    def _first_place(self, move: Move) -> Solver[tuple[Place, EffectDerivatives]]:
        """The first step aims at the targets and need not descend. If it does not, stay."""
        for length in [1.0, 0.0] if np.isfinite(move.objective) else _LENGTHS:
            place = self._moved(move.place, move.step, length)
            found = yield from probe(self.levels, place.scorer)
            if found.is_finite and (not length or self._objective(place, found) <= move.objective):
                return place, found
        raise DataError(
            f"The {move.place.scorer.likelihood.family.link.name} link has no valid starting point "
            "on this data. Check the offset and the bounds, or use another link."
        )

    def _search(self, move: Move, is_slow: bool) -> Solver[tuple[Place, EffectDerivatives]]:
        """Shorten a step until the objective falls, or else stay. Each trial is a pass."""
        highest = move.objective + 1e-12 * abs(move.objective)
        for length in _LENGTHS:
            trial = self._moved(move.place, move.bold if length == 1 else move.step, length)
            scorer = trial.scorer
            if is_slow:
                scorer = replace(scorer, likelihood=for_slow_steps(scorer.likelihood))
            found = yield from probe(self.levels, scorer)
            is_local = move.step.size < _LOCAL and found.is_finite
            if is_local or self._objective(trial, found) <= highest:
                return trial, found
        return move.place, (yield from probe(self.levels, move.place.scorer))


@np.errstate(all="ignore")
def _by_rates(step: Step, sums: EffectDerivatives, weights: ByLevel) -> Step:
    """To raise a level's Poisson rate by the share r, Newton adds r, where log(1 + r) is exact.

    The largest effect takes what levels have in common, so the others mend only their own fall.
    """
    effects, main = [], largest_effect(sums.by_level)
    for f, (own, change) in enumerate(zip(sums.by_level.sums, step.effects, strict=True)):
        share, taken = own[:, -1] / own[:, 0], own[:, -1] / weights[f]
        if f != main:
            share = taken = np.maximum(share, change).clip(max=0)
        extra = np.log1p(np.maximum(share, 1e-15 - 1)) - taken
        effects.append(change + np.where(np.isfinite(extra), extra, 0.0))
    return replace(step, effects=tuple(effects))
