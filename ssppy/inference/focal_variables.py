"""The variables whose effects can be asked for, and the model's rows with one of them changed."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ssppy.data.columns import LOGICAL_LEVELS, Coded, Column, as_coded, merged_levels
from ssppy.formula.coercion import number
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.formula.nodes import Call, Named, Node
from ssppy.matrix.design import Design

_STEP = 1e-5  # of a difference quotient, relative to the scale on which a transform bends


@dataclass(frozen=True)
class Focal:
    """A column of the data, or a factor that the formula makes of columns, such as cut(x, 3)."""

    name: str  # in the results
    column: str | None  # None for a factor that is changed itself
    levels: list[Hashable] | None = None  # as the results name them; None for a number
    values: list[Hashable] | None = None  # of the column, at each level

    def affected(self, design: Design) -> list[str]:
        """The labels of the model's variables that change with it."""
        variables = design.variables
        if self.column is None:
            return [self.name]
        return [v for v in (*variables.predictors, *variables.offsets) if self.column in variables.nodes[v].columns()]

    def at_level(self, design: Design, frame: Frame, position: int) -> Frame:
        """`frame` with every row at one level. It must keep all rows of its chunk."""
        if self.column is None or self.affected(design) == [self.name]:
            codes = np.full(len(frame), position)
            return frame.with_value(self.name, Coded(codes, tuple(design.levels[self.name]), "factor"))
        assert self.values
        return self.at_value(frame, self.values[position])

    def at_value(self, frame: Frame, value: Any) -> Frame:
        old = frame.chunk.columns[str(self.column)]
        new: Column = np.full(len(frame), value)
        if isinstance(old, Coded):
            levels = old.levels if value in old.levels else (*old.levels, value)
            new = Coded(np.full(len(frame), levels.index(value)), levels, old.kind)
        chunk = replace(frame.chunk, columns=frame.chunk.columns | {str(self.column): new})
        return Frame(frame.variables, chunk, checked=())


def focal_variables(design: Design, dataset: Dataset) -> Iterator[Focal]:
    """In the formula's order. `dataset` is read only for text that enters the model through numbers alone."""
    variables, seen = design.variables, set()
    as_factors = {_column_of(variables.nodes[label]): label for label in reversed(variables.factors)}
    for label in (*variables.predictors, *variables.offsets):
        node = variables.nodes[label]
        if label in variables.factors and _column_of(node) is None:
            if not set(node.columns()) <= set(as_factors):
                yield Focal(label, None, design.levels[label])
            continue
        for column in (each for each in node.columns() if each not in seen):
            seen.add(column)
            kind = variables.types[column].kind if column in variables.types else "number"
            if column in as_factors:
                factor = as_factors[column]
                yield Focal(
                    factor, column, design.levels[factor], _raw_levels(variables.nodes[factor], design.levels[factor])
                )
            elif kind in ("number", "time"):
                yield Focal(column, column)
            else:
                levels = list[Hashable](LOGICAL_LEVELS) if kind == "logical" else _levels_in(dataset, column)
                yield Focal(column, column, levels, levels)


def _column_of(node: Node) -> str | None:
    """The column, if the node only names or orders its values, as factor() and relevel() do."""
    while isinstance(node, Call) and node.operation in ("as.factor", "factor", "I"):
        node = node.args[0]
    return node.name if isinstance(node, Named) else None


def _raw_levels(node: Node, levels: list[Hashable]) -> list[Hashable]:
    """The column's values for a factor's `levels`, which factor(x, labels=) may have renamed."""
    while isinstance(node, Call):
        if node.operation == "factor":
            levels = [node.args[1][list(node.args[2]).index(level)] for level in levels]
        node = node.args[0]
    return levels


def _levels_in(dataset: Dataset, column: str) -> list[Hashable]:
    merged = dataset.fold(partial(_used_levels, column), lambda *parts: merged_levels(parts, column), "Finding levels")
    return [merged.levels[code] for code in merged.level_order()]


def _used_levels(column: str, frame: Frame) -> Coded:
    coded = as_coded(frame.of_kept(frame.chunk.columns[column]))
    return Coded(np.empty(0, int), tuple(coded.levels[at] for at in np.unique(coded.codes) if at >= 0), coded.kind)


def derivative(frame: Frame, label: str, column: str) -> dict[str | None, np.ndarray]:
    """Each row's derivative of a numeric variable by a column; by key, for one with several columns such as poly().

    It is the mean of the two one-sided difference quotients, without a side on which the variable jumps or has no
    value. The step follows the size of x near 0, where log(x) and 1 / x bend, and otherwise the spread of x.
    """
    node = frame.variables.nodes[label]
    if isinstance(node, Named):
        return {None: np.ones(len(frame))}
    x = number(frame.chunk.columns[column])
    some = x[:: len(x) // 256 + 1]
    distances = np.abs(some - np.nanmedian(some))
    spread = np.median(distances[distances > 0]) if (distances > 0).any() else np.nanmax(np.abs(some)) or 1.0
    scale = np.where(x == 0, spread, np.clip(np.abs(x), 1e-6 * spread, spread))
    step = np.maximum(_STEP * scale, 1e-10 * np.abs(x))

    def at(moved: np.ndarray) -> np.ndarray:
        value = node.evaluate(replace(frame.chunk, columns=frame.chunk.columns | {column: moved}))
        return np.array(list(value.values()) if isinstance(value, dict) else [value], float)

    centre, sides = at(x), [x + step, x - step]
    rises = np.array([at(side) - centre for side in sides])
    quotients = rises / (np.array(sides) - x)[:, None]
    slopes, rounding = quotients.mean(axis=0), 1e-9 * np.abs(centre).max(axis=1, keepdims=True)
    if not np.all(np.abs(rises.sum(axis=0)) <= rounding + 0.01 * np.abs(rises[0])):
        shorter = np.array([at(x + share * step) - centre for share in (1 / 16, -1 / 16)])
        smooth = np.abs(shorter) <= rounding + np.abs(rises) / 8
        slopes = np.where(smooth, quotients, 0).sum(axis=0) / np.maximum(smooth.sum(axis=0), 1)
        slopes[~smooth.any(axis=0) & ~np.isfinite(rises).all(axis=0)] = np.nan  # as sqrt(x) at 0
    shape = frame.variables.shapes[label]
    return dict(zip(shape if isinstance(shape, tuple) else [None], slopes))
