"""The sandwich's meat summed by cluster, and the small-sample rules of clustered errors, which are fixest's.

With S_g the sum of the scores of cluster g, the meat is the sum of S_g S_g'. For two ways a and b it is
M_a + M_b - M_ab, where ab are the pairs (Cameron, Gelbach and Miller 2011).
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from ssppy.errors import DataError
from ssppy.formula.row_keys import combined
from ssppy.inference.cluster_sums import ClusterSums
from ssppy.inference.estimate import Estimate
from ssppy.inference.keyed_sums import KeyedSums
from ssppy.likelihoods.model import Model, Response
from ssppy.likelihoods.pairwise import outer
from ssppy.matrix.basis import Basis, stacked
from ssppy.matrix.block import Block, as_dense
from ssppy.solvers.rows import Rows, predictors, stacked_gram


class ClusterMeat(NamedTuple):
    matrix: np.ndarray
    n_clusters: tuple[int, ...]  # in each way

    def corrected(self, n: int, n_parameters: int | None = None) -> np.ndarray:
        """The meat times G / (G - 1) · (N - 1) / (N - K), for `n` rows. G is that of the way with fewer.

        K is by default the number of coefficients. With absorbed effects, pass fixest's count: it includes them,
        apart from those that are nested in the clusters.
        """
        df_resid = n - (len(self.matrix) if n_parameters is None else n_parameters)
        fewest = min(self.n_clusters)
        return self.matrix * (fewest / (fewest - 1) * (n - 1) / df_resid if df_resid > 0 else np.nan)


class RepeatedPairs:
    """Which pairs of clusters may have several rows. The others' scores need not be held, since each is its own sum.

    In a panel of firms by years, that is every pair. A slot that two pairs share only costs memory.
    """

    def __init__(self, pairs: KeyedSums) -> None:
        """`pairs` is the sum of `count_pairs` over all rows."""
        keys, (counts,), _ = pairs.total()
        self._slots = np.zeros(2 ** int(16 * np.count_nonzero(counts > 1)).bit_length(), bool)
        self._slots[keys[counts > 1] & (len(self._slots) - 1)] = True

    def __call__(self, keys: np.ndarray) -> np.ndarray:
        return self._slots[keys & (len(self._slots) - 1)]


def _count_pairs(block: Block, response: Response) -> KeyedSums:
    return count_pairs(response.clusters)


def count_pairs(clusters: Any) -> KeyedSums:
    codes, distinct = pd.factorize(combined(clusters))
    return KeyedSums.of(distinct, np.bincount(codes)[None].astype(float))


@dataclass(frozen=True)
class ClusterScores:
    """Sums of kron(scores, z) by cluster, in the columns of Z. ``+`` is the fold's merge, and changes its left side."""

    sums: tuple[ClusterSums, ...]  # by a; or by a, by b and by their pairs
    of_lone_rows: np.ndarray | float = 0.0  # the meat of the rows that are alone in their pairs, and not in `sums`

    @classmethod
    def of(
        cls, block: Block, scores: np.ndarray, clusters: Any, repeated: RepeatedPairs | None = None
    ) -> "ClusterScores":
        """`scores` is K by rows, with any weights in it. `clusters` has a row of keys for each way."""
        sums = tuple(ClusterSums(block, scores, keys) for keys in clusters)
        if len(clusters) == 1:
            return cls(sums)
        pairs = combined(clusters)
        if repeated is None or (is_held := repeated(pairs)).all():
            return cls((*sums, ClusterSums(block, scores, pairs)))
        held, lone = np.flatnonzero(is_held), scores * ~is_held
        by_pair = ClusterSums(block.take(held), scores[:, held], pairs[held])
        return cls((*sums, by_pair), stacked_gram(replace(block, mix=None), outer(lone, lone)))

    def __add__(self, other: "ClusterScores") -> "ClusterScores":
        sums = tuple(left + right for left, right in zip(self.sums, other.sums))
        return ClusterScores(sums, self.of_lone_rows + other.of_lone_rows)

    def meat(self, basis: Basis) -> ClusterMeat:
        """In the working columns of `basis`, whose blocks these sums are of."""
        counts = tuple(sums.count() for sums in self.sums[:2])
        if min(counts) < 2:
            raise DataError("The rows used are all in one cluster, but clustered errors need at least two.")
        matrix: Any = sum(sign * sums.gram() for sign, sums in zip((1, 1, -1), self.sums)) - self.of_lone_rows
        mix = stacked(basis.mix, len(matrix) // basis.design.z_width)
        return ClusterMeat(mix.T @ (mix.T @ matrix).T, counts)


def cluster_meat(model: Model, rows: Rows, coef: np.ndarray) -> ClusterMeat:
    """One pass, and for two ways one more before it."""
    rows = rows.with_clusters()
    repeated = RepeatedPairs(rows.fold(_count_pairs)) if len(rows.basis.design.variables.clusters) == 2 else None
    return rows.fold(partial(_cluster_scores, model, coef, repeated)).meat(rows.basis)


def _cluster_scores(
    model: Model, coef: np.ndarray, repeated: RepeatedPairs | None, block: Block, response: Response
) -> ClusterScores:
    scores = model.score(predictors(block, coef, response.offset), response.y)
    return ClusterScores.of(block, response.weighted(scores), response.clusters, repeated)


def semidefinite(estimate: Estimate) -> Estimate:
    """Raise negative eigenvalues, which a two-way covariance can have, to 0. As in fixest, they are the original's."""
    if not np.isfinite(estimate.cov).all():
        return estimate
    sizes = linalg.eigvalsh(estimate.cov)
    if sizes[0] >= -1e-9 * sizes[-1]:
        return estimate
    basis, d = estimate.basis, len(estimate.basis.design.names)
    used = np.add.outer(np.arange(0, estimate.to_original.shape[0], d), basis.columns).ravel()
    to_original = as_dense(estimate.to_original)[used]
    sizes, directions = linalg.eigh(to_original @ estimate.cov @ to_original.T)
    lacking = np.linalg.solve(to_original, directions * np.sqrt(np.maximum(-sizes, 0)))
    return replace(estimate, cov=estimate.cov + lacking @ lacking.T)
