"""The sums behind marginal effects: of the rows' effects, and of their gradients."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glr_dask.design.checking import CheckedChunk
from glr_dask.design.values import RowValues
from glr_dask.errors import TooManyError
from glr_dask.execution.summing import add, total
from glr_dask.inference.counterfactual import Supposing, derivatives, variables_of
from glr_dask.losses.links import Inverse
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.levels import Coded
from glr_dask.matrix.working import WorkingMatrix
from glr_dask.models.prediction import Predictor
from glr_dask.models.segments import segments_of
from glr_dask.sources.source import RawChunk

_MAX_CELLS = 30_000_000
_TILE_CELLS = 1 << 21


@dataclass(frozen=True, eq=False)
class Amount:
    """A sum for each output, and its `gradient` as (outputs, outputs it depends on, columns)."""

    value: np.ndarray
    gradient: np.ndarray

    def __add__(self, other: Amount) -> Amount:
        return Amount(self.value + other.value, self.gradient + other.gradient)

    def __sub__(self, other: Amount) -> Amount:
        return Amount(self.value - other.value, self.gradient - other.gradient)


@dataclass(frozen=True, eq=False)
class NumberSums:
    """A column's slope, and while it holds only 0 and 1 the `difference` between those."""

    slope: Amount
    difference: Amount | None
    seen: frozenset[float]

    def __add__(self, other: NumberSums) -> NumberSums:
        both = self.difference and other.difference and self.difference + other.difference
        return NumberSums(self.slope + other.slope, both, self.seen | other.seen)


@dataclass(frozen=True, eq=False)
class Sums:
    """One segment's. `information` is Σ wμ'²/V u over the working columns u, if effects need it."""

    n_rows: int
    weight: float
    numbers: list[NumberSums]
    levels: list[Amount]
    information: np.ndarray | None

    def __add__(self, other: Sums) -> Sums:
        return Sums(
            self.n_rows + other.n_rows,
            self.weight + other.weight,
            add(self.numbers, other.numbers),
            add(self.levels, other.levels),
            add(self.information, other.information),
        )


@dataclass(frozen=True, eq=False)
class SegmentSums:
    sums: dict[Any, Sums]

    def __add__(self, other: SegmentSums) -> SegmentSums:
        both = add(self.sums, other.sums)
        some = next(iter(both.values()))
        amounts = [*some.levels, *(each.slope for each in some.numbers)]
        if len(both) * sum(amount.gradient.size for amount in amounts) > _MAX_CELLS:
            raise TooManyError(
                f"The marginal effects of {len(both):,} segments or more need too much memory. "
                "Name fewer in features=[...], or use fewer segments."
            )
        return SegmentSums(both)


@dataclass(frozen=True)
class Contrast:
    """Some levels of a categorical against another, each by its position among the layout's."""

    categorical: int
    reference: int
    levels: Sequence[int]


@dataclass(frozen=True, eq=False)
class Margins:
    """The pass. It gives a slope for each of `numbers`, and a difference for each level."""

    predictor: Predictor
    numbers: Sequence[str]
    contrasts: Sequence[Contrast]
    by: Sequence[str]
    with_gradients: bool
    with_information: bool

    def __call__(self, chunks: Iterable[RawChunk]) -> SegmentSums | None:
        return total(
            SegmentSums({key: rows.sums()}) for chunk in chunks for key, rows in self._tiles(chunk)
        )

    def _tiles(self, chunk: RawChunk) -> Iterator[tuple[Any, _Rows]]:
        """Each segment's rows that have a prediction."""
        eta, encoded = self.predictor.linear(chunk)
        checked = CheckedChunk(chunk, self.predictor.encoder.design)
        places = np.arange(chunk.n_rows) if encoded.rows is None else encoded.rows
        known = np.flatnonzero(~np.isnan(self.predictor.mean_of(eta)).any(axis=0))
        segments = segments_of(chunk, self.by)[places[known]]
        order, counts = segments.runs()
        most = max(_TILE_CELLS // len(eta) ** 2, 1)
        for key, run in zip(segments.levels, np.split(known[order], counts.cumsum()), strict=False):
            for tile in (run[start : start + most] for start in range(0, len(run), most)):
                values = RowValues(checked, places[tile], strict=False)
                yield key, _Rows(self, values, encoded.block.gathered(tile), eta[:, tile])


class _Rows:
    def __init__(self, asked: Margins, values: RowValues, block: DesignBlock, eta: np.ndarray):
        self.asked, self.values, self.block, self.eta = asked, values, block, eta
        self.family, self.weights = asked.predictor.model.family, asked.predictor.weights
        self.weight = block.weighted(np.ones(block.n_rows))
        self.matrix = WorkingMatrix.of(block, asked.predictor.layout)
        self.rest = eta - self.matrix.times(self.weights)  # The offset and any absorbed effects.

    @np.errstate(all="ignore")
    def sums(self) -> Sums:
        levels, information = [], None
        for contrast in self.asked.contrasts:
            reference = self._at_level(contrast.categorical, contrast.reference)
            levels += [self._at_level(contrast.categorical, i) - reference for i in contrast.levels]
        if self.asked.with_information:
            each = self._information() * self.weight
            information = self.matrix.transposed_times(each)
        numbers = list(map(self._of_number, self.asked.numbers))
        return Sums(self.block.n_rows, self.weight.sum(), numbers, levels, information)

    def _information(self) -> np.ndarray:
        return (
            np.ones_like(self.eta)
            if self.family.least_squares
            else self.family.information(self.eta)
        )

    def _jacobian(self, eta: np.ndarray) -> np.ndarray:
        """dμ/dη, as (outputs, outputs it depends on, rows)."""
        if not self.family.couples_outputs:
            return self.family.output_link.slope(eta)[:, None]
        chances = self.family.mean(eta)
        return chances[:, None] * (np.eye(len(eta))[..., None] - chances)

    def _gradient(self, matrix: WorkingMatrix, factors: np.ndarray) -> np.ndarray:
        """Σ w × factor × u over the working columns u."""
        if not self.asked.with_gradients:
            return np.empty((*factors.shape[:2], 0))
        flat = (factors * self.weight).reshape(-1, self.block.n_rows)
        return matrix.transposed_times(flat).reshape(*factors.shape[:2], -1)

    def _predicted(self, column: str, value: Any, block: DesignBlock) -> Amount:
        """The sum of the predictions if a column had one value in all rows."""
        if changed := variables_of(self.values.design, column):
            numbers = block.numbers[0].astype(float)
            numbers[changed] = Supposing(self.values, column, value).variables()
            block = replace(block, numbers=(numbers,))
        matrix = WorkingMatrix.of(block, self.matrix.layout)
        eta = matrix.times(self.weights) + self.rest
        return Amount(
            self.family.mean(eta) @ self.weight, self._gradient(matrix, self._jacobian(eta))
        )

    def _at_level(self, c: int, position: int) -> Amount:
        categories = list(self.block.categories)
        categories[c] = Coded(categories[c].levels, np.full(self.block.n_rows, position))
        level = self.asked.predictor.model.layout.levels[c][position]
        name = self.values.design.shape.categoricals[c]
        return self._predicted(name, level, replace(self.block, categories=tuple(categories)))

    def _of_number(self, column: str) -> NumberSums:
        variables, slope = self.values.design.shape.variables, self._slope(column)
        is_variable = column in variables
        x = (
            self.block.numbers[0][variables.index(column)]
            if is_variable
            else self.values.number(column)
        )
        if not ((x == 0) | (x == 1)).all():
            return NumberSums(slope, None, frozenset())
        zero, one = (self._predicted(column, value, self.block) for value in (0.0, 1.0))
        return NumberSums(slope, one - zero, frozenset([x.min(), x.max()]))

    def _slope(self, column: str) -> Amount:
        """dμ/dx = μ'(η) dη/dx. Its gradient is μ''(η) dη/dx u + μ'(η) du/dx."""
        changes = list(self._column_slopes(column))
        lean = np.zeros_like(self.eta)
        for columns, cells, values in changes:
            lean += self.weights[:, columns].take(cells, axis=1) * values
        jacobian = self._jacobian(self.eta)
        own = lean[None] if self.family.couples_outputs else lean[:, None]
        gradient = self._gradient(self.matrix, self._bend(lean))
        for columns, cells, values in changes if self.asked.with_gradients else ():
            for index in np.ndindex(jacobian.shape[:2]):
                sums = gradient[index][columns]
                sums += np.bincount(cells, jacobian[index] * values * self.weight, len(sums))
        return Amount((jacobian * own).sum(axis=1) @ self.weight, gradient)

    def _bend(self, lean: np.ndarray) -> np.ndarray:
        """How the Jacobian changes as η moves along `lean`."""
        size = np.abs(lean).max(axis=0) if self.family.couples_outputs else np.abs(lean)
        reach = np.abs(self.eta) if isinstance(self.family.output_link, Inverse) else 1.0
        step = np.atleast_2d(1e-5 * reach / np.where(size > 0, size, 1))
        change = self._jacobian(self.eta + step * lean) - self._jacobian(self.eta - step * lean)
        return change / (2 * step[:, None])

    def _column_slopes(self, column: str) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """du/dx where it is not 0: some working columns, each row's one among them, and values."""
        layout, dense = self.matrix.layout, self.matrix.dense
        places = [1 + v for v in variables_of(self.values.design, column)]
        slopes = dict(zip(places, derivatives(self.values, column), strict=True))
        for product, left, right in layout.shape.product_steps:
            if left in slopes or right in slopes:
                slopes[product] = slopes.get(left, 0) * dense[right] + dense[left] * slopes.get(
                    right, 0
                )
        for place, values in slopes.items():
            yield slice(place, place + 1), np.zeros(len(values), np.intp), values
        for factor, span, cells in zip(
            layout.shape.factors, layout.spans, self.matrix.cells, strict=True
        ):
            for slot, place in enumerate(layout.shape.columns_of(factor)):
                if place in slopes:
                    yield (
                        slice(span.start + slot, span.stop, len(factor.monomials)),
                        cells,
                        slopes[place],
                    )
