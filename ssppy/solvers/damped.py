"""Solves with a symmetric matrix that may be singular or, away from an optimum, indefinite."""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from ssppy.errors import DataError


class DampedInverse:
    """The inverse of A + d·diag(A), for the least d from `damping` up that has a Cholesky factor.

    If none up to 1e-6 has, the eigenvalues are replaced by their absolute values, so that a Newton step descends.
    In a sparse A, a diagonal block such as a factor's own is eliminated first, and `root` is that of what is left.
    """

    def __init__(self, matrix: Any, damping: float = 1e-15) -> None:
        if not np.isfinite(matrix.data if sparse.issparse(matrix) else matrix).all():
            raise DataError("The data holds values so large that their squares overflow. Rescale its columns.")
        diagonal = matrix.diagonal()
        scales = np.where(diagonal != 0, np.abs(diagonal), np.abs(diagonal).mean() or 1.0) + 1e-285
        self._eliminated = np.empty(0, int)
        if sparse.issparse(matrix):
            alone = _diagonal_block(matrix := sparse.csr_array(matrix)) & (diagonal >= 0)
            self._eliminated, self._rest = np.flatnonzero(alone), np.flatnonzero(~alone)
            self._pivots, between = (diagonal + damping * scales)[alone], matrix[self._eliminated][:, self._rest]
            between = between.toarray() if between.nnz > 0.1 * np.prod(between.shape) else between
            self._multipliers = sparse.diags_array(1 / self._pivots) @ between
            matrix = np.asarray(matrix[self._rest][:, self._rest].toarray() - between.T @ self._multipliers)
            scales = scales[~alone]
        while True:
            damped = matrix.copy()
            damped.flat[:: len(matrix) + 1] += damping * scales
            self.root, failed = linalg.lapack.dpotrf(damped.T, lower=True, overwrite_a=True)
            if not failed:
                return
            if (damping := damping * 1e3) > 2e-6:
                lengths = np.sqrt(np.outer(scales, scales))
                values, vectors = np.linalg.eigh(matrix / lengths)
                matrix = (vectors * np.abs(values)) @ vectors.T * lengths

    def solve(self, right: np.ndarray) -> np.ndarray:
        if not len(self._eliminated):
            return linalg.lapack.dpotrs(self.root, right, lower=True)[0]
        solution, own = np.empty(right.shape), right[self._eliminated]
        rest = linalg.lapack.dpotrs(self.root, right[self._rest] - self._multipliers.T @ own, lower=True)[0]
        solution[self._rest], solution[self._eliminated] = rest, (own.T / self._pivots).T - self._multipliers @ rest
        return solution

    def matrix(self) -> np.ndarray:
        if not len(self._eliminated):
            lower = linalg.lapack.dpotri(self.root, lower=True)[0]
            return lower + np.tril(lower, -1).T
        half = np.empty((len(self._eliminated) + len(self._rest), len(self._rest)))
        half[self._rest] = linalg.lapack.dtrtri(self.root, lower=True)[0].T
        half[self._eliminated] = -(self._multipliers @ half[self._rest])
        whole = half @ half.T.copy()  # BLAS's product of a matrix with itself would fill in its mirror slowly
        whole[self._eliminated, self._eliminated] += 1 / self._pivots
        return whole

    def pivots(self) -> np.ndarray:
        """What the columns eliminated before it leave of each diagonal entry."""
        if not len(self._eliminated):
            return np.diag(self.root) ** 2
        pivots = np.empty(len(self._eliminated) + len(self._rest))
        pivots[self._eliminated], pivots[self._rest] = self._pivots, np.diag(self.root) ** 2
        return pivots


def _diagonal_block(matrix: sparse.csr_array) -> np.ndarray:
    """A mask of columns with no entry between any two: those that have fewer entries than each column they meet."""
    entries, sizes = matrix.tocoo(), np.diff(matrix.indptr)
    alone = np.ones(len(sizes), bool)
    alone[entries.row[(sizes[entries.row] >= sizes[entries.col]) & (entries.row != entries.col)]] = False
    alone[sizes.argmax()] = False
    return alone


def solve(matrix: Any, right: np.ndarray) -> np.ndarray:
    return DampedInverse(matrix).solve(right)


def inverse(matrix: Any, damping: float = 1e-15) -> np.ndarray:
    return DampedInverse(matrix, damping).matrix()


def inverse_of(information: np.ndarray, ridge: float = 1e-13) -> np.ndarray:
    """A column of zeros gets a large but finite variance."""
    return inverse(information + ridge**2 * np.eye(len(information)), ridge)
