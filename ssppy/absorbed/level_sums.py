"""Sums by level and by pair of levels, as folds.

The levels of all effects are numbered in one sequence, and `codes` has a row of them for each effect. A table can be
far larger than a chunk, so rows wait in a list until they outweigh it. ``+`` is the merge, and changes its left side.
"""

from typing import Any

import numpy as np
from scipy import sparse

from ssppy.compiled import kernel, plain
from ssppy.errors import DataError

MOST_PAIRS = 150_000_000
_LEAST_WAITING_ROWS = 3_000_000


class LevelSums:
    """The sums of `values`, rows by columns, in each of `size` levels. Integers wrap around."""

    def __init__(self, size: int, codes: np.ndarray, values: np.ndarray) -> None:
        self._size, self._waiting = size, [(codes, values)]
        self._table: np.ndarray | None = None

    def __add__(self, other: "LevelSums") -> "LevelSums":
        self._waiting += other._waiting
        if other._table is not None:
            self._table = other._table if self._table is None else np.add(self._own(), other._table, out=self._table)
        if self._table is not None or sum(len(values) for _, values in self._waiting) > self._size / 2:
            self.total()
        return self

    def _own(self) -> np.ndarray:
        if self._table is None:
            values = self._waiting[0][1]
            self._table = np.zeros((self._size, values.shape[1]), values.dtype)
        self._table = plain(self._table, self._table.dtype)  # one from another process may be read-only
        return self._table

    def total(self) -> np.ndarray:
        table = self._own()
        for codes, values in self._waiting:
            _add_rows(plain(codes, np.int32), plain(values, table.dtype), table)
        self._waiting = []
        return table


@kernel
def _add_rows(codes: Any, values: Any, table: Any) -> None:
    for own in codes:
        for i in range(len(own)):
            level = np.uintp(own[i])
            for j in range(values.shape[1]):
                table[level, j] += values[i, j]


@kernel
def subtract_levels(codes: Any, table: Any, values: Any) -> None:
    """Take from each row of `values` the rows of `table` for its levels."""
    for own in codes:
        for i in range(len(own)):
            level = np.uintp(own[i])
            for j in range(values.shape[1]):
                values[i, j] -= table[level, j]


class PairSums:
    """The sum of the weights in each pair of levels, as an upper triangle whose rows are not sorted."""

    def __init__(self, size: int, codes: np.ndarray, weights: np.ndarray) -> None:
        self._size, self._waiting = size, [(codes, weights)] if len(codes) > 1 else []
        self._n_waiting = len(weights)
        self._table: Any = None

    def __add__(self, other: "PairSums") -> "PairSums":
        self._waiting += other._waiting
        self._n_waiting += other._n_waiting
        if other._table is not None:
            self._table = _checked(other._table if self._table is None else self._table + other._table)
        if self._n_waiting > max(_LEAST_WAITING_ROWS, 0 if self._table is None else self._table.nnz / 4):
            self.total()
        return self

    def total(self) -> sparse.csr_array:
        shape = self._size, self._size
        table = sparse.csr_array(shape) if self._table is None else self._table
        if self._waiting:
            waiting = [(plain(codes, np.int32), plain(weights)) for codes, weights in self._waiting]
            ends = np.diff(table.indptr).astype(np.int64)
            for codes, _ in waiting:
                _count_entries(codes, ends)
            starts = np.append(0, np.cumsum(ends))
            ends, columns, sums = starts[:-1].copy(), np.empty(starts[-1], np.int32), np.empty(starts[-1])
            _place_table(plain(table.indptr, np.int32), plain(table.indices, np.int32), table.data, ends, columns, sums)
            for codes, weights in waiting:
                _place_entries(codes, weights, ends, columns, sums)
            starts = _sum_repeats(starts, columns, sums)
            for array in (columns, sums):
                array.resize(starts[-1], refcheck=False)
            table = sparse.csr_array((sums, columns, starts), shape)
        self._table, self._waiting, self._n_waiting = _checked(table), [], 0
        return table


def _checked(table: Any) -> Any:
    if table.nnz > MOST_PAIRS:
        raise DataError(
            f"The absorbed effects meet in over {MOST_PAIRS:,} distinct pairs of levels, which is the limit. "
            "Move an effect that has few levels before the |, as a factor, or use fewer effects."
        )
    return table


@kernel
def _count_entries(codes: Any, counts: Any) -> None:
    for a in range(len(codes) - 1):
        for level in codes[a]:
            counts[np.uintp(level)] += len(codes) - 1 - a


@kernel
def _place_table(starts: Any, old_columns: Any, old_sums: Any, ends: Any, columns: Any, sums: Any) -> None:
    for level in range(len(ends)):
        for at in range(starts[level], starts[level + 1]):
            columns[ends[level]], sums[ends[level]] = old_columns[at], old_sums[at]
            ends[level] += 1


@kernel
def _place_entries(codes: Any, weights: Any, ends: Any, columns: Any, sums: Any) -> None:
    for a in range(len(codes) - 1):
        for i in range(len(weights)):
            level = np.uintp(codes[a, i])
            at = ends[level]
            for b in range(a + 1, len(codes)):
                columns[at], sums[at] = codes[b, i], weights[i]
                at += 1
            ends[level] = at


@kernel
def _sum_repeats(starts: Any, columns: Any, sums: Any) -> Any:
    """In place, and without SciPy's sort of each row. It returns the rows' new starts."""
    place, new_starts, used = np.full(len(starts), -1, np.int32), np.zeros(len(starts), np.int32), 0
    for level in range(len(starts) - 1):
        first = used
        for at in range(starts[level], starts[level + 1]):
            column = np.uintp(columns[at])
            if place[column] >= first:
                sums[place[column]] += sums[at]
            else:
                place[column], columns[used], sums[used] = used, columns[at], sums[at]
                used += 1
        new_starts[level + 1] = used
    return new_starts
