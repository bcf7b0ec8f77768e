"""Parquet files, and sets of them partitioned into key=value folders."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from ssppy.data.arrow_columns import from_arrow
from ssppy.data.batches import batch_loaders, batch_of
from ssppy.data.columns import Column, LevelKind, as_coded
from ssppy.data.files import File, FileSource, check_distinct
from ssppy.data.source import Loader
from ssppy.data.text.cells import typed_labels
from ssppy.data.threads import chunk_rows, thread_count
from ssppy.errors import DataError

_MISSING_KEY = "__HIVE_DEFAULT_PARTITION__"
# Without a buffer, Arrow reads a whole row group of each column at once.
_BUFFER_BYTES = 1 << 16


def is_parquet(file: File) -> bool:
    with file.guarded(), open(file.path, "rb") as stream:
        return stream.read(4) == b"PAR1" or file.path.lower().endswith((".parquet", ".parq", ".pq"))


class ParquetFiles(FileSource):
    def __init__(self, files: Sequence[File]) -> None:
        names, rows = [], 0
        # For each column, the first file that stores it in each type.
        self._types: dict[str, dict[pa.DataType, File]] = {}
        self._kinds: dict[str, LevelKind] = {}
        for file in files:
            with _opened(file) as parquet:
                schema = parquet.schema_arrow
                rows += parquet.metadata.num_rows
            pandas = schema.pandas_metadata or {}
            stored = [name for name in schema.names if name not in pandas.get("index_columns", ())]
            names.append(stored + [key for key in _keys(file) if key not in stored])
            for field in schema:
                self._types.setdefault(field.name, {}).setdefault(field.type, file)
            self._kinds |= _declared_kinds(schema, pandas)
        super().__init__(files, names)
        if not rows:
            raise DataError(f"{files[0]} has no rows.")
        self.known_rows = rows

    def count_rows(self) -> int:
        return self.known_rows or 0

    def loaders(self, columns: Sequence[str]) -> Iterator[Loader]:
        step = chunk_rows(len(columns))
        yield from batch_loaders(self._batches(columns, step), step, self._convert)

    def _batches(self, columns: Sequence[str], step: int) -> Iterator[pa.RecordBatch]:
        types = {name: self._common_type(name) for name in columns if name in self._types}
        text = [name for name in types if self._kinds.get(name) == "text"]
        keys = {name: self._key_values(name) for name in columns if name not in types}
        for position, file in enumerate(self.files):
            for batch in _read(file, list(types), text, step):
                arrays = {name: pa.repeat(values[position], len(batch)) for name, values in keys.items()}
                for name, common in types.items():
                    values = batch.column(name)
                    arrays[name] = pa.nulls(len(batch), common) if values.type == pa.null() else values
                yield batch_of({name: arrays[name] for name in columns}, len(batch))

    def _common_type(self, name: str) -> pa.DataType:
        """A file in which a column has no value stores no type for it."""
        typed = [(stored, file) for stored, file in self._types[name].items() if stored != pa.null()]
        first, first_file = typed[0] if typed else (pa.null(), None)
        for stored, file in typed:
            if _family(stored) != _family(first):
                raise DataError(f"Column {name!r} holds {first} in {first_file}, but {stored} in {file}.")
        return first

    def _key_values(self, name: str) -> pa.Array:
        labels = [_keys(file)[name] for file in self.files]
        return typed_labels([None if label == _MISSING_KEY else label for label in labels])

    def _convert(self, name: str, values: pa.Array) -> Column:
        column, kind = from_arrow(name, values), self._kinds.get(name)
        if kind is None or _family(values.type) == "logical":
            return column
        return replace(as_coded(column), kind=kind)


@contextmanager
def _opened(file: File, **options: Any) -> Iterator[pq.ParquetFile]:
    with file.guarded(), pa.OSFile(file.path) as stream:
        yield pq.ParquetFile(
            stream, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True, **options
        )


def _read(file: File, columns: list[str], text: list[str], step: int) -> Iterator[pa.RecordBatch]:
    with _opened(file, read_dictionary=text) as parquet:
        check_distinct(file, parquet.schema_arrow.names, columns)
        unread = parquet.metadata.num_rows
        if not columns:
            yield batch_of({}, unread)
        elif unread:
            for batch in parquet.iter_batches(step, columns=columns, use_threads=thread_count() > 1):
                unread -= len(batch)
                yield batch
            if unread:
                raise DataError(f"{file} is corrupt: it does not hold the number of rows that it declares.")


def _keys(file: File) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in file.folders)
    return {unquote(key): unquote(value) for key, equals, value in pairs if equals}


def _family(stored: pa.DataType) -> str:
    """Types of one family become the same kind of column, in the same unit."""
    types = pa.types
    if types.is_dictionary(stored):
        return _family(stored.value_type)
    if types.is_integer(stored) or types.is_floating(stored) or types.is_decimal(stored):
        return "number"
    if types.is_string(stored) or types.is_large_string(stored) or types.is_string_view(stored):
        return "text"
    if types.is_date(stored) or types.is_time(stored):
        return str(stored)[:4]
    return "logical" if types.is_boolean(stored) else str(stored).partition("[")[0]


def _declared_kinds(schema: pa.Schema, pandas: dict[str, Any]) -> dict[str, LevelKind]:
    """The kinds that the table had in memory, where the type that is read does not tell."""
    # Parquet gives a categorical of numbers back as plain numbers, without its order.
    categorical = {c.get("field_name") for c in pandas.get("columns", ()) if c["pandas_type"] == "categorical"}
    kinds: dict[str, LevelKind] = {}
    for field in schema:
        notes = b" ".join(field.metadata or ())
        if b"_PL_ENUM" in notes:
            kinds[field.name] = "factor"
        elif b"_PL_CATEGORICAL" in notes:
            kinds[field.name] = "sorted"
        elif not pa.types.is_dictionary(field.type):
            if field.name in categorical:
                kinds[field.name] = "sorted"
            elif _family(field.type) == "text":
                kinds[field.name] = "text"
    return kinds
