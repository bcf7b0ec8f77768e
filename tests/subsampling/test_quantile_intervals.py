"""Quantile regression's covariances, by repeated draws."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ssppy


def squared_errors(coef, target, cov):
    """Each coefficient's squared error over its variance."""
    return np.asarray(coef - target) ** 2 / np.diag(cov)


def linear(seed, n, p, tau):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p))
    y = (rng.normal(size=n) - stats.norm.ppf(tau)) * (1 + np.abs(x[:, 0]))
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def test_both_covariances_have_the_right_size():
    """With about half of the rows drawn, `cov` is twice `cov_sampling`. 320 squares give each mean to 8%."""
    squares = []
    for seed in range(40):
        fit = ssppy.ssp_quantreg(
            "y ~ .", linear(seed, 4000, 7, 0.7), 500, 350, 0.7, sampling_method="poisson", rng=seed
        )
        full = fit.refine()
        pairs = (fit, 0, fit.cov), (fit, full.coef, fit.cov_sampling), (full, 0, full.cov)
        squares.append([squared_errors(each.coef, target, cov) for each, target, cov in pairs])
    np.testing.assert_allclose(np.log(np.mean(squares, axis=(0, 2))), 0, atol=np.log(1.4))


def test_a_far_quantile_covers():
    fits = [ssppy.ssp_quantreg("y ~ .", linear(seed, 10_000, 5, 0.99), 300, 300, 0.99, rng=seed) for seed in range(60)]
    assert 0.915 < np.mean([abs(fit.coef) < 1.96 * fit.bse for fit in fits]) < 0.99


def test_a_joint_test_of_many_levels_has_its_mean():
    """The statistic over its 99 degrees of freedom has a standard deviation of 0.14, and its mean here one of 0.04."""
    statistics = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        data = {"g": pd.Categorical(rng.integers(0, 100, 30_000)), "y": rng.normal(size=30_000)}
        fit = ssppy.ssp_quantreg("y ~ g", data, 2000, 2000, 0.9, rng=seed)
        statistics.append(fit.coef.iloc[1:] @ np.linalg.solve(fit.cov.iloc[1:, 1:], fit.coef.iloc[1:]) / 99)
    assert 0.75 < np.mean(statistics) < 1.08


def test_levels_of_unequal_spread_keep_their_own_errors():
    rng, spreads = np.random.default_rng(0), np.array([1, 1, 0.2, 10])
    g = rng.integers(0, 4, 8000)
    data = {"g": pd.Categorical(g), "y": rng.normal(size=8000) * spreads[g]}
    fit = ssppy.ssp_quantreg("y ~ g - 1", data, 500, 400, rng=1).refine()
    np.testing.assert_allclose(fit.bse, spreads * np.sqrt(np.pi / 2 / np.bincount(g)), rtol=0.2)


@pytest.mark.parametrize("n", [5000, 60_000])
@pytest.mark.parametrize("rows", [1, 2, 6])
def test_a_level_of_few_rows_has_the_error_of_that_many(rows, n):
    data = linear(rows, n, 1, 0.5).assign(y=np.random.default_rng(9).normal(size=n))
    data["g"] = np.where(data.index < rows, "c", np.where(data.index % 2, "a", "b"))
    fit = ssppy.ssp_quantreg("y ~ x0 + g", data, 500, 200, rng=1)
    for each in (fit, fit.refine()):
        assert each.bse["g[T.c]"] == pytest.approx(np.sqrt(np.pi / 2 / rows), rel=0.35)


TIED = {
    "counts at a step": (lambda rng, x: rng.poisson(3.66, len(x)), [3, 0, 0]),
    "counts on a line": (lambda rng, x: rng.poisson(3.66, len(x)) + 2 * x, [3, 0, 2]),
    "a mass at zero": (lambda rng, x: np.maximum(rng.normal(0.02, 1, len(x)), 0), [0.02, 0, 0]),
}


@pytest.mark.parametrize("kind", TIED)
def test_a_tied_response_is_covered(kind):
    (response, truth), covered = TIED[kind], []
    for seed in range(15):
        rng = np.random.default_rng(seed)
        data = {"d": rng.integers(0, 2, 5000), "x": rng.integers(-9000, 9000, 5000)}
        fit = ssppy.ssp_quantreg("y ~ d + x", data | {"y": response(rng, data["x"])}, 300, 200, rng=seed)
        step, full = fit.refine(steps=1), fit.refine()
        pairs = [(each, truth, each.cov) for each in (fit, step, full)]
        pairs += [(each, full.coef, each.cov_sampling) for each in (fit, step)]
        covered.append([squared_errors(each.coef, target, cov) < 1.96**2 for each, target, cov in pairs])
    assert np.mean(covered, axis=(0, 2)).min() > 0.88


@pytest.mark.parametrize("n", [8000, 100_000])
def test_a_clear_step_in_a_rating_is_found(n):
    rng = np.random.default_rng(0)
    d = rng.integers(0, 2, n)
    data = {"d": d, "y": np.clip(np.round(3.25 + 0.5 * d + rng.normal(size=n)), 1, 5)}
    fit = ssppy.ssp_quantreg("y ~ d", data, 1000, 1000, rng=1)
    for each in (fit, fit.refine()):
        np.testing.assert_allclose(each.coef, [3, 1], atol=1e-12)
        assert each.pvalues["d"] < 1e-6


@pytest.mark.parametrize("tau", [0.9, [0.25, 0.75]])
def test_a_step_removes_most_of_the_error_and_states_the_rest(tau):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": pd.Categorical(rng.integers(20, size=150_000)), "y": rng.lognormal(size=150_000)})
    fits = [ssppy.ssp_quantreg("y ~ g - 1", data, 800, 400, tau=tau, rng=seed) for seed in range(4)]
    full, steps = fits[0].refine(), [fit.refine(steps=1) for fit in fits]
    before, after = (np.array([np.ravel(fit.coef - full.coef, "F") for fit in each]) for each in (fits, steps))
    stated = np.sqrt([np.diag(step.cov_sampling) for step in steps])
    assert max(after.std(), stated.mean()) < before.std() / 4
    assert np.mean(np.abs(after) < 1.96 * stated) > 0.9
    np.testing.assert_allclose(np.diag(steps[0].cov - steps[0].cov_sampling).mean(), np.diag(full.cov).mean(), rtol=0.2)


def test_a_step_on_a_tied_response_is_the_exact_fit():
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=20_000), "y": rng.poisson(3.66, 20_000)}
    fit = ssppy.ssp_quantreg("y ~ x", data, 300, 200, rng=0)
    full = fit.refine()
    for step in (fit.refine(steps=1), fit.refine(steps=1).refine(steps=2)):
        np.testing.assert_allclose([step.coef, step.bse], [full.coef, full.bse])


def test_no_row_beyond_a_far_quantile_gets_a_huge_weight():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(50_000, 5)), columns=[*"abcdy"])
    shares = []
    for seed in range(10):
        pooled = ssppy.ssp_quantreg("y ~ .", data, 500, 400, tau=0.99, rng=seed).pooled
        squares = pooled[pooled.y > 2.326].iloc[:, -1] ** 2
        shares.append(squares.max() / squares.sum())
    assert np.mean(shares) < 0.1


def test_a_slope_that_far_rows_pin_does_not_widen_the_intercept():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.standard_cauchy((20_000, 4)), columns=[*"abcy"]).eval("y = y + a + b + c")
        fit = ssppy.ssp_quantreg("y ~ a + b + c", data, 500, 400, rng=seed)
        assert fit.refine(steps=1).bse["Intercept"] < fit.bse["Intercept"]


def test_a_median_just_above_a_mass_of_zeros_does_not_stall_the_solver():
    """On these rows, Mehrotra's steps alone shrink to nothing."""
    rng, n = np.random.default_rng([145, 1]), 50_000
    data = pd.DataFrame({"d": rng.integers(0, 2, n), "x": rng.normal(size=n), "y": rng.standard_exponential(n)})
    data["y"] *= rng.random(n) > 0.49
    fit = ssppy.ssp_quantreg("y ~ d + x", data, 500, 400, rng=0).refine()
    residuals = data.y - fit.predict()
    for group in (0, 1):
        own = residuals[data.d == group]
        assert (own < -1e-9).mean() <= 0.5 + 3 / len(own) and (own > 1e-9).mean() <= 0.5 + 3 / len(own)


def skewed_table(n=60_000):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=n), "z": rng.exponential(size=n), "g": rng.choice(list("abcd"), n)})
    return data.assign(y=data.x + data.z + (data.g == "b") + rng.standard_t(4, n) * (1 + 0.3 * data.z))


def test_a_quantile_that_the_pilot_cannot_reach_has_errors_of_the_right_size():
    law, data = stats.t(4), skewed_table()
    of_all_rows = 1.3 * np.sqrt(0.001 / len(data)) / law.pdf(law.ppf(0.999))
    for seed in range(5):
        fit = ssppy.ssp_quantreg("y ~ x + z + g", data, 500, 400, tau=0.999, rng=seed)
        assert 0.6 < fit.bse["x"] / of_all_rows < 2.5
        assert abs(fit.coef["x"] - 1) < 4 * of_all_rows


def test_steps_do_not_depend_on_the_chunks():
    data = skewed_table()
    for seed in range(3):
        fit = ssppy.ssp_quantreg("y ~ x + z + g", data, 500, 400, rng=seed)
        with ssppy.settings(chunk_rows=9000):
            other = ssppy.ssp_quantreg("y ~ x + z + g", data, 500, 400, rng=seed).refine(steps=1)
        np.testing.assert_allclose(fit.refine(steps=1).coef, other.coef, atol=1e-9)


def test_chained_steps_on_a_rounded_response_never_raise_the_loss():
    data = skewed_table().round({"y": 0})
    for seed in range(4):
        fit = ssppy.ssp_quantreg("y ~ x + z + g", data, 500, 400, rng=seed)
        fits = [fit, step := fit.refine(steps=1), step.refine(steps=1)]
        assert np.diff([np.abs(data.y - each.predict()).sum() for each in fits]).max() < 1e-6


def test_steps_from_different_subsamples_have_independent_errors():
    data = skewed_table(200_000)
    fits = [ssppy.ssp_quantreg("y ~ x + z + g", data, 300, 100, rng=seed) for seed in range(12)]
    errors = np.array([fit.refine(steps=1).coef for fit in fits]) - fits[0].refine().coef.to_numpy()
    assert np.mean((errors.mean(axis=0) / errors.std(axis=0)) ** 2) < 0.3  # 1/9 is expected


def test_a_step_widens_the_errors_of_very_uneven_clusters():
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(1, 51) ** 1.5
    g = rng.choice(50, 20_000, p=shares / shares.sum())
    data = {"g": g, "x": rng.normal(size=len(g)), "y": rng.normal(size=50)[g] + rng.normal(size=len(g))}
    fit = ssppy.ssp_quantreg("y ~ x", data, 500, 400, cluster="g", rng=0)
    assert fit.refine(steps=1).bse["Intercept"] > 1.3 * fit.refine().bse["Intercept"]
