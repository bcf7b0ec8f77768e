"""R's operators and row-wise functions. Arithmetic is in doubles, and a missing value stays missing."""

import functools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from ssppy.data.columns import LOGICAL_LEVELS, Coded, as_coded, merged_levels, sort_key
from ssppy.formula.nodes import OPERATIONS, operation


@operation("number")
def number(value: Any) -> Any:
    if isinstance(value, Coded) and value.kind == "logical":
        return value.look_up([0.0, 1.0], np.nan)
    if isinstance(value, Coded | str):
        example = value if isinstance(value, str) else next(iter(value.levels), "")
        raise TypeError(f"it needs numbers, but meets text or a factor, such as {example!r}")
    if isinstance(value, dict):
        raise TypeError("it needs one column, but meets several")
    if np.asarray(value).dtype.kind in "MmO":
        raise TypeError(f"it needs numbers, but meets {value!r}; a date goes beside a column of dates")
    return np.asarray(value, dtype=float)[()]


def is_logical(value: Any) -> bool:
    return value.kind == "logical" if isinstance(value, Coded) else np.asarray(value).dtype == bool


def is_text(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, Coded) and value.kind != "logical")


def is_missing(value: Any) -> Any:
    if isinstance(value, dict):
        return functools.reduce(operator.or_, map(is_missing, value.values()))
    return value.codes < 0 if isinstance(value, Coded) else np.not_equal(value, value)


def _logical(true: Any, missing: Any) -> Any:
    if not np.any(missing):
        return true
    return Coded(np.where(missing, np.int8(-1), true), LOGICAL_LEVELS, "logical") if np.ndim(true) else np.nan


def spelled(level: Any) -> str:
    """A value as R's as.character() writes it, which is how R matches numbers with text."""
    if isinstance(level, bool | np.bool_):
        return str(level).upper()
    return f"{level:.15g}" if isinstance(level, float) else str(level)


@operation("ufunc")
def arithmetic(function: Callable[..., Any], *values: Any) -> Any:
    if len(values) != getattr(function, "nin", len(values)):
        raise TypeError(f"it takes {function.nin} argument(s), not {len(values)}")  # type: ignore[attr-defined]
    return function(*map(number, values))


def _compare(relation: Callable[..., Any], left: Any, right: Any) -> Any:
    if any(isinstance(side, list | tuple | set) for side in (left, right)):
        raise TypeError("it compares with several values at once; write x %in% c(...)")
    if not (is_text(left) or is_text(right)):
        left, right = number(left), number(right)
        return _logical(relation(left, right), np.isnan(left) | np.isnan(right))
    sides = [as_coded(v) if isinstance(v, Coded | np.ndarray) else _constant(v) for v in (left, right)]
    order = list(dict.fromkeys(spelled(level) for side in sides for level in side.levels))
    if relation not in (operator.eq, operator.ne):
        ranked = [list(map(spelled, side.levels)) for side in sides if side.kind == "ordered"]
        if ranked and set(order) == set(ranked[0]):
            order = ranked[0]
        elif all(side.kind == "text" for side in sides):
            order.sort(key=sort_key)
        else:
            raise TypeError("< and > compare two numbers, two texts, or an ordered factor with its own levels")
    rank = {level: float(position) for position, level in enumerate(order)}
    return _compare(relation, *(side.look_up([rank[spelled(v)] for v in side.levels], np.nan) for side in sides))


def _not(value: Any) -> Any:
    return _compare(operator.eq, value, 0)


def _or(left: Any, right: Any) -> Any:
    left, right = number(left), number(right)
    true = (np.abs(left) > 0) | (np.abs(right) > 0)
    return _logical(true, ~true & (np.isnan(left) | np.isnan(right)))


def _and(left: Any, right: Any) -> Any:
    left, right = number(left), number(right)
    false = (left == 0) | (right == 0)
    return _logical(~false, ~false & (np.isnan(left) | np.isnan(right)))


def _is_in(value: Any, table: Any) -> Any:
    table = combine(table)
    if is_text(value) or any(isinstance(entry, str) for entry in table):
        coded, wanted = as_coded(value), set(map(spelled, table))
        return coded.look_up(np.array([spelled(v) in wanted for v in coded.levels], bool), "nan" in wanted)
    value, table = number(value), number(table)
    return np.isin(value, table) | (np.isnan(value) & np.isnan(table).any())


def combine(*values: Any) -> list[Any]:
    flat = [v for value in values for v in (value if np.ndim(value) or isinstance(value, set) else [value])]
    return [v.item() if isinstance(v, np.generic) else v for v in flat]


def _sequence(start: float, to: float, by: float | None = None, length_out: int | None = None) -> Any:
    if length_out is not None:
        return np.linspace(start, to, int(length_out)).tolist()
    by = by or (1 if to >= start else -1)
    return (start + by * np.arange(int((to - start) / by + 1e-10) + 1)).tolist()


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    test = number(test)
    if not (is_text(yes) or is_text(no)):
        chosen = np.where(np.isnan(test), np.nan, np.where(test != 0, number(yes), number(no)))
        return _logical(chosen == 1, np.isnan(chosen)) if is_logical(yes) and is_logical(no) else chosen
    if any(isinstance(branch, Coded) and branch.kind not in ("text", "logical") for branch in (yes, no)):
        raise TypeError("R's ifelse() would give a factor's codes; wrap the factor in as.character()")
    branches = [as_text(v if np.ndim(v) or isinstance(v, Coded) else _constant(v)) for v in (yes, no)]
    levels = merged_levels(branches).levels
    codes = np.where(test != 0, *(branch.codes_in(levels) for branch in branches))
    return Coded(np.where(np.isnan(test), -1, codes), levels)


def _constant(value: Any) -> Coded:
    return Coded(np.array(0 if value == value else -1), (value,))


def as_text(value: Any) -> Coded:
    coded = as_coded(value)
    return Coded(coded.codes, tuple(map(spelled, coded.levels))).distinct()


def _extreme(strict: np.ufunc, lenient: np.ufunc, *values: Any, na_rm: bool = False) -> Any:
    return functools.reduce(lenient if na_rm else strict, map(number, values))


def _log(x: Any, base: Any = None) -> Any:
    return np.log(number(x)) if base is None else np.log(number(x)) / np.log(number(base))


def _round(x: Any, digits: int = 0) -> Any:
    return np.round(number(x), int(digits))


def _signif(x: Any, digits: int = 6) -> Any:
    x = number(x)
    unit = 10.0 ** (np.floor(np.log10(np.where(x == 0, 1, np.abs(x)))) + 1 - digits)
    return np.round(x / unit) * unit


def _xor(left: Any, right: Any) -> Any:
    return _compare(operator.ne, _not(left), _not(right))


def _cbind(*columns: Any, **named: Any) -> dict[str, np.ndarray]:
    every = {str(position + 1): column for position, column in enumerate(columns)} | named
    return dict(zip(every, np.broadcast_arrays(*map(number, every.values()))))


def identity(x: Any) -> Any:
    return x


_MATHS: dict[str, Callable[..., Any]] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": operator.pow, "negate": np.negative,
    "%%": np.mod, "%/%": np.floor_divide, "ceiling": np.ceil, "exp10": special.exp10,
    "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "atan2": np.arctan2,
    "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
    "gamma": special.gamma, "lgamma": special.gammaln, "digamma": special.digamma,
    "plogis": special.expit, "qlogis": special.logit, "pnorm": special.ndtr, "qnorm": special.ndtri,
    "is.finite": np.isfinite, "is.infinite": np.isinf,
} | {
    name: getattr(np, name)
    for name in "abs sign sqrt exp exp2 expm1 log2 log10 log1p floor trunc sin cos tan sinh cosh tanh".split()  # noqa: SIM905
}  # fmt: skip
_RELATIONS = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip

ROW_WISE: dict[str, Callable[..., Any]] = {
    **{name: partial(arithmetic, function) for name, function in _MATHS.items()},
    **{name: partial(_compare, relation) for name, relation in _RELATIONS.items()},
    "!": _not,
    "&": _and,
    "|": _or,
    "%in%": _is_in,
    "I": identity,
    "offset": number,
    "as.character": as_text,
    "as.logical": partial(_compare, operator.ne, 0),
    "cbind": _cbind,
    "ifelse": _ifelse,
    "is.na": is_missing,
    "log": _log,
    "pmax": partial(_extreme, np.maximum, np.fmax),
    "pmin": partial(_extreme, np.minimum, np.fmin),
    "round": _round,
    "signif": _signif,
    "xor": _xor,
}
OPERATIONS.update(ROW_WISE)
OF_CONSTANTS: dict[str, Callable[..., Any]] = {":": _sequence, "c": combine, "seq": _sequence}
