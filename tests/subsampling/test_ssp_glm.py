import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.genmod import families
from statsmodels.genmod.families import links

import ssppy
from tests.helpers import assert_covers, flights, full_glm, simulated

TERMS = "x + miles + g"
FAMILIES = [
    ("y", "binomial", families.Binomial()),
    ("count", "poisson", families.Poisson()),
    ("positive", "Gamma", families.Gamma()),
    ("normal", "gaussian", families.Gaussian()),
    *(
        (response, family, family)
        for response, family in [
            ("y", families.Binomial(links.Probit())),
            ("y", families.Binomial(links.CLogLog())),
            ("count", families.Poisson(links.Sqrt())),
            ("count", families.NegativeBinomial(alpha=0.5)),
            ("count", families.Tweedie(var_power=1.5)),
            ("positive", families.Gamma(links.Log())),
            ("positive", families.InverseGaussian(links.Log())),
        ]
    ),
]
pytestmark = pytest.mark.filterwarnings("ignore:The .* link function does not respect")


@pytest.mark.parametrize(("response", "family", "theirs"), FAMILIES)
def test_every_family_covers_the_full_fit_and_refines_to_it(response, family, theirs):
    data, formula = simulated(), f"{response} ~ {TERMS}"
    full = full_glm(formula, data, theirs)
    for criterion, method in itertools.product(["optL", "optA", "LCC", "uniform"], ["poisson", "withReplacement"]):
        fit = ssppy.ssp_glm(formula, data, 400, 1200, family, criterion, method, rng=1)
        assert_covers(fit, full.params)
        expected = 1600 if criterion == "uniform" else 1200
        assert abs(len(fit.index) - expected) <= (0 if method == "withReplacement" else 4 * expected**0.5)
    refined = fit.refine(robust=False)
    assert (abs(refined.coef - full.params) / full.bse).max() < 1e-3
    np.testing.assert_allclose(refined.bse, full.bse[refined.bse.index], rtol=1e-4)


def test_the_fit_is_statsmodels_on_the_pooled_rows():
    fit = ssppy.ssp_glm(f"y ~ {TERMS}", simulated(), 400, 1200, rng=1)
    theirs = full_glm(f"y ~ {TERMS}", fit.pooled, families.Binomial(), var_weights=fit.pooled.weight)
    np.testing.assert_allclose(fit.coef, theirs.params[fit.coef.index], rtol=1e-7)
    assert set(fit.pooled.index) == set(fit.index) | set(fit.index_plt)
    second = full_glm(f"y ~ {TERMS}", fit.subsample, families.Binomial(), var_weights=fit.subsample.weight)
    np.testing.assert_allclose(fit.coef_ssp, second.params[fit.coef.index], rtol=1e-7)


def test_quasi_families_estimate_their_dispersion_when_refined():
    data = simulated().assign(count=lambda d: 3 * d["count"])
    full = full_glm(f"count ~ {TERMS}", data, families.Poisson())
    refined = ssppy.ssp_glm(f"count ~ {TERMS}", data, 400, 1200, "quasipoisson", rng=1).refine(robust=False)
    np.testing.assert_allclose(
        refined.bse, (full.bse * np.sqrt(full.pearson_chi2 / full.df_resid))[refined.bse.index], rtol=1e-4
    )


def test_offsets_weights_and_subset_reach_the_draw_the_fit_and_predictions():
    data = simulated()
    part = data[data.g != "c c"]
    full = full_glm("count ~ x + g", part, families.Poisson(), offset=np.log(part.t), var_weights=part.miles)
    options = {"family": "poisson", "rng": 1}
    fit = ssppy.ssp_glm(
        "count ~ x + g + offset(log(t))", data, 400, 1200, weights="miles", subset="g != 'c c'", **options
    )
    assert_covers(fit, full.params)
    as_arrays = ssppy.ssp_glm(
        fit.formula, data, 400, 1200, weights=data.miles.to_numpy(), subset=data.g != "c c", **options
    )
    np.testing.assert_array_equal(fit.index, as_arrays.index)
    np.testing.assert_allclose(fit.refine().predict(part), full.fittedvalues, rtol=1e-6)
    assert len(part) == fit.N


def test_the_conditional_likelihood_takes_an_offset():
    data, formula = simulated(), "y ~ x + g + offset(-2e-4 * miles)"
    fit = ssppy.ssp_glm(formula, data, 400, 1200, criterion="LCC", likelihood="logOddsCorrection", rng=1)
    assert_covers(fit, full_glm("y ~ x + g", data, families.Binomial(), offset=-2e-4 * data.miles).params)
    assert fit.likelihood == "logOddsCorrection"


def test_optl_beats_uniform_whatever_the_units():
    data = simulated()
    optimal, uniform = (ssppy.ssp_glm(f"y ~ {TERMS}", data, 300, 1500, criterion=c, rng=1) for c in ("optL", "uniform"))
    in_metres = ssppy.ssp_glm(f"y ~ {TERMS}", data.assign(miles=data.miles * 1609 + 1e9), 300, 1500, rng=1)
    np.testing.assert_array_equal(in_metres.index, optimal.index)
    assert np.linalg.det(optimal.cov_sampling) < np.linalg.det(uniform.cov_sampling)


@given(
    st.integers(1, 3),
    st.integers(150, 4000),
    st.sampled_from([pd.DataFrame, pl.from_pandas, pa.table]),
    st.booleans(),
)
def test_the_rows_depend_on_the_seed_alone(threads, chunk_rows, library, replaced):
    data = simulated(3000).sort_values("g", ascending=False, ignore_index=True)
    data.loc[::17, "x"] = np.nan
    call = (
        "y ~ scale(x) * g + z",
        200,
        400,
        "binomial",
        "optA",
        "withReplacement" if replaced else "poisson",
    )
    expected = ssppy.ssp_glm(call[0], data, *call[1:], rng=5)
    with ssppy.settings(threads=threads, chunk_rows=chunk_rows):
        fit = ssppy.ssp_glm(call[0], library(data), *call[1:], rng=5)
    np.testing.assert_array_equal(fit.index, expected.index)
    np.testing.assert_array_equal(fit.index_plt, expected.index_plt)
    np.testing.assert_allclose(fit.coef, expected.coef, rtol=1e-7)


def test_neither_the_data_nor_global_random_state_changes():
    data, state = simulated(), np.random.get_state()[1].copy()
    ssppy.ssp_glm(f"y ~ {TERMS}", data, 200, 600).refine().predict(data)
    pd.testing.assert_frame_equal(data, simulated())
    np.testing.assert_array_equal(np.random.get_state()[1], state)


@pytest.mark.parametrize("seed", range(5))
def test_control_mixes_in_uniform_sampling_and_caps_scores(seed):
    def weights(**control):
        fit = ssppy.ssp_glm("y ~ x + miles", simulated(), 400, 1000, control=control, rng=seed)
        return fit.subsample.weight

    np.testing.assert_allclose(weights(alpha=1), 20)
    # Half the draw is uniform, so no weight is above 40, apart from the pilot's error in the mean score.
    assert weights(alpha=0.5).max() < 1.25 * 40
    assert weights(alpha=0).min() < weights(alpha=0.5).min() < 20
    # b = 0.2 caps the highest quarter of the scores, and those rows share the least weight.
    capped, free = weights(b=0.2), weights()
    assert np.isclose(capped, capped.min()).mean() > 0.1 and np.isclose(free, free.min()).mean() < 0.01


@pytest.mark.parametrize("seed", range(5))
def test_flights_fits_with_a_carrier_of_29_rows(seed):
    fit = ssppy.ssp_glm("late ~ carrier + origin + hour + distance", flights(), 1000, 5000, rng=seed)
    assert np.isfinite(fit.bse).all()
    assert (fit.subsample.carrier == "OO").sum() == 29
    assert fit.subsample.carrier.value_counts().drop("OO").min() >= 12


def test_a_level_with_no_events_is_not_estimable_and_the_rest_are_right():
    tiny = ssppy.ssp_glm("y ~ x", {"x": [0, 0, 1, 1], "y": [2, 3, 0, 0]}, 10, 10, "poisson")
    assert tiny.not_estimable == ["x"]
    np.testing.assert_allclose(tiny.coef, [np.log(2.5), np.nan])

    data = simulated().assign(y=lambda d: d.y * (d.g != "b"))
    full = full_glm(f"y ~ {TERMS}", data[data.g != "b"], families.Binomial())
    fit = ssppy.ssp_glm(f"y ~ {TERMS}", data, 400, 1200, rng=1)
    for each in (fit, fit.refine(steps=1), fit.refine(robust=False)):
        assert each.not_estimable == ["g[T.b]"]
        assert "g[T.b]." in str(each)
    np.testing.assert_allclose(each.coef.dropna(), full.params[each.coef.dropna().index], rtol=1e-6)
    np.testing.assert_allclose(each.bse.dropna(), full.bse[each.coef.dropna().index], rtol=1e-4)
    assert fit.predict(data[data.g == "b"]).max() < 1e-6


def test_a_baseline_with_no_events_takes_the_intercept_and_contrasts_with_it():
    fit = ssppy.ssp_glm(f"y ~ {TERMS}", simulated().assign(y=lambda d: d.y * (d.g != "a")), 400, 1200, rng=1)
    assert fit.not_estimable == ["Intercept", "g[T.b]", "g[T.c c]"]


@pytest.mark.filterwarnings("error")
def test_a_pilot_that_extrapolates_wildly_does_no_harm():
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 2.5, 100_000)
    data = pd.DataFrame({"x": x, "y": rng.poisson(np.exp(np.minimum(0.05 * x, 5)))})
    full = full_glm("y ~ x", data, families.Poisson())
    for seed in range(6):
        fit = ssppy.ssp_glm("y ~ x", data, 500, 2000, "poisson", rng=seed)
        assert_covers(fit, full.params)


def test_perfect_separation_is_an_error():
    with pytest.raises(ssppy.FitError, match="separate the response perfectly"):
        ssppy.ssp_glm("I(x > 0) ~ x", simulated(), 400, 1200, rng=1)


def test_the_later_of_collinear_columns_is_aliased():
    data = simulated().assign(sum=lambda d: d.x + 0.1 * d.miles, constant=0.1)
    fit = ssppy.ssp_glm("y ~ x + constant + miles + sum + t", data, 400, 1200, criterion="optA", rng=1)
    assert fit.aliased == fit.refine().aliased == ["constant", "sum"]
    full = full_glm("y ~ x + miles + t", data, families.Binomial())
    np.testing.assert_allclose(fit.refine().coef.dropna(), full.params, rtol=1e-6)


def test_refine_recovers_a_column_that_the_subsample_never_saw():
    data = simulated().assign(spike=0.0)
    data.loc[[5, 6], "spike"] = 2.0, 3.0
    fit = ssppy.ssp_glm("normal ~ x + spike", data, 100, 200, "gaussian", "uniform", rng=1)
    full = full_glm("normal ~ x + spike", data, families.Gaussian())
    assert fit.aliased == ([] if {5, 6} & set(fit.pooled.index) else ["spike"])
    np.testing.assert_allclose(fit.refine().coef, full.params, rtol=1e-8)


def test_index_points_into_the_data_as_passed():
    data = simulated().set_axis(np.arange(20_000)[::-1] // 2)
    data.iloc[::3, 0] = np.nan
    fit = ssppy.ssp_glm("y ~ x", data, 200, 600, subset="miles > 900", rng=1)
    pd.testing.assert_frame_equal(fit.subsample.drop(columns="weight"), data.iloc[fit.index])
    assert fit.subsample.x.notna().all()
    assert (fit.subsample.miles > 900).all()


@pytest.mark.parametrize("method", ["poisson", "withReplacement"])
def test_asking_for_every_row_gives_the_full_fit(method):
    data = simulated(2000)
    fit = ssppy.ssp_glm(f"y ~ {TERMS}", data, 200, 2000, sampling_method=method)
    full = full_glm(f"y ~ {TERMS}", data, families.Binomial())
    np.testing.assert_array_equal(fit.index, np.arange(2000))
    np.testing.assert_allclose(fit.coef, full.params[fit.coef.index], rtol=1e-7)
    np.testing.assert_array_equal(fit.cov_sampling, 0)


def test_weights_get_the_sandwich_for_sampling_weights():
    fit = ssppy.ssp_glm("y ~ 1", {"y": [1, 1, 0, 0]}, 4, 4, weights=np.array([1, 1, 10, 10]))
    leverages = np.array([1, 1, 10, 10]) / 22
    # Each row's term is 1/4, so the standard error is 1 before the correction for leverage.
    assert fit.bse.iloc[0] == pytest.approx(np.sqrt(np.sum(0.25 / (1 - leverages))))
    assert fit.refine(robust=True).bse.iloc[0] == pytest.approx(1.0)


@pytest.mark.parametrize("response", ["text", "factor", "logical", "nullable", "factor(y + 1)", "y == 1"])
def test_a_binary_response_in_any_spelling(response):
    data = simulated(4000)
    data["text"] = np.where(data.y, "yes", "no")
    data["factor"] = pd.Categorical(np.where(data.y, "bad", "good"), ["unused", "good", "bad"])
    data["logical"], data["nullable"] = data.y == 1, data.y.astype("boolean")
    fit, expected = (ssppy.ssp_glm(f"{left} ~ x", data, 200, 600, rng=1) for left in (response, "y"))
    np.testing.assert_allclose(fit.coef, expected.coef, rtol=1e-9)


def test_counts_of_successes_and_proportions():
    data = simulated().assign(s=lambda d: d["count"], f=lambda d: d.y + d.rare)
    used = data[data.s + data.f > 0]
    full = sm.GLM(used[["s", "f"]], sm.add_constant(used.x), families.Binomial()).fit()
    for fit in (
        ssppy.ssp_glm("cbind(s, f) ~ x", data, 400, 1200, rng=1),
        ssppy.ssp_glm("s / (s + f) ~ x", data, 400, 1200, weights="s + f", rng=1),
    ):
        assert_covers(fit, full.params.set_axis(["Intercept", "x"]))
        np.testing.assert_allclose(fit.refine(robust=False).bse, full.bse, rtol=1e-5)


def test_one_step_comes_closer_and_says_what_error_remains():
    data = simulated(100_000)
    full = full_glm(f"y ~ {TERMS}", data, families.Binomial())
    fit = ssppy.ssp_glm(f"y ~ {TERMS}", data, 400, 1200, rng=1)
    one, three = fit.refine(steps=1), fit.refine(steps=3)
    errors = [(abs(each.coef - full.params) / full.bse).max() for each in (fit, one, three)]
    assert errors[0] > 3 * errors[1] > 9 * errors[2]
    assert_covers(one, full.params)
    assert (one.bse > three.bse).all()
    np.testing.assert_allclose(three.bse, full.bse[three.bse.index], rtol=0.15)


def with_value(column, value, row=7):
    data = simulated(500).astype({column: float})
    data.loc[row, column] = value
    return data


@pytest.mark.parametrize(
    ("formula", "data", "options", "message"),
    [
        ("y ~ x", with_value("x", np.inf), {}, "x is inf in row 7"),
        ("y ~ log(t)", with_value("t", 0), {}, r"log\(t\) is -inf in row 7"),
        ("y ~ scale(t)", with_value("t", np.inf), {}, r"scale\(t\).*infinite in row 7"),
        ("y ~ x", with_value("y", 2), {}, "y is 2 in row 7.*between 0 and 1"),
        ("count ~ x", with_value("count", -1), {"family": "poisson"}, "count is -1 in row 7"),
        ("positive ~ x", with_value("positive", 0), {"family": "Gamma"}, "positive is 0 in row 7"),
        ("y ~ x", with_value("t", -1), {"weights": "t"}, "weight is -1 in row 7"),
        ("y ~ x", simulated(500).assign(x=np.nan), {}, "No rows are left.*500 lack x"),
        ("y ~ x", simulated(500), {"subset": "x > 99"}, "No rows are left.*subset"),
        ("y ~ x + g", simulated(500)[:0], {}, "no rows"),
        ("y ~ x", simulated(500).assign(y=0), {}, "y is 0 in every row"),
        ("y ~ x + g", simulated(500).assign(g="a"), {}, "'g' has the one level 'a'"),
        ("g ~ x", simulated(500), {"family": "poisson"}, "response g.*needs numbers"),
        ("y ~ mile", simulated(500), {}, "'mile' is not a column.*'miles'"),
        ("y ~ x", simulated(500), {"subset": [True, False]}, r"subset.*shape \(2,\).*500 rows"),
        ("y ~ x", simulated(500), {"subset": np.arange(500)}, "subset must be a boolean mask"),
        ("y ~ x", simulated(500), {"weights": simulated(500).t[::-1]}, "another index"),
        ("y ~ x", simulated(500), {"criterion": "optl"}, "criterion must be one of.*Did you mean 'optL'"),
        ("y ~ x", simulated(500), {"family": "gamma"}, "Did you mean 'Gamma'"),
        ("y ~ x", simulated(500), {"control": {"alfa": 0.1}}, "control.*'alfa'.*Did you mean 'alpha'"),
        (
            "y ~ x",
            simulated(500),
            {"control": {"alpha": 2}},
            r"control\['alpha'\] must be a number in \[0, 1\]",
        ),
        ("y ~ g", simulated(500), {"contrasts": {"g": "contr.summ"}}, "Did you mean 'contr.sum'"),
        ("y ~ x", simulated(500), {"rng": "a"}, "rng must be"),
        ("y ~ x", simulated(500), {"rng": 1, "replay": 1}, "rng or replay"),
        (
            "count ~ x",
            simulated(500),
            {"family": "poisson", "likelihood": "logOddsCorrection"},
            "binary response",
        ),
        ("y ~ x", [1, 2], {}, "data must be"),
    ],
)
def test_bad_input_is_refused_by_name(formula, data, options, message):
    with pytest.raises(ssppy.SsppyError, match=message):
        ssppy.ssp_glm(formula, data, 50, 100, **options)


def test_r_spellings_get_the_right_one_suggested():
    with pytest.raises(TypeError, match=r"no argument 'n\.plt'. Did you mean 'n_plt'"):
        ssppy.ssp_glm("y ~ x", simulated(500), **{"n.plt": 50, "n.ssp": 100})
    with pytest.raises(AttributeError, match="Did you mean 'coef_plt'"):
        getattr(ssppy.ssp_glm("y ~ x", simulated(500), 50, 100), "coef.plt")


@pytest.mark.parametrize("residual", [0.0, 1.0])
def test_a_far_row_does_not_set_the_standard_error_by_its_own_residual(residual):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": np.r_[1000, rng.normal(size=20_000)], "y": np.r_[residual, rng.normal(size=20_000)]})
    fits = ssppy.ssp_glm("y ~ x", data, 1000, 10_000, "gaussian", rng=1), ssppy.ssp_lm("y ~ x", data, 1000, rng=1)
    for fit in (*fits, fits[0].refine(steps=1)):
        assert fit.bse["x"] == pytest.approx(1 / np.linalg.norm(data.x), rel=0.15)


def test_a_level_of_one_row_has_the_pooled_standard_error():
    y = np.r_[0, np.tile([-1.0, 1], 5000)]
    fit = ssppy.ssp_lm("y ~ g - 1", {"y": y, "g": ["one"] + ["rest"] * 10_000}, 500, rng=1)
    assert fit.bse.iloc[0] == pytest.approx(1, rel=0.05)


def test_a_far_row_with_a_large_residual_widens_the_interval():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": np.r_[200, rng.normal(size=20_000)], "y": np.r_[50, rng.normal(size=20_000)]})
    fit = ssppy.ssp_glm("y ~ x", data, 1000, 10_000, "gaussian", rng=1)
    assert fit.bse["x"] == pytest.approx(50 * 200 / np.sum(data.x**2), rel=0.1)  # as if its variance were 50²
