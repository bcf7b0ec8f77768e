import datetime
import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ssppy
from ssppy import DataError
from ssppy.data.dispatch import as_source
from ssppy.data.source import add
from tests.data.reading import chunks_of, mixed_frame, values, whole


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)
    return path


@pytest.mark.parametrize("row_group_size", [3, 70, 500])
def test_a_file_gives_its_frame_in_even_chunks_whatever_its_row_groups(tmp_path, row_group_size):
    frame, path = mixed_frame(), tmp_path / "d.parquet"
    frame.to_parquet(path, row_group_size=row_group_size)
    with ssppy.settings(chunk_rows=50):
        assert values(path) == values(str(path)) == values(frame)
        assert all(25 < len(chunk) <= 75 for chunk in chunks_of(path)[:-1])


def test_a_pass_on_no_column_counts_rows(tmp_path):
    source = as_source(write(tmp_path / "d.parquet", x=range(7)))
    with ssppy.settings(chunk_rows=2):
        assert len(whole(source, [])) == source.count_rows() == 7


def test_folders_and_globs_come_in_natural_order_and_lists_as_given(tmp_path):
    folder = tmp_path / "it's [2024]"
    paths = [write(folder / f"part.{j}.parquet", x=[j]) for j in range(12)]
    for name in ["_SUCCESS", ".part.0.parquet.crc", "README.txt"]:
        (folder / name).write_text("notes")
    write(folder / "_temporary" / "part.0.parquet", x=[99])
    for data in [folder, folder / "*.parquet", f"{folder}/**/*.parquet", paths]:
        assert values(data) == {"x": list(range(12))}
    assert values(paths[::-1]) == {"x": list(range(12))[::-1]}


def test_partition_folders_are_typed_columns(tmp_path):
    frame = pd.DataFrame(
        {"x": [1.0, 2, 3, 4], "month": [2, 2, 10, 10], "g": ["a/b", "c d", "7", None], "ok": [True] * 4}
    )
    root = tmp_path / "run=1"
    pq.write_to_dataset(pa.table(frame), root, partition_cols=["month", "g", "ok"])
    assert values(root) == values(root / "**" / "*.parquet") == values(frame)
    assert values(root, ["month"]) == {"month": [2, 2, 10, 10]}
    assert whole(root).columns["ok"].dtype == bool


def test_declared_levels_keep_their_order_and_plain_text_declares_none(tmp_path):
    levels = ["lo", "mid", "unused", "hi"]
    cells = ["hi", "hi", "lo", "mid"]
    frame = pd.DataFrame(
        {
            "f": pd.Categorical(cells, levels),
            "o": pd.Categorical(cells, levels, ordered=True),
            "s": cells,
            "k": pd.Categorical([3, 3, 1, 2]),
        }
    )
    frame.to_parquet(tmp_path / "d.parquet", row_group_size=2)
    columns = whole(tmp_path / "d.parquet").columns
    assert [column.kind for column in columns.values()] == ["factor", "ordered", "text", "sorted"]
    assert columns["f"].levels == columns["o"].levels == tuple(levels)
    assert set(columns["k"].levels) == {1, 2, 3}


def test_polars_categories_are_as_in_memory(tmp_path):
    frame = pl.DataFrame({"c": ["b", "a"], "e": ["b", "a"]}, {"c": pl.Categorical, "e": pl.Enum(["b", "a"])})
    frame.write_parquet(tmp_path / "d.parquet")
    for name, column in whole(tmp_path / "d.parquet").columns.items():
        assert column.kind == whole(frame).columns[name].kind
    assert values(tmp_path / "d.parquet") == values(frame)


def test_a_stored_index_is_no_column(tmp_path):
    pd.DataFrame({"x": [1, 2]}, index=pd.Index(["r", "s"], name="id")).to_parquet(tmp_path / "d.parquet")
    assert values(tmp_path / "d.parquet") == {"x": [1, 2]}


def test_files_may_differ_in_order_width_gaps_and_unused_types(tmp_path):
    write(tmp_path / "1.parquet", x=[1], g=[None], unused=[[1]])
    write(tmp_path / "2.parquet", g=["a"], x=[2.5], unused=["text"])
    pq.write_table(pq.read_table(tmp_path / "2.parquet").slice(0, 0), tmp_path / "3.parquet")
    assert values(tmp_path, ["x", "g"]) == {"x": [1, 2.5], "g": [None, "a"]}


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"z": [1]}, r"1\.parquet has 'x', but .*2\.parquet has not"),
        ({"x": [1], "z": [1]}, r"2\.parquet has 'z', but .*1\.parquet has not"),
        ({"x": ["1"]}, r"'x' holds int64 in .*1\.parquet, but string in .*2\.parquet"),
    ],
)
def test_files_whose_columns_differ_are_refused(tmp_path, second, message):
    write(tmp_path / "1.parquet", x=[1])
    write(tmp_path / "2.parquet", **second)
    with pytest.raises(DataError, match=message):
        values(tmp_path)


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[: len(b) // 2],
        lambda b: b[:4] + b"\xff" * 64 + b[68:],
        lambda b: b"x,y\n1,2\n",
    ],
    ids=["empty", "cut off", "corrupt page", "text"],
)
def test_a_damaged_file_among_sound_ones_is_named(tmp_path, damage):
    write(tmp_path / "1.parquet", x=range(1000))
    path = write(tmp_path / "2.parquet", x=range(1000))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DataError, match=r"2\.parquet"):
        values(tmp_path)


def test_a_flipped_value_is_caught_where_the_file_has_checksums(tmp_path):
    path = tmp_path / "d.parquet"
    table = pa.table({"x": np.arange(1000.0)})
    pq.write_table(table, path, compression="none", use_dictionary=False, write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(np.float64(500).tobytes(), np.float64(-1).tobytes()))
    with pytest.raises(DataError, match=r"d\.parquet.*corrupt"):
        values(path)


def test_paths_that_lead_to_no_table_are_explained(tmp_path):
    path = write(tmp_path / "mixed" / "d.parquet", x=[1])
    (tmp_path / "mixed" / "d.csv").write_text("x\n1\n")
    (tmp_path / "bare").mkdir()
    (tmp_path / "delta" / "_delta_log").mkdir(parents=True)
    for data, message in [
        (tmp_path / "no.parquet", r"no\.parquet does not exist"),
        (tmp_path / "*.parquet", "no data files"),
        (tmp_path / "bare", "no data files"),
        (tmp_path / "delta", "Delta table"),
        (tmp_path / "mixed", r"d\.csv is not"),
        ([path, path], "given 2 times"),
        (write(tmp_path / "none.pq", x=pa.array([], pa.int8())), r"none\.pq has no rows"),
        (ssppy.scan(path, sep=";"), "are for delimited text"),
        ("", "Expected a path"),
    ]:
        with pytest.raises(DataError, match=message):
            values(data)


def test_a_pickled_source_is_small_moves_and_notices_changes(tmp_path, monkeypatch):
    path = write(tmp_path / "d.parquet", x=range(10_000))
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(as_source("d.parquet"))
    monkeypatch.chdir(tmp_path.parent)
    assert len(pickled) < 2000
    assert len(whole(pickle.loads(pickled))) == 10_000
    write(path, x=range(5))
    with pytest.raises(DataError, match=r"d\.parquet has changed"):
        whole(pickle.loads(pickled))
    path.unlink()
    with pytest.raises(DataError, match=r"d\.parquet cannot be read"):
        whole(pickle.loads(pickled))


def test_a_file_that_changes_during_a_pass_is_refused(tmp_path):
    path = write(tmp_path / "d.parquet", x=range(100))
    with ssppy.settings(threads=1, chunk_rows=10), pytest.raises(DataError, match="has changed"):
        as_source(path).fold(["x"], lambda chunk: os.utime(path, (0, 0)) or 0, add)


def test_one_huge_row_group_is_never_held_whole(tmp_path):
    x = np.random.default_rng(0).random(4_000_000)
    pq.write_table(pa.table({"x": x}), tmp_path / "d.parquet", row_group_size=len(x))
    before = pa.total_allocated_bytes()
    with ssppy.settings(threads=2, chunk_rows=20_000):
        peak = as_source(tmp_path / "d.parquet").fold(["x"], lambda chunk: pa.total_allocated_bytes(), max)
    assert peak - before < x.nbytes / 4


def test_importing_ssppy_imports_no_optional_library():
    code = "import ssppy, sys; print(sorted({'dask', 'duckdb', 'polars', 'matplotlib'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_partition_keys_keep_the_type_that_pandas_recorded(tmp_path):
    frame = pd.DataFrame({"x": [1.0, 2], "code": ["01", "10"], "word": ["1", "2"], "k": [1, 2]})
    frame = frame.assign(c=pd.Categorical(["07", "08"]), n=pd.Categorical([5, 6]))
    frame.to_parquet(tmp_path, partition_cols=["code", "word", "k", "c", "n"])
    assert values(tmp_path) == values(frame)
    assert [whole(tmp_path).columns[name].kind for name in ("code", "c", "n")] == ["text", "sorted", "sorted"]


def test_spark_timestamps_beyond_2262(tmp_path):
    table = pa.table({"end": pa.array([datetime.datetime(9999, 12, 31), datetime.datetime(1500, 1, 1)])})
    pq.write_table(table, tmp_path / "d.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert values(tmp_path / "d.parquet") == {"end": [253402214400, -14831769600]}


def test_a_link_to_nothing_is_not_passed_over(tmp_path):
    write(tmp_path / "1.parquet", x=[1])
    (tmp_path / "2.parquet").symlink_to(tmp_path / "gone")
    for data in (tmp_path, tmp_path / "*.parquet"):
        with pytest.raises(DataError, match=r"2\.parquet cannot be read"):
            values(data)


def test_row_groups_side_by_side_keep_their_order_and_keys(tmp_path):
    for part, rows in enumerate(np.split(np.arange(1000), [0, 10, 15, 700])):
        (folder := tmp_path / f"part={part}").mkdir()
        pq.write_table(pa.table({"x": rows}), folder / "d.parquet", row_group_size=37)
    with ssppy.settings(threads=3, chunk_rows=20):
        assert values(tmp_path) == {"x": list(range(1000)), "part": [1] * 10 + [2] * 5 + [3] * 685 + [4] * 300}
