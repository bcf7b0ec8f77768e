"""The levels of an absorbed effect: a code for each of their keys, and their labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ssppy.compiled import kernel, plain
from ssppy.data.columns import Coded, Column
from ssppy.errors import DataError
from ssppy.formula.frame import Frame

MOST_LEVEL_SUMS = 250_000_000


def check_size(n_levels: int, n_columns: int) -> None:
    """Each level has a sum for each column of the model, and four more numbers."""
    if n_levels * (n_columns + 4) > MOST_LEVEL_SUMS:
        raise DataError(
            f"With {n_columns:,} columns, at most {MOST_LEVEL_SUMS // (n_columns + 4):,} levels can be absorbed, and "
            f"the effects have at least {n_levels:,}. Move any factor with many levels after the |, or use fewer."
        )


class KeyIndex:
    """A hash table that numbers int64 keys in the order in which they are added."""

    def __init__(self, keys: np.ndarray) -> None:
        self._keys, self._slots, self._size = np.empty(0, np.int64), np.full(1, -1, np.int32), 0
        self.first_rows = self.add(keys)

    def __len__(self) -> int:
        return self._size

    @property
    def keys(self) -> np.ndarray:
        return self._keys[: self._size]

    def add(self, keys: np.ndarray) -> np.ndarray:
        """Return the positions in `keys` of those that were new."""
        if (most := self._size + len(keys)) > len(self._keys):
            held, capacity = self.keys, 1 << most.bit_length()
            self._keys, self._slots = np.empty(capacity, np.int64), np.full(2 * capacity, -1, np.int32)
            _insert(held, self._slots, self._keys, 0)
        new = _insert(plain(keys, np.int64), self._slots, self._keys, self._size)
        self._size += len(new)
        return new

    def codes(self, keys: np.ndarray) -> np.ndarray:
        """-1 for a key that was never added."""
        return _look_up(plain(keys, np.int64), plain(self._slots, np.int32), plain(self._keys, np.int64))


@kernel
def _slot_of(key: int, slots: Any, known: Any) -> int:
    """Double hashing. The first slot is the key's low bits, so that consecutive IDs stay close in memory."""
    mask = len(slots) - 1
    slot = key & mask
    while slots[slot] >= 0 and known[slots[slot]] != key:
        slot = (slot + ((((key ^ (key >> 32)) * 0x5851F42D4C957F2D) >> 32) | 1)) & mask
    return slot


@kernel
def _insert(keys: Any, slots: Any, known: Any, size: int) -> Any:
    new, count = np.empty(len(keys), np.int64), 0
    for i in range(len(keys)):
        slot = _slot_of(keys[i], slots, known)
        if slots[slot] < 0:
            slots[slot], known[size + count], new[count] = size + count, keys[i], i
            count += 1
    return new[:count].copy()


@kernel
def _look_up(keys: Any, slots: Any, known: Any) -> Any:
    codes = np.empty(len(keys), np.int32)
    for i in range(len(keys)):
        codes[i] = slots[_slot_of(keys[i], slots, known)]
    return codes


@dataclass
class Levels:
    """Those of one effect, in the order of first appearance. ``+`` is the fold's merge, and changes its left side."""

    keys: np.ndarray
    runs: list[list[Column]]  # for each run of levels, the values of each of the effect's variables
    n_columns: int
    _index: KeyIndex | None = None

    @classmethod
    def of(cls, frame: Frame, labels: tuple[str, ...], keys: np.ndarray) -> "Levels":
        first = KeyIndex(keys).first_rows
        return cls(keys[first], [[frame.values(label)[first] for label in labels]], len(frame.variables.terms))

    @property
    def index(self) -> KeyIndex:
        if self._index is None:
            self._index = KeyIndex(self.keys)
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
