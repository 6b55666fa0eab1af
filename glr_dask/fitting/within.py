"""What all fits with absorbed effects share: the problem that the effects leave, and the model."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.design.design import Design
from glr_dask.errors import TooWideError, listing
from glr_dask.fitting.assembling import assemble
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.method import Method, Summary
from glr_dask.fitting.options import Options
from glr_dask.fitting.posing import XYMoments
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.inference.fit import Fit
from glr_dask.matrix.layout import WorkingLayout
from glr_dask.models.effects import Effect
from glr_dask.models.model import Model
from glr_dask.solvers.basis import Basis
from glr_dask.solvers.penalty import Penalty
from glr_dask.solvers.problem import Problem
from glr_dask.solvers.rank import UNCENTRED_TOLERANCE, Inverse
from glr_dask.summaries.effect_levels import ByLevel, EffectLevels, Members
from glr_dask.summaries.moments import ROUNDING
from glr_dask.summaries.questions import Answer, Question, Solver

MAX_REFINEMENTS = 3
_FEW_DIGITS = 1e-5  # With less than this share of its squares left, a column has lost 5 digits.
_LAST_DIGITS = 1e-25  # With less than this share left, it varies only in its last digits.


@dataclass(frozen=True, eq=False)
class Noise:
    """What rounding could explain of each column's squares, once its means are subtracted.

    `squares` are those that were summed, and `blur` is the error of the values themselves.
    """

    squares: np.ndarray
    blur: np.ndarray

    @staticmethod
    def of(layout: WorkingLayout, matrix: np.ndarray) -> Noise:
        squares = np.diagonal(matrix)
        blur = _LAST_DIGITS * squares
        blur[1 : 1 + len(layout.centre)] += (ROUNDING * layout.centre) ** 2 * squares[0]
        return Noise(squares, blur)

    def __getitem__(self, columns: np.ndarray) -> Noise:
        return Noise(self.squares[columns], self.blur[columns])

    @property
    def total(self) -> np.ndarray:
        return UNCENTRED_TOLERANCE * self.squares + self.blur

    def blurs(self, left: np.ndarray) -> bool:
        """Whether summing the demeaned columns would tell more of the squares that are `left`."""
        is_curable = UNCENTRED_TOLERANCE * self.squares > self.blur
        return bool((is_curable & (left < _FEW_DIGITS * self.squares)).any())


def numeric_columns(layout: WorkingLayout, terms: CoefficientIndex) -> np.ndarray:
    """The terms and instruments that can have large means, which indicators cannot."""
    columns = np.r_[terms.columns, list(terms.instruments.values())].astype(np.intp)
    return columns[(columns > 0) & (columns < layout.shape.n_numeric)]


def scaled_penalty(kept: XYMoments, terms: CoefficientIndex, options: Options) -> Penalty:
    penalty = terms.penalty.scaled(*options.strengths(kept.moments.weight))
    if not options.standardize:
        return penalty
    deviations = kept.margins.deviations[kept.x[terms.columns]]
    return penalty.scaled(deviations, deviations**2)


def within_problem(
    kept: XYMoments, columns: np.ndarray, penalty: Penalty, within: np.ndarray, noise: np.ndarray
) -> Problem:
    """The problem of some working `columns`, from their products `within` the effects.

    It is posed with an intercept, so that no term carries a constant, and then loses it.
    """
    layout, moments = kept.layout, kept.moments
    varies = np.diagonal(within) > noise
    gram = within * np.outer(varies, varies)
    gram[0, 0] = moments.weight
    columns, noise = np.r_[0, columns], np.r_[0.0, noise[1:]]
    penalty = Penalty(*map(np.append, vars(Penalty.none(1)).values(), vars(penalty).values()))

    loose, used = penalty.absent, np.ones(len(columns), bool)
    basis = Basis.of(layout, columns[loose], used[loose], np.sqrt(np.diagonal(gram) / gram[0, 0]))
    used[loose] = Inverse.of(basis.project(gram), basis.project_diagonal(noise)).independent
    posed = Problem.from_gram(layout, columns[used], penalty[used], gram, moments.n_rows)
    used[used] = posed.kept

    assert posed.gram is not None and posed.noise is not None
    basis, terms = posed.basis, np.arange(1, len(posed.reach))
    selected = None if basis.selected is None else basis.selected[1:]
    return replace(
        posed,
        basis=Basis(basis.vectors[:, 1:], basis.to_raw[1:, 1:], selected),
        kept=used[1:],
        penalty=posed.penalty[terms],
        reach=posed.reach[1:],
        term_reach=posed.term_reach[1:],
        intercept=False,
        gram=posed.gram[1:, 1:],
        noise=posed.noise[1:],
        inverse=None,
    )


@dataclass(frozen=True, eq=False)
class Absorbed:
    """A fit with its effects. `kept` leaves out the levels that were removed.

    `infinite` marks the levels whose effect has no finite best value.
    """

    fit: Fit
    kept: EffectLevels
    n_removed: int = 0
    effects_deviance: np.ndarray | None = None
    infinite: ByLevel = ()

    def model(self, design: Design, options: Options) -> Solver[Model]:
        model = yield from self.kept.answering(assemble(self.fit, design, options))
        assert model.quality is not None
        return replace(
            model,
            report=replace(model.report, n_removed=self.n_removed),
            quality=replace(model.quality, effects_deviance=self.effects_deviance),
        )


@dataclass(frozen=True, eq=False)
class Absorbing(Method[Summary]):
    """A method that absorbs the design's effects. They may be `among_features`, as categoricals."""

    among_features: bool = False

    @property
    def members(self) -> Members:
        design = self.design
        if self.among_features:
            return tuple((design.shape.categoricals.index(name),) for (name,) in design.absorbed)
        return tuple(tuple(map(design.absorbed_columns.index, own)) for own in design.absorbed)

    def first_pass(self, dataset: Dataset, question: Question[Answer]) -> Answer:
        try:
            summary = dataset.summary(question, [self.options.frequency, self.design.absorbed])
        except TooWideError as error:
            problem = str(error).rpartition(". ")[0]
            raise TooWideError(f"{problem}. Use fewer features, or absorb the widest.") from None
        pa.default_memory_pool().release_unused()  # Or the solve's memory would come on top.
        return summary

    def absorb(self, summary: Summary, terms: CoefficientIndex) -> Solver[Absorbed]:
        raise NotImplementedError

    def model(
        self, summary: Summary, terms: CoefficientIndex, start: WarmStart | None
    ) -> Solver[Model]:
        absorbed = yield from self.absorb(summary, terms)
        return (yield from absorbed.model(self.design, self.options))

    def require_rows(self, removed: ByLevel) -> None:
        if removed and removed[0].all():
            names = listing(":".join(own) for own in self.design.absorbed)
            raise TooWideError(
                f"No rows are left to fit: every level of {names} is a singleton or has an "
                "infinite effect, or becomes so once those are removed. Absorb coarser columns."
            )

    def with_effects(self, fit: Fit, levels: EffectLevels, weights: ByLevel) -> Fit:
        """The fit with the effects that its scorer implies. Removed levels have `weights` of 0."""
        scorer, effects, means = fit.scorer, [], []
        for f, own in enumerate(weights):
            values = (scorer.effects[f] - scorer.means[f] @ scorer.weights.T).T
            means.append(values @ own / own.sum())
            values, none = values - means[f][:, None], np.zeros(len(values))
            effects.append(
                Effect(self.design.absorbed[f], levels.levels[f], values, none, own == 0)
            )
        if not effects:
            return fit
        working, layout = scorer.weights.copy(), fit.problem.layout
        working[:, 0] += sum(means)
        constant = (working @ layout.translation(-layout.centre).T)[:, 0]
        effects[0] = replace(effects[0], mean=constant)
        return replace(fit, working_coefficients=working, effects=tuple(effects))
