"""How far glm() on large data ends from a fully converged fit, which it is made to give by a finer precision."""

import re
from unittest import mock

import numpy as np
import pandas as pd

import ssppy
from benchmarks import datasets
from ssppy.exact import smooth

N = 1_200_000
_COLUMNS = {
    "normal": lambda rng, p: rng.standard_normal((p, N)),
    "lognormal": lambda rng, p: rng.lognormal(size=(p, N)),
    "lognormal, sd 2": lambda rng, p: rng.lognormal(0, 2, (p, N)),
    "t3": lambda rng, p: rng.standard_t(3, (p, N)),
    "Cauchy": lambda rng, p: rng.standard_cauchy((p, N)),
    "rare ones": lambda rng, p: 1.0 * (rng.random((p, N)) < 0.02),
    "correlated": lambda rng, p: rng.standard_normal((p, N)) + 3 * rng.standard_normal(N),
}
_RESPONSES = {
    "binomial": datasets.bernoulli,
    "binomial(link='probit')": lambda rng, eta: datasets.bernoulli(rng, 2 * eta - 3),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, N)),
    "Gamma(link='log')": lambda rng, eta: rng.gamma(2, np.exp(eta)),
}


def _distances(rng, columns, p, family):
    """The effects are bounded, so with heavy tails the model is only an approximation."""
    x = _COLUMNS[columns](rng, p)
    y = _RESPONSES[family](rng, np.tanh(x / 3).sum(axis=0) * 2 / np.sqrt(p) - 0.5)
    data, cov_type = pd.DataFrame(x.T, copy=False).add_prefix("x").assign(y=y), rng.choice(["nonrobust", "HC0"])
    quick = ssppy.glm("y ~ .", data, family, cov_type=str(cov_type), progress=False)
    with mock.patch.object(smooth, "_precision", lambda n: 1e-8):
        converged = ssppy.glm("y ~ .", data, family, cov_type=str(cov_type), progress=False)
    return np.abs((quick.coef - converged.coef) / converged.bse).max(), np.abs(quick.bse / converged.bse - 1).max()


def run(options):
    rng, rows = np.random.default_rng(0), []
    for columns in _COLUMNS:
        if re.search(options.only, columns):
            worst = np.max([_distances(rng, columns, p, family) for p in (3, 24) for family in _RESPONSES], axis=0)
            rows.append({"columns": columns, "coefficient, in standard errors": worst[0], "standard error": worst[1]})
    yield f"The largest error among eight fits of {N:,} rows", pd.DataFrame(rows)
