"""Solves with a symmetric matrix that may be singular or, away from an optimum, indefinite."""

import numpy as np
from scipy import linalg

from ssppy.errors import DataError


class DampedInverse:
    """The inverse of A + d·diag(A), for the least d from `damping` up that has a Cholesky factor.

    If none up to 1e-6 has, A's eigenvalues are replaced by their absolute values, so that a Newton step descends.
    """

    def __init__(self, matrix: np.ndarray, damping: float = 1e-15) -> None:
        if not np.isfinite(matrix).all():
            raise DataError("The data holds values so large that their squares overflow. Rescale its columns.")
        diagonal = np.abs(np.diag(matrix))
        scales = np.where(diagonal > 0, diagonal, diagonal.mean() or 1.0) + 1e-285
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
        return linalg.lapack.dpotrs(self.root, right, lower=True)[0]

    def matrix(self) -> np.ndarray:
        lower = linalg.lapack.dpotri(self.root, lower=True)[0]
        return lower + np.tril(lower, -1).T

    def log_det(self) -> float:
        """Of the damped matrix."""
        return 2 * np.log(np.diag(self.root)).sum()


def solve(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    return DampedInverse(matrix).solve(right)


def inverse(matrix: np.ndarray, damping: float = 1e-15) -> np.ndarray:
    return DampedInverse(matrix, damping).matrix()
