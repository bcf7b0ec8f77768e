"""Fits of a million rows whose columns are so skewed that the start sample lacks the rows that matter most."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import special

import ssppy

N = 1_000_000


def _assert_converged_with_hc0(fit, columns, residuals, curvature):
    scales = np.abs(columns).max(axis=1, keepdims=True)
    scaled = columns / scales
    influence = np.linalg.solve(scaled * curvature @ scaled.T, scaled * residuals) / scales
    assert_allclose(influence.sum(axis=1) / fit.bse, 0, atol=1e-3)
    assert_allclose(fit.bse, np.linalg.norm(influence, axis=1), rtol=1e-4)


def _counts(seed):
    rng = np.random.default_rng(seed)
    x, amount = rng.normal(size=N), rng.lognormal(0, 3, N)
    return {"x": x, "amount": amount, "sparse": amount * (rng.random(N) < 1e-4), "y": rng.poisson(np.exp(0.3 * x))}


def test_newtons_steps_do_not_cycle():
    rng = np.random.default_rng(2)
    x, cauchy, lognormal = rng.normal(size=N), rng.standard_cauchy(N), rng.lognormal(0, 3, N)
    rng.integers(0, 4, N)  # the draws that showed the cycle came after these
    y = 1.0 * (rng.random(N) < special.expit(0.7 * x))
    fit = ssppy.glm("y ~ a + b", {"y": y, "a": cauchy, "b": lognormal}, "binomial", cov_type="HC0")
    columns = np.array([np.ones(N), cauchy, lognormal])
    mean = special.expit(fit.coef.to_numpy() @ columns)
    _assert_converged_with_hc0(fit, columns, y - mean, mean * (1 - mean))


def test_a_start_whose_dispersion_overflows_is_not_taken_for_the_maximum():
    data = _counts(2)
    fit = ssppy.glm("y ~ amount + I(amount^2)", data, "quasipoisson", cov_type="HC0")
    columns = data["amount"] ** np.arange(3)[:, None]
    mean = np.exp(fit.coef.to_numpy() @ columns)
    _assert_converged_with_hc0(fit, columns, data["y"] - mean, mean)


def test_separation_by_a_sparse_amount_is_found():
    data = _counts(3)
    data["y"] *= data["sparse"] == 0
    fit = ssppy.glm("y ~ sparse + x", data, "poisson")
    others = ssppy.glm("y ~ x", data, "poisson", subset="sparse == 0")
    assert np.isnan(fit.coef["sparse"])
    assert_allclose((fit.coef.drop("sparse") - others.coef) / others.bse, 0, atol=1e-3)
