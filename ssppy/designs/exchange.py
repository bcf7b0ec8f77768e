"""The best `size` rows among candidates in memory, by the determinant of their information."""

from dataclasses import dataclass

import numpy as np

from ssppy.matrix.basis import Basis
from ssppy.matrix.block import Block
from ssppy.solvers.damped import inverse_of

_SHORTLIST = 120  # rows on each side, between which every swap is tried


def log_det(information: np.ndarray) -> float:
    sign, value = np.linalg.slogdet(information)
    return float(value) if sign > 0 else -np.inf


@dataclass(frozen=True)
class Candidates:
    basis: Basis
    block: Block

    @property
    def rank(self) -> int:
        return len(self.basis)

    def log_det(self, information: np.ndarray) -> float:
        return log_det(information)

    def only(self, rows: np.ndarray) -> "Candidates":
        return Candidates(self.basis, self.block.take(rows))

    def information(self, shares: np.ndarray) -> np.ndarray:
        used = np.flatnonzero(shares > 0)
        if len(used) > len(shares) // 2:
            return self.block.gram(shares)
        return self.only(used).block.gram(shares[used])

    def sensitivities(self, information: np.ndarray) -> np.ndarray:
        return self.basis.quadratic(inverse_of(information))(self.block)

    def rounded(self, shares: np.ndarray, size: int) -> np.ndarray:
        """A mask of whole rows. Like rows are put side by side, so that each kind keeps its total share."""
        part = np.flatnonzero((shares > 0) & (shares < 1))
        block = self.only(part).block
        along = np.cos(np.arange(len(block.dense))) @ block.dense
        by_size = sorted(zip(block.cells, block.spans), key=lambda pair: pair[1].stop - pair[1].start)
        part = part[np.lexsort([along, *(codes for (codes, _), _ in by_size)])]
        score = shares.copy()
        score[part] += np.diff(np.floor(np.cumsum(shares[part]) + 0.5), prepend=0)
        chosen = np.zeros(len(shares), bool)
        chosen[np.argsort(-score, kind="stable")[:size]] = True
        return chosen

    def exchanged(self, chosen: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """Swap rows while a swap raises the determinant. 1e-8 of `prior` is added, in case the rows are singular."""
        chosen = chosen.copy()
        for _ in range(50 + len(self.basis) // 4):
            information = self.information(chosen.astype(float)) + 1e-8 * prior
            sensitivity = self.sensitivities(information)
            inside, outside = _shortlist(sensitivity, chosen), _shortlist(-sensitivity, ~chosen)
            rows = np.concatenate([inside, outside])
            x = self.only(rows).block.matrix()
            kernel = x @ inverse_of(information) @ x.T
            if not len(outside) or not _swap(kernel, rows, len(inside), 1e-7 * len(self.basis) ** 0.5):
                break
            chosen[rows] = np.arange(len(rows)) < len(inside)
        return chosen


def _shortlist(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The lowest rows, with at most two of each value, so that duplicates do not crowd the rest out."""
    rows = np.flatnonzero(among)
    rows = rows[np.argsort(values[rows].astype(np.float32), kind="stable")]
    sorted_values = values[rows].astype(np.float32)
    repeated = np.zeros(len(rows), bool)
    repeated[2:] = sorted_values[2:] == sorted_values[:-2]
    return np.concatenate([rows[~repeated], rows[repeated]])[:_SHORTLIST]


def _swap(kernel: np.ndarray, rows: np.ndarray, k: int, least_gain: float) -> int:
    """Fedorov's exchange between the first `k` of `rows` and the others, in place. Returns the swaps made."""
    for swaps in range(k):
        own = np.diag(kernel)
        ratios = np.outer(1 - own[:k], 1 + own[k:]) + kernel[:k, k:] ** 2
        leaving, entering = np.unravel_index(ratios.argmax(), ratios.shape)
        if ratios[leaving, entering] < 1 + least_gain:
            return swaps
        pair = [int(leaving), k + int(entering)]
        kernel -= kernel[:, pair] @ np.linalg.solve(kernel[np.ix_(pair, pair)] + np.diag([-1, 1]), kernel[pair])
        rows[pair], kernel[pair] = rows[pair[::-1]], kernel[pair[::-1]]
        kernel[:, pair] = kernel[:, pair[::-1]]
    return k
