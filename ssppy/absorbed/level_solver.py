"""Weighted least squares on the indicators of the levels, from sums by level and by pair alone.

The normal equations are [[D, B], [B', C]] a = t, where D is the diagonal block of the largest effect. Eliminating it
leaves S = C - B' D⁻¹ B for the other levels. Conjugate gradients solve that in a few steps where the levels are well
mixed. Where they prove slow, S is formed and its thinly linked levels are eliminated exactly.
"""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from ssppy.absorbed.elimination import MOST_DENSE, Elimination, inverse_pivots
from ssppy.compiled import kernel
from ssppy.data.threads import in_order, thread_count
from ssppy.errors import FitError

_MOST_STEPS = 20_000
_MOST_PRODUCTS = 2e9  # to form S
_ENTRIES_PER_THREAD = 200_000
_NOT_CONVERGED = (
    "The absorbed effects did not converge. Their levels are too thinly linked, or the weights too uneven, for the "
    "precision of doubles. Use fewer or coarser effects."
)


class LevelSolver:
    """`weights` has each level's total, `pairs` those of `PairSums`, and the first `n_first` levels are one effect's.

    `is_thin` says that conjugate gradients are known to be slow. It is set when they turn out so.
    """

    def __init__(self, weights: np.ndarray, pairs: Any, n_first: int, is_thin: bool = False) -> None:
        self.is_thin, self._n_first = is_thin, n_first
        self._inverse, self._weights = inverse_pivots(weights[:n_first], weights[:n_first]), weights[n_first:]
        end, size = pairs.indptr[n_first], len(self._weights)
        arrays = pairs.data[:end], pairs.indices[:end] - n_first, pairs.indptr[: n_first + 1]
        self._links, later = sparse.csr_array(arrays, (n_first, size)), pairs[n_first:, n_first:]
        self._own = sparse.csr_array(later + later.T + sparse.diags_array(self._weights, shape=(size, size)))

    def solve(self, sums: np.ndarray, tolerances: np.ndarray, start: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The effects a for each column of `sums`, and the cross products that they explain, 2 a't - a'Aa.

        A column's residual r ends with r' diag(S)⁻¹ r under its tolerance. `start` is an earlier solution.
        """
        effects = np.empty(sums.shape)
        first = np.multiply(sums[: self._n_first], self._inverse[:, None], out=effects[: self._n_first])
        explained = first.T @ sums[: self._n_first]
        if not len(self._weights):
            return first, explained
        right = sums[self._n_first :] - self._links.T @ first
        rest, residual = self._solve_rest(right, tolerances, None if start is None else start[self._n_first :])
        moved = self._links @ rest
        moved *= self._inverse[:, None]
        first -= moved
        effects[self._n_first :] = rest
        explained += rest.T @ right + residual.T @ rest
        return effects, (explained + explained.T) / 2

    def _solve_rest(self, right: np.ndarray, tolerances: np.ndarray, start: Any) -> tuple[np.ndarray, np.ndarray]:
        solution = np.zeros_like(right) if start is None else start.copy()
        residual = right.copy() if start is None else right - self._times(solution)
        products = float(np.sum(np.diff(self._links.indptr).astype(float) ** 2))
        # Forming and reducing S costs about as much as this many steps.
        worth = (4 * products + 2e5 * min(len(right), 100)) / ((self._links.nnz + self._own.nnz + 1e4) * 10)
        worth = _MOST_STEPS if products > _MOST_PRODUCTS else worth + 25 * (len(right) > MOST_DENSE)
        if not self.is_thin and _descend(self._times, self._scales, solution, residual, tolerances, worth):
            return solution, residual
        if products > _MOST_PRODUCTS:
            raise FitError(_NOT_CONVERGED)
        self.is_thin = True
        matrix, elimination = self._eliminated
        for _ in range(5):  # the later ones refine what rounding left
            solution += elimination.solve(residual, partial(_solve_core, elimination, tolerances / 4))
            residual = right - matrix @ solution
            # The residual itself is known only to the rounding of the terms of S a.
            rounding = 1e-27 * (self._weights**2 * self._scales) @ solution**2
            if np.all(self._scales @ residual**2 <= 100 * tolerances + rounding):
                return solution, residual
        raise FitError(_NOT_CONVERGED)

    @cached_property
    def _scales(self) -> np.ndarray:
        """1 / diag(S)."""
        links = self._links
        squares = sparse.csr_array((links.data**2, links.indices, links.indptr), links.shape)
        return inverse_pivots(self._weights - squares.T @ self._inverse, self._weights)

    @cached_property
    def _eliminated(self) -> tuple[Any, Elimination]:
        links = self._links
        data = links.data * np.repeat(self._inverse, np.diff(links.indptr))
        matrix = self._own - links.T.tocsr() @ sparse.csr_array((data, links.indices, links.indptr), links.shape)
        return matrix, Elimination(matrix, self._weights)

    def _times(self, vectors: np.ndarray) -> np.ndarray:
        """S @ `vectors`."""
        links, width = self._links, vectors.shape[1]
        padded = np.pad(vectors, ((0, 0), (0, -width % 4)))
        shares = np.linspace(0, links.nnz, min(thread_count(), links.nnz // _ENTRIES_PER_THREAD + 1) + 1)
        tasks = (
            partial(_through_first, links.indptr[a : b + 1], links.indices, links.data, self._inverse[a:b], padded)
            for a, b in pairwise(np.searchsorted(links.indptr, shares))
        )
        return self._own @ vectors - sum(part[:, :width] for part in in_order(tasks))


@kernel
def _through_first(starts: Any, columns: Any, weights: Any, inverse: Any, vectors: Any) -> Any:
    """B' D⁻¹ B `vectors`, four columns at a time."""
    out = np.zeros_like(vectors)
    for level in range(len(inverse)):
        entries = range(np.uintp(starts[level]), np.uintp(starts[level + 1]))
        for j in range(0, vectors.shape[1], 4):
            j0, j1, j2, j3 = np.uintp(j), np.uintp(j + 1), np.uintp(j + 2), np.uintp(j + 3)
            a = b = c = d = 0.0
            for at in entries:
                w, other = weights[at] * inverse[level], np.uintp(columns[at])
                a, b = a + w * vectors[other, j0], b + w * vectors[other, j1]
                c, d = c + w * vectors[other, j2], d + w * vectors[other, j3]
            for at in entries:
                w, other = weights[at], np.uintp(columns[at])
                out[other, j0] += w * a
                out[other, j1] += w * b
                out[other, j2] += w * c
                out[other, j3] += w * d
    return out


def _solve_core(elimination: Elimination, tolerances: np.ndarray, right: np.ndarray) -> np.ndarray:
    core, solution = elimination.core, np.zeros_like(right)
    scales = inverse_pivots(core.diagonal(), elimination.core_weights)
    if not _descend(core.dot, scales, solution, right.copy(), tolerances, _MOST_STEPS):
        raise FitError(_NOT_CONVERGED)
    return solution


def _descend(
    times: Callable[[np.ndarray], np.ndarray],
    scales: np.ndarray,
    solution: np.ndarray,
    residual: np.ndarray,
    tolerances: np.ndarray,
    most_steps: float,
) -> bool:
    """Conjugate gradients in place, with the diagonal preconditioner `scales`. False if they are too slow."""
    sizes, direction = scales @ residual**2, residual * scales[:, None]
    excess = []  # the logarithm of the worst column's size over its tolerance
    while (active := np.flatnonzero(sizes > tolerances)).size:
        excess.append(np.log(np.max(sizes[active] / tolerances[active])))
        # The rate of the last few steps says early whether the steps allowed will be enough.
        is_hopeless = len(excess) > 5 and most_steps < 200 and (excess[-4] - excess[-1]) / 3 * most_steps < excess[-1]
        if len(excess) > most_steps or is_hopeless:
            return False
        own = direction.take(active, axis=1)
        product = times(own)
        if not np.all((curvatures := np.einsum("ij,ij->j", own, product)) > 0):
            return False
        solution[:, active] += own * (sizes[active] / curvatures)
        residual[:, active] = left = residual.take(active, axis=1) - product * (sizes[active] / curvatures)
        before, sizes[active] = sizes[active], scales @ left**2
        direction[:, active] = left * scales[:, None] + own * (sizes[active] / before)
    return True
