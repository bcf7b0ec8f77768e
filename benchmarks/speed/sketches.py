"""raproj and mr_regression beside the read floor, R and SciPy, and through each kind of table."""

import re
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy import linalg

import ssppy
from benchmarks import datasets
from benchmarks.measure import extra_bytes, r_seconds, read_floor, seconds

ROWS = 1024
CALLS = {
    f"raproj {method}": partial(ssppy.raproj, obs_sketch=ROWS, method=method, rng=1)
    for method in ("R", "S", "C", "sparse")
} | {
    f"mr_regression {approach}": partial(ssppy.mr_regression, obs_per_block=10_000, approach=approach, rng=1)
    for approach in "312"
}


def _frame(n):
    """Twenty covariates and a response."""
    rng = np.random.default_rng(n)
    frame = datasets.covariates(rng, n, 20)
    frame["y"] = datasets.linear(frame, np.full(21, 0.3)) + rng.standard_normal(n)
    return frame


def _call(name, data, factors=False):
    formula = {"formula": "y ~ ."} if factors or name.startswith("mr") else {}
    return partial(CALLS[name], data=data, **formula)


def _in_r(options, name, frame):
    function, option = name.split()
    repeats = 5 if len(frame) < 1e5 else 1
    if function == "raproj" and option != "sparse":
        call = f"sketch(d, obs_sketch = {ROWS}, method = '{option}')"
        return r_seconds(options, "RaProR", call, frame, repeats)
    if function == "mr_regression" and option != "2":
        call = f"mrfrequentist(y ~ ., dataMr = d, obsPerBlock = 10000, approach = '{option}')"
        return r_seconds(options, "mrregression", call, frame, repeats)
    return np.nan


def _beside_peers(options, n, names):
    names = [name for name in names if re.search(options.only, f"peers {name} {n}")]
    frame = _frame(n) if names else None
    for name in names:
        ours, in_r, in_scipy = seconds(_call(name, frame)), _in_r(options, name, frame), np.nan
        if name == "raproj C":
            in_scipy = seconds(lambda: linalg.clarkson_woodruff_transform(frame.to_numpy(), ROWS, 1), 4, 20)
        yield {
            "case": name,
            "rows": f"{n:,}",
            "seconds": ours,
            "x floor": ours / read_floor(frame),
            "R seconds": in_r,
            "R / ours": in_r / ours,
            "SciPy / ours": in_scipy / ours,
            "extra MB": extra_bytes(_call(name, frame)) / 1e6,
        }


def _shapes(options):
    for n, d, size in [(6_000_000, 16, 2048), (20_000_000, 3, 1024), (400_000, 200, 4096)]:
        for layout in ("frame", "F", "C") if re.search(options.only, "shapes raproj C") else ():
            values = np.random.default_rng(0).random((int(n * options.scale), d))
            matrix = values if layout == "C" else np.asfortranarray(values)
            data = pd.DataFrame(matrix).add_prefix("x") if layout == "frame" else matrix
            ours = seconds(partial(ssppy.raproj, data, obs_sketch=size, method="C", rng=1))
            in_scipy = seconds(partial(linalg.clarkson_woodruff_transform, matrix, size, 1))
            yield {"shape": str(matrix.shape), "layout": layout, "seconds": ours, "SciPy / ours": in_scipy / ours}


def _doors(options, n):
    names = [name for name in CALLS if re.search(options.only, f"doors {name}")]
    if not names:
        return
    frame = _frame(n)
    with_factor = frame.assign(g=pd.Categorical(np.random.default_rng(0).integers(200, size=n).astype(str)))
    tables = {"pandas": frame, "polars": pl.from_pandas(frame), "Arrow": pa.table(frame)}
    tables |= {
        "float32": frame.astype("float32"),
        "1% missing": frame.assign(x1=frame.x1.mask(frame.x2 > 2.33)),
    }
    for name in names:
        row = {door: seconds(_call(name, table), 3, 1.0) for door, table in tables.items()}
        yield {"case": name, **row, "200 levels": seconds(_call(name, with_factor, True), 3, 1.0)}


def run(options):
    large = int(1e6 * options.scale)
    sizes = [(20_000, CALLS), (large, CALLS), (10 * large, ["raproj C", "raproj S", "mr_regression 3"])]
    rows = [row for n, names in sizes for row in _beside_peers(options, n, names)]
    yield f"Sketches of {ROWS:,} rows and Merge & Reduce, on 21 columns", pd.DataFrame(rows)
    yield "CountSketch of a frame, and of a matrix in either order, beside SciPy", pd.DataFrame(_shapes(options))
    yield f"Seconds for {large:,} rows of each kind of table", pd.DataFrame(_doors(options, large))
