"""The functions of NumPy, SciPy and pandas that a stored formula may name.

A file from anyone can call these with any plain values. So none may touch a file, import a module, or look up
a method by a name that it is given, as `Series.apply` does.
"""

import operator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

_NUMPY = """
    angle around array asarray clip column_stack digitize fix float32 float64 full_like i0 int8 int16 int32 int64
    interp isclose isin isneginf isposinf nan_to_num ones_like polyval round searchsorted select sinc stack take where
    zeros_like
"""
_SPECIAL = "binom comb factorial logit polygamma sinc softplus zeta"
_METHODS = """
    abs add astype between clip div eq fillna floordiv ge gt isin isna isnull le lt map mask mod mul ne notna notnull
    pow radd rdiv replace round rpow rsub sub to_numpy truediv where
"""
_TEXT_METHODS = """
    capitalize casefold center contains count endswith extract find fullmatch get isalnum isalpha isdecimal isdigit
    islower isnumeric isspace istitle isupper len ljust lower lstrip match normalize pad removeprefix removesuffix
    replace rfind rjust rstrip slice slice_replace startswith strip swapcase title upper zfill
"""


def call_method(name: str, column: pd.Series, /, *args: Any, **keywords: Any) -> Any:
    if not isinstance(column, pd.Series):
        raise TypeError(f"{name}() needs one column")
    return operator.attrgetter(name)(column)(*args, **keywords)


def _of_module(module: Any, listed: str) -> dict[str, Any]:
    """The `listed` names and every element-wise ufunc. A ufunc's own name comes after its aliases."""
    names = [name for name, value in vars(module).items() if isinstance(value, np.ufunc) and not value.signature]
    names.sort(key=lambda name: name == getattr(module, name).__name__)
    return {
        f"{module.__name__}.{name}": getattr(module, name) for name in names + listed.split() if name in vars(module)
    }


LIBRARY: dict[str, Any] = {
    **{builtin.__name__: builtin for builtin in (bool, float, int, str, abs, pow, round)},
    **_of_module(np, _NUMPY),
    **_of_module(special, _SPECIAL),
    **{f"pandas.{name}": getattr(pd, name) for name in ("NA", "cut", "isna", "notna", "to_numeric")},
    **{f"Series.{name}": partial(call_method, name) for name in _METHODS.split()},
    **{f"Series.str.{name}": partial(call_method, f"str.{name}") for name in _TEXT_METHODS.split()},
}
# These compare a column with constants, so the constants are put in its precision.
COMPARISONS = {
    *(f"Series.{name}" for name in ("between", "eq", "ge", "gt", "isin", "le", "lt", "ne")),
    *(f"numpy.{name}" for name in ("equal", "greater", "greater_equal", "less", "less_equal", "not_equal")),
    *("numpy.digitize", "numpy.isin", "pandas.cut"),
}
_NAMES = {id(value): name for name, value in LIBRARY.items()}


def library_name(value: Any) -> str | None:
    return _NAMES.get(id(value))
