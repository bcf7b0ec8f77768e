import gc
import io
import itertools
import tempfile
import time

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import dataset

import ssppy
from ssppy import DataError
from ssppy.data.dispatch import as_source
from tests.data.reading import mixed_frame, values, whole

LINE = pd.DataFrame({"x": np.arange(3000.0), "y": np.sin(np.arange(3000.0)), "z": 1.0})


class Exporter:
    def __init__(self, table):
        self.__arrow_c_stream__ = table.__arrow_c_stream__


@pytest.mark.parametrize(
    "stream",
    [
        lambda table: pl.from_arrow(table).lazy(),
        duckdb.from_arrow,
        dataset.dataset,
        lambda table: dataset.dataset(table).scanner(),
        Exporter,
        lambda table: table.to_batches(70),
        lambda table: (pl.from_arrow(batch) for batch in table.to_batches(70)),
    ],
)
def test_every_type_arrives_as_in_the_frame(stream):
    frame = mixed_frame()
    with ssppy.settings(chunk_rows=64):
        assert values(stream(pa.table(frame))) == values(frame)
        assert whole(stream(pa.table(frame))).clocks == whole(frame).clocks
        assert len(whole(stream(pa.table(frame)), [])) == len(frame)


def test_only_the_columns_in_use_are_computed():
    query = duckdb.sql("select i as x, 2 * i as y, error('unused') as z from range(9) t(i)")
    lazy = pl.LazyFrame({"x": range(9), "z": "a"}).with_columns(pl.col.z.cast(int), y=2 * pl.col.x)
    for data in (query, lazy):
        assert values(data, ["y"]) == {"y": list(range(0, 18, 2))}
        with pytest.raises(DataError, match="cannot be read"):
            values(data)


def test_names_are_neither_sql_nor_patterns():
    names = ['a", 1; --', "^x.*$", "*", "x"]
    table = pa.table({name: [j] for j, name in enumerate(names)})
    for data in (duckdb.from_arrow(table), pl.from_arrow(table).lazy()):
        assert [values(data, [name]) for name in names] == [{name: [j]} for j, name in enumerate(names)]


def test_a_query_that_gives_other_rows_each_time_is_run_once():
    connection = duckdb.connect()
    query = connection.sql("select random() as x, random() as y from range(4000) order by random()")
    fit = ssppy.ssp_glm("y ~ x", query, 2000, 4000, "gaussian", rng=1)
    connection.close()
    pd.testing.assert_series_equal(fit.refine().coef, fit.refine().coef)
    assert fit.refine().N == 4000


def test_the_spool_goes_with_the_result(monkeypatch):
    opened, create = [], tempfile.SpooledTemporaryFile
    monkeypatch.setattr(tempfile, "SpooledTemporaryFile", lambda *a, **k: opened.append(create(*a, **k)) or opened[-1])
    fit = ssppy.ssp_glm("y ~ x", iter([LINE]), 200, 500, "gaussian", rng=1)
    assert [file.closed for file in opened] == [False]
    del fit
    gc.collect()
    assert opened[0].closed


@pytest.mark.parametrize("make", [lambda: iter([LINE, LINE]), lambda: pa.table(LINE).to_reader(1000)])
def test_a_used_iterator_never_passes_for_all_the_rows(make):
    data = make()
    fit = ssppy.mr_regression("y ~ x", data)
    with pytest.raises(DataError, match="only once"):
        fit.predict(data)
    data = make()
    with pytest.raises(ssppy.FormulaError):
        ssppy.mr_regression("y ~ typo", data)
    with pytest.raises(DataError, match="partly read"):
        ssppy.mr_regression("y ~ x", data)


def test_a_failure_in_mid_stream_is_not_the_end_of_the_data():
    def frames():
        yield LINE
        raise ConnectionError("lost")

    source = as_source(frames())
    with pytest.raises(ConnectionError):
        whole(source)
    with pytest.raises(DataError, match="only once"):
        whole(source)


def test_pandas_readers_whose_first_chunks_lack_a_column_s_values(tmp_path):
    text = "x,g,ok\n1,,\n2,,\n3,a,True\n4,b,False\n,,\n,,\n5.5,a,True\n"
    for rows in (1, 2, 3):
        assert values(pd.read_csv(io.StringIO(text), chunksize=rows)) == values(pd.read_csv(io.StringIO(text)))
    frame = LINE.assign(g=pd.Categorical(["b", "a", "c"] * 1000, ["c", "b", "a"], ordered=True))
    frame.to_stata(tmp_path / "d.dta", write_index=False)
    with pd.read_stata(tmp_path / "d.dta", chunksize=700) as reader:
        fit = ssppy.mr_regression("y ~ x + g", reader)
    pd.testing.assert_series_equal(fit.coef, ssppy.mr_regression("y ~ x + g", frame).coef)


@pytest.mark.parametrize(
    ("later", "message"),
    [
        (LINE.assign(x="a"), "numbers in column 'x' at first, but text from row 3,000"),
        (LINE.drop(columns="x"), "no column 'x' in its table number 2"),
        ([1, 2], "must give pandas, polars or Arrow tables"),
    ],
)
def test_tables_that_disagree_are_refused(later, message):
    with pytest.raises(DataError, match=message):
        ssppy.mr_regression("y ~ x", iter([LINE, later]))


def test_an_unused_column_may_change_or_vanish():
    assert ssppy.mr_regression("y ~ x", iter([LINE, LINE.assign(z="a"), LINE.drop(columns="z")])).N == 9000


def test_a_mistyped_formula_is_refused_before_the_stream_is_read():
    with pytest.raises(ssppy.FormulaError):
        ssppy.mr_regression("y ~ x + typo", itertools.repeat(LINE))


def test_a_dataset_keeps_its_filter_and_notices_a_changed_file(tmp_path):
    LINE.to_parquet(tmp_path / "d.parquet")
    source = as_source(dataset.dataset(tmp_path).filter(dataset.field("x") < 2))
    assert values(source, ["x"]) == {"x": [0, 1]}
    LINE[:5].to_parquet(tmp_path / "d.parquet")
    with pytest.raises(DataError, match=r"d\.parquet has changed"):
        values(source)


def test_a_failed_call_leaves_the_connection_free():
    connection = duckdb.connect()
    query = connection.sql("select i as x, i as y from range(1000000) t(i)")
    with pytest.raises(ssppy.FormulaError) as error:  # its traceback stays alive, as in a notebook
        ssppy.mr_regression("y ~ x + typo", query)
    assert "typo" in str(error.value)
    assert connection.sql("select 1").fetchall() == [(1,)]


@pytest.mark.parametrize("files", [1, 20])
def test_a_dataset_is_not_read_far_ahead_of_slow_work(tmp_path, files):
    x = np.random.default_rng(0).random(5_000_000)  # 40 MB; the chunks in hand take 5 to 9 MB at any size
    sizes = {"max_rows_per_file": len(x) // files, "max_rows_per_group": 50_000}
    dataset.write_dataset(pa.table({"x": x}), tmp_path, format="parquet", use_threads=False, **sizes)
    source, before = as_source(dataset.dataset(tmp_path)), pa.total_allocated_bytes()
    with ssppy.settings(threads=2, chunk_rows=50_000):
        peak = source.fold(["x"], lambda chunk: time.sleep(0.01) or pa.total_allocated_bytes(), max)
    assert peak - before < x.nbytes / 2


def test_a_query_that_fails_after_many_rows_gives_no_fit():
    lazy = pl.LazyFrame({"x": ["1"] * 300_000 + ["a"]}).select(pl.col.x.cast(int))
    query = duckdb.sql("select if(i < 300000, i, error('late')) as x from range(300001) t(i)")
    for data in (lazy, query):
        with ssppy.settings(chunk_rows=10_000), pytest.raises(DataError, match="cannot be read"):
            whole(data)


GROUPED = LINE.assign(h=["u", "v"] * 1500)


def test_asking_an_iterator_for_another_column_leaves_the_fit_whole():
    fit = ssppy.ssp_glm("y ~ x", iter([GROUPED]), 100, 300, "gaussian", rng=1)
    with pytest.raises(DataError, match="data="):
        fit.marginal_effects(by="h")
    pd.testing.assert_series_equal(fit.refine().coef, ssppy.glm("y ~ x", LINE).coef)


def test_a_list_of_tables_gives_another_column():
    effects = [ssppy.glm("y ~ x", data).marginal_effects(by="h") for data in (GROUPED, [GROUPED[:9], GROUPED[9:]])]
    pd.testing.assert_frame_equal(*effects)


def test_running_a_query_for_another_column_leaves_the_fit_its_rows():
    fit = ssppy.glm("y ~ x", duckdb.sql("select random() x, random() y, range % 2 h from range(500)"))
    before = fit.evaluate()
    assert len(fit.marginal_effects(by="h")) == 2
    pd.testing.assert_series_equal(fit.evaluate(), before)


def test_a_query_whose_table_has_grown_gives_no_further_column():
    connection = duckdb.connect()
    connection.sql("create table t as select random() x, random() y, range % 2 h from range(500)")
    fit = ssppy.glm("y ~ x", connection.sql("from t"))
    connection.sql("insert into t from t")
    with pytest.raises(DataError, match="1,000 rows where the fit had 500"):
        fit.marginal_effects(by="h")


def test_duckdb_intervals_are_seconds():
    query = "select t::timestamp - timestamp '2024-01-01' d from (values ('2024-01-03 01:00:00.5'), (null)) v(t)"
    assert values(duckdb.sql(query)) == {"d": [49 * 3600 + 0.5, None]}
    with pytest.raises(DataError, match="'d' holds intervals of months"):
        values(duckdb.sql("select interval 1 month d"))


@pytest.mark.parametrize(("kind", "day"), [("date", 1), ("timestamp", 86400)])
def test_an_open_ended_time_is_infinite(kind, day):
    query = f"select t::{kind} t from (values ('1970-01-02'), ('infinity'), ('-infinity'), (null)) v(t)"
    assert values(duckdb.sql(query)) == {"t": [day, np.inf, -np.inf, None]}
