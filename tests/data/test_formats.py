"""Feather, and the formats and tables that are refused with the line that reads them."""

import deltalake
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather

import ssppy
from ssppy import DataError
from tests.data.reading import mixed_frame, values, whole


def write_stream(frame, path):
    with pa.ipc.new_stream(path, pa.table(frame).schema) as writer:
        writer.write_table(pa.table(frame), 70)


@pytest.mark.parametrize(
    "write",
    [
        lambda frame, path: feather.write_feather(frame, path, chunksize=70),
        lambda frame, path: pl.from_pandas(frame).write_ipc(path),
        write_stream,
    ],
)
def test_a_feather_file_gives_its_frame(tmp_path, write):
    frame, path = mixed_frame(), str(tmp_path / "d.arrow")
    write(frame, path)
    with ssppy.settings(chunk_rows=50):
        assert values(path) == values(frame)
        assert values(path, ["day", "k"]) == values(frame, ["day", "k"])
        assert len(whole(path, [])) == len(frame)


def test_a_cut_off_feather_file_is_named(tmp_path):
    mixed_frame().to_feather(path := tmp_path / "d.feather")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(DataError, match=r"d\.feather.*cut off"):
        values(path)


def line_for(data):
    with pytest.raises(DataError, match="Read it with: data = ") as error:
        values(data)
    return str(error.value).partition("data = ")[2]


def test_the_line_for_a_stata_file_reads_it(tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2.5], "g": ["a", "b"]})
    frame.to_stata(path := tmp_path / "it's.dta", write_index=False)
    with eval(line_for(path), {"pandas": pd}) as reader:
        assert values(reader) == values(frame)


@pytest.mark.parametrize(("name", "reader"), [("d.rds", "read_r"), ("D.SAS7BDAT", "read_sas"), ("d.xlsx", "excel")])
def test_other_formats_name_their_reader(tmp_path, name, reader):
    (tmp_path / name).write_bytes(b"\0\1\2")
    assert reader in line_for(tmp_path / name)


def test_the_line_for_a_delta_table_leaves_out_deleted_rows(tmp_path):
    table = tmp_path / "lake" / "sales"
    deltalake.write_deltalake(table, pa.table({"x": [1, 2, 3], "g": ["a", "a", "b"]}), partition_by="g")
    deltalake.DeltaTable(table).delete("x = 2")
    (tmp_path / "link").symlink_to(table / "g=a")
    inside = [table / "g=a", next(table.glob("g=b/*")), table / "*" / "*.parquet", tmp_path / "link"]
    (line,) = {line_for(data) for data in [table, *inside, table.parent, table.parent / "*" / "g=a" / "*"]}
    assert sorted(values(eval(line, {"deltalake": deltalake}))["x"]) == [1, 3]


@pytest.mark.parametrize(("marker", "kind"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/a", "Hudi")])
def test_iceberg_and_hudi_tables_are_refused(tmp_path, marker, kind):
    for folder in ("data", "metadata", ".hoodie" if kind == "Hudi" else "other"):
        (tmp_path / folder).mkdir()
    pd.DataFrame({"x": [1]}).to_parquet(path := tmp_path / "data" / "d.parquet")
    if kind == "Iceberg":
        assert values(path) == {"x": [1]}  # a folder named metadata is no table by itself
    (tmp_path / marker).write_text("{}")
    for data in (tmp_path, path, tmp_path / "**" / "*.parquet"):
        with pytest.raises(DataError, match=kind):
            values(data)
