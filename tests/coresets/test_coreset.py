import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import example, given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import optimize, special, stats

import ssppy
from ssppy import coreset
from tests.helpers import model_matrix

N = 10_000
MODELS = [
    ("count", "poisson-identity", {}),
    ("count", "poisson-sqrt", {}),
    ("flag", "logistic", {}),
    ("y", "linear", {}),
    ("y", "lq", {"q": 1.4}),
    ("y", "lq", {"q": 1}),
]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    a, b = rng.random((2, N))
    responses = {
        "count": rng.poisson(3 + 4 * a - b),
        "flag": rng.random(N) < special.expit(3 * a - 2),
        "y": 1 + a - b + rng.standard_t(5, N),
        "edge": rng.poisson(np.maximum(8 * a - 3 + b, 0)),
    }
    levels = np.append(rng.choice(list("pq"), N - 12), ["rare"] * 12)
    return pd.DataFrame({"a": a, "b": b, "g": levels} | responses, index=np.arange(N)[::-1])


def losses(model, options, eta, y):
    if model.startswith("poisson"):
        return -stats.poisson.logpmf(y, eta if model == "poisson-identity" else eta**2)
    if model == "logistic":
        return -stats.bernoulli.logpmf(y.astype(int), special.expit(eta))
    return abs(y - eta) ** options.get("q", 2)


def reference_fit(model, options, x, y, weights):
    if model == "lq":
        # A simplex search shares nothing with the solvers, and copes with the kink.
        coef = np.zeros(x.shape[1])
        for _ in range(3):
            tight = {"xatol": 1e-9, "fatol": 1e-10}
            loss = lambda coef: weights @ losses(model, options, x @ coef, y)  # noqa: E731
            coef = optimize.minimize(loss, coef, method="Nelder-Mead", options=tight).x
        return coef
    link = sm.families.links.Identity() if model == "poisson-identity" else sm.families.links.Sqrt()
    family = {"logistic": sm.families.Binomial(), "linear": sm.families.Gaussian()}.get(model)
    return sm.GLM(y * 1.0, x, family or sm.families.Poisson(link), var_weights=weights).fit(tol=1e-12).params


@pytest.mark.filterwarnings("ignore:The .* link function does not respect")
@pytest.mark.parametrize(("response", "model", "options"), MODELS)
def test_the_table_its_loss_its_fit_and_refine(data, response, model, options):
    small = coreset(f"{response} ~ a + b", data, 600, model, rng=1, **options)
    pd.testing.assert_frame_equal(small.data.drop(columns="weight"), data.iloc[small.index])
    assert small.data.weight.sum() == pytest.approx(N) and abs(len(small) - 600) < 100
    x, y, rows, fit = (
        model_matrix("~ a + b", data).to_numpy(),
        data[response].to_numpy(),
        small.index,
        small.fit(),
    )
    for coef in (fit.coef, fit.coef + np.array([1, 0.5, -0.5])):
        each = losses(model, options, x @ coef.to_numpy(), y)
        assert small.loss(coef) == pytest.approx(small.weights @ each[rows])
        assert small.loss(coef[::-1], full=True) == pytest.approx(each.sum())
        assert small.loss(coef) == pytest.approx(each.sum(), rel=0.2)
    np.testing.assert_allclose(fit.coef, reference_fit(model, options, x[rows], y[rows], small.weights), atol=1e-4)
    full = fit.refine().coef
    np.testing.assert_allclose(full, reference_fit(model, options, x, y, np.ones(N)), atol=1e-4)
    assert np.all(abs(fit.coef - full) < 4 * np.sqrt(np.diag(fit.cov_sampling)))


@pytest.mark.parametrize(("response", "model", "options"), MODELS)
def test_rare_levels_survive_and_sources_change_nothing(data, response, model, options, tmp_path):
    data.to_parquet(tmp_path / "rows.parquet")
    expected = coreset(f"{response} ~ a + g", data, 200, model, rng=1, **options)
    assert (expected.data.g == "rare").sum() == 12
    for other in (tmp_path / "rows.parquet", dd.from_pandas(data, npartitions=3, sort=False)):
        with ssppy.settings(chunk_rows=1300):
            small = coreset(f"{response} ~ a + g", other, 200, model, rng=1, **options)
        np.testing.assert_array_equal(small.index, expected.index)
        np.testing.assert_allclose(small.fit().coef, expected.fit().coef, atol=1e-6)


@pytest.mark.parametrize(("model", "power"), [("poisson-identity", 1), ("poisson-sqrt", 2)])
def test_the_bounded_fit_is_the_optimum_under_every_rows_constraint(data, model, power):
    data = data[:1500]
    small, x, y = (
        coreset("edge ~ a + b", data, 100, model, eta=0.05, rng=1),
        model_matrix("~ a + b", data),
        data.edge,
    )
    x, y = x.to_numpy(), y.to_numpy()
    for fit, rows, weights in [(small.fit(), small.index, small.weights), (small.fit().refine(), ..., 1)]:

        def loss(coef, rows=rows, weights=weights):
            eta = np.maximum(x[rows] @ coef, 1e-9)
            return np.sum(weights * (eta**power - power * y[rows] * np.log(eta))) / len(x)

        bound = optimize.LinearConstraint(x, 0.05)
        best = optimize.minimize(loss, [1, 1, 1], method="SLSQP", constraints=bound, tol=1e-13).x
        np.testing.assert_allclose(fit.coef, best, atol=1e-4)
        assert 0.05 <= (x @ fit.coef.to_numpy()).min() < 0.05 + 1e-6
    assert small.loss([-1, 1, 1], full=True) == np.inf


@settings(max_examples=15)
@given(
    st.integers(0, 10_000),
    st.sampled_from([1, 5, 25]),
    st.sampled_from(["identity", "sqrt"]),
    st.floats(0, 1),
)
@example(8208, 1, "identity", 1.0)
@example(8209, 1, "identity", 1.0)
def test_no_poisson_fit_is_infeasible(seed, columns, link, eta):
    rng = np.random.default_rng(seed)
    x = rng.standard_t(4, (3000, columns))
    table = pd.DataFrame(x).add_prefix("x").assign(y=rng.poisson(np.maximum(1 + x[:, 0], 0)))
    coef = coreset("y ~ .", table, 150, f"poisson-{link}", eta=eta, rng=seed).fit().coef.to_numpy()
    assert (coef[0] + x @ coef[1:]).min() >= eta


def test_the_bound_counts_the_offset_and_can_be_impossible(data):
    fit = coreset("count ~ a + offset(-9 * b)", data, 200, "poisson-identity", rng=1).fit()
    assert fit.predict(type="link").min() >= 1e-6
    with pytest.raises(ssppy.FitError, match="intercept"):
        coreset("count ~ I(a - 0.5) - 1", data, 200, "poisson-identity")


def test_the_logistic_coreset_keeps_far_rows_and_rare_events(data):
    far = data.assign(a=np.where(np.arange(N) < 3, 500, data.a), flag=data.flag & (np.arange(N) >= 3))
    small = coreset("flag ~ a", far, 200, "logistic", rng=1)
    assert {0, 1, 2} <= set(small.index)
    assert small.loss(full=True) < 1.03 * small.loss(small.fit().refine().coef, full=True)
    assert coreset("I(b > 0.998) ~ a", data, 200, "logistic", rng=1).data.b.gt(0.998).sum() >= 10


@pytest.mark.parametrize(("response", "coef"), [("I(1 + 2 * a)", [1, 2]), ("I(3 + 0 * a)", [3, 0])])
def test_lq_fits_a_response_without_noise(data, response, coef):
    np.testing.assert_allclose(coreset(f"{response} ~ a", data, 100, "lq", q=1.5, rng=1).fit().coef, coef, atol=1e-8)


def test_lq_is_unmoved_by_a_large_mean(data):
    plain, moved = (coreset(f"I(y + {by}) ~ a", data, N, "lq", q=1.2).fit() for by in (0, 1e8))
    np.testing.assert_allclose([moved.coef - [1e8, 0], moved.bse], [plain.coef, plain.bse], rtol=1e-3)


def test_complexity_figures_in_closed_form():
    table = {"y": np.repeat([0, 1], [75, 25]), "k": np.repeat([1, 4, 9], [30, 40, 30])}
    assert coreset("y ~ 1", table, 100, "logistic").complexity == ("mu", pytest.approx(3), "estimate")
    assert coreset("k ~ 1", table, 100, "poisson-sqrt").complexity.value == pytest.approx(460 / 60)
    best = max(100 * b / np.abs(b - table["k"]).sum() for b in (1, 4, 9))
    assert coreset("k ~ 1", table, 100, "poisson-identity").complexity.value == pytest.approx(best)
    assert coreset("k ~ y", table, 100, "lq").complexity == ("total sensitivity", 3, "upper bound")
    assert coreset("y ~ I(y - 0.5)", table, 100, "logistic").complexity.value == np.inf


def test_the_linear_posterior_is_as_wide_as_the_fit(data):
    small = coreset("y ~ a + b", data, 600, "linear", rng=1)
    np.testing.assert_allclose(small.posterior().coef, small.fit().coef)
    np.testing.assert_allclose(small.posterior().bse, small.fit().bse, rtol=0.02)


@pytest.mark.parametrize(
    ("response", "model", "family"),
    [("y", "linear", "gaussian"), ("flag", "logistic", "binomial"), ("count", "poisson-sqrt", "poisson(link='sqrt')")],
)
def test_a_prior_weighs_what_it_would_on_all_rows(data, response, model, family):
    whole = ssppy.glm(f"{response} ~ a", data, family)
    prior = ssppy.NormalPrior(scale={"a": whole.bse["a"]})  # which halves the slope
    small = coreset(f"{response} ~ a", data, 1000, model, rng=1)
    found, wanted = small.posterior(prior), whole.posterior(prior)
    assert found.coef["a"] / small.fit().coef["a"] == pytest.approx(wanted.coef["a"] / whole.coef["a"], rel=0.1)
    assert wanted.bse["a"] < found.bse["a"] < 0.7 * small.fit().bse["a"]


@pytest.mark.parametrize("q", [1, 1.5])
def test_the_lq_likelihood_is_that_of_all_rows_with_the_fits_error(data, q, monkeypatch):
    """Integrated on a grid, which is far quicker than sampling it."""
    monkeypatch.setattr("ssppy.coresets.result.posterior_of", lambda *given: (given[0], given[-1]))
    small = coreset("y ~ offset(a - b)", data, 4000, "lq", q=q, rng=1)
    (likelihood, rows), fit = small.posterior(), small.fit()
    u = np.linspace(-6, 6, 201)
    density = special.softmax([rows.log_likelihood(np, likelihood, np.array([each]), 0.0) for each in u])
    assert abs(density @ u) < 0.3 and np.sqrt(density @ u**2) == pytest.approx(1, abs=0.2)
    assert rows.weights.sum() == pytest.approx(N)
    variance = likelihood.root.item() ** 2 * (1 + likelihood.sampling_error.cov().item())
    assert variance == pytest.approx(fit.bse.item() ** 2, rel=0.01)


def test_a_coreset_shows_plots_and_pickles_without_its_data(data):
    small = coreset("count ~ a + b", data, 100, "poisson-identity", rng=1)
    restored = pickle.loads(saved := pickle.dumps(small))
    assert len(saved) < 100_000 and "rho (estimate)" in restored._repr_html_() and small.plot().axes
    pyplot.close("all")
    pd.testing.assert_series_equal(restored.fit().bse, small.fit().bse)
    assert restored.loss(data=data) == pytest.approx(small.loss(full=True))
    with pytest.raises(ssppy.DataError, match="data="):
        restored.loss(full=True)
    with pytest.raises(ssppy.SsppyError, match="coef must be 3"):
        small.loss([1, 2])


@pytest.mark.parametrize(
    ("formula", "size", "model", "options", "message"),
    [
        ("y ~ a", 100, "poisson-sqrt", {}, r"y is -[\d.]+ in row \d+"),
        ("count ~ a", 100, "logistic", {}, "between 0 and 1"),
        ("y ~ a", 100, "poisson", {}, "model must be one of"),
        ("y ~ a", 100, "lq", {"q": 3}, r"q must be a number in \[1, 2\]"),
        ("y ~ a", 100, "linear", {"q": 1}, "q applies"),
        ("y ~ a", 100, "linear", {"eta": 1}, "eta applies"),
        ("y ~ a + b", 3, "linear", {}, "size must be more"),
    ],
)
def test_refusals(data, formula, size, model, options, message):
    with pytest.raises(ssppy.SsppyError, match=message):
        coreset(formula, data, size, model, **options)
