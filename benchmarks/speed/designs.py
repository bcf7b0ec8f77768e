"""ssp_lm beside the read floor and IBOSS, coresets beside statsmodels, and the screening of a wide table."""

import re
import warnings
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import statsmodels.api as sm

import ssppy
from benchmarks._design_data import covariates, planted, simplex, table
from benchmarks.measure import r_seconds, read_floor, seconds

_DOORS = {"pandas": lambda frame: frame, "polars": pl.from_pandas, "Arrow": pa.Table.from_pandas}
_CRITERIA = ["iboss", "simplified", "mahalanobis", "D", "leverage", "uniform"]


def _linear(options):
    rng, large = np.random.default_rng(0), int(1e7 * options.scale)
    cases = [("large", large, 20, 0), ("medium", large // 10, 20, 0), ("small", 20_000, 5, 0)]
    for name, n, d, levels in [*cases, ("factor", large // 10, 5, 200)]:
        if not re.search(options.only, f"lm {name}"):
            continue
        x = covariates(rng, "normal", n, d)
        data = table(x, y=x.sum(axis=0) + rng.standard_normal(n))
        del x
        if levels:
            data["g"] = pd.Categorical(rng.integers(levels, size=n))
        floor, size = read_floor(data), 3000 if levels else 1000
        setup = f"z <- as.matrix(d[1:{d}])"
        in_r = np.nan if levels else r_seconds(options, "IBOSS", f"iboss.od(z, d$y, {size})", data, setup=setup)
        for door, convert in _DOORS.items():
            given = convert(data)
            for criterion in _CRITERIA if door == "pandas" else ["iboss", "simplified", "D"]:
                took = seconds(partial(ssppy.ssp_lm, "y ~ .", given, size, criterion, rng=1), 3, 2.0)
                yield {
                    "data": f"{n:,} by {d}" + f", {levels} levels" * bool(levels),
                    "through": door,
                    "criterion": criterion,
                    "seconds": took,
                    "read floors": took / floor,
                    "times faster than IBOSS": in_r / took,
                }


def _statsmodels(data, link):
    with warnings.catch_warnings(action="ignore"):
        return sm.GLM(data.y, sm.add_constant(data.drop(columns="y")), sm.families.Poisson(link)).fit()


def _coresets(options):
    rng, n = np.random.default_rng(0), int(1e6 * options.scale)
    links = {"poisson-identity": sm.families.links.Identity(), "poisson-sqrt": sm.families.links.Sqrt()}
    for model, link in links.items():
        if re.search(options.only, f"coreset {model}"):
            data = simplex(rng, model, n, np.append(3, rng.uniform(-2, 4, 20)))
            floor, peer = read_floor(data), seconds(partial(_statsmodels, data, link), 1)
            for door, convert in _DOORS.items():
                given = convert(data)
                took = seconds(lambda: ssppy.coreset("y ~ .", given, 2000, model, rng=1).fit())  # noqa: B023
                yield {
                    "model": model,
                    "through": door,
                    "seconds": took,
                    "read floors": took / floor,
                    "times faster than statsmodels": peer / took,
                }


def _screening(options):
    if re.search(options.only, "screen"):
        x, y = planted(np.random.default_rng(0), 120, int(200_000 * options.scale), "mixed frequencies")
        names = [f"V{j + 1}" for j in range(x.shape[1])]
        doors = {
            "NumPy": lambda: x,
            "pandas": lambda: pd.DataFrame(x, columns=names),
            "polars": lambda: pl.from_numpy(x, names, orient="row"),
            "Arrow": lambda: pa.table(list(np.ascontiguousarray(x.T)), names),
        }
        for door, make in doors.items():
            yield {"through": door, "seconds": seconds(partial(ssppy.screen_variables, make(), y, 500), 2)}


def run(options):
    yield "ssp_lm", pd.DataFrame(_linear(options))
    yield "Poisson coresets of 2,000 rows, from 20 columns, with the fit", pd.DataFrame(_coresets(options))
    yield "screen_variables on 120 rows", pd.DataFrame(_screening(options))
