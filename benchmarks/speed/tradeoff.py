"""Error against time: ssp_glm with and without refine(), and a uniform sample fitted by glum."""

import importlib.util
import time

import numpy as np
import pandas as pd

import ssppy
from benchmarks import datasets

_SEEDS = range(8)


def _uniform_by_glum(frame, size, seed):
    from glum import GeneralizedLinearRegressor

    rows = frame.take(np.sort(np.random.default_rng(seed).choice(len(frame), size, replace=False, shuffle=False)))
    fit = GeneralizedLinearRegressor(family="binomial").fit(rows.drop(columns="y"), rows.y)
    return np.r_[fit.intercept_, fit.coef_]


def _table(frame, function):
    def ours(size, seed):
        return function("y ~ .", frame, 1000, size, rng=seed)

    name, full = function.__name__, ours(5000, len(_SEEDS)).refine()
    methods = {f"{name}, {size:,} rows": lambda seed, size=size: ours(size, seed).coef for size in (5000, 50_000)}
    methods["5,000 rows, refine(steps=1)"] = lambda seed: ours(5000, seed).refine(steps=1).coef
    methods["5,000 rows, refine()"] = lambda seed: ours(5000, seed).refine().coef
    for share in (0.006, 0.03, 0.1) if importlib.util.find_spec("glum") else ():
        size = int(share * len(frame))
        methods[f"uniform {size:,} rows, glum"] = lambda seed, size=size: _uniform_by_glum(frame, size, seed)
    rows = []
    for method, fit in methods.items():
        times, errors = [], []
        for seed in _SEEDS:
            start = time.perf_counter()
            errors.append((np.asarray(fit(seed)) - full.coef) / full.bse)
            times.append(time.perf_counter() - start)
        rows.append({"method": method, "seconds": np.median(times), "error": np.sqrt(np.mean(np.square(errors)))})
    return pd.DataFrame(rows).round({"error": 3})


def run(options):
    rng, n = np.random.default_rng(0), int(1e7 * options.scale)
    x = datasets.covariates(rng, n, 20)
    eta = datasets.linear(x, np.full(21, -0.25))
    for title, shift, function in (
        ("Common events", 0, ssppy.ssp_glm),
        ("Rare events", -9, ssppy.ssp_relogit),
    ):
        frame = x.assign(y=datasets.bernoulli(rng, eta + shift))
        share = f"{frame.y.mean():.2%} of {n:,} rows"
        yield f"{title} ({share}); error in the full fit's standard errors", _table(frame, function)
