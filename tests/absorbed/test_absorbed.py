"""Absorbed effects against the same models with indicators. compat/ has the comparison with fixest."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ssppy
from ssppy.absorbed import level_solver, level_sums, levels


def panel(n=900, seed=0):
    rng = np.random.default_rng(seed)
    a, b, x, z = rng.integers(25, size=n), rng.integers(6, size=n), rng.normal(size=n), rng.normal(size=n)
    eta = 0.4 * x + np.sin(a) / 2 + b / 6
    data = {"a": a, "b": np.array(list("uvwxyz"))[b], "x": x + 1e6, "z": z, "w": rng.uniform(0.5, 2, n)}
    data |= {"y": eta + rng.normal(size=n), "count": rng.poisson(np.exp(eta) * rng.gamma(3, 1 / 3, n))}
    return pd.DataFrame(data).assign(size=rng.gamma(5, np.exp(eta / 3)), hit=eta + rng.logistic(size=n) > 0.5)


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("y", "gaussian"),
        ("count", "poisson"),
        ("count", "negative.binomial"),
        ("count", "tweedie(1.5)"),
        ("size", "Gamma"),
        ("size", "gaussian(log)"),
        ("hit", "binomial(cloglog)"),
        ("cbind(count, hit)", "binomial"),
    ],
)
def test_it_is_the_fit_with_indicators(response, family):
    data, terms = panel(), f"{response} ~ x + z + offset(z^2 / 500)"
    fit = ssppy.glm(f"{terms} | b + a", data, family, weights="w")
    full = ssppy.glm(f"{terms} + b + factor(a)", data, family, weights="w")
    widening = 1 if family == "gaussian" else np.sqrt((fit.nobs - 1) / (fit.nobs - 32))
    assert_allclose(fit.coef, full.coef[["x", "z"]], atol=1e-6)
    assert_allclose(fit.bse, full.bse[["x", "z"]] * widening, rtol=1e-5)
    assert_allclose(fit.predict(data), full.predict(data), rtol=1e-5, atol=1e-6)
    assert_allclose(fit.fixef()["a"], [0, *full.coef.filter(like="factor")], atol=1e-5)
    for name in ("llf", "aic", "bic", "deviance", "null_deviance", "scale"):
        assert_allclose(getattr(fit, name), getattr(full, name), rtol=1e-5, err_msg=name)


@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "HC2", "HC3"])
def test_sandwiches(cov_type):
    fit, full = (ssppy.glm(f, panel(), weights="w", cov_type=cov_type) for f in ("y ~ x | a", "y ~ x + factor(a)"))
    assert_allclose(fit.bse["x"], full.bse["x"])


def test_a_long_chain_is_solved_exactly():
    rng, worker = np.random.default_rng(1), np.repeat(np.arange(6000), 4)
    firm, x = worker + np.tile([0, 0, 1, 1], 6000), rng.normal(size=24_000) + worker / 100
    data = pd.DataFrame({"worker": worker, "firm": firm, "x": x, "y": x + rng.normal(size=24_000), "slow": firm**0.5})
    fit = ssppy.glm("y ~ x + slow | worker + firm", data)
    cells = ssppy.glm("y ~ x | worker^firm", data)  # in a tree, the effects fit each pair's mean
    assert fit.aliased == ["slow"]
    assert_allclose([fit.coef["x"], fit.bse["x"]], [cells.coef["x"], cells.bse["x"]], rtol=1e-9)
    assert_allclose(fit.predict(), cells.predict(), atol=1e-6)


def test_drops_go_on_until_none_is_due():
    more = {"a": [90, 90, 91, 91, 92, 92], "b": list("upuqqu"), "count": [1, 2, 3, 0, 0, 0], "z": np.arange(6.0)}
    fit = ssppy.glm("count ~ z | a + b", pd.concat([panel(), pd.DataFrame(more)]), "poisson")
    assert (fit.nobs, fit.n_singletons, fit.n_perfect) == (900, 3, 3)
    assert fit.predict()[900:].isna().all()
    assert "3 rows were dropped as singletons" in str(fit)


@pytest.mark.parametrize("scale", [1, 1e7])
def test_separation_by_a_combination(scale):
    data = panel().assign(count=lambda d: d["count"] * scale)
    apart = (data["count"] == 0) & (data.z > 1)
    data["s"] = data.w + apart * data.z + data.a
    fit = ssppy.glm("count ~ x + w + s | a + b", data, "poisson", cluster="a")
    rest = ssppy.glm("count ~ x + w | a + b", data[~apart], "poisson", cluster="a")
    assert (fit.n_separated, fit.not_estimable) == (apart.sum(), ["w", "s"])
    assert_allclose([fit.coef["x"], fit.bse["x"]], [rest.coef["x"], rest.bse["x"]], rtol=1e-6)
    assert fit.predict().isna().equals(apart)


@pytest.mark.parametrize("scale", [1e5, 1e9, 1e15])
def test_separation_by_an_indicator_in_large_units(scale):
    data = panel().assign(count=lambda d: d["count"] * scale, s=lambda d: 1.0 * ((d["count"] == 0) & (d.z > 1)))
    fit = ssppy.glm("count ~ x + s | a + b", data, "poisson")
    assert (fit.n_separated, fit.not_estimable) == (data.s.sum(), ["s"])


def test_separation_in_levels_with_tiny_means():
    data = panel().assign(count=lambda d: d["count"] * np.exp(d.a - 12.0))
    data["s"] = 1.0 * ((data["count"] == 0) & (data.a < 2))
    fit = ssppy.glm("count ~ x + s | a + b", data, "poisson")
    assert (fit.n_separated, fit.not_estimable) == (data.s.sum(), ["s"])


def test_separation_by_the_effects_alone():
    more = {"a": [90, 90, 90, 90], "b": list("ppuv"), "count": [1, 2, 0, 0], "z": np.arange(4.0)}
    assert ssppy.glm("count ~ z | a + b", pd.concat([panel(), pd.DataFrame(more)]), "poisson").n_separated == 2


def test_every_source_and_split(tmp_path, monkeypatch):
    import dask.dataframe as dd

    data, arguments = panel().sort_values("a"), {"family": "poisson", "cluster": ["a", "b"], "subset": "a > 2"}
    data.to_parquet(tmp_path / "rows.parquet", row_group_size=200)
    fit = ssppy.glm("count ~ x | a + b", data, **arguments)
    monkeypatch.setattr(level_sums, "_LEAST_WAITING_ROWS", 100)
    for source in (tmp_path / "rows.parquet", dd.from_pandas(data, 3)):
        with ssppy.settings(chunk_rows=90):
            other = ssppy.glm("count ~ x | a + b", source, **arguments)
        assert_allclose(other.tidy(), fit.tidy(), rtol=1e-6)
        pd.testing.assert_series_equal(other.fixef()["b"], fit.fixef()["b"])


def test_members(tmp_path):
    data = panel()
    fit, full = ssppy.glm("y ~ x + poly(z, 2) | a^b", data), ssppy.glm("y ~ x + poly(z, 2) + interaction(a, b)", data)
    fit.save(tmp_path / "fit.ssppy")
    loaded, used = ssppy.load(tmp_path / "fit.ssppy"), data[fit.predict().notna()]
    assert str(loaded) == str(fit)
    assert_allclose(loaded.predict(used), full.predict(used), atol=1e-7)
    assert_allclose(fit.evaluate(), full.evaluate(used))
    assert_allclose(fit.marginal_effects(), full.marginal_effects(["x", "z"], data=used), rtol=1e-5)
    assert_allclose(fit.anova().statistic, full.anova().statistic[:2])
    assert loaded.fixef()["a^b"].index.names == ["a", "b"]
    assert fit.plot(kind="residuals").axes
    assert fit.predict(data.assign(a=-1), unseen="nan").isna().all()
    with pytest.raises(ssppy.SsppyError, match="not seen"):
        fit.predict(data.assign(a=-1))
    for refused in (lambda: fit + fit, lambda: fit.predict(interval="confidence"), lambda: ssppy.anova(fit, fit)):
        with pytest.raises(ssppy.SsppyError, match="absorbed"):
            refused()


@pytest.mark.parametrize(("terms", "family"), [("1", "gaussian"), ("1", "poisson"), ("I(a / 7)", "gaussian")])
def test_effects_alone(terms, family):
    fit = ssppy.glm(f"count ~ {terms} | a + b", panel(), family, cluster="a")
    assert_allclose(fit.predict(), ssppy.glm("count ~ factor(a) + b", panel(), family).predict(), rtol=1e-6)
    assert "absorbed" in str(fit)


def test_refusals(monkeypatch):
    for formula, text in {
        "y ~ x | a[z]": "Varying slopes",
        "y ~ 1 | a | x ~ z": "Instrumental",
        "y ~ x |": "read",
    }.items():
        with pytest.raises(ssppy.FormulaError, match=text):
            ssppy.glm(formula, panel())
    with pytest.raises(ssppy.FormulaError, match=r"ssppy\.glm"):
        ssppy.mr_regression("y ~ x | a", panel())
    limits = {(level_sums, "MOST_PAIRS"): "pairs", (levels, "MOST_LEVEL_SUMS"): "at most"}
    for (module, name), text in limits.items():
        with monkeypatch.context() as patch, pytest.raises(ssppy.DataError, match=text):
            patch.setattr(module, name, 50)
            ssppy.glm("y ~ x | a + b", panel())
    monkeypatch.setattr(level_solver, "_MOST_PRODUCTS", 0)
    monkeypatch.setattr(level_solver, "_MOST_STEPS", 1)
    with pytest.raises(ssppy.FitError, match="did not converge"):
        ssppy.glm("y ~ x | a + b", panel())
