"""R's arithmetic and numeric functions, where NumPy's or SciPy's would give something else."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from ssppy.formula.coercion import number
from ssppy.formula.comparisons import EXACT_IN_DOUBLES, is_integer, refuse_rounded_ids
from ssppy.formula.nodes import operation

_LONGEST_SEQUENCE = 10_000_000


@operation("ufunc")
def in_doubles(function: Callable[..., Any], /, *values: Any, **keywords: Any) -> Any:
    if keywords:
        raise TypeError(f"its argument {min(keywords)} = is not supported")
    if len(values) != getattr(function, "nin", len(values)):
        raise TypeError(f"it takes {function.nin} argument(s), not {len(values)}")  # type: ignore[attr-defined]
    return function(*map(number, values))


def exact_for_constants(function: Callable[..., Any], *values: Any) -> Any:
    """Arithmetic in doubles, but whole constants such as 2^60 + 1 stay exact, to be compared with 64-bit IDs."""
    result = in_doubles(function, *values)
    is_long = all(map(_is_whole_constant, values)) and EXACT_IN_DOUBLES <= abs(result) <= 2.0**64
    return function(*map(int, values)) if is_long else result


def _is_whole_constant(value: Any) -> bool:
    return isinstance(value, int | float) and value % 1 == 0


def whole_division(function: np.ufunc, left: Any, right: Any) -> Any:
    """%% or %/%. A column of integers is divided as integers, so that the last digits of a long ID count."""
    if (
        isinstance(left, np.ndarray)
        and is_integer(left)
        and _is_whole_constant(right)
        and 0 < right <= np.iinfo(left.dtype).max
    ):
        return number(function(left, left.dtype.type(right)))
    if function is np.mod:
        refuse_rounded_ids(left)
    left, right = number(left), number(right)
    result = function(left, right)
    # R's Inf %/% 2 is Inf, and NumPy's is NaN.
    return np.where(np.isinf(left), left / right, result)[()] if function is np.floor_divide else result


def keeping_float32(function: np.ufunc, x: Any) -> Any:
    """For abs() and -, which are exact: their result still meets a constant in the column's own precision."""
    return function(x if isinstance(x, np.ndarray) and x.dtype.kind == "f" else number(x))


def power(base: Any, exponent: Any) -> Any:
    result = exact_for_constants(operator.pow, base, exponent)
    if not _is_whole_constant(exponent) and np.any(is_minus_infinity := number(base) == -np.inf):
        return np.where(is_minus_infinity & (number(exponent) % 1 != 0), np.nan, result)[()]  # C's pow() has a value
    return result


def log(x: Any, base: Any = None) -> Any:
    """As in R, bases 2 and 10 have their own routines, so that log(1000, 10) is exactly 3."""
    if base is None:
        return np.log(number(x))
    x, base = number(x), number(base)
    if not np.ndim(base):
        return np.log2(x) if base == 2 else np.log10(x) if base == 10 else np.log(x) / np.log(base)
    return np.select([base == 2, base == 10], [np.log2(x), np.log10(x)], np.log(x) / np.log(base))


def _digits(digits: Any) -> int:
    if np.ndim(digits := number(digits)):
        raise TypeError("digits must be one number, not a column")
    return int(np.clip(np.floor(digits + 0.5), -308, 308))


def round_decimals(x: Any, digits: Any = 0) -> Any:
    """R 4's rule: the nearer of the two neighbouring decimals, as doubles. So 0.15, a little under, gives 0.1."""
    x, digits = number(x), _digits(digits)
    if not digits:
        return np.rint(x)
    values, unit = np.atleast_1d(x), 10.0**digits if digits > 0 else 1 / 10.0**-digits
    excess = values * unit
    rounded = np.rint(excess)
    excess -= rounded
    # rint() is right unless the scaled value is near a half, or has more digits than that test can see.
    doubtful = np.flatnonzero((np.abs(excess, out=excess) > 0.499) | (rounded > 1e12) | (rounded < -1e12))
    rounded /= unit
    size = np.abs(values[doubtful])
    lower = np.floor(size * unit)
    down, up = lower / unit, np.ceil(size * unit) / unit
    goes_down = (size - down < up - size) | ((size - down == up - size) & (lower % 2 == 0))
    is_beyond_doubles = np.isinf(size) | (digits + (np.frexp(size)[1] - 0.5) * np.log10(2) > 15)
    rounded[doubtful] = np.copysign(np.where(is_beyond_doubles, size, np.where(goes_down, down, up)), values[doubtful])
    return rounded.reshape(np.shape(x))[()]


def round_significant(x: Any, digits: Any = 6) -> Any:
    """Scales by a whole power of ten, which is exact, and never by its inverse: signif(0.3, 1) is 0.3."""
    x, digits = number(x), max(_digits(digits), 1)
    shift = digits - 1 - np.floor(np.log10(np.abs(x)))
    scale = 10.0 ** np.abs(shift)
    rounded = np.where(shift > 0, np.rint(x * scale) / scale, np.rint(x / scale) * scale)
    return np.where(np.isfinite(rounded) & (digits <= 22), rounded, x)[()]


def missing_at_poles(function: np.ufunc, x: Any) -> Any:
    """R's gamma() and digamma() are NaN at each pole, where SciPy's are infinite at some."""
    x = number(x)
    return np.where((x <= 0) & (x == np.floor(x)), np.nan, function(x))[()]


def _cdf(standard: np.ufunc, q: Any, location: Any, scale: Any, lower_tail: bool) -> Any:
    location, scale = number(location), _signed_scale(scale, lower_tail)
    is_standard = np.all(location == 0) and np.all(scale == 1)
    return standard(number(q) if is_standard else (number(q) - location) / scale)


def _inverse_cdf(standard: np.ufunc, p: Any, location: Any, scale: Any, lower_tail: bool) -> Any:
    return number(location) + _signed_scale(scale, lower_tail) * standard(number(p))


def _signed_scale(scale: Any, lower_tail: bool) -> Any:
    """Both distributions are symmetric, so the upper tail is the lower one of -x."""
    if np.any((scale := number(scale)) <= 0):
        raise ValueError("its scale must be positive")
    return scale if lower_tail else -scale


def _pnorm(q: Any, mean: Any = 0, sd: Any = 1, lower_tail: bool = True) -> Any:
    return _cdf(special.ndtr, q, mean, sd, lower_tail)


def _plogis(q: Any, location: Any = 0, scale: Any = 1, lower_tail: bool = True) -> Any:
    return _cdf(special.expit, q, location, scale, lower_tail)


def _qnorm(p: Any, mean: Any = 0, sd: Any = 1, lower_tail: bool = True) -> Any:
    return _inverse_cdf(special.ndtri, p, mean, sd, lower_tail)


def _qlogis(p: Any, location: Any = 0, scale: Any = 1, lower_tail: bool = True) -> Any:
    return _inverse_cdf(special.logit, p, location, scale, lower_tail)


DISTRIBUTIONS = {"pnorm": _pnorm, "plogis": _plogis, "qnorm": _qnorm, "qlogis": _qlogis}


def sequence(start: Any = None, to: Any = None, by: Any = None, length_out: Any = None, **named: Any) -> list[float]:
    """R's seq() and `:`. With `by`, no value passes `to`, so that seq(0, 0.3, 0.1) ends at 0.3."""
    start = named.pop("from", start)
    if named:
        raise TypeError(f"the argument {min(named)} of seq() is not supported")
    if start is None or [to, length_out] == [None, None] or None not in (to, by, length_out):
        raise TypeError("seq() needs from, and to or length.out, as in seq(0, 1, by = 0.1)")
    step = by if by is not None else -1 if to is not None and to < start else 1
    if length_out is None and (not step or (to - start) / step < 0):
        raise ValueError("by in seq() does not lead from its start to its end")
    count = int((to - start) / step + 1e-10) + 1 if length_out is None else int(np.ceil(length_out))
    if count > _LONGEST_SEQUENCE:
        raise ValueError(f"a sequence has at most {_LONGEST_SEQUENCE:,} values; use < and > for a range")
    if to is not None and length_out is not None:
        return np.linspace(start, to, count).tolist()
    values = start + step * np.arange(count)
    return (values if to is None or by is None else np.clip(values, *sorted([start, to]))).tolist()
