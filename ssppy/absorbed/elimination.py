"""Exact elimination of thinly linked levels, on which conjugate gradients are slow.

Each round eliminates levels that have few links and none to each other, so that their block is diagonal. Chains and
trees vanish with little fill. What is left is small enough to factor, or is well linked.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from ssppy.compiled import kernel, plain

MOST_DENSE = 600  # levels that are factored as a dense matrix at once
_MOST_DENSE_CORE = 4000  # the same, when elimination can go no further
_MOST_LINKS = 400
_REDUNDANT = 1e-11  # the share of a level's weight below which the others determine it


def inverse_pivots(pivots: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """1 / `pivots`, and 0 for a level that is redundant, whose effect is thereby held at 0."""
    return np.divide(1, pivots, out=np.zeros(len(pivots)), where=pivots > _REDUNDANT * weights)


class _Round(NamedTuple):
    gone: np.ndarray
    left: np.ndarray
    inverse: np.ndarray  # of the pivots
    links: Any  # gone by left


class Elimination:
    """Of a semidefinite sparse `matrix`. `weights` are its diagonal before any elimination, and set the scale of 0."""

    def __init__(self, matrix: Any, weights: np.ndarray) -> None:
        self._rounds: list[_Round] = []
        most_entries = 2 * matrix.nnz + 3_000_000
        while len(weights) > MOST_DENSE and matrix.nnz < min(most_entries, 0.05 * len(weights) ** 2):
            counts = np.diff(matrix.indptr)
            candidates = np.argsort(counts, kind="stable")
            candidates = candidates[counts[candidates] <= min(2 * counts[candidates[len(counts) // 100]], _MOST_LINKS)]
            is_gone = _unlinked(plain(matrix.indptr, np.int64), plain(matrix.indices, np.int32), candidates)
            if is_gone.mean() < 0.002:
                break
            gone, left = np.flatnonzero(is_gone), np.flatnonzero(~is_gone)
            inverse, links = inverse_pivots(matrix.diagonal()[gone], weights[gone]), matrix[gone][:, left]
            self._rounds.append(_Round(gone, left, inverse[:, None], links))
            matrix = matrix[left][:, left] - links.T.tocsr() @ (sparse.diags_array(inverse) @ links)
            weights = weights[left]
        self.core, self.core_weights = matrix, weights
        self._factor = _DenseFactor(matrix.toarray(), weights) if len(weights) <= _MOST_DENSE_CORE else None

    def solve(self, right: np.ndarray, iterate: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`iterate` solves with a `core` that is too large to factor."""
        own = []
        for step in self._rounds:
            own.append(right[step.gone] * step.inverse)
            right = right[step.left] - step.links.T @ own[-1]
        solution = iterate(right) if self._factor is None else self._factor.solve(right)
        for step in reversed(self._rounds):
            whole = np.empty((len(step.gone) + len(step.left), right.shape[1]))
            whole[step.left], whole[step.gone] = solution, own.pop() - (step.links @ solution) * step.inverse
            solution = whole
        return solution


class _DenseFactor:
    """Cholesky's with pivoting, which leaves out the redundant levels."""

    def __init__(self, matrix: np.ndarray, weights: np.ndarray) -> None:
        scales = np.sqrt(inverse_pivots(weights, weights))
        matrix = matrix * scales * scales[:, None]
        self._used = np.empty(0, int)
        if matrix.diagonal().max(initial=0) > _REDUNDANT:
            root, order, rank, _ = linalg.lapack.dpstrf(matrix, tol=_REDUNDANT)
            self._root, self._used = root[:rank, :rank], order[:rank] - 1
        self._scales = scales[self._used, None]

    def solve(self, right: np.ndarray) -> np.ndarray:
        solution = np.zeros_like(right)
        if self._used.size:
            scaled = linalg.cho_solve((self._root, False), right[self._used] * self._scales, check_finite=False)
            solution[self._used] = scaled * self._scales
        return solution


@kernel
def _unlinked(starts: Any, columns: Any, candidates: Any) -> Any:
    """A mask of candidates, taken in turn unless they are linked to one that was taken."""
    taken, barred = np.zeros(len(starts) - 1, np.bool_), np.zeros(len(starts) - 1, np.bool_)
    for level in candidates:
        if not barred[level]:
            taken[level] = True
            for at in range(starts[level], starts[level + 1]):
                barred[columns[at]] = True
    return taken
