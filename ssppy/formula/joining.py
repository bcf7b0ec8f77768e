"""Whether two data sets, read apart, give the same columns the same meaning."""

import dataclasses
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ssppy.data.columns import Clock
from ssppy.errors import DataError, FormulaError
from ssppy.formula.frame import Variables
from ssppy.formula.nodes import Named
from ssppy.formula.python_objects import PythonObject


def require_same_model(left: Variables, right: Variables) -> None:
    """Their `subset` and `weights` may differ, and so may the levels that their factors turn out to have."""
    if any(getattr(left, p) != getattr(right, p) for p in ("response", "terms", "offsets", "intercept")):
        raise FormulaError(f"The two have different columns: {_spelled(left)}, and {_spelled(right)}.")
    if not _same(left.contrasts, right.contrasts):
        raise FormulaError("The two were given different contrasts.")
    for name in left.columns([*filter(None, [left.response]), *left.predictors, *left.offsets]):
        ours, theirs = left.types.get(name), right.types.get(name)
        if ours and theirs and not ours.has_unit_of(theirs):
            raise DataError(
                f"Column {name!r} holds {ours} in one, and {theirs} in the other. "
                "Use first.update(more_data), which converts it where it can."
            )
    for label in filter(None, [left.response, *left.predictors, *left.offsets]):
        if left.shapes[label] != right.shapes[label]:
            raise FormulaError(f"{label} is a {left.shapes[label]} in one, and a {right.shapes[label]} in the other.")
        for name in [] if isinstance(left.nodes[label], Named) else left.columns([label]):
            if name in left.types and name in right.types and not left.types[name].ranks_as(right.types[name]):
                raise DataError(
                    f"Column {name!r} has its levels in another order in each, so {label} may mean something else in "
                    "each. Use first.update(more_data), which keeps the first's order."
                )
        if not _same(left.nodes[label], right.nodes[label]):
            raise FormulaError(
                f"{label} was learned from each part's own rows, so it means something else in each. "
                "Use first.update(more_data), which keeps the first's meaning, or write its constants out."
            )


def _spelled(variables: Variables) -> str:
    terms = [*([] if variables.intercept else ["0"]), *map(":".join, variables.terms), *variables.offsets]
    return repr(f"{variables.response or ''} ~ {' + '.join(terms) or 1}".strip())


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if isinstance(a, np.ndarray | pd.DataFrame | pd.Series | float | np.number):
        return np.array_equal(a, b) or (np.ndim(a) == np.ndim(b) == 0 and a != a and b != b)
    if type(a) is not type(b):  # storing turns NumPy's scalars into Python's, and a datetime into a Timestamp
        return pd.api.types.is_scalar(a) and pd.api.types.is_scalar(b) and bool(a == b)
    if isinstance(a, Clock):
        return a.seconds == b.seconds
    if isinstance(a, PythonObject):  # a loaded one may have only its name
        return a.name == b.name and (a.value is None or b.value is None or _same(a.value, b.value))
    if dataclasses.is_dataclass(a):
        return all(_same(getattr(a, f.name), getattr(b, f.name)) for f in dataclasses.fields(a) if f.compare)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, partial):
        return _same((a.func, a.args, a.keywords), (b.func, b.args, b.keywords))
    if hasattr(a, "__dict__") and not hasattr(a, "__name__"):
        return _same(vars(a), vars(b))
    return bool(a == b)
