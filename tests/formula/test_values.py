"""Typed numbers beside narrow floats and long integers, dates as levels, and R's contrast arguments."""

import datetime

import numpy as np
import pandas as pd
import pytest

import ssppy
from tests.helpers import formula_frame, model_matrix

ID = 2**60


def kept(data, condition):
    with ssppy.settings(chunk_rows=7):
        return model_matrix("~ 1", data, subset=condition).index.tolist()


@pytest.mark.parametrize(
    "condition",
    [
        *(f"r {relation} 0.1" for relation in ("==", "<=", "<", ">", ">=", "!=")),
        "0.3 >= r",
        "abs(r) <= 0.1 & -r != 0.05",
        "r %in% c(0.1, 0.35, -0.2)",
        "r < 1e-60 & r > -1e60",
        "cut(r, c(0, 0.1, 0.3)) == '(0,0.1]'",
        "cut(r, c(0.1, 0.3, 0.4), include.lowest = TRUE, labels = FALSE) == 1",
        "factor(r) == '0.1'",
        "!is.na(factor(r, levels = c(0.1, 0.3)))",
        "r.between(0.1, 0.3) | r.isin([-0.1]) | np.equal(r, -0.3)",
    ],
)
def test_float32_meets_a_typed_number_as_doubles_do(condition):
    decimals = np.arange(-40, 41) / 100
    assert kept({"r": decimals.astype("f4")}, condition) == kept({"r": decimals}, condition)


@pytest.mark.parametrize("dtype", ["int64", "uint64", "Int64", "int64[pyarrow]"])
@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        (f"id == {ID + 1}", [1]),
        ("id == 2^60 + 1", [1]),
        (f"id <= {ID + 2} & id > -1 & id < {2**70}", [0, 1, 2]),
        (f"id %in% c({ID + 3}, 0.5, -1, NA)", [3]),
        (f"id.isin([{ID + 3}])", [3]),
        ("id %% 2 == 1", [1, 3]),
        ("id == other", [2]),
        ("id %in% next", [1, 2, 3, 4]),
        (f"!is.na(cut(id, c({ID}, {ID + 1}, {ID + 3})))", [1, 2, 3]),
        (f"factor(id) == '{ID + 4}'", [4]),
    ],
)
def test_long_integers_compare_exactly(dtype, condition, rows):
    ids = ID + np.arange(5)
    assert kept(pd.DataFrame({"id": ids, "other": ids[::-1], "next": ids + 1}).astype(dtype), condition) == rows


@pytest.mark.parametrize("condition", [f"id == {ID + 1}", "id %% 2 == 1", "factor(id) == '1'"])
def test_long_integers_that_became_doubles_are_refused(condition):
    with pytest.raises(ssppy.FormulaError, match="doubles.*as text"):
        kept({"id": np.array([ID, np.nan, ID + 1])}, condition)


def test_dates_name_their_levels():
    days = [datetime.date(2024, 1, 9), datetime.date(2023, 12, 31)] * 3
    fit = ssppy.glm("y ~ factor(d)", {"d": days, "y": [3.0, 1.0] * 3})
    assert fit.coef.index.tolist() == ["Intercept", "factor(d)[T.2024-01-09]"]
    np.testing.assert_allclose(fit.predict({"d": pd.to_datetime(days[:2])}), [3, 1])


def test_a_summary_of_dates_keeps_its_unit():
    times = pd.date_range("2024-01-01 06:00", periods=9)
    data = pd.DataFrame({"t": times, "d": times.date})
    assert kept(data, "t > median(d)") == [4, 5, 6, 7, 8]
    assert kept(data, "t > max(d) - 1") == [7, 8]


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("C(g, contr.treatment(2))", "for 2 levels"),
        ("C(g, contr.treatment(3, base = 4))", "from 1 to 3"),
        ("C(g, contr.poly(c(1, 2, 5)))", "scores ="),
        ("C(g, contr.sum(3, contrasts = FALSE))", "contrasts of contr.sum"),
        ("C(g, contr.sum, base = 2)", "base of contr.sum"),
        ("C(g, c(1, 1, 1))", "singular"),
        ("I(x + c(1, 2))", "recycle"),
        ("I(x > quantile(x)[2])", "from 1 and Python from 0"),
        ("I(k %in% seq(1, 5, by = -1))", "by in seq"),
        ("I(k %in% 1:1e10)", "at most"),
        ("pnorm(x, log.p = TRUE)", "log_p"),
        ("sqrt(x, base = 2)", "base"),
        ("I(!m)", "needs numbers"),
    ],
)
def test_what_would_not_mean_what_it_means_in_r_is_refused(term, message):
    with pytest.raises(ssppy.FormulaError, match=message):
        model_matrix(f"~ {term}", formula_frame())
