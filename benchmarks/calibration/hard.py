"""Every function under its defaults on hard data: coverage, the intervals' width, and the level of a joint test."""

import functools
import re
from functools import partial

import numpy as np
import pandas as pd

import ssppy
from benchmarks.calibration._hard_data import FAMILIES, SETTINGS
from benchmarks.simulate import over_seeds

# The kinds of response that each method is tried on.
_METHODS = {
    "ssp_glm": ["binary", "count", "amount", "linear"],
    "one step": ["binary", "count", "linear"],
    "refine": ["binary", "count", "linear", "classes"],
    "glm": ["count", "linear"],
    "averages": ["binary", "linear"],
    "ssp_relogit": ["rare"],
    "ssp_softmax": ["classes"],
    "ssp_glm_rf": ["binary"],
    "ssp_lm": ["linear"],
    "raproj": ["linear"],
    "coreset": ["binary", "linear", "root"],
}
_CORESETS = {"binary": "logistic", "linear": "linear", "root": "poisson-sqrt"}
_WITHOUT_WEIGHTS = ["ssp_lm", "raproj", "coreset"]


def cases_of(setting):
    return [
        (method, kind)
        for method, kinds in _METHODS.items()
        for kind in kinds
        if kind in SETTINGS[setting][1] and not (setting == "weights" and method in _WITHOUT_WEIGHTS)
    ]


def _fitter(problem, seed):
    """A function from a method and a kind of response to the fit, which the methods that refine it share."""

    @functools.cache
    def fit(method, kind):
        (formula, truth), family = problem.models[kind], FAMILIES.get(kind)
        given, options = (formula, problem.data), {"weights": problem.weights, "rng": seed}
        size, cov_type = max(1000, 40 * len(truth)), "nonrobust" if problem.has_model_variance else "HC3"
        return {
            "ssp_glm": lambda: ssppy.ssp_glm(*given, family=family, **options),
            "one step": lambda: fit("ssp_glm", kind).refine(steps=1),
            "refine": lambda: fit("ssp_softmax" if kind == "classes" else "ssp_glm", kind).refine(),
            "glm": lambda: ssppy.glm(*given, family, weights=problem.weights, cov_type=cov_type),
            "averages": lambda: ssppy.mr_regression(*given, approach="1", family=family, cov_type=cov_type, **options),
            "ssp_relogit": lambda: ssppy.ssp_relogit(*given, **options),
            "ssp_softmax": lambda: ssppy.ssp_softmax(*given, **options),
            "ssp_glm_rf": lambda: ssppy.ssp_glm_rf(*given, **options),
            "ssp_lm": lambda: ssppy.ssp_lm(*given, size // 2, rng=seed),
            "raproj": lambda: ssppy.raproj(problem.data, formula=formula, obs_sketch=size, rng=seed).fit(),
            "coreset": lambda: ssppy.coreset(*given, size, _CORESETS[kind], rng=seed).fit(),
        }[method]()

    return fit


def _outcome(fit, truth):
    """Each coefficient's error, standard error and whether it is covered, and the p-value of the true coefficients."""
    table = fit.tidy()
    covered = (table.conf_low <= truth) & (truth <= table.conf_high)
    p_value = float(fit.wald_test((np.eye(len(truth)), truth)).pvalue) if table.estimate.notna().all() else np.nan
    return np.array([table.estimate - truth, table.std_error, covered, np.full(len(truth), p_value)], float)


def one_run(setting, cases, seed):
    problem = SETTINGS[setting][0](np.random.default_rng([seed, list(SETTINGS).index(setting)]))
    fit = _fitter(problem, seed)
    return [_outcome(fit(method, kind), problem.models[kind][1]) for method, kind in cases]


def figures(outcomes):
    """A width is the mean standard error over the standard deviation of the estimates."""
    errors, ses, covered, p_values = np.moveaxis(np.array(outcomes), 1, 0)
    widths = np.nanmean(ses, axis=0) / np.nanstd(errors, axis=0)
    return {
        "coverage": round(100 * covered.mean(), 1),
        "worst": round(100 * covered.mean(axis=0).min(), 1),
        "width": round(widths.mean(), 2),
        "widest": round(widths.max(), 2),
        "joint test": round(100 * np.mean(p_values[:, 0] < 0.05), 1),
    }


def by_method(table):
    def span(digits):
        return lambda values: f"{values.min():.{digits}f} to {values.max():.{digits}f}"

    sums = {"setting": "size", "coverage": span(1), "worst": "min", "width": span(2), "joint test": "max"}
    return table.groupby("method", sort=False).agg(sums).rename(columns={"setting": "cases"}).reset_index()


def run(options):
    rows = []
    for setting in SETTINGS:
        cases = [case for case in cases_of(setting) if re.search(options.only, " ".join([setting, *case]))]
        runs = over_seeds(options, partial(one_run, setting, cases)) if cases else []
        for (method, kind), outcomes in zip(cases, zip(*runs)):
            rows.append({"setting": setting, "method": method, "response": kind} | figures(outcomes))
    if rows:
        yield f"Hard data, {options.runs:,} runs", pd.DataFrame(rows)
        yield "The same by method", by_method(pd.DataFrame(rows))
