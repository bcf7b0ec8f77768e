"""Sums by the value of a key, in bounded memory: the base of the AUC, and of calibration and residual plots."""

from typing import NamedTuple

import numpy as np

_LEAST_SHIFT = 16  # keys that agree to 11 digits are tied, since equal rows may differ by rounding


class SortedBins(NamedTuple):
    """A bin holds the keys that agree in all but their last `shift` bits.

    The shift is the least that leaves at most `most` bins in use, so it does not depend on how the rows were split.
    """

    bins: np.ndarray  # ascending
    sums: np.ndarray  # a column for each bin
    shift: int
    most: int

    @classmethod
    def of(cls, keys: np.ndarray, values: np.ndarray, most: int) -> "SortedBins":
        """`values` has a row for each sum and a column for each key."""
        bits = (np.asarray(keys, float) + 0.0).view(np.int64)
        # Integers in the order of the keys. Half a bin is added, so that round numbers lie inside a bin.
        bins = (np.where(bits < 0, -(bits & np.iinfo(np.int64).max), bits) + (1 << _LEAST_SHIFT - 1)) >> _LEAST_SHIFT
        order = np.argsort(bins)
        return cls(bins[order], values.take(order, axis=1), _LEAST_SHIFT, most)._compact()

    def merge(self, other: "SortedBins") -> "SortedBins":
        shift = max(self.shift, other.shift)
        bins = np.concatenate([part.bins >> shift - part.shift for part in (self, other)])
        order = np.argsort(bins, kind="stable")
        return SortedBins(
            bins[order], np.hstack([self.sums, other.sums]).take(order, axis=1), shift, self.most
        )._compact()

    def _compact(self) -> "SortedBins":
        if not len(self.bins):
            return self
        # Neighbours stay apart until the highest bit in which they differ is dropped.
        differences, dropped = (self.bins[1:] ^ self.bins[:-1]).view(np.uint64), 0
        if np.count_nonzero(differences) >= self.most:
            dropped = min(int(np.partition(differences, -self.most)[-self.most]).bit_length(), 63)
        starts = np.append(0, 1 + np.flatnonzero(differences >> np.uint64(dropped)))
        sums = np.add.reduceat(self.sums, starts, axis=1)
        return SortedBins(self.bins[starts] >> dropped, sums, self.shift + dropped, self.most)

    def grouped(self, count: int) -> np.ndarray:
        """The sums in up to `count` runs of bins that have about equal totals of the first sum."""
        weights = self.sums[0]
        runs = np.floor((np.cumsum(weights) - weights / 2) / weights.sum() * count)
        return np.add.reduceat(self.sums, np.flatnonzero(np.diff(runs, prepend=-1)), axis=1)
