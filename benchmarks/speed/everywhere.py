"""Every function through every door, on data that nothing was tuned to.

Each table varies one thing from a base case: a pandas frame of a million rows by 20 numeric columns. `--only`
takes a pattern in "table: function", such as "source: ssp_glm". Peers fit all rows; R runs the same method.
"""

import re
import tempfile
import warnings
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from pyarrow import csv, parquet

import ssppy
from benchmarks import datasets, peers
from benchmarks.measure import r_seconds, read_floor, seconds


def _subsampling(response, function, r_name, n_ssp=5000, more=""):
    r_call = f"{r_name}(f, d, n.plt = 1000, n.ssp = {n_ssp}{more})"
    return response, partial(function, n_plt=1000, n_ssp=n_ssp, rng=1), "subsampling", r_call


def _sketch(formula, data):
    return ssppy.raproj(data, obs_sketch=2048, method="C", formula=formula, rng=1)


_QUASI = ", family = 'quasibinomial'"
_R_SKETCH = "sketch(cbind(model.matrix(f, m <- model.frame(f, d))[, -1], m[[1]]), obs_sketch = 2048, method = 'C')"
_R_MERGE = "mrfrequentist(f, dataMr = d, obsPerBlock = 1e5, approach = '3')"
# The response, our call, and R's package and call.
_FUNCTIONS = {
    "glm": ("binary", partial(ssppy.glm, family="binomial"), None, None),
    "ssp_glm": _subsampling("binary", ssppy.ssp_glm, "ssp.glm", more=_QUASI),
    "ssp_relogit": _subsampling("rare", ssppy.ssp_relogit, "ssp.relogit"),
    "ssp_softmax": _subsampling("kind", ssppy.ssp_softmax, "ssp.softmax", more=", MaxNWts = 1e4"),
    "ssp_quantreg": _subsampling("normal", ssppy.ssp_quantreg, "ssp.quantreg", 1000),
    "ssp_glm_rf": _subsampling("binary", ssppy.ssp_glm_rf, "ssp.glm.rF", more=_QUASI),
    "raproj": ("normal", _sketch, "RaProR", _R_SKETCH),
    "mr_regression": ("normal", ssppy.mr_regression, "mrregression", _R_MERGE),
    "ssp_lm": ("normal", partial(ssppy.ssp_lm, n_ssp=5000, rng=1), None, None),
    "coreset": ("binary", lambda f, data: ssppy.coreset(f, data, 5000, "logistic", rng=1).fit(), None, None),
}


def _table(n, d, variant="numeric"):
    """Skewed and heavy-tailed columns in odd units, and the formula's right side."""
    rng = np.random.default_rng([n, d])
    makers = [lambda: rng.standard_t(5, n), lambda: rng.lognormal(0, 0.6, n), lambda: rng.uniform(-1, 2, n)]
    x = pd.DataFrame({f"x{j}": makers[j % 3]() for j in range(d)}, copy=False)
    eta = datasets.linear(x, np.r_[0, rng.normal(size=d) / np.sqrt(d)])
    eta -= eta.mean()
    for j, name in enumerate(x):
        x[name] = x[name] * 10.0 ** (j % 4) + 50 * j
    terms = list(x)
    if variant == "factors":
        shares = 1 / np.arange(5, 205)
        x["x0"] = pd.Categorical.from_codes(rng.choice(200, n, p=shares / shares.sum()), [f"v{k}" for k in range(200)])
        x["x1"] = pd.array(np.array(["north", "south", "east", "west"])[rng.integers(4, size=n)], "str")
    elif variant == "splines":
        terms[:2] = "ns(x0, df = 5)", "bs(x1, df = 5)"
    elif variant == "float32, integers":
        x = x.astype({name: "int32" if j % 4 > 1 else "float32" for j, name in enumerate(x)})
    elif variant == "missing values":
        for name in terms[:3]:
            x[name] = x[name].mask(rng.random(n) < 0.02)
    responses = {
        "binary": datasets.bernoulli(rng, eta),
        "rare": datasets.bernoulli(rng, eta - np.log(n / 500)),
        "kind": datasets.classes(rng, [eta, -eta]),
        "normal": eta + rng.standard_normal(n),
    }
    return pd.concat([x, pd.DataFrame(responses)], axis=1), " + ".join(terms)


def _timed(options, table, label, frame, terms, door=None, floor=None):
    for name, (response, call, package, r_call) in _FUNCTIONS.items():
        if not re.search(options.only, f"{table}: {name}"):
            continue
        used, formula = frame[[*frame.filter(regex=r"^x\d"), response]], f"{response} ~ {terms}"
        ours = seconds(partial(call, formula, used if door is None else door), 3, 1.5)
        row = {"function": name, table: label, "seconds": ours, "x floor": ours / (floor or read_floor(used))}
        if door is None and used.size <= options.peer_cells:
            setup = f"library(splines); f <- {formula}"
            row["R / ours"] = r_seconds(options, package, r_call, used, 1, setup, 120) / ours if package else np.nan
            with warnings.catch_warnings(action="ignore"):
                peer, theirs = peers.fastest(name, formula, used)
            row |= {"peer": peer, "peer / ours": theirs / ours}
        yield row


def _doors(frame, folder):
    """Each source, and the time to read its columns bare, if that is not the frame's read floor."""
    arrow, used = pa.table(frame), [*frame.filter(regex=r"^x\d"), "normal"]
    yield "pandas", frame, None
    yield "polars", pl.from_arrow(arrow), None
    yield "Arrow", arrow, None
    parquet.write_table(arrow, path := folder / "d.parquet")
    yield "Parquet", path, seconds(lambda: parquet.read_table(path, columns=used))
    csv.write_csv(arrow, path := folder / "d.csv")
    yield (
        "CSV",
        path,
        seconds(lambda: csv.read_csv(path, convert_options=csv.ConvertOptions(include_columns=used))),
    )
    on_dask = dd.from_pandas(frame, npartitions=8).persist()
    yield "Dask", on_dask, seconds(lambda: on_dask[used].count().compute())


def run(options):
    base = int(1e6 * options.scale)

    def wanted(table):
        return any(re.search(options.only, f"{table}: {name}") for name in _FUNCTIONS)

    def arranged(rows):
        table = pd.DataFrame(rows)
        return (
            table.sort_values("function", key=lambda c: c.map(list(_FUNCTIONS).index), kind="stable") if rows else table
        )

    for variant in ("numeric", "factors"):
        rows, table = [], f"source, {variant}"
        if wanted(table):
            frame, terms = _table(base, 20, variant)
            with tempfile.TemporaryDirectory() as folder:
                for label, door, floor in _doors(frame, Path(folder)):
                    rows += _timed(options, table, label, frame, terms, door, floor)
        yield f"By {table}", arranged(rows)
    variants = ["numeric", "factors", "splines", "float32, integers", "missing values"] * wanted("formula")
    yield (
        "By formula and column type",
        arranged([row for v in variants for row in _timed(options, "formula", v, *_table(base, 20, v))]),
    )
    shapes = [(n, d) for n in (20_000, base, 10 * base) for d in (5, 20, 100)] * wanted("shape")
    yield (
        "By shape",
        arranged([row for n, d in shapes for row in _timed(options, "shape", f"{n:,} x {d}", *_table(n, d))]),
    )
