import importlib.util
import itertools
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import ssppy
from ssppy import HierarchicalPrior, NormalPrior, QNormalPrior, mr_regression, raproj
from ssppy.bayes.mcmc import QNormalRows
from ssppy.bayes.modes import Penalty, posterior_modes
from ssppy.bayes.posterior import Marginals, posterior_of
from ssppy.results.stored import from_bytes, to_bytes
from tests.linear_data import linear_frame

DATA = linear_frame()
SMALL = DATA[:25]
QUICK = {"draws": 500, "tune": 300, "chains": 2, "rng": 1, "compute_convergence_checks": False}
needs_pymc = pytest.mark.skipif(not importlib.util.find_spec("pymc"), reason="needs the extra 'bayes'")


def by_quadrature(log_prior, q=2):
    """Posterior means and standard deviations of the slope and sigma in y ~ x - 1, straight from the rows."""
    slope, sigma = np.meshgrid(np.linspace(-2, 3, 700), np.linspace(0.2, 4, 300))
    losses = np.sum(np.abs(SMALL.y.to_numpy() - slope[0, :, None] * SMALL.x.to_numpy()) ** q, axis=1)
    log_density = log_prior(slope) - len(SMALL) * np.log(sigma) - losses / sigma**q / q
    weights = np.exp(log_density - log_density.max()).ravel()
    points = np.array([slope.ravel(), sigma.ravel()])
    return np.average(points, 1, weights), np.sqrt(np.diag(np.cov(points, aweights=weights, ddof=0)))


def assert_draws_match(draws, mean, sd):
    np.testing.assert_allclose((draws.mean(axis=0) - mean) / sd, 0, atol=0.2)
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=0.15)


def draws_of(trace):
    return np.dstack([trace.posterior["coef"], trace.posterior["sigma"]]).reshape(1000, -1)


@pytest.mark.parametrize("n", [8, 3000])
def test_the_flat_posterior_is_students_t(n):
    fit = mr_regression("y ~ x + z", DATA[:n])
    posterior, df = fit.posterior(), n - 4
    margin = stats.t.isf(0.025, df) * fit.bse * np.sqrt((df + 1) / df)
    np.testing.assert_allclose(posterior.conf_int(), np.column_stack([fit.coef - margin, fit.coef + margin]))
    np.testing.assert_allclose(posterior.cov, fit.cov * (df + 1) / (df - 2), rtol=1e-5)
    sigma = fit.sigma * np.sqrt(df + 1) / stats.chi.isf([0.025, 0.25, 0.5, 0.75, 0.975], df)
    np.testing.assert_allclose(posterior.summary_stats.loc["sigma"].iloc[1:], sigma, rtol=1e-4)


@pytest.mark.parametrize(("mean", "scale"), [(0, 0.3), (2, 0.2)], ids=["mild", "in conflict"])
def test_a_normal_prior_against_quadrature(mean, scale):
    posterior = mr_regression("y ~ x - 1", SMALL).posterior(NormalPrior(mean, scale))
    means, sds = by_quadrature(stats.norm(mean, scale).logpdf)
    np.testing.assert_allclose([posterior.coef["x"], posterior.sigma, posterior.bse["x"]], [*means, sds[0]], 1e-4)
    assert_draws_match(posterior.sample(rng=1).to_numpy(), means, sds)


def test_a_normal_prior_on_a_glm_is_conjugate_to_its_normal_approximation():
    fit = mr_regression("event ~ x + g", DATA, family="binomial")
    posterior = fit.posterior(NormalPrior(scale={"g": 0.1, "g[T.b]": 0.5}))
    information = np.linalg.inv(fit.cov)
    cov = np.linalg.inv(information + np.diag([0, 0, 4, 100, 100]))
    np.testing.assert_allclose(posterior.cov, cov)
    np.testing.assert_allclose(posterior.coef, cov @ information @ fit.coef)
    assert posterior.sigma is None


def test_a_sketchs_posterior_includes_its_own_error():
    sketch = raproj(DATA, obs_sketch=300, formula="y ~ x + z + I(2 * z)", rng=1)
    posterior, fit = pickle.loads(pickle.dumps(sketch.posterior())), sketch.fit()
    np.testing.assert_allclose(posterior.bse, fit.bse, rtol=0.01)
    assert posterior.bse["x"] > 3 * mr_regression("y ~ x + z", DATA).bse["x"]
    assert np.isnan(posterior.coef["I(2 * z)"])
    assert "sketch's own error" in str(posterior)


def test_a_prior_weighs_on_a_sketch_what_it_does_on_all_rows():
    exact = mr_regression("y ~ x + z", DATA)
    prior = NormalPrior(0, {"x": 5 * exact.bse["x"], "z": exact.bse["z"]})
    target = exact.posterior(prior)
    found = [
        raproj(DATA, obs_sketch=150, method="C", formula="y ~ x + z", rng=seed).posterior(prior) for seed in range(120)
    ]
    errors = np.array([each.coef - target.coef for each in found])
    added = np.mean([each.bse**2 - target.bse**2 for each in found], axis=0)
    assert abs(target.coef["x"] - exact.coef["x"]) > exact.bse["x"]
    np.testing.assert_allclose(errors.mean(axis=0) / errors.std(axis=0), 0, atol=0.4)
    np.testing.assert_allclose(np.log(errors.var(axis=0) / added), 0, atol=0.45)


def test_a_sketchs_quantiles_are_those_of_its_draws():
    posterior = raproj(DATA, obs_sketch=25, formula="y ~ x + z", rng=1).posterior(NormalPrior(0, 0.1))
    draws, table = posterior.sample(100_000, rng=1), posterior.summary_stats
    expected = pd.concat([draws.mean(), draws.quantile([0.025, 0.25, 0.5, 0.75, 0.975]).T], axis=1)
    np.testing.assert_allclose((table - expected.to_numpy()).div(draws.std(), axis=0), 0, atol=0.06)
    np.testing.assert_allclose(posterior.bse, draws.std()[:-1], rtol=0.02)


@pytest.mark.parametrize("prior", ["flat", NormalPrior(0.1, {"x": 0.05})])
def test_a_saved_posterior_is_the_same(prior, tmp_path):
    for posterior in (
        raproj(DATA, obs_sketch=60, formula="y ~ x + g", rng=1).posterior(prior),
        mr_regression("event ~ x", DATA, family="binomial").posterior(prior),
    ):
        posterior.save(path := tmp_path / "posterior.ssppy")
        loaded = ssppy.load(path)
        assert isinstance(loaded, ssppy.Posterior) and str(loaded) == str(posterior) and loaded.prior == posterior.prior
        pd.testing.assert_frame_equal(loaded.sample(5, rng=1), posterior.sample(5, rng=1))
        pd.testing.assert_frame_equal(loaded.tidy(), posterior.tidy())


def test_priors_pickle_and_keep_their_own_copies():
    scales = {"x": 1.0}
    priors = [NormalPrior(0, scales), QNormalPrior(None), HierarchicalPrior(pd.Index(["g", "h"]))]
    scales["x"] = 2.0
    assert pickle.loads(pickle.dumps(priors)) == [NormalPrior(0, {"x": 1}), priors[1], HierarchicalPrior(["g", "h"])]


@pytest.mark.parametrize("q", [1, 1.5, 2, 10])
def test_modes_against_a_general_optimiser(q):
    rng = np.random.default_rng(0)
    loadings, fits, scales = rng.normal(size=(3, 4)), 30 * rng.normal(size=(5, 4)), rng.lognormal(size=(5, 3))
    penalty = Penalty(loadings, np.ones((5, 3)), scales, np.full((5, 3), q))
    modes = posterior_modes(fits, np.full(5, 2.0), penalty, np.tile(np.linalg.pinv(loadings).sum(axis=1), (5, 1)))
    for row, mode in enumerate(modes):

        def objective(u, row=row):
            return np.sum((u - fits[row]) ** 2) / 8 + penalty.of_problems([row]).at(u[None])[0][0]

        assert objective(mode) < optimize.minimize(objective, mode + 0.1).fun + 1e-3


@needs_pymc
def test_the_lasso_on_a_sketch_against_quadrature():
    """Each possible fit of all rows has its own posterior, and the sketch's is their mixture."""
    fit = raproj(DATA, obs_sketch=100, formula="y ~ x - 1", rng=1).fit()
    unit = fit.bse["x"] * np.sqrt(100 / (len(DATA) + 100))  # the standard error of all rows
    centre, scale = fit.coef["x"] - 5 * unit, unit / 5  # half of those fits are shrunk all the way to the centre
    slopes = fit.coef["x"] + unit * np.linspace(-30, 30, 3000)
    fits = stats.norm.ppf((np.arange(400) + 0.5) / 400, fit.coef["x"], np.sqrt(fit.bse["x"] ** 2 - unit**2))
    weights = special.softmax(-(((slopes - fits[:, None]) / unit) ** 2) / 2 - abs(slopes - centre) / scale, axis=1)
    mean, square = weights.mean(axis=0) @ np.column_stack([slopes, slopes**2])
    trace = fit.posterior(QNormalPrior(1, scale, centre), **QUICK)
    assert_draws_match(draws_of(trace)[:, :1], mean, np.sqrt(square - mean**2))


@needs_pymc
def test_a_learned_scale_does_not_take_the_sketchs_error_for_effects():
    data, formula = DATA.assign(k=(DATA.index % 30).astype(str)), "y ~ x + k"
    fit = raproj(data, obs_sketch=200, method="sparse", formula=formula, rng=1).fit()
    trace = fit.posterior(HierarchicalPrior(), **QUICK)
    assert trace.posterior["scale"].median() < 0.7 * fit.coef.iloc[2:].std()
    np.testing.assert_allclose(trace.posterior["coef"].sel(term="x").std(), fit.bse["x"], rtol=0.2)


def test_pooling_does_not_depend_on_contrasts():
    def penalty(formula, **options):
        fit = mr_regression(formula, DATA, **options)
        (group,) = fit.posterior().mixture.likelihood.groups(HierarchicalPrior("g"))
        assert len(group.contrasts) == 3
        return np.sum((group.contrasts @ fit.coef) ** 2)

    means = DATA.groupby("g").y.mean()
    found = [penalty("y ~ g"), penalty("y ~ 0 + g"), penalty("y ~ g", contrasts={"g": "contr.helmert"})]
    np.testing.assert_allclose(found, np.sum((means - means.mean()) ** 2))


@needs_pymc
def test_sampling_agrees_with_the_closed_form():
    sketch, prior = raproj(DATA, obs_sketch=60, formula="y ~ x + z", rng=1), NormalPrior(0, 0.2)
    exact = sketch.posterior(prior).sample(20_000, rng=1).to_numpy()
    trace = sketch.posterior(prior, mcmc=True, **QUICK)
    assert trace.posterior["term"].values.tolist() == ["Intercept", "x", "z"]
    assert_draws_match(draws_of(trace), exact.mean(axis=0), exact.std(axis=0))


@needs_pymc
def test_q_normal_prior_and_likelihood_against_quadrature():
    likelihood = mr_regression("y ~ x - 1", SMALL).posterior().mixture.likelihood
    rows = QNormalRows(SMALL[["x"]].to_numpy(), SMALL.y.to_numpy(), np.ones(len(SMALL)), 1.5)
    options = {key: value for key, value in QUICK.items() if key != "rng"}
    trace = posterior_of(likelihood, QNormalPrior(1, 0.1), False, 1, options, rows=rows)
    assert_draws_match(draws_of(trace), *by_quadrature(lambda slope: -np.abs(slope / 0.1), q=1.5))
    marginals = Marginals.of(trace, likelihood)
    loaded = from_bytes(to_bytes(marginals, rows=False), "", None)
    assert loaded.trace.posterior.identical(trace.posterior) and loaded.trace.sample_stats.equals(trace.sample_stats)
    pd.testing.assert_frame_equal(loaded.diagnostics(), marginals.diagnostics())
    np.testing.assert_allclose(loaded.summary_stats()["50%"], np.median(draws_of(trace), axis=0))


@needs_pymc
def test_a_hierarchical_prior_pools_levels_that_do_not_differ():
    data = DATA.assign(k=(DATA.index % 15).astype(str))
    sampler = {key: value for key, value in QUICK.items() if key != "rng"}
    fit = mr_regression("y ~ x + k", data, 1000, "2", prior=HierarchicalPrior(), sampler=sampler, rng=1)
    assert fit.coef.iloc[2:].std() < 0.5 * mr_regression("y ~ x + k", data).coef.iloc[2:].std()
    assert fit.trace.posterior["group"].values.tolist() == ["k"]
    assert (fit.diagnostics["Rhat"] < 1.05).all()
    np.testing.assert_allclose(fit.coef, fit.trace.posterior["coef"].mean(["chain", "draw"]))


@needs_pymc
def test_two_hierarchical_groups_against_their_marginal_likelihood():
    fit = mr_regression("count ~ g + h", DATA[:300], family="poisson")
    trace = fit.posterior(HierarchicalPrior(), **QUICK)
    groups, information = fit.posterior().mixture.likelihood.groups(HierarchicalPrior()), np.linalg.inv(fit.cov)
    contrasts = np.vstack([group.contrasts for group in groups])
    seen, noise = contrasts @ fit.coef, contrasts @ fit.cov.to_numpy() @ contrasts.T
    widths = np.sqrt([np.mean((seen**2 + np.diag(noise))[part]) for part in (slice(3), slice(3, 4))])
    # Equal steps in the half-Cauchy priors' probability leave the likelihood as the weight.
    steps, means, weights = stats.halfcauchy.ppf(np.arange(0.5, 30) / 30), [], []
    for scales in itertools.product(*np.outer(widths, steps)):
        variances = np.repeat(scales, [3, 1]) ** 2
        weights.append(stats.multivariate_normal.pdf(seen, cov=noise + np.diag(variances)))
        means.append(np.linalg.solve(information + contrasts.T / variances @ contrasts, information @ fit.coef))
    sampled = trace.posterior["coef"].mean(["chain", "draw"]).to_numpy()
    np.testing.assert_allclose((sampled - np.average(means, 0, weights)) / fit.bse, 0, atol=0.15)


def test_without_pymc_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymc", None)
    with pytest.raises(ImportError, match='extra "bayes"'):
        mr_regression("y ~ x", DATA).posterior(QNormalPrior(1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.posterior("lasso"), "prior must be"),
        (lambda fit: fit.posterior(QNormalPrior(0.5)), r"q must be a number in \[1, 10\]"),
        (lambda fit: fit.posterior(NormalPrior(scale=0)), "scale must be"),
        (lambda fit: fit.posterior(NormalPrior(scale={"X": 1})), "Did you mean 'x'"),
        (lambda fit: fit.posterior(NormalPrior({"Intercept": 1})), "a mean but no scale"),
        (lambda fit: fit.posterior(HierarchicalPrior()), "at least two slopes"),
        (lambda fit: fit.posterior(draws=10), "closed form"),
        (lambda fit: mr_regression("y ~ x", DATA[:4]).posterior(), "degrees of freedom"),
    ],
)
def test_clear_errors(call, message):
    with pytest.raises(ssppy.SsppyError, match=message):
        call(mr_regression("y ~ x", DATA))
