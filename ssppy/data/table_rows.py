"""Picked rows of a table in memory, with all its columns. No type of column may fail a fit that does not use it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

_NO_CONVERSION = (pa.ArrowException, ValueError, TypeError, OverflowError, LookupError)


def as_frame(columns: Sequence[Any], names: Any, index: Any) -> pd.DataFrame:
    return pd.DataFrame(dict(enumerate(columns)), index).set_axis(names, axis=1)


def pandas_rows(table: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    with suppress(*_NO_CONVERSION):
        return table.take(rows)
    return as_frame([_array_rows(column.array, rows) for _, column in table.items()], table.columns, table.index[rows])


def _array_rows(values: Any, rows: np.ndarray) -> Any:
    """pandas takes rows from neither big-endian numbers nor some of Arrow's types."""
    if isinstance(values, pd.arrays.ArrowExtensionArray):
        return arrow_rows(values.__arrow_array__(), rows)
    if type(values) is pd.arrays.NumpyExtensionArray:
        taken = np.asarray(values)[rows]
        return taken.astype(taken.dtype.newbyteorder("="))
    return values.take(rows)


def arrow_rows(column: pa.ChunkedArray, rows: np.ndarray) -> Any:
    # ChunkedArray.take would first join all the chunks into one.
    order, start, parts = np.argsort(rows, kind="stable"), 0, []
    ascending = rows[order]
    for chunk in column.chunks:
        low, high = np.searchsorted(ascending, [start, start + len(chunk)])
        if high > low:
            parts.append((chunk, ascending[low:high] - start))
        start += len(chunk)
    try:
        pieces = pa.chunked_array([_take(*part) for part in parts], None if parts else column.type)
        values = pieces.to_pandas().array
    except _NO_CONVERSION:
        values = np.fromiter((_plain(chunk[row]) for chunk, own in parts for row in own.tolist()), object, len(rows))
    return values[np.argsort(order)]


def _take(values: pa.Array, rows: np.ndarray) -> pa.Array:
    if pa.types.is_dictionary(values.type):  # pandas takes neither polars' unsigned codes nor its string views
        levels, codes = pa.array(values.dictionary.to_pylist()), values.indices.take(rows).cast(pa.int32())
        levels = levels if len(levels) else pa.array([], pa.string())
        return pa.DictionaryArray.from_arrays(codes, levels, ordered=values.type.ordered)
    try:
        return values.take(rows)
    except pa.ArrowNotImplementedError:  # string_view, which is what polars exports
        return pa.array([values[row].as_py() for row in rows.tolist()], values.type)


def _plain(value: pa.Scalar) -> Any:
    """Arrow's own scalar stands for what Python cannot hold, such as a date after the year 9999."""
    try:
        return value.as_py()
    except _NO_CONVERSION:
        return value


def polars_values(series: Any) -> Any:
    try:
        return series.to_pandas().array
    except _NO_CONVERSION:
        return np.fromiter(series.to_physical().to_list(), object, len(series))
