"""glm() on all rows, with standard errors, beside peers that get the same frame; and what clustered errors add."""

import re
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import ssppy
from benchmarks import datasets, peers
from benchmarks.measure import read_floor, seconds


def _numeric(n, d, family="binomial", intercept=-0.5, skewed=False, ordered=False):
    rng = np.random.default_rng([n, d])
    columns = {f"x{j}": rng.lognormal(size=n) if skewed else rng.standard_normal(n) for j in range(d)}
    eta = sum(columns.values()) * (0.3 if skewed else 1) / np.sqrt(d)
    eta += intercept - eta.mean()
    responses = {
        "binomial": lambda: datasets.bernoulli(rng, eta),
        "poisson": lambda: rng.poisson(np.exp(eta / 2)).astype(float),
        "gaussian": lambda: eta + rng.standard_normal(n),
    }
    frame = pd.DataFrame(columns | {"y": responses[family]()}, copy=False)
    return (frame.sort_values(["y", "x0"], ignore_index=True) if ordered else frame), family


def _flights(times, categorical):
    table = datasets.flights()[["late", "carrier", "origin", "dest", "month", "hour", "distance"]].dropna()
    table = table.astype(dict.fromkeys(["carrier", "origin", "dest"], "category" if categorical else "str"))
    return pd.concat([table.rename(columns={"late": "y"})] * times, ignore_index=True), "binomial"


def _many_levels(n, levels):
    rng = np.random.default_rng(levels)
    g, x, z = rng.integers(levels, size=n), rng.normal(size=n), rng.normal(size=n)
    y = rng.poisson(np.exp(0.3 * x + rng.normal(0, 0.5, levels)[g]))
    return pd.DataFrame({"x": x, "z": z, "g": pd.Categorical(g), "y": y.astype(float)}), "poisson"


def _refined(formula, frame, family, progress):
    return ssppy.ssp_glm(formula, frame, family=family, rng=1, progress=progress).refine()


def _beside_peers(options):
    n, times = int(1e7 * options.scale), max(1, round(15 * options.scale))
    cases = {
        "logistic": partial(_numeric, n, 20),
        "Poisson": partial(_numeric, n, 20, "poisson"),
        "linear": partial(_numeric, n, 20, "gaussian"),
        "logistic, sorted rows": partial(_numeric, n, 20, ordered=True),
        "logistic, rare events": partial(_numeric, n, 20, intercept=-7),
        "logistic, skewed columns": partial(_numeric, n, 20, skewed=True),
        "ssp_glm and refine()": partial(_numeric, n, 20),
        "logistic, 100 columns": partial(_numeric, n // 5, 100),
        "flights, categorical": partial(_flights, times, True),
        "flights, text": partial(_flights, times, False),
        "Poisson, 3,000 levels": partial(_many_levels, 700_000, 3000),
        "logistic, small": partial(_numeric, 20_000, 20),
    }
    for name, make in cases.items():
        if not re.search(options.only, name):
            continue
        (frame, family), fit = make(), _refined if "refine" in name else ssppy.glm
        repeats = 30 if len(frame) < 1e5 else 4
        ours = seconds(lambda: fit("y ~ .", frame, family, progress=False).bse, repeats)  # noqa: B023
        row = {"case": name, "rows": f"{len(frame):,}", "seconds": ours, "x floor": ours / read_floor(frame)}
        for peer, theirs in peers.exact(family, "," not in name or "small" in name).items():
            with warnings.catch_warnings(action="ignore"):
                row[f"{peer} / ours"] = seconds(partial(theirs, "y ~ .", frame), max(repeats // 2, 2), 12) / ours
        yield row


def _clusters(options):
    rng, n = np.random.default_rng(0), int(1e7 * options.scale)
    columns = {f"x{j}": rng.standard_normal(n) for j in range(20)}
    terms, eta = " + ".join(columns), 0.2 * sum(columns.values())
    responses = {"binomial": rng.random(n) < special.expit(eta), "gaussian": eta + rng.standard_normal(n)}
    keys = {f"{count:,}, shuffled": rng.integers(count, size=n) for count in (50, 1000, 20_000, n // 10)}
    keys[f"{n // 10:,}, sorted"] = np.arange(n) // 10
    data = pd.DataFrame(columns | responses | keys, copy=False)
    for family in responses:
        fit = partial(ssppy.glm, f"{family} ~ {terms}", data, family, progress=False)
        plain = seconds(fit)
        for key in keys:
            took = seconds(partial(fit, cluster=key))
            yield {"family": family, "clusters": key, "seconds": took, "added %": 100 * (took / plain - 1)}


def run(options):
    ssppy.glm("y ~ .", *_numeric(10**6, 4), progress=False)  # compiles the loops
    yield "The exact fit, of 20 columns unless the case says otherwise", pd.DataFrame(_beside_peers(options))
    if re.search(options.only, "clusters"):
        yield f"Clustered errors on {int(1e7 * options.scale):,} rows by 20", pd.DataFrame(_clusters(options))
