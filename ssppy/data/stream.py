"""A source that can be read only once, or whose order is not stable. It is read once, into a spool."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.data.column_types import ColumnType, converted, is_all_missing
from ssppy.data.files import check_distinct
from ssppy.data.progress import progress_bar
from ssppy.data.source import HEAD_ROWS, Loader, Source, T
from ssppy.data.spool import Spool
from ssppy.data.tables import Table
from ssppy.errors import DataError

# So that thousands of small results do not each hold a file open.
_BYTES_IN_MEMORY = 1 << 20


class Stream(Source):
    """The spool lasts as long as the result that holds this source, so refine() sees the rows that the fit saw.

    `tables(columns)` starts a reading, and gives the rows as tables that have at least those columns.
    """

    def __init__(self, name: str, columns: Sequence[str], tables: Callable[[list[str]], Iterator[Table]]) -> None:
        self.name, self.columns, self._tables = name, list(columns), tables
        self._announced: list[str] = []
        self._intakes: list[_Intake] = []

    @contextmanager
    def reading(self, columns: Sequence[str]) -> Iterator[None]:
        outer, self._announced = self._announced, list(dict.fromkeys([*self._announced, *columns]))
        try:
            yield
        except BaseException:
            self._abandon_unfinished()  # a query that is left open blocks its connection
            raise
        finally:
            self._announced = outer

    def _abandon_unfinished(self) -> None:
        for intake in self._intakes:
            if not intake.is_finished:
                intake.abandon()
        self._intakes = [intake for intake in self._intakes if intake.is_finished]

    def _started(self, columns: Sequence[str]) -> "_Intake":
        """The first reading that has all the call's columns. One for further columns does not replace the fit's."""
        wanted = list(dict.fromkeys([*self._announced, *columns]))
        for intake in self._intakes:
            if not intake.has_failed and set(wanted) <= set(intake.columns):
                return intake
        check_distinct(self.name, self.columns, wanted)
        self._abandon_unfinished()
        self._intakes.append(_Intake(self.name, wanted, self._tables(wanted)))
        return self._intakes[-1]

    def _finished(self, columns: Sequence[str], progress: bool | None) -> "_Intake":
        intake = self._started(columns)
        with progress_bar(progress, "Fetching", None) as advance:
            while rows := intake.advance():
                advance(rows)
        if self.known_rows not in (None, intake.spool.rows):
            self._intakes.remove(intake)
            raise DataError(
                f"{self.name} was read again for further columns, and gave {intake.spool.rows:,} rows where the fit "
                f"had {self.known_rows:,}. Fit again, or pass it as data=."
            )
        self.known_rows = intake.spool.rows
        return intake

    def count_rows(self) -> int:
        return self._finished([], progress=False).spool.rows

    def head(self, columns: Sequence[str]) -> Chunk:
        """Reads on only until every column has had a value, which fixes its type."""
        intake = self._started(columns)
        while (intake.head is None or not intake.types.keys() >= set(columns)) and intake.advance():
            pass
        assert intake.head is not None
        head = _in_types(intake.late_types, intake.head)
        return replace(head, columns={name: head.columns[name] for name in columns})

    def fold(
        self,
        columns: Sequence[str],
        work: Callable[[Chunk], T],
        merge: Callable[[T, T], T],
        label: str = "Reading",
        progress: bool | None = None,
    ) -> T:
        self._finished(columns, progress)
        return super().fold(columns, work, merge, label, progress)

    def loaders(self, columns: Sequence[str]) -> Iterator[Loader]:
        intake = self._finished(columns, progress=False)
        for load in intake.spool.loaders(columns):
            yield partial(_typed, intake.late_types, load)


class _Intake:
    """One reading of a stream. The first value of a column sets its type, and later tables are held to it."""

    def __init__(self, name: str, columns: list[str], tables: Iterator[Table]) -> None:
        self.name, self.columns, self.spool = name, columns, Spool(_BYTES_IN_MEMORY)
        self.head: Chunk | None = None
        self.types: dict[str, ColumnType] = {}
        self.late_types: dict[str, ColumnType] = {}  # of the columns that were spooled before they had a value
        self.has_failed = self.is_finished = False
        self._rows = 0
        self._chunks = _chunks_of(name, columns, tables)

    def advance(self) -> int:
        """Spool the next chunk, and give its number of rows: 0 at the end."""
        try:
            chunk = next(self._chunks, None)
            if chunk is None:
                if not self._rows:
                    raise DataError(f"{self.name} gave no rows. An iterator or a reader can be read only once.")
                self.spool.flush()
                self.is_finished = True
                return 0
            self._learn_types(chunk)
            chunk = _in_types(self.types, chunk)
            if self.head is None:
                self.head = chunk.take(np.arange(min(len(chunk), HEAD_ROWS)))
            self.spool.append(chunk)
        except BaseException:
            self.abandon()
            raise
        self._rows += len(chunk)
        return len(chunk)

    def abandon(self) -> None:
        self.has_failed = True  # so that the closed generator does not pass for the end of the data
        self._chunks.close()

    def _learn_types(self, chunk: Chunk) -> None:
        for name, column in chunk.columns.items():
            # Each table may declare its own levels.
            own, first = replace(ColumnType.of(chunk, name), declared=None), self.types.get(name)
            if own == first or is_all_missing(column):
                continue
            if first is None:
                self.types[name] = own
                if self._rows:
                    self.late_types[name] = own
                    self.spool.flush()  # or it would be joined with rows of another type
            elif own.kind != first.kind or not own.has_unit_of(first):
                raise DataError(
                    f"{self.name} has {first} in column {name!r} at first, but {own} from row {self._rows:,} on. "
                    "Give the column one type, as with the dtype= of pandas' readers."
                )


def _chunks_of(name: str, columns: list[str], tables: Iterator[Table]) -> Generator[Chunk, None, None]:
    for number, table in enumerate(tables, 1):
        if lacking := set(columns).difference(table.columns):
            raise DataError(f"{name} has no column {min(lacking)!r} in its table number {number}.")
        if table.count_rows():
            yield from (load() for load in table.loaders(columns))


def _typed(types: dict[str, ColumnType], load: Loader) -> Chunk:
    return _in_types(types, load())


def _in_types(types: dict[str, ColumnType], chunk: Chunk) -> Chunk:
    """An ordered column keeps its own table's order, which `types` does not hold."""
    ordered = {name for name, column in chunk.columns.items() if getattr(column, "kind", None) == "ordered"}
    return converted({name: own for name, own in types.items() if name not in ordered}, chunk)
