"""The caller's own functions and values inside a formula."""

import operator
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from ssppy.data.columns import Coded
from ssppy.data.tables import series_reader
from ssppy.formula.functions import as_text, number
from ssppy.formula.nodes import Value

_PACKAGE = str(Path(__file__).parents[1] / "_")[:-1]
_NOT_ROW_WISE = (
    "its value for a row depends on other rows, and rows are read in chunks. Use mean(), sd(), quantile(), "
    "scale() or cut() in the formula, or add the result to the data as a column"
)


def caller_scope() -> Mapping[str, Any]:
    """The names that the nearest caller outside ssppy can see."""
    frame: FrameType | None = sys._getframe()
    while frame and (frame.f_code.co_filename.startswith(_PACKAGE) or frame.f_globals.get("__name__") == "contextlib"):
        frame = frame.f_back
    return ChainMap(dict(frame.f_locals), frame.f_globals) if frame else {}


@dataclass
class UserFunction:
    """Calls a Python function on pandas columns, and checks on every chunk that it works row by row."""

    function: Callable[..., Any]
    columns: tuple[int | str, ...]  # the arguments, by position or keyword, that are columns

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (cloudpickle.dumps(self.function), self.columns)

    def __call__(self, *args: Any, **keywords: Any) -> Value:
        given: dict[Any, Any] = dict(enumerate(args)) | keywords
        n = len(given[self.columns[0]])
        whole = self._apply(given, slice(n), n)
        for row in _telling_rows([given[key] for key in self.columns]) if n > 1 else ():
            rows = slice(row, row + 1)
            try:
                alike = _agree(self._apply(given, rows, rows.stop - rows.start), whole, rows)
            except ValueError:
                alike = False
            if not alike:
                raise ValueError(_NOT_ROW_WISE)
        return whole

    def _apply(self, given: dict[Any, Any], rows: slice, n: int) -> Value:
        given = given | {key: _to_series(given[key][rows]) for key in self.columns}
        result = self.function(
            *(value for key, value in given.items() if isinstance(key, int)),
            **{key: value for key, value in given.items() if isinstance(key, str)},
        )
        if np.ndim(result) == 0 or len(result) != n:
            raise ValueError(_NOT_ROW_WISE)
        return as_value(result)


def _telling_rows(columns: list[Any]) -> set[int]:
    """The ends and the middle; a gap, for imputation; the extremes, for clipping at quantiles."""
    rows = {0, len(columns[0]) // 2, len(columns[0]) - 1}
    for column in columns:
        values = column.codes if isinstance(column, Coded) else column
        rows |= {int(np.argmin(values)), int(np.argmax(values))}  # each finds a NaN first
    return rows


def _unpickled(function: bytes, columns: tuple[int | str, ...]) -> UserFunction:
    return UserFunction(cloudpickle.loads(function), columns)


def _to_series(column: Any) -> pd.Series:
    if isinstance(column, Coded):
        return pd.Series(column.to_pandas())
    # A copy, so that the function cannot change the data; in doubles, so that integers cannot overflow.
    return pd.Series(column.astype(bool if column.dtype == bool else float))


def as_value(values: Any) -> Value:
    if np.ndim(values) == 2:
        return {str(name): column.to_numpy(float) for name, column in pd.DataFrame(values).items()}
    return series_reader("its value", pd.Series(values))(0, len(values))


def _agree(part: Any, whole: Any, rows: slice) -> bool:
    if isinstance(whole, dict):
        return list(part) == list(whole) and all(_agree(part[name], whole[name], rows) for name in whole)
    if isinstance(whole, Coded) or isinstance(part, Coded):
        return np.array_equal(*(pd.Series(as_text(v).to_pandas()).fillna("") for v in (part, whole[rows])))
    return np.allclose(number(part), number(whole[rows]), rtol=1e-9, atol=0, equal_nan=True)


def call_method(name: str, value: Any, *args: Any, **keywords: Any) -> Any:
    return operator.attrgetter(name)(value)(*args, **keywords)


def bind_functions(objects: list[Any], functions: Mapping[str, Callable[..., Any]] | None) -> None:
    """Give the user's functions among loaded `objects` their code: from `functions`, or for a pickle by import."""
