"""Sums of kron(scores, z) by cluster, as a fold: time is linear in the rows, and memory in the clusters."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ssppy.compiled import plain
from ssppy.inference.key_index import KeyIndex
from ssppy.inference.keyed_sums import KeyedSums, KeyedTable, summing_matrix
from ssppy.matrix import kernels
from ssppy.matrix.block import Block

_MOST_WAITING_CELLS = 8_000_000  # a little more than a chunk has
_MOST_DENSE_LEVELS = 32  # beyond them the factors' sums are sparse, since most clusters meet few levels


class _ScoredRows(NamedTuple):
    block: Block
    scores: np.ndarray  # K by rows
    keys: np.ndarray


class ClusterSums:
    """``+`` is the fold's merge, and changes its left side.

    Where a chunk has about as many clusters as rows, a table of its own would be as large as the chunk. So its rows
    wait, and are added straight to the table of the earlier chunks.
    """

    def __init__(self, block: Block, scores: np.ndarray, keys: np.ndarray) -> None:
        levels = sum(span.stop - span.start for span in block.spans)
        is_sparse = levels > _MOST_DENSE_LEVELS
        self._sparse = _sparse_sums(block, scores, keys) if is_sparse else None
        self._waiting = [_ScoredRows(replace(block, cells=[], spans=[]) if is_sparse else block, scores, keys)]
        self._index = KeyIndex()
        self._n_numeric, self._n_levels = block.numeric.width - 1, 0 if is_sparse else levels
        # K by clusters by columns: the numeric ones, their padding, any levels, and the ones.
        self._table = np.zeros((len(scores), 0, block.numeric.padded_width + self._n_levels))

    def __add__(self, other: "ClusterSums") -> "ClusterSums":
        if self._sparse and other._sparse:
            self._sparse += other._sparse
        if len(other._index.keys):
            codes = self._index.codes(other._index.keys)
            self._make_room()
            for mine, theirs in zip(self._table, other._table):
                kernels.add_rows(codes, plain(theirs), mine)
        has_table = len(self._index.keys) > 0 or (len(self._waiting) == 1 and _repeat_often(self._waiting[0].keys))
        self._waiting += other._waiting
        if has_table or sum(len(rows.keys) for rows in self._waiting) * self._table.shape[2] > _MOST_WAITING_CELLS:
            self._add_waiting()
        return self

    def count(self) -> int:
        """The number of clusters."""
        self._add_waiting()
        return len(self._index.keys)

    def gram(self) -> np.ndarray:
        """The sum of the clusters' outer products, in the columns of Z for each of the K scores."""
        count, (k, _, width), scattered = self.count(), self._table.shape, None
        if self._sparse:
            keys, _, scattered = self._sparse.total()
            scattered = scattered[np.argsort(self._index.codes(keys))]  # type: ignore[index]
        dense = self._table[0, :count] if k == 1 else np.hstack(list(self._table[:, :count]))
        gram = KeyedTable(self._index.keys, dense.T, scattered).gram()
        used = np.r_[width - 1, : self._n_numeric, width - 1 - self._n_levels : width - 1]
        positions = np.add.outer(width * np.arange(k), used), np.arange(k * width, len(gram)).reshape(k, -1)
        order = np.hstack(positions).ravel()
        return gram[np.ix_(order, order)]

    def _make_room(self) -> None:
        """A table that another process sent may be read-only."""
        k, size, width = self._table.shape
        if len(self._index.keys) > size or not self._table.flags.writeable:
            known, self._table = self._table, np.zeros((k, 2 * len(self._index.keys), width))
            self._table[:, :size] = known[:, : self._table.shape[1]]

    def _add_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        coded = [self._index.codes(rows.keys) for rows in waiting]
        self._make_room()
        for (block, scores, _), codes in zip(waiting, coded):
            for weights, table in zip(scores, self._table):
                block.numeric.add_cell_sums(codes, weights, table)
                padding = block.numeric.padded_width - block.numeric.width
                for (cells, by), span in zip(block.cells, block.spans):
                    columns = cells + (span.start - 1 + padding)
                    kernels.add_pair_sums(codes, columns, plain(weights if by is None else weights * by), table)


def _repeat_often(keys: np.ndarray) -> bool:
    """True of rows that are sorted by cluster, and of shuffled ones with up to some 50,000 clusters."""
    return len(pd.unique(keys[:8192])) <= 0.92 * len(keys[:8192])


def _sparse_sums(block: Block, scores: np.ndarray, keys: np.ndarray) -> KeyedSums:
    """The factors' columns alone."""
    codes, distinct = pd.factorize(keys)
    summing = [sparse.csr_array(summing_matrix(codes, len(distinct), row)) for row in scores]
    lookups = zip(block.cells, block.spans)
    indicators = [summing_matrix(cells, span.stop - span.start, by).T for (cells, by), span in lookups]
    sums = sparse.hstack([each @ levels for each in summing for levels in indicators], "csr")
    return KeyedSums.of(distinct, np.empty((0, len(distinct))), sums)
