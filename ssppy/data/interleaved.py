"""Columns of a row-major matrix, which is what pandas 2 makes of a NumPy array.

Reading one such column drags all its neighbours through the cache, so they are transposed together, once.
"""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ssppy.compiled import kernel, prefetch
from ssppy.data.columns import Column

_TILE_CELLS = 1024
_LEAST_COLUMNS = 3
_LEAST_ROWS = 4096


def contiguous(columns: dict[str, Column]) -> dict[str, Column]:
    by_matrix: dict[tuple, dict[str, np.ndarray]] = defaultdict(dict)
    for name, column in columns.items():
        if isinstance(column, np.ndarray) and column.strides[0] > column.itemsize and len(column) >= _LEAST_ROWS:
            by_matrix[id(column.base), column.strides[0], column.dtype][name] = column
    for (_, stride, dtype), group in by_matrix.items():
        first = min(group.values(), key=lambda column: column.ctypes.data)
        places = [(column.ctypes.data - first.ctypes.data) / dtype.itemsize for column in group.values()]
        width = int(max(places)) + 1
        side_by_side = width * dtype.itemsize <= stride and all(place.is_integer() for place in places)
        if side_by_side and len(group) >= _LEAST_COLUMNS and width <= 2 * len(group):
            rows = as_strided(first, (len(first), width), (stride, dtype.itemsize), writeable=False)
            transposed = np.empty((width, len(first)), dtype)
            _transpose(rows.view(f"u{dtype.itemsize}"), transposed.view(f"u{dtype.itemsize}"))
            columns = columns | {name: transposed[int(place)] for name, place in zip(group, places)}
    return columns


@kernel
def _transpose(rows: Any, out: Any) -> None:
    """While a tile is copied column by column, the next one is fetched in the order in which it lies."""
    step = max(_TILE_CELLS // len(out), 64)
    tile_bytes = step * rows.strides[0]
    fetched = min(tile_bytes // len(out), 2 * step * rows.itemsize)  # with each column
    for start in range(0, len(rows), step):
        tile = rows[start : start + step]
        for j in range(len(out)):
            for offset in range(j * fetched, (j + 1) * fetched, 64):
                prefetch(np.intp(tile.ctypes.data) + tile_bytes + offset)
            column = out[j, start : start + step]
            for i in range(len(tile)):
                column[i] = tile[i, j]
