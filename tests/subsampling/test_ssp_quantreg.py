import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import ssppy
from tests.helpers import assert_covers, flights, model_matrix, simulated


def least_loss(x, y, tau, weights):
    """The minimum of the whole programme, by its dual."""
    bounds = np.outer(weights, [tau - 1, tau])
    return -optimize.linprog(-y, A_eq=x.T, b_eq=np.zeros(x.shape[1]), bounds=bounds).fun


def check_loss(x, y, tau, weights, coef):
    residuals = y - x @ np.nan_to_num(coef)
    return weights @ (residuals * (tau - (residuals < 0)))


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


def test_flights_with_its_ties_and_rare_carriers():
    fit = ssppy.ssp_quantreg("arr_delay ~ carrier + hour + distance", flights(), 1000, 1000, rng=1)
    assert (abs(fit.coef - fit.refine().coef) < 4 * fit.bse).all()


@pytest.mark.parametrize("tau", [0, 1.5, [], [0.5, 0.5], "median"])
def test_a_bad_tau_is_refused(tau):
    with pytest.raises(ssppy.SsppyError, match="tau must be"):
        ssppy.ssp_quantreg("normal ~ x", simulated(500), 50, 20, tau)
