"""A fit reads new data in the types of its own, or refuses it by the column's name."""

import datetime as dt
import pickle
import unicodedata
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import ssppy
from ssppy import DataError
from ssppy import mr_regression as exact
from ssppy.data.dispatch import as_source
from tests.data.reading import chunks_of, values, whole

DAYS = pd.Timestamp("2024-03-01") + pd.to_timedelta(np.arange(40), "D")  # daylight saving starts among them
Y = 10 + np.arange(40) / 10
TIMES = {
    "date": DAYS.date,
    "timestamp": DAYS,
    "zoned": DAYS.tz_localize("America/New_York"),
    "text": DAYS.strftime("%Y-%m-%d"),
    "categorical": pd.Categorical(DAYS),
}


def dated(kind):
    return pd.DataFrame({"d": TIMES[kind], "y": Y})


@pytest.mark.parametrize("new", TIMES)
@pytest.mark.parametrize("fitted", ["date", "timestamp", "zoned"])
def test_times_are_converted_to_the_unit_of_the_fit(fitted, new):
    fit = exact("y ~ d", dated(fitted))
    if {fitted, new} == {"timestamp", "zoned"}:
        with pytest.raises(DataError, match="'d' holds timestamps in"):
            fit.predict(dated(new))
        return
    assert_allclose(fit.predict(dated(new)), fit.predict(dated(fitted)), rtol=1e-10)
    assert_allclose(fit.update(dated(new)).coef, fit.coef, rtol=1e-8)


@pytest.mark.parametrize("kind", ["date", "timestamp", "zoned"])
def test_a_frame_and_its_csv_file_predict_each_other(tmp_path, kind):
    dated(kind).to_csv(path := tmp_path / "d.csv")
    assert_allclose(exact("y ~ d", path).predict(dated(kind)), Y, atol=0.01)
    assert_allclose(exact("y ~ d", dated(kind)).predict(path), Y, atol=0.01)
    fit = ssppy.ssp_glm("y ~ d", path, 20, 30, "gaussian", rng=1)
    assert_allclose(fit.predict(fit.subsample), Y[fit.index], atol=0.01)
    assert_allclose(pickle.loads(pickle.dumps(fit)).refine(data=dated(kind)).coef, fit.refine().coef)


def test_fits_in_different_units_are_not_added():
    with pytest.raises(DataError, match="'d' holds dates in one, and timestamps"):
        exact("y ~ d", dated("date")) + exact("y ~ d", dated("timestamp"))


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (DAYS, [3]),
        (DAYS, ["01/02/2024"]),
        (DAYS, [dt.timedelta(1)]),
        (Y, DAYS),
        (Y, ["a"]),
        (Y > 11, [2]),
        (["01", "2"] * 20, [1]),
    ],
)
def test_what_cannot_be_converted_is_refused_by_name(fitted, new):
    with pytest.raises(DataError, match="Column 'v' holds .* here, but the fit had"):
        exact("y ~ v", {"v": fitted, "y": Y}).predict({"v": new})


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        ([1.0, 2.0], ["1", "2"]),
        ([0, 1], [False, True]),
        ([False, True], [0, 1]),
        ([False, True], ["FALSE", "TRUE"]),
        (pd.Categorical([5, 1], [5, 1]), [5, 1]),
        (pd.Categorical([5, 1], [5, 1]), ["5", "1"]),
        (pd.Categorical(["5", "1"]), [5, 1]),
        (["2024-01-01", "2024-01-02"], [dt.date(2024, 1, 1), dt.date(2024, 1, 2)]),
        ([dt.time(1), dt.time(2)], ["01:00", "02:00:00"]),
    ],
)
def test_other_spellings_of_the_same_values(fitted, new):
    fit = exact("y ~ v", pd.concat([pd.DataFrame({"v": fitted, "y": [3.0, 7.0]})] * 2))
    assert_allclose(fit.predict({"v": new}), [3, 7])
    assert fit.predict({"v": [None, None]}).isna().all()


def test_codes_that_were_text_stay_text_in_a_csv_file(tmp_path):
    frame = pd.DataFrame({"g": ["01", "02", "1"] * 2, "y": [1.0, 2, 3] * 2})
    frame.to_csv(tmp_path / "d.csv")
    assert_allclose(exact("y ~ g", frame).predict(tmp_path / "d.csv"), frame.y)


@pytest.mark.parametrize("ordered", [False, True])
def test_plain_text_takes_the_declared_order(ordered):
    text = pd.DataFrame({"g": ["low", "mid", "high"] * 3, "y": np.arange(9.0) % 3})
    fit = exact("y ~ g", text.assign(g=pd.Categorical(text.g, ["low", "mid", "high"], ordered)))
    pd.testing.assert_series_equal(fit.update(text).coef, fit.coef, atol=1e-10)


def ordered(*levels):
    return pd.DataFrame({"g": pd.Categorical(levels * 3, levels, ordered=True), "y": np.arange(3.0 * len(levels))})


def test_ordered_parts_have_the_one_order_that_they_imply():
    assert whole(iter([ordered("mid", "high"), ordered("low", "mid")])).columns["g"].levels == ("low", "mid", "high")
    for other in (ordered("low", "high"), ordered("high", "mid")):
        with pytest.raises(DataError, match="g is ordered"):
            exact("y ~ g", ordered("mid", "high")) + exact("y ~ g", other)
    with pytest.raises(DataError, match="g is ordered"):
        exact("y ~ g", ordered("mid", "high")).update({"g": ["new", "mid"], "y": [1.0, 2.0]})


def test_levels_outside_the_model_are_not_kept():
    data = {"name": pd.Categorical([f"secret{j}" for j in range(40)]), "y": Y}
    assert exact("y ~ 1", data, subset="name != 'secret1'").design.variables.types["name"].declared is None


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.integers(-(10**14), 10**14) | st.integers(-(10**30), 10**30), min_size=1), st.integers(0, 30))
def test_a_decimal_is_its_nearest_double(digits, scale):
    decimals = [Decimal(f"{d}e-{scale}") for d in digits]
    column = whole(pa.table({"r": pa.array(decimals, pa.decimal128(38, scale))})).columns["r"]
    assert column.tolist() == list(map(float, decimals))


@pytest.mark.parametrize("table", [pd.DataFrame, pa.table, pl.DataFrame, lambda d: {"g": pd.Categorical(d["g"])}])
def test_unicode_forms_are_one_level(table):
    assert whole(table({"g": ["Zürich", unicodedata.normalize("NFD", "Zürich")]})).columns["g"].levels == ("Zürich",)


def test_vectors_in_scope_keep_levels_masks_and_units():
    g, x, day = pd.Categorical([1, 2, 5, 5] * 10), np.ma.masked_equal(np.arange(40), 7), TIMES["zoned"]  # noqa: F841
    flag, enum = np.ma.array(Y > 12, mask=Y > 13), pl.Series(["b", "a"] * 20, dtype=pl.Enum(["b", "a"]))  # noqa: F841
    assert len(exact("y ~ g", {"y": Y}).coef) == 3
    assert exact("y ~ x", {"y": Y}).N == exact("y ~ v", {"y": Y, "v": x}).N == 39
    assert exact("y ~ flag", {"y": Y}).N == 31
    assert exact("y ~ 1", {"y": Y}, subset="day < '2024-03-04'").N == 3
    assert list(exact("y ~ enum", {"y": Y}).coef.index) == ["Intercept", "enum[T.a]"]


SHARING = {"dict": dict, "pandas": lambda d: pd.DataFrame(d, copy=False), "arrow": pa.table, "polars": pl.DataFrame}
EDITS = [lambda x: x.__imul__(-1), lambda x: x.sort(), lambda x: x.__setitem__(1234, 99)]


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("table", SHARING)
def test_a_table_edited_after_the_fit_is_never_refined(table, edit):
    x, y, unused = np.random.default_rng(0).normal(size=(3, 5000))
    fit = ssppy.ssp_glm("y ~ x", SHARING[table]({"x": x, "y": y, "unused": unused}), 100, 300, "gaussian", rng=1)
    edit(unused)
    fit.refine()
    edit(x)
    with pytest.raises(DataError, match="'x' has changed"):
        fit.refine()


@pytest.mark.parametrize("dtype", ["float64", "Int64", "object", "string[pyarrow]", "category", "float64[pyarrow]"])
def test_an_edit_through_pandas_is_refused_or_has_no_effect(dtype):
    """pandas 3 copies on write, and pandas 2 does not."""
    rng = np.random.default_rng(0)
    codes = pd.Series(rng.integers(0, 3, 5000))
    frame = pd.DataFrame({"v": (codes if "64" in dtype else codes.astype(str)).astype(dtype), "y": rng.random(5000)})
    fit = ssppy.ssp_glm("y ~ v", frame, 100, 300, "gaussian", rng=1)
    before = fit.refine().coef
    frame.loc[1001, "v"] = frame.v[frame.v != frame.v[1001]].iloc[0]
    try:
        pd.testing.assert_series_equal(fit.refine().coef, before, rtol=1e-12)
    except DataError as error:
        assert "'v' has changed" in str(error)


def dictionary(indices, levels, index_type="int8"):
    return pa.DictionaryArray.from_arrays(pa.array(indices, index_type), pa.array(levels))


WIDE = pa.chunked_array([dictionary(range(100), [f"{part}{j}" for j in range(100)]) for part in "ab"])
ODD = {
    "big-endian": (np.array([1.5, 2], ">f8"), [1.5, 2]),
    "half": (np.array([1.5, 2], "f2"), [1.5, 2]),
    "sparse text": (pd.arrays.SparseArray(["a", None]), ["a", None]),
    "sparse dates": (pd.arrays.SparseArray(np.array([5, "NaT"], "M8[s]")), [5, None]),
    "null level": (pa.chunked_array([dictionary([0], [None, "a"]), dictionary([1], ["b", "a"])]), [None, "a"]),
    "repeated level": (pa.chunked_array([dictionary([0, 1], ["a", "a"], "uint64")]), ["a", "a"]),
    "narrow indices": (WIDE, WIDE.to_pylist()),
}


@pytest.mark.parametrize("kind", ODD)
def test_unusual_storage_is_read_and_subsampled(kind):
    column, expected = ODD[kind]
    table = (pa.table if isinstance(column, pa.ChunkedArray) else pd.DataFrame)({"v": column})
    assert values(table) == {"v": expected}
    source = ssppy.data.dispatch.as_source(table)
    assert len(source.to_frame(whole(table))) == len(expected)


def unused_columns():
    arrow = {
        "far": pa.array([2**31 - 1] * 40, pa.date32()),
        "views": pa.array([["a"]] * 40, pa.list_(pa.string_view())),
        "runs": pa.RunEndEncodedArray.from_arrays([40], ["a"]),
        "union": pa.UnionArray.from_sparse(pa.array([0] * 40, pa.int8()), [pa.array(range(40))]),
        "zone": pa.array([0] * 40, pa.timestamp("s", "No/Where")),
        "repeats": dictionary([0, 1] * 20, ["a", "a"]),
        "bytes": pa.array([b"\xff"] * 40).view(pa.string()),
    }
    yield pa.table({"y": Y, **arrow})
    yield pd.DataFrame(
        {"y": Y, "e": Y.astype(">f8"), "r": pd.arrays.ArrowExtensionArray(arrow["runs"]), "o": [{}] * 40}
    )
    yield pl.DataFrame({"y": Y, "o": pl.Series([object()] * 40), "far": arrow["far"], "s": [{"a": [1]}] * 40})
    yield {"y": Y, "matrix": np.ones((40, 2)), "short": [1, 2], "ragged": [[1], [1, 2]] * 20, "none": None}


@pytest.mark.parametrize("data", list(unused_columns()), ids=["arrow", "pandas", "polars", "dict"])
def test_an_unused_column_never_fails_a_call(data):
    fit = ssppy.ssp_glm("y ~ 1", data, 10, 20, "gaussian", rng=1)
    assert_allclose(fit.subsample.y, Y[fit.index])
    assert_allclose(exact("y ~ 1", data).predict(data), Y.mean())


@pytest.mark.parametrize("data", [dated("date"), "d.csv"])
def test_formula_and_data_swapped(data):
    for call in (
        exact,
        lambda *both: ssppy.ssp_glm(*both, 10, 20),
        lambda a, b: ssppy.raproj(b, formula=a, obs_sketch=9),
    ):
        with pytest.raises(ssppy.SsppyError, match="swapped"):
            call(data, "y~log(d/2)*z")


@pytest.mark.parametrize("kind", ["float", "int8", "bool", "object", "Int64", "category", "datetime64[s]"])
def test_one_edited_cell_of_a_large_table_is_noticed(kind):
    """Two calls that cut the rows into other chunks agree until then."""
    codes = pd.Series(np.arange(1_200_000) % 2)
    column = (codes.map({0: "a", 1: "b"}) if kind == "object" else codes).astype(kind)
    column = column.array.copy() if kind in ("Int64", "category") else column.to_numpy(copy=True)
    source = as_source({"v": column})
    for rows in (100_000, 77_777):
        with ssppy.settings(chunk_rows=rows):
            chunks_of(source)
    source.table["v"].array[1001] = column[1001] = column[0]
    with pytest.raises(DataError, match="'v' has changed"):
        chunks_of(source)


@pytest.mark.parametrize("dtype", ["string[pyarrow]", "int64[pyarrow]"])
def test_an_edit_of_a_large_column_that_arrow_backs_is_noticed(dtype):
    source = as_source({"v": pd.Series(np.arange(1_200_000) % 2).astype("int64[pyarrow]").astype(dtype)})
    chunks_of(source)
    column = source.table["v"].array
    column[1001] = column[0]
    with pytest.raises(DataError, match="'v' has changed"):
        chunks_of(source)


@pytest.mark.parametrize("term", ["I(r <= 0.1)", "I(r == 0.2)", "factor(r)"])
def test_float32_values_mean_the_same_once_widened(term):
    frame = pd.DataFrame({"r": np.resize(np.float32([0.1, 0.2, 0.3]), 40), "y": Y})
    fit = ssppy.glm(f"y ~ {term}", frame)
    for new in (frame.astype(float), {"r": np.resize([0.1, 0.2, 0.3], 40)}):
        assert_allclose(fit.predict(new), fit.predict())


@pytest.mark.parametrize("times", [TIMES["zoned"], DAYS - DAYS[3] + pd.Timedelta("5h")])
def test_times_as_pandas_spells_them(times, tmp_path):
    fit = ssppy.glm("y ~ t", {"t": times, "y": Y})
    pd.DataFrame({"t": times}).to_csv(tmp_path / "new.csv", index=False)
    for new in ({"t": times.astype(str)}, tmp_path / "new.csv"):
        assert_allclose(fit.predict(new), fit.predict())


def test_a_typed_time_with_an_offset():
    assert ssppy.glm("y ~ 1", {"t": TIMES["zoned"], "y": Y}, subset="t < '2024-03-04T06:00+01:00'").N == 3


@pytest.mark.skipif(not hasattr(pa, "uuid"), reason="pyarrow 18 brought the type")
def test_uuids_are_text():
    ids = [uuid.UUID(int=1), None, uuid.UUID(int=2)]
    column = pa.array([one and one.bytes for one in ids], pa.binary(16)).cast(pa.uuid())
    assert values(pa.table({"id": column})) == {"id": [one and str(one) for one in ids]}


def test_pandas_intervals_in_arrow_are_refused_by_name():
    with pytest.raises(DataError, match="Column 'band' holds"):
        values(pa.table(pd.DataFrame({"band": pd.cut(Y, 3)})))


@pytest.mark.parametrize("name", ["आयु", "น้ำหนัก", unicodedata.normalize("NFD", "Größe")])
def test_a_name_with_combining_marks(name):
    assert ssppy.glm(f"y ~ log({name})", {name: Y, "y": np.log(Y)}).coef.iloc[1] == pytest.approx(1)


def test_an_order_that_the_fit_did_not_have_changes_nothing():
    text = pd.DataFrame({"g": np.resize(list("abc"), 40), "y": Y})
    ranked = text.assign(g=pd.Categorical(text.g, list("cba"), ordered=True))
    for formula in ("y ~ g", "y ~ I(g > 'a')"):
        fit = ssppy.glm(formula, text)
        assert_allclose(fit.predict(ranked), fit.predict())
        pd.testing.assert_series_equal(fit.update(ranked).coef, fit.coef)
    with pytest.raises(DataError, match="'g' has its levels in another order"):
        fit + ssppy.glm(formula, ranked)
    assert list(ssppy.glm("y ~ g", iter([ranked, ranked])).coef.index) == ["Intercept", "g[.L]", "g[.Q]"]


def test_partition_keys_that_differ_stay_apart(tmp_path):
    for key in ("01", "1"):
        (tmp_path / f"k={key}").mkdir()
        pd.DataFrame({"y": [1.0]}).to_parquet(tmp_path / f"k={key}" / "d.parquet")
    assert sorted(values(tmp_path)["k"]) == ["01", "1"]
