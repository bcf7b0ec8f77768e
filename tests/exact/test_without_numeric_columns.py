"""The sandwich of logistic and Poisson models that have only an intercept and factors."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import ssppy


@pytest.mark.parametrize("n", [500, 45_000], ids=["held whole", "by passes"])
@pytest.mark.parametrize("family", ["Binomial", "Poisson"])
@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ g + h", "y ~ 0 + g:x"])
def test_the_sandwich_is_that_of_statsmodels(formula, family, n):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": rng.choice(list("abc"), n), "h": rng.random(n) < 0.4, "x": rng.normal(size=n)})
    data["y"] = 1 * (rng.random(n) < 0.3)
    expected = smf.glm(formula, data, family=getattr(sm.families, family)()).fit(cov_type="HC0", tol=1e-12)
    assert_allclose(ssppy.glm(formula, data, family.lower(), cov_type="HC0").bse, expected.bse, rtol=1e-5)
