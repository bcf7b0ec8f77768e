import csv
import errno
import gzip
import io
import pickle
import tempfile
import zipfile

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ssppy
from ssppy import DataError, SsppyError, scan
from ssppy.data.dispatch import as_source
from ssppy.data.source import add
from ssppy.data.text import blocks, parse
from tests.data.reading import mixed_frame, values, whole

CLEAN = "x,y,g\n1.5,2,a\n-0.25,,b c\n3,4,a\n"
EXPECTED = {"x": [1.5, -0.25, 3], "y": [2, None, 4], "g": ["a", "b c", "a"]}


@pytest.fixture
def saved(tmp_path):
    def save(text, name="d.csv"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return save


@pytest.fixture(params=[5, 1 << 22], ids=["tiny blocks", "one block"])
def any_blocks(request, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", request.param)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("d.csv", {}),
        ("d.csv.gz", {"index": False}),
        ("d.tsv", {"sep": "\t", "na_rep": "NA"}),
        ("d.txt", {"sep": " ", "na_rep": "NA", "index_label": False}),
        ("d.csv", {"quoting": csv.QUOTE_ALL, "lineterminator": "\r\n"}),
    ],
)
def test_a_file_gives_exactly_its_frame(tmp_path, monkeypatch, name, options):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 5000)
    frame = mixed_frame()
    frame.to_csv(tmp_path / name, **options)
    with ssppy.settings(chunk_rows=64):
        assert values(tmp_path / name) == values(frame)
        columns = whole(tmp_path / name).columns
    assert (columns["g"].kind, columns["maybe"].kind, columns["flag"].dtype) == ("text", "logical", bool)


AS_SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("-0.25", '"-0,25"'),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.strip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n") + "  \n",
    "title": "Sales, by region\nExported 2024-01-31\n\n" + CLEAN,
    "padded title": "Sales,,\nYear,2024,\n,,\n" + CLEAN,
    "comments": "# one, two, three\n# four\n" + CLEAN,
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in the data": CLEAN.replace("\n", ",\n").replace("g,", "g"),
    "trailing separator in the header": CLEAN.replace("g\n", "g,\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "padded cells": CLEAN.replace(",", " , "),
    "padded quotes": '"x", "y", "g"\n"1.5", "2", "a"\n"-0.25", "", "b c"\n"3", "4", "a"\n',
    "n/a": CLEAN.replace(",,", ",n/a,"),
    "padded Null": CLEAN.replace(",,", ", Null ,"),
    "signs and exponents": CLEAN.replace("1.5", "+15E-1").replace("-0", "−"),
    "write.csv": '"","x","y","g"\n"1",1.5,2,"a"\n"2",-0.25,NA,"b c"\n"3",3,4,"a"\n',
    "write.table": '"x" "y" "g"\n"1" 1.5 2 "a"\n"2" -0.25 NA "b c"\n"3" 3 4 "a"\n',
    "write.table with tabs": "x\ty\tg\nu\t1.5\t2\ta\nv\t-0.25\tNA\tb c\nw\t3\t4\ta\n",
    "aligned": '     x   y  g\n  1.5 \t 2  a \n-0.25  NA  "b c"\r\n    3   4  a\n',
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_files_as_people_save_them_give_the_clean_values(saved, any_blocks, form):
    assert values(saved(AS_SAVED[form])) == EXPECTED


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN.replace(",", ";").replace(".", ","), {"dec": ","}),
        (CLEAN.replace("1.5", '"1,5"').replace("-0.25", '"-0,25"'), {"dec": ","}),
        (CLEAN.replace(",", "_"), {"sep": "_"}),
        (AS_SAVED["aligned"], {"sep": ""}),
        ("1,2,3\n4,5,6\n" + CLEAN, {"skip": 2}),
        (CLEAN.replace(",,", ",#DIV/0!,"), {"na_strings": "#DIV/0!"}),
        (CLEAN.replace(",,", ", -999.0,"), {"na_strings": ["-999"]}),
        (CLEAN[6:], {"col_names": ["x", "y", "g"]}),
        (CLEAN.replace("x,y,g", "0,1,2"), {"col_names": ["x", "y", "g"], "header": True}),
        (AS_SAVED["write.csv"].replace('"x"', '"old"'), {"col_names": ["x", "y", "g"]}),
    ],
)
def test_options_mend_what_cannot_be_found(saved, text, options):
    assert values(scan(saved(text), **options)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2\n3,4\n", {"V1": [1, 3], "V2": [2, 4]}),
        ("x\n1\n2\n", {"x": [1, 2]}),
        ("dose in mg\n1\n2\n", {"dose in mg": [1, 2]}),
        ("Title\nx,y\n1,2\n3,4\n", {"x": [1, 3], "y": [2, 4]}),
        ("Title\n\na,b\nu,v\nw,z\n", {"a": ["u", "w"], "b": ["v", "z"]}),
        ("y,2023\n1,2\n", {"y": [1], "2023": [2]}),
        ("x,y\n1,2\n,\n3,4\n", {"x": [1, None, 3], "y": [2, None, 4]}),
        ('g,x\n"NA",1\nNA,2\nnull,3\nEU,4\n', {"g": ["NA", None, "null", "EU"], "x": [1, 2, 3, 4]}),
        ("g,x\na;b,1\nc;d,2\n", {"g": ["a;b", "c;d"], "x": [1, 2]}),
        ('g,x\n5" pipe,1\n"a\nb",2\n', {"g": ['5" pipe', "a\nb"], "x": [1, 2]}),
        ('"g" "x"\n"1" "a \\"b\\" c" 1\n', {"g": ['a "b" c'], "x": [1]}),
        ("l,x\nTRUE,Inf\nfalse,-inf\n", {"l": [True, False], "x": [float("inf"), -float("inf")]}),
        ("a');--,b\n1,2\n", {"a');--": [1], "b": [2]}),
    ],
)
def test_small_tables(saved, any_blocks, text, expected):
    assert values(saved(text, "it's [a] *.csv")) == expected


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *((day, 31) for day in ["1970-02-01", "1970/2/1", "01.02.1970", "1 Feb 1970", '"February 1, 1970"']),
        *((time, 90) for time in ["1970-01-01 00:01:30", "1970-01-01T01:01:30+01:00", "0:01:30"]),
    ],
)
def test_dates_count_days_and_times_count_seconds(saved, cell, value):
    assert values(saved(f"t,x\n{cell},1\n,2\n"))["t"] == [value, None]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (
            ["1", "2", "#DIV/0!", "4"],
            r"row 3 of .*d\.csv has '#DIV/0!' in column 'x'.*na_strings=\['NA', '#DIV/0!'",
        ),
        (["1,500", "2,500"], r"d\.csv has '1,500' in column 'x'.*dec=','"),
        (["900", "1.500"], r"row 2 of .*d\.csv has '1.500' in column 'x'.*dec=','"),
        (["7", "8", "7", "k"], r"'k' in column 'x'.*as_text='x'"),
        (["?"] * 5 + ["1", "2"], r"'\?'.*na_strings"),
        (["$1,200.50", "$3"], "without units"),
        (["5%", "7%"], "without units"),
        (["01/02/2024", "03/04/2024"], "2024-01-31"),
        (["2024-01-31", "2024-02-30"], "'2024-02-30'"),
        (["TRUE", "FALSE", "maybe"], "'maybe' in column 'x', which holds logicals"),
        (["1", "2", "x", "3"], "header seems to be repeated"),
    ],
)
def test_a_stray_cell_is_an_error_in_a_used_column_only(saved, any_blocks, cells, message):
    path = saved("x;y\n" + "".join(f"{cell};1\n" for cell in cells))
    with pytest.raises(DataError, match=message):
        values(path)
    assert values(path, ["y"]) == {"y": [1] * len(cells)}


def test_a_column_has_one_type_in_all_blocks(saved, any_blocks):
    path = saved("code,late,mostly\n7,,a\n8,,b\n7,,7\nk,u,c\n")
    assert values(scan(path, as_text="code")) == {
        "code": ["7", "8", "7", "k"],
        "late": [None, None, None, "u"],
        "mostly": ["a", "b", "7", "c"],
    }
    assert as_source(path).head(["late"]).columns["late"].kind == "text"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("x,y\n", "no rows"),
        (CLEAN + "5,", "row 4 .* has 2 fields, not 3.*cut off"),
        (CLEAN + '5,6,"a', "quote that is never closed"),
        (CLEAN + "5,6,a,b\n7,8,a\n", "row 4 .* has 4 fields"),
        (CLEAN + "5,6,a,b\n" * 50, "fields"),
        ("x,y\n" + "1,2,\n" * 300 + "1,2,3\n", "row 301 .* last field"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "2 fields"),
        ("x\n1,5\n2,5\n", "dec="),
        ("0,1,2\n1.5,2,3\n", "header=True"),
        ("1.5,?\n1,2\n3,4\n", "header=True"),
        (CLEAN + '5,6,"a\n7,8,b\n9,0,"c"\n', "row 4 .* hides the next rows"),
        (CLEAN.encode() + b"5,6,\xe9,7\n8,9,a\n", "row 4 .* has 4 fields"),
        (CLEAN + "5,6,a\n" * 20_000 + "7,8,a\0\0\0", "corrupt"),
        (",x\n0,?\n1,2\n2,3\n3,4\n", r"row 1 .* has '\?'"),
        ("x,x\n1,2\n", "2 columns named 'x'"),
        (CLEAN.encode("utf-16-le"), "encoding="),
        (CLEAN.encode("utf-16")[:-1], "cut off|encoding="),
        (CLEAN.encode() + b"5,6,a\n" * 200_000 + b"5,6,\xe9\n", "column 'g', which is not utf-8. Pass encoding="),
        ("x,g\n" + '1,"\n2,a\n3,"\n4,b\n' * 5, "row 1 .* hides the next rows"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_broken_file_is_named_with_the_cause(saved, content, message):
    with pytest.raises(DataError, match=message) as error:
        values(saved(content))
    assert "d.csv" in str(error.value)


def test_a_cut_off_gzip_is_refused(saved):
    packed = gzip.compress(("x\n" + "".join(f"{j}\n" for j in range(100_000))).encode())
    for size in [len(packed) // 2, len(packed) - 4]:
        with pytest.raises(DataError, match=r"d\.csv\.gz cannot be read, and may be cut off"):
            values(saved(packed[:size], "d.csv.gz"))


def test_several_files_each_have_their_own_layout(saved, tmp_path):
    saved("y;x\n6;5\n", "10.csv")
    saved("x,y\n", "3.csv")
    saved(gzip.compress(b"x,y\n1,2\n3,4\n"), "2.csv.gz")
    assert values(tmp_path) == {"x": [1, 3, 5], "y": [2, 4, 6]}
    saved("x,z\n1,2\n", "11.csv")
    with pytest.raises(DataError, match=r"11\.csv has not"):
        values(tmp_path)


def test_text_is_parsed_once_per_call_and_leaves_no_file(saved, monkeypatch, tmp_path):
    parsed, opened, parse_block, open_file = [], [], parse.Parser.parse, tempfile.TemporaryFile
    monkeypatch.setattr(parse.Parser, "parse", lambda *a: parsed.append(a[1]) or parse_block(*a))
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **k: opened.append(open_file(**k)) or opened[-1])
    source = as_source(saved(CLEAN))
    with source.reading(["x", "g"]):
        assert [source.fold(columns, len, add) for columns in (["x"], [], ["g", "x"])] == [3, 3, 3]
        assert source.count_rows() == 3
        travelled = pickle.loads(pickle.dumps(source))
    assert b"".join(parsed).decode() == CLEAN[6:]
    assert [file.closed for file in opened] == [True]
    assert values(travelled) == EXPECTED


def test_rows_can_be_counted_before_any_pass(saved):
    assert as_source(saved(CLEAN)).count_rows() == 3


def test_a_change_between_passes_is_refused_but_a_new_fit_reads_afresh(saved):
    data = scan(saved(CLEAN))
    source = as_source(data)
    with source.reading(["x"]):
        source.fold(["x"], len, add)
        saved(CLEAN + "5,6,a\n")
        with pytest.raises(DataError, match=r"d\.csv has changed"):
            source.fold(["x"], len, add)
    assert values(data)["x"] == [1.5, -0.25, 3, 5]


def test_an_unusable_temporary_folder_is_explained(saved, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(DataError, match="TMPDIR"):
        values(saved(CLEAN))


@pytest.mark.parametrize(
    "option",
    [
        {"sep": ";;"},
        {"dec": ";"},
        {"header": "yes"},
        {"skip": -1},
        {"na_strings": [-9]},
        {"col_names": ["x"]},
        {"as_text": "z"},
        {"encoding": "zip"},
    ],
    ids=str,
)
def test_a_bad_option_is_named(saved, option):
    with pytest.raises(SsppyError, match=next(iter(option))):
        values(scan(saved(CLEAN), **option))


@given(st.lists(st.text('ab,"\n', max_size=6), min_size=1, max_size=8), st.integers(1, 30))
def test_a_block_never_ends_inside_quotes(tmp_path_factory, middles, block_bytes):
    path = tmp_path_factory.getbasetemp() / "quotes.csv"
    frame = pd.DataFrame({"x": 1.5, "g": [f'"{middle},' for middle in middles]})
    frame.to_csv(path, index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_BYTES", block_bytes)
        assert values(path) == values(frame)


def test_a_repeated_header_is_refused_when_every_column_in_use_is_text(tmp_path):
    (path := tmp_path / "twice.csv").write_text("r,g,x\np,a,1\nq,g,2\nq,a,3\np,g,4\n" * 2)
    with pytest.raises(ssppy.DataError, match="repeats the header"):
        ssppy.mr_regression("I(r == 'p') ~ g", path)


EUROPEAN = pd.DataFrame({"Größe": [0.25, 1500.5, -3.0], "Ort": ["Köln", "Zürich", "Besançon – Süd"]})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize(("name", "sep"), [("d.csv", ";"), ("d.txt", "\t"), ("d.csv.zip", ";"), ("d.csv.gz", ";")])
def test_european_files_read_from_a_bare_path(tmp_path, any_blocks, encoding, name, sep):
    EUROPEAN.to_csv(tmp_path / name, sep=sep, decimal=",", encoding=encoding, index=False)
    assert values(tmp_path / name) == values(EUROPEAN)


def test_any_other_encoding_can_be_named(tmp_path):
    frame = pd.DataFrame({"都市": ["東京", "大阪"], "x": [1, 2]})
    frame.to_csv(tmp_path / "d.csv", encoding="shift_jis", index=False)
    assert values(scan(tmp_path / "d.csv", encoding="shift_jis")) == values(frame)


@pytest.mark.parametrize(
    "text",
    [
        "x;y\n1.200;0,5\n1.234.567,5;1\n",
        "x;y\n1 200;0,5\n1 234 567,5;1\n",
        'x,y\n"1,200",0.5\n"1,234,567.5",1\n',
        "x;y\n1'200;0.5\n1'234'567.5;1\n",
    ],
)
def test_thousands_marks_are_read_where_the_decimal_mark_is_plain(saved, text):
    assert values(saved(text)) == {"x": [1200, 1234567.5], "y": [0.5, 1]}


def test_a_mark_with_two_readings_is_settled_by_dec(saved):
    path = saved("x\ty\n900\t1\n1.500\t2\n")
    with pytest.raises(DataError, match="dec="):
        values(path)
    assert [values(scan(path, dec=dec))["x"] for dec in ",."] == [[900, 1500], [900, 1.5]]


def test_zip_and_xz_must_hold_one_whole_file(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "d.zip", "w") as archive:
        archive.writestr("a.csv", CLEAN)
        archive.writestr("b.csv", CLEAN)
    with pytest.raises(DataError, match="holds 2 files"):
        values(path)
    for name in ["e.csv.zip", "e.csv.xz"]:
        mixed_frame().to_csv(path := tmp_path / name)
        assert values(path) == values(mixed_frame())
        path.write_bytes(path.read_bytes()[:-40])
        with pytest.raises(DataError, match="cut off"):
            values(path)


def test_a_full_temporary_folder_is_explained(saved, monkeypatch):
    class Full(io.BytesIO):
        def flush(self):
            raise OSError(errno.ENOSPC, "No space left on device")

        def close(self):
            super().close()
            self.flush()

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Full())
    with pytest.raises(DataError, match="No space left.*TMPDIR"):
        values(saved(CLEAN))


@pytest.mark.parametrize("cells", [("01/02/1970", "13/01/1970"), ("2/1/1970", "1/13/1970")])
def test_a_day_after_the_12th_settles_dates_with_slashes(saved, cells):
    assert values(saved("t,x\n" + "".join(f"{cell},1\n" for cell in cells)))["t"] == [31, 12]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1970-01-01 01:00:00\n1970-01-02 00:00:01\n", [3600, 86401]),
        ("x\nNew York\nBoston\nLos Angeles\nSan Jose\n", ["New York", "Boston", "Los Angeles", "San Jose"]),
        ('x,y\n(3.5),1\n2,2\n0.25-,3\n"(1,200.50)",4\n', [-3.5, 2, -0.25, -1200.5]),
        ("x;y\n(3,5);1\n1.200,5-;2\n", [-3.5, -1200.5]),
    ],
)
def test_a_lone_column_with_spaces_and_accountants_negatives(saved, text, expected):
    assert values(saved(text))["x"] == expected


@pytest.mark.parametrize("cell", ["(1.200)", "1.200-", "65-", "(1)"])
def test_a_doubtful_negative_is_refused(saved, cell):
    with pytest.raises(DataError, match="column 'x'"):
        values(saved(f"x;y\n{cell};1\n900;2\n"))


def test_a_stray_byte_in_an_unused_column_leaves_utf8_labels_alone(saved):
    cities = (["Köln"] + ["Bonn"] * 19) * 30
    text = "g,note\n" + "".join(f"{city},plain note\n" for city in cities)
    assert values(saved(text.encode() + b"Bonn,caf\xe9\n"), ["g"]) == {"g": [*cities, "Bonn"]}


def test_other_suffixes_of_archives(saved):
    assert values(saved(gzip.compress(CLEAN.encode()), "d.csv.gzip")) == EXPECTED
    with pytest.raises(DataError, match="a tar archive. Read it with"):
        values(saved(gzip.compress(bytes(512)), "d.tar.gz"))
