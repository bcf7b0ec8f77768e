"""Readers of one column of a table in memory, a range of rows at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ssppy.data.arrow_columns import clock_of, from_arrow
from ssppy.data.columns import Clock, Coded, Column, code_type, normalised
from ssppy.errors import DataError


class Reader(NamedTuple):
    read: Callable[[int, int], Column]
    clock: Clock | None = None

    def __call__(self, start: int, stop: int) -> Column:
        return self.read(start, stop)


def _slices(column: Column) -> Reader:
    return Reader(lambda start, stop: column[start:stop])


def arrow_reader(name: str, values: pa.Array | pa.ChunkedArray) -> Reader:
    whole = isinstance(values, pa.Array) or values.num_chunks == 1
    if whole and not values.null_count and pa.types.is_floating(values.type):
        return _slices(from_arrow(name, values))
    return Reader(lambda start, stop: from_arrow(name, values.slice(start, stop - start)), clock_of(values.type))


def as_series(values: Any) -> pd.Series:
    """A vector of any library. It keeps its levels, its time zone and its mask."""
    if isinstance(values, pd.Series):
        return values
    if hasattr(values, "to_pandas"):  # polars and Arrow
        if str(getattr(values, "dtype", "")).startswith("Enum"):  # it declares levels, but not that they are ranked
            return values.to_pandas().cat.as_unordered()
        if str(getattr(values, "dtype", "")).startswith("Categorical"):  # it declares nothing
            return values.cast(str).to_pandas()
        return values.to_pandas()
    if np.ma.is_masked(values):
        return pd.Series(values.data, dtype="boolean" if values.dtype == bool else None).mask(values.mask)
    is_typed = isinstance(values, list | tuple | pd.Index | pd.api.extensions.ExtensionArray)
    return pd.Series(values if is_typed else np.asarray(values), copy=False)


def series_reader(name: str, series: pd.Series) -> Reader:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and not dtype.isnative:
        return _converting(name, series, lambda part: part.astype(dtype.newbyteorder("=")))
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        if dtype.kind == "f" and dtype.itemsize not in (4, 8):  # pandas cannot factorize these
            return _converting(name, series, lambda part: part.astype(float))
        return _slices(series.to_numpy())
    if isinstance(dtype, pd.CategoricalDtype):
        levels = normalised([str(level) if isinstance(level, pd.Interval) else level for level in dtype.categories])
        return _slices(Coded(series.array.codes, levels, "ordered" if dtype.ordered else "factor").distinct())
    if isinstance(dtype, pd.SparseDtype):
        return _converting(name, series, lambda part: part)
    if pd.api.types.is_object_dtype(dtype) or getattr(dtype, "storage", None) == "python":
        values = np.asarray(series.array)
        if isinstance(next((value for value in values if not np.all(pd.isna(value))), ""), str):
            return Reader(lambda start, stop: _code_objects(name, values[start:stop]))
        return arrow_reader(name, _to_arrow(name, series))
    if isinstance(series.array, pd.arrays.ArrowExtensionArray):
        return arrow_reader(name, _to_arrow(name, series))
    clock = clock_of(_to_arrow(name, series.iloc[:0]).type)
    return Reader(lambda start, stop: from_arrow(name, _to_arrow(name, series.iloc[start:stop])), clock)


def _converting(name: str, series: pd.Series, convert: Callable[[np.ndarray], np.ndarray]) -> Reader:
    """A reader that first makes each range of rows a plain NumPy array."""

    def reader_of(start: int, stop: int) -> Reader:
        return series_reader(name, pd.Series(convert(np.asarray(series.array[start:stop])), copy=False))

    return Reader(lambda start, stop: reader_of(start, stop)(0, stop - start), reader_of(0, 0).clock)


def _to_arrow(name: str, series: pd.Series) -> Any:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise DataError(f"Column {name!r} does not hold one type that a model can use: {error}") from None


def _code_objects(name: str, values: np.ndarray) -> Coded:
    try:
        codes, levels = pd.factorize(values)
    except TypeError as error:
        raise DataError(f"Column {name!r} mixes text with other values: {error}.") from None
    for level in levels:
        if not isinstance(level, str):
            raise DataError(f"Column {name!r} mixes text with other values, such as {level!r}.")
    return Coded(codes.astype(code_type(len(levels))), normalised(levels)).distinct()
