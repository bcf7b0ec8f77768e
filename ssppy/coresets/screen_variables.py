"""screen_variables."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ssppy.coresets.variable_scores import VariableScores
from ssppy.data.chunk import Chunk
from ssppy.data.columns import Coded, Column, concatenate
from ssppy.data.dispatch import as_source
from ssppy.data.readers import series_reader
from ssppy.data.source import Source, add
from ssppy.data.tables import PandasTable
from ssppy.errors import DataError, SsppyError
from ssppy.options import check_choice, check_count, check_flag, public, suggestion

_METHODS = ["cross-leverage", "leverage", "correlation"]


@public
def screen_variables(
    data: Any,
    response: Any,
    keep: int,
    method: str = "cross-leverage",
    *,
    standardize: bool = False,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Rank the variables of a table that has far more columns than rows, and return the best.

    The scores come from the hat matrix of [X, y]'. Its diagonal is each variable's leverage, and its last
    column each variable's cross-leverage with the response.

    Parameters
    ----------
    data : table, path or 2-D array
        Numbers or logicals. A missing value counts as its variable's mean.
    response : str or array_like
        A column's name, or a value for each row: numbers, or two labels. Rows that lack it are left out.
    keep : int
        How many variables to return.
    method : {"cross-leverage", "leverage", "correlation"}
        The score to rank by. With more rows than variables only "correlation" applies, and the others are NaN.
    standardize : bool
        Whether to centre and scale the columns first. Use it when their units differ.
    progress : bool, optional
        Whether to show a progress bar. By default one appears on long work.

    Returns
    -------
    pandas.DataFrame
        A row for each variable kept, the largest absolute score first, with the columns `rank`, `cross_leverage`,
        `leverage`, `correlation` and `n_missing`.

    Examples
    --------
    >>> import numpy as np, ssppy
    >>> x = np.random.default_rng(0).integers(2, size=(120, 5000))
    >>> sorted(ssppy.screen_variables(x, x[:, 6] & x[:, 41], keep=2).index)
    ['V42', 'V7']
    """
    keep, column = check_count("keep", keep), check_choice("method", method, _METHODS).replace("-", "_")
    source = as_source(data)
    own = str(response) if np.ndim(response) == 0 else None
    if own is not None and own not in source.columns:
        raise DataError(f"response names no column: {response!r}.{suggestion(own, source.columns[:20_000])}")
    if len(set(source.columns)) < len(source.columns):
        name, uses = Counter(source.columns).most_common(1)[0]
        raise DataError(f"The data has {uses} columns named {name!r}. Rename all but one.")
    names = [name for name in source.columns if name != own]
    variables, y = _read(source, names, own, None if method == "correlation" else len(names), progress)
    y = _as_numbers(_given(response, source, variables.shape[1]) if y is None else y, own or "response")
    if np.isnan(y).any():
        variables, y = variables[:, ~np.isnan(y)], y[~np.isnan(y)]
    if len(np.unique(y)) < 2:
        raise DataError(f"The response {own or 'given'} needs at least two distinct values.")
    if variables.dtype.kind == "f" and np.isinf(variables).any():
        raise DataError(f"{names[np.isinf(variables).any(axis=1).argmax()]} holds an infinite value.")
    scores = VariableScores(variables, y, check_flag("standardize", standardize)).scores()
    # Single precision lets copies of a variable tie, so that they keep the table's order.
    best = np.argsort(-np.abs(scores[column]).astype(np.float32), kind="stable")[:keep]
    table = {"rank": np.arange(1, len(best) + 1)} | {name: values[best] for name, values in scores.items()}
    labels = pd.Index([names[at] for at in best], name="variable")
    return pd.DataFrame(table | {"n_missing": np.isnan(variables[best]).sum(axis=1)}, labels)


def _read(
    source: Source, names: list[str], own: str | None, most_rows: int | None, progress: bool | None
) -> tuple[np.ndarray, Column | None]:
    """The variables as the rows of one array, and the response if it is a column."""
    if not names:
        raise DataError("The data has no variables besides the response.")
    _require_wide(source.known_rows or 0, most_rows)
    if isinstance(source, PandasTable) and len(source.columns) == source.table.shape[1]:
        # Column by column, pandas would take longer to hand over a wide table than it takes to score it.
        table, is_variable = source.table, np.array(source.columns, object) != own
        x = table.iloc[:, is_variable]
        if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(x.dtypes)):
            y = None if own is None else series_reader(own, table.iloc[:, is_variable.argmin()])(0, len(table))
            return x.to_numpy(np.result_type(*set(x.dtypes))).T, y
    with source.reading(source.columns):
        work = partial(_as_rows, names, own, most_rows)
        matrices, responses = zip(*source.fold(source.columns, work, add, progress=progress))
    return np.concatenate(matrices, axis=1), None if own is None else concatenate(responses)


def _require_wide(n_rows: int, most_rows: int | None) -> None:
    if most_rows is not None and n_rows > most_rows:
        raise SsppyError(
            f"Leverage cannot tell variables apart when there are more rows than variables ({most_rows:,}). "
            'Use method="correlation", or fit the model with ssp_lm.'
        )


def _as_rows(names: list[str], own: str | None, most_rows: int | None, chunk: Chunk) -> list[tuple]:
    _require_wide(int(chunk.positions().max(initial=-1)) + 1, most_rows)
    rows = [_variable(name, chunk.columns[name]) for name in names]
    return [(np.array(rows), None if own is None else chunk.columns[own])]


def _variable(name: str, column: Column) -> np.ndarray:
    if not isinstance(column, Coded):
        return column
    if not all(isinstance(level, int | float) for level in column.levels):
        raise DataError(f"Column {name!r} holds labels, but screening needs numbers. Code it, or leave it out.")
    return column.look_up(np.array(column.levels, float), np.nan)


def _given(response: Any, source: Source, n_rows: int) -> Column:
    if np.shape(response) != (n_rows,):
        raise DataError(f"response has shape {np.shape(response)}, but the data has {n_rows:,} rows.")
    is_labelled = isinstance(response, pd.Series) and isinstance(source, PandasTable)
    if is_labelled and not response.index.equals(source.labels(n_rows)):
        raise DataError("response has another index than the data. To match by position, add .to_numpy().")
    series = response if isinstance(response, pd.Series) else pd.Series(np.asarray(response))
    return series_reader("response", series)(0, n_rows)


def _as_numbers(response: Column, name: str) -> np.ndarray:
    if isinstance(response, Coded):
        used = [code for code in response.level_order() if np.any(response.codes == code)]
        if len(used) > 2:
            raise DataError(f"{name} has {len(used)} labels, but screening needs numbers or two labels.")
        return np.where(response.codes < 0, np.nan, np.isin(response.codes, used[1:]))
    if np.isinf(response).any():
        raise DataError(f"{name} is infinite in row {np.isinf(response).argmax()} (counting from 0).")
    return response.astype(float)
