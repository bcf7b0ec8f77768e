"""The two forms that a column takes: an array of numbers, or codes into levels."""

import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ssppy.errors import DataError
from ssppy.records import record

# "text", and a "sorted" factor, are put in order once all values are known; the others declare an order.
LevelKind = Literal["text", "sorted", "factor", "ordered", "logical"]


@record("coded")
@dataclass(frozen=True)
class Coded:
    """Values as positions in `levels`, with -1 for a missing one. Two chunks may code differently."""

    codes: np.ndarray
    levels: tuple[Hashable, ...]
    kind: LevelKind = "text"

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Coded":
        return replace(self, codes=self.codes[rows])

    def look_up(self, per_level: Any, missing: Any) -> np.ndarray:
        """Spread one value per level over the rows."""
        return np.append(per_level, np.asarray(missing)).take(self.codes)

    def codes_in(self, levels: Sequence[Hashable]) -> np.ndarray:
        """Each row's position in `levels`; -1 if it is missing or not among them."""
        if self.levels == tuple(levels):
            return self.codes
        position = {level: code for code, level in enumerate(levels)}
        return self.look_up(np.array([position.get(level, -1) for level in self.levels], np.intp), -1)

    def distinct(self) -> "Coded":
        """Merge repeated levels, and make a level of None missing."""
        levels = tuple(level for level in dict.fromkeys(self.levels) if level is not None)
        return Coded(self.codes_in(levels), levels, self.kind)

    def level_order(self) -> list[int]:
        order = range(len(self.levels))
        if self.kind in ("text", "sorted"):
            return sorted(order, key=lambda code: sort_key(self.levels[code]))
        return list(order)

    def to_pandas(self) -> Any:
        if self.kind == "logical":
            return pd.arrays.BooleanArray(self.codes == 1, self.codes < 0)
        values = pd.Categorical.from_codes(self.codes, list(self.levels), ordered=self.kind == "ordered")
        return np.asarray(values) if self.kind == "text" else values


# An array keeps its stored type; NaN marks a missing number. A logical column with gaps is Coded.
Column = np.ndarray | Coded


@record("clock")
class Clock(NamedTuple):
    """What the numbers of a date or time column count. It rides on the array's dtype."""

    seconds: int
    zone: str | None = None

    def mark(self, values: np.ndarray) -> np.ndarray:
        return values.view(np.dtype(values.dtype, metadata={"clock": self}))

    @staticmethod
    def of(column: Any) -> "Clock | None":
        return (column.dtype.metadata or {}).get("clock") if isinstance(column, np.ndarray) else None


LOGICAL_LEVELS = (False, True)
_PLAIN_LETTERS = str.maketrans({"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d"})
_PUNCTUATION = "\t\n\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"


def sort_key(level: Any) -> Any:
    """Order text as R does in an English locale: by letters, then accents, then lower case first."""
    if not isinstance(level, str):
        return False, level
    accented = unicodedata.normalize("NFKD", level.casefold())
    letters = [
        (0, _PUNCTUATION.index(char)) if char in _PUNCTUATION else (1 + char.isalnum(), ord(char))
        for char in accented.translate(_PLAIN_LETTERS)
        if not unicodedata.combining(char)
    ]
    return True, letters, accented, not level.isascii(), level.swapcase()


def merged_levels(parts: Iterable[Coded]) -> Coded:
    """An empty column with the levels of all `parts`. Unordered parts that disagree are sorted."""
    parts = list(parts)
    levels = tuple(dict.fromkeys(level for part in parts for level in part.levels))
    kinds = {part.kind for part in parts}
    kind = kinds.pop() if len(kinds) == 1 else "text"
    if kind in ("factor", "ordered"):
        longest = max((part.levels for part in parts), key=len)
        if all(_is_subsequence(part.levels, longest) for part in parts):
            levels = longest
        elif kind == "factor":
            kind = "sorted"
    return Coded(np.empty(0, np.intp), levels, kind)


def _is_subsequence(short: tuple[Hashable, ...], long: tuple[Hashable, ...]) -> bool:
    remaining = iter(long)
    return all(level in remaining for level in short)


def as_coded(column: Column) -> Coded:
    """Read any column as levels, as R's factor() does."""
    if isinstance(column, Coded):
        return column
    if column.dtype == bool:
        return Coded(column.view(np.int8), LOGICAL_LEVELS, "logical")
    codes, values = pd.factorize(column)
    # A whole number is the same level whether a chunk stored it as an integer or as a float.
    # As in R, other numbers are one level if they agree to 15 digits.
    levels = tuple(int(v) if v % 1 == 0 else float(f"{v:.15g}") for v in values.tolist())
    return Coded(codes, levels, "sorted").distinct()


def concatenate(parts: Sequence[Column]) -> Column:
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)  # type: ignore[arg-type]
    coded = [as_coded(part) for part in parts]
    merged = merged_levels(coded)
    return replace(merged, codes=np.concatenate([part.codes_in(merged.levels) for part in coded]))


def from_arrow(name: str, values: pa.Array | pa.ChunkedArray) -> Column:
    """As in R, a date counts days and a time counts seconds since 1970."""
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    stored, types = values.type, pa.types
    if types.is_integer(stored) or types.is_floating(stored):
        return values.to_numpy(zero_copy_only=False)
    if types.is_boolean(stored):
        if not values.null_count:
            return values.to_numpy(zero_copy_only=False)
        return Coded(values.cast(pa.int8()).fill_null(-1).to_numpy(), LOGICAL_LEVELS, "logical")
    if types.is_dictionary(stored):
        return _from_dictionary(values, "ordered" if stored.ordered else "factor")
    if types.is_string(stored) or types.is_large_string(stored) or types.is_string_view(stored):
        return _from_dictionary(pc.dictionary_encode(values), "text")
    if types.is_decimal(stored) or types.is_null(stored):
        return from_arrow(name, values.cast(pa.float64()))
    if types.is_date(stored):
        return Clock(86400).mark(values.cast(pa.date32()).cast(pa.int32()).to_numpy(zero_copy_only=False))
    if types.is_time(stored) or types.is_timestamp(stored) or types.is_duration(stored):
        ticks = values.cast(pa.int32() if types.is_time32(stored) else pa.int64())
        seconds = ticks.to_numpy(zero_copy_only=False) / {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[stored.unit]
        return Clock(1, getattr(stored, "tz", None)).mark(seconds)
    raise DataError(f"Column {name!r} holds {stored}, but a model needs numbers, text, logicals or dates.")


def _from_dictionary(values: pa.DictionaryArray, kind: LevelKind) -> Coded:
    levels = tuple(values.dictionary.to_pylist())
    codes = values.indices.cast(pa.from_numpy_dtype(code_type(len(levels))), safe=False)
    return Coded((codes.fill_null(-1) if codes.null_count else codes).to_numpy(), levels, kind).distinct()


def code_type(n_levels: int) -> np.dtype:
    return np.min_scalar_type(-n_levels - 1)
