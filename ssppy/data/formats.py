"""Which format a file has, and the line that reads one which ssppy does not."""

import re
from typing import Literal

from ssppy.data.files import File
from ssppy.errors import DataError

Format = Literal["Parquet", "Feather", "text"]

_EXCEL, _R_DATA = "pandas.read_excel({!r})", "next(iter(pyreadr.read_r({!r}).values()))"
_OTHERS = {
    "dta": ("a Stata file", "pandas.read_stata({!r}, chunksize=100_000)"),
    "sas7bdat": ("a SAS file", "pandas.read_sas({!r}, chunksize=100_000, encoding='infer')"),
    "xpt": ("a SAS transport file", "pandas.read_sas({!r}, chunksize=100_000, encoding='utf-8')"),
    "sav": ("an SPSS file", "pandas.read_spss({!r})"),
    "rds": ("an R file", "pyreadr.read_r({!r})[None]"),
    **dict.fromkeys(["rda", "rdata"], ("an R file", _R_DATA)),
    **dict.fromkeys(["xlsx", "xlsm", "xlsb", "ods"], ("a spreadsheet", _EXCEL)),
    **dict.fromkeys(["tar", "tgz"], ("a tar archive", "pandas.read_csv({!r}, compression='tar', chunksize=100_000)")),
    "orc": ("an ORC file", "pyarrow.dataset.dataset({!r}, format='orc')"),
    "avro": ("an Avro file", "polars.read_avro({!r})"),
    "json": ("JSON", "pandas.read_json({!r})"),
    **dict.fromkeys(["jsonl", "ndjson"], ("JSON lines", "pandas.read_json({!r}, lines=True, chunksize=100_000)")),
    **dict.fromkeys(["h5", "hdf5"], ("an HDF5 file", "pandas.read_hdf({!r})")),
    **dict.fromkeys(["pkl", "pickle"], ("a pickle", "pandas.read_pickle({!r})")),
    "npy": ("a NumPy array", "numpy.load({!r}, mmap_mode='r')"),
    "duckdb": ("a DuckDB database", "duckdb.connect({!r}).sql('from my_table')"),
}
# Formats that have no suffix of their own: some programs save plain text as .xls.
_BY_START = {
    b"\xd0\xcf\x11\xe0": ("a spreadsheet", _EXCEL),
    b"FEA1": ("a Feather file of version 1", "pandas.read_feather({!r})"),
    b"SQLite format": (
        "an SQLite database",
        "pandas.read_sql('select * from my_table', sqlite3.connect({!r}), chunksize=100_000)",
    ),
}


def format_of(file: File) -> Format:
    suffix = re.sub(r"\.(gz|gzip|bz2|zst|xz|zip)$", "", file.path.lower()).rpartition(".")[2]
    if suffix in ("parquet", "parq", "pq"):
        return "Parquet"
    with file.opened() as stream:
        start = stream.read(16)
    if start.startswith(b"PAR1"):
        return "Parquet"
    if start.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return "Feather"
    if other := next((known for magic, known in _BY_START.items() if start.startswith(magic)), _OTHERS.get(suffix)):
        raise DataError(f"{file} is {other[0]}. Read it with: data = {other[1].format(file.path)}")
    return "Feather" if suffix in ("feather", "arrow", "arrows", "ipc") else "text"
