"""A pyarrow Dataset as a source. Its order is stable, so each pass scans it again."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from ssppy.data.batches import batch_loaders
from ssppy.data.columnar import columns_of, declared_kinds, with_kind
from ssppy.data.files import check_distinct, naming, stamp_of
from ssppy.data.source import Loader, Source
from ssppy.data.threads import chunk_rows
from ssppy.errors import DataError

_NAME = "The Arrow dataset"


class ArrowDataset(Source):
    def __init__(self, dataset: Any) -> None:
        self.dataset, self.columns = dataset, columns_of(dataset.schema)
        self._first_stamps = self._stamps()

    def _stamps(self) -> list[tuple[int, int]]:
        paths = getattr(self.dataset, "files", [])
        with naming(_NAME):
            return [stamp_of(info, True) for info in self.dataset.filesystem.get_file_info(paths)] if paths else []

    def _check_unchanged(self) -> None:
        for position, (first, now) in enumerate(zip(self._first_stamps, self._stamps())):
            if now != first:
                raise DataError(f"{self.dataset.files[position]} has changed since it was first read. Fit again.")

    def count_rows(self) -> int:
        if self.known_rows is None:
            with naming(_NAME):
                self.known_rows = self.dataset.count_rows()
        return self.known_rows

    def loaders(self, columns: Sequence[str]) -> Iterator[Loader]:
        check_distinct(_NAME, self.columns, columns)
        step = chunk_rows(len(columns))
        convert = partial(with_kind, declared_kinds(self.dataset.schema))
        yield from batch_loaders(self._batches(list(columns), step), step, convert)

    def _batches(self, columns: list[str], step: int) -> Iterator[pa.RecordBatch]:
        from pyarrow import dataset

        self._check_unchanged()
        rows, is_parquet = 0, isinstance(getattr(self.dataset, "format", None), dataset.ParquetFileFormat)
        # With threads or with pre_buffer, Arrow reads ahead without limit.
        with naming(_NAME):
            for batch in self.dataset.to_batches(
                columns={name: dataset.field(name) for name in columns},
                batch_size=step,
                batch_readahead=1,
                fragment_readahead=1,
                fragment_scan_options=dataset.ParquetFragmentScanOptions(pre_buffer=False) if is_parquet else None,
                use_threads=False,
            ):
                rows += len(batch)
                yield batch
        self._check_unchanged()
        if not rows:
            raise DataError(f"{_NAME} has no rows.")
        self.known_rows = rows
