"""The source behind every path, which is also what a stored result remembers of its data."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property

from ssppy.data.chunk import Chunk
from ssppy.data.files import File
from ssppy.data.parquet import ParquetFiles, is_parquet
from ssppy.data.source import Source, T
from ssppy.data.text.layout import TextOptions
from ssppy.data.text.source import TextFiles
from ssppy.errors import DataError
from ssppy.records import record


@record("files")
@dataclass(frozen=True)
class FileSet(Source):
    """Files as they were first seen, and the options of `scan`. None is opened until it is needed."""

    files: tuple[File, ...]
    options: TextOptions = field(default_factory=TextOptions)

    @cached_property
    def reader(self) -> Source:
        formats = {is_parquet(file): file for file in self.files}
        if len(formats) > 1:
            raise DataError(
                f"{formats[True]} is Parquet, but {formats[False]} is not. "
                f"Pick the files with a glob, such as '*.parquet'."
            )
        if False in formats:
            return TextFiles(self.files, self.options)
        if self.options != TextOptions():
            raise DataError(f"{self.files[0]} is Parquet, but the options of scan() are for delimited text.")
        return ParquetFiles(self.files)

    @property
    def columns(self) -> list[str]:  # type: ignore[override]
        return self.reader.columns

    @property
    def known_rows(self) -> int | None:  # type: ignore[override]
        return self.reader.known_rows

    def as_record(self) -> Source:
        return self

    def count_rows(self) -> int:
        return self.reader.count_rows()

    def reading(self, columns: Sequence[str]) -> AbstractContextManager[None]:  # type: ignore[override]
        return self.reader.reading(columns)

    def head(self, columns: Sequence[str]) -> Chunk:
        return self.reader.head(columns)

    def fold(
        self,
        columns: Sequence[str],
        work: Callable[[Chunk], T],
        merge: Callable[[T, T], T],
        label: str = "Reading",
        progress: bool | None = None,
    ) -> T:
        return self.reader.fold(columns, work, merge, label, progress)
