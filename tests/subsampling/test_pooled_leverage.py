"""refine() pools the variance of rows that decide a coefficient, and is HC0 where there are none."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import ssppy


def _table(n, far, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n), "g": rng.choice(list("abc"), n)})
    data.loc[n // 2, "x"] = far
    return data.assign(y=data.z + rng.normal(size=n), count=rng.poisson(np.exp(data.z / 3)), event=rng.random(n) < 0.4)


@pytest.mark.parametrize("n", [5000, 60_000])
@pytest.mark.parametrize("response, family", [("y", "gaussian"), ("count", "poisson"), ("event", "binomial")])
def test_without_high_leverage_it_is_hc0(n, response, family):
    data, formula = _table(n, 1.0), f"{response} ~ x + z + g"
    fit = ssppy.ssp_glm(formula, data, family=family, rng=0).refine()
    assert_allclose(fit.bse, ssppy.glm(formula, data, family, cov_type="HC0").bse, rtol=1e-6)
    assert "leverage" not in str(fit.summary())


@pytest.mark.parametrize("n", [5000, 60_000])
def test_a_far_row_gets_the_pooled_variance(n):
    data = _table(n, 1e5)
    fit, ols = ssppy.ssp_glm("y ~ x + z + g", data, family="gaussian", rng=0), smf.ols("y ~ x + z + g", data)
    assert_allclose(fit.refine(robust=True).bse["x"], ols.fit(cov_type="HC0").bse["x"], rtol=1e-4)
    assert fit.refine(robust=True).bse["x"] < ols.fit().bse["x"] / 10
    assert_allclose(fit.refine().bse["x"], ols.fit().bse["x"], rtol=0.01)
    assert "1 of the rows have a leverage above 0.05" in str(fit.refine().summary())


@pytest.mark.parametrize("n", [5000, 60_000])
@pytest.mark.parametrize("response, family", [("count", "poisson"), ("event", "binomial")])
def test_a_far_row_of_a_glm_gets_the_models_variance(n, response, family):
    data = _table(n, 3000.0).assign(count=lambda d: d["count"].mask(d.x > 100, 1))
    fit = ssppy.ssp_glm(f"{response} ~ x + z", data, family=family, rng=0)
    assert_allclose(fit.refine().bse["x"], fit.refine(robust=False).bse["x"], rtol=0.1)


def test_softmax_pools_too():
    fit = ssppy.ssp_softmax("g ~ x + z", _table(5000, 3000.0), rng=0)
    assert_allclose(fit.refine().bse.loc["x"], fit.refine(robust=False).bse.loc["x"], rtol=0.15)


def test_the_bias_of_many_levels_is_in_the_covariance():
    """A level of n rows has the bias (2 mu - 1) / (2 n mu (1 - mu)) in its log-odds, and so has their mean."""
    rng, levels, mu = np.random.default_rng(1), 100, 0.2
    data = pd.DataFrame({"g": pd.Categorical(rng.integers(levels, size=200_000)), "y": rng.random(200_000) < mu})
    fit = ssppy.ssp_glm("y ~ C(g, contr.sum)", data, n_ssp=10_000, criterion="uniform", rng=1)
    n = len(fit.pooled)
    bias, variance = (2 * mu - 1) * levels / (2 * n * mu * (1 - mu)), 1 / (n * mu * (1 - mu))
    assert bias**2 > 0.4 * variance
    assert_allclose(fit.bse["Intercept"] ** 2, variance + bias**2, rtol=0.15)
