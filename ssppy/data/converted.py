"""Other rows, read in the types that a fit found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ssppy.data.chunk import Chunk
from ssppy.data.column_types import ColumnType, converted
from ssppy.data.source import Source, T, Wrapper
from ssppy.records import record


@record("converted")
@dataclass(frozen=True)
class Converted(Wrapper):
    source: Source
    types: dict[str, ColumnType]

    def as_record(self) -> Source | None:
        source = self.source.as_record()
        return source and replace(self, source=source)

    def head(self, columns: Sequence[str]) -> Chunk:
        return converted(self.types, self.source.head(columns))

    def fold(
        self,
        columns: Sequence[str],
        work: Callable[[Chunk], T],
        merge: Callable[[T, T], T],
        label: str = "Reading",
        progress: bool | None = None,
    ) -> T:
        return self.source.fold(columns, partial(_on_converted, self.types, work), merge, label, progress)


def _on_converted(types: dict[str, ColumnType], work: Callable[[Chunk], T], chunk: Chunk) -> T:
    return work(converted(types, chunk))
