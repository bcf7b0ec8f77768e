"""The sandwich's meat summed by cluster, and the small-sample rules of clustered errors, which are fixest's.

With S_g the sum of the scores of cluster g, the meat is the sum of S_g S_g'. For two ways a and b it is
M_a + M_b - M_ab, where ab are the pairs (Cameron, Gelbach and Miller 2011).
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from ssppy.errors import DataError
from ssppy.formula.row_keys import combined
from ssppy.inference.estimate import Estimate
from ssppy.inference.keyed_sums import KeyedSums, summing_matrix
from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.basis import Basis, stacked
from ssppy.matrix.block import Block, as_dense
from ssppy.solvers.rows import Rows, predictors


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


@dataclass(frozen=True)
class ClusterScores:
    """Sums of kron(scores, z) by cluster, in the columns of Z. ``+`` is the fold's merge."""

    sums: tuple[KeyedSums, ...]  # by a; or by a, by b and by their pairs

    @classmethod
    def of(cls, block: Block, scores: np.ndarray, clusters: Any) -> "ClusterScores":
        """`scores` is K by rows, with any weights in it. `clusters` has a row of keys for each way."""
        groupings = [*clusters, combined(clusters)] if len(clusters) == 2 else clusters
        return cls(tuple(_summed(block, scores, keys) for keys in groupings))

    def __add__(self, other: "ClusterScores") -> "ClusterScores":
        return ClusterScores(tuple(left + right for left, right in zip(self.sums, other.sums)))

    def meat(self, basis: Basis) -> ClusterMeat:
        """In the working columns of `basis`, whose blocks these sums are of."""
        matrix, counts = 0.0, []
        for sign, sums in zip((1, 1, -1), self.sums):
            table = sums.total()
            matrix += sign * table.gram()
            counts.append(len(table.keys))
        if min(counts) < 2:
            raise DataError("The rows used are all in one cluster, but clustered errors need at least two.")
        k, n_dense = np.shape(matrix)[0] // basis.design.z_width, table.dense.shape[1]
        dense, scattered = np.split(np.arange(np.shape(matrix)[0]), [n_dense])
        order = np.hstack([dense.reshape(k, -1), scattered.reshape(k, -1)]).ravel()
        mix = stacked(basis.mix, k)
        return ClusterMeat(mix.T @ (mix.T @ np.asarray(matrix)[np.ix_(order, order)]).T, tuple(counts[:2]))


def _summed(block: Block, scores: np.ndarray, keys: np.ndarray) -> KeyedSums:
    """A factor's columns are kept sparse, since most clusters meet few of its levels."""
    codes, distinct = pd.factorize(keys)
    summing = [summing_matrix(codes, len(distinct), row) for row in scores]
    dense = np.array([each @ column for each in summing for column in block.dense]).T
    indicators = [
        summing_matrix(cells, span.stop - span.start, by).T for (cells, by), span in zip(block.cells, block.spans)
    ]
    scattered = [
        each @ levels for each in map(sparse.csr_array, summing if indicators else []) for levels in indicators
    ]
    return KeyedSums.of(distinct, dense, sparse.hstack(scattered, "csr") if scattered else None)


def cluster_meat(model: Model, rows: Rows, coef: np.ndarray) -> ClusterMeat:
    """One pass, which costs no Hessian."""
    return rows.with_clusters().fold(partial(_cluster_scores, model, coef)).meat(rows.basis)


def _cluster_scores(model: Model, coef: np.ndarray, block: Block, response: Response) -> ClusterScores:
    scores = model.score(predictors(block, coef, response.offset), response.y)
    return ClusterScores.of(block, response.weighted(scores), response.clusters)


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
