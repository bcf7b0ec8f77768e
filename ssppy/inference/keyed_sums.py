"""Rows of a matrix summed by key, as a fold: time is linear in the rows, and memory in the distinct keys."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

_LEAST_PENDING = 50_000  # rows that may wait to be summed
_TILE_CELLS = 2_000_000


class Table(NamedTuple):
    """A row for each key: `dense` columns, and after them `scattered` ones, which are mostly zero."""

    keys: np.ndarray
    dense: np.ndarray
    scattered: sparse.csr_array

    def gram(self) -> np.ndarray:
        """The sum of the rows' outer products."""
        (n, width), dense, scattered = self.scattered.shape, self.dense, self.scattered
        if scattered.nnz < 0.05 * n * width:
            own = (scattered.T @ scattered).toarray()
        else:
            step = max(1, _TILE_CELLS // max(width, 1))
            tiles = (scattered[start : start + step].toarray() for start in range(0, n, step))
            own = sum((tile.T @ tile for tile in tiles), np.zeros((width, width)))
        cross = scattered.T @ dense
        return np.block([[dense.T @ dense, cross.T], [cross, own]])


def summing_matrix(codes: np.ndarray, n_groups: int, weights: np.ndarray | None = None) -> sparse.csc_array:
    """The matrix, groups by rows, whose product with another sums its weighted rows by their `codes`."""
    weights = np.ones(len(codes)) if weights is None else weights
    return sparse.csc_array((weights, codes, np.arange(len(codes) + 1)), (n_groups, len(codes)))


@dataclass(frozen=True)
class KeyedSums:
    """Tables whose keys may repeat. ``+`` is the fold's merge; it sums them whenever their rows have doubled."""

    tables: list[Table]
    n_rows: int

    @classmethod
    def of(cls, keys: np.ndarray, dense: np.ndarray, scattered: sparse.csr_array | None = None) -> "KeyedSums":
        """`keys` are distinct int64, with one row of `dense` and of `scattered` for each."""
        scattered = sparse.csr_array((len(keys), 0)) if scattered is None else scattered
        return cls([Table(keys, dense, scattered)], len(keys))

    def __add__(self, other: "KeyedSums") -> "KeyedSums":
        both = KeyedSums(self.tables + other.tables, self.n_rows + other.n_rows)
        is_due = both.n_rows > max(3 * len(self.tables[0].keys), _LEAST_PENDING) or len(both.tables) > 500
        return KeyedSums.of(*both.total()) if is_due else both

    def total(self) -> Table:
        """One row for each key, in the order of first appearance."""
        if len(self.tables) == 1:
            return self.tables[0]
        keys, dense, scattered = zip(*self.tables)
        codes, distinct = pd.factorize(np.concatenate(keys))
        summing, stacked = summing_matrix(codes, len(distinct)), sparse.vstack(scattered, "csr")
        summed = summing.tocsr() @ stacked if stacked.nnz else sparse.csr_array((len(distinct), stacked.shape[1]))
        return Table(distinct, summing @ np.concatenate(dense), summed)
