"""From what a user passes as `data` to a source."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ssppy.data.dask_frame import DaskFrame
from ssppy.data.scanning import Scan, scan
from ssppy.data.source import Source
from ssppy.data.tables import ArrowTable, PandasTable, PolarsTable
from ssppy.errors import DataError


def as_source(data: Any) -> Source:
    # Optional libraries are recognised by name, so that none is imported.
    library, kind = type(data).__module__.partition(".")[0], type(data).__name__
    if isinstance(data, Source):
        return data
    if isinstance(data, Scan):
        return data.open()
    if _is_path(data) or (isinstance(data, list | tuple) and data and all(map(_is_path, data))):
        return scan(data).open()
    if (library, kind) == ("dask", "DataFrame"):
        return DaskFrame(data)
    if isinstance(data, pd.DataFrame):
        return PandasTable(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return ArrowTable(pa.table(data))
    if (library, kind) == ("polars", "DataFrame"):
        return PolarsTable(data)
    if isinstance(data, Mapping):
        try:
            return PandasTable(pd.DataFrame(data if any(map(np.ndim, data.values())) else [data], copy=False))
        except ValueError as error:
            raise DataError(f"data is a dict, but not of columns of one length: {error}") from None
    if isinstance(data, np.ndarray) and data.ndim == 2:
        names = [f"V{j + 1}" for j in range(data.shape[1])]
        return PandasTable(pd.DataFrame(data, columns=names, copy=False))
    raise DataError(
        f"data must be a pandas, polars or Arrow table, a path, ssppy.scan(...) or a Dask frame, "
        f"not {library}.{kind}." + (" Call .collect() on it first." if kind == "LazyFrame" else "")
    )


def _is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)
