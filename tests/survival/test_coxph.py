"""coxph beyond the cases that compat/ checks against R."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.duration.hazard_regression import PHReg

import ssppy
from ssppy.exact import start_sample
from ssppy.survival import concordance, maximum

FORMULA = "Surv(time, status) ~ x + g + strata(site)"


def simulated(n=600):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(
        {"x": rng.lognormal(size=n), "g": rng.choice(list("abc"), n), "site": rng.choice(["p", "q"], n)}
    )
    time = rng.exponential(50, n) / np.sqrt(data.x)
    return data.assign(time=time, start=time * rng.random(n) / 2, status=rng.random(n) < 0.7, id=np.arange(n) % 37)


def test_matches_statsmodels():
    data = simulated()
    theirs = PHReg(data.time, data[["x"]], data.status, entry=data.start, strata=data.site).fit()
    fit = ssppy.coxph("Surv(start, time, status) ~ x + strata(site)", data)
    assert_allclose([fit.coef["x"], fit.bse["x"]], [theirs.params[0], theirs.bse[0]], rtol=1e-6)


@pytest.mark.parametrize("response", ["time", "ceiling(time)", "start, time"])
def test_passes_over_a_file_agree_with_rows_held_whole(response, tmp_path, monkeypatch):
    data, formula = simulated(45_000), FORMULA.replace("time", response)
    data.sort_values("site").to_parquet(tmp_path / "d.parquet")
    with ssppy.settings(chunk_rows=7000):
        fit = ssppy.coxph(formula, tmp_path / "d.parquet", cluster="id")
    monkeypatch.setattr(start_sample, "_HELD_WHOLE", 10**6)
    whole = ssppy.coxph(formula, data, cluster="id")
    assert_allclose(fit.tidy().iloc[:, :2], whole.tidy().iloc[:, :2], atol=1e-8)
    assert_allclose(fit.baseline_hazard().hazard, whole.baseline_hazard().hazard, rtol=1e-6)


def test_dask():
    frame = pytest.importorskip("dask.dataframe").from_pandas(data := simulated(), npartitions=3)
    fits = [ssppy.coxph(FORMULA, each) for each in (data, frame)]
    assert_allclose(*(fit.test_ph() for fit in fits), rtol=1e-6)
    assert_allclose(*(fit.evaluate() for fit in fits))


@pytest.mark.parametrize(("level", "marked"), [("c", ["g[T.c]"]), ("a", ["g[T.b]", "g[T.c]"])])
def test_a_level_with_no_events_is_not_estimable(level, marked):
    data = simulated()
    fit = ssppy.coxph(FORMULA, data.assign(status=data.status & (data.g != level)))
    rest = ssppy.coxph(FORMULA, data[data.g != level])
    assert fit.not_estimable == marked
    ours, theirs = (each.predict_survival(data[data.g == "b"], 30, interval="confidence") for each in (fit, rest))
    assert_allclose(ours, theirs, atol=1e-6)
    assert fit.predict_survival(data[data.g == level], 30, interval="confidence")["lower"].isna().all(axis=None)
    assert_allclose(fit.tidy().loc["x"], rest.tidy().loc["x"], rtol=1e-5)
    assert_allclose(fit.test_ph("identity").loc["x"], rest.test_ph("identity").loc["x"], rtol=1e-4)


def test_a_far_row_does_not_hide_the_maximum():
    data = simulated()
    far = pd.concat([data, data[:1].assign(x=-1e9, status=False)])
    assert_allclose(ssppy.coxph(FORMULA, far).coef, ssppy.coxph(FORMULA, data).coef, rtol=1e-5)


@pytest.mark.parametrize("n", [600, 45_000])
@pytest.mark.parametrize("far", [45, 100, 400])
def test_a_late_entry_with_a_far_hazard_leaves_the_others_their_digits(n, far):
    """It has the one event of its short interval, so its term of the likelihood is 0 and the fit is the others'."""
    data = simulated(n).assign(x=lambda rows: np.log(rows.x) / 2, time=lambda rows: np.ceil(rows.time), w=1.5)
    more = pd.concat([data, data[:1].assign(x=far, start=40.2, time=40.5, status=True)], ignore_index=True)
    formula = "Surv(start, time, status) ~ x + g + strata(site)"
    fit, rest = (ssppy.coxph(formula, each, weights="w", cluster="id") for each in (more, data))
    assert_allclose(fit.coef, rest.coef, atol=1e-7)
    assert_allclose(fit.cov, rest.cov, rtol=1e-5)
    assert_allclose(fit.llf, rest.llf - 1.5 * np.log(1.5), rtol=1e-9)
    assert_allclose(fit.test_ph("identity"), rest.test_ph("identity"), rtol=1e-4)
    curves = [each.predict_survival(data[:3], [5, 90], interval="confidence") for each in (fit, rest)]
    assert_allclose(*curves, atol=1e-6)


def test_a_late_entry_with_a_far_offset():
    data = simulated().assign(o=0.0)
    more = pd.concat([data, data[:1].assign(o=80.0, start=40.2, time=40.2001, status=True)])
    fit, rest = (ssppy.coxph("Surv(start, time, status) ~ x + offset(o)", each) for each in (more, data))
    assert_allclose([fit.coef["x"], fit.null_deviance], [rest.coef["x"], rest.null_deviance], rtol=1e-7)


@pytest.mark.parametrize("term", ["log(x)", "sqrt(x)"])
def test_a_last_step_without_a_pass_moves_the_likelihood_and_the_baseline(term, monkeypatch):
    data, formula = simulated(400_000), f"Surv(ceiling(time), status) ~ {term} + g"
    fit = ssppy.coxph(formula, data)
    monkeypatch.setattr(maximum, "_MANY_EVENTS", np.inf)
    exact = ssppy.coxph(formula, data)
    assert_allclose(fit.llf, exact.llf, rtol=1e-13)
    assert_allclose(fit.baseline_hazard(), exact.baseline_hazard(), rtol=1e-9)
    assert_allclose(fit.bse, exact.bse, rtol=1e-6)


def test_members_and_storing(tmp_path):
    fit = ssppy.coxph(FORMULA, data := simulated())
    fit.save(tmp_path / "f")
    loaded = ssppy.load(tmp_path / "f")
    times = loaded.baseline_hazard().query("strata == 'site=p'").time
    assert_allclose(
        loaded.predict_survival(data, times)[data.site == "p"], fit.predict_survival(None, times)[data.site == "p"]
    )
    assert_allclose(loaded.test_ph(data=data), fit.test_ph())
    assert_allclose(fit.predict(data.assign(g="a"), type="link"), data.x * fit.coef["x"])
    assert "Hazard ratio" in str(loaded)
    assert fit.anova().df.tolist() == [1, 2]
    smaller = ssppy.coxph("Surv(time, status) ~ x + strata(site)", data)
    assert_allclose(ssppy.anova(smaller, fit).statistic.iloc[1], 2 * (fit.llf - smaller.llf))
    assert len(fit.plot("survival").axes[0].lines) == 2
    assert fit.plot().axes
    assert fit.predict_survival(data[:1].assign(site="z"), 5, unseen="nan").isna().all(axis=None)
    with pytest.raises(ssppy.SsppyError, match="coxph"):
        ssppy.glm(FORMULA, data)


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ("time - 1, status", r"in row \d+.*negative"),
        ("time, start, status", "in row 0.*after"),
        ("time, status * 0", "no events"),
        ("time, status * 2", "both 0 and 2"),
        ("time, status * 3", "The status is 3 in row"),
    ],
)
def test_bad_responses(response, message):
    with pytest.raises(ssppy.DataError, match=message):
        ssppy.coxph(f"Surv({response}) ~ x", simulated())


def test_a_late_missing_value_in_a_large_table_drops_its_row():
    data = simulated(200_500)
    data.loc[150_001, "x"] = np.nan
    fits = [ssppy.coxph("Surv(ceiling(time), status) ~ x", each) for each in (data, data.dropna())]
    assert fits[0].nobs == 200_499
    assert_allclose(*(fit.coef for fit in fits), rtol=1e-8)


def test_sampled_concordance_is_within_its_stated_error(monkeypatch):
    fit = ssppy.coxph(FORMULA, simulated(20_000))
    exact = fit.evaluate()
    monkeypatch.setattr(concordance, "MOST_ROWS", 3000)
    sampled = fit.evaluate()
    assert exact.concordance_error == 0
    assert 0 < abs(sampled.concordance - exact.concordance) < 3 * sampled.concordance_error


@pytest.mark.parametrize(
    ("function", "formula", "message"),
    [
        (ssppy.coxph, "Surv(time, status) ~ x + tt(x)", "split each row"),
        (ssppy.coxph, "Surv(time, status) ~ x + g:tt(x)", "split each row"),
        (ssppy.coxph, "Surv(time, status) ~ x + frailty(id)", "cluster="),
        (ssppy.coxph, "Surv(time, status) ~ pspline(x)", r"ns\(x"),
        (ssppy.glm, "time ~ x + strata(site)", r"coxph.*factor\(g\)"),
        (ssppy.mr_regression, "time ~ x + strata(site)", "coxph"),
        (ssppy.glm, "x ~ I(Surv(time, status))", "coxph"),
        (ssppy.mr_regression, "Surv(time, status) ~ x", "coxph"),
    ],
)
def test_functions_of_the_survival_package_that_do_not_apply(function, formula, message):
    with pytest.raises(ssppy.FormulaError, match=message):
        function(formula, simulated())


def test_surv_is_not_a_covariate():
    with pytest.raises(ssppy.FormulaError, match="cannot be a covariate"):
        ssppy.coxph("Surv(time, status) ~ x + Surv(start, status)", simulated())


@pytest.mark.parametrize("as_dates", [False, True])
def test_times_are_read_in_the_unit_of_the_response(as_dates):
    data, origin = simulated().assign(time=lambda rows: np.ceil(rows.time)), pd.Timestamp("2020-01-01")
    data = data.assign(entry=origin, exit=origin + pd.to_timedelta(data.time, unit="D"))
    data = data.assign(entry=data.entry.dt.date, exit=data.exit.dt.date) if as_dates else data
    plain, by_span, by_date = (
        ssppy.coxph(f"Surv({each}, status) ~ x", data) for each in ("time", "exit - entry", "entry, exit")
    )
    expected = plain.predict_survival(data, 30)
    assert_allclose(by_span.predict_survival(data, pd.Timedelta(days=30)), expected)
    for day in ("2020-01-31", pd.Timestamp("2020-01-31"), np.datetime64("2020-01-31")):
        assert_allclose(by_date.predict_survival(data, day), expected)
    for fit, time in [(plain, pd.Timedelta(days=30)), (by_date, pd.Timedelta(days=30)), (by_span, origin)]:
        with pytest.raises(ssppy.SsppyError, match="times must be"):
            fit.predict_survival(data, time)


@pytest.mark.parametrize("times", [pd.Timedelta(days=30), [np.timedelta64(30, "D")], 30 * 86400])
def test_durations_as_times(times):
    data = simulated().assign(time=lambda rows: np.ceil(rows.time))
    fit = ssppy.coxph(FORMULA, data.assign(time=pd.to_timedelta(data.time, unit="D")))
    assert_allclose(fit.predict_survival(data, times), ssppy.coxph(FORMULA, data).predict_survival(data, 30))
