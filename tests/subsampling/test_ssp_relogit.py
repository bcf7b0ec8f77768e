import json

import numpy as np
import pandas as pd
import pytest
from scipy import special
from statsmodels.genmod.families import Binomial

import ssppy
from tests.helpers import REFERENCE, assert_covers, flights, full_glm, simulated


@pytest.mark.parametrize("likelihood", ["auto", "logOddsCorrection", "weighted"])
@pytest.mark.parametrize("criterion", ["optL", "optA", "LCC", "uniform"])
@pytest.mark.parametrize("formula", ["rare ~ x + miles + g", "rare ~ x + miles + g - 1"])
def test_keeps_every_event_and_covers_the_full_fit(formula, criterion, likelihood):
    data = simulated()
    fit = ssppy.ssp_relogit(formula, data, 1000, 1500, criterion, likelihood, rng=1)
    assert_covers(fit, full_glm(formula, data, Binomial()).params)
    assert fit.N1 == fit.y_count_ssp == fit.subsample.rare.sum() == data.rare.sum() < 500
    assert fit.subsample_size_expect == fit.N1 + 1500
    assert abs(len(fit.index) - fit.subsample_size_expect) < 4 * 1500**0.5


def test_the_conditional_fit_is_the_more_precise_where_the_model_is_true():
    data = simulated().assign(rare=lambda d: np.random.default_rng(0).random(len(d)) < special.expit(2 * d.x - 6))
    fits = [
        ssppy.ssp_relogit("rare ~ x", data, 200, 600, "uniform", name, rng=1)
        for name in ("logOddsCorrection", "weighted")
    ]
    assert (fits[0].bse < fits[1].bse).all()


def test_without_an_intercept_or_any_stand_in_for_one():
    data = simulated()
    fit = ssppy.ssp_relogit("rare ~ x + t - 1", data, 400, 1500, rng=1)
    assert_covers(fit, full_glm("rare ~ x + t - 1", data, Binomial()).params)


def test_events_that_are_not_rare():
    fit = ssppy.ssp_relogit("y ~ x + miles", simulated(), 400, 1500, rng=1)
    assert_covers(fit, full_glm("y ~ x + miles", simulated(), Binomial()).params)


def test_auto_falls_back_to_the_weighted_fit_when_the_model_is_wrong():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200_000)
    data = pd.DataFrame({"x": x, "y": (rng.random(x.size) < special.expit(-6 + x**2 - 0.5 * x)) * 1})
    fit = ssppy.ssp_relogit("y ~ x", data, 500, 2000, rng=1)
    assert fit.likelihood == "weighted"
    assert "Hausman test rejected" in str(fit)
    assert_covers(fit, full_glm("y ~ x", data, Binomial()).params)


def test_flights_marks_the_carriers_that_were_never_that_late():
    data = flights().dropna(subset="arr_delay")
    fit = ssppy.ssp_relogit("arr_delay > 240 ~ carrier + origin + hour + distance", data, 1000, 5000, rng=1)
    never = data.groupby("carrier").arr_delay.max().loc[lambda most: most <= 240].index
    assert fit.not_estimable == [f"carrier[T.{carrier}]" for carrier in never] != []


def test_replay_gives_the_table_of_rs_vignette():
    recorded, stream = json.loads((REFERENCE / "relogit_vignette.json").read_text()), ssppy.RStream(2)
    x = stream.rnorm(120_000).reshape(6, -1).T @ np.transpose(recorded["factor"])
    data = pd.DataFrame(x).add_prefix("V").assign(Y=stream.rbinom(20_000, 1, special.expit(-6 - 0.5 * x.sum(1))))
    fit = ssppy.ssp_relogit("Y ~ .", data, 200, 600, "optA", "logOddsCorrection", replay=stream)
    assert (fit.N1, len(fit.index)) == (266, 886)
    for name in ("index", "index_plt"):
        np.testing.assert_array_equal(getattr(fit, name) + 1, recorded[name])
    for name, ours in {
        "coef_plt": fit.coef_plt,
        "coef_ssp": fit.coef_ssp,
        "coef": fit.coef,
        "se": fit.bse,
    }.items():
        np.testing.assert_allclose(ours, recorded[name], rtol=1e-9)
    assert "replay" in str(fit)
    assert "-5.7329      0.1410" in str(fit)
    np.testing.assert_allclose(
        fit.refine().coef, full_glm("Y ~ V0 + V1 + V2 + V3 + V4 + V5", data, Binomial()).params, rtol=1e-6
    )


@pytest.mark.parametrize("event_weight", [1, 0.1])
def test_the_errors_do_not_collapse_when_the_data_lacks_heavy_events(event_weight):
    """One row in 100 weighs 30, so about two heavy events are expected, and they are most of the variance."""
    rng, n = np.random.default_rng(0), 20_000
    y, heavy = np.arange(n) < 200, np.arange(n) >= n - 200
    w = np.where(heavy, 30.0, 1.0) * np.where(y, event_weight, 1)
    fit = ssppy.ssp_relogit("y ~ x", {"x": rng.normal(size=n), "y": y, "w": w}, 500, 2000, weights="w", rng=1)
    # The relative variance of the events' total weight is mean(w²) / mean(w)² / 200.
    seen, expected = 1 / 200, np.mean(w[~y] ** 2) / np.mean(w[~y]) ** 2 / 200
    assert fit.bse["Intercept"] ** 2 == pytest.approx((seen + expected) / 2, rel=0.15)
