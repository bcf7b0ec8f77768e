"""What every kind of data offers: a fold over chunks of its rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from ssppy.data.chunk import Chunk
from ssppy.data.column_types import ColumnType
from ssppy.data.progress import progress_bar
from ssppy.data.threads import in_order, single_threaded_blas

T = TypeVar("T")
Loader = Callable[[], Chunk]
HEAD_ROWS = 256


class Source:
    """Rows in a fixed order. A subclass supplies `columns`, `count_rows` and `loaders`."""

    columns: list[str]
    known_rows: int | None = None  # the number of rows, if it costs nothing to know

    def as_record(self) -> "Source | None":
        """What a stored result keeps of this source: where its files are. None if it is not files."""
        return None

    def expecting(self, types: Mapping[str, ColumnType]) -> "Source":
        """The same rows. A source that has to infer its columns' types takes a hint from `types`."""
        return self

    def count_rows(self) -> int:
        raise NotImplementedError

    def loaders(self, columns: Sequence[str]) -> Iterator[Loader]:
        """Functions that each read the next run of rows, on any thread. There is at least one."""
        raise NotImplementedError

    def runs(self, columns: Sequence[str]) -> Iterator[Callable[[], Iterator[Loader]]]:
        """The loaders in runs, each of which one thread starts and works through. By default a run is one chunk."""
        return (partial(iter, [load]) for load in self.loaders(columns))

    def reading(self, columns: Sequence[str]) -> AbstractContextManager[None]:
        """Bracket the folds of one call, all on `columns`. What a source caches lives only this long."""
        return nullcontext()

    def head(self, columns: Sequence[str]) -> Chunk:
        """The first few rows, with the types of all rows."""
        with closing(self.loaders(columns)) as loaders:  # type: ignore[type-var]
            chunk = next(loaders)()
        return chunk.take(np.arange(min(len(chunk), HEAD_ROWS)))

    def fold(
        self,
        columns: Sequence[str],
        work: Callable[[Chunk], T],
        merge: Callable[[T, T], T],
        label: str = "Reading",
        progress: bool | None = None,
    ) -> T:
        """Apply `work` to every chunk and merge the results, earlier rows on the left.

        `merge` must be associative, and may reuse its arguments. Both functions must survive cloudpickle
        and keep no state, since they may run in other processes. A chunk may be empty.
        """
        total: Any = None
        tasks = (partial(_fold_run, run, work, merge) for run in self.runs(columns))
        with (
            single_threaded_blas(),
            progress_bar(progress, label, self.known_rows) as advance,
            closing(in_order(tasks)) as results,  # type: ignore[type-var]
        ):
            for step, (rows, result) in enumerate(results):
                total = merge(total, result) if step else result
                advance(rows)
        return total

    def labels(self, n_rows: int) -> pd.Index:
        return pd.RangeIndex(n_rows)

    def to_frame(self, picked: Chunk) -> pd.DataFrame:
        """Picked rows as the user knows them. A table in memory gives all its columns, and its labels."""
        frame = picked.to_pandas()
        return frame[[name for name in self.columns if name in picked.columns]]


class Wrapper(Source):
    """A source that passes everything on to `source`, except what a subclass overrides."""

    source: Source

    @property
    def columns(self) -> list[str]:  # type: ignore[override]
        return self.source.columns

    @property
    def known_rows(self) -> int | None:  # type: ignore[override]
        return self.source.known_rows

    def count_rows(self) -> int:
        return self.source.count_rows()

    def reading(self, columns: Sequence[str]) -> AbstractContextManager[None]:
        return self.source.reading(columns)

    def head(self, columns: Sequence[str]) -> Chunk:
        return self.source.head(columns)

    def fold(
        self,
        columns: Sequence[str],
        work: Callable[[Chunk], T],
        merge: Callable[[T, T], T],
        label: str = "Reading",
        progress: bool | None = None,
    ) -> T:
        return self.source.fold(columns, work, merge, label, progress)

    def labels(self, n_rows: int) -> pd.Index:
        return self.source.labels(n_rows)

    def to_frame(self, picked: Chunk) -> pd.DataFrame:
        return self.source.to_frame(picked)


def _fold_run(
    run: Callable[[], Iterator[Loader]], work: Callable[[Chunk], T], merge: Callable[[T, T], T]
) -> tuple[int, T]:
    rows, total = 0, cast(T, None)
    for step, load in enumerate(run()):
        chunk = load()
        rows, total = rows + len(chunk), merge(total, work(chunk)) if step else work(chunk)
    return rows, total


def add(left: Any, right: Any) -> Any:
    """The merge for sums: of numbers, of arrays, or of tuples of them."""
    if isinstance(left, tuple):
        return tuple(map(add, left, right))
    return left + right
