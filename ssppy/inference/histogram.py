"""A table of positive values, from which the sum of any smooth function of them follows after the pass.

A likelihood needs it where a term depends on the response and on a parameter that the fit has yet to find.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ssppy.compiled import frozen, kernel
from ssppy.inference.keyed_sums import KeyedSums

_LARGEST_COUNTED = 100_000


def tabulated(values: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Values of 0 or more with their weights. Small whole numbers are counted, so that each comes once."""
    if (top := values.max(initial=0)) < min(_LARGEST_COUNTED, len(values)):
        totals = np.zeros(int(top) + 1)
        if _add_whole(frozen(values), frozen(np.empty(0) if weights is None else weights), totals):
            return np.flatnonzero(totals).astype(float), totals[totals > 0]
    return values, np.ones(len(values)) if weights is None else weights


@kernel
def _add_whole(values: Any, weights: Any, totals: Any) -> bool:
    """False if some value is not a position in `totals`. No `weights` stand for ones."""
    for i in range(len(values)):
        if values[i] < 0 or int(values[i]) != values[i]:
            return False
        totals[np.uintp(int(values[i]))] += weights[i] if len(weights) else 1.0
    return True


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
