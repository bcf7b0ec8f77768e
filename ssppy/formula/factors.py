"""R's functions that make a factor, or a number from one."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ssppy.data.columns import Coded, LevelKind, as_coded
from ssppy.formula.coercion import combine, date_text, is_logical, is_text, level_text, number
from ssppy.formula.column_statistics import ColumnStatistics
from ssppy.formula.comparisons import EXACT_IN_DOUBLES, in_precision_of, is_integer, refuse_rounded_ids
from ssppy.formula.contrasts import contrast_of_c
from ssppy.formula.nodes import Call, Node, operation
from ssppy.formula.times import in_one_unit

_MAX_LEVELS = 1_000_000


def _positions(value: Any, levels: Sequence[Hashable], strict: bool) -> np.ndarray:
    """Each row's position in `levels`, matched as text, or -1. With `strict`, a value outside them is an error."""
    refuse_rounded_ids(value)
    coded = as_coded(value)
    position = {level_text(level): code for code, level in enumerate(levels)}
    codes = coded.look_up(np.array([position.get(level_text(v), -1) for v in coded.levels], np.intp), -1)
    if strict and (unknown := np.flatnonzero((codes < 0) & (coded.codes >= 0))).size:
        raise ValueError(f"the level {coded.levels[coded.codes[unknown[0]]]!r} is not one of its levels")
    return codes


@operation("factor")
def _with_levels(value: Any, levels: list[Hashable], labels: list[Hashable], kind: LevelKind, strict: bool) -> Coded:
    return Coded(_positions(value, levels, strict), tuple(labels), kind).distinct()


@operation("as.factor")
def _sorted_factor(value: Any) -> Coded:
    refuse_rounded_ids(value)
    coded = as_coded(value)
    return replace(coded, kind="sorted") if coded.kind in ("text", "logical") else coded


def labelled(value: Any) -> Any:
    """Dates and times as their text, which is how R names their levels. Anything else is left as it is."""
    if isinstance(value, Node) and value.clock and not value.clock.is_span:
        return Call("date text", (value, value.clock))
    return value


def _with_labels(x: ColumnStatistics) -> ColumnStatistics:
    return replace(x, node=labelled(x.node))


def _as_factor(x: ColumnStatistics) -> Call:
    return Call("as.factor", (labelled(x.node),))


def _factor(x: ColumnStatistics, levels: Any = None, labels: Any = None, *, ordered: bool | None = None) -> Call:
    x = _with_labels(x)
    kind = getattr(x.head(), "kind", None)
    if levels is None and labels is None and not ordered and kind not in ("factor", "ordered"):
        return _as_factor(x)
    # As in R, a value outside the levels given is missing. One outside the levels learned is an error.
    strict, levels = levels is None, x.levels() if levels is None else [v for v in combine(levels) if v == v]
    if len(set(map(level_text, levels))) < len(levels):
        raise ValueError("its levels are not distinct")
    labels = levels if labels is None else combine(labels)
    if len(labels) == 1 < len(levels):
        labels = [f"{labels[0]}{position + 1}" for position in range(len(levels))]
    if len(labels) != len(levels):
        raise ValueError(f"it has {len(levels)} levels but {len(labels)} labels")
    ranked = kind == "ordered" if ordered is None else ordered
    return Call("factor", (x.node, levels, labels, "ordered" if ranked else "factor", strict))


def _ordered(x: ColumnStatistics, levels: Any = None, labels: Any = None) -> Node:
    return _factor(x, levels, labels, ordered=True)


def _relevel(x: ColumnStatistics, ref: Any) -> Node:
    if getattr(x.head(), "kind", None) in (None, "logical", "ordered"):
        raise TypeError("it needs an unordered factor, as in relevel(factor(x, ordered = FALSE), ref = ...)")
    levels = x.levels(unused=True)
    # As in R, text names a level and a number counts them.
    names = list(map(level_text, levels)) if isinstance(ref, str) else list(range(1, len(levels) + 1))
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
    if levels is not None:
        node = Call("factor", (labelled(x.node), levels, levels, "factor", True))
    else:
        node = Call("I", (x.node,)) if is_logical(x.head()) else _as_factor(x)  # a logical keeps both its levels
    contrast = contr if contrasts is None else contrasts
    if contrast is None and (options or how_many is not None):
        contrast = "contr.poly" if getattr(x.head(), "kind", None) == "ordered" else "contr.treatment"
    return node if contrast is None else replace(node, contrast=contrast_of_c(contrast, how_many, options))


@operation("level number")
def _level_number(value: Any, levels: list[Hashable]) -> np.ndarray:
    codes = _positions(value, levels, strict=True)
    return np.where(codes < 0, np.nan, codes + 1.0)


@operation("as.numeric")
def _numbers_in_text(value: Any) -> np.ndarray:
    if not is_text(value):
        return number(value)
    try:  # Python reads 1_000 as a number, and R does not
        return value.look_up([float(level_text(level).replace("_", " ")) for level in value.levels], np.nan)
    except ValueError as error:
        raise ValueError(f"{error}; for a factor's codes, write as.numeric(factor(x))") from None


def _as_numeric(x: ColumnStatistics) -> Node:
    if getattr(x.head(), "kind", None) in ("sorted", "factor", "ordered"):
        return Call("level number", (x.node, x.levels(unused=not getattr(x.node, "keywords", {}).get("drop"))))
    return Call("as.numeric", (x.node,))


def _as_integer(x: ColumnStatistics) -> Node:
    return Call("trunc", (_as_numeric(x),))


def _cut(
    x: ColumnStatistics,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool | None = None,
    dig_lab: int = 3,
    ordered_result: bool = False,
) -> Node:
    """R's cut(). For dates and times it is cut.Date(): intervals hold their left end, and are named by it."""
    clock = x.node.clock if x.node.clock and not x.node.clock.is_span else None
    right = not clock if right is None else right
    if isinstance(breaks, str):
        raise TypeError(f"breaks = {breaks!r} is not supported; give the breaks themselves")
    breaks = combine(in_one_unit([x.node, combine(breaks)])[0][1])
    edges = sorted(edge if is_integer(edge) else float(number(edge)) for edge in breaks if edge == edge)
    if len(edges) == 1:
        low, high = x.moments.low, x.moments.high
        if not 2 <= edges[0] <= _MAX_LEVELS or low == high:
            raise ValueError("it needs from two to a million intervals, and values that vary")
        inner = np.linspace(low, high, int(edges[0]) + 1)[1:-1].tolist()
        edges = [low - (high - low) / 1000, *inner, high + (high - low) / 1000]
    if len(set(edges)) < len(edges):
        raise ValueError("its breaks are not distinct")
    if labels not in (None, False):
        names = combine(labels)
    elif clock and labels is None:
        names = date_text(np.array(edges[:-1]), clock).to_pandas().tolist()
    else:
        names = _interval_names(edges, right, include_lowest, dig_lab)
    if len(names) != len(edges) - 1:
        raise ValueError(f"it has {len(edges) - 1} intervals but {len(names)} labels")
    kind = "ordered" if ordered_result else "factor"
    node = Call("cut", (x.node, edges, right, include_lowest, tuple(names), kind))
    return Call("level number", (node, names)) if labels is False else node


def _interval_names(edges: list[float], right: bool, include_lowest: bool, digits: int) -> list[str]:
    for precision in range(digits, 18):
        ends = [f"{edge + 0:.{precision}g}".replace("inf", "Inf") for edge in edges]
        if len(set(ends)) == len(ends):
            break
    else:
        ends = list(map(str, edges))
    names = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in itertools.pairwise(ends)]
    if include_lowest:
        end = 0 if right else -1
        names[end] = f"[{names[end][1:-1]}]"
    return names


@operation("cut")
def _binned(x: Any, edges: Any, right: bool, include_lowest: bool, names: tuple[str, ...], kind: LevelKind) -> Coded:
    edges = in_precision_of(x, combine(edges))
    if is_integer(x) and any(EXACT_IN_DOUBLES <= abs(edge) < np.inf for edge in edges):
        codes = np.sum([x > edge if right else x >= edge for edge in edges], axis=0) - 1
    else:
        x = number(x)
        codes = np.searchsorted(np.array(edges, float), x, "left" if right else "right") - 1
    codes[codes == len(names)] = -1
    if include_lowest:
        codes[x == edges[0 if right else -1]] = 0 if right else len(names) - 1
    return Coded(codes, names, kind).distinct()


def _interaction(*factors: ColumnStatistics, drop: bool = False, sep: str = ".") -> Node:
    factors = tuple(map(_with_labels, factors))
    levels = [factor.levels(unused=True) for factor in factors]
    if np.prod([float(len(each)) for each in levels]) > _MAX_LEVELS:
        raise ValueError("it has over a million combinations of levels")
    names = tuple(sep.join(map(level_text, reversed(cell))) for cell in itertools.product(*reversed(levels)))
    return Call("interaction", (levels, names, *(factor.node for factor in factors)), {"drop": drop})


@operation("interaction")
def _crossed(levels: list[list[Hashable]], names: tuple[str, ...], *values: Any, drop: bool = False) -> Coded:
    """A model drops unused levels anyway, so `drop` matters only to as.numeric(), which reads it off the node."""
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
