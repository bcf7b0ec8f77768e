"""The solver finds the maximum whenever it exists, and proves it when it does not."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats
from statsmodels.genmod import families

import ssppy
from tests.helpers import flights

random = np.random.default_rng


def binary(log_cdf, log_sf):
    return lambda y, eta: -np.where(y == 1, log_cdf(eta), log_sf(eta))


# Minus the log-likelihood of a row, written apart from ssppy's own.
LOSSES = {
    "binomial": binary(stats.logistic.logcdf, stats.logistic.logsf),
    "binomial(link='probit')": binary(stats.norm.logcdf, stats.norm.logsf),
    "binomial(link='cloglog')": binary(stats.gumbel_l.logcdf, stats.gumbel_l.logsf),
    "binomial(link='log')": lambda y, eta: -stats.bernoulli.logpmf(y, np.exp(eta)),
    "binomial(link='identity')": lambda y, eta: -stats.bernoulli.logpmf(y, eta),
    "poisson": lambda y, eta: np.exp(eta) - y * eta,
    "poisson(link='identity')": lambda y, eta: -stats.poisson.logpmf(y, eta),
    "poisson(link='sqrt')": lambda y, eta: -stats.poisson.logpmf(y, eta * abs(eta)),
    "Gamma": lambda y, eta: y * eta - np.log(eta),
    "Gamma(link='log')": lambda y, eta: y * np.exp(-eta) + eta,
    "inverse.gaussian": lambda y, eta: y * eta / 2 - np.sqrt(eta),
    "tweedie(1.5)": lambda y, eta: 2 * (y * np.exp(np.minimum(-eta / 2, 700)) + np.exp(eta / 2)),
    "negative.binomial(2)": lambda y, eta: (y + 2) * np.logaddexp(eta, np.log(2)) - y * eta,
}
TAILS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "lognormal": lambda rng, n: rng.lognormal(0, 2, n),
    "Cauchy": lambda rng, n: rng.standard_cauchy(n),
    "a far row": lambda rng, n: np.r_[rng.choice([-1e5, 1e5, -1e9, 1e9]), rng.normal(size=n - 1)],
}


def simulated(family, tail, n, seed):
    rng = random(seed)
    data = pd.DataFrame({"x": TAILS[tail](rng, n), "z": rng.normal(size=n), "d": rng.random(n) < 0.1})
    eta = np.clip(data.x, -4, 4) * rng.choice([0.3, 1.5]) + 0.3 * data.z - rng.choice([0, 2])
    if family.startswith("binomial"):
        return data.assign(y=(rng.random(n) < special.expit(eta)) * 1.0)
    positive = rng.gamma(2, np.exp(eta / 2) / 2)
    return data.assign(y=positive if family.startswith(("Gamma", "inverse")) else rng.poisson(positive) * 1.0)


@settings(max_examples=80)
@given(st.sampled_from(list(LOSSES)), st.sampled_from(list(TAILS)), st.sampled_from([60, 400]), st.integers(0, 999))
def test_no_optimiser_improves_on_the_fit(family, tail, n, seed):
    data = simulated(family, tail, n, seed)
    assume(data.y.nunique() > 1 and data.d.any())
    fit = ssppy.glm("y ~ x + z + d", data, family)
    x, eta = np.column_stack([np.ones(n), data.x, data.z, data.d]), fit.predict(type="link").to_numpy()

    def loss(move):
        with np.errstate(all="ignore"):
            return np.nan_to_num(LOSSES[family](data.y.to_numpy(), eta + x @ move).sum(), nan=1e300, posinf=1e300)

    assert loss(np.zeros(4)) < 1e6
    for scales in (np.abs(x).max(axis=0), np.ones(4)):
        options = {"maxfev": 60, "initial_simplex": np.vstack([np.zeros(4), np.diag(0.02 / scales)])}
        assert (
            optimize.minimize(loss, np.zeros(4), method="Nelder-Mead", options=options).fun > loss(np.zeros(4)) - 1e-4
        )


@settings(max_examples=80)
@given(st.sampled_from(["binomial", "binomial(link='probit')", "poisson"]), st.integers(0, 9999))
def test_not_estimable_means_that_a_direction_of_recession_moves_it(family, seed):
    rng = random(seed)
    x = np.column_stack([np.ones(25), rng.integers(-1, 3, (25, 3)) * (rng.random((25, 3)) < [0.9, 0.3, 0.2])])
    y = (rng.random(25) < special.expit(x @ [-0.5, 1, -2, 2])) * 1.0
    assume(np.linalg.matrix_rank(x) == 4 and 0 < y.mean() < 1)
    sides = np.where(y == 0, -1, 0 if family == "poisson" else 1)
    cone = {"A_ub": -sides[:, None] * x, "b_ub": np.zeros(25), "A_eq": x[sides == 0], "b_eq": np.zeros(sum(sides == 0))}
    moved = [any(optimize.linprog(side * j, bounds=(-1, 1), **cone).fun < -1e-7 for side in (1, -1)) for j in np.eye(4)]
    data = pd.DataFrame(x[:, 1:], columns=list("abc")).assign(y=y)
    try:
        assert ssppy.glm("y ~ .", data, family).coef.isna().tolist() == moved
    except ssppy.FitError as error:
        assert all(moved) and "separate the response perfectly" in str(error)


@pytest.mark.parametrize("n", [3000, 60_000])
@pytest.mark.parametrize("far", [99999, 1e13])
def test_a_far_row_that_agrees_changes_nothing(n, far):
    x = np.r_[far, random(0).normal(size=n)]
    data = pd.DataFrame({"x": x, "y": random(1).random(len(x)) < special.expit(x)})
    expected = smf.logit("I(y * 1) ~ x", data[1:]).fit(disp=False)
    np.testing.assert_allclose(
        ssppy.glm("y ~ x", data, "binomial").tidy().iloc[:, :2].T, [expected.params, expected.bse], 1e-5
    )


def test_a_cubic_of_a_skewed_column_has_a_fit():
    data = flights().dropna(subset="late")
    fit = ssppy.glm("late ~ poly(dep_delay, 3)", data, "binomial")
    powers = np.vander(data.dep_delay / 100, 4)
    assert fit.bse.notna().all()
    assert np.abs((data.late - fit.predict()) @ powers).max() < 1e-4


@pytest.mark.parametrize("n", [6000, 60_000])
def test_separation_by_an_amount_leaves_the_other_rows_fit(n):
    rng = random(n)
    a, on = rng.normal(size=n), rng.random(n) < 0.3
    data = pd.DataFrame({"a": a, "v": on * rng.random(n), "y": rng.poisson(np.exp(a / 2)) * ~on})
    rest = smf.poisson("y ~ a", data[~on]).fit(disp=False)
    fit = ssppy.glm("y ~ a + v", data, "poisson")
    assert fit.not_estimable == ssppy.ssp_glm("y ~ a + v", data, family="poisson", rng=1).not_estimable == ["v"]
    np.testing.assert_allclose([fit.coef.dropna(), fit.bse.dropna()], [rest.params, rest.bse], atol=1e-6)
    assert fit.predict(data[on]).max() < 1e-12


def test_separation_by_a_combination_of_columns():
    rng = random(1)
    data = pd.DataFrame(rng.normal(size=(50_000, 2)), columns=["a", "c"])
    data["b"] = data.a + (rng.random(len(data)) < 0.001) * rng.random(len(data))
    data["y"] = rng.poisson(np.exp(data.c / 2)) * (data.a == data.b)
    assert ssppy.glm("y ~ a + b + c", data, "poisson").not_estimable == ["a", "b"]


def test_a_rare_baseline_with_no_events_is_found_in_large_data():
    rng = random(2)
    data = pd.DataFrame({"x": rng.normal(size=300_000), "g": np.where(np.arange(300_000) < 3, "a", "b")})
    data["y"] = (rng.random(len(data)) < special.expit(data.x)) & (data.g == "b")
    assert ssppy.glm("y ~ x + g", data, "binomial").not_estimable == ["Intercept", "g[T.b]"]


def test_separation_in_the_start_sample_alone_is_none():
    rng = random(3)
    data = pd.DataFrame({"v": (rng.random(200_000) < 0.3) * rng.random(200_000), "y": rng.poisson(1, 200_000)})
    data["y"] *= (data.v == 0) | (data.index == data.v.idxmax())
    data.loc[data.v.idxmax(), ["v", "y"]] = 1e-3, 1
    fit = ssppy.glm("y ~ v", data, "poisson")
    assert not fit.not_estimable
    assert abs((data.y - fit.predict()) @ data.v) < 1e-7


def test_probit_counts_a_far_contrary_row():
    rng = random(1)
    x = rng.normal(size=5000)
    y = x + rng.normal(size=5000) > 0
    x[0], y[0] = 12, False
    best = optimize.minimize(lambda b: -special.log_ndtr(np.where(y, 1, -1) * (b[0] + b[1] * x)).sum(), [0, 1])
    family = families.Binomial(families.links.Probit())
    np.testing.assert_allclose(ssppy.glm("y ~ x", {"x": x, "y": y}, family).coef, best.x, atol=1e-5)


@pytest.mark.parametrize("n", [300, 60_000])
def test_an_optimum_on_the_edge_is_held_there_and_named(n):
    rng = random(2)
    data = pd.DataFrame({"x": rng.normal(size=n), "t": rng.integers(0, 2, n)})
    data["y"] = rng.random(n) < special.expit(2 * data.x + 0.3 * data.t - 1)
    fit, x = ssppy.glm("y ~ x + t", data, "binomial(link='log')"), np.column_stack([np.ones(n), data.x, data.t])
    eta = x @ fit.coef.to_numpy()
    assert -1e-6 < eta.max() <= 0 and "on the edge" in str(fit)
    # At a constrained maximum the gradient is a positive combination of the active rows.
    gradient = np.where(data.y, 1, -1 / np.expm1(-eta)) @ x
    assert optimize.nnls(x[eta > -1e-6].T, gradient)[1] < 1e-5 * n


def test_a_likelihood_that_is_not_concave_gets_its_higher_maximum():
    data = simulated("Gamma", "normal", 2000, 0)
    data.loc[0, "x"] = 1e5
    fit, rest = (ssppy.glm("y ~ x", each, "inverse.gaussian(link='log')") for each in (data, data[1:]))
    np.testing.assert_allclose(fit.coef, rest.coef, rtol=1e-6)


def test_every_route_aliases_alike():
    x = np.linspace(-9, -3, 90)
    data = pd.DataFrame({"x": x, "y": np.sin(x), "count": random(0).poisson(5, 90)})
    terms = " + ".join(f"I(x^{k})" for k in range(1, 11))
    aliased = ssppy.glm(f"y ~ {terms}", data).aliased
    assert aliased == ssppy.ssp_glm(f"y ~ {terms}", data, 90, 90, "gaussian").aliased
    assert aliased == ssppy.glm(f"count ~ {terms}", data, "poisson").aliased


@pytest.mark.parametrize("n", [2000, 60_000])
def test_collinear_columns_keep_their_digits_in_a_glm(n):
    rng = random(4)
    data = pd.DataFrame({"year": rng.integers(1990, 2021, n), "g": rng.choice(list("abc"), n), "y": rng.poisson(3, n)})
    raw, centred = (
        ssppy.glm(f"y ~ g + poly({t}, 3, raw = TRUE)", data, "poisson", cov_type="HC3") for t in ("year", "year - 2005")
    )
    assert raw.tvalues.iloc[-1] == pytest.approx(centred.tvalues.iloc[-1], rel=1e-6)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ x + offset(1e4 * z)", "poisson", r"overflows.*offset\(log"),
        ("y ~ x - 1", "poisson(link='identity')", "between 0 and inf.*intercept"),
        ("x > 0 ~ x", "binomial", "separate the response perfectly"),
    ],
)
def test_an_error_names_its_cause(formula, family, message):
    with pytest.raises(ssppy.FitError, match=message):
        ssppy.glm(formula, simulated("poisson", "normal", 400, 0), family)
