import pickle

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from statsmodels.genmod.families import Binomial

import ssppy
from tests.helpers import full_glm, simulated

matplotlib.use("agg")
FORMULA = "y ~ g + x + miles"
CALLS = {
    "glm": lambda data, n=1000, **more: ssppy.ssp_glm(FORMULA, data, 500, n, **more),
    "uniform": lambda data, n=1000, **more: ssppy.ssp_glm(FORMULA, data, 500, n, criterion="uniform", **more),
    "replaced": lambda data, n=1000, **more: ssppy.ssp_glm(
        FORMULA, data, 500, n, sampling_method="withReplacement", **more
    ),
    "relogit": lambda data, n=500, **more: ssppy.ssp_relogit(
        "rare ~ g + x", data, 500, n, likelihood="logOddsCorrection", **more
    ),
    "softmax": lambda data, n=1000, **more: ssppy.ssp_softmax("kind ~ g + x", data, 500, n, likelihood="MSCLE", **more),
    "quantreg": lambda data, n=600, **more: ssppy.ssp_quantreg("normal ~ x + t", data, 500, n, **more),
    "rare features": lambda data, n=1000, **more: ssppy.ssp_glm_rf("y ~ x + z", data, 500, n, **more),
}


@pytest.fixture(scope="module")
def pair():
    return ssppy.ssp_glm(FORMULA, simulated(), 400, 1200, rng=1).refine(robust=False), full_glm(
        FORMULA, simulated(), Binomial()
    )


def test_statsmodels_members_agree_with_statsmodels(pair):
    ours, theirs = pair
    for name in ("params", "bse", "tvalues", "pvalues"):
        pd.testing.assert_series_equal(getattr(ours, name), getattr(theirs, name), rtol=1e-3)
    pd.testing.assert_frame_equal(ours.conf_int(0.1), theirs.conf_int(0.1), rtol=1e-4)
    pd.testing.assert_frame_equal(ours.cov_params(), theirs.cov_params(), rtol=1e-3)
    assert ours.nobs == theirs.nobs
    matrix = np.array([[0, 1, -1, 0, 0], [0, 0, 0, 2, 0]])
    for hypotheses in (
        "g[T.b] = g[T.c c], 2 * x = 1.4",
        ["g[T.b] - g[T.c c]", "2*x = 1.4"],
        (matrix, [0, 1.4]),
    ):
        np.testing.assert_allclose(ours.t_test(hypotheses).tvalue, theirs.t_test((matrix, [0, 1.4])).tvalue, rtol=1e-4)
    assert ours.wald_test(matrix).statistic == pytest.approx(theirs.wald_test(matrix, scalar=True).statistic, rel=1e-4)
    with pytest.raises(ssppy.SsppyError, match="'mile' is not a coefficient. Did you mean 'miles'"):
        ours.t_test("mile = 0")


def test_predictions_keep_labels_and_gaps(pair):
    ours, theirs = pair
    new = simulated(40, seed=1)[["g", "x", "miles"]].set_axis(np.arange(40) * 2)
    expected = theirs.get_prediction(new).summary_frame()[["mean", "mean_ci_lower", "mean_ci_upper"]]
    np.testing.assert_allclose(ours.predict(new, interval="confidence"), expected, rtol=1e-5)
    np.testing.assert_allclose(ours.predict(pl.from_pandas(new)), expected["mean"], rtol=1e-6)
    np.testing.assert_allclose(ours.predict(new, type="link"), theirs.predict(new, which="linear"), atol=1e-6)
    np.testing.assert_allclose(ours.predict(), theirs.fittedvalues, rtol=1e-6)
    new.loc[4, "x"] = np.nan
    assert ours.predict(new).isna().to_dict() == (new.x.isna()).to_dict()
    with pytest.raises(ssppy.DataError, match="no column 'miles'"):
        ours.predict(new.drop(columns="miles"))


def test_the_summary_shows_significant_digits_in_rs_layout():
    data = simulated().assign(miles=lambda d: d.miles * 100)
    fit = ssppy.ssp_glm(FORMULA, data, 400, 1200, rng=1)
    text = str(fit.summary())
    places = [text.index(heading) for heading in ("Call:", "Subsample Size:", "Sample Composition:", "Coefficients:")]
    assert places == sorted(places)
    shown = next(line for line in text.splitlines() if line.startswith("miles")).split()
    np.testing.assert_allclose([float(shown[1]), float(shown[2])], [fit.coef["miles"], fit.bse["miles"]], rtol=1e-3)
    assert f">{shown[1]}</td>" in fit.summary()._repr_html_()


@pytest.mark.parametrize("randomness", [{"rng": 1}, {"replay": 1}], ids=["default", "replay"])
@pytest.mark.parametrize("name", CALLS)
def test_a_pickled_fit_is_whole_and_leaves_the_data_behind(name, randomness):
    data = simulated(100_000 if "rng" in randomness else 30_000)
    fit = CALLS[name](data, **randomness)
    stored = pickle.dumps(fit)
    assert len(stored) < 400 * (len(fit.index) + len(fit.index_plt)) + 50_000
    restored = pickle.loads(stored)
    assert str(restored) == str(fit)
    np.testing.assert_array_equal(restored.coef_ssp, fit.coef_ssp)
    np.testing.assert_array_equal(restored.predict(data[:9]), fit.predict(data[:9]))
    np.testing.assert_allclose(restored.refine(data=data).coef, fit.refine().coef)
    with pytest.raises(ssppy.DataError, match="data="):
        restored.refine()
    with pytest.raises(ssppy.DataError, match="rows"):
        restored.refine(data=data[:1000])


@pytest.mark.parametrize("name", CALLS)
def test_size_for_lands_on_the_standard_error_asked_for(name):
    data = simulated(100_000)
    fit = CALLS[name](data, rng=1)
    floor = np.max(fit.refine().bse.loc["x"])
    target = np.hypot(floor, 0.5 * np.sqrt(np.max(fit.bse.loc["x"]) ** 2 - floor**2))
    assert np.max(CALLS[name](data, fit.size_for({"x": target}), rng=2).bse.loc["x"]) == pytest.approx(target, rel=0.15)
    assert fit.size_for(se=np.max(np.ravel(fit.bse))) == pytest.approx(CALLS[name].__defaults__[0], rel=0.02)
    with pytest.raises(ssppy.SsppyError, match=r"Even the full data cannot reach.*'x'"):
        fit.size_for({"x": floor / 2})


def test_the_plot_shows_the_intervals_and_the_rows():
    fit = CALLS["glm"](simulated(), rng=1)
    coefficients, rows = fit.plot(x="miles", y="x").axes
    ends = np.array(coefficients.containers[0].lines[2][0].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends, fit.conf_int()[1:].mul([1, 1, 1, 1000], axis=0))
    assert [label.get_text() for label in coefficients.get_yticklabels()][2:] == ["x", "miles (per 1,000)"]
    np.testing.assert_allclose(rows.collections[1].get_offsets(), fit.subsample[["miles", "x"]])
    assert len(CALLS["softmax"](simulated(), rng=1).refine().plot().axes[0].containers) == 2


def test_compare_lines_fits_up_by_name(pair):
    ours, theirs = pair
    table = ssppy.compare(ours, ssppy.ssp_glm("y ~ t + x", simulated(), 400, 1200, rng=1), full=theirs)
    assert list(table.columns.levels[0]) == ["(1) ssp_glm, refined", "(2) ssp_glm", "full"]
    assert table.loc["x", ("full", "std_error")] == theirs.bse["x"]
    assert table.loc["t"].isna().tolist() == [True, True, False, False, True, True]
    data = simulated().assign(code=lambda d: pd.factorize(d.kind, sort=True)[0] * 2)
    both = ssppy.compare(
        ssppy.ssp_softmax("code ~ x", data, 400, 1200, rng=1).refine(robust=False),
        smf.mnlogit("code ~ x", data).fit(disp=0),
    )
    np.testing.assert_allclose(both.iloc[:, :2], both.iloc[:, 2:], rtol=1e-4)


def test_a_part_is_one_class_on_its_own():
    fit = CALLS["softmax"](
        simulated().assign(kind=lambda d: d.kind.mask((d.g == "b") & (d.kind == "car"), "bus")), rng=1
    )
    for name in ("car", "foot"):
        pd.testing.assert_frame_equal(fit.part(name).tidy(), fit.tidy().loc[name], check_names=False)
    assert (fit.part("car").not_estimable, fit.part("foot").not_estimable) == (["g[T.b]"], [])


def test_a_partial_refinement_can_go_on(pair):
    stepped = ssppy.ssp_glm(FORMULA, simulated(), 400, 1200, rng=1).refine(steps=1)
    pd.testing.assert_series_equal(stepped.refine(steps=1).refine().coef, pair[0].coef, rtol=1e-6)


def test_maketables_reads_a_fit(pair):
    fits = [pair[0], CALLS["softmax"](simulated(), rng=1).part("car")]
    table = pytest.importorskip("maketables").ETable(fits).df.to_string()
    assert all(text in table for text in (f"{fits[0].coef['x']:.3f}", f"{fits[1].coef['x']:.3f}", "20,000", "kind"))
    assert all(text in table for text in ("nonrobust", "HC2", f"{fits[0].aic:,.0f}"[:5]))
    assert "x (car)" in pytest.importorskip("maketables").ETable([CALLS["softmax"](simulated(), rng=1)]).df.to_string()
