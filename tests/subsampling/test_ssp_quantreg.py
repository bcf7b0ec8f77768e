import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse, stats

import ssppy
from ssppy.exact import start_sample
from ssppy.solvers import quantile_band
from tests.helpers import assert_covers, flights, model_matrix, simulated


def least_loss(x, y, tau, weights):
    """The minimum of the primal programme, over the coefficients and each residual's two parts."""
    identity, cost = sparse.eye(len(y)), np.r_[np.zeros(x.shape[1]), tau * weights, (1 - tau) * weights]
    bounds = [(None, None)] * x.shape[1] + [(0, None)] * (2 * len(y))
    return optimize.linprog(cost, A_eq=sparse.hstack([x, identity, -identity]), b_eq=y, bounds=bounds).fun


def check_loss(x, y, tau, weights, coef):
    residuals = y - x @ np.nan_to_num(coef)
    return weights @ (residuals * (tau - (residuals < 0)))


@settings(max_examples=10)
@given(st.floats(0.02, 0.98), st.sampled_from(["normal", "count", "y"]), st.integers(0, 99))
def test_the_subsample_and_the_full_data_are_solved_exactly(tau, response, seed):
    data, formula = simulated(1500), f"{response} ~ x + miles + g + z"
    fit = ssppy.ssp_quantreg(formula, data, 100, 50, tau, rng=seed)
    for rows, weights, coef in (
        (fit.pooled, fit.pooled.weight, fit.coef),
        (data, np.ones(1500), fit.refine().coef),
    ):
        problem = (
            model_matrix(formula, rows).to_numpy(),
            rows[response].to_numpy(float),
            tau,
            np.asarray(weights),
        )
        assert check_loss(*problem, coef) == pytest.approx(least_loss(*problem), rel=1e-9)


@pytest.mark.parametrize("method", ["poisson", "withReplacement"])
@pytest.mark.parametrize("criterion", ["optL", "uniform"])
def test_covers_the_full_fit_on_sorted_rows_without_boot(criterion, method):
    data = simulated().sort_values("normal")
    fit = ssppy.ssp_quantreg("normal ~ x + t + g", data, 300, 300, 0.8, 4, False, criterion, method, rng=1)
    assert_covers(fit, fit.refine().coef)
    assert abs(len(fit.index) - 1200) <= (140 if method == "poisson" else 0)


def test_standard_errors_match_the_closed_form():
    y = np.random.default_rng(0).normal(size=200_000)
    fit = ssppy.ssp_quantreg("y ~ 1", {"y": y}, 500, 4000, 0.75, criterion="uniform", rng=1)
    one_row = np.sqrt(0.75 * 0.25) / stats.norm.pdf(stats.norm.ppf(0.75))
    assert fit.refine().coef.iloc[0] == pytest.approx(np.quantile(y, 0.75), abs=1e-4)
    assert fit.refine().bse.iloc[0] == pytest.approx(one_row / np.sqrt(200_000), rel=0.1)
    assert fit.bse.iloc[0] == pytest.approx(one_row * np.sqrt(1 / 20_000 + 1 / 200_000), rel=0.2)


def test_a_list_of_quantiles_shares_one_draw():
    data = simulated()
    fit = ssppy.ssp_quantreg("normal ~ x + t", data, 300, 300, [0.1, 0.5, 0.9], rng=1)
    refined = fit.refine()
    assert_covers(fit, refined.coef)
    for tau in (0.1, 0.9):
        alone = ssppy.ssp_quantreg("normal ~ x + t", data, 300, 300, tau, rng=2).refine()
        np.testing.assert_allclose(refined.coef[tau], alone.coef, rtol=1e-8)
    assert fit.wald_test("0.1: t = 0.9: t").pvalue < 1e-6
    assert list(fit.predict(data[:3]).columns) == [0.1, 0.5, 0.9]


def test_a_response_that_the_model_fits_exactly():
    fit = ssppy.ssp_quantreg("I(2 * x + 1) ~ x", simulated(), 200, 100, rng=1)
    np.testing.assert_allclose([fit.coef, fit.refine().coef], [[1, 2], [1, 2]], rtol=1e-9)
    fit = ssppy.ssp_quantreg("I(2 * x + 1) ~ x + t", simulated(), 200, 100, rng=1)
    assert min(fit.pvalues["t"], fit.refine().pvalues["t"]) > 0.05


def test_flights_with_its_ties_and_rare_carriers():
    fit = ssppy.ssp_quantreg("arr_delay ~ carrier + hour + distance", flights(), 1000, 1000, rng=1)
    assert (abs(fit.coef - fit.refine().coef) < 4 * fit.bse).all()


@pytest.mark.parametrize("tau", [0, 1.5, [], [0.5, 0.5], "median"])
def test_a_bad_tau_is_refused(tau):
    with pytest.raises(ssppy.SsppyError, match="tau must be"):
        ssppy.ssp_quantreg("normal ~ x", simulated(500), 50, 20, tau)


RESPONSES = {
    "cauchy": lambda rng, eta: eta + rng.standard_cauchy(len(eta)),
    "rating": lambda rng, eta: np.clip(np.round(3.5 + eta + rng.normal(size=len(eta))), 1, 5),
    "zeros": lambda rng, eta: np.maximum(eta + rng.normal(size=len(eta)), 0),
    "binary": lambda rng, eta: (rng.normal(size=len(eta)) < eta).astype(float),
    "large": lambda rng, eta: 1e6 + 1e4 * eta + rng.integers(3, size=len(eta)),
}


def hard_data(response, tails, effect, seed, n=1500):
    rng = np.random.default_rng(seed)
    x, g = rng.standard_t(tails, n), rng.choice(4, n, p=[0.6, 0.3, 0.097, 0.003])
    y = RESPONSES[response](rng, effect * (x + (g == 1)))
    return pd.DataFrame({"x": x, "g": g.astype(str), "w": rng.lognormal(size=n) ** (seed % 2), "y": y})


@pytest.fixture
def small_start_sample(monkeypatch):
    """Makes refine() read a small table in passes, as it does a large one."""
    monkeypatch.setattr(start_sample, "_LEAST_ROWS", 300)


@pytest.mark.parametrize("response", RESPONSES)
def test_passes_over_the_rows_reach_the_minimum(response, small_start_sample):
    @settings(max_examples=6)
    @given(
        st.sampled_from([0.02, 0.3, 0.5, 0.9]),
        st.sampled_from([1, 30]),
        st.sampled_from([0, 0.3, 2]),
        st.integers(0, 99),
    )
    def check(tau, tails, effect, seed):
        data = hard_data(response, tails, effect, seed)
        fit = ssppy.ssp_quantreg("y ~ x + g", data, 100, 50, tau, weights="w", rng=seed).refine()
        problem = model_matrix("~ x + g", data).to_numpy(), data.y.to_numpy(), tau, data.w.to_numpy()
        assert check_loss(*problem, fit.coef) == pytest.approx(least_loss(*problem), rel=1e-8, abs=1e-8)
        assert np.isfinite(fit.bse).all()

    check()


def with_outliers(size, n, share=0.01):
    data = pd.DataFrame(np.random.default_rng(1).normal(size=(n, 3)), columns=["x", "z", "y"]).eval("y = 1 + x + y")
    return data.assign(y=data.y.mask(data.index < share * n, size * np.where(data.index % 3, 1, -1)))


@pytest.mark.parametrize(("n", "share"), [(3000, 0.01), (3000, 0.3), (50_000, 0.01)])
def test_the_size_of_outliers_changes_nothing(n, share):
    near, far = (
        ssppy.ssp_quantreg("y ~ x + z", with_outliers(size, n, share), 200, 100, rng=1) for size in (1e6, 1e15)
    )
    np.testing.assert_allclose(far.coef_plt, near.coef_plt, atol=0.05)
    for first, second in ((near.refine(), far.refine()), (near, far), (near.refine(steps=1), far.refine(steps=1))):
        if share < 0.1 or first.cov_type == "HC0":  # among so many outliers, the rough pilots and so the draws differ
            np.testing.assert_allclose(second.coef, first.coef, atol=1e-9)
            np.testing.assert_allclose(second.bse, first.bse, rtol=0.02)


@pytest.mark.parametrize("n", [3000, 50_000])
@pytest.mark.parametrize("far", [1e6, 1e15])
def test_a_far_row_fixes_its_slope_and_leaves_the_rest_exact(far, n):
    data = with_outliers(0, n, 0)
    data.loc[7, ["x", "y"]] = far, 1.25 * far
    fit = ssppy.ssp_quantreg("y ~ x + z", data, 200, 200, rng=1)
    rest = ssppy.ssp_quantreg("I(y - 1.25 * x) ~ z", data.drop(7), 200, 200, rng=1).refine()
    np.testing.assert_allclose(
        fit.refine().coef, [rest.coef.iloc[0], 1.25, rest.coef.iloc[1]], atol=1e3 / far + 1e-9 + 2 / n
    )
    assert fit.coef["x"] == pytest.approx(1.25, abs=1e-4)


def test_an_l1_coreset_is_exact_among_outliers():
    fit = ssppy.coreset("y ~ x + z", with_outliers(1e15, 3000), 400, model="lq", q=1, rng=1).fit()
    rows = fit.pooled
    problem = model_matrix("~ x + z", rows).to_numpy(), rows.y.clip(-50, 50).to_numpy(), 0.5, rows.weight.to_numpy()
    assert check_loss(*problem, fit.coef) == pytest.approx(least_loss(*problem), rel=1e-9)


@pytest.mark.parametrize("law", [stats.randint(1, 6), stats.poisson(3.672)])
def test_refine_holds_few_of_the_tied_rows(law, monkeypatch):
    rng, n, sizes, minimise = np.random.default_rng(0), 200_000, [], quantile_band.minimise
    monkeypatch.setattr(
        quantile_band, "minimise", lambda rows, *a, **k: sizes.append(len(rows)) or minimise(rows, *a, **k)
    )
    data = {"x": rng.normal(size=n), "y": law.rvs(size=n, random_state=rng)}
    fit = ssppy.ssp_quantreg("y ~ x", data, 500, 200, rng=1).refine()
    problem = np.c_[np.ones(n), data["x"]], data["y"], 0.5, np.ones(n)
    assert check_loss(*problem, fit.coef) <= check_loss(*problem, [np.median(data["y"]), 0]) * (1 + 1e-12)
    assert max(sizes) < 0.2 * n and len(sizes) < 10


@pytest.mark.parametrize("q", [1.1, 1.5])
def test_an_lq_fit_solves_its_equations_among_outliers(q):
    data = with_outliers(1e15, 3000)
    fit = ssppy.coreset("y ~ x + z", data, 400, model="lq", q=q, rng=1).fit().refine()
    x = model_matrix("~ x + z", data).to_numpy()
    residuals = data.y.to_numpy() - x @ fit.coef
    scores = np.sign(residuals) * np.abs(residuals) ** (q - 1)
    assert np.abs(x.T @ scores).max() < 0.01 * np.linalg.norm(scores)


@pytest.mark.parametrize("n", [1000, 50_000])
def test_of_several_minima_the_lowest_is_taken(n):
    g = np.repeat(range(4), [2, 4, 30, n])
    y = np.random.default_rng(0).normal(size=len(g))
    fit = ssppy.ssp_quantreg("y ~ factor(g) - 1", {"g": g, "y": y}, 200, 100, rng=1)
    lowest = [np.quantile(y[g == level], 0.5, method="lower") for level in range(4)]
    np.testing.assert_allclose(fit.refine().coef, lowest, atol=1e-7)
    np.testing.assert_allclose(fit.coef.iloc[:3], lowest[:3], atol=1e-5)
