"""Coresets against the Poisson paper and uniform samples, and screening against correlation."""

import functools
import re
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import ssppy
from benchmarks._design_data import far_rows, planted, simplex, table
from benchmarks.simulate import coverage, over_seeds

_AUTHORS = {
    ("poisson-identity", 100): 1.0088,
    ("poisson-identity", 600): 1.0019,
    ("poisson-sqrt", 100): 1.0126,
    ("poisson-sqrt", 600): 1.0024,
}
_COEF = np.array([2.0, 1.0, -1.0, 0.5])
_RESPONSES = {
    ("poisson-identity", None): lambda rng, eta: rng.poisson(eta),
    ("poisson-sqrt", None): lambda rng, eta: rng.poisson(eta**2),
    ("logistic", None): lambda rng, eta: rng.random(len(eta)) < special.expit(eta),
    ("linear", None): lambda rng, eta: eta + rng.standard_t(5, len(eta)),
    ("lq", 1.5): lambda rng, eta: eta + rng.standard_t(3, len(eta)),
    ("lq", 1.1): lambda rng, eta: eta + rng.standard_t(3, len(eta)),
    ("lq", 1): lambda rng, eta: eta + rng.standard_t(3, len(eta)),
}


@functools.cache
def _fixed(model):
    """The study's data, and the least loss on all its rows."""
    rng = np.random.default_rng(0)
    data = far_rows(rng) if model == "logistic" else simplex(rng, model)
    small = ssppy.coreset("y ~ .", data, 2000, model, rng=0)
    return data, small.loss(small.fit().refine().coef, full=True)


def _poisson(model, size, seed):
    data, best = _fixed(model)
    small = ssppy.coreset("y ~ .", data, size, model, rng=seed)
    coef = small.fit().coef.to_numpy()
    return (
        small.loss(full=True) / best,
        (coef[0] + data.iloc[:, :-1] @ coef[1:]).min() < small.eta,
        len(small),
    )


def _logistic(size, seed):
    data, best = _fixed("logistic")
    small = ssppy.coreset("y ~ .", data, size, "logistic", rng=seed)
    uniform = ssppy.coreset("y ~ .", data.sample(size, random_state=seed), size, "logistic")
    return small.loss(full=True) / best, uniform.loss(data=data) / best


def _errors(model, q, seed):
    rng = np.random.default_rng(seed)
    x = rng.beta(1, 3, (3, 20_000))
    data = table(x, y=_RESPONSES[model, q](rng, _COEF[0] + _COEF[1:] @ x))
    fit = ssppy.coreset("y ~ .", data, 600, model, q=q, rng=rng).fit()
    return fit.coef - _COEF, fit.bse


def _found(kind, seed):
    x, y = planted(np.random.default_rng(seed), 120, 2000, kind)
    ranked = (ssppy.screen_variables(x, y, 10, method) for method in ("cross-leverage", "correlation", "leverage"))
    return [{"V1", "V2"} <= set(each.index) for each in ranked]


def run(options):
    def wanted(study, cases):
        return [case for case in cases if re.search(options.only, f"{study} {case}")]

    rows = []
    for model, size in wanted("paper", _AUTHORS):
        ratios, infeasible, drawn = zip(*over_seeds(options, partial(_poisson, model, size)))
        ratio, theirs = f"{np.median(ratios):.4f}", f"{_AUTHORS[model, size]:.4f}"
        rows.append((model, size, np.mean(drawn), ratio, theirs, sum(infeasible)))
    columns = ["model", "size", "mean rows", "median loss ratio", "the authors'", "infeasible fits"]
    yield "The Poisson paper's experiment", pd.DataFrame(rows, columns=columns)

    rows = [(size, *np.median(over_seeds(options, partial(_logistic, size)), 0)) for size in wanted("far", [100, 600])]
    yield (
        "Logistic median loss ratio, with 10 far rows in 50,000",
        pd.DataFrame(rows, columns=["size", "coreset", "uniform"]),
    )

    rows = []
    for model, q in wanted("coverage", _RESPONSES):
        covered = coverage(*zip(*over_seeds(options, partial(_errors, model, q))))
        rows.append((f"{model}, q = {q}" if q else model, covered.mean(), covered.min()))
    yield (
        "Coverage of 95% intervals, 600 of 20,000 rows",
        pd.DataFrame(rows, columns=["model", "mean", "worst coefficient"]),
    )

    kinds = wanted("screen", ["mixed frequencies", "two populations", "equal frequencies"])
    rows = [(kind, *100 * np.mean(over_seeds(options, partial(_found, kind)), 0)) for kind in kinds]
    columns = ["other variables", "cross-leverage", "correlation", "leverage"]
    yield (
        "Both planted variables among the best 10 of 2,000, from 120 rows, in percent",
        pd.DataFrame(rows, columns=columns),
    )
