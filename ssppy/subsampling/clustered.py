"""The clustered covariance of a fit on sampled rows.

Sums of the weighted scores by cluster hold both the clustering and the sampling error. Where a few clusters hold much
of the data, that sandwich is too small and has far fewer than G - 1 degrees of freedom (Bell and McCaffrey 2002;
Carter, Schnepel and Steigerwald 2017). It is widened for both, so that t on G - 1 gives 95% intervals that cover.
"""

import numpy as np
import pandas as pd
from scipy import linalg, stats

from ssppy.inference.clusters import ClusterMeat, ClusterScores
from ssppy.inference.estimate import Estimate
from ssppy.inference.sandwich import Influence, meat, with_sandwich

_MOST_AXES = 500  # in a wider model, finding them would cost more than the fit, and its columns serve
_DF_GAIN = 1.5  # Satterthwaite's own count gave intervals that covered 96 to 98% in simulations
_GRID = np.linspace(0, 1, 11)


def clustered(
    estimate: Estimate, influence: Influence, weights: np.ndarray, n: float, of_all_rows: ClusterMeat | None = None
) -> Estimate:
    """`weights` multiply the influences of the sampled rows, which stand for `n`.

    `of_all_rows` takes the place of the sample's meat, for coefficients that have moved to the fit of all rows.
    """
    sample, clusters = influence.sample, influence.sample.observed.clusters
    assert clusters is not None
    found = of_all_rows or ClusterScores.of(sample.block, influence.scores * weights, clusters).meat(sample.basis)
    sizes = [np.bincount(pd.factorize(keys)[0], sample.weights) for keys in clusters]
    by_row = meat(sample.block, influence.scores, factor=weights ** (1 if of_all_rows else 2))
    found = found._replace(matrix=_widened(found.matrix, by_row, sizes))
    return with_sandwich(estimate, influence.bread, found, "cluster", round(n))


def _widening(sizes: np.ndarray, shared: float) -> float:
    """The factor on a variance of which the part `shared` comes from effects that a cluster's rows share.

    Cluster g has the share h of the rows, and its sum e has a variance p that grows as h for the rows' own noise and
    as h² for a shared effect. The sandwich is the sum of (e - h · sum(e))², whose mean and Satterthwaite degrees of
    freedom follow from the trace of M = diag(p) - hp' - ph' + hh' and of its square.
    """
    h, count = sizes, len(sizes)
    if count < 2:
        return 1.0
    p = (1 - shared) * h + shared * h**2 / (h @ h)
    q = p - h / 2  # M = diag(p) - hq' - qh'
    mean = 1 - 2 * h @ q
    square = p @ p - 4 * (p * h) @ q + 2 * (h @ q) ** 2 + 2 * (h @ h) * (q @ q)
    quantiles = stats.t.isf(0.025, [min(_DF_GAIN * mean**2 / square, count - 1), count - 1])
    return float((quantiles[0] / quantiles[1]) ** 2 * (count - 1) / count / mean)


def _factors(design_effects: np.ndarray, sizes: list[np.ndarray]) -> np.ndarray:
    """The factor for each direction, whose shared part is 1 - 1 / its design effect.

    Even among clusters of one size, each further coefficient that is fitted between clusters costs about three of them.
    """
    shared = 1 - 1 / np.maximum(design_effects, 1)
    for_sizes = np.max([[_widening(size / size.sum(), part) for part in _GRID] for size in sizes], axis=0)
    lost = np.clip(3 * (np.sum(shared**2) - shared.max() ** 2) / min(map(len, sizes)), 0, 1 / 3)
    return np.maximum(np.interp(shared, _GRID, for_sizes), 1 / (1 - shared * lost))


def _widened(by_cluster: np.ndarray, by_row: np.ndarray, sizes: list[np.ndarray]) -> np.ndarray:
    """The directions are the two meats' common axes, so that the model's coding does not matter."""
    by_row = by_row + np.diag(1e-9 * np.diag(by_row) + 1e-12 * np.trace(by_row) / len(by_row) + 1e-300)
    if len(by_row) > _MOST_AXES:
        roots = np.sqrt(_factors(np.diag(by_cluster) / np.diag(by_row), sizes))
        return by_cluster * np.outer(roots, roots)
    effects, directions = linalg.eigh(by_cluster, by_row)
    duals = by_row @ directions
    return (duals * effects * _factors(effects, sizes)) @ duals.T
