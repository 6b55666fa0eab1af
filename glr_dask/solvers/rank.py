"""The rank decision: which columns depend linearly on earlier ones."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dtrtri

from glr_dask.matrix.layout import WorkingLayout
from glr_dask.summaries.moments import ROUNDING

TOLERANCE = 1e-13
"""A combination of columns is zero if its squares sum to less than this share of its parts'."""

UNCENTRED_TOLERANCE = 1e-11
"""The same with levels or sparse columns, whose sums are taken row by row and round more."""


def rounding_noise(layout: WorkingLayout, squares: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """For each working column, the sum of squares that rounding alone could explain.

    It has two parts: the error of our sums, and the error with which float64 held the values in
    the first place. `squares`, the diagonal of U'WU, may be a stack with a `centre` for each.
    """
    shape = layout.shape
    noise = squares * (TOLERANCE if layout.width == shape.n_dense else UNCENTRED_TOLERANCE)
    variables = slice(1, 1 + len(shape.variables))
    blur = (ROUNDING * centre) ** 2
    noise[..., variables] += blur * squares[..., :1]
    for column, left, right in shape.product_steps:
        noise[..., column] += blur[..., right - 1] * squares[..., left]
    return noise


@dataclass(frozen=True, eq=False)
class Inverse:
    """The inverse of a Gram matrix's independent columns, as `root @ root.T`.

    The rows of `root` are zero for dependent columns, so a solve gives them the coefficient 0.
    """

    root: np.ndarray
    independent: np.ndarray

    @staticmethod
    def of(gram: np.ndarray, noise: np.ndarray | None = None) -> Inverse:
        """Orthonormalise the columns in order, skipping those that add no more than noise."""
        squares = np.diagonal(gram)
        noise = TOLERANCE * squares if noise is None else noise
        present = np.flatnonzero(squares > noise)
        if len(present) == len(gram):
            return Inverse(*_orthonormalise(gram, noise))
        found, kept = _orthonormalise(gram[np.ix_(present, present)], noise[present])
        root, independent = np.zeros((len(gram), found.shape[1])), np.zeros(len(gram), bool)
        root[present], independent[present] = found, kept
        return Inverse(root, independent)

    def solve(self, right: np.ndarray) -> np.ndarray:
        """G⁻¹b for a vector b, or for each row b of a matrix."""
        return (right @ self.root) @ self.root.T

    def matrix(self) -> np.ndarray:
        return self.root @ self.root.T


def _orthonormalise(gram: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cholesky's method where it succeeds, and on halves where it does not.

    `noise` is a quadratic form (or its diagonal): a unit vector that it values at 1 is noise.
    """
    size = len(gram)
    if size == 0:
        return np.empty((0, 0)), np.empty(0, bool)
    try:
        root = dtrtri(np.linalg.cholesky(gram).T, overwrite_c=True)[0]
        if noise.ndim == 1:
            blur = np.einsum("ij,ij,i->j", root, root, noise)
        else:
            blur = np.einsum("ij,ij->j", root, noise @ root)
        if (blur < 1).all():
            return root, np.ones(size, bool)
    except np.linalg.LinAlgError:
        pass
    if size == 1:
        return np.empty((1, 0)), np.zeros(1, bool)

    noise = np.diag(noise) if noise.ndim == 1 else noise
    first, rest = slice(size // 2), slice(size // 2, None)
    head, head_kept = _orthonormalise(gram[first, first], noise[first, first])
    overlap = head.T @ gram[first, rest]
    explained = head @ overlap
    carried = explained.T @ (noise[first, first] @ explained / 2 - noise[first, rest])
    tail, tail_kept = _orthonormalise(
        gram[rest, rest] - overlap.T @ overlap, noise[rest, rest] + carried + carried.T
    )
    root = np.block([[head, -explained @ tail], [np.zeros((len(tail), head.shape[1])), tail]])
    return root, np.r_[head_kept, tail_kept]
