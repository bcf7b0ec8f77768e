"""The baseline hazard and the survival curves, before and after saving."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import ssppy
from ssppy.results.stored import to_bytes
from ssppy.survival.pooling import pooled_times
from tests.stored import cases
from tests.stored.test_no_rows import contents
from tests.survival.test_coxph import FORMULA, simulated


def reloaded(fit, rows=False):
    return ssppy.load(io.BytesIO(to_bytes(fit, rows)))


def test_a_default_file_holds_no_event_time_and_no_step_of_few_events():
    fit = ssppy.coxph(FORMULA, data := simulated())
    assert not np.isin(data.time, contents(fit)[1]).any()
    for name, steps in reloaded(fit).baseline_hazard().groupby("strata", observed=True):
        events = np.sort(data.time[data.status & ("site=" + data.site == name)])
        passed = np.searchsorted(events, steps.time, "right")
        assert np.diff(passed, prepend=0).min() >= 10
        assert passed[-1] == len(events)


@given(st.lists(st.tuples(st.floats(1e-6, 1e3), st.sampled_from([1, 1, 1, 2, 9, 10, 40])), max_size=60), st.booleans())
def test_each_kept_time_pools_enough_events(steps, from_zero):
    gaps, counts = np.array(steps, float).reshape(-1, 2).T
    times = np.append(-np.inf, np.cumsum(gaps) - from_zero * gaps[:1].sum())
    counts = np.append(0, counts)
    slots, kept = pooled_times(np.array([0, len(times)]), times, counts)
    assert np.array_equal(slots, np.searchsorted(times, kept, "right") - 1)
    assert np.all(np.diff(np.cumsum(counts)[slots]) >= 10)
    assert counts[slots[-1] + 1 :].sum() < 10


def test_curves_after_saving():
    fit, times = ssppy.coxph(FORMULA, data := simulated()), np.linspace(0, 400, 81)
    exact, loaded = fit.predict_survival(data, times, interval="confidence"), reloaded(fit)
    assert_allclose(reloaded(fit, True).predict_survival(data, times, interval="confidence"), exact)
    error = (loaded.predict_survival(data, times, interval="confidence") - exact).abs()
    assert error["mean"].mean(axis=None) < 0.1 * (exact["upper"] - exact["lower"]).mean(axis=None)
    assert error["lower"].mean(axis=None) < 0.01
    pd.testing.assert_frame_equal(reloaded(loaded).baseline_hazard(), loaded.baseline_hazard())
    assert len(loaded.plot(data=data[:2]).axes[0].collections) == 2


def test_times_with_many_events_are_saved_exactly():
    fit = ssppy.coxph("Surv(pmin(ceiling(time / 20), 4), status) ~ x", data := simulated())
    curves = [each.predict_survival(data, [0.5, 1, 2.5, 9], interval="confidence") for each in (fit, reloaded(fit))]
    assert_allclose(*curves)


def test_a_stratum_with_few_events_is_not_saved():
    data = simulated()
    data.loc[:5, "site"] = "secret"
    loaded = reloaded(fit := ssppy.coxph(FORMULA, data))
    assert b"secret" not in contents(fit)[0]
    assert str(loaded) == str(fit)
    assert loaded.predict_survival(data, 9, unseen="nan")[9].isna().equals(data.site == "secret")
    with pytest.raises(ssppy.DataError, match="rows=True"):
        loaded.predict_survival(data, 9)
    with pytest.raises(ssppy.SsppyError, match="rows=True"):
        reloaded(ssppy.coxph("Surv(time, status) ~ x", data[:9])).baseline_hazard()


def test_a_file_with_every_step_gives_its_curves():
    loaded, data = ssppy.load(Path(cases.__file__).with_name("format_1") / "cox.ssppy"), cases.table()
    fit = ssppy.coxph(loaded.formula, data)
    pd.testing.assert_frame_equal(loaded.baseline_hazard(), fit.baseline_hazard())
    assert_allclose(loaded.predict_survival(data, [1, 3]), fit.predict_survival(data, [1, 3]))
    assert loaded.plot(data=data[:1]).axes[0].lines
    with pytest.raises(ssppy.SsppyError, match="Fit the model again"):
        loaded.predict_survival(data, 1, interval="confidence")


@pytest.mark.parametrize(
    ("levels", "names"),
    [
        (pd.Categorical(["low", "mid", "high"], ["low", "mid", "high"]), ["low", "mid", "high"]),
        (np.array(["a", "B", "c"]), ["a", "B", "c"]),
        (np.array([2, 10, 33]), ["2", "10", "33"]),
        (pd.to_datetime(["2019-12-01", "2020-01-01", "2021-05-05"]), ["2019-12-01", "2020-01-01", "2021-05-05"]),
        (pd.to_timedelta([2, 10, 33], unit="D"), ["2 days 00:00:00", "10 days 00:00:00", "33 days 00:00:00"]),
    ],
)
def test_strata_are_named_and_ordered_as_their_levels(levels, names):
    data = simulated().assign(site=levels[np.arange(600)[::-1] % 3])
    with ssppy.settings(chunk_rows=100):
        fit = ssppy.coxph(FORMULA, data)
    for each in (fit, reloaded(fit)):
        assert each.baseline_hazard().strata.unique().tolist() == [f"site={name}" for name in names]


def test_the_plot_draws_the_predicted_limits():
    fit = ssppy.coxph(FORMULA, data := simulated())
    rows = data[:3].assign(x=[np.nan, 1, 2]).set_axis(list("uvw"))
    (panel,) = fit.plot(0.2, data=rows).axes
    assert [line.get_label() for line in panel.lines] == ["v", "w"]
    limits = fit.predict_survival(rows[1:2], panel.lines[0].get_xdata(), interval="confidence", alpha=0.2)
    drawn = panel.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(np.unique(drawn), np.unique(limits[["lower", "upper"]]))
