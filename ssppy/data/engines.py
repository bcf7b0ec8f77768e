"""Streams from polars, DuckDB, Arrow's stream interface and iterators of tables."""

import re
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import pyarrow as pa

from ssppy.data.columnar import columns_of
from ssppy.data.stores import without_credentials
from ssppy.data.stream import Stream
from ssppy.data.tables import ArrowTable, PolarsTable, Table
from ssppy.data.threads import chunk_rows
from ssppy.errors import DataError

# Iterators that a failed call left partly read. Most cannot be referred to weakly.
_partly_read: deque[Any] = deque(maxlen=16)


@contextmanager
def _engine_errors(name: str) -> Iterator[None]:
    try:
        yield
        return
    except Exception as error:  # the engines' errors have no common base
        cause = without_credentials(f"{type(error).__name__}: {error}")
    raise DataError(f"{name} cannot be read. {cause}") from None


def from_lazy_frame(frame: Any) -> Stream:
    name = "The LazyFrame"
    polars = sys.modules["polars"]
    # Before this release, a query that fails in mid-stream looks as if it had ended.
    if tuple(map(int, re.findall(r"\d+", polars.__version__))) < (1, 37, 1):
        raise DataError("Reading a LazyFrame needs polars 1.37.1 or later. Upgrade it, or call .collect() first.")
    with _engine_errors(name):
        names = frame.collect_schema().names()

    def tables(columns: list[str]) -> Iterator[Table]:
        # By position, since polars takes some names for patterns.
        chosen = polars.nth(list(map(names.index, columns)) or [0])
        with _engine_errors(name):
            yield from map(PolarsTable, frame.select(chosen).collect_batches(chunk_size=chunk_rows(len(columns))))

    return Stream(name, names, tables)


def from_duckdb(relation: Any) -> Stream:
    name = "The DuckDB query"
    with _engine_errors(name):
        names = relation.columns

    def tables(columns: list[str]) -> Iterator[Table]:
        with _engine_errors(name):
            # By position, so that no name becomes SQL.
            chosen = relation.project(", ".join(f"#{names.index(column) + 1}" for column in columns) or "true")
            read = getattr(chosen, "to_arrow_reader", None) or chosen.fetch_arrow_reader
            for batch in read(chunk_rows(len(columns))):
                yield ArrowTable(pa.table(batch).rename_columns(columns or [""]))

    return Stream(name, names, tables)


def from_arrow_stream(data: Any) -> Stream:
    name = f"The {type(data).__name__}"
    _refuse_partly_read(name, data)
    with _engine_errors(name):
        reader = pa.RecordBatchReader.from_stream(data)

    def tables() -> Iterator[Table]:
        if isinstance(data, Iterator) or hasattr(data, "read_next_batch"):
            _partly_read.append(data)
        with _engine_errors(name):
            yield from (ArrowTable(pa.table(batch)) for batch in reader)

    return Stream(name, columns_of(reader.schema), _once(name, data, tables()))


def from_iterator(data: Iterator[Any], as_table: Callable[[Any], Table]) -> Stream:
    name = "The iterator"
    _refuse_partly_read(name, data)
    tables = map(as_table, data)
    if (first := next(tables, None)) is None:
        raise DataError(f"{name} gave no rows. An iterator can be read only once, so make a new one.")
    _partly_read.append(data)
    return Stream(name, first.columns, _once(name, data, chain(iter([first]), tables)))


def _refuse_partly_read(name: str, data: Any) -> None:
    if any(data is earlier for earlier in _partly_read):
        raise DataError(f"{name} was partly read by an earlier call, so rows would be missing. Make a new one.")


def _once(name: str, data: Any, tables: Iterator[Table]) -> Callable[[list[str]], Iterator[Table]]:
    unread = [tables]

    def read(columns: list[str]) -> Iterator[Table]:
        if not unread:
            raise DataError(
                f"{name} can be read only once, and that reading failed or did not keep all of {columns}. "
                "Pass a new one as data=."
            )
        yield from unread.pop()
        for position, earlier in enumerate(list(_partly_read)):
            if earlier is data:
                del _partly_read[position]

    return read
