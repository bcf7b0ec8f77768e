"""Vectors summed by key, as a fold: time is linear in the rows, and memory in the distinct keys."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

# Tables wait to be summed until they have this many keys, and this many times the keys of the first.
_LEAST_PENDING, _GROWTH, _MOST_TABLES = 100_000, 3, 500
_TILE_CELLS = 2_000_000


class KeyedTable(NamedTuple):
    """A vector for each key: `dense` entries, and after them any `scattered` ones, which are mostly zero."""

    keys: np.ndarray
    dense: np.ndarray  # entries by keys
    scattered: sparse.csr_array | None  # keys by entries

    def gram(self) -> np.ndarray:
        """The sum of the vectors' outer products."""
        dense, scattered = self.dense, self.scattered
        if scattered is None:
            return dense @ dense.T
        n, width = scattered.shape
        if scattered.nnz < 0.05 * n * width:
            own = (scattered.T @ scattered).toarray()
        else:
            step = max(1, _TILE_CELLS // width)
            tiles = (scattered[start : start + step].toarray() for start in range(0, n, step))
            own = sum((tile.T @ tile for tile in tiles), np.zeros((width, width)))
        cross = np.array([scattered.T @ entry for entry in dense])
        return np.block([[dense @ dense.T, cross], [cross.T, own]])


def summing_matrix(codes: np.ndarray, n_groups: int, weights: np.ndarray | None = None) -> sparse.csc_array:
    """The matrix, groups by rows, whose product with another sums its weighted rows by their `codes`."""
    weights, index = np.ones(len(codes)) if weights is None else weights, np.int32 if len(codes) < 2**31 else np.int64
    starts = np.arange(len(codes) + 1, dtype=index)
    return sparse.csc_array((weights, codes.astype(index), starts), (n_groups, len(codes)))


@dataclass(frozen=True)
class KeyedSums:
    """Tables whose keys may repeat. ``+`` is the fold's merge, which now and then sums them into one."""

    tables: list[KeyedTable]
    n_keys: int  # with repeats

    @classmethod
    def of(cls, keys: np.ndarray, dense: np.ndarray, scattered: sparse.csr_array | None = None) -> "KeyedSums":
        """The arguments are those of one `KeyedTable`, whose `keys` are distinct int64."""
        return cls([KeyedTable(keys, dense, scattered)], len(keys))

    def __add__(self, other: "KeyedSums") -> "KeyedSums":
        both = KeyedSums(self.tables + other.tables, self.n_keys + other.n_keys)
        first = len(self.tables[0].keys)
        is_due = both.n_keys > _GROWTH * first + _LEAST_PENDING or len(both.tables) > _MOST_TABLES + first // 1000
        return KeyedSums.of(*both.total()) if is_due else both

    def total(self) -> KeyedTable:
        """One vector for each key, in the order of first appearance."""
        if len(self.tables) == 1:
            return self.tables[0]
        keys, dense, scattered = zip(*self.tables)
        codes, distinct = pd.factorize(np.concatenate(keys))
        summing, entry = summing_matrix(codes, len(distinct)), np.empty(len(codes))
        sums = np.empty((len(dense[0]), len(distinct)))
        for out, *parts in zip(sums, *dense):
            out[:] = summing @ np.concatenate(parts, out=entry)
        more = None if scattered[0] is None else summing.tocsr() @ sparse.vstack(scattered, "csr")
        return KeyedTable(distinct, sums, more)
