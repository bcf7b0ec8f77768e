"""A CountSketch's buckets, which show how far the rows' error variances differ.

A bucket sums its rows with random signs. So its squared residual times its x x' has the expectation sum(e² x x')
over its rows, which is the sandwich's meat, plus products of different rows, which a constant variance predicts.
A denser sketch spreads each row over many sums and loses that, so it keeps a CountSketch beside it.
"""

from dataclasses import dataclass, replace

import numpy as np

from ssppy.records import record
from ssppy.solvers.reduced import Reduced, Solved

_FITTED_EXACTLY = 1e-9  # 1 - leverage, below which a bucket has no residual
_THRESHOLD = 1.5  # in standard deviations of an eigenvalue's noise


@record("buckets")
@dataclass(frozen=True, eq=False)
class Buckets:
    sums: Reduced  # a row for each bucket
    counts: np.ndarray  # the rows of the data in each

    def __add__(self, other: "Buckets") -> "Buckets":
        return Buckets(sum_of(self.sums, other.sums), self.counts + other.counts)

    def without_lone_rows(self) -> "Buckets":
        """A bucket of one row is that row of the data. Those are added up in pairs, and an odd one to the fullest."""
        if not (lone := np.flatnonzero(self.counts == 1)).size:
            return self
        target = np.arange(len(self.counts))
        target[lone[1::2]] = lone[:-1:2]
        if len(lone) % 2:
            target[lone[-1]] = target[self.counts.argmax()]
        counts, matrix = np.bincount(target, self.counts, len(target)).astype(int), np.zeros_like(self.sums.matrix)
        np.add.at(matrix, target, self.sums.matrix)
        matrix[counts == 1] = 0  # the data's only row
        return Buckets(replace(self.sums, matrix=matrix), counts * (counts > 1))

    def excess_cov(self, solved: Solved) -> np.ndarray:
        """What unequal error variances add to the covariance of the fit of all rows, in `solved`'s working columns.

        It is the buckets' HC3 sandwich less its expectation under a constant variance. That difference is noisy,
        so each eigenvalue v becomes v - c² / v above a threshold c, and 0 below it: the nonnegative garrote.
        """
        basis = solved.basis
        matrix = self.sums.within(basis.design).shifted(np.append(basis.shift, 0)).matrix
        x = matrix[:, :-1] @ basis.mix
        squared_lengths, directions = np.linalg.eigh(x.T @ x)
        spanned = squared_lengths > 1e-9
        whiten = directions[:, spanned] / np.sqrt(squared_lengths[spanned])
        residuals, x = matrix[:, -1] - x @ solved.coef, x @ whiten
        residuals -= x @ (residuals @ x)
        unfitted = 1 - np.sum(x**2, axis=1)
        used = (unfitted > _FITTED_EXACTLY) & (self.counts > 0)
        if not residuals[used].any():
            return np.zeros((len(whiten),) * 2)
        x, squares, unfitted, counts = x[used], residuals[used] ** 2, unfitted[used], self.counts[used]
        expected = counts * squares.sum() / (counts @ unfitted)
        surplus, inflated = squares / unfitted - expected, x / np.sqrt(unfitted[:, None])
        excess, axes = np.linalg.eigh((inflated.T * surplus) @ inflated)
        # The noise is that of a random matrix's spectrum, or where few buckets decide an axis, that of their squares.
        spectrum = np.sqrt(np.mean(surplus**2) * x.shape[1] / len(x))
        threshold = _THRESHOLD * np.maximum(spectrum, np.sqrt(2 * expected**2 @ (inflated @ axes) ** 4))
        real = excess > threshold
        root = whiten @ axes[:, real] * np.sqrt(excess[real] - threshold[real] ** 2 / excess[real])
        return root @ root.T


def sum_of(left: Reduced, right: Reduced) -> Reduced:
    """The sketch of two sets of rows, from theirs."""
    joint, matrix = left.beside(right)
    return replace(joint, matrix=joint.matrix + matrix)
