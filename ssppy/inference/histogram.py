"""A table of positive values, from which the sum of any smooth function of them follows after the pass.

A likelihood needs it where a term depends on the response and on a parameter that the fit has yet to find.
"""

from dataclasses import dataclass

import numpy as np

from ssppy.inference.keyed_sums import KeyedSums

_LARGEST_COUNTED = 100_000


def tabulated(values: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Values of 0 or more with their weights. Small whole numbers are counted, so that each comes once."""
    if values.max(initial=0) < min(_LARGEST_COUNTED, len(values)):
        whole = values.astype(np.intp)
        if np.array_equal(whole, values):
            totals = np.bincount(whole, weights)
            return np.flatnonzero(totals).astype(float), totals[totals > 0].astype(float)
    return values, np.ones(len(values)) if weights is None else weights


@dataclass(frozen=True)
class Histogram:
    """Each bin of log(value) holds its weight and two moments. ``+`` is the fold's merge."""

    bins_per_unit: int
    sums: KeyedSums

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray, bins_per_unit: int) -> "Histogram":
        """Zeros are left out."""
        positive = values > 0
        logs, weights = np.log(values[positive]), weights[positive]
        bins = np.rint(logs * bins_per_unit).astype(np.int64)
        deviations, first = np.expm1(logs - bins / bins_per_unit), bins.min(initial=0)
        sums = np.array([np.bincount(bins - first, weights * deviations**power) for power in range(3)])
        used = np.flatnonzero(sums[0])
        return cls(bins_per_unit, KeyedSums.of(used + first, sums[:, used].astype(float)))

    def __add__(self, other: "Histogram") -> "Histogram":
        return Histogram(self.bins_per_unit, self.sums + other.sums)

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """Two values for each bin, with weights. Their sum is exact for a function that is quadratic in each bin."""
        bins, sums, _ = self.sums.total()
        weights, mean = sums[0], sums[1] / sums[0]
        spread = np.sqrt(np.maximum(sums[2] / weights - mean**2, 0))
        values = np.exp(bins / self.bins_per_unit) * (1 + mean + np.outer([-1, 1], spread))
        return values.ravel(), np.tile(weights / 2, 2)
