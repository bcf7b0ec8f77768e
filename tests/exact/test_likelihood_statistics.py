"""llf, deviances, anova and theta where compat/ does not reach: large data, merging, loading and refusals."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.api import families

import ssppy

MEMBERS = ["llf", "deviance", "null_deviance", "aic", "bic"]


def visits(n):
    rng = np.random.default_rng(1)
    x, z, district = rng.normal(size=n), rng.normal(size=n), rng.integers(0, 12, n)
    data = pd.DataFrame({"x": x, "z": z, "t": rng.uniform(0.5, 3, n), "year": rng.integers(2001, 2009, n)})
    count = rng.poisson(data.t * np.exp(0.4 * x) * rng.gamma(1.5, 1 / 1.5, n))
    places = {"district": np.char.add("d", district.astype(str)), "region": np.array(list("nes"))[district % 3]}
    return data.assign(**places, count=count, cost=rng.gamma(2.0 * count, 30), y=x + rng.normal(size=n))


SMALL, LARGE = visits(2000), visits(50_000)


@pytest.mark.parametrize(
    ("response", "family", "theirs"),
    [
        ("count", "poisson", families.Poisson()),
        ("count", families.NegativeBinomial(alpha=0.5), families.NegativeBinomial(alpha=0.5)),
        ("I(1.0 * (count > 0))", "binomial(link='cloglog')", families.Binomial(families.links.CLogLog())),
    ],
)
def test_data_that_is_not_held_whole_matches_statsmodels(response, family, theirs):
    with ssppy.settings(chunk_rows=7000):
        fit = ssppy.glm(f"{response} ~ x + offset(log(t))", LARGE, family)
    full, null = (
        smf.glm(f"{response} ~ {terms}", LARGE, offset=np.log(LARGE.t), family=theirs).fit(tol=1e-11) for terms in "x1"
    )
    assert_allclose([fit.llf, fit.deviance, fit.null_deviance], [full.llf, full.deviance, null.deviance], rtol=1e-8)


@pytest.mark.parametrize("power", [1.1, 1.7])
def test_tweedie_matches_statsmodels(power):
    data = SMALL[:400]
    fit = ssppy.glm("cost ~ x", data, f"tweedie({power})", weights="t")
    theirs = smf.glm("cost ~ x", data, var_weights=data.t, family=families.Tweedie(var_power=power)).fit(tol=1e-11)
    expected = [theirs.llf, theirs.deviance, theirs.null_deviance]
    assert_allclose([fit.llf, fit.deviance, fit.null_deviance], expected, rtol=1e-7)


def test_softmax_matches_statsmodels():
    data = SMALL.assign(kind=np.minimum(SMALL["count"], 2))
    fit = ssppy.ssp_softmax("kind ~ x + z", data, 200, 500, rng=0).refine()
    theirs = smf.mnlogit("kind ~ x + z", data).fit(disp=False)
    expected = [theirs.llf, -2 * theirs.llf, -2 * theirs.llnull, theirs.aic, theirs.bic]
    assert_allclose([getattr(fit, name) for name in MEMBERS], expected, rtol=1e-7)


def test_a_linear_model_keeps_its_statistics_through_merging():
    whole, first, second = (
        ssppy.glm("y ~ x + region", part, weights="t") for part in (SMALL, SMALL[:700], SMALL[700:])
    )
    for merged in (first + second, first.update(SMALL[700:])):
        assert_allclose(*([getattr(fit, name) for name in MEMBERS] for fit in (merged, whole)))
        assert ssppy.anova(ssppy.glm("y ~ x", SMALL, weights="t"), merged).df.iloc[1] == 2


def test_other_fits_say_how_to_get_them():
    sampled = ssppy.ssp_glm("count ~ x", SMALL, 200, 400, "poisson", rng=0)
    merged = ssppy.glm("count ~ x", SMALL, "poisson").update(SMALL)
    for fit in (sampled, merged):
        for name in MEMBERS:
            assert not hasattr(fit, name)
            with pytest.raises(ssppy.SsppyError, match=r"refine\("):
                getattr(fit, name)
    with pytest.raises(ssppy.SsppyError, match=r"refine\("):
        ssppy.anova(sampled, sampled.refine())
    assert "AIC" in str(sampled.refine())


def loaded(formula, path):
    ssppy.glm(formula, SMALL).save(path)
    return ssppy.load(path)


@pytest.mark.parametrize(
    ("smaller", "larger", "nested"),
    [
        ("x", "poly(x, 2)", True),
        ("scale(x) + I(x^2)", "bs(x, 5)", True),
        ("log(t)", "ns(log(t), 3) * region", True),
        ("I(x + z)", "x + z", True),
        ("offset(0.9 * x)", "x", True),
        ("year + I(year == 2003)", "factor(year)", True),
        ("I(region == 'n')", "region", True),
        ("region + x", "0 + region / x", True),
        ("z", "x + t", False),
        ("I(z^3)", "poly(z, 2) + x", False),
        ("region", "x + factor(year)", False),
        ("I(year == 2003)", "poly(year, 3) + x", False),
        ("offset(z / 100)", "x", False),
        ("1", "0 + x + z", False),
    ],
)
def test_nesting_is_judged_from_loaded_fits(smaller, larger, nested, tmp_path):
    fits = [loaded(f"y ~ {terms}", tmp_path / "fit.ssppy") for terms in (smaller, larger)]
    if not nested:
        with pytest.raises(ssppy.SsppyError, match="not nested"):
            ssppy.anova(*fits)
        return
    df = fits[0].df_resid - fits[1].df_resid
    statistic = (fits[0].sigma ** 2 * fits[0].df_resid / fits[1].sigma ** 2 - fits[1].df_resid) / df
    assert_allclose(ssppy.anova(*fits).p_value.iloc[1], stats.f.sf(statistic, df, fits[1].df_resid), rtol=1e-6)


def test_nesting_that_only_the_data_shows():
    assert ssppy.anova(ssppy.glm("y ~ region", SMALL), ssppy.glm("y ~ district", SMALL)).df.iloc[1] == 9
    with pytest.raises(ssppy.SsppyError, match="not nested"):
        ssppy.anova(ssppy.glm("y ~ z", SMALL), ssppy.glm("y ~ x + district", SMALL))


def test_the_same_rows_are_told_from_as_many_others():
    data = SMALL.assign(event=np.arange(len(SMALL)) % 3 == 0, z=SMALL.z.mask(SMALL.index < 9))
    larger = ssppy.glm("event ~ x + z", data, "binomial")
    with ssppy.settings(chunk_rows=300):
        assert ssppy.anova(ssppy.glm("event ~ x", data.dropna(), "binomial"), larger).df.iloc[1] == 1
    for other, weights in ((data, None), (data[1:-8], None), (data.dropna(), "t")):
        with pytest.raises(ssppy.SsppyError, match="same rows"):
            ssppy.anova(ssppy.glm("event ~ x", other, "binomial", weights=weights), larger)
    with pytest.raises(ssppy.SsppyError, match="families differ"):
        ssppy.anova(ssppy.glm("event ~ x", data.dropna(), "binomial('probit')"), larger)


def test_theta_of_large_data_matches_statsmodels():
    fit = ssppy.glm("count ~ x + offset(log(t))", LARGE, "negative.binomial")
    model = smf.negativebinomial("count ~ x", LARGE, offset=np.log(LARGE.t))
    theirs = model.fit([0, 0.4, 0.6], method="newton", tol=1e-12, disp=False)
    assert_allclose([*fit.coef, 1 / fit.theta], theirs.params, rtol=1e-6, atol=1e-8)
    assert_allclose([fit.llf, fit.aic], [theirs.llf, theirs.aic], rtol=1e-9)
    assert_allclose(fit.theta_se, theirs.bse["alpha"] * fit.theta**2, rtol=1e-3)


@pytest.mark.parametrize("data", [SMALL, LARGE])
def test_underdispersed_counts_give_the_poisson_fit(data):
    data = data.assign(count=np.random.default_rng(0).binomial(8, 1 / (1 + np.exp(-data.x))))
    fit, poisson = (ssppy.glm("count ~ x", data, family) for family in ("negative.binomial", "poisson"))
    assert_allclose([*fit.coef, *fit.bse, fit.llf], [*poisson.coef, *poisson.bse, poisson.llf], rtol=1e-6)
    assert "not overdispersed" in str(fit)
