"""A model's predictions for a chunk of rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from glr_dask.design.design import Design
from glr_dask.design.encoding import Encoded, Encoder
from glr_dask.errors import DataError, listing, require_choice
from glr_dask.losses.loss import Loss
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.joint_levels import JointLevels
from glr_dask.matrix.layout import WorkingLayout
from glr_dask.matrix.levels import EXACT_INTEGERS, Coded, Levels, label, searchable
from glr_dask.matrix.working import WorkingMatrix
from glr_dask.models.model import Covariance, Model
from glr_dask.sources.source import RawChunk

UNSEEN = ("error", "nan", "zero")

HasLevels = TypeVar("HasLevels", WorkingLayout, JointLevels)


@dataclass(frozen=True, eq=False)
class ScoredRow:
    """A row whose η, of shape (outputs, 1), is known already. It stands in for a chunk."""

    eta: np.ndarray


@dataclass(frozen=True, eq=False)
class Predictor:
    """All that travels to a worker. `layout` has one extra level, of weight 0, for unseen values.

    Each public method gives a row for every row of the chunk, with NaN where it cannot predict.
    `classes` are the model's, in the type that the labels had.
    """

    model: Model
    encoder: Encoder
    unseen: str
    layout: WorkingLayout
    columns: np.ndarray
    weights: np.ndarray
    classes: np.ndarray | None

    @staticmethod
    def of(model: Model, design: Design, unseen: str, with_errors: bool = False) -> Predictor:
        """For rows that the `design` reads. What costs time by the level is done once a model."""
        require_choice("unseen", unseen, UNSEEN)
        if model not in _PREPARED:
            _PREPARED[model] = _prepared(model)
        prepared = _PREPARED[model]
        light = (
            replace(prepared.model, covariance=model.covariance) if with_errors else prepared.model
        )
        return replace(prepared, model=light, encoder=Encoder(design, fitting=False), unseen=unseen)

    def _require_seen(
        self, names: Sequence[str], columns: Sequence[Coded], codes: np.ndarray, origin: str
    ) -> None:
        if self.unseen == "error" and codes.min(initial=0) < 0:
            new = Coded.combine([column[codes < 0] for column in columns]).pruned().levels
            raise DataError(
                f"Column {', '.join(names)!r} in {origin} has the unseen level "
                f"{listing(new.tolist(), 3)}, which the model was not fitted on. Refit, or set "
                'unseen="nan" or unseen="zero".'
            )

    def linear(self, chunk: RawChunk) -> tuple[np.ndarray, Encoded]:
        """η as (outputs, usable rows), and those rows with their levels coded as in `layout`."""
        model, design, encoded = self.model, self.encoder.design, self.encoder(chunk)
        block = encoded.block
        is_new, categories = np.zeros(block.n_rows, bool), []
        for c, (name, column) in enumerate(
            zip(design.shape.categoricals, block.categories, strict=True)
        ):
            codes = column.codes_in(model.layout.levels[c])
            if codes.min(initial=0) < 0:
                self._require_seen([name], [column], codes, chunk.origin)
                is_new |= codes < 0
                codes = codes % len(self.layout.levels[c])
            categories.append(Coded(self.layout.levels[c], codes))
        block = replace(block, categories=tuple(categories))
        eta = self._of_terms(block, chunk.origin)
        absorbed = dict(zip(design.absorbed_columns, block.effects, strict=True))
        for effect in model.effects:
            columns = [absorbed[name] for name in effect.columns]
            places = effect.levels.find(columns)
            self._require_seen(effect.columns, columns, places, chunk.origin)
            is_new |= places < 0
            eta += np.where(places < 0, 0.0, effect.deviations[:, places])
        if block.offset is not None:
            eta += block.offset
        if self.unseen == "nan":
            eta[:, is_new] = np.nan
        return eta, replace(encoded, block=block)

    def _of_terms(self, block: DesignBlock, origin: str) -> np.ndarray:
        """The terms' part of η. It is NaN for a row whose group has no model."""
        groups = self.model.groups
        if groups is None or block.key is None:
            return WorkingMatrix.predictor(block, self.layout, self.weights)
        key, known = _comparable(block.key, groups.keys)
        group = key.codes_in(known)
        self._require_seen(self.encoder.design.roles.keys, [key], group, origin)
        matrix = WorkingMatrix.of(block, self.layout, groups.centres[group].T)
        return np.where(group < 0, np.nan, matrix.times_by_row(self.weights, group))[None]

    def mean_of(self, eta: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.model.family.mean(eta)

    def _per_row(
        self, chunk: RawChunk | ScoredRow, compute: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        if isinstance(chunk, ScoredRow):
            return compute(chunk.eta).T
        eta, encoded = self.linear(chunk)
        return _spread(compute(eta), encoded.rows, chunk.n_rows)

    def decision(self, chunk: RawChunk | ScoredRow) -> np.ndarray:
        return self._squeezed(self._per_row(chunk, lambda eta: eta))

    def _squeezed(self, values: np.ndarray) -> np.ndarray:
        return values if values.shape[1] > 1 or self.model.design.several_targets else values[:, 0]

    def probabilities(self, chunk: RawChunk | ScoredRow) -> np.ndarray:
        def compute(eta: np.ndarray) -> np.ndarray:
            return self.mean_of(eta if len(eta) > 1 else np.concatenate([-eta, eta]))

        return self._per_row(chunk, compute)

    def prediction(self, chunk: RawChunk | ScoredRow) -> np.ndarray:
        """The mean, or for a classifier the likeliest label."""
        classes = self.classes
        if classes is None:
            return self._squeezed(self._per_row(chunk, self.mean_of))
        eta = self._per_row(chunk, lambda eta: eta)
        labels, void = classes[likeliest(eta.T)], np.isnan(eta[:, 0])
        if void.any():
            labels = labels.astype(_type_with_gaps(classes))
            labels[void] = np.datetime64("NaT") if labels.dtype.kind == "M" else np.nan
        return labels

    def output_columns(self, kept: Sequence[str], chunk: RawChunk) -> list[pa.Array]:
        """Some of the input's columns, the predictions, and a classifier's probabilities."""
        columns, classes = [pa.array(chunk.table.column(name)) for name in kept], self.classes
        if classes is None:
            return [*columns, *map(pa.array, self.prediction(chunk).reshape(chunk.n_rows, -1).T)]
        chances = self.probabilities(chunk).T
        labels = pa.array(classes).take(pa.array(likeliest(chances), mask=np.isnan(chances[0])))
        return [*columns, labels, *map(pa.array, chances)]

    def interval(self, critical: float, extra_variance: float, chunk: RawChunk) -> np.ndarray:
        """The prediction, and the ends of an interval that is symmetric in η."""
        covariance = self.model.covariance
        assert covariance is not None
        eta, encoded = self.linear(chunk)
        matrix = WorkingMatrix.of(encoded.block, self.layout)
        margin = critical * np.sqrt(self._variances(covariance, matrix) + extra_variance)
        with np.errstate(all="ignore"):
            ends = self.model.family.output_link.interval(eta - margin, eta + margin)
        return _spread(np.concatenate([self.mean_of(eta), *ends]), encoded.rows, chunk.n_rows)

    def _variances(self, covariance: Covariance, matrix: WorkingMatrix) -> np.ndarray:
        vectors, working = covariance.basis.vectors, np.zeros((self.layout.width,) * 2)
        working[np.ix_(self.columns, self.columns)] = (
            vectors @ (vectors @ covariance.of_output(0)).T
        )
        return matrix.quadratic_forms(working).clip(0)


_PREPARED: WeakKeyDictionary[Model, Predictor] = WeakKeyDictionary()


def _prepared(model: Model) -> Predictor:
    """Its model is a copy without the bulky parts, and with levels that are quick to search."""
    counts = list(map(len, model.layout.levels))
    known = replace(model.layout, levels=tuple(np.arange(n) for n in counts))
    layout = replace(model.layout, levels=tuple(np.arange(n + 1) for n in counts))
    columns = known.columns_in(layout)
    weights = np.zeros((len(model.working_coefficients), layout.width))
    weights[:, columns] = model.working_coefficients
    light = replace(
        model,
        layout=_searchable(model.layout),
        effects=tuple(replace(each, levels=_searchable(each.levels)) for each in model.effects),
        groups=model.groups
        and replace(model.groups, keys=cast(np.ndarray, searchable(model.groups.keys))),
        terms=[],
        coefficients=np.empty(0),
        working_coefficients=np.empty(0),
        level_weights=None,
        validation=None,
        covariance=None,
    )
    encoder = Encoder(model.design, fitting=False)
    return Predictor(light, encoder, "error", layout, columns, weights, typed_classes(model))


def _searchable(holder: HasLevels) -> HasLevels:
    return replace(holder, levels=tuple(map(searchable, holder.levels)))


def typed_classes(model: Model) -> np.ndarray | None:
    """A classifier's labels, in the type that they had."""
    name = model.design.roles.label
    return (
        None if name is None or model.classes is None else model.design.typed(name, model.classes)
    )


def _type_with_gaps(classes: np.ndarray) -> np.dtype:
    if classes.dtype.kind in "iuf" and (np.abs(classes.astype(float)) < EXACT_INTEGERS).all():
        return np.dtype(float)
    return classes.dtype if classes.dtype.kind == "M" else np.dtype(object)


def _spread(values: np.ndarray, rows: np.ndarray | None, n_rows: int) -> np.ndarray:
    """From (outputs, usable rows) to (all rows, outputs)."""
    if rows is None:
        return values.T
    whole = np.full((n_rows, len(values)), np.nan)
    whole[rows] = values.T
    return whole


def _comparable(key: Coded, known: Levels) -> tuple[Coded, Levels]:
    """Within a key of several columns, too, the number 7 matches the text "7"."""
    if not len(key.levels) or not isinstance(known[0], tuple):
        return key, known
    if list(map(type, key.levels[0])) == list(map(type, known[0])):
        return key, known
    ours, theirs = (
        np.fromiter((tuple(map(label, values)) for values in side), object)
        for side in (key.levels, known)
    )
    return Coded(ours, key.codes), theirs


def loss_of(model: Model, block: DesignBlock) -> Loss:
    """The model's loss for some rows that it can predict. Each group has its own Huber scale."""
    groups = model.groups
    if groups is None or groups.scales is None or block.key is None:
        return model.family
    key, known = _comparable(block.key, groups.keys)
    return replace(model.family, scale=groups.scales[key.codes_in(known)])  # type: ignore[call-arg]


def likeliest(eta: np.ndarray) -> np.ndarray:
    """Each row's likeliest class, from a binary or multinomial η."""
    return eta.argmax(axis=0) if len(eta) > 1 else (eta[0] > 0).astype(np.intp)
