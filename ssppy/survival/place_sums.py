"""Rows of Z summed by place, as a fold whose time is linear in the rows, however many places there are."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ssppy.compiled import kernel, prefetch
from ssppy.errors import DataError
from ssppy.matrix.block import Block
from ssppy.matrix.numeric_columns import NumericColumns
from ssppy.survival.intervals import visit_nodes

_MOST_CELLS = 1_000_000_000
_AHEAD = 16  # rows, whose places in a large table are fetched early


@dataclass
class PlaceSums:
    """A `table` of places by columns, plus rows that are yet to be added. ``+`` merges, and reuses its arguments."""

    size: int
    table: np.ndarray | None
    pending: list[tuple[np.ndarray, np.ndarray]]  # y, and a column of values for each row
    n_pending: int = 0
    tree_slots: np.ndarray | None = None  # if the table is a tree of `intervals`: the slot of each place

    @classmethod
    def of(
        cls, block: Block, y: np.ndarray, weights: np.ndarray, size: int, tree_slots: np.ndarray | None = None
    ) -> "PlaceSums":
        """Each row's weighted z is added at its place and, if `y` has a start, taken off there."""
        require_room(size, block.width)
        if size <= len(block) and tree_slots is None:
            table = _cell_sums(block, y[1], size, weights)
            return cls(size, table if len(y) < 3 else table - _cell_sums(block, y[2], size, weights), [])
        rows = z_columns(block)
        rows *= weights
        return cls(size, None, [(y.copy(), rows)], len(block), tree_slots)

    @classmethod
    def of_weights(cls, y: np.ndarray, weights: np.ndarray, size: int) -> "PlaceSums":
        """One column, for the weights alone."""
        ones = NumericColumns([], np.empty(0), len(weights))
        return cls.of(Block(slice(len(weights)), ones, [], [], None), y, weights, size)

    def __add__(self, other: "PlaceSums") -> "PlaceSums":
        if self.table is None:
            self.table = other.table
        elif other.table is not None:
            self.table += other.table
        self.pending += other.pending
        self.n_pending += other.n_pending
        if self.table is not None or 2 * self.n_pending > self.size:
            self.total()
        return self

    def total(self) -> np.ndarray:
        if self.table is None:
            self.table = np.zeros((self.size, len(self.pending[0][1])))
        for y, rows in self.pending:
            if self.tree_slots is not None:
                visit_nodes(y, self.tree_slots, self.table, np.ascontiguousarray(rows.T), True)
            else:
                for places, sign in zip(y[1:], (1.0, -1.0)):
                    _add_rows(places, rows, sign, self.table)
        self.pending, self.n_pending = [], 0
        return self.table


def require_room(size: int, width: int) -> None:
    if size * width > _MOST_CELLS:
        raise DataError(
            f"The table of {size:,} event times by {width:,} columns would take over {8 * _MOST_CELLS // 10**9} GB. "
            "Round the times, as by Surv(ceiling(time), status), or move a factor of many levels into strata()."
        )


def z_columns(block: Block) -> np.ndarray:
    """A copy of Z, columns by rows."""
    z = np.empty((block.width, len(block)))
    block.numeric.copy_to(z)
    z[block.numeric.width :] = 0
    for (codes, multiplier), span in zip(block.cells, block.spans):
        z[span.start + codes, np.arange(len(block))] = 1 if multiplier is None else multiplier
    return z


def _cell_sums(block: Block, cells: np.ndarray, size: int, weights: np.ndarray) -> np.ndarray:
    numeric, table = block.numeric, np.empty((size, block.width))
    numeric.add_cell_sums(cells, weights, padded := np.zeros((size, numeric.padded_width)))
    table[:, 0], table[:, 1 : numeric.width] = padded[:, -1], padded[:, : numeric.width - 1]
    for (codes, multiplier), span in zip(block.cells, block.spans):
        width, own = span.stop - span.start, weights if multiplier is None else weights * multiplier
        table[:, span] = np.bincount(cells * width + codes, own, size * width).reshape(size, width)
    return table


@kernel
def fetch_ahead(table: Any, places: Any, i: int) -> None:
    """Start loading the row of `table` that the loop will need a little after row `i`."""
    start = table.ctypes.data + places[min(i + _AHEAD, len(places) - 1)] * table.strides[0]
    prefetch(start)
    prefetch(start + table.strides[0] // 2)
    prefetch(start + table.strides[0] - 8)


@kernel
def _add_rows(places: Any, rows: Any, sign: float, table: Any) -> None:
    for i in range(len(places)):
        fetch_ahead(table, places, i)
        for j in range(table.shape[1]):
            table[np.uintp(places[i]), j] += sign * rows[j, i]
