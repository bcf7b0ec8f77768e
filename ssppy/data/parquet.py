"""Parquet files. Row groups of a usual size are decoded side by side, each on the thread that works on it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ssppy.data.batches import batch_loaders, batch_of
from ssppy.data.columnar import ColumnarFiles, with_kind
from ssppy.data.files import File
from ssppy.data.source import Loader
from ssppy.data.threads import chunk_rows, thread_count
from ssppy.errors import DataError

# Without a buffer, Arrow reads a whole row group of each column at once.
_BUFFER_BYTES = 1 << 16
_REMOTE_BUFFER_BYTES = 1 << 22
_MOST_CHUNKS_PER_RUN = 16  # bounds the wait after Ctrl-C
_LEAST_RUNS = 4


class _RowGroups(NamedTuple):
    position: int  # of their file
    metadata: pq.FileMetaData | None  # shared by the parts of a file, so that its footer is parsed once
    groups: range
    rows: int


class ParquetFiles(ColumnarFiles):
    def __init__(self, files: Sequence[File]) -> None:
        self._group_sizes: dict[File, list[int]] = {}
        super().__init__(files)

    def _schema_and_rows(self, file: File) -> tuple[pa.Schema, int]:
        with _opened(file) as parquet:
            metadata = parquet.metadata
            self._group_sizes[file] = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
            if sum(self._group_sizes[file]) != metadata.num_rows:
                raise _miscounted(file)
            return parquet.schema_arrow, metadata.num_rows

    def _read(
        self, file: File, columns: list[str], step: int, part: _RowGroups | None = None
    ) -> Iterator[pa.RecordBatch]:
        text = [name for name in columns if self._kinds.get(name) == "text"]
        with _opened(file, read_dictionary=text, metadata=part and part.metadata) as parquet:
            unread = part.rows if part else parquet.metadata.num_rows
            if not columns:
                yield batch_of({}, unread)
            elif unread:
                threads = part is None and thread_count() > 1
                for batch in parquet.iter_batches(step, part and part.groups, columns, use_threads=threads):
                    unread -= len(batch)
                    yield batch
                if unread:
                    raise _miscounted(file)

    def runs(self, columns: Sequence[str]) -> Iterator[Callable[[], Iterator[Loader]]]:
        step, largest = chunk_rows(len(columns)), max(size for sizes in self._group_sizes.values() for size in sizes)
        if largest > _MOST_CHUNKS_PER_RUN * step or self.count_rows() < _LEAST_RUNS * max(largest, step):
            yield from super().runs(columns)
            return
        run = partial(self._run, self._stored(columns), self._key_values(columns), step)
        start, rows, held = 0, 0, []
        for part in self._row_groups(step):
            held.append(part)
            if (rows := rows + part.rows) >= step:
                yield partial(run, held, start)
                start, rows, held = start + rows, 0, []
        if rows:
            yield partial(run, held, start)

    def _row_groups(self, step: int) -> Iterator[_RowGroups]:
        """Neighbouring row groups of each file, with at least `step` rows where the file has them."""
        for position, file in enumerate(self.files):
            sizes, metadata, first, rows = self._group_sizes[file], None, 0, 0
            if sum(sizes[:-1]) >= step:
                with _opened(file) as parquet:
                    metadata = parquet.metadata
            for stop, size in enumerate(sizes, 1):
                if (rows := rows + size) >= step or stop == len(sizes):
                    yield _RowGroups(position, metadata, range(first, stop), rows)
                    first, rows = stop, 0

    def _run(
        self, stored: dict[str, pa.DataType], keys: dict[str, pa.Array], step: int, parts: list[_RowGroups], start: int
    ) -> Iterator[Loader]:
        rows = sum(part.rows for part in parts)
        step = -(-rows // max(round(rows / step), 1))  # even chunks, with no short one at the end

        def batches(part: _RowGroups) -> Iterator[pa.RecordBatch]:
            own = self._read(self.files[part.position], list(stored), step, part)
            return self._completed(own, stored, keys, part.position)

        joined = (batch for part in parts for batch in batches(part))
        # Arrow cuts a batch short where a row group of text ends. This joins those under `step` rows.
        return batch_loaders(joined, 2 * step - 1, partial(with_kind, self._kinds), start)


def _miscounted(file: File) -> DataError:
    return DataError(f"{file} is corrupt: it does not hold the number of rows that it declares.")


@contextmanager
def _opened(file: File, **options: Any) -> Iterator[pq.ParquetFile]:
    with file.opened() as stream:
        yield pq.ParquetFile(
            stream,
            buffer_size=_REMOTE_BUFFER_BYTES if file.store else _BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # nanoseconds overflow after the year 2262, as in Spark's 9999-12-31
            **options,
        )
