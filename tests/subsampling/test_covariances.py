"""Over repeated draws, the errors of each kind of fit have the variances that it reports."""

from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from scipy import special

import ssppy

N, RUNS = 1500, 50
TERMS = " ~ a + b + c + d"
BINARY, LINEAR, COUNT = [-0.5, 0.5, -0.5, 0.5, 0], [1, 1, -1, 0.5, 0], [8, 1, -1, 0.5, 0]
RARE, SECOND_CLASS = [-3, 0.5, -0.5, 0.5, 0], [0, -0.5, 0, 0.5, 0.5]


@cache
def fresh(seed):
    rng = np.random.default_rng([seed, 1])
    x = np.column_stack([np.ones(N), rng.uniform(-1.7, 1.7, (N, 3)), rng.random(N) < 0.08])
    utilities = np.column_stack([np.zeros(N), x @ BINARY, x @ SECOND_CLASS]) + rng.gumbel(size=(N, 3))
    return pd.DataFrame(x[:, 1:], columns=list("abcd")).assign(
        binary=rng.random(N) < special.expit(x @ BINARY),
        rare=rng.random(N) < special.expit(x @ RARE),
        linear=x @ LINEAR + rng.normal(size=N) * (1 + np.abs(x[:, 1])),
        count=rng.poisson(x @ COUNT),
        kind=utilities.argmax(axis=1),
        w=rng.lognormal(0, 0.7, N),
    )


def port(function, response, n_ssp=300, **options):
    return lambda data, rng: function(response + TERMS, data, 100, n_ssp, rng=rng, **options)


def lm(criterion, **options):
    return lambda data, rng: ssppy.ssp_lm("linear" + TERMS, data, 200, criterion, n_plt=200, rng=rng, **options)


def coreset(response, model, **options):
    return lambda data, rng: ssppy.coreset(response + TERMS, data, 300, model, rng=rng, **options).fit()


def stepped(make):
    return lambda data, rng: make(data, rng).refine(steps=1)


glm, relogit = partial(port, ssppy.ssp_glm), partial(port, ssppy.ssp_relogit, "rare")
# The response and weights that name the fit of all rows, the true coefficients, and the fit.
FITS = {
    "glm": ("binary", BINARY, glm("binary")),
    "with replacement": ("linear", LINEAR, glm("linear", family="gaussian", sampling_method="withReplacement")),
    "conditional": ("binary", BINARY, glm("binary", likelihood="logOddsCorrection")),
    "conditional, prior weights": ("binary w", BINARY, glm("binary", likelihood="logOddsCorrection", weights="w")),
    "relogit": ("rare", RARE, relogit()),
    "relogit, uniform": ("rare", RARE, relogit(criterion="uniform", likelihood="weighted")),
    "softmax": ("kind", BINARY + SECOND_CLASS, port(ssppy.ssp_softmax, "kind")),
    "quantreg": ("median", LINEAR, port(ssppy.ssp_quantreg, "linear", B=1)),
    "rare features": ("binary", BINARY, port(ssppy.ssp_glm_rf, "binary")),
    "one step": ("binary", BINARY, stepped(glm("binary"))),
    "lm": ("linear", LINEAR, lm("mahalanobis")),
    "lm, unweighted": ("linear", LINEAR, lm("mahalanobis", likelihood="unweighted")),
    "lm, leverage": ("linear", LINEAR, lm("leverage")),
    "linear coreset": ("linear", LINEAR, coreset("linear", "linear")),
    "logistic coreset": ("binary", BINARY, coreset("binary", "logistic")),
    "poisson coreset": ("count", COUNT, coreset("count", "poisson-identity")),
    "lq coreset": ("lq", LINEAR, coreset("linear", "lq", q=1.5)),
}
_FULL_FITS = {}


def variance_ratios(name, seeds):
    """The mean of the squared errors over the reported variances: about the truth, and about the fit of all rows."""
    (key, truth, make), errors, variances = FITS[name], [], []
    for seed in seeds:
        fit = make(fresh(seed), seed)
        if (key, seed) not in _FULL_FITS:
            _FULL_FITS[key, seed] = np.ravel(fit.refine().coef, "F")
        errors.append(np.ravel(fit.coef, "F") - [truth, _FULL_FITS[key, seed]])
        variances.append([np.diag(fit.cov), np.diag(fit.cov_sampling)])
    return np.mean(np.square(errors) / variances, axis=(0, 2))


@pytest.mark.parametrize("name", FITS)
def test_errors_have_the_reported_variances(name):
    """A ratio has a standard error near 0.09. A covariance of half or twice the size gives 2 or 0.5."""
    with ssppy.settings(threads=1):
        ratios = variance_ratios(name, range(RUNS))
    assert np.all((ratios > 0.68) & (ratios < 1.36)), ratios
