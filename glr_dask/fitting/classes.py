"""A classifier's classes: their checks, and weights that balance them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from glr_dask.design.design import Roles
from glr_dask.errors import DataError, listing
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.options import Options
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.levels import class_key
from glr_dask.summaries.questions import Question
from glr_dask.summaries.survey import require_labels


def require_classes(classes: np.ndarray, roles: Roles, options: Options) -> None:
    """Refuse the settings that the classes, once known, rule out."""
    if isinstance(options.class_weight, Mapping):
        found = set(map(class_key, classes.tolist()))
        named = {class_key(name) for name, factor in options.class_weight.items() if factor}
        if named - found and found - named:
            raise ValueError(
                f"class_weight names {listing(sorted(named - found))}, but the classes are "
                f"{listing(sorted(found))}."
            )
    if not options.family.for_classes(len(classes)).couples_outputs:
        return
    if options.search is not None:
        raise DataError(
            f"Only binary classification is supported by cross-validation, but {roles.label!r} has "
            f"{len(classes)} classes. Search for C with GridSearchCV and LogisticRegression."
        )
    if roles.keys:
        raise DataError(f"PerGroup fits two classes, but {roles.label!r} has {len(classes)}.")
    if roles.offset is not None:
        raise DataError(
            f"The target {roles.label!r} has three classes or more, and an offset that is added "
            "to them all has no effect. Leave the offset out, or make it a feature."
        )
    if options.dispersion == "pearson":
        raise ValueError(
            'dispersion="pearson" is not for three or more classes. Use cov_type="HC1" instead.'
        )


def balance_classes(dataset: Dataset) -> None:
    """Weight the rows from now on so that every class has the same total."""
    totals = dataset.summary(_SumClassWeights(), recipe=None)
    each = sum(totals.values()) / len(totals)
    factors = {name: each / weight for name, weight in totals.items()}
    dataset.notes.append("Balanced class weights need the classes' totals: one more pass.")
    dataset.reencode(replace(dataset.encoder, class_weight=factors))


class _SumClassWeights(Question[dict[str, float]]):
    name = "classes"

    def answer(self, block: DesignBlock) -> dict[str, float]:
        assert block.label is not None
        label = block.label.pruned()
        require_labels(np.asarray(label.levels))
        totals = np.bincount(label.codes, block.weight).astype(float)
        return dict(zip(map(class_key, label.levels.tolist()), totals.tolist(), strict=True))
