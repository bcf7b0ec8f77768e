"""Parsed columns on disk, so that text is parsed once however many passes follow."""

import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from ssppy.data.batches import batch_of
from ssppy.errors import DataError


class Spool:
    """A temporary file that the system deletes once it is closed, even if the process is killed.

    It is read, not mapped, since mapped pages count as the process's memory.
    """

    def __init__(self) -> None:
        self.rows = 0
        self._extents: list[tuple[int, int]] = []
        self._lock = threading.Lock()
        with _disk_errors():
            self._file = tempfile.TemporaryFile(prefix="ssppy-")  # noqa: SIM115

    def append(self, batch: pa.RecordBatch) -> None:
        with _disk_errors():
            start = self._file.tell()
            with pa.ipc.new_stream(self._file, batch.schema) as writer:
                writer.write_batch(batch)
            self._file.flush()
        self._extents.append((start, self._file.tell() - start))
        self.rows += len(batch)

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for start, size in self._extents:
            buffer = pa.allocate_buffer(size)
            with self._lock:
                self._file.seek(start)
                self._file.readinto(buffer)
            batch = pa.ipc.open_stream(buffer).read_next_batch()
            yield batch_of({name: batch.column(name) for name in columns}, len(batch))

    def close(self) -> None:
        self._file.close()


@contextmanager
def _disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"The parsed columns cannot be kept in {tempfile.gettempdir()}: {error}. "
            f"Set TMPDIR to a folder with more room, or convert the data to Parquet."
        ) from None
