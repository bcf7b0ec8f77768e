"""R's comparisons and logic. A constant is compared in the precision of the column that it meets."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ssppy.data.columns import sort_key
from ssppy.formula.coercion import as_levels, combine, is_missing, is_text, level_text, logical, number

EXACT_IN_DOUBLES = 2**53  # a double holds every whole number up to this
_KEEP_IDS = "Store the column as text, or as integers with none missing"


def is_integer(value: Any) -> bool:
    return value.dtype.kind in "iu" if isinstance(value, np.ndarray) else type(value) is int


def refuse_rounded_ids(column: Any) -> None:
    """Doubles in the range of 64-bit IDs have lost their last digits, which factor() and %% need."""
    if isinstance(column, np.ndarray) and column.dtype == float and not np.dot(column, column) < 2.0**106:
        size = np.abs(column)
        if np.any((size > EXACT_IN_DOUBLES) & (size <= 2.0**64)):
            raise ValueError(f"its values are doubles past 2^53, whose last digits are lost. {_KEEP_IDS}")


def in_precision_of(column: Any, constant: Any) -> Any:
    """`constant`, or each in a list, as the column would hold it: 0.1 is rounded for float32, 5.0 is 5 for integers."""
    if isinstance(constant, list | tuple):
        return [in_precision_of(column, each) for each in constant]
    is_number = isinstance(constant, int | float) and not isinstance(constant, bool) and math.isfinite(constant)
    if not (is_number and isinstance(column, np.ndarray)):
        return constant
    if is_integer(column):
        return int(constant) if constant % 1 == 0 else constant
    if column.dtype.kind != "f":
        return constant
    if column.itemsize < 8:
        limits = np.finfo(column.dtype)
        in_range = float(limits.smallest_subnormal) <= abs(constant) <= float(limits.max)
        return float(column.dtype.type(constant)) if in_range else constant
    if is_integer(constant) and abs(constant) >= EXACT_IN_DOUBLES and np.any(column == float(constant)):
        raise ValueError(
            f"these values are doubles, which cannot tell {constant} from the whole numbers beside it. "
            f"{_KEEP_IDS}; or write {constant}.0 to compare in doubles"
        )
    return constant


def compare(relation: Callable[..., Any], left: Any, right: Any) -> Any:
    if is_text(left) or is_text(right):
        return _compare_text(relation, left, right)
    left, right = in_precision_of(right, left), in_precision_of(left, right)
    if is_integer(left) and is_integer(right):
        return relation(left, right)
    left, right = number(left), number(right)
    return logical(relation(left, right), np.isnan(left) | np.isnan(right))


def _compare_text(relation: Callable[..., Any], left: Any, right: Any) -> Any:
    """Compare ranks: those of an ordered factor's levels, or else those of the sorted texts."""
    sides = [as_levels(left), as_levels(right)]
    texts = [list(map(level_text, side.levels)) for side in sides]
    order = list(dict.fromkeys(texts[0] + texts[1]))
    if relation not in (operator.eq, operator.ne):
        ranked = [levels for side, levels in zip(sides, texts) if side.kind == "ordered"]
        if ranked and set(order) == set(ranked[0]) and ranked[0] == ranked[-1]:
            order = ranked[0]
        elif all(side.kind == "text" for side in sides):
            order.sort(key=sort_key)
        else:
            raise TypeError("< and > compare two numbers, two texts, or an ordered factor with its own levels")
    rank = {text: float(position) for position, text in enumerate(order)}
    ranks = [side.look_up([rank[text] for text in levels], np.nan) for side, levels in zip(sides, texts)]
    return compare(relation, *ranks)


def is_in(value: Any, table: Any) -> Any:
    """R's %in%, which is never missing: a missing value matches an NA in `table`."""
    entries = combine(table)
    table = [entry for entry in entries if entry == entry]
    has_missing = len(table) < len(entries)
    if is_text(value) or any(isinstance(entry, str) for entry in table):
        coded, wanted = as_levels(value), set(map(level_text, table))
        return coded.look_up(np.array([level_text(level) in wanted for level in coded.levels], bool), has_missing)
    doubles = number([*map(number, table)] if np.asarray(table).dtype == object else table)
    is_narrow = isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.itemsize < 8
    if is_narrow or np.any(np.abs(doubles) >= EXACT_IN_DOUBLES):
        table = in_precision_of(value, table)
        if isinstance(value, np.ndarray) and is_integer(value):
            limits = np.iinfo(value.dtype)
            possible = [entry for entry in table if is_integer(entry) and limits.min <= entry <= limits.max]
            return np.isin(value, np.array(possible, value.dtype))
        doubles = np.array(table, float)
    found = np.isin(number(value), doubles)
    return found | is_missing(value) if has_missing else found


def logical_not(value: Any) -> Any:
    value = number(value)
    return logical(value == 0, np.isnan(value))


def logical_or(left: Any, right: Any) -> Any:
    left, right = number(left), number(right)
    true = (np.abs(left) > 0) | (np.abs(right) > 0)
    return logical(true, ~true & (np.isnan(left) | np.isnan(right)))


def logical_and(left: Any, right: Any) -> Any:
    left, right = number(left), number(right)
    false = (left == 0) | (right == 0)
    return logical(~false, ~false & (np.isnan(left) | np.isnan(right)))


def logical_xor(left: Any, right: Any) -> Any:
    return compare(operator.ne, logical_not(left), logical_not(right))
