import itertools
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import stats

import ssppy
from ssppy import ssp_lm
from tests.helpers import flights, model_matrix

CRITERIA = ["D", "mahalanobis", "simplified", "iboss", "leverage", "uniform"]
N = 20_000


def simulated(kind="normal", n=N):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 3)) + rng.normal(size=(n, 1))
    x = {"normal": x, "t3": x / np.sqrt(rng.chisquare(3, (n, 1))), "skewed": np.exp(x), "tied": x.round()}[kind]
    levels = np.append(["rare"] * 2, rng.choice(list("pqr"), n - 2))
    return pd.DataFrame(x, columns=list("abc")).assign(y=1 + x.sum(axis=1) + rng.normal(size=n), g=levels)


def log_det(x, rows):
    return np.linalg.slogdet(x.loc[list(rows)].T @ x.loc[list(rows)])[1]


@pytest.mark.parametrize(
    ("formula", "kind"),
    [
        *(("~ a + b + c", kind) for kind in ("normal", "t3", "skewed", "tied")),
        ("~ a", "normal"),
        ("~ a + I(a^2) + g", "normal"),
        ("~ dep_delay + distance + hour + origin", "flights"),
    ],
)
def test_d_is_certified_and_never_beaten(formula, kind):
    data = flights()[::8].reset_index() if kind == "flights" else simulated(kind)
    x, best = model_matrix(formula, data), ssp_lm(formula, data, 300)
    assert best.efficiency_bound >= 0.995 and len(set(best.index)) == 300
    for criterion in CRITERIA[1:]:
        assert log_det(x, best.index) >= log_det(x, ssp_lm(formula, data, 300, criterion, rng=1).index) - 1e-9


@settings(max_examples=15)
@given(st.integers(0, 10_000), st.integers(3, 6), st.booleans())
def test_the_bound_holds_against_every_subset(seed, size, tied):
    x = np.random.default_rng(seed).standard_t(3, (11, 2))
    x = np.column_stack([np.ones(11), x.round() if tied else x])
    picked = ssp_lm("~ V2 + V3", x, size)
    subsets = x[np.array(list(itertools.combinations(range(11), size)))]
    best = np.linalg.det(subsets.transpose(0, 2, 1) @ subsets).max()
    efficiency = (np.linalg.det(x[picked.index].T @ x[picked.index]) / best) ** (1 / 3)
    assert 0 < picked.efficiency_bound <= efficiency + 1e-9


def test_d_on_many_rows_approaches_the_distributions_design():
    x = stats.norm.ppf((np.arange(N) + 0.5) / N)
    picked = ssp_lm("~ x + I(x^2)", {"x": x}, int(0.3 * N))
    assert ssppy.d_optimal_design(stats.norm(), 0.3).accept(x[picked.index]).mean() > 0.99


def test_d_finds_a_column_that_is_zero_in_all_rows_but_one():
    data = simulated(n=60_000).assign(spike=0.0, twice=lambda d: 2 * d.a)
    data.loc[31_234, "spike"] = 2.5
    fit = ssp_lm("y ~ a + twice + spike", data, 50, rng=1)
    assert 31_234 in fit.index and fit.aliased == ["twice"]


@pytest.mark.parametrize("criterion", ["mahalanobis", "simplified"])
def test_the_distance_rules(criterion):
    data = simulated().assign(b=lambda d: 1e9 + 1e3 * d.b, one=0.1)
    x = (data[list("abc")] - data[list("abc")].mean()).to_numpy()
    cov = np.cov(x.T) if criterion == "mahalanobis" else np.diag(x.var(axis=0))
    farthest = np.argsort(-np.sum(x @ np.linalg.inv(cov) * x, axis=1))[:200]
    with ssppy.settings(chunk_rows=3000):
        assert ssp_lm("~ a + b + one + c", data, 200, criterion).index.tolist() == sorted(farthest)


@pytest.mark.parametrize(("kind", "size"), [("normal", 200), ("tied", 600), ("t3", 9000)])
def test_iboss_takes_each_columns_remaining_extremes(kind, size):
    left = data = simulated(kind).assign(d=lambda d: d.a, e=lambda d: d.a, f=lambda d: d.a)
    for name, sign in itertools.product("abcdef", (1, -1)):
        left = left.drop((sign * left[name]).sort_values(kind="stable").index[: size // 12])
    with ssppy.settings(chunk_rows=3000):
        picked = ssp_lm("~ a + b + c + d + e + f", data, size, "iboss")
    assert picked.index.tolist() == data.index.difference(left.index).tolist()


@pytest.mark.parametrize(("formula", "degree"), [("~ a", 1), ("~ a + I(a^2)", 2), ("~ poly(a, 4)", 4)])
def test_iboss_quantile_takes_evenly_spaced_ranks(formula, degree):
    data = simulated("skewed", 60_000)
    with ssppy.settings(chunk_rows=7000):
        picked = ssp_lm(formula, data, 600, "iboss-quantile")
    each = 600 // (degree + 1)
    starts = np.linspace(0, len(data) - each, degree + 1).astype(int)
    assert sorted(data.a.rank()[picked.index] - 1) == (starts[:, None] + np.arange(each)).ravel().tolist()


def test_iboss_quantile_fills_its_size_when_most_values_tie():
    x = np.append(np.arange(-30, 0), np.zeros(1000))
    assert len(ssp_lm("~ x + I(x^2)", {"x": x}, 90, "iboss-quantile").index) == 90


@pytest.mark.parametrize("criterion", [*CRITERIA, "iboss-quantile"])
def test_chunks_threads_and_sources_change_nothing(criterion, tmp_path):
    data = simulated("tied", 12_000).sort_values("g", ignore_index=True)
    data.loc[::50, "a"] = np.nan
    data.to_parquet(tmp_path / "rows.parquet")
    formula = "y ~ a + I(a^2) + g" + " + b" * (criterion != "iboss-quantile")
    expected = ssp_lm(formula, data, 120, criterion, subset="c < 3", rng=1)
    assert set(expected.subsample.g) == set(data.g) and not expected.aliased
    assert expected.subsample.a.notna().all() and expected.subsample.c.max() < 3
    pd.testing.assert_frame_equal(expected.subsample.drop(columns="weight"), data.iloc[expected.index])
    for other in (pl.from_pandas(data), tmp_path / "rows.parquet", dd.from_pandas(data, npartitions=3)):
        with ssppy.settings(chunk_rows=1700, threads=2):
            fit = ssp_lm(formula, other, 120, criterion, subset="c < 3", rng=1)
        np.testing.assert_array_equal(fit.index, expected.index)
        np.testing.assert_allclose([fit.coef, fit.bse], [expected.coef, expected.bse], rtol=1e-6)


@pytest.mark.parametrize("criterion", ["leverage", "uniform"])
def test_a_random_criterion_has_the_exact_size_and_weights_that_stand_for_all_rows(criterion):
    picked = ssp_lm("~ a + b", simulated("t3"), 2000, criterion, rng=1)
    assert len(picked.index) == 2000 and picked.subsample.weight.sum() == pytest.approx(N, rel=0.12)


def test_the_unweighted_fit_is_least_squares_on_the_picked_rows():
    data = simulated()
    fit = ssp_lm("y ~ a + b + c", data, 1000, likelihood="unweighted", rng=1)
    ols = smf.ols("y ~ a + b + c", fit.subsample).fit()
    np.testing.assert_allclose([fit.coef, fit.coef_ssp], [ols.params] * 2, rtol=1e-9)
    assert fit.df_resid == ols.df_resid and fit.sigma == pytest.approx(1, rel=0.03)
    np.testing.assert_allclose(fit.bse, ols.HC2_se, rtol=0.01)
    margin = stats.t.isf(0.025, ols.df_resid) * np.hypot(fit.sigma, ols.get_prediction(data[:5]).se_mean)
    predicted = fit.predict(data[:5], interval="prediction")
    np.testing.assert_allclose(predicted["upper"] - predicted["mean"], margin, atol=0.01)
    np.testing.assert_array_equal(fit.index, ssp_lm("~ a + b + c", data, 1000, rng=2).index)


def test_a_wrong_model_is_rejected_and_the_answer_is_the_full_datas():
    data = simulated().assign(y=lambda d: d.y + 0.2 * d.a**3)
    fit, full = ssp_lm("y ~ a + b", data, 300, likelihood="auto", rng=1), smf.ols("y ~ a + b", data).fit().params
    se = np.sqrt(np.diag(fit.cov_sampling))
    assert fit.likelihood == "weighted" and "rejected the model" in str(fit)
    assert np.all(abs(fit.coef - full) < 4 * se) and np.any(abs(fit.coef_ssp - full) > 20 * se)


def test_rows_that_cannot_estimate_a_column_are_not_fitted_alone():
    data = simulated().assign(z=lambda d: (d.a > 2.5) * 1.0)
    fit = ssp_lm("y ~ z", data, 100, "mahalanobis", likelihood="auto", rng=1)
    assert fit.likelihood == "weighted" and "cannot estimate z" in str(fit) and fit.coef.notna().all()
    with pytest.raises(ssppy.FitError, match="cannot estimate z"):
        ssp_lm("y ~ z", data, 100, "mahalanobis", likelihood="unweighted")


@pytest.mark.parametrize("criterion", ["D", "leverage"])
def test_refine_and_a_size_past_n_give_the_full_fit(criterion):
    data, formula = simulated(n=4000), "y ~ a + b + offset(c)"
    full = smf.ols("I(y - c) ~ a + b", data).fit()
    refined = pickle.loads(pickle.dumps(ssp_lm(formula, data, 100, criterion, rng=1))).refine(data=data, robust=False)
    np.testing.assert_allclose([refined.coef, refined.bse], [full.params, full.bse], rtol=1e-6)
    assert refined.sigma**2 == pytest.approx(full.scale) and refined.df_resid == full.df_resid
    np.testing.assert_allclose(ssp_lm(formula, data, 5000, criterion).coef, full.params)


@pytest.mark.parametrize(
    ("criterion", "likelihood"),
    [("D", "unweighted"), ("iboss", "unweighted"), ("D", "weighted"), ("uniform", "auto")],
)
def test_size_for(criterion, likelihood):
    data = simulated(n=100_000)
    fit = ssp_lm("y ~ a + b + c", data, 600, criterion, likelihood=likelihood, rng=1)
    target = 0.6 * fit.bse["a"]
    larger = ssp_lm("y ~ a + b + c", data, fit.size_for({"a": target}), criterion, likelihood=likelihood, rng=2)
    assert larger.bse["a"] == pytest.approx(target, rel=0.15)
    with pytest.raises(ssppy.SsppyError, match="Even the full data"):
        fit.size_for(1e-4)


def test_results_show_plot_and_pickle_without_the_data():
    data = simulated(n=200_000)
    for result in (ssp_lm("~ a + b", data, 50), ssp_lm("y ~ a + b", data, 50, rng=1)):
        assert "D-efficiency" in result._repr_html_() and result.plot().axes
        assert len(saved := pickle.dumps(result)) < 500_000 and str(pickle.loads(saved)) == str(result)
    pyplot.close("all")


@pytest.mark.parametrize(
    ("formula", "size", "criterion", "message"),
    [
        ("y ~ a + b", 3, "D", "n_ssp must be at least 4"),
        ("y ~ a + b + c", 5, "iboss", "at least 6"),
        ("y ~ a + b", 50, "iboss-quantile", "one covariate"),
        ("y ~ g", 50, "simplified", "needs a numeric term"),
        ("y ~ a", 50, "IBOSS", "Did you mean 'iboss'"),
        ("g ~ a", 50, "D", "response g"),
    ],
)
def test_refusals(formula, size, criterion, message):
    with pytest.raises(ssppy.SsppyError, match=message):
        ssp_lm(formula, simulated(n=500), size, criterion)


def test_the_default_fit_covers_the_full_fit_under_mild_curvature():
    data, covered = simulated(n=10_000).assign(y=lambda d: d.y + 0.03 * d.a**2), []
    full = smf.ols("y ~ a + b + c", data).fit().params["Intercept"]
    for seed in range(30):
        fit = ssp_lm("y ~ a + b + c", data, 300, "mahalanobis", rng=seed)
        covered.append(abs(fit.coef["Intercept"] - full) < 1.96 * np.sqrt(fit.cov_sampling.iloc[0, 0]))
    assert fit.likelihood == "weighted" and np.mean(covered) >= 0.8


@pytest.mark.parametrize("likelihood", ["weighted", "unweighted", "auto"])
def test_sigma_stands_for_all_rows_when_the_extreme_ones_are_quiet(likelihood):
    data = simulated().assign(y=lambda d: (d.y - 1 - d.a - d.b - d.c) / np.sqrt(0.3 + d.a**2 + d.b**2))
    fit = ssp_lm("y ~ a + b", data, 500, likelihood=likelihood, rng=1)
    assert fit.sigma**2 == pytest.approx(smf.ols("y ~ a + b", data).fit().scale, rel=0.15)


@pytest.mark.parametrize(
    "formula", ["~ g", "~ a + g + I(2 * a) + b", "~ g + a - 1", "~ a + C(g, contr.sum) + I(b > 0)"]
)
def test_d_with_a_large_factor_is_as_good_as_without_eliminating_it(formula, monkeypatch):
    data = simulated("t3", 6000).assign(g=pd.Categorical(np.random.default_rng(1).zipf(1.3, 6000) % 60))
    x, picked = model_matrix(formula.replace(" + I(2 * a)", ""), data), ssp_lm(formula, data, 400)
    monkeypatch.setattr("ssppy.designs.relaxation._LEAST_LEVELS", 1000)
    plain = ssp_lm(formula, data, 400)
    assert abs(log_det(x, picked.index) - log_det(x, plain.index)) < 1e-3 * x.shape[1]
    assert picked.efficiency_bound > 0.99
