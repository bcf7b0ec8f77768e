"""What the tests of every source share: a table of all types, and ways to read a source whole."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ssppy.data.chunk import Chunk
from ssppy.data.dispatch import as_source
from ssppy.data.source import add


def mixed_frame(n=500):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=n) * 10.0 ** rng.integers(-30, 30, n),
            "k": rng.integers(-5, 5, n),
            "gappy": np.where(rng.random(n) < 0.2, np.nan, rng.random(n)),
            "g": rng.choice(["a", "B b", 'say "hi", ok', "two\nlines", "é", "None", None], n),
            "flag": rng.random(n) < 0.5,
            "maybe": pd.array(rng.choice([True, False, None], n), "boolean"),
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 10**7, n), "s"),
        }
    )
    return frame.assign(day=frame["when"].dt.date)


def chunks_of(data, columns=None):
    source = as_source(data)
    columns = source.columns if columns is None else columns
    with source.reading(columns):
        chunks = source.fold(columns, lambda chunk: [chunk], add)
    assert [row for chunk in chunks for row in chunk.rows] == list(range(sum(map(len, chunks))))
    return chunks


def whole(data, columns=None):
    return Chunk.concatenate(chunks_of(data, columns))


def values(data, columns=None):
    """Each column as a list, with None for a missing value."""
    frame = replace(whole(data, columns), clocks={}).to_pandas()
    return {name: [None if pd.isna(v) else v for v in column.tolist()] for name, column in frame.items()}
