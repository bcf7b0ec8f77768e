"""The source behind every path, which is also what a stored result remembers of its data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from ssppy.data.column_types import ColumnType
from ssppy.data.feather import FeatherFiles
from ssppy.data.files import File
from ssppy.data.formats import format_of
from ssppy.data.parquet import ParquetFiles
from ssppy.data.source import Source, Wrapper
from ssppy.data.text.layout import TextOptions
from ssppy.data.text.source import TextFiles
from ssppy.errors import DataError
from ssppy.records import record


@record("files")
@dataclass(frozen=True)
class FileSet(Wrapper):
    """Files as they were first seen, and the options of `scan`. None is opened until it is needed."""

    files: tuple[File, ...]
    options: TextOptions = field(default_factory=TextOptions)

    @cached_property
    def source(self) -> Source:  # type: ignore[override]
        formats = {format_of(file): file for file in self.files}
        (kind, file), *others = sorted(formats.items())
        if others:
            raise DataError(
                f"{file} is {kind}, but {others[0][1]} is not. Pick the files with a glob, such as '*.parquet'."
            )
        if kind == "text":
            return TextFiles(self.files, self.options)
        if self.options not in (TextOptions(), TextOptions(dec=".")):
            raise DataError(f"{file} is {kind}, but the options of scan() are for delimited text.")
        return ParquetFiles(self.files) if kind == "Parquet" else FeatherFiles(self.files)

    def as_record(self) -> Source:
        return self

    def expecting(self, types: Mapping[str, ColumnType]) -> Source:
        """Codes such as 01 stay text where the fit had them as text."""
        if not isinstance(self.source, TextFiles):
            return self
        text = [name for name in self.columns if name in types and types[name].kind == "text"]
        return FileSet(self.files, replace(self.options, as_text=(*self.options.as_text, *text))) if text else self
