"""GLMs under approach "3"."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import ssppy
from ssppy import mr_regression
from tests.linear_data import assert_same_fit, linear_frame

DATA = linear_frame(30_000)
families, links = sm.families, sm.families.links


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("event", families.Binomial()),
        ("event", families.Binomial(links.Probit())),
        ("count", families.Poisson()),
        ("cost", families.Gamma(links.Log())),
    ],
)
def test_matches_statsmodels(response, family):
    formula = f"{response} ~ x + g"
    model = smf.glm(formula, DATA, family=family, var_weights=DATA.w, offset=DATA.z / 9)
    ours = mr_regression(f"{formula} + offset(z / 9)", DATA, family=family, weights="w")
    assert_same_fit(ours, model.fit(tol=1e-13), rtol=1e-6)


@pytest.mark.parametrize("family", [families.Poisson(), families.Poisson(links.Sqrt())])
def test_robust_covariance(family):
    ours = mr_regression("count ~ z + h", DATA[:2000], family=family, cov_type="HC0")
    theirs = smf.glm("count ~ z + h", DATA[:2000], family=family).fit(method="newton", cov_type="HC0")
    assert_same_fit(ours, theirs, rtol=1e-6)


def test_a_level_with_no_events_is_marked():
    data = DATA[:3000].assign(event=lambda d: d.event * (d.g != "d"))
    fit = mr_regression("event ~ x + g", data, family="binomial")
    assert fit.not_estimable == ["g[T.d]"]
    rest = smf.glm("event ~ x + g", data[data.g != "d"], family=families.Binomial()).fit()
    np.testing.assert_allclose(fit.coef.dropna(), rest.params[fit.coef.dropna().index], rtol=1e-6)
    with pytest.raises(ssppy.FitError, match="not estimable"):
        fit.update(DATA)


@pytest.mark.parametrize(("response", "family"), [("event", "binomial"), ("count", "quasipoisson")])
def test_updates_and_merges_come_close_to_the_fit_of_all_rows(response, family):
    formula, first = f"{response} ~ x + z + g", (DATA.index < 10_000) & (DATA.g != "a")
    exact, fit = (
        mr_regression(formula, DATA, family=family),
        mr_regression(formula, DATA[first], family=family),
    )
    merged, rest = fit + mr_regression(formula, DATA[~first], family=family), DATA[~first]
    for start, stop in [(0, 5000), (5000, 5003), (5003, None)]:
        fit = fit.update(rest[start:stop])
    for joint in (fit, merged):
        assert joint.nobs == len(DATA)
        assert "quadratic approximation" in str(joint)
        assert ((joint.coef - exact.coef).abs() < 0.05 * exact.bse).all()
        np.testing.assert_allclose(joint.bse, exact.bse, rtol=0.02)


def test_updates_refuse_what_has_no_fit():
    fit = mr_regression("event ~ g", DATA[:2000], family="binomial")
    with pytest.raises(ssppy.FitError, match="no finite fit"):
        fit.update(pd.DataFrame({"g": "new", "event": [0, 0, 0]}))
    with pytest.raises(ssppy.DataError, match="event is 2"):
        fit.update({"g": ["a"], "event": [2]})
    with pytest.raises(ssppy.SsppyError, match="family"):
        fit + mr_regression("event ~ g", DATA[:2000], family="poisson")
