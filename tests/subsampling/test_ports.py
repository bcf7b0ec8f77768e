"""What the five ports share: default sizes, prior weights, and steps that never raise the loss."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special
from statsmodels.genmod.families import Binomial

import ssppy
from ssppy.inference.solver import Solver
from tests.helpers import assert_covers, full_glm, simulated

PORTS = {
    "glm": (ssppy.ssp_glm, "y ~ x + g"),
    "relogit": (ssppy.ssp_relogit, "rare ~ x + g"),
    "softmax": (ssppy.ssp_softmax, "kind ~ x + g"),
    "quantreg": (ssppy.ssp_quantreg, "normal ~ x + g"),
    "rf": (ssppy.ssp_glm_rf, "y ~ x + z"),
}


@pytest.mark.parametrize("name", PORTS)
def test_the_default_sizes(name):
    function, formula = PORTS[name]
    default = function(formula, simulated(), rng=1)
    given = function(formula, simulated(), 1000, 1000 if name == "quantreg" else 5000, rng=1)
    np.testing.assert_array_equal(default.pooled.index, given.pooled.index)
    assert len(function(formula, simulated(3000)).index) == 3000
    with pytest.raises(ssppy.SsppyError, match="replay needs both n_plt and n_ssp"):
        function(formula, simulated(), n_ssp=500, replay=1)


@pytest.mark.parametrize("levels", [80, 300])
def test_the_default_sizes_grow_with_the_coefficients(levels):
    rng = np.random.default_rng(0)
    data = {"g": pd.Categorical(rng.integers(levels, size=40_000)), "y": rng.normal(size=40_000)}
    default, given = (
        ssppy.ssp_glm("y ~ g", data, *n, family="gaussian", rng=1) for n in ([], [20 * levels, 100 * levels])
    )
    np.testing.assert_array_equal(default.index_plt, given.index_plt)
    np.testing.assert_array_equal(default.index, given.index)


@pytest.mark.parametrize("name", PORTS)
def test_whole_weights_give_the_fit_of_repeated_rows_whatever_their_unit(name):
    (function, formula), data = PORTS[name], simulated(8000)
    data["w"] = 1 + 2 * (data.x > 0) + 3 * data.y + 2 * (data.kind == "car") * (data.normal > 0)
    repeated = function(formula, data.loc[data.index.repeat(data.w)], 300, 300, rng=1).refine()
    options = {"likelihood": "weighted"} if name in ("relogit", "softmax") else {}
    fit, rescaled = (function(formula, data, 300, 600, weights=w, rng=1, **options) for w in ("w", "w / 1024"))
    assert np.max(np.ravel(abs(fit.refine().coef - repeated.coef) / repeated.bse)) < 0.1
    assert_covers(fit, repeated.coef)
    np.testing.assert_array_equal(rescaled.index, fit.index)
    np.testing.assert_allclose([rescaled.coef, rescaled.bse], [fit.coef, fit.bse], rtol=1e-5)


@pytest.mark.parametrize("function", [ssppy.ssp_glm, ssppy.ssp_relogit])
def test_the_conditional_fit_takes_weights_that_depend_on_the_response(function):
    """A case-control sample: a tenth of the non-events, each weighted by ten."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=300_000)
    data = pd.DataFrame({"x": x, "y": 1 * (rng.random(len(x)) < special.expit(x - 4))})
    data = data[(data.y == 1) | (rng.random(len(x)) < 0.1)].assign(w=lambda d: 10 - 9 * d.y)
    fit = function("y ~ x", data, 500, 2000, likelihood="logOddsCorrection", weights="w", rng=1)
    assert_covers(fit, full_glm("y ~ x", data, Binomial(), var_weights=data.w).params)


@pytest.mark.parametrize("overshoot", [3, 1000, -1])
def test_a_bad_last_step_is_shortened_or_dropped(monkeypatch, overshoot):
    data, tilted = simulated(), Solver.tilted
    fit, loglike = ssppy.ssp_glm("y ~ x + g", data, 200, 400, rng=1), smf.logit("y ~ g + x", data).loglike
    monkeypatch.setattr(Solver, "tilted", lambda *given: given[2] + overshoot * (tilted(*given) - given[2]))
    before, after = (loglike(each.coef.iloc[[0, 2, 3, 1]]) for each in (fit, fit.refine(steps=1)))
    assert after > before + 1 if overshoot > 0 else after == pytest.approx(before)


def test_quantile_steps_on_many_small_levels_never_raise_the_loss():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": pd.Categorical(rng.zipf(1.5, 10_000) % 40), "y": rng.lognormal(0, 1.5, 10_000)})

    def loss(fit):
        residuals = data.y - fit.predict()
        return residuals @ (0.9 - (residuals < 0))

    for seed in range(3):
        fit = ssppy.ssp_quantreg("y ~ g", data, 300, 100, tau=0.9, rng=seed)
        assert loss(fit.refine(steps=2)) <= loss(fit.refine(steps=1)) <= loss(fit)
