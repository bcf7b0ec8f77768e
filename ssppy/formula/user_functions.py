"""Python's functions and pandas' methods inside a formula. They are given pandas columns, a chunk at a time."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ssppy.data.columns import Coded
from ssppy.data.readers import series_reader
from ssppy.formula.coercion import as_text, number
from ssppy.formula.comparisons import in_precision_of, is_integer
from ssppy.formula.library import COMPARISONS, LIBRARY, call_method, library_name
from ssppy.formula.nodes import Call, Node, Value, operation
from ssppy.formula.python_objects import PythonObject, is_storable, plain

_NOT_ROW_WISE = (
    "its value for a row depends on other rows, and rows are read in chunks. Use mean(), sd(), quantile(), "
    "scale() or cut() in the formula, or add the result to the data as a column"
)


def pandas_method(name: str) -> PythonObject:
    if f"Series.{name}" in LIBRARY:
        return PythonObject(f"Series.{name}", in_library=True)
    return PythonObject(f"Series.{name}", f"pandas:Series.{name}", value=partial(call_method, name))


def python_call(function: PythonObject, given: dict[int | str, Any], names: dict[int | str, str]) -> Call:
    """`given` has the arguments by position or keyword, and `names` their text in the formula."""
    columns = tuple(key for key, value in given.items() if isinstance(value, Node))
    is_ufunc = function.in_library and isinstance(function.value, np.ufunc) and function.name not in COMPARISONS
    if is_ufunc and list(given) == [*range(function.value.nin)]:
        return Call("ufunc", (function, *map(plain, given.values())))
    frozen = {key: value if key in columns else _frozen(value, names[key], function) for key, value in given.items()}
    args, keywords = split_arguments(frozen)
    return Call("python", (function, columns, *args), keywords)


def split_arguments(given: dict[Any, Any]) -> tuple[list[Any], dict[str, Any]]:
    keywords = {key: value for key, value in given.items() if isinstance(key, str)}
    return [value for key, value in given.items() if key not in keywords], keywords


def _frozen(constant: Any, name: str, function: PythonObject) -> Any:
    if function.in_library and not is_storable(constant):
        reads_index = isinstance(constant, pd.Series) and function.name in ("Series.map", "Series.replace")
        constant = constant.to_dict() if reads_index else plain(constant)
    return constant if is_storable(constant) else PythonObject.of(name, constant)


@operation("python")
def _row_by_row(function: Callable[..., Any], columns: tuple[int | str, ...], /, *args: Any, **keywords: Any) -> Value:
    """Call `function`, and check that some rows get the same value alone. `columns` are the arguments to slice."""
    given: dict[Any, Any] = dict(enumerate(args)) | keywords
    if compares := library_name(function) in COMPARISONS:
        given |= {key: in_precision_of(given[columns[0]], plain(v)) for key, v in given.items() if key not in columns}

    def on_rows(rows: slice) -> Value:
        args, keywords = split_arguments(given | {key: _to_series(given[key][rows], compares) for key in columns})
        result = function(*args, **keywords)
        if np.ndim(result) == 0 or len(result) != rows.stop - rows.start:
            raise ValueError(_NOT_ROW_WISE)
        return as_value(result)

    n = len(given[columns[0]])
    whole = on_rows(slice(0, n))
    for row in _rows_to_check([given[key] for key in columns]) if n > 1 else ():
        try:
            alike = _agree(on_rows(slice(row, row + 1)), whole, slice(row, row + 1))
        except ValueError:
            alike = False
        if not alike:
            raise ValueError(_NOT_ROW_WISE)
    return whole


def _rows_to_check(columns: list[Any]) -> set[int]:
    """The first, middle and last; a missing value, to detect imputation; the extremes, to detect winsorising."""
    rows = {0, len(columns[0]) // 2, len(columns[0]) - 1}
    for column in columns:
        values = column.codes if isinstance(column, Coded) else column
        rows |= {int(np.argmin(values)), int(np.argmax(values))}  # each finds a NaN first
    return rows


def _to_series(column: Any, keeps_integers: bool) -> pd.Series:
    if isinstance(column, Coded):
        return pd.Series(column.to_pandas())
    # A copy, so that the function cannot change the data; in doubles, so that integers cannot overflow.
    keeps_type = column.dtype == bool or (keeps_integers and is_integer(column))
    return pd.Series(column.astype(column.dtype if keeps_type else float))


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


def bind_functions(objects: list[Any], functions: Mapping[str, Callable[..., Any]] | None) -> None:
    """Give the user's functions among loaded `objects` their code, from `functions`. Only a pickle passes None."""
    for each in objects:
        if isinstance(each, PythonObject) and each.value is None:
            each.value = each.find_for_pickle() if functions is None else functions.get(each.name)
