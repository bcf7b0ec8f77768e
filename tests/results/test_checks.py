import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import special, stats

import ssppy
from tests.helpers import simulated


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("normal", "gaussian"),
        ("y", "binomial(link='probit')"),
        ("cbind(count, 2 - y)", "binomial"),
        ("count", "poisson"),
        ("count", "tweedie(1.5)"),
        ("count", "negative.binomial(2)"),
        ("positive", "Gamma(link='log')"),
    ],
)
def test_evaluation_gives_the_fits_deviance(response, family):
    data = simulated(2000)
    fit = ssppy.glm(f"{response} ~ x + g", data, family, weights="t")
    assert fit.evaluate()["deviance"] == pytest.approx(fit.deviance)
    pd.testing.assert_series_equal(fit.evaluate(data), fit.evaluate())


@pytest.mark.parametrize(("formula", "error"), [("rare ~ g", 1e-12), ("rare ~ x + g", 1e-5)])
def test_the_auc_is_the_rank_statistic(formula, error):
    fit, new = ssppy.glm(formula, simulated(), "binomial"), simulated(100_000)
    predicted, found = fit.predict(new), fit.evaluate(iter([new[:30_000], new[30_000:]]))
    events, others = predicted[new.rare == 1], predicted[new.rare == 0]
    assert found.auc == pytest.approx(stats.mannwhitneyu(events, others)[0] / len(events) / len(others), abs=error)
    assert (found.n, found.brier) == pytest.approx((len(new), np.mean((new.rare - predicted) ** 2)))


def test_classes_and_quantiles_are_evaluated():
    data = simulated(3000)
    fit = ssppy.ssp_softmax("kind ~ x", data, 300, 600, rng=1).refine()
    expected = [fit.deviance, np.mean(fit.predict().idxmax(axis=1) == data.kind)]
    np.testing.assert_allclose(fit.evaluate()[["deviance", "accuracy"]], expected)
    fit = ssppy.ssp_quantreg("normal ~ x", data, 300, 600, tau=[0.2, 0.7], rng=1).refine()
    np.testing.assert_allclose(fit.evaluate().loc["share_below"], [0.2, 0.7], atol=1e-3)


def test_an_unseen_level_can_be_nan():
    fit, new = ssppy.glm("y ~ x * g", simulated(2000), "binomial"), simulated(2000)[:5].copy()
    expected = fit.predict(new, interval="confidence")
    new.loc[1, "x"], new.loc[3, "g"], expected.loc[[1, 3]] = np.nan, "new", np.nan
    pd.testing.assert_frame_equal(fit.predict(new, interval="confidence", unseen="nan"), expected)
    with pytest.raises(ssppy.DataError, match="'new'"):
        fit.predict(new)


@pytest.mark.parametrize("k", [3, 12])
def test_softmax_limits_are_the_delta_methods(k):
    data = simulated(3000).assign(c=lambda d: (d.index + (d.x > 0) * (d.index % 2)) % k)
    fit = ssppy.ssp_softmax("c ~ x", data, 500, 1000, rng=1)
    found = fit.predict({"x": [1.5]}, interval="confidence").iloc[0]
    p = found["mean"].to_numpy()
    slopes = np.kron(((np.eye(k) - p) / (1 - p[:, None]))[:, 1:], [1, 1.5])
    margin = 1.959964 * np.sqrt(np.diag(slopes @ fit.cov.to_numpy() @ slopes.T))
    np.testing.assert_allclose(found["upper"], special.expit(special.logit(p) + margin), rtol=1e-6)


def test_plots_show_the_datas_means():
    data = simulated(3000)
    fit = ssppy.glm("y ~ x + g", data, "binomial")
    predicted, observed = fit.plot(kind="calibration").axes[0].lines[0].get_data()
    assert (np.mean(predicted), np.mean(observed)) == pytest.approx([data.y.mean()] * 2, abs=1e-3)
    residuals = fit.plot(kind="residuals", x="z").axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(np.array(residuals, float), (data.y - fit.predict()).groupby(data.z).mean())
    x, mean = fit.plot(kind="effect", x="x").axes[0].lines[0].get_data()
    assert mean[7] == pytest.approx(fit.predict(data.assign(x=x[7])).mean())
    separated = ssppy.glm("y ~ x + g", data.assign(y=data.y * (data.g != "b")), "binomial")
    assert np.isfinite(separated.plot(kind="effect", x="x").axes[0].lines[0].get_ydata()).all()
    with pytest.raises(ssppy.SsppyError, match="no sampled rows"):
        fit.plot(kind="sample")
    pyplot.close("all")


def test_the_summary_of_a_large_factor_is_short():
    data = simulated(3000).assign(h=lambda d: (d.index % 150).astype(str), same=lambda d: d.h)
    fit = ssppy.glm("normal ~ h + same + x", data)
    text = str(fit.summary())
    assert len(text.splitlines()) < 55
    assert all(part in text for part in ("\nx ", "more of h", "summary(full=True)", "143 more"))
    assert len(str(fit.summary(full=True)).splitlines()) > 300


@pytest.mark.parametrize(
    ("response", "event"),
    [("y", "y = 1"), ("normal > 0", "normal > 0"), ("b", "b = True"), ("s", "s = 'yes'"), ("g", "g other than 'a'")],
)
def test_the_summary_names_the_event(response, event):
    data = simulated(2000).assign(b=lambda d: d.y == 1, s=lambda d: np.where(d.y, "yes", "no"))
    assert f"The event is {event}." in str(ssppy.glm(f"{response} ~ x", data, "binomial"))


def test_odds_ratios():
    fit = ssppy.glm("y ~ x", simulated(2000), "binomial")
    table = fit.tidy(0.1, exponentiate=True)
    np.testing.assert_allclose(table[["conf_low", "conf_high"]], np.exp(fit.conf_int(0.1)))
    np.testing.assert_allclose(table[["estimate", "p_value"]].T, [np.exp(fit.coef), fit.pvalues])


def test_plots_where_the_baseline_has_no_events():
    data = simulated(3000).assign(g=np.repeat(list("abc"), [300, 300, 2400]), y=lambda d: d.y * (d.g != "a"))
    fit = ssppy.glm("y ~ g + x", data, "binomial")
    drawn = fit.plot("effect", x="g").axes[0].containers[0][0].get_ydata().astype(float)
    assert drawn[1:] == pytest.approx([fit.predict(data.assign(g=level)).mean() for level in "bc"])
    assert fit.plot().axes[0].get_yticklabels()[0].get_text() == "g[T.b] (not estimable)"
    pyplot.close("all")


@pytest.mark.parametrize(("formula", "cluster"), [("y ~ x + far + factor(id)", None), ("y ~ x + far", "id %% 3")])
def test_a_slopes_unit_follows_its_column_alone(formula, cluster):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(4000, 3)) * [1, 1, 500] + [0, 0, 1e6], columns=["y", "x", "far"])
    panel = ssppy.glm(formula, data.assign(id=np.arange(4000) % 300), cluster=cluster).plot().axes[0]
    assert [label.get_text() for label in panel.get_yticklabels()[:2]] == ["x", "far (per 1,000)"]
    pyplot.close("all")
