"""How often the test of a factor rejects at the 5% level: with no effect, and with one."""

import re

import numpy as np
import pandas as pd
from scipy import stats

import ssppy

# By name: the rows, the response, the levels' standard deviation under the alternative, and the fit.
_CASES = {
    "ssp_glm": (100_000, "binary", 0.3, lambda d, r: ssppy.ssp_glm("y ~ x + g", d, 1000, 2000, rng=r)),
    "ssp_glm, Poisson": (
        100_000,
        "count",
        0.2,
        lambda d, r: ssppy.ssp_glm("y ~ x + g", d, 1000, 2000, "poisson", rng=r),
    ),
    "ssp_softmax": (50_000, "class", 0.4, lambda d, r: ssppy.ssp_softmax("y ~ x + g", d, 1000, 2000, rng=r)),
    "ssp_quantreg": (50_000, "skewed", 0.2, lambda d, r: ssppy.ssp_quantreg("y ~ x + g", d, 1000, 1000, rng=r)),
    "ssp_lm": (50_000, "skewed", 0.4, lambda d, r: ssppy.ssp_lm("y ~ x + g", d, 2000, "leverage", rng=r)),
    "coreset": (50_000, "skewed", 0.4, lambda d, r: ssppy.coreset("y ~ x + g", d, 2000, "linear", rng=r).fit()),
    "raproj": (20_000, "skewed", 0.4, lambda d, r: ssppy.raproj(d, formula="y ~ x + g", obs_sketch=2000, rng=r).fit()),
    "glm HC0": (2000, "skewed", 0.4, lambda d, r: ssppy.glm("y ~ x + g", d, cov_type="HC0")),
    "glm HC0, 30,000 rows": (30_000, "skewed", 0.1, lambda d, r: ssppy.glm("y ~ x + g", d, cov_type="HC0")),
    "glm HC0, unequal variances": (2000, "unequal", 0.3, lambda d, r: ssppy.glm("y ~ x + g", d, cov_type="HC0")),
    "glm HC0, logistic": (2000, "binary", 0.5, lambda d, r: ssppy.glm("y ~ x + g", d, "binomial", cov_type="HC0")),
    "glm HC0, Poisson": (2000, "count", 0.25, lambda d, r: ssppy.glm("y ~ x + g", d, "poisson", cov_type="HC0")),
    "glm, 150 clusters": (5000, "skewed", 0.25, lambda d, r: ssppy.glm("y ~ x + g", d, cluster="c")),
    "quantreg refine()": (
        2000,
        "skewed",
        0.25,
        lambda d, r: ssppy.ssp_quantreg("y ~ x + g", d, 500, 800, rng=r).refine(),
    ),
}


def _data(rng, n, response, shares, spread):
    g, x = rng.choice(len(shares), n, p=shares), rng.normal(size=n)
    eta = 0.5 * x + spread * rng.normal(size=len(shares))[g]
    y = {
        "binary": lambda: eta + rng.logistic(size=n) > 0,
        "count": lambda: rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, n)),
        "class": lambda: (np.outer(eta, [0, 1, -0.5]) + rng.gumbel(size=(n, 3))).argmax(axis=1),
        "skewed": lambda: eta + rng.lognormal(size=n),
        "unequal": lambda: eta + rng.normal(size=n) * np.geomspace(0.5, 2, len(shares))[g],
    }[response]()
    return pd.DataFrame({"y": y, "x": x, "g": pd.Categorical(g), "c": rng.integers(150, size=n)})


def rejections(name, levels, uneven, runs):
    n, response, spread, fit = _CASES[name]
    shares = 1 / np.arange(3, levels + 3) if uneven else np.ones(levels)
    row = {"fit": name, "levels": f"{levels}{', uneven' * uneven}"}
    for title, size, repeats in [("no effect", 0.0, runs), ("effect", spread, runs // 4)]:
        rng, rejected = np.random.default_rng(levels), []
        for _ in range(repeats):
            result = fit(_data(rng, n, response, shares / shares.sum(), size), rng)
            test = result.wald_test("g", use_f=False)
            rejected.append([test.pvalue < 0.05, stats.chi2.sf(test.statistic, test.df_num) < 0.05])
        row[f"{title}, %"], row[f"{title}, plain Wald, %"] = 100 * np.mean(rejected, axis=0)
    return row


def run(options):
    settings = [(100, False), (100, True), (10, False)]
    names = [name for name in _CASES if re.search(options.only, name)]
    rows = [rejections(name, *setting, options.runs) for name in names for setting in settings]
    yield "Rejections of a factor at the 5% level", pd.DataFrame(rows)
