"""Coverage and error of the subsampling functions on fresh data each run, beside R's recipe by replay."""

import contextlib
import itertools
import re
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import special, stats
from statsmodels.genmod import families

import ssppy
from benchmarks import datasets
from benchmarks.simulate import coverage, over_seeds

N = 20_000
SLOPES = np.full(7, -0.5)
CRITERIA, DRAWS = ["optL", "optA", "LCC", "uniform"], ["poisson", "withReplacement"]


def _simulate(kind, seed):
    """Data, and the true coefficients."""
    rng = np.random.default_rng([seed, 1])
    x, truth = datasets.covariates(rng, N, 6), SLOPES.copy()
    if kind == "rare features":
        x["x1"], x["x2"] = (rng.random((2, N)) < [[0.01], [0.04]]).astype(float)
    truth = {"events": np.r_[-6, truth[1:]], "poisson": truth / 2, "Gamma": np.r_[2, truth[1:] / 10]}.get(kind, truth)
    eta = datasets.linear(x, truth)
    if kind == "classes":
        second = np.array([0.2, 0.5, -0.5, 0, 0.5, 0, 0.25])
        y, truth = datasets.classes(rng, [eta, datasets.linear(x, second)]), np.r_[truth, second]
    elif isinstance(kind, float):
        y = eta + (rng.standard_normal(N) - stats.norm.ppf(kind)) * x.abs().mean(axis=1)
    else:
        y = {
            "poisson": lambda: rng.poisson(np.exp(eta)),
            "Gamma": lambda: rng.gamma(3, 1 / (3 * eta)),
            "Gamma log": lambda: rng.gamma(3, np.exp(eta) / 3),
            "gaussian": lambda: eta + rng.standard_normal(N),
            "probit": lambda: (rng.random(N) < special.ndtr(eta)).astype(float),
        }.get(kind, lambda: datasets.bernoulli(rng, eta))()
    return x.assign(y=y), truth


def _cases():
    """The kind of data, the function, and its arguments."""

    def grid(kind, function, sizes=(200, 600), **choices):
        for values in itertools.product(*choices.values()):
            yield kind, function, dict(zip(choices, values), n_plt=sizes[0], n_ssp=sizes[1])

    # The quasi families give the same rows, coefficients and sandwich as their plain ones.
    for family in ("binomial", "poisson", "Gamma", "gaussian"):
        yield from grid(family, "ssp_glm", family=[family], criterion=CRITERIA, sampling_method=DRAWS)
    yield from grid("binomial", "ssp_glm", criterion=CRITERIA[:3], likelihood=["logOddsCorrection"])
    yield from grid("probit", "ssp_glm", family=[families.Binomial(families.links.Probit())])
    yield from grid("Gamma log", "ssp_glm", family=[families.Gamma(families.links.Log())])
    yield from grid("events", "ssp_relogit", criterion=CRITERIA, likelihood=["auto", "logOddsCorrection", "weighted"])
    softmax = partial(grid, "classes", "ssp_softmax", (300, 1000))
    yield from softmax(criterion=["MSPE", "optA", "optL", "LUC"], likelihood=["auto", "MSCLE", "weighted"])
    yield from softmax(criterion=["optA", "optL"], constraint=["baseline"])
    yield from softmax(criterion=["MSPE", "uniform"], sampling_method=["withReplacement"])
    yield from softmax(criterion=["uniform"])
    yield from grid(0.75, "ssp_quantreg", (200, 200), tau=[0.75], criterion=["optL", "uniform"], sampling_method=DRAWS)
    for tau in (0.5, 0.95):
        yield from grid(tau, "ssp_quantreg", (200, 200), tau=[tau])
    rare = partial(grid, "rare features", "ssp_glm_rf", (500, 1000), family=["quasibinomial"])
    yield from rare(criterion=["BL-Uni", "Uni", "Lopt", "Aopt", "R-Lopt", "BL-Lopt"])
    yield from rare(criterion=["BL-Uni"], objective_weight=["unweighted"])
    yield from rare(criterion=["BL-Uni"], balance_y_ssp=[True])
    yield from rare(criterion=["R-Lopt"], balance_x_plt=[True], balance_y_plt=[True])


def _name(kind, function, arguments):
    shown = {key: value for key, value in arguments.items() if key not in ("n_plt", "n_ssp", "family")}
    words = [value if isinstance(value, str) else f"{key}={value}" for key, value in shown.items()]
    return " ".join([function, *([kind] if function == "ssp_glm" else []), *words])


def _outcome(function, data, truth, arguments, **randomness):
    fit = getattr(ssppy, function)("y ~ .", data, **arguments, **randomness)
    coef, se = np.ravel(fit.coef, "F"), np.sqrt(np.diag(fit.cov))
    return np.r_[coef - truth, se, len(fit.index) / fit.subsample_size_expect]


def _one_run(kind, cases, with_r, seed):
    data, truth = _simulate(kind, seed)
    in_order = data.sort_values(["y", "x1"], ignore_index=True)
    outcomes = np.full((len(cases), 3, 2 * len(truth) + 1), np.nan)
    for outcome, (_, function, arguments) in zip(outcomes, cases):
        outcome[0] = _outcome(function, data, truth, arguments, rng=seed)
        outcome[1] = _outcome(function, in_order, truth, arguments, rng=seed)
        if with_r and isinstance(arguments.get("family", ""), str):
            with warnings.catch_warnings(action="ignore"), contextlib.suppress(ssppy.FitError):
                outcome[2] = _outcome(function, data, truth, arguments, replay=seed)
    return outcomes


def _row(name, outcomes):
    errors, ses = np.split(outcomes[..., :-1], 2, axis=-1)
    ours, in_order, _ = coverage(errors, ses)
    squared = np.sum(errors**2, axis=-1)
    # R's failed and divergent runs are left out of its figures, which flatters it.
    sound = squared[:, 2] < 100 * np.median(squared[:, 0])
    return {
        "case": name,
        "coverage": round(ours.mean(), 1),
        "worst": ours.min(),
        "sorted": round(in_order.mean(), 1),
        "sorted worst": in_order.min(),
        "R coverage": round(coverage(errors[sound, 2], ses[sound, 2]).mean(), 1) if sound.any() else np.nan,
        "MSE": round(squared[:, 0].mean(), 4),
        "MSE / R's": round(squared[:, 0].mean() / squared[sound, 2].mean(), 2) if sound.any() else np.nan,
        "size / expected": round(outcomes[:, 0, -1].mean(), 3),
    }


def run(options):
    chosen = [case for case in _cases() if re.search(options.only, _name(*case))]
    for function, of_function in itertools.groupby(chosen, lambda case: case[1]):
        rows = []
        for kind, cases in itertools.groupby(of_function, lambda case: case[0]):
            cases = list(cases)
            outcomes = np.array(over_seeds(options, partial(_one_run, kind, cases, not options.no_r)))
            rows += [_row(_name(*case).partition(" ")[2], outcomes[:, at]) for at, case in enumerate(cases)]
        yield f"{function}, {options.runs:,} runs", pd.DataFrame(rows)
