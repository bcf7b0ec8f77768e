"""The rows that one step of a fold sees."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ssppy.data.columns import Clock, Coded, Column, concatenate
from ssppy.records import record

_MOST_LEVELS_KEPT = 5000  # more than a model's factor can have


@record("chunk")
@dataclass(frozen=True)
class Chunk:
    """Some rows of some columns. `rows` counts from 0 in the data as passed: a range, or picked rows."""

    columns: dict[str, Column]
    rows: range | np.ndarray
    clocks: dict[str, Clock] = field(default_factory=dict)  # for each column of dates or times

    def __len__(self) -> int:
        return len(self.rows)

    def positions(self, picked: np.ndarray | None = None) -> np.ndarray:
        picked = np.arange(len(self)) if picked is None else picked
        return self.rows.start + picked if isinstance(self.rows, range) else self.rows[picked]

    def take(self, picked: np.ndarray) -> "Chunk":
        """Copy rows out, so that the chunk itself can be freed."""
        columns = {name: _taken(column, picked) for name, column in self.columns.items()}
        return Chunk(columns, self.positions(picked), self.clocks)

    def to_pandas(self) -> pd.DataFrame:
        columns = {name: c.to_pandas() if isinstance(c, Coded) else c for name, c in self.columns.items()}
        columns |= {name: clock.to_pandas(columns[name]) for name, clock in self.clocks.items() if name in columns}
        return pd.DataFrame(columns, index=self.positions())

    @staticmethod
    def concatenate(chunks: Sequence["Chunk"]) -> "Chunk":
        if len(chunks) == 1:
            return chunks[0]
        parts = {name: [chunk.columns[name] for chunk in chunks] for name in chunks[0].columns}
        doubles = [name for name, own in parts.items() if all(map(_holds_doubles, own))]
        # One large array gets huge pages, and so is filled several times faster than an array for each column.
        places = dict(zip(doubles, np.empty((len(doubles), sum(map(len, chunks))))))
        columns = {
            name: np.concatenate(own, out=places[name]) if name in places else concatenate(own, name)  # type: ignore[arg-type]
            for name, own in parts.items()
        }
        clocks = {name: clock for chunk in chunks for name, clock in chunk.clocks.items()}
        return Chunk(columns, np.concatenate([chunk.positions() for chunk in chunks]), clocks)


def _holds_doubles(column: Column) -> bool:
    return isinstance(column, np.ndarray) and column.dtype == np.float64


def _taken(column: Column, picked: np.ndarray) -> Column:
    """A column of IDs keeps only the picked rows' levels, so that a sample does not hold every ID."""
    # `take` is the faster, but it would copy a strided column whole.
    column = column.take(picked) if isinstance(column, np.ndarray) and column.flags.contiguous else column[picked]
    if not isinstance(column, Coded) or len(column.levels) <= _MOST_LEVELS_KEPT or column.kind == "ordered":
        return column
    used = np.unique(column.codes[column.codes >= 0])
    codes = np.where(column.codes < 0, -1, np.searchsorted(used, column.codes))
    return Coded(codes, tuple(column.levels[code] for code in used.tolist()), column.kind)
