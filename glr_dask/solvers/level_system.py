"""Conjugate gradients for the equations of some effects' levels, with many right-hand sides."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.sparse.csgraph import reverse_cuthill_mckee

Map = Callable[[np.ndarray], np.ndarray]

_TOLERANCE = 1e-21  # The share of a column's squares that the effects may still explain.
_PLAIN_STEPS = 40
_MAX_STEPS = 20_000
_BAND_CELLS = 20_000_000
_RIDGE = 1e-12  # The equations are singular, since a constant may go to any of the effects.
_BAND_RIDGE = 1e-9


@dataclass(frozen=True, eq=False)
class LevelSystem:
    """`times` applies the matrix, and `blocks` are its diagonal's, or near them: one an effect.

    `weights` are the levels' own. A level that the eliminated effect explains is held at 0.
    """

    times: Map
    blocks: list[sp.csr_array]
    weights: np.ndarray

    @cached_property
    def _inverse_diagonal(self) -> np.ndarray:
        diagonal = np.concatenate([block.diagonal() for block in self.blocks])
        is_free = diagonal > 10 * _RIDGE * self.weights
        return np.divide(1, diagonal, np.zeros(len(diagonal)), where=is_free)[:, None]

    def solve(self, right: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, bool]:
        """The solution, and whether it was reached. `squares` gives each column's scale.

        Where levels are linked by long chains, plain steps are slow. But then their equations
        fit in a narrow band, and factorise cheaply.
        """
        solution, residual = np.zeros_like(right), right.copy()
        steps = partial(self._improve, solution, residual, _TOLERANCE * squares)
        converged = steps(self._by_diagonal, _PLAIN_STEPS) or steps(self._by_bands(), _MAX_STEPS)
        return solution, converged

    def _improve(
        self,
        solution: np.ndarray,
        residual: np.ndarray,
        enough: np.ndarray,
        precondition: Map,
        n_steps: int,
    ) -> bool:
        """Take steps in place. A column whose residual is small `enough` stays where it is."""
        direction, previous = np.zeros_like(solution), np.ones(len(enough))
        ridge = _RIDGE * self.weights[:, None]
        for _ in range(n_steps):
            is_open = _dots(residual, self._by_diagonal(residual)) > enough
            if not is_open.any():
                return True
            guess = precondition(residual)
            size = _dots(residual, guess)
            direction *= _ratio(size, previous, is_open)
            direction += guess
            change = self.times(direction) + ridge * direction
            length = _ratio(size, _dots(direction, change), is_open)
            solution += length * direction
            residual -= length * change
            previous = size
        return False

    def _by_diagonal(self, residual: np.ndarray) -> np.ndarray:
        return residual * self._inverse_diagonal

    def _by_bands(self) -> Map:
        """Each effect's own equations are solved exactly, where they fit in a band."""
        bands, start = [], 0
        for block in self.blocks:
            free = np.flatnonzero(self._inverse_diagonal[start : start + block.shape[0], 0])
            ridge = _BAND_RIDGE * self.weights[start + free]
            if band := _factorised(block[free][:, free] + sp.diags_array(ridge)):
                bands.append((start + free[band[0]], band[1]))
            start += block.shape[0]

        def precondition(residual: np.ndarray) -> np.ndarray:
            guess = self._by_diagonal(residual)
            for levels, factor in bands:
                guess[levels] = cho_solve_banded(
                    (factor, True), residual[levels], check_finite=False
                )
            return guess

        return precondition


def _factorised(matrix: sp.csr_array) -> tuple[np.ndarray, np.ndarray] | None:
    """An order that brings the entries near the diagonal, and the Cholesky factor in that order."""
    size = matrix.shape[0]
    if matrix.nnz <= size:
        return None
    order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
    entries, places = matrix.tocoo(), np.argsort(order)
    rows, columns = places[entries.row], places[entries.col]
    width, lower = int((rows - columns).max()) + 1, rows >= columns
    if width * size > _BAND_CELLS:
        return None
    band = np.zeros((width, size), order="F")
    band[(rows - columns)[lower], columns[lower]] = entries.data[lower]
    return order, cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False)


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", left, right)


def _ratio(top: np.ndarray, bottom: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, np.zeros(len(top)), where=wanted & (bottom != 0))
