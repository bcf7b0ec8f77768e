"""Approaches "1" and "2"."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

import ssppy
from ssppy import mr_regression
from ssppy.data.source import add
from ssppy.formula.dataset import open_dataset
from ssppy.merge_reduce import averaging, blocks
from ssppy.sampling.uniforms import RowUniforms
from tests.linear_data import assert_same_fit, linear_frame

DATA = linear_frame(20_000)


def assert_near(fit, exact, within=0.5):
    assert ((fit.coef - exact.coef).abs() < within * exact.bse).all()
    np.testing.assert_allclose(fit.bse, exact.bse, rtol=0.05)


@pytest.fixture
def too_large_to_deal(monkeypatch):
    monkeypatch.setattr(averaging, "can_deal", lambda *_: False)


def positions(chunk):
    return [chunk.positions().tolist()]


@given(st.integers(1, 200), st.integers(1, 12), st.integers(1, 70))
def test_every_row_is_in_one_block_whatever_the_chunks(n, count, chunk_rows):
    count, stream = min(count, n), RowUniforms((n,))
    edges = np.arange(count + 1) * n // count
    with open_dataset("y ~ x", DATA[:n]) as dataset:
        whole = blocks.over_dealt(dataset, edges, stream, positions, add)
        with ssppy.settings(chunk_rows=chunk_rows), pytest.MonkeyPatch.context() as patch:
            patch.setattr(blocks, "_GATHERED_CELLS", 100)
            assert blocks.over_dealt(dataset, edges, stream, positions, add) == whole
            runs = blocks.over_consecutive(dataset, edges, positions, add)
    assert sorted(np.concatenate(whole)) == list(range(n))
    assert np.ptp(list(map(len, whole))) <= 1
    assert sorted(runs) == [list(range(*pair)) for pair in pairwise(edges)]


@pytest.mark.parametrize("approach", ["1", "2"])
@pytest.mark.parametrize("key", ["y", "x", "g"])
def test_right_on_sorted_rows(approach, key):
    fit = mr_regression("y ~ x + g", DATA.sort_values(key), 1000, approach, rng=1)
    assert (fit.n_blocks, fit.level) == (20, 6)
    assert_near(fit, mr_regression("y ~ x + g", DATA))


def test_is_the_average_of_its_blocks(too_large_to_deal):
    fit = mr_regression("y ~ x + g", DATA[:1010], 1000, "1", cov_type="HC1")
    halves = [smf.ols("y ~ x + g", half).fit(cov_type="HC1") for half in (DATA[:505], DATA[505:1010])]
    names = fit.coef.index
    np.testing.assert_allclose(fit.coef, sum(half.params[names] for half in halves) / 2)
    np.testing.assert_allclose(fit.cov, sum(half.cov_params().loc[names, names] for half in halves) / 4)
    assert fit.df_resid == 1000


@pytest.mark.parametrize(("formula", "key"), [("y ~ x", "y"), ("y ~ 1", "y"), ("y ~ g", "g")])
def test_consecutive_blocks_that_disagree_are_refused(too_large_to_deal, formula, key):
    with pytest.raises(ssppy.FitError, match='approach="3"'):
        mr_regression(formula, DATA.sort_values(key), 1000, "1")


def test_blocks_grow_until_each_has_every_level():
    data = DATA.assign(g=DATA.g.mask(DATA.index % 1000 == 0, "rare"))
    fit = mr_regression("y ~ x + g", data, 500, "1", rng=1)
    assert fit.obs_per_block > 500
    assert "obs_per_block was raised" in str(fit)
    assert fit.coef.notna().all()
    tiny = {"g": list("ababacac"), "y": [1, 3, 1, 3, 1, 6, 1, 6]}
    for approach in "123":
        np.testing.assert_allclose(mr_regression("y ~ g", tiny, 4, approach, rng=1).coef, [1, 2, 5])


@pytest.mark.parametrize(("response", "family"), [("event", "binomial"), ("count", "poisson")])
def test_glm_blocks_are_averaged_without_their_bias(response, family):
    fit = mr_regression(f"{response} ~ x + z", DATA.sort_values(response), 200, "1", family=family, rng=1)
    assert fit.n_blocks == 100
    assert_near(fit, mr_regression(f"{response} ~ x + z", DATA, family=family))


@pytest.mark.parametrize(("formula", "family"), [("y ~ x + g", None), ("count ~ x + g", "poisson")])
@pytest.mark.parametrize("approach", ["1", "2"])
def test_update_and_merge(formula, family, approach):
    first, second = (
        mr_regression(formula, part, 1000, approach, family=family, rng=1) for part in (DATA[:5000], DATA[5000:])
    )
    for joint in (first + second, pickle.loads(pickle.dumps(first)).update(DATA[5000:])):
        assert (joint.nobs, joint.n_blocks) == (20_000, 20)
        assert_near(joint, mr_regression(formula, DATA, family=family))


def test_parts_that_cannot_be_averaged_are_refused():
    ordered = DATA.sort_values("y")
    with pytest.raises(ssppy.FitError, match="blocks disagree"):
        mr_regression("y ~ x", ordered[:10_000], 1000, "1", rng=1).update(ordered[10_000:])
    with pytest.raises(ssppy.FitError, match="differ in their levels"):
        mr_regression("y ~ g", DATA[DATA.g != "a"], 1000, "1", rng=1).update(DATA)
    with pytest.raises(ssppy.FitError, match="cannot be averaged in"):
        mr_regression("y ~ x", DATA, 1000, "1", rng=1).update(DATA[:2])


def test_bayesian_fields():
    fit = mr_regression("y ~ x", DATA, 1000, "2", rng=1)
    assert list(fit.summary_stats.index) == list(fit.diagnostics.index) == ["Intercept", "x", "sigma"]
    assert list(fit.summary_stats) == ["mean", "2.5%", "25%", "50%", "75%", "97.5%"]
    np.testing.assert_allclose(fit.conf_int(), fit.summary_stats[["2.5%", "97.5%"]][:2])
    assert_same_fit(fit, mr_regression("y ~ x", DATA, 1000, "1", rng=1), rtol=1e-3)


def test_a_prior_enters_once_not_once_per_block():
    prior = ssppy.NormalPrior(0.4, 0.01)
    fit = mr_regression("y ~ x", DATA, 1000, "2", prior=prior, rng=1)
    assert_near(fit, mr_regression("y ~ x", DATA).posterior(prior))


def test_replay_keeps_consecutive_blocks_and_drops_a_short_one():
    data = DATA[:2002].sort_values("y")
    fit = mr_regression("y ~ x", data, 1000, "1", replay=True)
    halves = [smf.ols("y ~ x", half).fit() for half in (data[:1000], data[1000:2000])]
    expected = sum(pd.concat([half.params, half.bse / 2**0.5], axis=1) for half in halves) / 2
    np.testing.assert_allclose(fit.summary_stats, expected)
    assert (fit.number_obs, fit.level) == (2000, 2)
    assert_same_fit(mr_regression("y ~ x", data, 1000, "3", replay=True), smf.ols("y ~ x", data[:2000]).fit())


def test_replayed_bayes_of_one_block_is_the_exact_posterior():
    replayed = mr_regression("y ~ x", DATA[:30], 30, "2", replay=True)
    exact = mr_regression("y ~ x", DATA[:30]).posterior()
    np.testing.assert_allclose(replayed.summary_stats, exact.summary_stats, atol=1e-5)
