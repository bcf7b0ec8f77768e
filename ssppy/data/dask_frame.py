"""A Dask frame as a source: the work goes to the partitions, and only its results come back."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import pandas as pd

from ssppy.data.call_state import CallState
from ssppy.data.chunk import Chunk
from ssppy.data.dask_graph import map_and_merge
from ssppy.data.files import check_distinct
from ssppy.data.progress import progress_bar
from ssppy.data.source import Source, T, add
from ssppy.data.tables import PandasTable
from ssppy.data.threads import chunk_rows, settings, single_threaded_blas
from ssppy.errors import DataError

_UNSTABLE = (
    "The Dask frame gives other rows, or another order, when it is computed again, as it can after a shuffle "
    "or if its files change. Call .persist() on it first."
)
# A partition's number of rows, and a checksum of some of them.
Outline = tuple[int, int]


@dataclass
class _Partitions:
    """Dask may split a frame differently for other columns, so one split serves the whole call."""

    parts: list[Any]
    outlines: list[Outline] | None = None


class DaskFrame(Source):
    def __init__(self, frame: Any) -> None:
        self.frame = frame.copy()
        self.columns = [str(name) for name in frame.columns]
        self._call = CallState[_Partitions]()

    @contextmanager
    def reading(self, columns: Sequence[str]) -> Iterator[None]:
        with self._call.using(columns):
            yield

    def count_rows(self) -> int:
        with self.reading([]):
            return self.known_rows or sum(rows for rows, _ in self._outlines(self._split([]), progress=False))

    def head(self, columns: Sequence[str]) -> Chunk:
        with self.reading(columns):
            for part in self._split(columns).parts:
                chunk = map_and_merge(partial(_head, list(columns)), add, [(part,)], lambda _: None)
                if len(chunk):
                    break
        return chunk

    def fold(
        self,
        columns: Sequence[str],
        work: Callable[[Chunk], T],
        merge: Callable[[T, T], T],
        label: str = "Reading",
        progress: bool | None = None,
    ) -> T:
        with self.reading(columns):
            split = self._split(columns)
            outlines = self._outlines(split, progress)
            starts = accumulate((rows for rows, _ in outlines), initial=0)
            located = [(part, start, *outline) for part, start, outline in zip(split.parts, starts, outlines)]
            located = [place for place in located if place[2]] or located[:1]
            fold_one = partial(_fold_partition, list(columns), work, merge, chunk_rows(len(columns)))
            with progress_bar(progress, label, self.known_rows) as advance:
                return map_and_merge(fold_one, merge, located, lambda j: advance(located[j][2]))

    def _split(self, columns: Sequence[str]) -> _Partitions:
        def prepare(used: list[str]) -> nullcontext[_Partitions]:
            check_distinct("The Dask frame", self.columns, used)
            labels = dict(zip(self.columns, self.frame.columns))
            return nullcontext(_Partitions(self.frame[[labels[name] for name in used]].to_delayed()))

        return self._call.kept(columns, prepare)

    def _outlines(self, split: _Partitions, progress: bool | None) -> list[Outline]:
        """Rows get their positions from the lengths of the partitions, which Dask does not know."""
        if split.outlines is None:
            parts = [(part,) for part in split.parts]
            with progress_bar(progress, "Counting", len(parts), unit="partitions") as advance:
                outlines = map_and_merge(lambda frame: [_outline(frame)], add, parts, lambda _: advance(1))
            total = sum(rows for rows, _ in outlines)
            if self.known_rows not in (None, total):
                raise DataError(_UNSTABLE)
            split.outlines, self.known_rows = outlines, total
        return split.outlines


def _head(columns: list[str], frame: pd.DataFrame) -> Chunk:
    return PandasTable(frame.iloc[:256].copy()).head(columns)


def _outline(frame: pd.DataFrame) -> Outline:
    table = PandasTable(frame.iloc[:: len(frame) // 64 + 1])
    sample = table.head(table.columns).to_pandas()
    return len(frame), zlib.crc32(pd.util.hash_pandas_object(sample).to_numpy().tobytes())


def _fold_partition(
    columns: list[str],
    work: Callable[[Chunk], T],
    merge: Callable[[T, T], T],
    step: int,
    frame: pd.DataFrame,
    start: int,
    *outline: int,
) -> T:
    if _outline(frame) != outline:
        raise DataError(_UNSTABLE)
    with single_threaded_blas(), settings(chunk_rows=step):
        chunks = (load() for load in PandasTable(frame).loaders(columns))
        placed = (replace(c, rows=range(start + c.rows.start, start + c.rows.stop)) for c in chunks)  # type: ignore[union-attr]
        return reduce(merge, map(work, placed))
