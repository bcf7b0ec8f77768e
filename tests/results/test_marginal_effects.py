from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import ssppy
from tests.helpers import simulated


@pytest.mark.parametrize(
    ("response", "family", "peer"), [("y", "binomial", smf.logit), ("count", "poisson", smf.poisson)]
)
def test_effects_match_statsmodels(response, family, peer):
    formula, data = f"{response} ~ x + miles + z", simulated(3000).assign(z=lambda d: d.t > 2)
    ours = ssppy.glm(formula, data, family).marginal_effects()
    theirs = peer(formula, data).fit(disp=0).get_margeff(dummy=True).summary_frame().loc[ours.index]
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_softmax_effects_match_statsmodels():
    data = simulated(3000).assign(code=lambda d: pd.factorize(d.kind, sort=True)[0])
    ours = ssppy.ssp_softmax("code ~ x + t", data, 300, 600, rng=1).refine(robust=False).marginal_effects()
    theirs = smf.mnlogit("code ~ x + t", data).fit(disp=0).get_margeff().summary_frame()
    np.testing.assert_allclose(ours.iloc[:, :2], theirs.iloc[:, :2], rtol=1e-4)


FITS = {
    "count ~ bs(x, df = 5) * g + log(miles):t + factor(z) + offset(log(t))": lambda f, d: ssppy.glm(f, d, "poisson"),
    "normal ~ poly(x, 2) * t + I(miles^2) + relevel(factor(g), 'a') + x:factor(z)": ssppy.glm,
    "kind ~ x * g + sqrt(t) + miles + factor(z)": lambda f, d: ssppy.ssp_softmax(f, d, 500, 1000, rng=1),
    "normal ~ x * t + g + miles + factor(z)": lambda f, d: ssppy.ssp_quantreg(f, d, 500, 900, tau=[0.3, 0.6], rng=1),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("formula", FITS)
def test_effects_are_differences_of_predictions(formula):
    data = simulated(2000).assign(z=lambda d: 2 * (d.index % 3 == 0))
    fit, rows = FITS[formula](formula, data), data[:200]
    for name, high, low, step in [
        *((name, rows[name] + 1e-5, rows[name] - 1e-5, 2e-5) for name in ("x", "t", "miles")),
        ("g", "c c", "a", 1),
        ("z", 2, 0, 1),
    ]:
        both = pd.concat([rows.assign(**{name: high}), rows.assign(**{name: low})])

        def effect(coef, both=both, step=step):
            predicted = replace(fit, estimate=replace(fit.estimate, coef=coef)).predict(both).to_numpy()
            return np.atleast_1d((predicted[:200] - predicted[200:]).mean(axis=0) / step)

        table, coef = fit.marginal_effects(name, data=rows), fit.estimate.coef
        table = table[1::2] if name == "g" else table
        np.testing.assert_allclose(table.estimate, effect(coef), rtol=1e-5)
        if name in "xg":
            root = np.linalg.cholesky(fit.estimate.cov).T * 0.01
            moves = [(effect(coef + each) - effect(coef - each)) / 0.02 for each in root]
            np.testing.assert_allclose(table.std_error, np.linalg.norm(moves, axis=0), rtol=1e-3)


def test_groups_and_weights_on_a_file(tmp_path):
    data = simulated(3000).assign(w=lambda d: 1 + d.index % 3)
    data.to_parquet(tmp_path / "d.parquet", row_group_size=700)
    fit = ssppy.glm("y ~ x + g", tmp_path / "d.parquet", "binomial", weights="w")
    table = fit.marginal_effects(by="kind")
    for kind, rows in data.groupby("kind"):
        repeated = rows.loc[rows.index.repeat(rows.w)].drop(columns="w")
        np.testing.assert_allclose(table.loc[kind], fit.marginal_effects(data=repeated), rtol=1e-7)
    with pytest.raises(ssppy.SsppyError, match="no variable 'xx'. Did you mean 'x'"):
        fit.marginal_effects("xx")


def test_jumps_have_no_slope_and_missing_coefficients_no_effect():
    data = simulated(2000).assign(k=lambda d: d.index % 9, twice=lambda d: 2 * d.x)
    fit = ssppy.glm("normal ~ k + as.numeric(k > 4) + pmax(k - 2, 0) + x + twice + cut(t, 2)", data)
    effects, coef = fit.marginal_effects().estimate, fit.coef
    assert effects["k"] == pytest.approx(coef["k"] + coef.iloc[3] * np.mean(np.sign(data.k - 2) + 1) / 2)
    assert np.isnan(effects["twice"])
    assert effects.iloc[-1] == pytest.approx(coef.iloc[-1])


@pytest.mark.parametrize(("empty", "lacking"), [("av", "bcd"), ("au", "bcd"), ("bv", "b"), ("cu", "c"), ("dv", "d")])
def test_a_contrast_that_needs_any_empty_cell_is_nan(empty, lacking):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": rng.choice(list("abcd"), 400), "h": rng.choice(list("uv"), 400), "y": rng.random(400)})
    fit = ssppy.glm("y ~ g * h", data[data.g + data.h != empty])
    assert fit.marginal_effects("g").estimate.isna().tolist() == [level in lacking for level in "bcd"]
