"""Checks of users' arguments, with messages in the users' own words."""

import difflib
import functools
import inspect
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ParamSpec, TypeVar

from ssppy.errors import SsppyError

P = ParamSpec("P")
T = TypeVar("T")

# R's names that are not ours in another spelling.
_RENAMED = {"datamr": "data", "filemr": "data", "file": "data", "seed": "rng", "randomstate": "rng"}


def suggestion(word: object, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the nearest known word, or nothing."""
    by_letters = {_letters(name): name for name in known}
    letters = _letters(word)
    near = difflib.get_close_matches(_RENAMED.get(letters, letters), by_letters, n=1)
    return f" Did you mean {by_letters[near[0]]!r}?" if near else ""


def _letters(word: object) -> str:
    return re.sub(r"[\s._-]", "", str(word)).lower()


def check_choice(argument: str, value: Any, choices: Iterable[str]) -> str:
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise SsppyError(f"{argument} must be one of {listed}, not {value!r}.{suggestion(value, choices)}")
    return value


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def check_count(argument: str, value: Any, least: int = 1) -> int:
    """Accept 1000 and R's 1e3 alike."""
    if not (_is_number(value) and value >= least and float(value).is_integer()):
        raise SsppyError(f"{argument} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def check_range(argument: str, value: Any, low: float, high: float, ends: str = "[]") -> float:
    """`ends` says which bounds are allowed, in interval notation: "[]", "()", "(]" or "[)"."""
    inside = _is_number(value) and low <= value <= high
    if not inside or (value == low and ends[0] == "(") or (value == high and ends[1] == ")"):
        raise SsppyError(f"{argument} must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}, not {value!r}.")
    return float(value)


def check_flag(argument: str, value: Any) -> bool:
    if value not in (True, False):
        raise SsppyError(f"{argument} must be True or False, not {value!r}.")
    return bool(value)


def check_control(control: Mapping[str, Any] | None, **defaults: Any) -> dict[str, Any]:
    """Fill in `control`. Its keys are R's, so `poi.method` and `poi_method` are one key."""
    if control is not None and not isinstance(control, Mapping):
        raise SsppyError(f"control must be a dict with keys among {list(defaults)}, not {control!r}.")
    given = {str(key).replace(".", "_"): value for key, value in (control or {}).items()}
    for key in given:
        check_choice("A key of control", key, defaults)
    if "alpha" in given:
        check_range("control['alpha']", given["alpha"], 0, 1)
    if "b" in given:
        check_range("control['b']", given["b"], 0, float("inf"), "(]")
    return defaults | given


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Answer a mistyped or R-spelled keyword with the right spelling."""
    known = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        for keyword in kwargs:
            if keyword not in known:
                hint = suggestion(keyword, known)
                raise TypeError(f"{function.__name__}() has no argument {keyword!r}.{hint}")
        return function(*args, **kwargs)

    return checked
