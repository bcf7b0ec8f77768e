"""Arrow IPC files, which is what Feather is, and IPC streams that were saved to a file."""

from collections.abc import Iterator

import pyarrow as pa

from ssppy.data.batches import batch_of
from ssppy.data.columnar import ColumnarFiles
from ssppy.data.files import File
from ssppy.data.threads import thread_count


class FeatherFiles(ColumnarFiles):
    def _schema_and_rows(self, file: File) -> tuple[pa.Schema, int]:
        with file.opened() as stream:
            schema = _reader(stream).schema
            if _is_saved_stream(stream):
                return schema, sum(map(len, _reader(stream, [0])))
            from pyarrow import dataset  # slow to import

            return schema, dataset.IpcFileFormat().make_fragment(stream).count_rows()

    def _read(self, file: File, columns: list[str], step: int) -> Iterator[pa.RecordBatch]:
        with file.opened() as stream:
            schema = _reader(stream).schema
            # To Arrow, no column means all.
            reader = _reader(stream, [schema.get_field_index(name) for name in columns] or [0])
            is_file = isinstance(reader, pa.ipc.RecordBatchFileReader)
            for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
                batch.validate()
                yield batch_of({name: batch.column(name) for name in columns}, len(batch))


def _is_saved_stream(stream: pa.NativeFile) -> bool:
    stream.seek(0)
    start = stream.read(4)
    stream.seek(0)
    return start == b"\xff\xff\xff\xff"


def _reader(
    stream: pa.NativeFile, fields: list[int] | None = None
) -> pa.ipc.RecordBatchFileReader | pa.ipc.RecordBatchStreamReader:
    options = pa.ipc.IpcReadOptions(use_threads=thread_count() > 1, included_fields=fields)
    return (pa.ipc.open_stream if _is_saved_stream(stream) else pa.ipc.open_file)(stream, options=options)
