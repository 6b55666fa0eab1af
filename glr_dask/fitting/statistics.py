"""Sufficient statistics as a value that users can add, save and fit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from glr_dask.design.building import Specification, build_design
from glr_dask.design.categories import to_categories, typed
from glr_dask.design.coefficients import Coding, CoefficientIndex
from glr_dask.design.design import Design, Roles
from glr_dask.design.encoding import Tally
from glr_dask.errors import DataError, listing
from glr_dask.execution.summing import add
from glr_dask.fitting.dataset import require_rows
from glr_dask.fitting.posing import XYMoments
from glr_dask.losses.gaussian import GAUSSIAN
from glr_dask.losses.loss import Loss
from glr_dask.matrix.layout import dense
from glr_dask.matrix.levels import Coded, Levels
from glr_dask.sources.columns import Kind
from glr_dask.sources.memory import MemorySource
from glr_dask.storage.documents import Options, Path, reading_statistics, write_statistics
from glr_dask.stored import stored
from glr_dask.summaries.moments import Moments
from glr_dask.summaries.open_moments import with_merged_levels

_TYPES = {Kind.TIME.value: pa.date32(), Kind.TEXT.value: pa.string()}


@stored("statistics")
@dataclass(frozen=True, eq=False, repr=False)
class Statistics:
    """All that a Gaussian model needs to know of some rows. Make one with `glr_dask.statistics`.

    The sums are weighted, run over `terms` (with every level of each categorical), and are of the
    target less any offset. They are kept centred, and the raw sums are derived on request.
    """

    design: Design
    moments: Moments | None
    tally: Tally
    family: Loss = GAUSSIAN

    def __repr__(self) -> str:
        return f"Statistics({self.n_rows:,} rows of {listing(self.design.features)})"

    @property
    def n_rows(self) -> int:
        return self.tally.n_rows

    @property
    def n_dropped(self) -> int:
        return self.tally.n_dropped

    @cached_property
    def _joint(self) -> XYMoments:
        require_rows(self.tally)
        assert self.moments is not None
        return XYMoments(self.design, self.moments)

    @cached_property
    def _terms(self) -> CoefficientIndex:
        return CoefficientIndex.of(
            replace(self.design, intercept=False), self._joint.layout, Coding(penalised=True)
        )

    @cached_property
    def _sums(self) -> tuple[np.ndarray, np.ndarray]:
        """Σ[1, x]xᵀ and Σy[1, x]ᵀ."""
        layout, products = self._joint.layout, self._joint.products
        raw = dense(layout.translation(layout.centre))[:, np.r_[0, self._terms.columns]]
        yu = products.yu + np.outer(products.centre, products.uu[0])
        return raw.T @ products.uu @ raw, yu @ raw

    @property
    def terms(self) -> list[str]:
        return self._terms.names

    @property
    def sum_weight(self) -> float:
        return 0.0 if self.moments is None else self.moments.weight

    @property
    def sum_x(self) -> np.ndarray:
        return self._sums[0][0, 1:]

    @property
    def sum_xx(self) -> np.ndarray:
        return self._sums[0][1:, 1:]

    @property
    def sum_y(self) -> Any:
        sums = self._sums[1][:, 0]
        return sums if self.design.several_targets else float(sums[0])

    @property
    def sum_xy(self) -> np.ndarray:
        sums = self._sums[1][:, 1:].T
        return sums if self.design.several_targets else sums[:, 0]

    def __add__(self, other: Statistics) -> Statistics:
        if not isinstance(other, Statistics):
            return NotImplemented
        ours, theirs = _signature(self), _signature(other)
        for aspect in ours:
            # With no rows to go by, a column's type may be unknown.
            binding = aspect not in ("terms", "types") or (self.n_rows and other.n_rows)
            if binding and ours[aspect] != theirs[aspect]:
                raise DataError(
                    f"Statistics of different {aspect} cannot be added: {ours[aspect]} and "
                    f"{theirs[aspect]}. Compute both with the same settings."
                )
        if self.moments is None:
            return replace(other, tally=self.tally + other.tally)
        left, right = self._with_uuids_of(other), other._with_uuids_of(self)
        moments = right.moments and right.moments.narrowed(self.design.joint_shape)
        return replace(left, moments=add(left.moments, moments), tally=self.tally + other.tally)

    def _with_uuids_of(self, other: Statistics) -> Statistics:
        """Writers differ in whether they mark 16 bytes as a UUID. Either way it is one level."""
        ours, theirs = self.design.types, other.design.types
        names = [name for name in ours if (ours[name], theirs.get(name)) == ("bytes", "uuid")]
        if not names or self.moments is None:
            return self
        layout = self.moments.layout
        mergers = [
            _as_uuids(levels) if name in names else Coded(levels, np.arange(len(levels)))
            for name, levels in zip(layout.shape.categoricals, layout.levels, strict=True)
        ]
        design = replace(self.design, types={**ours, **dict.fromkeys(names, "uuid")})
        return replace(self, design=design, moments=with_merged_levels(self.moments, mergers))

    def __radd__(self, other: Any) -> Statistics:
        """So that the built-in `sum` works."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def save(self, path: Path, storage_options: Options = None) -> None:
        """Write a NumPy .npz archive, atomically. It is as sensitive as the data.

        Parameters
        ----------
        path
            A path or URL.
        storage_options
            For fsspec, such as credentials.
        """
        write_statistics(path, self, storage_options)

    @staticmethod
    def load(path: Path, storage_options: Options = None) -> Statistics:
        """Read what `save` wrote.

        Parameters
        ----------
        path
            A path or URL.
        storage_options
            For fsspec, such as credentials.
        """
        with reading_statistics(path, storage_options) as statistics:
            if not isinstance(statistics, Statistics):
                raise TypeError("it holds no statistics")
            return statistics

    def narrowed(self, specification: Specification, targets: tuple[str, ...]) -> Statistics:
        """The statistics of the terms that an estimator asks for."""
        require_rows(self.tally)
        assert self.moments is not None
        ours, source = self.design, self._empty_table()
        if specification.formula is None and specification.features is None:
            everything = {"formula": ours.formula} if ours.formula else {"features": ours.features}
            specification = replace(specification, **everything)  # type: ignore[arg-type]
        design = build_design(source, specification, Roles())
        wanted = design.roles.targets or targets or ours.roles.targets
        if wanted != ours.roles.targets:
            raise DataError(
                f"These statistics are of {listing(ours.roles.targets)}, not {listing(wanted)}."
            )
        design = replace(
            design,
            roles=ours.roles,
            kinds=ours.kinds,
            types=ours.types,
            missing="drop" if "drop" in (ours.missing, design.missing) else "error",
            expressions={**ours.expressions, **design.expressions},
            inferred=ours.inferred,
            array_width=ours.array_width,
            several_targets=ours.several_targets,
        )
        if ours.shape.sparse and specification.degree == 1 and specification.formula is None:
            design = replace(design, shape=replace(ours.shape, sparse=design.features), terms=())
        lossy = set(self.tally.missing_by_column) - set(design.request().columns)
        if lossy:
            raise DataError(
                f"Rows were dropped for missing values in {listing(sorted(lossy))}, which this fit "
                "leaves out, so it would lack rows that it could use. Compute the statistics again "
                "with only its features."
            )
        try:
            return replace(self, design=design, moments=self.moments.narrowed(design.joint_shape))
        except KeyError:
            raise DataError(
                "These statistics lack some of the model's terms. Compute them with the same "
                "degree, formula and categorical columns."
            ) from None

    def _empty_table(self) -> MemorySource:
        """A table with our columns and no rows, in which names can be looked up."""
        design = self.design
        types = {name: _TYPES.get(kind, pa.float64()) for name, kind in design.kinds.items()}
        types |= dict.fromkeys(design.shape.sparse, pa.float64())
        categories = [name for name in design.uses.categories if name not in design.uses.numbers]
        types |= dict.fromkeys(categories, pa.dictionary(pa.int8(), pa.string()))
        return MemorySource(pa.schema(types).empty_table(), {})


def _as_uuids(levels: Levels) -> Coded:
    pairs = zip(typed(levels, "bytes"), levels.tolist(), strict=True)
    texts = [str(UUID(bytes=value)) if len(value) == 16 else text for value, text in pairs]
    return to_categories(pa.array(texts))


def _signature(statistics: Statistics) -> dict[str, Any]:
    """What two statistics must agree in. The order of the columns is free."""
    design = statistics.design
    shape, roles = design.shape, design.roles

    def spelt(term: Any) -> list[str]:
        variables = [shape.variables[v] for v in term.monomial]
        return sorted([*variables, *(f"C({shape.categoricals[c]})" for c in term.categoricals)])

    def kind(name: str) -> str | None:
        """Levels match by value: a Hive key is text in month=09, and a number in month=10."""
        is_level = name in shape.categoricals and design.kinds.get(name) != Kind.TIME
        return "categories" if is_level else design.kinds.get(name)

    return {
        "targets": list(map(statistics.family.response_name, roles.targets)),
        "weights": roles.weight,
        "offsets": roles.offset,
        "columns": sorted(design.features),
        "terms": sorted(":".join(spelt(term)) for term in design.terms),
        "types": {name: kind(name) for name in sorted(design.features)},
    }
