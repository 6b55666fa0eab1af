"""Two-stage least squares, with or without absorbed effects. Both stages come from the sums."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import special

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.errors import DataError, listing
from glr_dask.fitting.absorbing import AbsorbedLeastSquares, Slopes, Within
from glr_dask.fitting.assembling import counts_of
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.inference.fit import Fit
from glr_dask.matrix.layout import dense
from glr_dask.models.effects import FirstStage
from glr_dask.models.model import Model
from glr_dask.solvers.basis import Basis
from glr_dask.solvers.least_squares import LeastSquares
from glr_dask.solvers.penalty import Penalty
from glr_dask.solvers.rank import UNCENTRED_TOLERANCE, Inverse
from glr_dask.summaries.effect_moments import EffectMoments
from glr_dask.summaries.questions import Key, Solver, together


class TwoStage(AbsorbedLeastSquares):
    def summarise(self, dataset: Dataset, warm: bool) -> Mapping[Key, EffectMoments]:
        design = self.design
        if not any(term.categoricals for term in design.instruments):
            endogenous = [design.title(term) for term in design.endogenous]
            _require_enough(list(map(design.title, design.instruments)), endogenous)
        return super().summarise(dataset, warm)

    def slopes(self, within: Within, terms: CoefficientIndex) -> Slopes:
        """Least squares on the terms as the instruments predict them."""
        first = _first_stage(within, terms)
        second = within.system(terms.columns, Penalty.none(len(terms.columns)))
        problem, instruments = second.problem, dense(first.problem.basis.vectors)
        endogenous = [terms.names[i] for i in terms.endogenous if problem.kept[i]]
        _require_enough(_usable_instruments(first, terms), endogenous)

        root = first.inverse.root
        predicted = root.T @ (instruments.T @ within.products.uu @ problem.basis.vectors)
        bread = Inverse.of(predicted.T @ predicted, UNCENTRED_TOLERANCE * np.diagonal(second.gram))
        if not bread.independent.all():
            raise DataError(
                f"The instruments {listing(terms.instruments)} do not identify "
                f"{listing(endogenous)}: what they predict of those terms is a combination of the "
                "others. Add an instrument that moves each of them in a way of its own."
            )
        points = second.origin + bread.solve(first.right @ root @ predicted)
        score_basis = Basis(instruments @ root @ predicted, problem.basis.to_raw)
        return Slopes(problem, points, bread, score_basis=score_basis)

    def model(
        self, summary: EffectMoments, terms: CoefficientIndex, start: WarmStart | None
    ) -> Solver[Model]:
        absorbed, within = yield from self.solved(summary, terms)
        solvers: list[Solver] = [
            absorbed.model(self.design, self.options),
            absorbed.kept.answering(self._strength(absorbed.fit, within)),
        ]
        model, first_stage = yield from together(solvers)
        quality = replace(model.quality, aic=np.full(len(model.coefficients), np.nan))
        return _without_instruments(replace(model, first_stage=first_stage, quality=quality))

    def _strength(self, fit: Fit, within: Within) -> Solver[FirstStage]:
        """Regress each endogenous term on the instruments, and test the excluded ones."""
        terms, layout, products = fit.terms, fit.problem.layout, within.products
        first, endogenous = _first_stage(within, terms), list(terms.endogenous)
        basis, instruments = first.problem.basis, _usable_instruments(first, terms)
        targets = dense(layout.translation(layout.centre)[:, terms.columns[endogenous]]).T.copy()
        targets[:, 0] *= not (self.design.intercept or fit.effects)
        points = first.inverse.solve(targets @ products.uu @ basis.vectors)
        residuals = basis.working(points) - targets
        squares = np.vecdot(residuals, residuals @ products.uu).clip(0)
        regression = replace(
            fit,
            problem=first.problem,
            coefficients=np.concatenate([first.problem.coefficients(point) for point in points]),
            deviance=squares,
            pearson=squares,
            breads=[first.inverse] * len(points),
            within=replace(fit.scorer, weights=residuals, has_target=False),
            score_basis=None,
        )
        counts = counts_of(regression, replace(self.options, dispersion=None))
        estimator = self.options.covariance_estimator(self.design.roles)
        covariance = yield from estimator.estimate(regression, counts)

        df = len(instruments)
        excluded = dense(basis.to_raw)[-df:]
        pairs = zip(points, covariance.matrices, strict=True)
        f = np.array([_wald(excluded, point, matrix) for point, matrix in pairs]) / df
        explained = np.array([_wald(excluded, point, first.inverse.matrix()) for point in points])
        names = [terms.names[i] for i in endogenous]
        p_values = special.fdtrc(df, covariance.df, f)
        return FirstStage(names, instruments, f, p_values, explained / (explained + squares), df)


def _first_stage(within: Within, terms: CoefficientIndex) -> LeastSquares:
    """On the exogenous terms, and then the excluded instruments."""
    exogenous = np.delete(terms.columns, terms.endogenous)
    columns = np.r_[exogenous, list(terms.instruments.values())].astype(np.intp)
    return within.system(columns, Penalty.none(len(columns)))


def _usable_instruments(first: LeastSquares, terms: CoefficientIndex) -> list[str]:
    kept = first.problem.kept[len(terms.columns) - len(terms.endogenous) :]
    return [name for name, is_kept in zip(terms.instruments, kept, strict=True) if is_kept]


def _require_enough(instruments: list[str], endogenous: list[str]) -> None:
    if not endogenous:
        raise DataError(
            "Nothing is left to instrument: the endogenous terms are constant, or follow from the "
            "other terms and the effects. Leave them and the instruments out."
        )
    if len(instruments) < len(endogenous):
        raise DataError(
            f"There are too few instruments: {len(instruments)} ({listing(instruments) or 'none'}) "
            f"for the {len(endogenous)} endogenous terms {listing(endogenous)}. Each needs one of "
            "its own, which the other terms and the effects do not explain."
        )


def _wald(rows: np.ndarray, point: np.ndarray, covariance: np.ndarray) -> float:
    """The χ² statistic that some combinations of a point's coordinates are all zero."""
    variances, values = rows @ covariance @ rows.T, rows @ point
    if not np.isfinite(variances).all():
        return np.nan
    inverse = Inverse.of(variances)
    return float(values @ inverse.solve(values)) if inverse.independent.any() else np.inf


def _without_instruments(model: Model) -> Model:
    """The model as it predicts, from rows that need not have the instruments' columns."""
    design, covariance = model.design.without_instruments(), model.covariance
    layout = model.layout.narrowed(design.shape)
    columns = layout.columns_in(model.layout)
    assert covariance is not None
    basis = Basis(covariance.basis.vectors[columns], covariance.basis.to_raw)
    return replace(
        model,
        design=design,
        layout=layout,
        working_coefficients=model.working_coefficients[:, columns],
        covariance=replace(covariance, basis=basis),
    )
