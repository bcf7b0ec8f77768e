"""The bridge to R. Data and arguments cross it as values, never as pasted code."""

import functools
import shutil

import numpy as np
import pandas as pd

from ssppy.data.columns import DAY
from ssppy.data.readers import series_reader


@functools.cache
def robjects():
    import rpy2.robjects

    # Text sorts as in an English locale, whatever this machine's is.
    rpy2.robjects.r('options(warn = -1); if (capabilities("ICU")) icuSetCollate(locale = "en_US"); library(splines)')
    return rpy2.robjects


@functools.cache
def why_not(package=None):
    """The reason that R, or one of its packages, cannot be used; None if it can."""
    if not shutil.which("R"):
        return "R is not on the PATH"
    try:
        r = robjects().r
    except ImportError:
        return 'rpy2 is not installed; it comes with the extra "r"'
    except OSError as error:
        return f"R's library did not load; try importing compat before NumPy ({error})"
    if package and not r["requireNamespace"](package, quietly=True)[0]:
        return f"R lacks the package {package}"
    return None


def version(package):
    return robjects().r("function(p) as.character(packageVersion(p))")(package or "base")[0]


def to_r(value):
    ro = robjects()
    if isinstance(value, pd.DataFrame):
        return ro.r["as.data.frame"](to_r(dict(value.items())), **{"check.names": False})
    if isinstance(value, dict):
        return ro.ListVector([(str(key), to_r(each)) for key, each in value.items()])
    if value is None:
        return ro.NULL
    column = value if isinstance(value, pd.Series) else pd.Series(np.ravel(value))
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, labels = to_r(column.cat.codes), ro.StrVector(list(map(str, column.cat.categories)))
        return ro.r["factor"](codes, to_r(np.arange(len(labels))), labels, ordered=bool(column.cat.ordered))
    if pd.api.types.is_numeric_dtype(column):
        numbers = ro.FloatVector.from_memoryview(memoryview(column.to_numpy(float, na_value=np.nan).copy()))
        numbers = ro.r("function(x) replace(x, is.nan(x), NA)")(numbers)
        return ro.r["as.logical"](numbers) if pd.api.types.is_bool_dtype(column) else numbers
    read = series_reader(str(column.name), column)
    values = read(0, len(column))
    if read.clock is None:  # Python objects: text, logicals with missing values, or decimals
        if isinstance(values, np.ndarray) or values.kind == "logical":
            return to_r(pd.Series(values if isinstance(values, np.ndarray) else values.to_pandas()))
        return ro.r["as.character"](to_r(column.astype("category")))
    if read.clock.is_span:
        return ro.r["as.difftime"](to_r(values), units="secs")
    if read.clock.seconds == DAY:
        return ro.r[".Date"](to_r(values))
    return ro.r[".POSIXct"](to_r(values), read.clock.zone or "UTC")


def from_r(value):
    """A named list becomes a dict, and anything else a flat list, a matrix column by column."""
    ro = robjects()
    if ro.r["is.null"](value)[0]:
        return None
    if ro.r["is.list"](value)[0] and not ro.r["is.null"](names := ro.r["names"](value))[0]:
        return {name: from_r(each) for name, each in zip(names, value)}
    flat = ro.r["unlist"](value)
    if ro.r["is.character"](flat)[0]:
        return list(flat)
    return list(ro.r["as.numeric"](flat))


def run(code, **values):
    """Evaluate R code quietly, with `values` as its variables."""
    evaluate = robjects().r("""function(code, values) {
        capture.output(value <- suppressMessages(eval(parse(text = code), list2env(values))))
        value
    }""")
    return from_r(evaluate(code, to_r(values)))
