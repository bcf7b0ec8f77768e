"""Several factors as one, whose cells are the combinations of their levels, so that a row is looked up once."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssppy.formula.level_counts import cell_codes

_ROWS_PER_CELL = 8  # with fewer, summing the table costs more than the look-ups that it saves


class Crossed(NamedTuple):
    codes: np.ndarray
    sizes: tuple[int, ...]

    @classmethod
    def of(cls, codes: Sequence[np.ndarray], sizes: Sequence[int]) -> "Crossed | None":
        if len(codes) < 2 or math.prod(sizes) * _ROWS_PER_CELL > len(codes[0]):
            return None
        return cls(cell_codes(codes, sizes), tuple(sizes))

    @property
    def size(self) -> int:
        return math.prod(self.sizes)

    def table(self, tables: Sequence[np.ndarray]) -> np.ndarray:
        """Each cell's sum of its levels' values, from a table for each factor."""
        return functools.reduce(np.add.outer, tables).ravel()

    def margin(self, by_cell: np.ndarray, *factors: int) -> np.ndarray:
        """Sums by the levels of `factors`, from an array whose first axis is the cells."""
        table = by_cell.reshape(self.sizes + by_cell.shape[1:])
        return np.einsum(table, list(range(table.ndim)), [*factors, *range(len(self.sizes), table.ndim)])
