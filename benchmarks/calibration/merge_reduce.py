"""How often Merge & Reduce's intervals cover the true coefficients."""

import re
from functools import partial

import numpy as np
import pandas as pd

import ssppy
from benchmarks import datasets
from benchmarks.simulate import over_seeds

TRUTH = np.array([-0.5, 1.0, -0.5, 0.5, 0.0])
# The rows, how they are made, and the arguments.
CASES = {
    "1, 1,010 rows in blocks of 1,000": (1010, "linear", {"obs_per_block": 1000, "approach": "1"}),
    "1, the same under replay": (1010, "linear", {"obs_per_block": 1000, "approach": "1", "replay": True}),
    "1, sorted by y": (5000, "sorted", {"obs_per_block": 500, "approach": "1"}),
    "1, sorted by y under replay": (5000, "sorted", {"obs_per_block": 500, "approach": "1", "replay": True}),
    "1, uneven spread, HC3": (5000, "uneven", {"obs_per_block": 500, "approach": "1", "cov_type": "HC3"}),
    "1, logistic, sorted by y": (
        5000,
        "logistic",
        {"obs_per_block": 500, "approach": "1", "family": "binomial"},
    ),
    "2, sorted by y": (5000, "sorted", {"obs_per_block": 500, "approach": "2"}),
    "3, uneven spread, HC3": (5000, "uneven", {"cov_type": "HC3"}),
    "3, logistic, by four updates": (5000, "arriving", {"family": "binomial"}),
}


def _one(case, seed):
    (n, kind, arguments), rng = CASES[case], np.random.default_rng([seed, list(CASES).index(case)])
    frame = datasets.covariates(rng, n, len(TRUTH) - 1)
    eta = datasets.linear(frame, TRUTH)
    noise = rng.standard_normal(n) * (0.2 + np.abs(frame.x1) if kind == "uneven" else 1)
    frame["y"] = datasets.bernoulli(rng, eta) if "family" in arguments else eta + noise
    frame = frame.sort_values("y") if kind in ("sorted", "logistic") else frame
    step = n // 5 if kind == "arriving" else n
    fit = ssppy.mr_regression("y ~ .", frame[:step], rng=rng, **arguments)
    for start in range(step, n, step):
        fit = fit.update(frame[start : start + step])
    limits, truth = fit.conf_int().to_numpy(), TRUTH
    if fit.approach == "2":
        limits, truth = fit.summary_stats[["2.5%", "97.5%"]].to_numpy(), np.append(TRUTH, 1)
    return (limits[:, 0] <= truth) & (truth <= limits[:, 1]), fit.obs_per_block != arguments.get("obs_per_block")


def _coverage(options):
    for case in filter(partial(re.search, options.only), CASES):
        covered, grown = (100 * np.mean(each, axis=0) for each in zip(*over_seeds(options, partial(_one, case))))
        ends = {"lowest %": covered.min(), "highest %": covered.max()}
        yield {"approach": case, "coverage %": covered.mean(), **ends, "blocks enlarged %": grown}


def run(options):
    yield "Merge & Reduce: 95% intervals, over all coefficients and singly", pd.DataFrame(_coverage(options))
