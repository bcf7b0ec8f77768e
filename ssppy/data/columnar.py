"""What Parquet and Feather files share: a schema in each file, and key=value folders."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from ssppy.data.arrow_columns import clock_of, from_arrow, is_text_type
from ssppy.data.batches import batch_loaders, batch_of
from ssppy.data.columns import Column, LevelKind, as_coded
from ssppy.data.files import File, FileSource, check_distinct
from ssppy.data.source import Loader
from ssppy.data.text.cells import typed_labels
from ssppy.data.threads import chunk_rows, in_order
from ssppy.data.time_units import have_one_unit
from ssppy.errors import DataError

_MISSING_KEY = "__HIVE_DEFAULT_PARTITION__"


class ColumnarFiles(FileSource):
    """A subclass supplies `_schema_and_rows` and `_read`."""

    def __init__(self, files: Sequence[File]) -> None:
        names, rows = [], 0
        # For each column, the first file that stores it in each type.
        self._types: dict[str, dict[pa.DataType, File]] = {}
        self._kinds: dict[str, LevelKind] = {}
        self._pandas_types: dict[str, str] = {}
        self._repeating: list[tuple[File, list[str]]] = []
        for file, (schema, own_rows) in zip(files, in_order(partial(self._schema_and_rows, file) for file in files)):
            rows += own_rows
            stored = columns_of(schema)
            names.append(stored + [key for key in _keys(file) if key not in stored])
            if len(set(stored)) < len(stored):
                self._repeating.append((file, stored))
            for field in schema:
                self._types.setdefault(field.name, {}).setdefault(field.type, file)
            self._kinds |= declared_kinds(schema)
            self._pandas_types |= _pandas_types(schema)
        super().__init__(files, names)
        if not rows:
            raise DataError(f"{files[0]} has no rows.")
        self.known_rows = rows

    def _schema_and_rows(self, file: File) -> tuple[pa.Schema, int]:
        raise NotImplementedError

    def _read(self, file: File, columns: list[str], step: int) -> Iterator[pa.RecordBatch]:
        raise NotImplementedError

    def count_rows(self) -> int:
        return self.known_rows or 0

    def loaders(self, columns: Sequence[str]) -> Iterator[Loader]:
        step, stored, keys = chunk_rows(len(columns)), self._stored(columns), self._key_values(columns)
        batches = (
            batch
            for position, file in enumerate(self.files)
            for batch in self._completed(self._read(file, list(stored), step), stored, keys, position)
        )
        yield from batch_loaders(batches, step, partial(with_kind, self._kinds))

    @staticmethod
    def _completed(
        batches: Iterable[pa.RecordBatch], stored: dict[str, pa.DataType], keys: dict[str, pa.Array], position: int
    ) -> Iterator[pa.RecordBatch]:
        """The batches of the file at `position`, with its keys, and a type for each column that has none."""
        for batch in batches:
            arrays = {name: pa.repeat(values[position], len(batch)) for name, values in keys.items()}
            for name, common in stored.items():
                values = batch.column(name)
                arrays[name] = pa.nulls(len(batch), common) if values.type == pa.null() else values
            yield batch_of(arrays, len(batch))

    def _stored(self, columns: Sequence[str]) -> dict[str, pa.DataType]:
        for file, names in self._repeating:
            check_distinct(file, names, columns)
        return {name: self._common_type(name) for name in columns if name in self._types}

    def _common_type(self, name: str) -> pa.DataType:
        """A file in which a column has no value stores no type for it."""
        typed = [(stored, file) for stored, file in self._types[name].items() if stored != pa.null()]
        first, first_file = typed[0] if typed else (pa.null(), None)
        for stored, file in typed:
            ours, theirs = clock_of(first), clock_of(stored)
            if not (have_one_unit(ours, theirs) if ours and theirs else _family(stored) == _family(first)):
                raise DataError(f"Column {name!r} holds {first} in {first_file}, but {stored} in {file}.")
        return first

    def _key_values(self, columns: Sequence[str]) -> dict[str, pa.Array]:
        """For each of `columns` that is a key, its value in each file."""
        values = {}
        for name in (name for name in columns if name not in self._types):
            labels = [None if (label := _keys(file)[name]) == _MISSING_KEY else label for file in self.files]
            text, typed = pa.array(labels, pa.string()), typed_labels(labels)
            recorded = self._pandas_types.get(name)
            # pandas does not record the type of a categorical's levels, but it never writes the number 1 as 01.
            is_respelled = recorded == "categorical" and not typed.cast(pa.string()).equals(text)
            values[name] = text if recorded in ("unicode", "string", "object") or is_respelled else typed
        return values


def columns_of(schema: pa.Schema) -> list[str]:
    """An index that pandas stored is not a column."""
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    return [name for name in schema.names if name not in index]


def _pandas_types(schema: pa.Schema) -> dict[str, Any]:
    return {c.get("field_name"): c["pandas_type"] for c in (schema.pandas_metadata or {}).get("columns", ())}


def _keys(file: File) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in file.folders)
    return {unquote(key): unquote(value) for key, equals, value in pairs if equals}


def _family(stored: pa.DataType) -> str:
    """Types of one family become the same kind of column."""
    types = pa.types
    if types.is_dictionary(stored):
        return _family(stored.value_type)
    if types.is_integer(stored) or types.is_floating(stored) or types.is_decimal(stored):
        return "number"
    return "text" if is_text_type(stored) else str(stored)


def declared_kinds(schema: pa.Schema) -> dict[str, LevelKind]:
    """The kinds that the table had in memory, where the type that is read does not tell."""
    # Parquet gives a categorical of numbers back as plain numbers, without its order.
    categorical = [name for name, recorded in _pandas_types(schema).items() if recorded == "categorical"]
    kinds: dict[str, LevelKind] = dict.fromkeys(categorical, "sorted")
    for field in schema:
        notes = b" ".join(field.metadata or ())
        if b"_PL_ENUM" in notes:
            kinds[field.name] = "factor"
        elif b"_PL_CATEGORICAL" in notes:
            kinds[field.name] = "sorted"
        elif pa.types.is_dictionary(field.type) or pa.types.is_boolean(field.type):
            kinds.pop(field.name, None)
        elif is_text_type(field.type):
            kinds.setdefault(field.name, "text")
    return kinds


def with_kind(kinds: dict[str, LevelKind], name: str, values: pa.Array) -> Column:
    column = from_arrow(name, values)
    if name not in kinds or pa.types.is_boolean(values.type):
        return column
    return replace(as_coded(column), kind=kinds[name]) if clock_of(values.type) is None else column
