"""Proximal Newton steps: each pass gathers the loss, the gradient and the curvature."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, cast

import numpy as np

from glr_dask.solvers.active_set import NOISE, DenseCurvature
from glr_dask.solvers.hurrying import PATIENCE, Hurry, for_slow_steps
from glr_dask.solvers.linesearch import Line, Position, promised_decrease, visit
from glr_dask.solvers.problem import Problem, Solution
from glr_dask.solvers.quadratic import Proposal, Quadratic, SquareQuadratic
from glr_dask.solvers.rank import Inverse
from glr_dask.solvers.separation import Escape, ask_for_escapes, find_escape, is_far, may_escape
from glr_dask.summaries.derivatives import Derivatives, Detail
from glr_dask.summaries.escapes import FindEscapes, Remaining
from glr_dask.summaries.questions import Solver, ask, at_once, together

_NEAR = 1e-2  # After a step this small, the next pass is likely to be the last.
_LEAP_GAIN = 5.0  # A corrected step lands as near as a plain one this many times shorter.
_ROUGH_STEPS = 3  # A fit that takes longer may be ill-conditioned, and gets float64 curvature.
_MAX_IDLE = 30  # So many steps in a row with no gain will not lead to an optimum.
_FAINT = 1e-6  # Along a direction with this share of the curvature, a true slope looks like noise.
_LOST = 1e-12  # With this share, even the steps are mostly rounding.

_Findings = tuple[Position | None, Position | None, Remaining | None]


@dataclass(frozen=True, eq=False)
class Newton:
    """`inference` asks that the last pass gather what standard errors need.

    `rough` allows float32 curvature in the first steps. `leap` is a `corrected_step`, to take
    in place of the first. `name` is the solver's, in the report.
    """

    tol: float
    max_iter: int
    inference: bool = False
    rough: bool = False
    leap: np.ndarray | None = None
    name: str = "newton"

    curvature_detail: ClassVar[Detail] = Detail.EXACT

    def first_detail(self) -> Detail:
        if self.rough:
            return Detail.ROUGH
        return Detail.FINAL if self.inference else self.curvature_detail

    def next_detail(self, last: Detail, iteration: int, size: float, stalling: bool) -> Detail:
        if self.rough and size > _NEAR and iteration < min(_ROUGH_STEPS, self.max_iter):
            return Detail.ROUGH
        if self.inference:
            return Detail.FINAL
        curvature_still_holds = size <= _NEAR and not stalling and last is not Detail.NONE
        return Detail.NONE if curvature_still_holds else self.curvature_detail

    def quadratic(self, problem: Problem, sums: Derivatives, scale: float) -> Quadratic:
        assert sums.curvature is not None
        return SquareQuadratic(problem, DenseCurvature.of(problem.curvature(sums.curvature)), scale)

    def is_last(self, problem: Problem, proposal: Proposal, last_size: float) -> bool:
        """The step is taken too, which leaves an error of about its size times its shrinkage."""
        size = problem.size(proposal.step)
        shrinkage = min(size / last_size, 1.0) if last_size else 1.0
        # Standard errors are from before that step. Where passes are cheap, keep it tiny.
        longest = np.clip(np.sqrt(problem.n_rows) / 150, 1, 10) if self.inference else 100
        return bool(size <= longest * self.tol and size * shrinkage <= self.tol / 10)

    def descend(self, problem: Problem, start: np.ndarray) -> Solver[Solution]:
        """Minimise from a point of which nothing is known yet."""
        sums = yield from ask(problem.probe(start, self.first_detail()))
        return (yield from self.solve(problem, start, sums))

    def solve(self, problem: Problem, point: np.ndarray, sums: Derivatives) -> Solver[Solution]:
        """Minimise from a point whose sums, with their curvature, are known."""
        here = Position.of(problem, point, sums)
        if not np.isfinite(here.objective):
            return at_once(Solution(point, 0, False, sums, point))
        if not len(point):
            return at_once(Solution(point, 1, True, sums, point))
        return _Descent(self, problem, here).run()


class _Descent:
    """One run of Newton steps. `last_step` led to `here`, and `remaining` is the answer for it."""

    def __init__(self, newton: Newton, problem: Problem, here: Position) -> None:
        self.newton, self.problem, self.here = newton, problem, here
        self.detail = newton.first_detail()
        self.last_step, self.last_size = np.zeros_like(here.point), 0.0
        self.remaining: Remaining | None = None
        self.first_objective = abs(here.objective)
        self.mean_curvature = 0.0
        self.hurry = Hurry(problem)

    @property
    def scale(self) -> float:
        """The size of the objective's parts, which may cancel."""
        return abs(self.here.objective) + self.mean_curvature * self.problem.unit**2

    def run(self) -> Solver[Solution]:
        newton, idle = self.newton, 0
        for iteration in range(1, newton.max_iter + 1):
            problem, here = self.problem, self.here
            if self.detail is not Detail.NONE:
                self.mean_curvature = _total_curvature(here.sums) / problem.weight
                quadratic = newton.quadratic(problem, here.sums, self.scale)
            proposal = yield from quadratic.propose(here)
            leap = newton.leap if iteration == 1 else None
            if leap is not None and self._is_believable(leap, proposal.step):
                proposal = Proposal(leap)
            size = problem.size(proposal.step)
            stalling = size > 0.2 * self.last_size > 0

            done = newton.is_last(problem, proposal, self.last_size)
            done = done or ((stalling or not size) and self._only_rounding_is_left(quadratic))
            if done and self.remaining is None and self._is_suspect(here.point, False):
                self.remaining = yield from ask(self._question(0 * proposal.step))
            escape = self._escape(proposal.step)
            if escape is not None:
                done = done or self._has_escaped(proposal.step, escape)
            if done and (self.detail is Detail.FINAL or not newton.inference):
                solution = self._solution(proposal.step, escape, iteration)
                is_blind = escape is None and self._has_faint_direction(quadratic, _LOST)
                return replace(solution, converged=not is_blind)

            if iteration == PATIENCE:
                self._change_curvature()
            expected = size / _LEAP_GAIN if proposal.step is leap else size
            self.detail = newton.next_detail(self.detail, iteration, expected, stalling)
            if not (size and (yield from self._advance(proposal))):
                break
            has_gained = here.objective - self.here.objective > NOISE * self.scale
            idle = 0 if has_gained else idle + 1
            if idle == _MAX_IDLE:
                break
        here, separated = self.here, None if escape is None else escape.terms
        return Solution(here.point, iteration, False, here.sums, here.point, separated)

    # When to stop.

    def _only_rounding_is_left(self, quadratic: Quadratic) -> bool:
        """Along a flat direction, rounding error alone makes steps that never shrink."""
        here, limits = self.here, self.problem.limits
        parts = np.sqrt(self.scale) + np.linalg.norm(quadratic.scale * here.point)
        noise = NOISE / 10 * (quadratic.scale * parts + limits.l1)
        is_noise = bool((np.abs(limits.steepest(here.point, here.slope)) <= noise).all())
        return is_noise and not self._has_faint_direction(quadratic, _FAINT)

    def _has_faint_direction(self, quadratic: Quadratic, share: float) -> bool:
        """Whether the rows' uneven curvature leaves a term less than a `share` of its own.

        Under a curvature such as μ², rows of small means drown in the rounding of the others.
        """
        problem, free = self.problem, self.problem.penalty.absent
        assert problem.likelihood is not None
        if not problem.likelihood.family.steps_by_expectation:
            return False
        if problem.gram is None or not isinstance(quadratic, SquareQuadratic):
            return False
        gram, curvature = (
            m[np.ix_(free, free)] for m in (problem.gram, quadratic.curvature.matrix)
        )
        distinct = Inverse.of(gram, 1e3 * share * np.diagonal(gram)).independent
        felt = Inverse.of(curvature, share * np.diagonal(curvature)).independent
        return bool((distinct & ~felt).any())

    def _has_escaped(self, step: np.ndarray, escape: Escape) -> bool:
        """Whether the escaping rows count for nothing, and the others have come to rest."""
        problem, here = self.problem, self.here
        decrease = promised_decrease(problem, here.point, step, here.slope)
        is_at_rest = problem.size(step - escape.flat) <= self.newton.tol
        return is_at_rest and decrease <= 1e-9 * self.first_objective

    def _solution(self, step: np.ndarray, escape: Escape | None, iteration: int) -> Solution:
        here, step = self.here, step if escape is None else step - escape.flat
        end = here.point + step if self.problem.size(step) < _NEAR else here.point
        separated = None if escape is None else escape.terms
        return Solution(
            self.problem.feasible(end), iteration, True, here.sums, here.point, separated
        )

    # Separation.

    def _is_suspect(self, point: np.ndarray, is_slow: bool) -> bool:
        return may_escape(self.problem) and (is_slow or is_far(self.problem, point))

    def _question(self, step: np.ndarray) -> FindEscapes:
        detail = self.newton.curvature_detail
        return ask_for_escapes(self.problem, self.here.point, step, self.scale, detail)

    def _escape(self, step: np.ndarray) -> Escape | None:
        if self.remaining is None:
            return None
        return find_escape(self.problem, self.remaining, self.last_step, step)

    # Moving.

    def _change_curvature(self) -> None:
        assert self.problem.likelihood is not None
        likelihood = for_slow_steps(self.problem.likelihood)
        if likelihood is not self.problem.likelihood:
            self.problem = replace(self.problem, likelihood=likelihood)
            self.hurry = Hurry(self.problem)

    def _is_believable(self, corrected: np.ndarray, step: np.ndarray) -> bool:
        """Only a small correction is believed, and only if the step still descends."""
        problem, here = self.problem, self.here
        if problem.size(corrected - step) >= problem.size(step) / 2:
            return False
        return promised_decrease(problem, here.point, corrected, here.slope) > 0

    def _advance(self, proposal: Proposal) -> Solver[bool]:
        """Take the better of a proposal's steps. False if none descends."""
        problem, here, step = self.problem, self.here, proposal.step
        line, size = Line(problem, here, self.scale), problem.size(step)
        is_slow = size > 0.5 * self.last_size > 0 or self.remaining is not None
        watch: Solver[Remaining | None] = at_once(None)
        if self._is_suspect(here.point + step, is_slow):
            watch = ask(self._question(step))
        venture: Solver[Position | None] = at_once(None)
        hurried = self.hurry.bold_step(here.point, step)
        bold_step = hurried if proposal.bold is None else proposal.bold
        if bold_step is not None:
            venture = visit(problem, here.point + bold_step, self.detail)
        tasks: list[Solver[object]] = [line.search(step, self.detail), venture, watch]
        found, bold, remaining = cast(_Findings, (yield from together(tasks)))
        if bold is not None and line.is_better(bold, found or here):
            found = bold
        if found is None:
            return False
        self.here, self.last_step, self.last_size, self.remaining = found, step, size, remaining
        return True


def _total_curvature(sums: Derivatives) -> float:
    if sums.curvature is not None:
        return sum(float(gram.square[..., 0, 0].sum()) for gram in sums.curvature)
    assert sums.diagonal is not None
    return float(sums.diagonal[0, :, 0].sum())
