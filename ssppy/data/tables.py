"""Tables in memory: pandas, polars and Arrow."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ssppy.data.arrow_columns import clock_of, from_arrow, unusable
from ssppy.data.chunk import Chunk
from ssppy.data.columns import Coded, Column
from ssppy.data.edits import ALWAYS_SUMMED_CELLS, OVERWRITABLE, EditCheck, bit_sum
from ssppy.data.interleaved import contiguous
from ssppy.data.readers import Reader, arrow_reader, as_series, series_reader
from ssppy.data.source import HEAD_ROWS, Loader, Source, T
from ssppy.data.table_rows import arrow_rows, as_frame, pandas_rows, polars_values
from ssppy.data.threads import chunk_rows
from ssppy.errors import DataError

_COPIES_ON_WRITE = not pd.__version__.startswith("2.")


class Table(Source):
    """Hands out views of a table's own arrays. Text is coded once per call, not once per pass."""

    def __init__(self, table: Any, names: Sequence[Any]) -> None:
        self.table = table
        self.columns = [str(name) for name in names]
        self.known_rows = len(table)
        self._readers: dict[str, Reader] = {}
        self._coded: dict[tuple[str, int, int], Coded] = {}
        self._edits = EditCheck()

    def count_rows(self) -> int:
        return len(self.table)

    def _reader(self, name: str, position: int) -> Reader:
        raise NotImplementedError

    def _storage(self, position: int) -> Any:
        """A column's own array, for `EditCheck`. None if nothing can edit it."""
        raise NotImplementedError

    @contextmanager
    def reading(self, columns: Sequence[str]) -> Iterator[None]:
        position = {name: j for j, name in enumerate(self.columns)}
        self._edits.check({name: self._storage(position[name]) for name in columns}, len(self.table))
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
        return self._load(self._readers_of(columns), 0, min(self.count_rows(), HEAD_ROWS))

    def _load(self, readers: dict[str, Reader], start: int, stop: int) -> Chunk:
        columns: dict[str, Column] = {}
        for name, read in readers.items():
            key = name, start, stop
            column = columns[name] = self._coded[key] if key in self._coded else read(start, stop)
            if isinstance(column, Coded) and len(column.levels) < len(column) // 8:
                self._coded[key] = column
        clocks = {name: read.clock for name, read in readers.items() if read.clock}
        return Chunk(contiguous(columns), range(start, stop), clocks)


class PandasTable(Table):
    """`is_shared` says that the frame is a view of the user's NumPy arrays."""

    def __init__(self, frame: pd.DataFrame, is_shared: bool = False) -> None:
        # Under copy-on-write this shields refine() from later edits, at no cost.
        super().__init__(frame.copy(deep=False), frame.columns)
        self._views: dict[int, pd.Series] = {}  # pandas is slow to make one
        self._is_editable = is_shared or not _COPIES_ON_WRITE
        self._summed: set[str] = set()  # in the current call

    @contextmanager
    def reading(self, columns: Sequence[str]) -> Iterator[None]:
        self._summed = set()
        with super().reading(columns):
            yield

    def fold(
        self,
        columns: Sequence[str],
        work: Callable[[Chunk], T],
        merge: Callable[[T, T], T],
        label: str = "Reading",
        progress: bool | None = None,
    ) -> T:
        """If the user's edits reach the table, a call's first pass over a column also sums all its cells."""
        is_sampled = self._is_editable and len(self.table) * len(self.columns) > ALWAYS_SUMMED_CELLS
        position = {name: j for j, name in enumerate(self.columns)} if is_sampled else {}
        stored = {name: self._storage(position[name]) for name in set(columns) - self._summed if name in position}
        stored = {name: values for name, values in stored.items() if isinstance(values, OVERWRITABLE)}
        totals, lock = Counter[str](), threading.Lock()

        def summing(chunk: Chunk) -> T:
            result = work(chunk)
            sums = {name: bit_sum(_cells(values, chunk, name)) for name, values in stored.items()}
            with lock:
                totals.update(sums)
            return result

        total = super().fold(columns, summing if stored else work, merge, label, progress)
        self._edits.check_totals(totals)
        self._summed.update(stored)
        return total

    def _reader(self, name: str, position: int) -> Reader:
        return series_reader(name, self._series(position))

    def _series(self, position: int) -> pd.Series:
        if position not in self._views:  # by label is several times quicker, where that is unique
            table, labels = self.table, self.table.columns
            is_plain = labels.is_unique and labels.nlevels == 1 and isinstance(labels[position], str)
            self._views[position] = table[labels[position]] if is_plain else table.iloc[:, position]
        return self._views[position]

    def _storage(self, position: int) -> Any:
        series = self._series(position)
        return series.values if isinstance(series.dtype, np.dtype) and series.dtype.kind not in "Mm" else series.array

    def labels(self, n_rows: int) -> pd.Index:
        return self.table.index

    def to_frame(self, picked: Chunk) -> pd.DataFrame:
        return pandas_rows(self.table, picked.positions())


def _cells(stored: Any, chunk: Chunk, name: str) -> Any:
    """The chunk's rows of a column, as stored. The chunk has plain numbers at hand, and contiguous."""
    if isinstance(stored, np.ndarray) and stored.dtype.kind in "biuf":
        return chunk.columns[name]
    assert isinstance(chunk.rows, range)
    return stored[chunk.rows.start : chunk.rows.stop]


class DictTable(PandasTable):
    """A dict of columns. An entry of another shape than the rest is an error only where it is used."""

    def __init__(self, data: Mapping[Any, Any]) -> None:
        shapes = {key: _shape(values) for key, values in data.items()}
        cells = Counter[int]()
        for shape in shapes.values():
            if len(shape) == 1:
                cells[shape[0]] += shape[0]
        n = max(cells, key=cells.__getitem__, default=1)
        # pandas repeats a single value, and aligns Series by their labels.
        is_aligned = all(isinstance(data[key], pd.Series | Mapping) for key, shape in shapes.items() if shape)
        fitting = {key: data[key] for key, shape in shapes.items() if is_aligned or shape in ((), (n,))}
        columns = {key: as_series(v).array if hasattr(v, "to_pandas") else v for key, v in fitting.items()}
        try:
            super().__init__(pd.DataFrame(columns if cells else [columns], copy=False), is_shared=True)
        except (ValueError, TypeError) as error:
            raise DataError(f"data is a dict, but not of columns of one length: {error}") from None
        self._misfits = {str(key): shapes[key] for key in data if key not in fitting}
        self.columns += self._misfits

    def _series(self, position: int) -> pd.Series:
        if (name := self.columns[position]) in self._misfits:
            raise DataError(
                f"data is a dict, but not of columns of one length: {name!r} has shape {self._misfits[name]}, "
                f"and the others have {len(self.table):,} rows."
            )
        return super()._series(position)


def _shape(values: Any) -> tuple[int, ...]:
    if isinstance(values, str | bytes) or not isinstance(values, Sized):
        return ()
    return getattr(values, "shape", None) or (() if isinstance(values, np.ndarray) else (len(values),))


class ArrowTable(Table):
    def __init__(self, table: pa.Table) -> None:
        super().__init__(table, table.column_names)

    def _reader(self, name: str, position: int) -> Reader:
        return arrow_reader(name, self.table.column(position))

    def _storage(self, position: int) -> Any:
        return self.table.column(position)

    def to_frame(self, picked: Chunk) -> pd.DataFrame:
        rows = picked.positions()
        return as_frame([arrow_rows(column, rows) for column in self.table.columns], self.columns, rows)


class PolarsTable(Table):
    def __init__(self, frame: Any) -> None:
        super().__init__(frame.clone(), frame.columns)

    def _reader(self, name: str, position: int) -> Reader:
        series = self.table.to_series(position)
        if series.dtype.is_numeric():
            series = series.cast(float) if _is_int128(series.dtype) else series
            return arrow_reader(name, pa.chunked_array([part.to_arrow() for part in series.get_chunks()]))
        if str(series.dtype) == "Object" or series.dtype.is_nested():
            raise unusable(name, series.dtype)
        # An Enum declares its levels, but not that they are ranked; a Categorical declares nothing.
        kind = {"Enum": "factor", "Categorical": "sorted"}.get(str(series.dtype.base_type()), "text")

        def read(start: int, stop: int) -> Column:
            column = from_arrow(name, series.slice(start, stop - start).to_arrow())
            if isinstance(column, Coded) and column.kind != "logical":
                return replace(column, kind=kind)  # type: ignore[arg-type]
            return column

        return Reader(read, clock_of(series.clear().to_arrow().type) if series.dtype.is_temporal() else None)

    def _storage(self, position: int) -> Any:
        series = self.table.to_series(position)  # polars copies on write, but may share NumPy's numbers
        is_shared = series.dtype.is_numeric() and series.n_chunks() == 1 and not _is_int128(series.dtype)
        return series.to_arrow() if is_shared else None

    def to_frame(self, picked: Chunk) -> pd.DataFrame:
        rows = picked.positions()
        taken = (series.cast(float) if _is_int128(series.dtype) else series for series in self.table[rows])
        return as_frame(list(map(polars_values, taken)), self.columns, rows)


def _is_int128(dtype: Any) -> bool:
    """Arrow has no such integers."""
    return str(dtype).endswith("Int128")
