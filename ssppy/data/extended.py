"""A source with the caller's own vectors beside its columns: weights, a mask, a variable in scope."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ssppy.data.chunk import Chunk
from ssppy.data.columns import Clock, Column
from ssppy.data.edits import EditCheck
from ssppy.data.readers import as_series, series_reader
from ssppy.data.source import Source, T, Wrapper
from ssppy.data.tables import PandasTable
from ssppy.errors import DataError


class Extended(Wrapper):
    def __init__(self, source: Source) -> None:
        self.source = source
        self.vectors: dict[str, Column] = {}
        self._clocks: dict[str, Clock] = {}
        self._edits = EditCheck()

    def as_record(self) -> Source | None:
        return None if self.vectors else self.source.as_record()

    def attach(self, name: str, values: Any) -> str:
        if np.ndim(values) != 1 or len(values) != self.count_rows():
            raise DataError(f"{name} has shape {np.shape(values)}, but the data has {self.count_rows():,} rows.")
        is_labelled = isinstance(values, pd.Series) and isinstance(self.source, PandasTable)
        if is_labelled and not values.index.equals(self.source.table.index):  # type: ignore[attr-defined]
            raise DataError(f"{name} has another index than the data. To match by position, add .to_numpy().")
        read = series_reader(name, as_series(values))
        self.vectors[name] = read(0, len(values))
        if read.clock:
            self._clocks[name] = read.clock
        self._check_unedited([name])
        return name

    def _check_unedited(self, names: Sequence[str]) -> None:
        for name in filter(self.vectors.__contains__, names):
            vector = self.vectors[name]
            self._edits.check({name: getattr(vector, "codes", vector)}, len(vector))

    def _split(self, columns: Sequence[str]) -> tuple[list[str], Callable[[Chunk], Chunk]]:
        """The source's own columns, and the function that adds the others to a chunk of them."""
        vectors = {name: self.vectors[name] for name in columns if name in self.vectors}
        clocks = {name: self._clocks[name] for name in vectors if name in self._clocks}
        return [name for name in columns if name not in vectors], partial(_with_vectors, vectors, clocks)

    def reading(self, columns: Sequence[str]) -> AbstractContextManager[None]:
        self._check_unedited(columns)
        return self.source.reading(self._split(columns)[0])

    def head(self, columns: Sequence[str]) -> Chunk:
        own, extend = self._split(columns)
        return extend(self.source.head(own))

    def with_vectors(self, chunk: Chunk) -> Chunk:
        return _with_vectors(self.vectors, self._clocks, chunk)

    def fold(
        self,
        columns: Sequence[str],
        work: Callable[[Chunk], T],
        merge: Callable[[T, T], T],
        label: str = "Reading",
        progress: bool | None = None,
    ) -> T:
        own, extend = self._split(columns)
        return self.source.fold(own, lambda chunk: work(extend(chunk)), merge, label, progress)


def _with_vectors(vectors: dict[str, Column], clocks: dict[str, Clock], chunk: Chunk) -> Chunk:
    if not vectors:
        return chunk
    rows = slice(chunk.rows.start, chunk.rows.stop) if isinstance(chunk.rows, range) else chunk.rows
    columns = chunk.columns | {name: vector[rows] for name, vector in vectors.items()}
    return Chunk(columns, chunk.rows, chunk.clocks | clocks)
