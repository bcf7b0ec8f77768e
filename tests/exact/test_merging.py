"""Exact GLM fits, and how they update and add."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

import ssppy
from ssppy import mr_regression
from tests.helpers import flights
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


def distance(joint, whole):
    return ((joint.coef - whole.coef).abs() / whole.bse).max()


@pytest.mark.parametrize("family", ["binomial", "binomial(link='cloglog')"])
def test_a_sum_of_many_small_parts_has_no_bias(family):
    x = np.random.default_rng(0).normal(size=(50_000, 6))
    data = pd.DataFrame(x).add_prefix("x")
    data["y"] = np.random.default_rng(1).random(len(x)) < 1 / (1 + np.exp(3 - 0.3 * x.sum(axis=1)))
    parts = [ssppy.glm("y ~ .", data[start : start + 1000], family) for start in range(0, len(x), 1000)]
    assert distance(sum(pickle.loads(pickle.dumps(parts))), ssppy.glm("y ~ .", data, family)) < 0.5


def test_months_that_differ_add_and_update_to_the_year():
    formula, months = "late ~ origin + hour + distance", [part for _, part in flights().groupby("month")]
    whole, parts = ssppy.glm(formula, flights(), "binomial"), [ssppy.glm(formula, part, "binomial") for part in months]
    for joint in (sum(parts), functools.reduce(ssppy.ExactFit.update, months[1:], parts[0])):
        assert distance(joint, whole) < 0.15
        np.testing.assert_allclose(joint.bse, whole.bse, rtol=0.005)


@given(st.floats(0, 3), st.sampled_from([2, 40, 90]), st.booleans(), st.integers(0, 99))
@settings(max_examples=25)
def test_a_join_is_within_half_a_standard_error_or_refused(trend, levels, by_update, seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=12_000), "g": pd.Categorical(np.arange(12_000) % levels)})
    data["y"] = rng.poisson(np.exp(data.x / 2 + trend * data.index / len(data)))
    joint, batches = (
        ssppy.glm("y ~ x + g", data[:2000], "poisson"),
        [data[at : at + 2000] for at in range(2000, 12_000, 2000)],
    )
    try:
        for batch in batches:
            joint = joint.update(batch) if by_update else joint + ssppy.glm("y ~ x + g", batch, "poisson")
    except ssppy.FitError as error:
        assert "glm() takes a list of files" in str(error) and (trend > 0.3 or levels > 2)
    else:
        assert distance(joint, ssppy.glm("y ~ x + g", data, "poisson")) < 0.5


@pytest.mark.parametrize("ones, effect", [(100, 3), (600, 3), (600, 0.2)])
def test_a_rare_numeric_column_whose_effect_differs_is_bounded_too(ones, effect):
    rng, n = np.random.default_rng(0), 30_000
    data = pd.DataFrame({"x": rng.normal(size=n), "z": rng.permutation(n) < ones}, dtype=float)
    data["y"] = rng.poisson(np.exp(0.3 * data.x + data.z * np.repeat([-effect / 2, effect / 2], n // 2)))
    whole, first, second = (ssppy.glm("y ~ x + z", each, "poisson") for each in (data, data[: n // 2], data[n // 2 :]))
    if effect > 1:
        with pytest.raises(ssppy.FitError, match="differ too much"):
            first + second
    else:
        assert np.abs(((first + second).coef - whole.coef) / whole.bse).max() < 0.05


def test_an_update_that_would_end_over_half_a_standard_error_off_is_refused():
    rng, n = np.random.default_rng(0), 200_000
    data = pd.DataFrame({"x": rng.normal(size=n), "z": 1.0 * (rng.random(n) < 0.01)})
    effect = np.where(np.arange(n) < n // 2, -1.75, 1.75)
    data["y"] = -1 + 0.3 * data.x + effect * data.z + rng.logistic(size=n) > 0
    with pytest.raises(ssppy.FitError, match="differ too much"):
        ssppy.glm("y ~ x + z", data[: n // 2], "binomial").update(data[n // 2 :])
