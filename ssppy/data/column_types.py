"""The type that a fit found for a column, and the conversion of other rows to it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.data.columns import LOGICAL_LEVELS, Clock, Coded, Column, LevelKind, as_coded, sort_key
from ssppy.data.time_units import have_one_unit, in_unit, time_labels, time_value
from ssppy.errors import DataError
from ssppy.records import record

_WORDS = {"number": "numbers", "logical": "logicals", "text": "text", "levels": "a factor's levels"}
_TRUTH: dict[Hashable, int] = {0: 0, 1: 1, "FALSE": 0, "TRUE": 1, "False": 0, "True": 1, "false": 0, "true": 1}


@record("column type")
@dataclass(frozen=True)
class ColumnType:
    """A column's kind of value, its unit, and the levels that it declares."""

    kind: Literal["number", "time", "logical", "text", "levels"]  # "levels" are labels other than text
    clock: Clock | None = None  # for "time"
    declared: Coded | None = None  # an empty column with the levels, in their order
    is_float32: bool = False

    @staticmethod
    def of(chunk: Chunk, name: str, with_levels: bool = False) -> "ColumnType":
        """An ordered column keeps its levels in any case."""
        column = chunk.columns[name]
        if name in chunk.clocks:
            return ColumnType("time", chunk.clocks[name])
        if isinstance(column, np.ndarray):
            return ColumnType("logical" if column.dtype == bool else "number", is_float32=column.dtype == np.float32)
        if column.kind == "logical":
            return ColumnType("logical")
        kind: Literal["text", "levels"] = "text" if all(isinstance(v, str) for v in column.levels) else "levels"
        if column.kind == "ordered" or (with_levels and column.kind == "factor"):
            return ColumnType(kind, declared=replace(column, codes=np.empty(0, int)))
        return ColumnType(kind)

    def _stored(self, rows: bool) -> "ColumnType":
        """Declared levels may name rows that the fit left out. They stay only if sorting or a conversion needs them."""
        if rows or self.declared is None or not is_in_sorted_order(self.declared):
            return self
        spell_values = all(str(v) in _TRUTH or str(v).lstrip("+-.")[:1].isdigit() for v in self.declared.levels)
        return self if spell_values else replace(self, declared=None)

    def __str__(self) -> str:
        return str(self.clock or _WORDS[self.kind])

    def has_unit_of(self, other: "ColumnType") -> bool:
        """Whether a number of one means what the same number of the other does."""
        return have_one_unit(self.clock, other.clock) if self.clock and other.clock else self.clock is other.clock

    def ranks_as(self, other: "ColumnType") -> bool:
        """Whether < means the same in both for the levels that they share. Plain text ranks alphabetically."""
        orders = [
            own.declared.levels for own in (self, other) if own.declared is not None and own.declared.kind == "ordered"
        ]
        if len(orders) == 1 and self.kind == other.kind == "text":
            orders.append(tuple(sorted(orders[0], key=sort_key)))
        shared = set(orders[0]).intersection(*orders) if orders else set()
        return len({tuple(level for level in order if level in shared) for order in orders}) <= 1

    def convert(self, column: Column, clock: Clock | None) -> Column:
        """`clock` is the column's own. Raise ValueError where no conversion keeps the meaning."""
        if self.clock:
            return _as_times(column, clock, self.clock)
        if clock and not is_all_missing(column):
            if self.kind not in ("text", "levels") or isinstance(column, Coded):
                raise ValueError
            column = time_labels(column, clock, self.kind == "text")
        if self.kind == "number":
            return _narrowed(_as_numbers(column)) if self.is_float32 else _as_numbers(column)
        return _as_logicals(column) if self.kind == "logical" else self._as_labels(as_coded(column))

    def _as_labels(self, column: Coded) -> Coded:
        if self.kind == "text" and not all(isinstance(level, str) for level in column.levels):
            spelled = tuple(str(v).upper() if isinstance(v, bool) else str(v) for v in column.levels)
            column = Coded(column.codes, spelled, "text" if column.kind in ("sorted", "logical") else column.kind)
            known = () if self.declared is None else self.declared.levels
            if not set(_used_levels(column).levels) <= set(known):
                raise ValueError("the number 1 could stand for '1', '01' or '1.0'")
        if self.declared is None:  # an order that the fit did not have would change comparisons and contrasts
            unordered: LevelKind = "text" if self.kind == "text" else "sorted"
            return replace(column, kind=unordered) if column.kind == "ordered" else column
        levels, kind = self.declared.levels, self.declared.kind
        if self.kind == "levels":  # as in R, the text "2" is the level 2
            by_spelling: dict[Hashable, Hashable] = {str(level): level for level in levels}
            column = replace(column, levels=tuple(by_spelling.get(v, v) for v in column.levels)).distinct()
        codes = column.codes_in(levels)
        if codes is column.codes or not np.any((codes < 0) & (column.codes >= 0)):
            return Coded(codes, levels, kind)
        # A new level has a place in the order only if the new data declares one.
        return column if column.kind == kind else replace(column, kind="sorted")


def converted(types: Mapping[str, ColumnType], chunk: Chunk) -> Chunk:
    """The chunk with its columns in `types`. One that cannot be converted is refused by name."""
    columns, clocks = dict(chunk.columns), dict(chunk.clocks)
    for name in filter(types.__contains__, chunk.columns):
        wanted = types[name]
        try:
            columns[name] = wanted.convert(columns[name], clocks.pop(name, None))
        except (ValueError, TypeError) as error:
            cause = f" ({str(error).splitlines()[0]:.120})" if str(error) else ""
            raise DataError(
                f"Column {name!r} holds {ColumnType.of(chunk, name)} here, but the fit had {wanted}{cause}. "
                "Give it the type that it had in the fit."
            ) from None
        if wanted.clock:
            clocks[name] = wanted.clock
    return Chunk(columns, chunk.rows, clocks)


def is_in_sorted_order(column: Coded) -> bool:
    """Whether the order of its levels follows from their labels, so that any of them can be left out."""
    if column.kind == "factor" and all(isinstance(level, str) for level in column.levels):
        return list(replace(column, kind="sorted").level_order()) == list(range(len(column.levels)))
    return column.kind in ("text", "sorted")


def is_all_missing(column: Column) -> bool:
    return bool(np.all(column.codes < 0 if isinstance(column, Coded) else column != column))


def _used_levels(column: Coded) -> Coded:
    used = np.flatnonzero(np.bincount(column.codes[column.codes >= 0]))
    levels = tuple(column.levels[code] for code in used)
    return Coded(column.codes_in(levels), levels, column.kind)


def _as_numbers(column: Column) -> np.ndarray:
    if isinstance(column, np.ndarray):
        return column.view(np.int8) if column.dtype == bool else column
    column = _used_levels(column)
    return column.look_up([float(level) for level in column.levels], np.nan)  # type: ignore[arg-type]


def _narrowed(column: np.ndarray) -> np.ndarray:
    """Doubles as float32 if that loses nothing, so that a widened 0.1 still equals a typed 0.1."""
    if column.dtype != float:
        return column
    with np.errstate(over="ignore", under="ignore"):
        narrow = column.astype(np.float32)
    return narrow if np.array_equal(narrow, column, equal_nan=True) else column


def _as_logicals(column: Column) -> Column:
    if column.kind == "logical" if isinstance(column, Coded) else column.dtype == bool:
        return column
    coded = _used_levels(as_coded(column))
    for level in coded.levels:
        if level not in _TRUTH:
            raise ValueError(f"{level!r} is neither true nor false")
    codes = coded.look_up(np.array([_TRUTH[level] for level in coded.levels], np.int8), np.int8(-1))
    return Coded(codes, LOGICAL_LEVELS, "logical") if (codes < 0).any() else codes == 1


def _as_times(column: Column, own: Clock | None, wanted: Clock) -> np.ndarray:
    if own is None:
        if is_all_missing(column):
            return np.full(len(column), np.nan)
        if isinstance(column, np.ndarray):
            raise ValueError("a number has no unit")
        column = _used_levels(column)
        return column.look_up([time_value(level, wanted) for level in column.levels], np.nan)
    assert isinstance(column, np.ndarray)
    return column if is_all_missing(column) else in_unit(column, own, wanted)
