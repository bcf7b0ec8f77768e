"""cluster= and an estimated theta on subsamples, and through refine()."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special

import ssppy


def clustered_rows(seed, sizes):
    rng, firm = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    x, noise = (0.5 * rng.normal(size=len(sizes))[firm] + 0.75**0.5 * rng.normal(size=len(firm)) for _ in range(2))
    data = pd.DataFrame({"firm": firm, "year": rng.integers(0, 30, len(firm)), "x": x, "y": x + noise})
    counts = rng.poisson(np.exp(1 + x / 2) * rng.gamma(2, 1 / 2, len(x)))
    return data.assign(event=special.ndtr(noise) < special.expit(x - 2), kind=np.digitize(data.y, [-1, 1]), k=counts)


DATA = clustered_rows(0, [200] * 100)
PORTS = [
    (ssppy.ssp_glm, "event", {}),
    (ssppy.ssp_glm, "event", {"sampling_method": "withReplacement"}),
    (ssppy.ssp_relogit, "event", {}),
    (ssppy.ssp_glm_rf, "event", {}),
    (ssppy.ssp_softmax, "kind", {}),
    (ssppy.ssp_quantreg, "y", {"B": 1, "tau": [0.3, 0.5]}),
]


@pytest.mark.parametrize(("port", "response", "options"), PORTS)
def test_every_port_clusters_and_refine_keeps_it(port, response, options):
    fit, plain = (port(f"{response} ~ x", DATA, 500, 4000, rng=1, cluster=by, **options) for by in ("firm", None))
    assert_allclose(fit.coef, plain.coef)
    assert_allclose(fit.cov_sampling, plain.cov_sampling)
    whole, stepped = fit.refine(), fit.refine(steps=2)
    for each in (fit, whole, stepped):
        assert (each.cov_type, each.df_resid, each.n_clusters) == ("cluster", 99, (100,))
    assert np.ravel(whole.bse)[0] > 2 * np.ravel(plain.refine().bse)[0]
    assert_allclose(stepped.bse, whole.bse, rtol=0.15)
    assert_allclose(np.diag(fit.cov), np.diag(whole.cov + fit.cov_sampling), rtol=0.35)


def test_refined_softmax_matches_statsmodels():
    fit = ssppy.ssp_softmax("kind ~ x + factor(year %% 3)", DATA, 500, 1000, cluster="firm", rng=1).refine()
    options = {"cov_type": "cluster", "cov_kwds": {"groups": DATA.firm.to_numpy()}}
    theirs = smf.mnlogit("kind ~ x + C(year % 3)", DATA).fit(disp=False, **options)
    assert_allclose(fit.bse, theirs.bse.iloc[[0, 3, 1, 2]], rtol=1e-4)


def test_two_ways_and_text_keys_survive_saving(tmp_path):
    data = DATA.assign(person=[f"person {at // 2}" for at in range(len(DATA))])
    ssppy.ssp_glm("event ~ x", data, 200, 500, cluster=["person", "year"], rng=1).save(tmp_path / "fit")
    fit = ssppy.load(tmp_path / "fit")
    assert fit.df_resid == 29
    assert_allclose(fit.refine(data=data).bse, ssppy.glm("event ~ x", data, "binomial", cluster="person + year").bse)


def test_intervals_cover_when_a_few_clusters_hold_most_rows():
    """The plain clustered sandwich covers about 75% here."""
    sizes, covered = 1 + np.exp(2 * special.ndtri(np.linspace(0.01, 0.99, 50)) + 2.5).astype(int), []
    for seed in range(100):
        data = clustered_rows(seed, sizes)
        limits = ssppy.ssp_glm("y ~ x", data, 200, 600, "gaussian", cluster="firm", rng=seed).conf_int()
        covered.append((limits[0] < [0, 1]) & (limits[1] > [0, 1]))
    assert 0.89 < np.mean(covered) < 0.99


def test_size_for_knows_that_more_rows_do_not_lessen_clustering():
    fit = ssppy.ssp_glm("y ~ x", DATA, 200, 600, "gaussian", cluster="firm", rng=1)
    with pytest.raises(ssppy.SsppyError, match="Even the full data"):
        fit.size_for({"Intercept": fit.refine().bse["Intercept"] / 2})


def test_theta_of_a_subsample_is_near_that_of_all_rows():
    whole = ssppy.glm("k ~ x", DATA, "negative.binomial")
    fits = [ssppy.ssp_glm("k ~ x", DATA, 300, 1500, "negative.binomial", rng=seed) for seed in range(20)]
    assert 0.6 < np.sqrt(np.mean([((fit.theta - whole.theta) / fit.theta_se) ** 2 for fit in fits])) < 1.4
    assert_allclose([fits[0].refine().theta, fits[0].refine().llf], [whole.theta, whole.llf])
