import pickle

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ssppy
from tests.helpers import formula_frame, model_matrix, simulated


@pytest.mark.parametrize(
    "terms",
    [
        "C(g) + np.log(p) + I(x**2)",
        "C(g, Treatment('b')) + C(k, contr.sum) + C(h, contr.helmert)",
        "C(g, contr.treatment(base='c'), levels=['c', 'b', 'a'])",
        "C(g, contr.diff) + C(k, contr.poly) + g:x",
        "C(g, [[1, 0], [0, 2], [-1, 1]])",
        "{x + z} + I(k // 2) + I(k % 3) + Q('my var') + `Sepal.Length`",
        "np.where(x > 0, z, p) + np.maximum(x, 0) + np.clip(z, -1, 1) + np.power(p, 2)",
        "I(x - x.mean()) + I(z / z.std()) + I(p / np.std(p)) + I(p - np.median(p)) + x.abs()",
        "center(x) + scale(z, ddof=0) + standardize(p)",
        "poly(x, degree=3) + bs(z, df=5, degree=2)",
        "bs(x, knots=[0], include_intercept=True, lower_bound=-3, upper_bound=3) - 1",
        "cr(x, df=4) + cc(z, df=4) + cr(p, df=3, constraints='center')",
        "(x + z + p) ** 2",
    ],
)
def test_formulaics_spellings_give_its_columns(terms):
    data = formula_frame()
    theirs = formulaic.model_matrix(terms, data, context={})
    with ssppy.settings(chunk_rows=13):
        ours = model_matrix(f"~ {terms}", data)
    np.testing.assert_allclose(ours, theirs, atol=1e-10)
    if not terms.startswith("bs"):  # formulaic counts these from 0, and R from 1
        assert list(ours.columns) == list(theirs.columns)


def test_pythons_logic_works_in_conditions():
    data = formula_frame()
    expected = data.index[(data.x > 0) & ~data.l & data.g.isin(["a", "b"]) & data.p.between(1.2, 3)]
    for condition in (
        "x > 0 and not l and g in ['a', 'b'] and 1.2 <= p <= 3",
        "(x > 0) & ~l & g.isin(['a', 'b']) & p.between(1.2, 3)",
        "x > 0 & !l & g %in% c('a', 'b') & p >= 1.2 && p <= 3",
    ):
        assert model_matrix("y ~ x", data, subset=condition).index.tolist() == expected.tolist() != []


def test_names_in_the_callers_scope():
    data, shift, knots, extra = formula_frame(), 2.0, [-0.5, 0.5], np.arange(60.0)  # noqa: F841

    def cube(values):
        return values**3

    with ssppy.settings(chunk_rows=13):
        fit = ssppy.ssp_glm("y ~ cube(p + shift) + ns(x, knots=knots) + sqrt(extra)", data, 60, 60, "gaussian")
    columns = data.assign(a=cube(data.p + 2), b=np.sqrt(extra))
    expected = ssppy.ssp_glm("y ~ a + ns(x, knots=c(-0.5, 0.5)) + b", columns, 60, 60, "gaussian")
    np.testing.assert_allclose(fit.coef, expected.coef)
    restored = pickle.loads(pickle.dumps(fit))
    np.testing.assert_allclose(restored.predict(data.assign(extra=extra)), expected.predict(columns))


def test_integers_do_not_overflow():
    data = pd.DataFrame({"k": np.array([50_000, 3], np.int32), "j": np.array([200, 100], np.uint8)})
    assert model_matrix("~ I(k * k) + I(k^2) + I(j - 255) + np.square(k) + k:j", data).iloc[0].tolist() == [
        1,
        2.5e9,
        2.5e9,
        -55,
        2.5e9,
        1e7,
    ]


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_missing_value_drops_one_row(library):
    matrix = model_matrix("~ center(x) + scale(x) + I(x > 2)", library({"x": [1.0, np.nan, 3.0, 5.0]}))
    assert matrix.index.tolist() == [0, 2, 3]
    assert matrix.to_numpy()[:, 1:].tolist() == [[-2, -1, 0], [0, 0, 1], [2, 1, 1]]


@pytest.mark.parametrize("text", ["string", "string[pyarrow]", object, "category", pd.ArrowDtype(pa.string())])
def test_nullable_columns_and_repeated_labels_are_as_plain_ones(text):
    plain = pd.DataFrame(
        {
            "k": [1, 2, np.nan, 4, 5, 6],
            "g": ["b", "a", "a", None, "a", "b"],
            "l": [True, False, True, True, None, False],
        }
    )
    nullable = plain.astype({"k": "Int64", "g": text, "l": "boolean"}).set_axis([0] * 6)
    expected = pd.DataFrame(
        {"Intercept": 1.0, "k": [1.0, 2, 6], "g[T.b]": [1.0, 0, 1], "l[T.True]": [1.0, 0, 0]}, [0, 1, 5]
    )
    for data in (plain, nullable):
        pd.testing.assert_frame_equal(model_matrix("~ k + g + l", data), expected)


def test_dates_count_as_in_r():
    days = pd.Series(pd.to_datetime(["1970-01-03", None, "1970-01-11"]))
    matrix = model_matrix("~ time + day - 1", pd.DataFrame({"time": days, "day": days.dt.date}))
    assert matrix.to_numpy().tolist() == [[2 * 86400, 2], [10 * 86400, 10]]


def test_names_that_look_like_code_stay_text():
    names = [
        "__import__('os').abort()",
        "<script>x</script>",
        "a`b + c",
        "x ~ .",
        "Intercept",
        "log(y)",
        "{0}",
    ]
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 8)), columns=[*names, "y"])
    data["g"] = ["<b>", "{x}$"] * 20
    fit = ssppy.ssp_glm("y ~ .", data, 40, 40, "gaussian")
    x = np.column_stack([np.ones(40), data[names], data.g == "<b>"])
    np.testing.assert_allclose(fit.coef, np.linalg.lstsq(x, data.y, rcond=None)[0])
    assert fit.coef.index.is_unique
    assert "&lt;script&gt;" in fit._repr_html_()
    assert "<script>" not in fit._repr_html_()
    assert "<b>" not in fit._repr_html_()


@pytest.mark.parametrize("term", ["g", "factor(g)", "relevel(g, 'b')", "as.numeric(factor(g))", "x:ordered(g)"])
def test_an_unseen_level_is_named_when_predicting(term):
    fit = ssppy.ssp_glm(f"y ~ {term}", simulated(500), 100, 200, rng=1)
    with pytest.raises(ssppy.SsppyError, match="'new'"):
        fit.predict({"g": ["a", "new"], "x": [0.0, 1.0]})


@pytest.mark.parametrize("term", ["id", "factor(miles)", "factor(round(miles, -1)):factor(round(t, 2))"])
def test_an_id_as_a_factor_is_refused(term):
    data = simulated().assign(id=lambda d: "row " + d.index.astype(str))
    with ssppy.settings(chunk_rows=3000), pytest.raises(ssppy.DataError, match=r"(id|miles).*5,000 columns"):
        ssppy.ssp_glm(f"y ~ {term}", data, 100, 200)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + (1 | g)", "no random effects"),
        ("y ~ x + s(z)", r"s\(z\).*no function s\(\)"),
        ("y ~ lag(x)", r"lag\(x\).*add a column"),
        ("y ~ np.cumsum(x)", r"np.cumsum\(x\).*depends on other rows"),
        ("y ~ x.rank()", "depends on other rows"),
        ("y ~ I(x - np.ptp(x))", "depends on other rows"),
        ("y ~ pd.qcut(x, 3)", "depends on other rows"),
        ("y ~ 2 * x", r"I\(2 \* x\)"),
        ("y ~ (x - 1) + z", "outside any brackets"),
        ("y ~ x > 0", r"in I\(\)"),
        ("y ~ data$x", r"\$"),
        ("y ~ I(g + 1)", r"I\(g \+ 1\).*needs numbers"),
        ("y ~ I(g < 'b')", "ordered factor"),
        ("y ~ as.numeric(m)", r"as.numeric\(factor\(x\)\)"),
        ("y ~ ifelse(l, g, 'z')", "as.character"),
        ("y ~ sqrt(p, 2)", r"sqrt\(p, 2\)"),
        ("y ~ poly(k, 4)", "distinct values"),
        ("y ~ relevel(g, 'z')", "ref = 'z'"),
        ("y ~ x:offset(z)", "cannot interact"),
        ("y ~ I(mean(x))", "one value for each row"),
        ("y ~ log(x", "never closed"),
        ("y ~ x +", "Cannot read"),
        ("y x", "needs one ~"),
        ("y ~ I(m == c('apple', 'cherry'))", "%in%"),
        ("y ~ I(x - mean(x, trim = 0.1))", "the function got an unexpected keyword argument 'trim'.*a column"),
        ("y ~ 0", "no columns"),
    ],
)
def test_what_is_not_supported_says_how_to_write_it(formula, message):
    with pytest.raises(ssppy.FormulaError, match=message):
        ssppy.ssp_glm(formula, formula_frame(), 60, 60, "gaussian")


@given(st.integers(0, 99), st.floats(0, 1), st.integers(200, 5000), st.sampled_from([0, 1, 9]), st.booleans())
def test_quantiles_are_exact_in_any_chunks(seed, level, chunk_rows, digits, in_order):
    x = np.random.default_rng(seed).standard_t(2, 4000).round(digits)
    x = np.sort(x) if in_order else x
    with ssppy.settings(chunk_rows=chunk_rows):
        matrix = model_matrix(f"~ I(x - quantile(x, {level!r})) - 1", {"x": x})
    np.testing.assert_allclose(x - matrix.iloc[:, 0], np.quantile(x, level), atol=1e-10)


def test_in_looks_through_all_rows_of_a_column():
    data = pd.DataFrame({"a": np.arange(300) // 10, "g": np.repeat(["p", "q", "r"], 100)})
    data = data.assign(b=data.a.to_numpy()[::-1] + 5, h=np.repeat(["r", "r", "q"], 100))
    with ssppy.settings(chunk_rows=40):
        assert model_matrix("~ a", data, subset="a %in% b & !(g %in% h)").index.tolist() == list(range(50, 100))


@pytest.mark.parametrize("column", ["time", "day", "local"])
@pytest.mark.parametrize(
    "cut_off", ["'2020-01-25'", "as.Date('2020-01-25')", "days", "nanos", "stamp", "edge", "first + week"]
)
def test_dates_meet_in_one_unit(column, cut_off):
    times = pd.Series(pd.date_range("2020-01-18", periods=14))
    days, nanos, stamp = np.datetime64("2020-01-25"), np.datetime64("2020-01-25", "ns"), times[7]  # noqa: F841
    data = pd.DataFrame({"time": times, "day": times.dt.date, "local": times.dt.tz_localize("Pacific/Auckland")})
    data, week = data.assign(edge=stamp.date(), first=data[column][0], y=1.0), pd.Timedelta(days=7)  # noqa: F841
    fit = ssppy.ssp_glm("y ~ 1", data, 20, 20, "gaussian", subset=f"{column} >= {cut_off}")
    # A column of dates is at midnight UTC, which is after midnight in Auckland.
    assert fit.index.tolist() == list(range(8 if (column, cut_off) == ("local", "edge") else 7, 14))


def test_a_column_is_never_taken_for_a_variable_of_its_name():
    data = formula_frame()
    x = data.z  # noqa: F841
    with pytest.raises(ssppy.FormulaError, match="a column has no attribute 'values'"):
        ssppy.ssp_glm("y ~ x.values", data, 60, 60, "gaussian")


def test_imputing_by_each_chunks_mean_is_refused():
    def impute(values):
        return values.fillna(values.mean())

    data = simulated(500).assign(x=lambda d: d.x.mask(d.index % 100 == 7))
    with pytest.raises(ssppy.FormulaError, match="depends on other rows"):
        ssppy.ssp_glm("y ~ impute(x)", data, 50, 100)


def test_levels_match_as_in_r():
    data = {"q": [0.1, 0.3, 0.1 * 3] * 2, "k": [2, 3] * 3, "y": np.arange(6.0), "w": ["Z", "ø", "p", "ß", "ss", "Æ"]}
    assert list(model_matrix("~ factor(q)", data)) == ["Intercept", "factor(q)[T.0.3]"]
    assert list(model_matrix("~ w - 1", data)) == [f"w[{level}]" for level in ["Æ", "ø", "p", "ss", "ß", "Z"]]
    assert ssppy.ssp_glm("y ~ factor(k)", data, 6, 6, "gaussian").predict({"k": "3"})[0] == pytest.approx(3)
