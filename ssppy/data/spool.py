"""Columns in a temporary file, so that text or a stream is read once however many passes follow."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, NamedTuple

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.data.columns import Clock, Coded, Column
from ssppy.data.source import Loader
from ssppy.data.threads import chunk_rows
from ssppy.errors import DataError


class _Extent(NamedTuple):
    """Where a column of one chunk lies: its array, and then its pickled levels if it has any."""

    start: int
    dtype: np.dtype
    levels_bytes: int


class Spool:
    """The system deletes the file once it is closed, even if the process is killed.

    It is read, not mapped, since mapped pages count as the process's memory.
    """

    def __init__(self, bytes_in_memory: int = 0) -> None:
        self.rows = 0
        self._chunks: list[tuple[range, dict[str, _Extent], dict[str, Clock]]] = []
        self._held: list[Chunk] = []
        self._held_rows = 0
        self._lock = threading.Lock()
        create = partial(tempfile.SpooledTemporaryFile, bytes_in_memory) if bytes_in_memory else tempfile.TemporaryFile
        with _disk_errors():
            self._file: IO[bytes] = create(prefix="ssppy-")
        self.close = weakref.finalize(self, _close, self._file)

    def append(self, chunk: Chunk) -> None:
        """Short chunks are joined. Call `flush` after the last."""
        self._held.append(chunk)
        self._held_rows += len(chunk)
        if 2 * self._held_rows > chunk_rows(len(chunk.columns)):
            self.flush()

    def flush(self) -> None:
        if not self._held:
            return
        chunk, self._held, self._held_rows = Chunk.concatenate(self._held), [], 0
        with _disk_errors():
            extents = {name: self._write(column) for name, column in chunk.columns.items()}
            self._file.flush()
        self._chunks.append((range(self.rows, self.rows + len(chunk)), extents, chunk.clocks))
        self.rows += len(chunk)

    def _write(self, column: Column) -> _Extent:
        array = np.ascontiguousarray(column.codes if isinstance(column, Coded) else column)
        levels = pickle.dumps((column.levels, column.kind)) if isinstance(column, Coded) else b""
        extent = _Extent(self._file.tell(), array.dtype, len(levels))
        self._file.write(array.data)
        self._file.write(levels)
        return extent

    def loaders(self, columns: Sequence[str]) -> Iterator[Loader]:
        for rows, extents, clocks in self._chunks:
            yield partial(self._load, rows, {name: extents[name] for name in columns}, clocks)

    def _load(self, rows: range, extents: dict[str, _Extent], clocks: dict[str, Clock]) -> Chunk:
        columns: dict[str, Column] = {}
        for name, extent in extents.items():
            array = np.empty(len(rows), extent.dtype)
            with self._lock:
                self._file.seek(extent.start)
                self._file.readinto(array.data)  # type: ignore[attr-defined]
                levels = self._file.read(extent.levels_bytes)
            columns[name] = Coded(array, *pickle.loads(levels)) if levels else array
        return Chunk(columns, rows, {name: clock for name, clock in clocks.items() if name in columns})


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # on a full disk, closing tries the failed write again
        file.close()


@contextmanager
def _disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"The columns in use cannot be kept in the temporary folder {tempfile.tempdir or ''}: {error}. "
            f"Set TMPDIR to a folder with more room, or convert the data to Parquet."
        ) from None
