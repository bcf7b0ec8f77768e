"""The fit by passes against statsmodels converged on all rows, and its covariance over repeated data."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit
from threadpoolctl import threadpool_info

import ssppy
from ssppy.exact import smooth

FAMILIES = {
    "binomial": (sm.families.Binomial(), lambda rng, eta: rng.random(len(eta)) < expit(eta)),
    "binomial(probit)": (
        sm.families.Binomial(sm.families.links.Probit()),
        lambda rng, eta: rng.normal(size=len(eta)) < eta / 2,
    ),
    "poisson": (sm.families.Poisson(), lambda rng, eta: rng.poisson(np.exp(eta / 2) * rng.gamma(2, 0.5, len(eta)))),
    "Gamma(log)": (sm.families.Gamma(sm.families.links.Log()), lambda rng, eta: rng.gamma(2, np.exp(eta / 2))),
}


def table(seed, n, family, intercept=-1.0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(2000, 1, n), "z": rng.lognormal(0, 0.7, n)})
    data["g"], data["h"] = rng.choice(list("abcd"), n, p=[0.6, 0.3, 0.09, 0.01]), rng.choice(list("uv"), n)
    eta = (intercept + (data.x - 2000) - 0.3 * data.z + 0.5 * (data.g == "b")).to_numpy()
    return data.assign(y=FAMILIES[family][1](rng, eta).astype(float))


@pytest.mark.parametrize(
    "family, intercept, cov_type",
    [*((family, -1, "nonrobust") for family in FAMILIES), ("binomial", -6, "nonrobust"), ("poisson", -1, "HC0")],
)
def test_the_fewest_passes_keep_the_promised_digits(family, intercept, cov_type, monkeypatch):
    monkeypatch.setattr(smooth, "_precision", lambda n: 1e-4)  # as on millions of rows
    data, formula = table(0, 120_000, family, intercept).sort_values("y"), "y ~ I(x - 2000) + z + g + h"
    fit = ssppy.glm(formula, data, family, cov_type=cov_type)
    theirs = smf.glm(formula, data, family=FAMILIES[family][0]).fit(tol=1e-12, cov_type=cov_type)
    assert np.abs((fit.coef - theirs.params) / theirs.bse).max(skipna=False) < 1e-3
    np.testing.assert_allclose(fit.bse, theirs.bse[fit.bse.index], rtol=1e-4)


def test_a_factor_of_many_levels_has_the_closed_form():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": pd.Categorical(rng.integers(400, size=60_000))})
    data["y"] = rng.poisson(rng.lognormal(size=400)[data.g.cat.codes])
    fit, groups = ssppy.glm("y ~ g - 1", data, "poisson"), data.groupby("g", observed=True).y
    np.testing.assert_allclose(fit.coef, np.log(groups.mean()), atol=1e-7)
    np.testing.assert_allclose(fit.bse, groups.sum() ** -0.5, rtol=1e-6)


@pytest.mark.parametrize(
    "family, options",
    [("binomial", {}), ("poisson", {"cov_type": "HC0"}), ("binomial", {"approach": "1", "obs_per_block": 1000})],
)
def test_cov_is_the_spread_over_fresh_data(family, options):
    tables = [table(seed, 2000, family) for seed in range(100)]
    fits = [ssppy.mr_regression("y ~ I(x - 2000) + z + h", data, family=family, rng=1, **options) for data in tables]
    ratios = np.var([fit.coef for fit in fits], axis=0, ddof=1) / np.mean([fit.bse**2 for fit in fits], axis=0)
    assert 0.7 < ratios.mean() < 1.35


def test_calls_from_threads_leave_filters_and_blas_alone():
    data = table(0, 20_000, "binomial")
    calls = [ssppy.glm, ssppy.ssp_glm, ssppy.ssp_relogit, ssppy.ssp_softmax, ssppy.ssp_quantreg]

    def summary(call):
        return str(call("y ~ x + g", data).summary())

    def state():
        return list(warnings.filters), [pool["num_threads"] for pool in threadpool_info()]

    list(map(summary, calls))  # their imports may add filters
    before = state()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(summary, calls * 3))
    assert state() == before


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["one far row", "twelve rows"])
def test_rows_that_the_sample_lacks_cost_no_digits(kind, seed, monkeypatch):
    monkeypatch.setattr(smooth, "_precision", lambda n: 1e-4)
    data, rng = table(seed, 150_000, "poisson"), np.random.default_rng(seed)
    data["w"] = rng.normal(size=len(data)) * (kind == "one far row")
    data.loc[rng.choice(len(data), 1 if kind == "one far row" else 12), "w"] += 200
    fit = ssppy.glm("y ~ z + w", data, "poisson")
    theirs = sm.GLM(data.y, sm.add_constant(data[["z", "w"]]), sm.families.Poisson()).fit(tol=1e-13)
    np.testing.assert_allclose(fit.bse, theirs.bse, rtol=1e-4)


def test_separation_outside_the_sample_is_found():
    data = table(0, 300_000, "binomial").assign(w=0.0)
    data.loc[data.index[data.y == 0][[5, 50, 500]], "w"] = [1, 2, 3]
    assert list(ssppy.glm("y ~ z + w", data, "binomial").not_estimable) == ["w"]


@pytest.mark.parametrize("formula", ["y ~ g * t", "y ~ g + g:t", "y ~ C(g, contr.sum) * t + z", "y ~ 0 + g * t"])
def test_a_timestamp_by_a_factor_has_the_slopes_of_a_centred_one(formula):
    data = table(0, 6000, "poisson").assign(t=lambda d: np.round(600 * (d.x - 2000)))
    late = data.assign(t=data.t + 1.7e9)
    near, far = (ssppy.glm(formula, each, "poisson") for each in (data, late))
    slopes = [name for name in near.coef.index if name.endswith("t") and name != "Intercept"]
    np.testing.assert_allclose(far.tidy().loc[slopes].iloc[:, :2], near.tidy().loc[slopes].iloc[:, :2], rtol=1e-6)
    np.testing.assert_allclose(far.predict(late), near.predict(data), rtol=1e-6)
    np.testing.assert_allclose(far.marginal_effects().iloc[:, 0], near.marginal_effects().iloc[:, 0], rtol=1e-4)
    matrix = smf.ols(formula.replace("contr.sum", "Sum"), late).exog
    if "z" not in formula:  # patsy orders that one's columns otherwise
        np.testing.assert_allclose(matrix @ far.coef, far.predict(late, type="link"), atol=1e-5)
    with pytest.raises(ssppy.FitError, match="nearly collinear"):
        far + far


def test_fits_of_a_year_by_a_factor_add_up():
    data = table(0, 20_000, "poisson")
    whole, *halves = (ssppy.glm("y ~ g * x", each, "poisson") for each in (data, data[::2], data[1::2]))
    assert np.abs((sum(halves).coef - whole.coef) / whole.bse).max(skipna=False) < 0.05
    np.testing.assert_allclose(sum(halves).bse, whole.bse, rtol=0.01)


@pytest.mark.parametrize("unit, far", [(1, 1), (1e-25, 1), (1e15, 1), (1, 1e25)])
def test_single_precision_costs_no_promised_digit(unit, far, monkeypatch):
    data = table(0, 100_000, "binomial").assign(z=lambda d: d.z * unit)
    data.loc[data.y.idxmin(), "z"] *= far
    exact = ssppy.glm("y ~ x + z", data, "binomial", cov_type="HC0")
    monkeypatch.setattr(smooth, "_precision", lambda n: 1e-4)
    quick = ssppy.glm("y ~ x + z", data, "binomial", cov_type="HC0")
    assert np.abs((quick.coef - exact.coef) / exact.bse).max(skipna=False) < 1e-3
    np.testing.assert_allclose(quick.bse, exact.bse, rtol=1e-4)
