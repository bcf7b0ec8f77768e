"""How often clustered intervals from a subsample cover the true coefficients."""

import itertools
import re
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import ssppy
from benchmarks.simulate import over_seeds

N_PLT, N_SSP = 500, 2500
SIZES = {"equal": 0.0, "uneven": 1.0, "very uneven": 2.0}  # the standard deviation of a cluster's log size
METHODS = ["poisson", "logistic", "linear", "relogit", "softmax", "quantile", "rare features", "one step", "exact"]
CASES = {
    f"{method}, {count:,} clusters, {sizes}": (method, count, SIZES[sizes])
    for method, count, sizes in itertools.product(METHODS, [50, 500, 20_000], SIZES)
}


def _fit(method, data, eta, noise, rng):
    """`noise` is standard normal and correlated within clusters, so each marginal model is true."""
    uniform, common = special.ndtr(noise), {"cluster": "id", "rng": rng}
    formula, sizes = "y ~ of_row + of_cluster + of_both", (N_PLT, N_SSP)
    if method == "poisson":
        data["y"] = rng.poisson(np.exp(eta + noise / 2 - 1 / 8))
        return ssppy.ssp_glm(formula, data, *sizes, "poisson", **common)
    if method == "linear":
        return ssppy.ssp_glm(formula, data | {"y": eta + noise}, *sizes, "gaussian", **common)
    if method == "quantile":
        return ssppy.ssp_quantreg(formula, data | {"y": eta + noise}, N_PLT, N_SSP // 5, **common)
    if method == "softmax":
        chances = special.softmax([0 * eta, eta, eta], axis=0).cumsum(axis=0)
        return ssppy.ssp_softmax(formula, data | {"y": (uniform > chances[:2]).sum(axis=0)}, *sizes, **common).part(1)
    data["y"] = uniform < special.expit(eta)
    if method == "exact":
        return ssppy.glm(formula, data, "binomial", cluster="id")
    function = {"relogit": ssppy.ssp_relogit, "rare features": ssppy.ssp_glm_rf}.get(method, ssppy.ssp_glm)
    fit = function(formula, data, *sizes, **common)
    return fit.refine(steps=1) if method == "one step" else fit


def _one(case, seed):
    (method, count, spread), rng = CASES[case], np.random.default_rng([seed, list(CASES).index(case)])
    n = max(30_000, 5 * count)
    sizes = np.exp(spread * special.ndtri((np.arange(count) + 0.5) / count))
    cluster = np.repeat(np.arange(count), 1 + np.round((n - count) * sizes / sizes.sum()).astype(int))

    def normal(shared):
        own = rng.standard_normal(len(cluster))
        return np.sqrt(shared) * rng.standard_normal(count)[cluster] + np.sqrt(1 - shared) * own

    data = {"id": cluster, "of_row": normal(0), "of_cluster": normal(1), "of_both": normal(0.5)}
    truth = np.array([-4 if method == "relogit" else -0.5, 0.4, -0.3, 0.3])
    eta = truth[0] + truth[1:] @ np.array(list(data.values())[1:])
    limits = _fit(method, data, eta, normal(0.2), rng).conf_int().to_numpy()
    return (limits[:, 0] <= truth) & (truth <= limits[:, 1])


def _coverage(options):
    for case in filter(partial(re.search, options.only), CASES):
        covered = 100 * np.mean(over_seeds(options, partial(_one, case)), axis=0)
        singly = dict(zip(["intercept", "of row", "of cluster", "of both"], covered))
        yield {"case": case, "coverage %": covered.mean(), **singly}


def run(options):
    yield "Clusters: 95% intervals, over all coefficients and singly", pd.DataFrame(_coverage(options))
