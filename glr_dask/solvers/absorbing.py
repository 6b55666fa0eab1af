"""Taking the absorbed effects out of some columns, from their sums by level and with no rows.

The normal equations of the effect with the most levels are diagonal, so it is eliminated exactly.
What is left, a system in the other effects' levels, is solved for all the columns at once.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from glr_dask.matrix.joint_levels import pooled
from glr_dask.matrix.layout import Operator
from glr_dask.solvers.level_system import LevelSystem
from glr_dask.summaries.effect_levels import ByLevel
from glr_dask.summaries.effect_sums import EffectSums

_DENSE_CELLS = 3  # A table with no more cells than this for each entry is multiplied as dense.
_FILL = 8  # The reduced system is written out if it has at most so many entries for each pair,
_WORK = 200  # and takes at most so many products for each.


@dataclass(frozen=True, eq=False)
class Demeaned:
    """`means` has each level's part of each column, and `matrix` the products of what is left.

    The first column, the constant, is left as it is: its means are 0, and so are its products.
    """

    matrix: np.ndarray
    means: ByLevel
    converged: bool = True


def largest_effect(sums: EffectSums) -> int:
    return int(np.argmax([len(own) for own in sums.sums]))


def demean(matrix: np.ndarray, sums: EffectSums, weights: ByLevel | None = None) -> Demeaned:
    """From the columns' products and sums. Levels may be given more `weights` than they have."""
    if not sums.sums:
        return Demeaned(matrix, ())
    weights = weights or tuple(own[:, 0] for own in sums.sums)
    main = largest_effect(sums)
    roots = np.divide(
        1, np.sqrt(weights[main]), np.zeros(len(weights[main])), where=weights[main] > 0
    )
    scaled = np.multiply(sums.sums[main], roots[:, None], out=pooled(sums.sums[main].shape))
    scaled[:, 0] = 0.0
    explained, means, converged = scaled.T @ scaled, {}, True
    if len(weights) > 1:
        rest = _Rest(sums, weights, main, roots)
        right = np.vstack([sums.sums[f] - link.T @ scaled for f, link in rest.links.items()])
        right[:, 0] = 0.0
        solution, converged = rest.system().solve(right, np.diagonal(matrix))
        # In this form, the products' error is only the square of the solution's.
        explained += right.T @ solution + solution.T @ (right - rest.times(solution))
        means = rest.split(solution)
        for f, link in rest.links.items():
            scaled -= link @ means[f]
    scaled *= roots[:, None]
    means[main] = scaled
    within = matrix - (explained + explained.T) / 2
    within[0] = within[:, 0] = 0.0
    return Demeaned(within, tuple(means[f] for f in range(len(weights))), converged)


@dataclass(frozen=True, eq=False)
class _Rest:
    """The equations of all effects but the `main` one, whose weights' inverse `roots` are given."""

    sums: EffectSums
    weights: ByLevel
    main: int
    roots: np.ndarray

    @cached_property
    def links(self) -> dict[int, Operator]:
        """Each other effect's table with the main one, scaled by the roots."""
        links: dict[int, Operator] = {}
        for f in set(range(len(self.weights))) - {self.main}:
            table = self.sums.table(self.main, f)
            if table.shape[0] * table.shape[1] <= _DENSE_CELLS * table.nnz:
                links[f] = cells = table.toarray(out=pooled(table.shape))
                cells *= self.roots[:, None]
            else:
                table = table.tocsr()
                data = table.data * np.repeat(self.roots, np.diff(table.indptr))
                links[f] = sp.csr_array((data, table.indices, table.indptr), shape=table.shape)
        return dict(sorted(links.items()))

    def split(self, stacked: np.ndarray) -> dict[int, np.ndarray]:
        ends = np.cumsum([len(self.weights[f]) for f in self.links])
        return dict(zip(self.links, np.split(stacked, ends[:-1]), strict=True))

    @cached_property
    def blocks(self) -> list[list[sp.csr_array]] | None:
        """The reduced matrix, unless levels of the main effect link too many of the others."""
        sparse = [link for link in self.links.values() if not isinstance(link, np.ndarray)]
        pairs, size = sum(link.nnz for link in sparse), sum(link.shape[1] for link in sparse)
        work = np.square(sum(np.diff(link.indptr) for link in sparse), dtype=float).sum()
        if work > _WORK * pairs + 1e7 or min(work, size**2) > _FILL * pairs + 4e6:
            return None
        found: dict[tuple[int, int], sp.csr_array] = {}
        for f, left in self.links.items():
            for g, right in self.links.items():
                if g < f:
                    found[f, g] = found[g, f].T.tocsr()
                    continue
                own = sp.diags_array(self.weights[f]) if f == g else self.sums.table(f, g)
                found[f, g] = sp.csr_array(own - sp.csr_array(left.T @ right))
        return [[found[f, g] for g in self.links] for f in self.links]

    @cached_property
    def matrix(self) -> sp.csr_array | None:
        return None if self.blocks is None else sp.block_array(self.blocks, format="csr")

    def times(self, stacked: np.ndarray) -> np.ndarray:
        if self.matrix is not None:
            return self.matrix @ stacked
        parts = self.split(stacked)
        through = sum(link @ parts[f] for f, link in self.links.items())
        products = []
        for f, link in self.links.items():
            direct = sum(self.sums.table(f, g) @ parts[g] for g in self.links if g != f)
            products.append(self.weights[f][:, None] * parts[f] + direct - link.T @ through)
        return np.vstack(products)

    def system(self) -> LevelSystem:
        weights = [self.weights[f] for f in self.links]
        if self.blocks is not None:
            own = [row[i] for i, row in enumerate(self.blocks)]
        else:
            squares = (_column_squares(link) for link in self.links.values())
            own = [
                sp.diags_array(w - s, format="csr") for w, s in zip(weights, squares, strict=True)
            ]
        return LevelSystem(self.times, own, np.concatenate(weights))


def _column_squares(link: Operator) -> np.ndarray:
    if isinstance(link, np.ndarray):
        return np.einsum("ij,ij->j", link, link)
    return np.bincount(link.indices, link.data**2, link.shape[1])
