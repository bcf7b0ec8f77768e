"""A saved subsample, design or coreset holds rows only when asked to, and then only in the model's columns."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest

import ssppy
from tests.helpers import simulated

DATA = simulated(3000).assign(name="secret").set_axis([f"secret{i}" for i in range(3000)])
MAKERS = {
    "glm": lambda: ssppy.ssp_glm("y ~ x + g", DATA, 200, 400, rng=1),
    "one step": lambda: made("glm").refine(steps=1),
    "relogit": lambda: ssppy.ssp_relogit("rare ~ x", DATA, 200, 400, weights="t", rng=1),
    "softmax": lambda: ssppy.ssp_softmax("kind ~ x", DATA, 200, 400, rng=1),
    "quantreg": lambda: ssppy.ssp_quantreg("normal ~ x", DATA, 200, 80, tau=[0.3, 0.6], rng=1),
    "rare features": lambda: ssppy.ssp_glm_rf("y ~ x + z", DATA, 200, 400, criterion="R-Lopt", rng=1),
    "replay": lambda: ssppy.ssp_quantreg("normal ~ x", DATA, 200, 80, replay=1),
    "lm": lambda: ssppy.ssp_lm("normal ~ x", DATA, 100, rng=1),
    "coreset fit": lambda: made("coreset").fit(),
    "selection": lambda: ssppy.ssp_lm("~ x", DATA, 100),
    "coreset": lambda: ssppy.coreset("normal ~ x", DATA, 200, "linear", rng=1),
    "poisson coreset": lambda: ssppy.coreset("count ~ x", DATA, 200, "poisson-sqrt", rng=1),
}
FITS = list(MAKERS)[:-3]


@cache
def made(name):
    return MAKERS[name]()


@pytest.fixture
def saved(tmp_path):
    def save_and_load(name, **options):
        made(name).save(tmp_path / "result.ssppy", **options)
        return ssppy.load(tmp_path / "result.ssppy")

    return save_and_load


@pytest.mark.parametrize("name", MAKERS)
def test_rows_are_stored_only_on_request_and_in_the_models_columns(name, saved, tmp_path):
    result, member = made(name), "data" if name.endswith("coreset") else "subsample"
    for rows in (False, True):
        loaded = saved(name, rows=rows)
        assert (DATA.x.iloc[result.index[0]].tobytes() in (tmp_path / "result.ssppy").read_bytes()) == rows
        assert str(loaded) == str(result) and type(loaded) is type(result)
        np.testing.assert_array_equal(loaded.index, result.index)
    for table in (getattr(loaded, member), getattr(pickle.loads(pickle.dumps(result)), member)):
        assert "name" not in table and list(table.index) == list(result.index)
        np.testing.assert_array_equal(table[["x", "weight"]], getattr(result, member)[["x", "weight"]])
    with pytest.raises(ssppy.DataError, match="rows=True"):
        getattr(saved(name), member)


@pytest.mark.parametrize("name", FITS)
def test_a_fit_without_its_rows_keeps_its_estimates_and_refines(name, saved):
    fit, loaded = made(name), saved(name)
    for member in ["coef", "cov", "coef_plt", "cov_plt", "coef_ssp", "cov_ssp"] + ["cov_sampling"] * (name != "replay"):
        np.testing.assert_array_equal(getattr(loaded, member), getattr(fit, member))
    np.testing.assert_array_equal(loaded.predict(DATA[:5]), fit.predict(DATA[:5]))
    np.testing.assert_allclose(loaded.refine(data=DATA).coef, fit.refine().coef)
    for needs_rows in (lambda: loaded.pooled, lambda: loaded.refine(steps=1, data=DATA)):
        with pytest.raises(ssppy.DataError, match="rows=True"):
            needs_rows()


@pytest.mark.parametrize("name", ["glm", "softmax", "rare features", "lm", "coreset fit"])
def test_a_fit_with_its_rows_steps_and_forecasts(name, saved):
    fit, loaded = made(name), saved(name, rows=True)
    np.testing.assert_allclose(loaded.refine(steps=1, data=DATA).coef, fit.refine(steps=1).coef)
    assert loaded.size_for(se := np.max(np.ravel(fit.bse))) == fit.size_for(se)
    pd.testing.assert_frame_equal(loaded.pooled, fit.pooled)


@pytest.mark.parametrize("name", ["coreset", "poisson coreset"])
def test_a_coreset_without_its_rows_keeps_its_fit_and_posterior(name, saved):
    small, loaded = made(name), saved(name)
    assert str(loaded.fit()) == str(small.fit()) and loaded.complexity == small.complexity
    np.testing.assert_allclose(*(each.posterior(ssppy.NormalPrior(0, 0.1)).bse for each in (loaded, small)))
    assert loaded.loss(data=DATA) == pytest.approx(small.loss(full=True))
    with pytest.raises(ssppy.DataError, match="rows=True"):
        loaded.loss()
