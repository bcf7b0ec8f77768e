"""The last Newton step of a large fit, which gets no pass over the rows."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import special

import ssppy


def test_a_far_row_outside_the_start_sample_does_not_make_the_steps_cycle():
    rng, n = np.random.default_rng(2), 1_000_000
    x, cauchy, lognormal = rng.normal(size=n), rng.standard_cauchy(n), rng.lognormal(0, 3, n)
    rng.integers(0, 4, n)  # the draws that showed the cycle came after these
    y = 1.0 * (rng.random(n) < special.expit(0.7 * x))
    fit = ssppy.glm("y ~ a + b", {"y": y, "a": cauchy, "b": lognormal}, "binomial", cov_type="HC0")

    columns = np.array([np.ones(n), cauchy, lognormal])
    mean = special.expit(fit.coef.to_numpy() @ columns)
    influence = np.linalg.solve(columns * (mean * (1 - mean)) @ columns.T, columns * (y - mean))
    assert_allclose(influence.sum(axis=1) / fit.bse, 0, atol=1e-3)
    assert_allclose(fit.bse, np.linalg.norm(influence, axis=1), rtol=1e-4)
