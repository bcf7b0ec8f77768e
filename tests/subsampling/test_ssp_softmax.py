import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import ssppy
from tests.helpers import assert_covers, flights, simulated


def full_fit(response, x):
    codes, classes = pd.factorize(response, sort=True)
    full = sm.MNLogit(codes, x.assign(Intercept=1.0)[["Intercept", *x]]).fit(disp=False)
    return full, full.params.set_axis(classes[1:], axis=1)


@pytest.mark.parametrize("criterion", ["MSPE", "optA", "optL", "LUC", "uniform"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"likelihood": "MSCLE", "constraint": "baseline"},
        {"likelihood": "weighted"},
        {"sampling_method": "withReplacement"},
    ],
)
def test_covers_the_full_fit(criterion, options):
    data = simulated()
    fit = ssppy.ssp_softmax("kind ~ x + miles", data, 400, 1500, criterion, **options, rng=1)
    assert list(fit.coef.columns) == ["car", "foot"]
    assert_covers(fit, full_fit(data.kind, data[["x", "miles"]])[1])


def test_refine_matches_mnlogit():
    data = simulated()
    full, coef = full_fit(data.kind, data[["x", "miles"]])
    refined = ssppy.ssp_softmax("kind ~ x + miles", data, 400, 1500, rng=1).refine(robust=False)
    np.testing.assert_allclose(refined.coef, coef, rtol=1e-6)
    np.testing.assert_allclose(refined.cov, full.cov_params(), rtol=1e-3, atol=1e-12)
    np.testing.assert_allclose(refined.predict(data), full.predict(), rtol=1e-6)
    np.testing.assert_allclose(refined.coef_sum.sum(axis=1), 0, atol=1e-12)
    np.testing.assert_allclose(refined.coef_sum["foot"] - refined.coef_sum["bus"], coef["foot"], rtol=1e-6)
    limits = refined.predict(data[:50], interval="confidence")
    assert (limits["lower"] < limits["mean"]).all(axis=None)
    assert (limits["mean"] < limits["upper"]).all(axis=None)


def test_any_spelling_of_the_classes_gives_the_same_fit():
    data = simulated()
    data["codes"] = data.kind.map({"bus": -3, "car": 2, "foot": 10})
    data["factor"] = pd.Categorical(data.kind, ["none", "bus", "car", "foot"])
    fits = [ssppy.ssp_softmax(f"{name} ~ x", data, 400, 1500, rng=1) for name in ("kind", "codes", "factor")]
    assert [fit.classes for fit in fits] == [["bus", "car", "foot"], [-3, 2, 10], ["bus", "car", "foot"]]
    for fit in fits[1:]:
        np.testing.assert_allclose(fit.coef, fits[0].coef, rtol=1e-9)


@pytest.mark.parametrize("criterion", ["MSPE", "uniform"])
def test_a_class_of_eight_rows_is_never_missed(criterion):
    data = simulated()
    data.loc[:7, "kind"] = "tram"
    for seed in range(5):
        fit = ssppy.ssp_softmax("kind ~ x", data, 100, 300, criterion, rng=seed)
        assert (fit.pooled.kind == "tram").sum() == 8
        assert np.isfinite(fit.bse).all(axis=None)


def test_flights_where_the_conditional_fit_is_wrong(capsys):
    fit = ssppy.ssp_softmax("origin ~ hour + distance", flights(), 1000, 5000, rng=1)
    assert fit.likelihood == "weighted"
    assert_covers(fit, fit.refine(robust=False).coef)
    assert capsys.readouterr().out == ""


def test_a_carrier_that_never_flies_from_an_airport_is_not_estimable_there():
    fit = ssppy.ssp_softmax("origin ~ carrier + hour", flights(), 1000, 5000, rng=1)
    flown = pd.crosstab(flights().carrier, flights().origin) > 0
    expected = {
        (to, f"carrier[T.{c}]") for to in ("JFK", "LGA") for c in flown.index if not flown.loc[c, [to, "EWR"]].all()
    }
    assert set(fit.not_estimable) == set(fit.refine(robust=False).not_estimable) == expected


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("normal ~ x", {}, "normal is .* in row 0.*whole numbers"),
        ("kind ~ x + offset(t)", {}, "no offset"),
        ("kind ~ x", {"subset": "kind == 'car'"}, "kind is 'car' in every row"),
        ("kind ~ x", {"likelihood": "MSCLE", "sampling_method": "withReplacement"}, "MSCLE.*poisson"),
        ("round(miles * 100) ~ x", {}, "5,000 columns"),
    ],
)
def test_bad_input_is_refused(formula, options, message):
    with pytest.raises(ssppy.SsppyError, match=message):
        ssppy.ssp_softmax(formula, simulated(), 100, 300, **options)
