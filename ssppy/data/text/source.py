"""Delimited text as a source."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from operator import attrgetter

import pyarrow as pa

from ssppy.data.arrow_columns import from_arrow
from ssppy.data.batches import batch_loaders
from ssppy.data.call_state import CallState
from ssppy.data.chunk import Chunk
from ssppy.data.columns import Coded, Column
from ssppy.data.files import File, FileSource, check_distinct
from ssppy.data.progress import progress_bar
from ssppy.data.source import Loader, T
from ssppy.data.spool import Spool
from ssppy.data.text.blocks import blocks
from ssppy.data.text.cells import CellType, looks_like
from ssppy.data.text.layout import TextOptions, find_layout
from ssppy.data.text.parse import BadRow, Parser, count_cells
from ssppy.data.threads import chunk_rows, in_order, settings
from ssppy.errors import DataError
from ssppy.options import suggestion

Parse = Callable[[Parser, bytes], pa.RecordBatch]
_without_read_ahead = partial(settings, threads=1)


class TextFiles(FileSource):
    """The first cells of a column set its type, and every later cell is held to it."""

    def __init__(self, files: Sequence[File], options: TextOptions) -> None:
        layouts = [find_layout(file, options) for file in files]
        # A file whose first rows do not show how it spells numbers or dates follows the other files.
        spellings = [layout.spelling for layout in layouts]
        dec, slashed = (next(filter(None, map(attrgetter(part), spellings)), None) for part in ("dec", "slashed"))
        spellings = [replace(own, dec=own.dec or dec, slashed=own.slashed or slashed) for own in spellings]
        self._spelling = spellings[0]
        self._parsers = [Parser(f, replace(layout, spelling=own)) for f, layout, own in zip(files, layouts, spellings)]
        super().__init__(files, [list(filter(None, parser.layout.names)) for parser in self._parsers])
        for name in options.as_text:
            if name not in self.columns:
                raise DataError(f"{files[0]} has no column {name!r} for as_text.{suggestion(name, self.columns)}")
        self._as_text = options.as_text
        self._types: dict[str, CellType] = dict.fromkeys(options.as_text, "text")
        self._call = CallState[Spool]()

    @contextmanager
    def reading(self, columns: Sequence[str]) -> Iterator[None]:
        with self._call.using(columns):
            yield

    def count_rows(self) -> int:
        with self.reading([]):
            return self.known_rows or self._spooled([], progress=False).rows

    def head(self, columns: Sequence[str]) -> Chunk:
        with _without_read_ahead(), closing(self._parsed(columns)) as batches:
            first = next(batches).slice(0, 256)
        return next(batch_loaders([first], 256, _convert))()

    def fold(
        self,
        columns: Sequence[str],
        work: Callable[[Chunk], T],
        merge: Callable[[T, T], T],
        label: str = "Reading",
        progress: bool | None = None,
    ) -> T:
        with self.reading(columns):
            self._spooled(columns, progress)
            return super().fold(columns, work, merge, label, progress)

    def loaders(self, columns: Sequence[str]) -> Iterator[Loader]:
        with self.reading(columns):
            yield from self._spooled(columns, progress=False).loaders(columns)
        for file in self.files:
            file.check_unchanged()

    def _spooled(self, columns: Sequence[str], progress: bool | None) -> Spool:
        return self._call.kept(columns, partial(self._spool, progress=progress))

    @contextmanager
    def _spool(self, columns: Sequence[str], progress: bool | None) -> Iterator[Spool]:
        with closing(Spool()) as spool:
            types = self._types_of(columns)
            seen: dict[str, Counter[str]] = {
                name: Counter() for name in columns if types[name] == "text" and name not in self._as_text
            }
            with (
                progress_bar(progress, "Parsing", self.known_rows) as advance,
                closing(self._parsed(columns)) as batches,
            ):
                for batch in batches:
                    for load in batch_loaders([batch], chunk_rows(len(columns)), _convert):
                        spool.append(load())
                    for name, counts in seen.items():
                        counts.update(count_cells(batch.column(name), most=50))
                    advance(len(batch))
            spool.flush()
            for name, counts in seen.items():
                self._check_text(name, counts)
            self.known_rows = spool.rows
            yield spool

    def _check_text(self, name: str, counts: Mapping[str, int]) -> None:
        """A column of numbers may start with a long run of some mark for "missing"."""
        held = self._spelling.type_of(counts)
        if held is not None and held != "text":
            words = (cell for cell in counts if looks_like(cell) == "text" and not self._spelling.is_missing(cell))
            cell = next(words, "text")
            remedy = self._spelling.remedy(name, cell, held)
            raise DataError(f"Column {name!r} of {self.files[0]} starts with {cell!r}, but holds {held}s. {remedy}")

    def _types_of(self, columns: Sequence[str]) -> dict[str, CellType]:
        untyped = [name for name in columns if name not in self._types]
        if untyped:
            samples = self._each_block(lambda parser, block: parser.cells(block, untyped))
            with _without_read_ahead(), closing(samples):
                for sample in samples:
                    for name in untyped:
                        if name not in self._types and (
                            held := self._spelling.type_of(count_cells(sample[name].drop_null()))
                        ):
                            self._types[name] = held
                    if all(name in self._types for name in untyped):
                        break
        return {name: self._types.setdefault(name, "number") for name in columns}

    def _parsed(self, columns: Sequence[str]) -> Generator[pa.RecordBatch, None, None]:
        for parser in self._parsers:
            check_distinct(parser.file, list(filter(None, parser.layout.names)), columns)
        types = self._types_of(columns)
        return self._each_block(lambda parser, block: parser.parse(block, types))

    def _each_block(self, parse: Parse) -> Generator[pa.RecordBatch, None, None]:
        """The blocks that have rows, parsed on threads."""
        rows: Counter[File] = Counter()
        tasks = (
            partial(_attempt, parse, parser, block)
            for parser in self._parsers
            for block in blocks(parser.file, parser.layout.encoding, parser.layout.start, parser.layout.sep)
        )
        with closing(tasks), closing(in_order(tasks)) as results:  # type: ignore[type-var]
            for file, parsed in results:
                if isinstance(parsed, BadRow):
                    file.check_unchanged()
                    raise DataError(f"Data row {rows[file] + parsed.row + 1:,} of {file} {parsed.fault}")
                rows[file] += len(parsed)
                if len(parsed):
                    yield parsed
        if not rows.total():
            raise DataError(f"{self.files[0]} has a header but no rows.")


def _attempt(parse: Parse, parser: Parser, block: bytes) -> tuple[File, pa.RecordBatch | BadRow]:
    try:
        return parser.file, parse(parser, block)
    except BadRow as fault:
        return parser.file, fault


def _convert(name: str, values: pa.Array) -> Column:
    column = from_arrow(name, values)
    return replace(column, kind="text") if isinstance(column, Coded) and column.kind == "factor" else column
