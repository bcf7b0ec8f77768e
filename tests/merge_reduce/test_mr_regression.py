"""Approach "3" for linear models: it is lm's fit, however the rows arrive."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

import ssppy
from ssppy import mr_regression
from tests.helpers import model_matrix
from tests.linear_data import assert_same_fit, linear_frame

DATA = linear_frame()
# NIST's certified estimates and standard errors.
LONGLEY = [
    (-3482258.63459582, 890420.383607373),
    (15.0618722713733, 84.9149257747669),
    (-0.358191792925910e-01, 0.334910077722432e-01),
    (-2.02022980381683, 0.488399681651699),
    (-1.03322686717359, 0.214274163161675),
    (-0.511041056535807e-01, 0.226073200069370),
    (1829.15146461355, 455.478499142212),
]


@pytest.mark.parametrize("chunk_rows", [None, 1, 3, 10])
def test_longley_to_eleven_digits(chunk_rows):
    with ssppy.settings(chunk_rows=chunk_rows):
        fit = mr_regression("TOTEMP ~ .", sm.datasets.longley.load_pandas().data)
    np.testing.assert_allclose(np.column_stack([fit.coef, fit.bse]), LONGLEY, rtol=1e-11)
    assert fit.sigma == pytest.approx(304.854073561965, rel=1e-11)
    assert fit.rsquared == pytest.approx(0.995479004577296, rel=1e-12)


@pytest.mark.parametrize(
    "formula",
    ["y ~ 1", "y ~ x + z", "y ~ x - 1", "y ~ g + x", "y ~ 0 + g + x", "y ~ g * h + g:x + np.log(z)"],
)
@pytest.mark.parametrize("weights", [None, "w"])
def test_matches_statsmodels(formula, weights):
    with ssppy.settings(chunk_rows=700):
        ours = mr_regression(formula, DATA, weights=weights)
    x = model_matrix(formula, DATA)
    theirs = sm.WLS(DATA.y, x, DATA.w if weights else 1.0, hasconst="Intercept" in x).fit()
    assert_same_fit(ours, theirs)
    np.testing.assert_allclose(ours.conf_int(), theirs.conf_int(), atol=1e-10)
    np.testing.assert_allclose(ours.pvalues, theirs.pvalues, rtol=1e-6)
    expected = [theirs.scale**0.5, theirs.rsquared, theirs.rsquared_adj, theirs.df_resid]
    np.testing.assert_allclose([ours.sigma, ours.rsquared, ours.rsquared_adj, ours.df_resid], expected, atol=1e-10)
    np.testing.assert_allclose(ours.xtx, theirs.model.wexog.T @ theirs.model.wexog, atol=1e-7)


@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "HC2", "HC3"])
@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + g"])
def test_robust_covariances(formula, cov_type):
    ours = mr_regression(formula, DATA[:200], weights="w", cov_type=cov_type)
    assert_same_fit(ours, smf.wls(formula, DATA[:200], weights=DATA.w[:200]).fit(cov_type=cov_type))


def test_offset_and_prediction_intervals():
    ours, theirs = mr_regression("y ~ x + offset(z)", DATA), smf.ols("I(y - z) ~ x", DATA).fit()
    assert_same_fit(ours, theirs)
    expected = theirs.get_prediction(DATA[:5]).summary_frame()[["mean", "obs_ci_lower", "obs_ci_upper"]]
    np.testing.assert_allclose(ours.predict(DATA[:5], interval="prediction"), expected.add(DATA.z[:5], axis=0))


@pytest.mark.parametrize("formula", ["y ~ t", "y ~ t + g", "y ~ t * g", "y ~ t + I(t^2)"])
@pytest.mark.parametrize(("origin", "span"), [(2000, 21), (1.7e9, 3e7)], ids=["years", "timestamps"])
def test_far_origins_cost_no_digits(formula, origin, span):
    near = DATA.assign(t=np.arange(len(DATA)) * span // len(DATA))
    with ssppy.settings(chunk_rows=500):
        far = mr_regression(formula, near.assign(t=near.t + origin, y=near.y + 1e8))
    x = model_matrix(formula, near.assign(t=near.t / span))
    theirs = sm.OLS(near.y + 1e8 - 1e8, x).fit()
    assert far.sigma == pytest.approx(theirs.scale**0.5, rel=1e-10)
    last = x.columns[-1]
    assert far.tvalues[last] == pytest.approx(theirs.tvalues[last], rel=1e-7)


def test_groups_that_explain_nearly_everything():
    lifted = DATA.assign(y=DATA.y + 1e7 * (DATA.g == "c"))
    assert mr_regression("y ~ x + g", lifted).sigma == pytest.approx(mr_regression("y ~ x + g", DATA).sigma, 1e-8)


@pytest.mark.parametrize(
    ("formula", "aliased"),
    [
        ("y ~ x + z + I(x + z) + w", ["I(x + z)"]),
        ("y ~ constant + x", ["constant"]),
        ("y ~ g + by_group + x", ["by_group"]),
    ],
)
def test_the_later_of_collinear_columns_is_aliased(formula, aliased):
    data = DATA.assign(constant=0.1, by_group=DATA.g.map({"a": 0.1, "b": 7.3, "c": 2.0, "d": 0.0}))
    ours = mr_regression(formula, data)
    assert ours.aliased == aliased
    theirs = sm.OLS(data.y, model_matrix(formula, data).drop(columns=aliased)).fit()
    np.testing.assert_allclose(ours.bse.dropna(), theirs.bse)


def test_transforms_learn_from_all_rows():
    ordered = DATA.sort_values("x")
    with ssppy.settings(chunk_rows=100):
        fit = mr_regression("y ~ I(x / sd(x))", ordered)
    assert fit.coef.iloc[1] == pytest.approx(smf.ols("y ~ x", DATA).fit().params["x"] * DATA.x.std())


def test_every_usable_row_counts():
    data = DATA[:1001].assign(unused=np.nan, x=DATA.x.mask(DATA.index < 300))
    fit = mr_regression("y ~ x", data, 100, subset="z > 1.5")
    assert_same_fit(fit, smf.ols("y ~ x", data[data.z > 1.5]).fit())
    assert fit.number_obs == fit.nobs == ((data.z > 1.5) & data.x.notna()).sum()
    assert "left out for missing values, in x" in str(fit)


@pytest.mark.parametrize("door", [pl.from_pandas, pa.Table.from_pandas, "parquet", "csv"])
def test_every_source_gives_the_same_fit(door, tmp_path):
    if isinstance(door, str):
        getattr(DATA, f"to_{door}")(data := tmp_path / f"rows.{door}", index=False)
    else:
        data = door(DATA)
    for approach in "13":
        with ssppy.settings(chunk_rows=777):
            fit = mr_regression("y ~ x + g", data, 400, approach, rng=1)
        assert_same_fit(fit, mr_regression("y ~ x + g", DATA, 400, approach, rng=1))


@given(st.lists(st.integers(40, 2960), min_size=1, max_size=3, unique=True), st.sampled_from(["x", "g", "y"]))
def test_updates_give_the_fit_of_all_rows(cuts, key):
    data = pd.concat([DATA[:20].query("g != 'a'"), DATA[20:].sort_values(key)])
    edges = [12, *sorted(cuts), len(data)]
    fit = mr_regression("y ~ x * g", data[:12], contrasts={"g": "contr.sum"})
    for start, stop in pairwise(edges):
        fit = fit.update(data[start:stop])
    assert_same_fit(fit, mr_regression("y ~ x * g", data, contrasts={"g": "contr.sum"}))


def test_merging_fits_with_different_levels():
    parts = [DATA[DATA.g >= "c"], DATA[DATA.g < "c"].assign(x=lambda d: d.x + 50)]
    merged = sum(mr_regression("y ~ log(z) + x + g * h", part) for part in parts)
    assert_same_fit(merged, mr_regression("y ~ log(z) + x + g * h", pd.concat(parts)))


def test_transforms_learned_apart_do_not_merge_but_update():
    first = mr_regression("y ~ poly(x, 2)", DATA[:1000])
    with pytest.raises(ssppy.FormulaError, match=r"poly\(x, 2\) was learned.*update"):
        first + mr_regression("y ~ poly(x, 2)", DATA[1000:])
    expected = mr_regression("y ~ poly(x, 2)", DATA).predict()
    np.testing.assert_allclose(first.update(DATA[1000:]).predict(DATA), expected)
    assert first.nobs == 1000


def test_pickles_small_and_goes_on():
    fit = mr_regression("y ~ scale(x) + g", DATA[:2000])
    assert fit.data_head.equals(DATA[:6])
    saved = pickle.dumps(fit)
    assert len(saved) < 10_000
    assert_same_fit(pickle.loads(saved).update(DATA[2000:]), fit.update(DATA[2000:]))
    assert (pickle.loads(saved) + fit).nobs == 4000


def test_summary_keeps_users_text_as_text():
    fit = mr_regression("y ~ .", {"<b>x</b>": DATA.x, "y": DATA.y})
    assert "&lt;b&gt;x" in fit._repr_html_()
    assert "<b>x" not in fit._repr_html_()
    assert list(fit.summary_stats) == ["Estimate", "Std. Error", "t value", "Pr(>|t|)"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mr_regression("y ~ x", DATA, approach="4"), "approach must be one of"),
        (lambda: mr_regression("y ~ x", DATA, 2, "1"), "obs_per_block is 2"),
        (lambda: mr_regression("y ~ x", DATA, cov_type="hc3"), "Did you mean 'HC3'"),
        (lambda: mr_regression("y ~ x", DATA, prior=ssppy.NormalPrior()), r"\.posterior"),
        (lambda: mr_regression("g ~ x", DATA), "response g"),
        (lambda: mr_regression("cbind(y, z) ~ x", DATA), "one column"),
        (lambda: mr_regression("y ~ x", DATA[:0]), "no rows"),
        (lambda: mr_regression("y ~ x", DATA, subset="z > 9"), "No rows are left"),
        (lambda: mr_regression("y ~ x", DATA.assign(x=np.inf)), "x is inf in row 0"),
        (lambda: mr_regression("y ~ x", DATA.assign(x=DATA.x * 1e200)), "overflow"),
        (lambda: mr_regression("y ~ x", DATA) + mr_regression("y ~ z", DATA), "different columns"),
        (lambda: mr_regression("y ~ x", DATA) + mr_regression("y ~ x", DATA, 500, "1"), "approach"),
        (lambda: mr_regression("y ~ x", DATA).update(DATA[["y"]]), "no column 'x'"),
        (lambda: mr_regression("y ~ x", DATA, cov_type="HC0").update(DATA), "every row's residual"),
        (lambda: mr_regression("y ~ x", DATA, 500, weights="w", replay=True), "R has no weights"),
    ],
)
def test_clear_errors(call, message):
    with pytest.raises(ssppy.SsppyError, match=message):
        call()
