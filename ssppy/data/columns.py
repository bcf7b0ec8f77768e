"""The two forms that a column takes: an array of numbers, or codes into levels."""

import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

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
        return Coded(self.codes[rows], self.levels, self.kind)

    def look_up(self, per_level: Any, missing: Any) -> np.ndarray:
        """Spread one value per level over the rows."""
        return np.append(per_level, np.asarray(missing)).take(self.codes)

    def codes_in(self, levels: Sequence[Hashable]) -> np.ndarray:
        """Each row's position in `levels`; -1 if it is missing or not among them."""
        if self.levels == tuple(levels):
            return self.codes
        position = {level: code for code, level in enumerate(levels)}
        return np.array([*(position.get(level, -1) for level in self.levels), -1], np.int32).take(self.codes)

    def distinct(self) -> "Coded":
        """Merge repeated levels, and make a level of None missing."""
        levels = tuple(level for level in dict.fromkeys(self.levels) if level is not None)
        return self if len(levels) == len(self.levels) else Coded(self.codes_in(levels), levels, self.kind)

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
    """What the numbers of a date or time column count."""

    seconds: int  # in one unit: DAY for a date, and otherwise 1
    zone: str | None = None
    is_span: bool | None = None  # a duration or a time of day, not an instant; release 0.1.0 did not record it

    def __str__(self) -> str:
        if self.is_span:
            return "durations or times of day"
        return "dates" if self.seconds == DAY else f"timestamps in {self.zone or 'no time zone'}"

    def to_pandas(self, values: np.ndarray) -> Any:
        microseconds = np.rint(values * (self.seconds * 1e6))
        ticks = np.where(np.isfinite(microseconds), microseconds, -(2.0**63)).astype(np.int64)  # the least is NaT
        if self.is_span:
            return ticks.view("m8[us]")
        return pd.array(ticks.view("M8[us]")).tz_localize("UTC").tz_convert(self.zone)


DAY = 86400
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


def sortable(labels: np.ndarray) -> np.ndarray:
    """Numbers that sort as `labels` do under `sort_key`."""
    if labels.dtype != object:
        return labels
    codes, levels = pd.factorize(labels)
    return np.argsort(sorted(range(len(levels)), key=lambda code: sort_key(levels[code])))[codes]


def normalised(levels: Sequence[Hashable]) -> tuple[Hashable, ...]:
    """Text in Unicode's form NFC, so that labels which look the same are the same."""
    return tuple(unicodedata.normalize("NFC", v) if isinstance(v, str) and not v.isascii() else v for v in levels)


def merged_levels(parts: Iterable[Coded], name: str = "A factor") -> Coded:
    """An empty column with the levels of all `parts`. Unordered parts that disagree are sorted."""
    parts = list(parts)
    parts = [part for part in parts if part.levels] or parts
    levels = tuple(dict.fromkeys(level for part in parts for level in part.levels))
    kinds = {part.kind for part in parts}
    if "ordered" in kinds:
        orders = list(dict.fromkeys(part.levels for part in parts if part.kind == "ordered"))
        return Coded(np.empty(0, np.intp), _only_order(levels, orders, name), "ordered")
    kind = kinds.pop() if len(kinds) == 1 else "text"
    if kind == "factor":
        longest = max((part.levels for part in parts), key=len)
        if all(_is_subsequence(part.levels, longest) for part in parts):
            levels = longest
        else:
            kind = "sorted"
    return Coded(np.empty(0, np.intp), levels, kind)


def _only_order(levels: tuple[Hashable, ...], orders: list[tuple[Hashable, ...]], name: str) -> tuple[Hashable, ...]:
    """The one order of `levels` that agrees with all `orders`. None, or more than one, is an error."""
    if len(orders) == 1 and len(orders[0]) == len(levels):
        return orders[0]
    steps = {step for order in orders for step in pairwise(order)}
    graph = TopologicalSorter[Hashable](dict.fromkeys(levels, ()))
    for lower, higher in steps:
        graph.add(higher, lower)
    with suppress(CycleError):
        if steps.issuperset(pairwise(order := tuple(graph.static_order()))):
            return order
    declared = " and ".join(f"{' < '.join(map(str, order)):.100}" for order in orders[:3])
    raise DataError(
        f"{name} is ordered, but the parts of the data declare {declared}, which does not fix one order of "
        f"{list(levels)!s:.200}. Give every part the same levels, or write ordered(x, levels = c(...))."
    )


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
    if column.dtype == np.float32:
        values = values.astype(str).astype(float)  # the level 0.1, and not 0.100000001490116
    # A whole number is the same level whether a chunk stored it as an integer or as a float.
    # As in R, other numbers are one level if they agree to 15 digits.
    levels = tuple(int(v) if v % 1 == 0 else float(f"{v:.15g}") for v in values.tolist())
    return Coded(codes, levels, "sorted").distinct()


def concatenate(parts: Sequence[Column], name: str = "A factor") -> Column:
    if len(parts) == 1:
        return parts[0]
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)  # type: ignore[arg-type]
    coded = [as_coded(part) for part in parts]
    merged = merged_levels(coded, name)
    return replace(merged, codes=np.concatenate([part.codes_in(merged.levels) for part in coded]))


def code_type(n_levels: int) -> np.dtype:
    return np.min_scalar_type(-n_levels - 1)
