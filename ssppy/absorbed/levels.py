"""The levels of an absorbed effect: a code for each of their keys, and their labels."""

from dataclasses import dataclass

import numpy as np

from ssppy.data.columns import Coded, Column
from ssppy.errors import DataError
from ssppy.formula.frame import Frame
from ssppy.inference.key_index import KeyIndex

MOST_LEVEL_SUMS = 250_000_000


def check_size(n_levels: int, n_columns: int) -> None:
    """Each level has a sum for each column of the model, and four more numbers."""
    if n_levels * (n_columns + 4) > MOST_LEVEL_SUMS:
        raise DataError(
            f"With {n_columns:,} columns, at most {MOST_LEVEL_SUMS // (n_columns + 4):,} levels can be absorbed, and "
            f"the effects have at least {n_levels:,}. Move any factor with many levels after the |, or use fewer."
        )


@dataclass
class Levels:
    """Those of one effect, in the order of first appearance. ``+`` is the fold's merge, and changes its left side."""

    keys: np.ndarray
    runs: list[list[Column]]  # for each run of levels, the values of each of the effect's variables
    n_columns: int
    _index: KeyIndex | None = None

    @classmethod
    def of(cls, frame: Frame, labels: tuple[str, ...], keys: np.ndarray) -> "Levels":
        first = KeyIndex(len(keys)).add(keys)
        return cls(keys[first], [[frame.values(label)[first] for label in labels]], len(frame.variables.terms))

    @property
    def index(self) -> KeyIndex:
        if self._index is None:
            self._index = KeyIndex.of(self.keys)
        return self._index

    def __add__(self, other: "Levels") -> "Levels":
        if (new := self.index.add(other.keys)).size:
            columns = other.runs[0] if len(other.runs) == 1 else other.labels()
            self.runs.append([_plain_values(column[new]) for column in columns])
        self.keys = self.index.keys
        check_size(len(self.keys), self.n_columns)
        return self

    def labels(self) -> list[np.ndarray]:
        """An array for each of the effect's variables."""
        columns = [list(map(_plain_values, parts)) for parts in zip(*self.runs)]
        return [np.concatenate([part for part in parts if len(part)] or parts) for parts in columns]


def _plain_values(column: Column) -> np.ndarray:
    if not isinstance(column, Coded):
        return column
    return np.fromiter((column.levels[code] for code in column.codes.tolist()), object, len(column))
