"""From what a user passes as `data` to a source."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ssppy.data.arrow_dataset import ArrowDataset
from ssppy.data.dask_frame import DaskFrame
from ssppy.data.engines import from_arrow_stream, from_duckdb, from_iterator, from_lazy_frame
from ssppy.data.scanning import Scan, scan
from ssppy.data.source import Source
from ssppy.data.stream import Stream
from ssppy.data.tables import ArrowTable, DictTable, PandasTable, PolarsTable, Table
from ssppy.errors import DataError

_FORMULA = re.compile(r"[^/\\~]+~.+|(?!.*://).*~\s.*", re.DOTALL)


def as_source(data: Any) -> Source:
    if isinstance(data, Source):
        return data
    if isinstance(data, Scan):
        return data.open()
    if isinstance(data, str) and _FORMULA.fullmatch(data) and not (os.path.exists(data) or glob.glob(data)):
        raise DataError(f"data is {data!r:.80}, which looks like a formula. Are formula and data swapped?")
    if _is_path(data) or (isinstance(data, list | tuple) and data and all(map(_is_path, data))):
        return scan(data).open()
    if (table := _in_memory(data)) is not None:
        return table
    if _is_a(data, "dask", "DataFrame"):
        return DaskFrame(data)
    if _is_a(data, "polars", "LazyFrame"):
        return from_lazy_frame(data)
    if _is_a(data, "duckdb", "DuckDBPyRelation"):
        return from_duckdb(data)
    if _is_a(data, "pyarrow", "Dataset"):
        return ArrowDataset(data)
    if _is_a(data, "pyarrow", "Scanner"):
        return from_arrow_stream(data.to_reader())
    if hasattr(data, "__arrow_c_stream__") and not isinstance(data, pd.Series):
        return from_arrow_stream(data)
    if isinstance(data, Iterator) and not hasattr(data, "readline"):
        return from_iterator(data, _part)
    if isinstance(data, list | tuple) and data and not isinstance(data[0], Mapping) and _in_memory(data[0]):
        parts = list(data)
        return Stream("The list", _part(parts[0]).columns, lambda columns: map(_part, parts))
    raise DataError(
        "data must be a pandas, polars or Arrow table, a path, ssppy.scan(...), a Dask frame, a LazyFrame, a DuckDB "
        f"relation, an Arrow dataset or stream, or an iterator of tables, not {_type_name(data)}."
        + (" Use connection.sql(query)." if _is_a(data, "duckdb", "DuckDBPyConnection") else "")
    )


def _in_memory(data: Any) -> Table | None:
    if isinstance(data, pd.DataFrame):
        return PandasTable(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return ArrowTable(pa.table(data))
    if _is_a(data, "polars", "DataFrame"):
        return PolarsTable(data)
    if isinstance(data, Mapping):
        return DictTable(data)
    if isinstance(data, np.ndarray) and data.ndim == 2:
        names = [f"V{j + 1}" for j in range(data.shape[1])]
        return PandasTable(pd.DataFrame(data, columns=names, copy=False), is_shared=True)
    return None


def _part(data: Any) -> Table:
    if (table := _in_memory(data)) is None:
        hint = " Put paths in a list." if _is_path(data) else ""
        raise DataError(
            f"An iterator or list as data must give pandas, polars or Arrow tables, not {_type_name(data)}.{hint}"
        )
    return table


def _is_a(data: Any, library: str, kind: str) -> bool:
    """Optional libraries are recognised by name, so that none is imported."""
    return any(base.__name__ == kind and base.__module__.lstrip("_").startswith(library) for base in type(data).__mro__)


def _type_name(data: Any) -> str:
    return f"{type(data).__module__.partition('.')[0]}.{type(data).__name__}"


def _is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)
