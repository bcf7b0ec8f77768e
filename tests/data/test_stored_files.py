"""What a stored result remembers of its data."""

import os

import pytest

import ssppy
from ssppy.data.dispatch import as_source
from ssppy.records import Encoder, decode
from tests.data.reading import values


def reloaded(source):
    encoder = Encoder(rows=True)
    encoder.encode(source.as_record())
    assert not encoder.arrays
    return decode(encoder.records, encoder.arrays.__getitem__)[-1]


def test_files_are_opened_with_their_options_when_next_needed(tmp_path):
    (path := tmp_path / "d.csv").write_text("x;k\n1,5;07\n?;08\n")
    source = as_source(ssppy.scan(path, dec=",", na_strings="?", as_text="k"))
    path.rename(tmp_path / "away")
    loaded = reloaded(source)
    (tmp_path / "away").rename(path)
    assert values(loaded) == {"x": [1.5, None], "k": ["07", "08"]}


def test_a_file_that_changed_since_is_refused(tmp_path):
    (path := tmp_path / "d.csv").write_text("x,y\n1,2\n")
    loaded = reloaded(as_source(path))
    os.utime(path, (0, 0))
    with pytest.raises(ssppy.DataError, match="has changed"):
        values(loaded)


def test_a_table_in_memory_is_not_stored():
    assert as_source({"x": [1, 2]}).as_record() is None
