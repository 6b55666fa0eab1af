"""What a user should know of a fit that has succeeded."""

from __future__ import annotations

from collections.abc import Iterator

from sklearn.exceptions import ConvergenceWarning

from glr_dask.errors import (
    CollinearityWarning,
    DroppedRowsWarning,
    SeparationWarning,
    SkippedGroupsWarning,
    WeakInstrumentsWarning,
    listing,
)
from glr_dask.models.model import Model


def cautions(model: Model) -> Iterator[Warning]:
    report = model.report
    where = "" if model.groups is None else ", in at least one group,"
    yield from _dropped_rows(model)
    if report.aliased:
        others = "earlier terms or the absorbed effects" if model.effects else "earlier terms"
        yield CollinearityWarning(
            f"{listing(report.aliased, 20)}: constant or a linear combination of {others}"
            f"{where} and so aliased, with the coefficient 0. See report_.aliased."
        )
    if report.separated and report.separated == [effect.name for effect in model.effects]:
        yield SeparationWarning(
            f"{listing(report.separated)}: together these effects fit some rows perfectly, and so "
            "run to infinity. The slopes are those of the other rows, but all count in n_rows."
        )
    elif report.separated:
        yield SeparationWarning(
            f"{listing(report.separated, 20)}: these terms separate the target{where} so their "
            "coefficients run to infinity and mean nothing. Add a penalty, or merge rare levels."
        )
    elif not model.converged:
        yield ConvergenceWarning(
            f"The {report.solver} solver did not converge in {model.n_iter} iterations. Raise "
            "max_iter, or add a penalty."
        )
    if report.skipped:
        yield SkippedGroupsWarning(
            f"The groups {listing(report.skipped)} could not be fitted, and predict NaN. "
            "report_.skipped gives the reasons."
        )
    if model.first_stage and model.first_stage.weak:
        yield WeakInstrumentsWarning(
            f"The instruments predict {listing(model.first_stage.weak)} only weakly (first-stage "
            "F below 10), so the estimates are biased towards least squares and their errors are "
            "unreliable. See first_stage_, and find stronger instruments."
        )


def _dropped_rows(model: Model) -> Iterator[Warning]:
    report, design = model.report, model.design
    counts = {n: count for n, count in report.missing_by_column.items() if n not in design.imputed}
    n_read = report.n_dropped + report.n_rows + report.n_removed
    if 2 * report.n_dropped > n_read:
        culprits = sorted(counts, key=lambda name: -counts[name])
        advice = 'Leave those columns out, or pass missing="impute".'
        yield DroppedRowsWarning(
            f"{report.n_dropped:,} of {n_read:,} rows were dropped for missing values in "
            f"{listing(culprits)}, so the fit may not represent the data. "
            + (advice if set(counts) & set(design.features) else "See report_.missing_by_column.")
        )
    targets = {column for name in design.roles.targets for column in design.inputs(name)}
    has_lost = any(counts.get(name, 0) < report.n_dropped for name in targets)
    if len(design.roles.targets) > 1 and has_lost and (holed := targets & counts.keys()):
        yield DroppedRowsWarning(
            f"A row with a missing value in {listing(sorted(holed))} is dropped for every target, "
            "so the others may have lost rows that they could use. To keep those, fit each target "
            "on its own."
        )
