"""Numbers for 64-bit keys, in the order of first appearance. Unlike `pd.factorize`, it goes on over many calls."""

from typing import Any

import numpy as np

from ssppy.compiled import kernel, plain


class KeyIndex:
    """A hash table. The first probe is the key's own low bits, so that consecutive integers are indexed directly."""

    def __init__(self, expected: int = 0) -> None:
        capacity = 1 << max(expected.bit_length(), 9)
        self._keys, self._table, self._count = np.empty(capacity, np.int64), np.full(2 * capacity, -1, np.int32), 0
        self._bits = 0  # those that any key has

    @classmethod
    def of(cls, keys: np.ndarray) -> "KeyIndex":
        (index := cls(len(keys))).codes(keys)
        return index

    def __len__(self) -> int:
        return self._count

    @property
    def keys(self) -> np.ndarray:
        return self._keys[: self._count]

    def add(self, keys: np.ndarray) -> np.ndarray:
        """Return the positions in `keys` at which new ones first appear."""
        known = self._count
        return _first_rows(self.codes(keys), known, self._count)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """`codes`, with -1 for a new key. It changes nothing, so threads may share the index."""
        return _find(plain(keys, np.int64), plain(self._table, np.int32), plain(self._keys, np.int64))

    def codes(self, keys: np.ndarray) -> np.ndarray:
        """Each key's position in `self.keys`, to which new ones are appended."""
        keys, codes, done = plain(keys, np.int64), np.empty(len(keys), np.intp), 0
        self._keys, self._table = plain(self._keys, np.int64), plain(self._table, np.int32)
        self._bits |= int(np.bitwise_or.reduce(keys.view(np.uint64)))
        while True:
            is_direct = self._bits < len(self._table)
            done, self._count = _look_up(keys, done, self._table, self._keys, self._count, codes, is_direct)
            if done == len(keys):
                return codes
            known = self._keys
            self._keys, self._table = np.empty(2 * len(known), np.int64), np.full(4 * len(known), -1, np.int32)
            _look_up(known, 0, self._table, self._keys, 0, np.empty(len(known), np.intp), False)


@kernel
def _slot(key: int, table: Any, known: Any) -> Any:
    """Where `key` is in `table`, or would go, by double hashing."""
    mask = np.uintp(len(table) - 1)
    at = np.uintp(key) & mask
    while table[at] >= 0 and known[np.uintp(table[at])] != key:
        mixed = (np.uintp(key) ^ np.uintp(key) >> np.uintp(32)) * np.uintp(0x9E3779B97F4A7C15)
        at = (at + (mixed >> np.uintp(32) | np.uintp(1))) & mask
    return at


@kernel
def _look_up(keys: Any, start: int, table: Any, known: Any, count: int, codes: Any, is_direct: bool) -> Any:
    """It stops where `known` is full, and returns that position and the new count.

    `is_direct` says that all keys are positions in `table`, so that none can collide.
    """
    for i in range(start, len(keys)):
        at = np.uintp(keys[i]) if is_direct else _slot(keys[i], table, known)
        if table[at] < 0:
            if count == len(known):
                return i, count
            table[at], known[count] = count, keys[i]
            count += 1
        codes[i] = table[at]
    return len(keys), count


@kernel
def _find(keys: Any, table: Any, known: Any) -> Any:
    codes = np.empty(len(keys), np.int32)
    for i in range(len(keys)):
        codes[i] = table[_slot(keys[i], table, known)]
    return codes


@kernel
def _first_rows(codes: Any, low: int, high: int) -> Any:
    """Where each code from `low` up to `high` first appears. They do so in order."""
    rows, found = np.empty(high - low, np.int64), 0
    for i in range(len(codes)):
        if codes[i] == low + found:
            rows[found] = i
            found += 1
    return rows
