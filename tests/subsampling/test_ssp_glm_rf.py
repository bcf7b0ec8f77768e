import numpy as np
import pytest
from statsmodels.genmod.families import Binomial

import ssppy
from tests.helpers import assert_covers, full_glm, model_matrix, simulated

FORMULA = "y ~ x + miles + z + g"


@pytest.mark.parametrize(
    "options",
    [
        *({"criterion": criterion} for criterion in ("BL-Uni", "Uni", "Lopt", "Aopt", "R-Lopt", "BL-Lopt")),
        {"objective_weight": "unweighted"},
        {"balance_y_ssp": True},
        {"criterion": "R-Lopt", "balance_x_plt": True, "balance_y_plt": True},
        {"criterion": "Lopt", "balance_x_plt": True, "objective_weight_plt": "unweighted"},
        {"criterion": "BL-Lopt", "control": {"poi.method": "estimated", "b": 2}},
    ],
)
def test_covers_the_full_fit_and_reports_its_rare_rows(options):
    data = simulated()
    fit = ssppy.ssp_glm_rf(FORMULA, data, 500, 1500, **options, rng=1)
    full = full_glm(FORMULA, data, Binomial()).params
    assert_covers(fit, full)
    np.testing.assert_allclose(fit.refine().coef, full[fit.coef.index], rtol=1e-6)
    assert fit.rare_features == ["z"]
    assert fit.rare_count_ssp["z"] == fit.subsample.z.sum() >= 15
    assert len(fit.index) == pytest.approx(fit.subsample_size_expect, rel=0.2)
    assert "Coverage_of_full" in str(fit)


def test_the_balance_score_sets_the_chances():
    data = simulated().assign(w=lambda d: (d.t < 1.1) * 1)
    fit = ssppy.ssp_glm_rf("y ~ x + z + w", data, 100, 400, rng=1)
    features = data[["z", "w"]]
    balance = (abs(features - features.mean()) / features.mean()).sum(axis=1)
    np.testing.assert_allclose(fit.subsample.weight, (balance.sum() / 500 / balance).iloc[fit.index])
    np.testing.assert_array_equal(fit.rows_with_rare_full, np.flatnonzero(features.any(axis=1)))


def test_dummies_and_interactions_are_features_too():
    data, formula = simulated(), "y ~ g * I(t > 2.8) + g:z + x"
    fit = ssppy.ssp_glm_rf(formula, data, 500, 1500, rare_threshold=0.05, rng=1)
    totals = model_matrix(formula, data).drop(columns="x").sum()
    assert fit.full_rare_count.to_dict() == totals[totals < 1000].to_dict()


@pytest.mark.parametrize("named", ["z", ["z"], [3], np.array([3])])
def test_features_are_named_or_counted_as_in_r(named):
    fit = ssppy.ssp_glm_rf(FORMULA, simulated(), 100, 400, rare_feature_index=named, rare_threshold=0.5, rng=1)
    assert fit.rare_features == fit.coef.index[fit.rare_feature_index].tolist() == ["z"]


def test_balancing_the_response():
    data = simulated().assign(y=lambda d: d.y * (d.t < 1.3))
    halves = ssppy.ssp_glm_rf("y ~ x + z", data, 200, 800, balance_y_ssp=True, rng=1)
    assert halves.y_proportion_ssp == pytest.approx(0.5, abs=0.06)
    for criterion in ("BL-Uni", "R-Lopt"):
        every = ssppy.ssp_glm_rf("y ~ x + z", data, 200, 800, criterion=criterion, balance_y_all=True, rng=1)
        assert every.y_count_ssp == every.full_y_count == data.y.sum()


def test_options_that_do_not_apply_are_named():
    data = simulated(2000)
    with pytest.warns(ssppy.SsppyWarning, match="not binomial"):
        ssppy.ssp_glm_rf("normal ~ z", data, 100, 200, "gaussian", balance_y_all=True)
    with pytest.warns(ssppy.SsppyWarning, match=r"'g\[T.b\]'.*not rare"):
        ssppy.ssp_glm_rf("y ~ g", data, 100, 200, rare_feature_index="gb")
    with pytest.raises(ssppy.SsppyError, match="'x', which is not a column of 0s and 1s"):
        ssppy.ssp_glm_rf("y ~ x + z", data, 100, 200, rare_feature_index=[1])
    with pytest.raises(ssppy.SsppyError, match="ignores the response"):
        ssppy.ssp_glm_rf("y ~ z", data, 100, 200, criterion="Lopt", objective_weight="unweighted")
    assert "fit" in ssppy.ssp_glm_rf("y ~ x", data, 100, 200, record_stage_time=True).stage_time


@pytest.mark.parametrize("n", [20_000, 250_000])
def test_the_default_draw_favours_far_rows_and_drops_incomplete_ones(n):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=n), 1.0 * (rng.random(n) < 0.02)
    far, incomplete = np.arange(40) * 400, np.arange(n - 300, n)
    x[far], x[incomplete] = 60, np.nan
    fit = ssppy.ssp_glm_rf("y ~ x + z", {"x": x, "z": z, "y": rng.random(n) < 0.3}, n // 50, n // 50, rng=1)
    assert np.isin(far, fit.index).all()
    assert fit.nobs == n - 300


def test_the_default_draw_favours_the_few_rows_in_which_an_amount_is_not_zero():
    rng = np.random.default_rng(0)
    data = {"x": np.zeros(100_000), "z": rng.random(100_000) < 0.02, "y": rng.random(100_000) < 0.3}
    data["x"][::2500] = rng.uniform(1e-4, 2e-4, 40)
    for seed in range(4):
        assert np.count_nonzero(ssppy.ssp_glm_rf("y ~ x + z", data, 1000, 1000, rng=seed).subsample.x) > 15
