import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.anova import anova_lm

import ssppy
from tests.helpers import simulated


def test_hypotheses_take_signs_exponents_and_any_units():
    data = simulated(3000)
    plain, scaled = (ssppy.glm("y ~ x + t", each, "binomial") for each in (data, data.assign(t=data.t * 1e12)))
    for text, value in [("x = -0.5", -0.5), ("x = 1e-3", 1e-3), ("x / 2 = -1E-1", -0.2), ({"x": -1}, -1)]:
        assert scaled.t_test(text).tvalue == pytest.approx((plain.coef.x - value) / plain.bse.x)
    b, cov = plain.coef[1:], plain.cov.iloc[1:, 1:]
    for text in ("x = 0, t = 0", "x = t = 0", "x, t, x + t"):
        assert scaled.wald_test(text).statistic == pytest.approx(b @ np.linalg.solve(cov, b))
    assert scaled.wald_test("t = 0", use_f=True).pvalue == pytest.approx(plain.pvalues.t)
    for text in ("x * t = 0", "x = ", "", "1 = 2", "x = 0, x = 1", "x > 0", np.eye(2)):
        with pytest.raises(ssppy.SsppyError):
            plain.wald_test(text)


def test_anova_is_type_two():
    formula, data = "normal ~ g * kind + x * g + t", simulated(2000)
    fit = ssppy.glm(formula, data)
    table = fit.anova()
    expected = anova_lm(smf.ols(formula, data).fit(), typ=2).rename({"x:g": "g:x"}).loc[table.index]
    np.testing.assert_allclose(table[["df", "statistic", "p_value"]], expected[["df", "F", "PR(>F)"]], rtol=1e-6)
    assert fit.wald_test("kind : g").pvalue == table.p_value["g:kind"]


def test_a_term_is_tested_in_what_is_estimable():
    data = simulated(3000).assign(y=lambda d: d.y * (d.g != "a"), copy=lambda d: d.kind)
    fit = ssppy.glm("y ~ g + kind + copy", data, "binomial")
    rest = ssppy.glm("y ~ g + kind", data[data.g != "a"], "binomial")
    assert fit.anova().df.tolist() == [1, 2, 0]
    np.testing.assert_allclose(fit.anova().statistic[:2], rest.anova().statistic, rtol=1e-5)
    assert fit.t_test("g[T.c c] = g[T.b]").pvalue == pytest.approx(rest.pvalues["g[T.c c]"], rel=1e-5)
    with pytest.raises(ssppy.SsppyError, match="no estimate"):
        fit.t_test("g[T.b] = 0")


def test_a_term_is_tested_over_all_classes():
    fit = ssppy.ssp_softmax("kind ~ g + x", simulated(), 500, 1500, rng=1)
    chosen = fit.cov.index.get_level_values("term").str.startswith("g")
    b = fit.tidy().estimate[chosen].to_numpy()
    assert fit.anova().statistic["g"] == pytest.approx(b @ np.linalg.solve(fit.cov.loc[chosen, chosen], b))


@pytest.mark.parametrize("formula", ["normal ~ h", "normal ~ h + x"])
def test_too_few_clusters_give_no_test(formula):
    data = simulated(3000).assign(h=lambda d: (d.index % 20).astype(str), c=lambda d: d.index % 7)
    for cluster in ("c", "h"):
        fit = ssppy.glm(formula, data, cluster=cluster)
        assert np.isnan(fit.anova().p_value["h"])
        with pytest.raises(ssppy.SsppyError, match="singular"):
            fit.wald_test("h")


@pytest.mark.parametrize("kind", ["HC0", "coreset"])
def test_a_factor_of_small_levels_holds_its_level_and_has_power(kind, tmp_path):
    rng, n = np.random.default_rng(0), 1000 if kind == "HC0" else 5000

    def fitted(effect):
        g = rng.integers(50, size=n)
        data = pd.DataFrame({"g": pd.Categorical(g), "y": effect * (g % 2) + rng.lognormal(size=n)})
        if kind == "HC0":
            return ssppy.glm("y ~ g", data, cov_type="HC0")
        return ssppy.coreset("y ~ g", data, 1000, "linear", rng=rng).fit()

    tests = pd.concat([fitted(0).anova() for _ in range(50)])
    assert np.mean(tests.p_value < 0.05) <= 0.08 < np.mean(stats.chi2.sf(49 * tests.statistic, 49) < 0.05)
    assert np.mean([fitted(1.5).wald_test("g").pvalue < 0.05 for _ in range(10)]) >= 0.8
    (fit := fitted(0)).save(tmp_path / "fit.ssppy")
    pd.testing.assert_frame_equal(ssppy.load(tmp_path / "fit.ssppy").anova(), fit.anova())
