"""Notices a table in memory that is edited between a fit and a later pass, such as refine()'s.

pandas 3 copies on write, but pandas 2 does not, and every kind of table can share its numbers with a NumPy array.
"""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ssppy.errors import DataError

_SAMPLED_ROWS = 1024
_SUMMED_CELLS = 1 << 20  # about a quarter of a millisecond's worth
_STRIDE_COST = 4  # of a cell that must be copied to be summed
ALWAYS_SUMMED_CELLS = _SUMMED_CELLS // _STRIDE_COST
_MASKED = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)
# The arrays whose cells an edit overwrites. One that Arrow backs is replaced instead.
OVERWRITABLE = (
    np.ndarray,
    pd.arrays.NumpyExtensionArray,
    pd.Categorical,
    pd.arrays.DatetimeArray,
    pd.arrays.TimedeltaArray,
    *_MASKED,
)


class EditCheck:
    """Keeps a checksum of each column: of evenly spaced rows, and in a small table of every cell too."""

    def __init__(self) -> None:
        self._first: dict[str, tuple[int, list[int]]] = {}  # the cells allowed to a column, and its checksum
        self._first_totals: dict[str, int] = {}
        self._first_arrow: dict[str, pa.ChunkedArray] = {}

    def check(self, columns: Mapping[str, Any], n_rows: int) -> None:
        for name, values in columns.items():
            if isinstance(values, pd.arrays.ArrowExtensionArray):
                values = values.__arrow_array__()  # pandas edits it by putting another in its place
                if (held := self._first_arrow.setdefault(name, values)) is not values and not held.equals(values):
                    raise _edited(name)
            cells, first = self._first.get(name, (_SUMMED_CELLS // len(columns), None))
            checksum = _checksum(values, (n_rows // _SAMPLED_ROWS) | 1, cells if n_rows <= cells else 0)
            if first not in (None, checksum):
                raise _edited(name)
            self._first[name] = cells, checksum

    def check_totals(self, totals: Mapping[str, int]) -> None:
        """`totals` are each column's `bit_sum` over a whole pass."""
        for name, total in totals.items():
            if self._first_totals.setdefault(name, total % 2**64) != total % 2**64:
                raise _edited(name)


def _edited(name: str) -> DataError:
    return DataError(
        f"{name!r} has changed since the fit read it: the data was edited in place. "
        "Fit again, or pass the data as data=."
    )


def bit_sum(values: Any) -> int:
    """The sum of the cells' bits as integers. That of a column is the sum of its parts', modulo 2^64."""
    if isinstance(values, _MASKED):
        values = values.to_numpy(float, na_value=np.nan)
    values = np.ascontiguousarray(_plain(values))
    bits = np.frombuffer(values.tobytes() if values.dtype == object else values, f"u{min(values.itemsize, 8)}")
    return int(bits.sum(dtype=np.uint64))


def _plain(values: Any) -> Any:
    """A categorical's codes, or the ticks of times. Other arrays stay as they are."""
    if isinstance(values, pd.Categorical):
        return values.codes
    return values.view("i8") if isinstance(values, pd.arrays.DatetimeArray | pd.arrays.TimedeltaArray) else values


def _checksum(values: Any, step: int, cells: int) -> list[int]:
    if values is None:
        return []
    if isinstance(values, pa.ChunkedArray):
        chunks = range(0, values.num_chunks, values.num_chunks // 16 + 1)
        return [part for j in chunks for part in _checksum(values.chunk(j), step, cells)]
    if isinstance(values, pa.Array):
        if not pa.types.is_primitive(values.type) or values.type.bit_width not in (8, 16, 32, 64) or not len(values):
            return []  # only plain numbers are shared with NumPy
        width = values.type.bit_width // 8
        values = np.frombuffer(values.buffers()[1], f"u{width}", len(values), values.offset * width)
    values = _plain(values)
    if isinstance(values, _MASKED):
        values, step = values[:: 1 if _STRIDE_COST * len(values) <= cells else step].to_numpy(float, na_value=np.nan), 1
    elif not isinstance(values, np.ndarray | pd.arrays.NumpyExtensionArray):
        return []
    return _of_array(np.asarray(values), step, cells)


def _of_array(values: np.ndarray, step: int, cells: int) -> list[int]:
    """The bytes of an array of objects are their addresses."""
    checksum = [zlib.crc32(values[::step].tobytes())]
    is_quick = values.flags.c_contiguous and values.dtype != object
    if step > 1 and values.itemsize <= 8 and len(values) * (1 if is_quick else _STRIDE_COST) <= cells:
        bits = np.frombuffer(values.view("u1") if is_quick else values.tobytes(), f"u{values.itemsize}")
        checksum.append(int(bits.sum(dtype=bits.dtype)))
    return checksum
