"""Clustered errors of exact fits, against statsmodels and against each other."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.api import families

import ssppy


def panel(n=3000, n_firms=40, seed=0):
    rng = np.random.default_rng(seed)
    firm, year = (n_firms * rng.random(n) ** 2).astype(int), rng.integers(0, 25, n)
    shock = rng.normal(size=n_firms)[firm] + rng.normal(size=25)[year]
    x = rng.normal(size=n) + rng.normal(size=n_firms)[firm] + rng.normal(size=25)[year]
    columns = {"firm": firm, "year": year, "x": x, "g": rng.choice(list("abc"), n), "w": rng.uniform(1, 3, n)}
    counts = rng.poisson(np.exp(0.2 * x + 0.3 * shock))
    return pd.DataFrame(columns | {"y": x + shock + rng.normal(size=n), "count": counts})


DATA = panel()


@pytest.mark.parametrize("n", [3000, 60_000])
def test_one_way_matches_statsmodels(n):
    data = panel(n)
    options = {"cov_type": "cluster", "cov_kwds": {"groups": data.firm}, "use_t": True}
    with ssppy.settings(chunk_rows=n // 7):
        linear = ssppy.glm("y ~ x * g", data, weights="w", cluster="firm")
        poisson = ssppy.glm("count ~ x * g", data, "poisson", cluster="firm")
    theirs = smf.wls("y ~ x * g", data, weights=data.w).fit(**options)
    assert_allclose(linear.conf_int(), theirs.conf_int().loc[linear.coef.index], rtol=1e-8)
    theirs = smf.glm("count ~ x * g", data, family=families.Poisson()).fit(tol=1e-12, **options)
    assert_allclose(poisson.bse, theirs.bse[poisson.coef.index], rtol=1e-6)
    assert (poisson.cov_type, poisson.df_resid, poisson.n_clusters) == ("cluster", 39, (40,))
    assert "clustered by firm (40 clusters)" in str(poisson)


@pytest.mark.parametrize("cluster", [["firm", "year"], "~firm + year", [DATA.firm, "year"], DATA[["firm", "year"]]])
def test_two_way_is_the_sum_less_the_pairs(cluster):
    def unscaled(cluster):
        fit = ssppy.glm("y ~ x", DATA, cluster=cluster)
        return fit.cov * fit.df_resid / (fit.df_resid + 1)

    assert_allclose(unscaled(cluster), unscaled("firm") + unscaled("year") - unscaled("interaction(firm, year)"))


def test_two_way_with_a_pair_for_each_row_takes_off_the_row_sandwich():
    data = panel(50_000).assign(
        a=np.arange(50_000) % 200, b=np.arange(50_000) // 200, y=lambda d: d.y + d.b % 7 + d.a % 5
    )
    both, a, b = (ssppy.glm("y ~ 1", data, cluster=by).cov for by in ("a + b", "a", "b"))
    assert_allclose(both * 199 / 200, a * 199 / 200 + b * 249 / 250 - ssppy.glm("y ~ 1", data, cov_type="HC0").cov)


def test_two_way_has_no_negative_variance():
    cov = ssppy.glm("y ~ x + factor(year)", DATA, cluster=["firm", "year"]).cov
    assert np.linalg.eigvalsh(cov)[0] > -1e-12


def test_every_kind_of_key_gives_the_same_errors(tmp_path):
    data = DATA.assign(
        text="f" + DATA.firm.astype(str),
        level=pd.Categorical(DATA.firm, np.arange(20_000)),
        half=DATA.firm / 2,
        large=DATA.firm + 2**62,
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.firm, "D"),
    )
    for at in range(3):
        data[at::3].to_parquet(tmp_path / f"{at}.parquet")
    expected = ssppy.glm("y ~ x", data, cluster="firm").bse
    for key in ["text", "level", "half", "large", "day", "factor(firm)"]:
        assert_allclose(ssppy.glm("y ~ x", tmp_path, cluster=key).bse, expected)
    for key in [data.text.tolist(), data.firm.to_numpy(), "interaction(firm %/% 10, firm %% 10)", "firm:text"]:
        assert_allclose(ssppy.mr_regression("y ~ x", data, cluster=key).bse, expected)


def test_a_cluster_for_each_row_is_hc1():
    data = panel(120_000).assign(a=np.arange(120_000) % 5000, b=lambda d: (d.index // 5000 * 997).astype(str))
    with ssppy.settings(chunk_rows=10_000):
        fit = ssppy.glm("y ~ x + factor(firm)", data, cluster="interaction(a, b)")
    assert fit.n_clusters == (120_000,)
    assert_allclose(fit.bse, ssppy.glm("y ~ x + factor(firm)", data, cov_type="HC1").bse)


def test_a_missing_key_drops_its_row_and_predict_needs_no_key():
    data = DATA.assign(firm=DATA.firm.mask(DATA.index < 100))
    fit = pickle.loads(pickle.dumps(ssppy.glm("count ~ x", data, "poisson", cluster="firm")))
    assert_allclose(fit.tidy(), ssppy.glm("count ~ x", DATA[100:], "poisson", cluster="firm").tidy())
    assert_allclose(fit.predict({"x": [0.0]}), np.exp(fit.coef["Intercept"]))
    assert_allclose(fit.refine(data=data).bse, fit.bse)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cluster": np.zeros(len(DATA))}, "one cluster"),
        ({"cluster": ["firm", "year", "g"]}, "or two"),
        ({"cluster": "frim"}, "not a column"),
        ({"cluster": DATA.firm + 2.0**62}, "last digits"),
        ({"cluster": "firm", "cov_type": "HC1"}, "cannot go with"),
        ({"cov_type": "cluster"}, "needs the clusters"),
    ],
)
def test_bad_clusters_are_refused(arguments, message):
    with pytest.raises(ssppy.SsppyError, match=message):
        ssppy.glm("y ~ x", DATA, **arguments)


@pytest.mark.parametrize(
    ("smaller", "larger", "hypotheses"),
    [
        ("count ~ x", "count ~ x * g", ["g", "x:g"]),
        ("count ~ x", "count ~ poly(x, 3)", "`poly(x, 3)[2]` = 0, `poly(x, 3)[3]` = 0"),
        ("count ~ g + offset(0.2 * x)", "count ~ g + x", "x = 0.2"),
    ],
)
def test_anova_of_clustered_fits_adds_the_wald_test(smaller, larger, hypotheses):
    fits = [ssppy.glm(formula, DATA, "poisson", cluster="firm") for formula in (smaller, larger)]
    assert ssppy.anova(*fits).p_value_clustered.iloc[1] == pytest.approx(fits[1].wald_test(hypotheses).pvalue)


def test_a_list_of_terms_is_tested_together():
    options = {"cov_type": "cluster", "cov_kwds": {"groups": DATA.firm}, "use_t": True}
    theirs = smf.ols("y ~ x * g", DATA).fit(**options).f_test("g[T.b], g[T.c], x:g[T.b], x:g[T.c]")
    assert ssppy.glm("y ~ x * g", DATA, cluster="firm").wald_test(["g", "g:x"]).pvalue == pytest.approx(theirs.pvalue)


def test_maketables_names_the_clusters():
    table = pytest.importorskip("maketables").ETable([ssppy.glm("y ~ x", DATA, cluster=["firm", "year"])]).df
    assert all(text in table.to_string() for text in ("by: firm+year", "40 and 25", "AIC", "R²"))
