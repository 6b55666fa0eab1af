"""A model's predictions for a chunk of rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from glr_dask.design.design import Design
from glr_dask.design.encoding import Encoded, Encoder
from glr_dask.errors import DataError, listing, require_choice
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.layout import WorkingLayout
from glr_dask.matrix.levels import Coded, label
from glr_dask.matrix.working import WorkingMatrix
from glr_dask.models.model import Covariance, Model
from glr_dask.sources.source import RawChunk

UNSEEN = ("error", "nan", "zero")


@dataclass(frozen=True, eq=False)
class Predictor:
    """All that travels to a worker. `layout` has one extra level, of weight 0, for unseen values.

    Each public method gives a row for every row of the chunk, with NaN where it cannot predict.
    """

    model: Model
    encoder: Encoder
    unseen: str
    layout: WorkingLayout
    columns: np.ndarray
    weights: np.ndarray

    @staticmethod
    def of(model: Model, design: Design, unseen: str, with_errors: bool = False) -> Predictor:
        require_choice("unseen", unseen, UNSEEN)
        counts = list(map(len, model.layout.levels))
        known = replace(model.layout, levels=tuple(np.arange(n) for n in counts))
        layout = replace(model.layout, levels=tuple(np.arange(n + 1) for n in counts))
        columns = known.columns_in(layout)
        weights = np.zeros((len(model.working_coefficients), layout.width))
        weights[:, columns] = model.working_coefficients
        light = replace(
            model,
            terms=[],
            coefficients=np.empty(0),
            working_coefficients=np.empty(0),
            validation=None,
        )
        light = light if with_errors else replace(light, covariance=None)
        return Predictor(light, Encoder(design, fitting=False), unseen, layout, columns, weights)

    def _codes(self, name: str, column: Coded, levels: np.ndarray, origin: str) -> np.ndarray:
        codes = column.codes_in(levels)
        if self.unseen == "error" and codes.min(initial=0) < 0:
            new = column.levels[np.unique(column.codes[codes < 0])].tolist()
            raise DataError(
                f"Column {name!r} in {origin} has the unseen level {listing(new, 3)}, which the "
                'model was not fitted on. Refit, or set unseen="nan" or unseen="zero".'
            )
        return codes

    def linear(self, chunk: RawChunk) -> tuple[np.ndarray, Encoded]:
        """η as (outputs, usable rows), and those rows with their levels coded as in `layout`."""
        return self._linear(self.encoder(chunk), chunk.origin)

    def _linear(self, encoded: Encoded, origin: str) -> tuple[np.ndarray, Encoded]:
        model, design, block = self.model, self.encoder.design, encoded.block
        void, categories = np.zeros(block.n_rows, bool), []
        for c, (name, column) in enumerate(
            zip(design.shape.categoricals, block.categories, strict=True)
        ):
            codes = self._codes(name, column, model.layout.levels[c], origin)
            if codes.min(initial=0) < 0:
                void |= (codes < 0) & (self.unseen == "nan")
                codes = codes % len(self.layout.levels[c])
            categories.append(Coded(self.layout.levels[c], codes))
        block = replace(block, categories=tuple(categories))
        if model.groups is None or block.key is None:
            eta = WorkingMatrix.predictor(block, self.layout, self.weights)
        else:
            keys = _comparable(block.key, model.groups.keys)
            group = self._codes(", ".join(design.roles.keys), *keys, origin)
            matrix = WorkingMatrix.of(block, self.layout, model.groups.centres[group].T)
            eta, void = matrix.times_by_row(self.weights, group)[None], void | (group < 0)
        if block.offset is not None:
            eta += block.offset
        if void.any():
            eta[:, void] = np.nan
        return eta, replace(encoded, block=block)

    def mean_of(self, eta: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.model.family.mean(eta)

    def _per_row(
        self, chunk: RawChunk, compute: Callable[[np.ndarray, DesignBlock], np.ndarray]
    ) -> np.ndarray:
        eta, encoded = self.linear(chunk)
        values = compute(eta, encoded.block).T
        if encoded.rows is None:
            return values
        whole = np.full((chunk.n_rows, values.shape[1]), np.nan)
        whole[encoded.rows] = values
        return whole

    def decision(self, chunk: RawChunk) -> np.ndarray:
        return self._squeezed(self._per_row(chunk, lambda eta, _: eta))

    def _squeezed(self, values: np.ndarray) -> np.ndarray:
        return values if values.shape[1] > 1 or self.model.design.several_targets else values[:, 0]

    def probabilities(self, chunk: RawChunk) -> np.ndarray:
        def compute(eta: np.ndarray, _: DesignBlock) -> np.ndarray:
            return self.mean_of(eta if len(eta) > 1 else np.concatenate([-eta, eta]))

        return self._per_row(chunk, compute)

    def prediction(self, chunk: RawChunk) -> np.ndarray:
        """The mean, or for a classifier the likeliest label."""
        classes = self.model.classes
        if classes is None:
            return self._squeezed(self._per_row(chunk, lambda eta, _: self.mean_of(eta)))
        eta = self._per_row(chunk, lambda eta, _: eta)
        labels, void = classes[likeliest(eta.T)], np.isnan(eta[:, 0])
        if void.any():
            labels = labels.astype(float if classes.dtype.kind in "iuf" else object)
            labels[void] = np.nan
        return labels

    def output_columns(self, kept: Sequence[str], chunk: RawChunk) -> list[pa.Array]:
        """Some of the input's columns, the predictions, and a classifier's probabilities."""
        columns, classes = [pa.array(chunk.table.column(name)) for name in kept], self.model.classes
        if classes is None:
            return [*columns, *map(pa.array, self.prediction(chunk).reshape(chunk.n_rows, -1).T)]
        chances = self.probabilities(chunk).T
        labels = pa.array(classes).take(pa.array(likeliest(chances), mask=np.isnan(chances[0])))
        return [*columns, labels, *map(pa.array, chances)]

    def interval(self, critical: float, extra_variance: float, chunk: RawChunk) -> np.ndarray:
        """The prediction, and the ends of an interval that is symmetric in η."""
        covariance = self.model.covariance
        assert covariance is not None

        def compute(eta: np.ndarray, block: DesignBlock) -> np.ndarray:
            matrix = WorkingMatrix.of(block, self.layout)
            margin = critical * np.sqrt(self._variances(covariance, matrix) + extra_variance)
            with np.errstate(all="ignore"):
                ends = self.model.family.output_link.interval(eta - margin, eta + margin)
            return np.concatenate([self.mean_of(eta), *ends])

        return self._per_row(chunk, compute)

    def _variances(self, covariance: Covariance, matrix: WorkingMatrix) -> np.ndarray:
        vectors, working = covariance.basis.vectors, np.zeros((self.layout.width,) * 2)
        working[np.ix_(self.columns, self.columns)] = (
            vectors @ (vectors @ covariance.of_output(0)).T
        )
        return matrix.quadratic_forms(working).clip(0)


def _comparable(key: Coded, known: np.ndarray) -> tuple[Coded, np.ndarray]:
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


def likeliest(eta: np.ndarray) -> np.ndarray:
    """Each row's likeliest class, from a binary or multinomial η."""
    return eta.argmax(axis=0) if len(eta) > 1 else (eta[0] > 0).astype(np.intp)
