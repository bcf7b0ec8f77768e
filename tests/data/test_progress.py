import os
import signal
import tempfile
import threading

import dask.dataframe as dd
import pandas as pd
import pytest

import ssppy
from ssppy.data import progress
from ssppy.data.dispatch import as_source
from ssppy.data.source import add
from ssppy.data.text import blocks, parse

FRAME = pd.DataFrame({"x": range(2000)})


@pytest.fixture(params=["frame", "parquet", "text", "dask"])
def source(request, tmp_path):
    FRAME.to_parquet(tmp_path / "parquet")
    FRAME.to_csv(tmp_path / "text")
    in_memory = {"frame": FRAME, "dask": dd.from_pandas(FRAME, npartitions=20)}
    with ssppy.settings(threads=2, chunk_rows=10):
        yield as_source(in_memory.get(request.param, tmp_path / request.param))


def test_a_bar_that_is_asked_for_reaches_the_end(source, capsys):
    source.fold(["x"], len, add, "Scoring", progress=True)
    out, err = capsys.readouterr()
    assert "Scoring: 100%" in err and "2.00k/2.00k" in err and not out


@pytest.mark.parametrize(("patience", "show", "shown"), [(1e9, None, False), (-1, None, True), (-1, False, False)])
def test_a_bar_appears_by_itself_only_on_long_work(source, capsys, monkeypatch, patience, show, shown):
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", patience)
    source.fold(["x"], len, add, progress=show)
    assert bool(capsys.readouterr().err) == shown


def test_ctrl_c_stops_a_pass_and_leaves_no_thread(source):
    before, seen = set(threading.enumerate()), []

    def work(chunk):
        seen.append(chunk.rows)
        if chunk.rows.start == 100:
            raise KeyboardInterrupt
        return 0

    with pytest.raises(KeyboardInterrupt), source.reading(["x"]):
        source.fold(["x"], work, add, progress=True)
    assert len(seen) < 200
    assert set(threading.enumerate()) <= before
    assert source.fold(["x"], len, add) == 2000


def test_ctrl_c_while_parsing_leaves_no_thread_or_file(tmp_path, monkeypatch, request):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts out ignoring it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    FRAME.to_csv(tmp_path / "d.csv")
    before, opened, parsed = set(threading.enumerate()), [], []
    parse_block, open_file = parse.Parser.parse, tempfile.TemporaryFile

    def parse_and_interrupt(parser, block, types):
        parsed.append(block)
        if b"\n500," in b"\n" + block:
            os.kill(os.getpid(), signal.SIGINT)
        return parse_block(parser, block, types)

    monkeypatch.setattr(blocks, "BLOCK_BYTES", 100)
    monkeypatch.setattr(parse.Parser, "parse", parse_and_interrupt)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **k: opened.append(open_file(**k)) or opened[-1])
    with ssppy.settings(threads=2), pytest.raises(KeyboardInterrupt):
        as_source(tmp_path / "d.csv").fold(["x"], len, add)
    assert b"1999" not in b"".join(parsed)
    assert [file.closed for file in opened] == [True]
    assert set(threading.enumerate()) <= before
