"""R's functions that make a factor, or a number from one."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ssppy.data.columns import Coded, LevelKind, as_coded
from ssppy.formula.column_statistics import ColumnStatistics
from ssppy.formula.contrasts import contrast_of_c
from ssppy.formula.functions import combine, is_text, number, spelled
from ssppy.formula.nodes import Call, Node, operation


def _positions(value: Any, levels: Sequence[Hashable], strict: bool) -> np.ndarray:
    coded = as_coded(value)
    position = {spelled(level): code for code, level in enumerate(levels)}
    codes = coded.look_up(np.array([position.get(spelled(v), -1) for v in coded.levels], np.intp), -1)
    if strict and (unknown := np.flatnonzero((codes < 0) & (coded.codes >= 0))).size:
        raise ValueError(f"the level {coded.levels[coded.codes[unknown[0]]]!r} is not one of its levels")
    return codes


@operation("factor")
def _declared(value: Any, levels: list[Hashable], labels: list[Hashable], kind: LevelKind, strict: bool) -> Coded:
    return Coded(_positions(value, levels, strict), tuple(labels), kind).distinct()


@operation("as.factor")
def _sorted_factor(value: Any) -> Coded:
    coded = as_coded(value)
    return replace(coded, kind="sorted") if coded.kind == "text" else coded


def _as_factor(x: ColumnStatistics) -> Call:
    return Call("as.factor", (x.node,))


def _factor(x: ColumnStatistics, levels: Any = None, labels: Any = None, *, ordered: bool | None = None) -> Call:
    kind = getattr(x.head(), "kind", None)
    if levels is None and labels is None and not ordered and kind in (None, "text", "sorted"):
        return _as_factor(x)
    # As in R, a value outside the levels given is missing. One outside the levels learned is an error.
    strict, levels = levels is None, x.levels() if levels is None else combine(levels)
    labels = levels if labels is None else combine(labels)
    if len(labels) != len(levels):
        raise ValueError(f"it has {len(levels)} levels but {len(labels)} labels")
    ranked = kind == "ordered" if ordered is None else ordered
    return Call("factor", (x.node, levels, labels, "ordered" if ranked else "factor", strict))


def _ordered(x: ColumnStatistics, levels: Any = None, labels: Any = None) -> Node:
    return _factor(x, levels, labels, ordered=True)


def _relevel(x: ColumnStatistics, ref: Any) -> Node:
    if getattr(x.head(), "kind", None) in (None, "ordered"):
        raise TypeError("it needs an unordered factor, as in relevel(factor(x, ordered = FALSE), ref = ...)")
    levels = x.levels(unused=True)
    # As in R, text names a level and a number counts them.
    names = list(map(spelled, levels)) if isinstance(ref, str) else list(range(1, len(levels) + 1))
    if ref not in names:
        raise ValueError(f"ref = {ref!r} is not among {names[:20]}; a number counts levels, and text names one")
    levels.insert(0, levels.pop(names.index(ref)))
    return Call("factor", (x.node, levels, levels, "factor", True))


def _c(
    x: ColumnStatistics,
    contr: Any = None,
    how_many: int | None = None,
    *,
    contrasts: Any = None,
    levels: Any = None,
    **options: Any,
) -> Node:
    """R's C(object, contr, how.many, ...), and formulaic's C(data, contrasts, levels=)."""
    node = _as_factor(x) if levels is None else Call("factor", (x.node, levels, levels, "factor", True))
    contrast = contr if contrasts is None else contrasts
    if contrast is None and (options or how_many is not None):
        contrast = "contr.poly" if getattr(x.head(), "kind", None) == "ordered" else "contr.treatment"
    return node if contrast is None else replace(node, contrast=contrast_of_c(contrast, how_many, options))


@operation("level number")
def _code(value: Any, levels: list[Hashable]) -> np.ndarray:
    codes = _positions(value, levels, strict=True)
    return np.where(codes < 0, np.nan, codes + 1.0)


@operation("as.numeric")
def _parsed(value: Any) -> np.ndarray:
    if not is_text(value):
        return number(value)
    try:
        return value.look_up([float(level) for level in value.levels], np.nan)
    except ValueError as error:
        raise ValueError(f"{error}; for a factor's codes, write as.numeric(factor(x))") from None


def _as_numeric(x: ColumnStatistics) -> Node:
    if getattr(x.head(), "kind", None) in ("sorted", "factor", "ordered"):
        return Call("level number", (x.node, x.levels(unused=True)))
    return Call("as.numeric", (x.node,))


def _as_integer(x: ColumnStatistics) -> Node:
    return Call("trunc", (_as_numeric(x),))


def _cut(
    x: ColumnStatistics,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: int = 3,
    ordered_result: bool = False,
) -> Node:
    edges = np.sort(number(combine(breaks)))
    if len(edges) == 1:
        _, _, _, low, high = x.moments
        if edges[0] < 2 or low == high:
            raise ValueError("it needs at least two intervals, and values that vary")
        edges = np.linspace(low, high, int(edges[0]) + 1)
        edges[[0, -1]] = low - (high - low) / 1000, high + (high - low) / 1000
    if np.any(np.diff(edges) == 0):
        raise ValueError("its breaks are not distinct")
    names = _interval_names(edges, right, include_lowest, dig_lab) if labels in (None, False) else combine(labels)
    if len(names) != len(edges) - 1:
        raise ValueError(f"it has {len(edges) - 1} intervals but {len(names)} labels")
    kind = "ordered" if ordered_result else "factor"
    node = Call("cut", (x.node, edges, right, include_lowest, tuple(names), kind))
    return Call("level number", (node, names)) if labels is False else node


def _interval_names(edges: np.ndarray, right: bool, include_lowest: bool, digits: int) -> list[str]:
    for precision in range(digits, 18):
        ends = [f"{edge + 0:.{precision}g}".replace("inf", "Inf") for edge in edges]
        if len(set(ends)) == len(ends):
            break
    names = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in itertools.pairwise(ends)]
    if include_lowest:
        end = 0 if right else -1
        names[end] = f"[{names[end][1:-1]}]"
    return names


@operation("cut")
def _binned(
    x: Any, edges: np.ndarray, right: bool, include_lowest: bool, names: tuple[str, ...], kind: LevelKind
) -> Coded:
    x = number(x)
    codes = np.searchsorted(edges, x, "left" if right else "right") - 1
    codes[codes == len(names)] = -1
    if include_lowest:
        codes[x == edges[0 if right else -1]] = 0 if right else len(names) - 1
    return Coded(codes, names, kind).distinct()


def _interaction(*factors: ColumnStatistics, drop: bool = False, sep: str = ".") -> Node:
    levels = [factor.levels(unused=True) for factor in factors]
    if np.prod([float(len(each)) for each in levels]) > 1e6:
        raise ValueError("it has over a million combinations of levels")
    names = tuple(sep.join(map(spelled, reversed(cell))) for cell in itertools.product(*reversed(levels)))
    return Call("interaction", (levels, names, *(factor.node for factor in factors)))


@operation("interaction")
def _crossed(levels: list[list[Hashable]], names: tuple[str, ...], *values: Any) -> Coded:
    codes = np.array([_positions(value, each, strict=True) for value, each in zip(values, levels)])
    cells = np.ravel_multi_index(tuple(codes), [len(each) for each in levels], "clip", "F")
    return Coded(np.where((codes < 0).any(axis=0), -1, cells), names, "factor").distinct()


FACTORS: dict[str, Callable[..., Any]] = {
    "C": _c,
    "factor": _factor,
    "as.factor": _as_factor,
    "droplevels": _factor,
    "ordered": _ordered,
    "as.ordered": _ordered,
    "relevel": _relevel,
    "interaction": _interaction,
    "cut": _cut,
    "as.numeric": _as_numeric,
    "as.double": _as_numeric,
    "as.integer": _as_integer,
}
