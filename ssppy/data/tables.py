"""Tables in memory: pandas, polars and Arrow."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ssppy.data.chunk import Chunk
from ssppy.data.columns import Coded, Column, code_type, from_arrow
from ssppy.data.interleaved import contiguous
from ssppy.data.source import Loader, Source
from ssppy.data.threads import chunk_rows
from ssppy.errors import DataError

Reader = Callable[[int, int], Column]


class Table(Source):
    """Hands out views of a table's own arrays. Text is coded once per call, not once per pass."""

    def __init__(self, table: Any, names: Sequence[Any]) -> None:
        self.table = table
        self.columns = [str(name) for name in names]
        self.known_rows = len(table)
        self._readers: dict[str, Reader] = {}
        self._coded: dict[tuple[str, int, int], Coded] = {}

    def count_rows(self) -> int:
        return len(self.table)

    def _reader(self, name: str, position: int) -> Reader:
        raise NotImplementedError

    @contextmanager
    def reading(self, columns: Sequence[str]) -> Iterator[None]:
        try:
            yield
        finally:
            self._readers, self._coded = {}, {}

    def _readers_of(self, columns: Sequence[str]) -> dict[str, Reader]:
        readers = self._readers
        if unread := [name for name in columns if name not in readers]:
            uses, position = Counter(self.columns), {name: j for j, name in enumerate(self.columns)}
            for name in unread:
                if uses[name] > 1:
                    raise DataError(f"The data has {uses[name]} columns named {name!r}. Rename all but one.")
                readers[name] = self._reader(name, position[name])
        return {name: readers[name] for name in columns}

    def loaders(self, columns: Sequence[str]) -> Iterator[Loader]:
        readers, n, step = self._readers_of(columns), self.count_rows(), chunk_rows(len(columns))
        for start in range(0, max(n, 1), step):
            yield partial(self._load, readers, start, min(start + step, n))

    def head(self, columns: Sequence[str]) -> Chunk:
        return self._load(self._readers_of(columns), 0, min(self.count_rows(), 256))

    def _load(self, readers: dict[str, Reader], start: int, stop: int) -> Chunk:
        columns: dict[str, Column] = {}
        for name, read in readers.items():
            key = name, start, stop
            column = columns[name] = self._coded[key] if key in self._coded else read(start, stop)
            if isinstance(column, Coded) and len(column.levels) < len(column) // 8:
                self._coded[key] = column
        return Chunk(contiguous(columns), range(start, stop))


class PandasTable(Table):
    def __init__(self, frame: pd.DataFrame) -> None:
        # Under copy-on-write this shields refine() from later edits, at no cost.
        super().__init__(frame.copy(deep=False), frame.columns)

    def _reader(self, name: str, position: int) -> Reader:
        return series_reader(name, self.table.iloc[:, position])

    def labels(self, n_rows: int) -> pd.Index:
        return self.table.index

    def to_frame(self, picked: Chunk) -> pd.DataFrame:
        return self.table.take(picked.positions())


class ArrowTable(Table):
    def __init__(self, table: pa.Table) -> None:
        super().__init__(table, table.column_names)

    def _reader(self, name: str, position: int) -> Reader:
        return _arrow_reader(name, self.table.column(position))

    def to_frame(self, picked: Chunk) -> pd.DataFrame:
        # Table.take would first join each column's pieces into one.
        rows, start = picked.positions(), 0
        order, pieces = np.argsort(rows, kind="stable"), []
        ascending = rows[order]
        for batch in self.table.to_batches():
            low, high = np.searchsorted(ascending, [start, start + len(batch)])
            if high > low:
                pieces.append(_take(batch, ascending[low:high] - start))
            start += len(batch)
        frame = pa.Table.from_batches(pieces, None if pieces else self.table.schema).to_pandas(ignore_metadata=True)
        return frame.take(np.argsort(order)).set_axis(rows)


class PolarsTable(Table):
    def __init__(self, frame: Any) -> None:
        super().__init__(frame.clone(), frame.columns)

    def _reader(self, name: str, position: int) -> Reader:
        series = self.table.to_series(position)
        if series.dtype.is_numeric():
            series = (
                series.cast(float) if str(series.dtype).endswith("Int128") else series
            )  # Arrow has no such integers
            return _arrow_reader(name, pa.chunked_array([part.to_arrow() for part in series.get_chunks()]))
        # An Enum declares its levels, but not that they are ranked; a Categorical declares nothing.
        kind = {"Enum": "factor", "Categorical": "sorted"}.get(str(series.dtype.base_type()), "text")

        def read(start: int, stop: int) -> Column:
            column = from_arrow(name, series.slice(start, stop - start).to_arrow())
            if isinstance(column, Coded) and column.kind != "logical":
                return replace(column, kind=kind)  # type: ignore[arg-type]
            return column

        return read

    def to_frame(self, picked: Chunk) -> pd.DataFrame:
        rows = picked.positions()
        too_long = {name: float for name, dtype in self.table.schema.items() if str(dtype).endswith("Int128")}
        return self.table[rows].cast(too_long).to_pandas().set_axis(rows)


def _take(batch: pa.RecordBatch, rows: np.ndarray) -> pa.RecordBatch:
    def take(column: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(column.type):  # pandas takes neither polars' unsigned codes nor its string views
            levels, codes = pa.array(column.dictionary.to_pylist()), column.indices.take(rows).cast(pa.int32())
            levels = levels if len(levels) else pa.array([], pa.string())
            return pa.DictionaryArray.from_arrays(codes, levels, ordered=column.type.ordered)
        try:
            return column.take(rows)
        except pa.ArrowNotImplementedError:  # string_view, which is what polars exports
            return pa.array([column[row].as_py() for row in rows.tolist()], column.type)

    return pa.RecordBatch.from_arrays(list(map(take, batch.columns)), names=batch.schema.names)


def _slices(column: Column) -> Reader:
    return lambda start, stop: column[start:stop]


def _arrow_reader(name: str, values: Any) -> Reader:
    whole = isinstance(values, pa.Array) or values.num_chunks == 1
    if whole and not values.null_count and pa.types.is_floating(values.type):
        return _slices(from_arrow(name, values))
    return lambda start, stop: from_arrow(name, values.slice(start, stop - start))


def series_reader(name: str, series: pd.Series) -> Reader:
    """A function from a range of rows to those rows of a pandas column."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return _slices(series.to_numpy())
    if isinstance(dtype, pd.CategoricalDtype):
        levels = tuple(str(level) if isinstance(level, pd.Interval) else level for level in dtype.categories)
        return _slices(Coded(series.array.codes, levels, "ordered" if dtype.ordered else "factor"))
    if isinstance(dtype, pd.SparseDtype):
        return lambda start, stop: np.asarray(series.array[start:stop])
    if pd.api.types.is_object_dtype(dtype) or getattr(dtype, "storage", None) == "python":
        values = np.asarray(series.array)
        if isinstance(next((value for value in values if not np.all(pd.isna(value))), ""), str):
            return lambda start, stop: _code_objects(name, values[start:stop])
        return _arrow_reader(name, _to_arrow(name, series))
    if isinstance(series.array, pd.arrays.ArrowExtensionArray):
        return _arrow_reader(name, _to_arrow(name, series))
    return lambda start, stop: from_arrow(name, _to_arrow(name, series.iloc[start:stop]))


def _to_arrow(name: str, series: pd.Series) -> Any:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(f"Column {name!r} does not hold one type that a model can use: {error}") from None


def _code_objects(name: str, values: np.ndarray) -> Coded:
    codes, levels = pd.factorize(values)
    for level in levels:
        if not isinstance(level, str):
            raise DataError(f"Column {name!r} mixes text with other values, such as {level!r}.")
    return Coded(codes.astype(code_type(len(levels))), tuple(levels))
