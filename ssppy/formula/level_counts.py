"""The count of rows in each level of each factor, from which the design's columns and the rare levels follow."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ssppy.compiled import kernel, plain
from ssppy.data.column_types import is_in_sorted_order
from ssppy.data.columns import Coded, as_coded, merged_levels
from ssppy.errors import DataError
from ssppy.formula.frame import Frame, Variables
from ssppy.formula.term_algebra import MAX_COLUMNS
from ssppy.records import record

_MAX_CELLS = 1_000_000
CLASS = "(class)"  # the label of a discrete response
Margin = tuple[str, ...]  # discrete variables that are cross-tabulated together


def too_wide(what: str) -> DataError:
    return DataError(
        f"{what} would give the model more than {MAX_COLUMNS:,} columns. If it is an ID, absorb it, as in "
        "ssppy.glm('y ~ x | id', data), or leave it out; if it is a number stored as text, convert it."
    )


def _binary(frame: Frame, label: str) -> Coded | None:
    # The first rows rule out most columns.
    if not set(frame.first_values(label).tolist()) <= {0, 1}:
        return None
    ones = frame.is_one(label)
    if np.count_nonzero(ones) != np.count_nonzero(frame[label] != 0):
        return None
    return Coded(ones.view(np.int8), (0, 1), "factor")


def cell_codes(codes: Sequence[np.ndarray], sizes: Sequence[int]) -> np.ndarray:
    """Number the combinations of levels, the last one changing fastest."""
    cells = codes[0]
    for more, size in zip(codes[1:], sizes[1:]):
        cells = np.multiply(cells, size, dtype=np.int32)
        cells += more
    return cells


def count_cells(codes: Sequence[np.ndarray], sizes: Sequence[int]) -> np.ndarray:
    if list(sizes) == [2]:
        ones = np.count_nonzero(codes[0])
        return np.array([len(codes[0]) - ones, ones])
    if list(sizes) == [2, 2]:
        first, second, both = map(np.count_nonzero, (*codes, codes[0] & codes[1]))
        return np.array([[len(codes[0]) - first - second + both, second - both], [first - both, both]])
    counts = np.zeros(math.prod(sizes), np.int64)
    _count(plain(cell_codes(codes, sizes), np.int32), counts)
    return counts.reshape(sizes)


@kernel
def _count(cells: Any, counts: Any) -> None:
    """Unlike NumPy's bincount, it lets other threads run."""
    for cell in cells:
        if not 0 <= cell < len(counts):
            raise ValueError("A row has no level.")
        counts[np.uintp(cell)] += 1


def discrete_columns(frame: Frame, binary: bool) -> dict[str, Coded]:
    """The frame's factors, and with `binary` its numeric columns that hold zeros and ones alone."""
    found = {label: as_coded(frame[label]) for label in frame.variables.factors}
    for label, coded in found.items():
        if len(coded.levels) > MAX_COLUMNS:
            used, codes = np.unique(coded.codes, return_inverse=True)
            if len(used) > MAX_COLUMNS:
                raise too_wide(f"The factor {label!r}")
            found[label] = Coded(codes, tuple(coded.levels[code] for code in used), coded.kind)
    for label in frame.variables.predictors if binary else ():
        if frame.variables.shapes[label] == "number" and (zero_one := _binary(frame, label)) is not None:
            found[label] = zero_one
    return found


@record("level counts")
@dataclass(frozen=True)
class LevelCounts:
    n: int  # usable rows
    n_read: int
    n_incomplete: int
    missing: set[str]
    axes: dict[str, Coded]  # the levels of each discrete variable, and of CLASS
    counts: dict[Margin, np.ndarray]  # an axis per variable of the margin, then one for CLASS

    @staticmethod
    def of(frame: Frame, columns: dict[str, Coded]) -> "LevelCounts":
        """Tabulate each of `columns`, and those that share a term; by CLASS too, if that is among them."""
        sizes = {label: len(coded.levels) for label, coded in columns.items()}
        counts = {}
        for margin in _margins(frame.variables, columns):
            labels = (*margin, CLASS) if CLASS in columns else margin
            shape = _checked_shape(margin, [sizes[label] for label in labels])
            counted = count_cells([columns[label].codes for label in labels], shape) if labels else len(frame)
            counts[margin] = np.reshape(counted, shape if CLASS in columns else [*shape, 1])
        axes = {CLASS: Coded(np.empty(0), (0,), "factor")} | columns
        axes = {label: Coded(np.empty(0, int), coded.levels, coded.kind) for label, coded in axes.items()}
        return LevelCounts(len(frame), len(frame.chunk), frame.n_incomplete, frame.missing, axes, counts)

    def merge(self, other: "LevelCounts") -> "LevelCounts":
        # A column is binary only if it is so in every chunk.
        axes = {key: merged_levels([self.axes[key], other.axes[key]], key) for key in self.axes if key in other.axes}
        counts = {}
        for margin in filter(other.counts.__contains__, self.counts):
            labels = (*margin, CLASS)
            counts[margin] = np.zeros(_checked_shape(margin, [len(axes[label].levels) for label in labels]), int)
            for part in (self, other):
                positions = [_positions_among(part.axes[label].levels, axes[label].levels) for label in labels]
                counts[margin][np.ix_(*positions)] += part.counts[margin]
            if len(margin) == 1 and np.count_nonzero(counts[margin].any(axis=1)) > MAX_COLUMNS:
                raise too_wide(f"The factor {margin[0]!r}")
        n, n_read, n_incomplete = (
            self.n + other.n,
            self.n_read + other.n_read,
            self.n_incomplete + other.n_incomplete,
        )
        return LevelCounts(n, n_read, n_incomplete, self.missing | other.missing, axes, counts)

    def _stored(self, rows: bool) -> "LevelCounts":
        """Without the levels that no usable row has, unless a merge needs them to keep a declared order."""
        axes, counts = dict(self.axes), self.counts
        for label, axis in self.axes.items():
            if (label,) in counts and is_in_sorted_order(axis):
                used = np.flatnonzero(counts[(label,)].any(axis=1))
                axes[label] = replace(axis, levels=tuple(axis.levels[code] for code in used))
                counts = {m: table.take(used, m.index(label)) if label in m else table for m, table in counts.items()}
        return replace(self, axes=axes, counts=counts)

    def used_levels(self, label: str) -> list[Hashable]:
        """The levels that usable rows have, in R's order."""
        totals = self.counts[()] if label == CLASS else self.counts[(label,)].sum(axis=1)
        return [self.axes[label].levels[code] for code in self.axes[label].level_order() if totals[code]]

    def require_rows(self) -> None:
        if not self.n_read:
            raise DataError("The data has no rows.")
        if not self.n:
            lacking = f"{self.n_incomplete:,} lack {' or '.join(sorted(self.missing))}" if self.n_incomplete else ""
            rest = self.n_read - self.n_incomplete
            excluded = f"{rest:,} are excluded by subset or a weight of 0" if rest else ""
            reasons = " and ".join(filter(None, [lacking, excluded]))
            raise DataError(f"No rows are left to fit: from row 0 to row {self.n_read - 1}, {reasons}.")


def _margins(variables: Variables, discrete: dict[str, Coded]) -> list[Margin]:
    margins: list[Margin] = [(), *((label,) for label in discrete if label != CLASS)]
    for term in variables.terms:
        margins.append(tuple(label for label in term if variables.shapes[label] == "factor"))
        if all(label in discrete for label in term):
            margins.append(term)
    return list(dict.fromkeys(margins))


def _checked_shape(margin: Margin, shape: list[int]) -> list[int]:
    if math.prod(shape) > _MAX_CELLS:
        raise too_wide(f"The term {':'.join(margin)!r}" if margin else "The response")
    return shape


def _positions_among(levels: tuple[Hashable, ...], among: tuple[Hashable, ...]) -> Any:
    return Coded(np.arange(len(levels)), levels).codes_in(among)
