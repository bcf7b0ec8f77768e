"""The count of rows in each level of each factor, which fixes the design and finds what is rare."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ssppy.data.columns import Coded, as_coded, merged_levels
from ssppy.errors import DataError
from ssppy.formula.frame import Frame, Variables
from ssppy.records import record

MAX_COLUMNS = 5000
_MAX_CELLS = 1_000_000
CLASS = "(class)"
Group = tuple[str, ...]


def too_wide(what: str) -> DataError:
    return DataError(
        f"{what} would give the model more than {MAX_COLUMNS:,} columns. If it is an ID, leave it out; "
        "if it is a number stored as text, convert it."
    )


def _binary(frame: Frame, label: str) -> Coded | None:
    # A glance at the first rows rules out most columns.
    if not set(frame.first_values(label).tolist()) <= {0, 1}:
        return None
    ones = frame[label] == 1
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
    return np.bincount(cell_codes(codes, sizes), minlength=math.prod(sizes)).reshape(sizes)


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
    counts: dict[Group, np.ndarray]  # an axis per variable of the group, then one for CLASS

    @staticmethod
    def of(frame: Frame, columns: dict[str, Coded]) -> "LevelCounts":
        """Count `columns` singly, and as they meet in terms; each split by CLASS, if that is among them."""
        sizes = {label: len(coded.levels) for label, coded in columns.items()}
        counts = {}
        for group in _groups(frame.variables, columns):
            labels = (*group, CLASS) if CLASS in columns else group
            shape = _checked_shape(group, [sizes[label] for label in labels])
            counted = count_cells([columns[label].codes for label in labels], shape) if labels else len(frame)
            counts[group] = np.reshape(counted, shape if CLASS in columns else [*shape, 1])
        axes = {CLASS: Coded(np.empty(0), (0,), "factor")} | columns
        axes = {label: Coded(np.empty(0, int), coded.levels, coded.kind) for label, coded in axes.items()}
        return LevelCounts(len(frame), len(frame.chunk), frame.n_incomplete, frame.missing, axes, counts)

    def merge(self, other: "LevelCounts") -> "LevelCounts":
        # A column is binary only if it is so in every chunk.
        axes = {key: merged_levels([axis, other.axes[key]]) for key, axis in self.axes.items() if key in other.axes}
        counts = {}
        for group in filter(other.counts.__contains__, self.counts):
            labels = (*group, CLASS)
            counts[group] = np.zeros(_checked_shape(group, [len(axes[label].levels) for label in labels]), int)
            for part in (self, other):
                places = [_places(part.axes[label].levels, axes[label].levels) for label in labels]
                counts[group][np.ix_(*places)] += part.counts[group]
            if len(group) == 1 and np.count_nonzero(counts[group].any(axis=1)) > MAX_COLUMNS:
                raise too_wide(f"The factor {group[0]!r}")
        n, n_read, n_incomplete = (
            self.n + other.n,
            self.n_read + other.n_read,
            self.n_incomplete + other.n_incomplete,
        )
        return LevelCounts(n, n_read, n_incomplete, self.missing | other.missing, axes, counts)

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


def _groups(variables: Variables, discrete: dict[str, Coded]) -> list[Group]:
    groups: list[Group] = [(), *((label,) for label in discrete if label != CLASS)]
    for term in variables.terms:
        groups.append(tuple(label for label in term if variables.shapes[label] == "factor"))
        if all(label in discrete for label in term):
            groups.append(term)
    return list(dict.fromkeys(groups))


def _checked_shape(group: Group, shape: list[int]) -> list[int]:
    if math.prod(shape) > _MAX_CELLS:
        raise too_wide(f"The term {':'.join(group)!r}" if group else "The response")
    return shape


def _places(levels: tuple[Hashable, ...], among: tuple[Hashable, ...]) -> Any:
    return Coded(np.arange(len(levels)), levels).codes_in(among)
