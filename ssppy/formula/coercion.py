"""R's coercions between numbers, logicals and text, for columns and constants alike."""

import datetime
import functools
import math
import operator
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from ssppy.data.columns import DAY, LOGICAL_LEVELS, Clock, Coded, as_coded
from ssppy.formula.nodes import operation

_LOGICAL_WORDS = dict.fromkeys(["T", "TRUE", "True", "true"], 1.0) | dict.fromkeys(
    ["F", "FALSE", "False", "false"], 0.0
)


@operation("number")
def number(value: Any) -> Any:
    """As doubles, with NaN for a missing value."""
    if isinstance(value, Coded) and value.kind == "logical":
        return value.look_up([0.0, 1.0], np.nan)
    if isinstance(value, Coded | str):
        example = value if isinstance(value, str) else next(iter(value.levels), "")
        raise TypeError(f"it needs numbers, but meets text or a factor, such as {example!r}")
    if isinstance(value, dict):
        raise TypeError("it needs one column, but meets several")
    if not isinstance(value, int) and np.asarray(value).dtype.kind in "MmO":
        raise TypeError(f"it needs numbers, but meets {value!r}; a date goes beside a column of dates")
    return np.asarray(value, dtype=float)[()]


def is_logical(value: Any) -> bool:
    return value.kind == "logical" if isinstance(value, Coded) else np.asarray(value).dtype == bool


def is_text(value: Any) -> bool:
    """Whether it is text or a factor."""
    return isinstance(value, str) or (isinstance(value, Coded) and value.kind != "logical")


def is_missing(value: Any) -> Any:
    if isinstance(value, dict):
        return functools.reduce(operator.or_, map(is_missing, value.values()))
    return value.codes < 0 if isinstance(value, Coded) else np.not_equal(value, value)


def logical(true: Any, missing: Any) -> Any:
    """A boolean array, or a Coded one if any value is missing."""
    if not np.any(missing):
        return true
    return Coded(np.where(missing, np.int8(-1), true), LOGICAL_LEVELS, "logical") if np.ndim(true) else np.nan


def as_logical(x: Any) -> Any:
    """Text other than R's words for TRUE and FALSE is missing."""
    if is_text(x):
        x = as_levels(x)
        x = x.look_up([_LOGICAL_WORDS.get(level_text(level), np.nan) for level in x.levels], np.nan)
    x = number(x)
    return logical(x != 0, np.isnan(x))


def level_text(level: Any) -> str:
    """One value as R's as.character() writes it, which is how R matches numbers with text."""
    if isinstance(level, str):
        return unicodedata.normalize("NFC", level)
    if isinstance(level, bool | np.bool_):
        return str(level).upper()
    if isinstance(level, datetime.datetime):
        text = level.replace(tzinfo=None).isoformat(" ", timespec="microseconds")
        return text.rstrip("0").removesuffix(".").removesuffix(" 00:00:00")
    if not isinstance(level, float):
        return str(level)
    if level.is_integer() or not math.isfinite(level):
        return str(int(level)) if math.isfinite(level) else str(level).title()
    rounded = float(f"{level:.15g}")  # R takes the shorter form, and the fixed one on a tie
    return min(np.format_float_positional(rounded, trim="-"), np.format_float_scientific(rounded, trim="-"), key=len)


def as_levels(value: Any) -> Coded:
    """`as_coded`, for a constant too."""
    if isinstance(value, Coded | np.ndarray):
        return as_coded(value)
    return Coded(np.array(0 if value == value else -1), (value,))


def as_text(value: Any) -> Coded:
    coded = as_levels(value)
    return Coded(coded.codes, tuple(map(level_text, coded.levels))).distinct()


@operation("date text")
def date_text(values: np.ndarray, clock: Clock) -> Coded:
    """Dates and times as ISO text in their own zone. As in R, midnight is written as the date alone."""
    codes, distinct = pd.factorize(number(values))
    instants = clock.to_pandas(np.floor(distinct) if clock.seconds == DAY else distinct)
    local = np.asarray(instants.tz_localize(None))
    days = local.astype("M8[D]")
    texts = days.astype(str).tolist() if np.all(days == local) else map(level_text, local.tolist())
    return Coded(codes, tuple(texts)).distinct()


def combine(*values: Any) -> list[Any]:
    """R's c()."""
    flat = [v for value in values for v in (value if np.ndim(value) or isinstance(value, set) else [value])]
    return [v.item() if isinstance(v, np.generic) else v for v in flat if v is not None]
