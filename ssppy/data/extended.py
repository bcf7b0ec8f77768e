"""A source with the caller's own vectors beside its columns: weights, a mask, a variable in scope."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from ssppy.data.chunk import Chunk
from ssppy.data.columns import Column
from ssppy.data.source import Source
from ssppy.data.tables import PandasTable, series_reader
from ssppy.errors import DataError

T = TypeVar("T")


class Extended(Source):
    def __init__(self, source: Source) -> None:
        self.source, self.columns, self.known_rows = source, source.columns, source.known_rows
        self.vectors: dict[str, Column] = {}

    def as_record(self) -> Source | None:
        return None if self.vectors else self.source.as_record()

    def attach(self, name: str, values: Any) -> str:
        if np.ndim(values) != 1 or len(values) != self.count_rows():
            raise DataError(f"{name} has shape {np.shape(values)}, but the data has {self.count_rows():,} rows.")
        is_labelled = isinstance(values, pd.Series) and isinstance(self.source, PandasTable)
        if is_labelled and not values.index.equals(self.source.table.index):  # type: ignore[attr-defined]
            raise DataError(f"{name} has another index than the data. To match by position, add .to_numpy().")
        series = values if isinstance(values, pd.Series) else pd.Series(np.asarray(values), copy=False)
        self.vectors[name] = series_reader(name, series)(0, len(series))
        return name

    def count_rows(self) -> int:
        if self.known_rows is None:
            self.known_rows = self.source.count_rows()
        return self.known_rows

    def _split(self, columns: Sequence[str]) -> tuple[list[str], dict[str, Column]]:
        own = [name for name in columns if name not in self.vectors]
        return own, {name: self.vectors[name] for name in columns if name in self.vectors}

    @contextmanager
    def reading(self, columns: Sequence[str]) -> Iterator[None]:
        with self.source.reading(self._split(columns)[0]):
            yield

    def head(self, columns: Sequence[str]) -> Chunk:
        own, vectors = self._split(columns)
        return _with_vectors(vectors, lambda chunk: chunk, self.source.head(own))

    def with_vectors(self, chunk: Chunk) -> Chunk:
        return _with_vectors(self.vectors, lambda extended: extended, chunk)

    def fold(
        self,
        columns: Sequence[str],
        work: Callable[[Chunk], T],
        merge: Callable[[T, T], T],
        label: str = "Reading",
        progress: bool | None = None,
    ) -> T:
        own, vectors = self._split(columns)
        return self.source.fold(own, partial(_with_vectors, vectors, work), merge, label, progress)

    def labels(self, n_rows: int) -> pd.Index:
        return self.source.labels(n_rows)

    def to_frame(self, picked: Chunk) -> pd.DataFrame:
        return self.source.to_frame(picked)


def _with_vectors(vectors: dict[str, Column], work: Callable[[Chunk], T], chunk: Chunk) -> T:
    rows = slice(chunk.rows.start, chunk.rows.stop) if isinstance(chunk.rows, range) else chunk.rows
    return work(Chunk(chunk.columns | {name: vector[rows] for name, vector in vectors.items()}, chunk.rows))
