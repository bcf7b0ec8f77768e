"""From Arrow batches of any size to chunks of one size."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import pyarrow as pa

from ssppy.data.arrow_columns import clock_of
from ssppy.data.chunk import Chunk
from ssppy.data.columns import Column, concatenate
from ssppy.data.source import Loader

Convert = Callable[[str, pa.Array], Column]


def batch_loaders(batches: Iterable[pa.RecordBatch], step: int, convert: Convert, start: int = 0) -> Iterator[Loader]:
    """Cut long batches and join short ones. A batch of over half a chunk passes without a copy."""
    rows, held = 0, []
    for batch in batches:
        for offset in range(0, len(batch), step):
            held.append(batch.slice(offset, min(step, len(batch) - offset)))
            rows += len(held[-1])
            if 2 * rows > step:
                yield partial(_load, held, range(start, start + rows), convert)
                start, rows, held = start + rows, 0, []
    if held:
        yield partial(_load, held, range(start, start + rows), convert)


def _load(batches: list[pa.RecordBatch], rows: range, convert: Convert) -> Chunk:
    schema = batches[0].schema
    columns = {name: concatenate([convert(name, batch[name]) for batch in batches], name) for name in schema.names}
    return Chunk(columns, rows, {field.name: clock for field in schema if (clock := clock_of(field.type))})


def batch_of(columns: dict[str, pa.Array], rows: int) -> pa.RecordBatch:
    """A batch that keeps its number of rows even with no column."""
    if columns:
        return pa.record_batch(columns)
    return pa.record_batch({"": pa.nulls(rows)}).select([])
