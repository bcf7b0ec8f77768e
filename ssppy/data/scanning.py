"""`scan`: paths, with the options for reading them."""

import codecs
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pyarrow import fs

from ssppy.data.file_set import FileSet
from ssppy.data.listing import find_files
from ssppy.data.source import Source
from ssppy.data.stores import without_credentials
from ssppy.data.text.layout import TextOptions
from ssppy.errors import DataError, SsppyError
from ssppy.options import check_choice, check_count, check_flag, public

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Scan:
    """Files to read, and how. Each fit reads them as they are then."""

    paths: tuple[str, ...]
    options: TextOptions

    def __repr__(self) -> str:
        return f"Scan({tuple(map(without_credentials, self.paths))}, {self.options})"

    @property
    def columns(self) -> list[str]:
        """The names that a formula can use."""
        return self.open().columns

    def open(self) -> Source:
        return FileSet(tuple(find_files(self.paths)), self.options)


@public
def scan(
    path: PathLike | Sequence[PathLike],
    *,
    sep: str | None = None,
    dec: str | None = None,
    header: bool | None = None,
    skip: int | None = None,
    na_strings: str | Sequence[str] | None = None,
    col_names: Sequence[str] | None = None,
    as_text: str | Sequence[str] = (),
    encoding: str | None = None,
) -> Scan:
    """Say how to read delimited text. Pass the value as `data`; a plain path needs no ``scan``.

    Parameters
    ----------
    path : str, os.PathLike or list of them
        A file, a folder or a glob, local or in an object store (``s3://``, ``gs://``, ``abfs://``).
        Text may be compressed: ``.gz``, ``.bz2``, ``.zst``, ``.xz``, or a ``.zip`` of one file.
    sep : str, optional
        The character between fields. ``" "`` and R's ``""`` mean any run of spaces and tabs.
        By default it is found among tab, semicolon, bar, comma and white space.
    dec : {".", ","}, optional
        The decimal mark. By default it is the one that the file's first numbers have.
    header : bool, optional
        Whether a line names the columns; found by default. Without one they are V1, V2 and so on.
    skip : int, optional
        The number of lines above the header, in each file. By default a title is found and skipped.
    na_strings : str or list of str, optional
        The cells that mean "missing", in place of ``NA``, ``n/a`` and the like. An empty cell always does.
    col_names : list of str, optional
        Names for all the columns, in place of the header's.
    as_text : str or list of str, optional
        Columns to read as text whatever they hold, such as the codes 7, 8 and k.
    encoding : str, optional
        Python's name of the encoding, such as ``"shift_jis"``. By default it is UTF-8, UTF-16 or Windows-1252.

    Returns
    -------
    Scan
        The paths and options, for any function's `data`. Its ``columns`` are the names that a formula can use.

    Examples
    --------
    >>> import pathlib, tempfile, ssppy
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "doses.csv")
    ...     _ = path.write_text("Trial 4\\ndose;effect\\n0,5;1,25\\n1,0;?\\n")
    ...     ssppy.scan(path, dec=",", na_strings="?").columns
    ['dose', 'effect']
    """
    paths = list(path) if isinstance(path, list | tuple) else [path]
    if not paths or not all(isinstance(one, str | os.PathLike) and os.fspath(one) for one in paths):
        raise DataError(f"Expected a path, a glob or a list of them, not {without_credentials(repr(path)):.80}.")
    options = TextOptions(
        sep=None if sep is None else _check_separator(sep),
        dec=None if dec is None else check_choice("dec", dec, [".", ","]),
        header=None if header is None else check_flag("header", header),
        skip=None if skip is None else check_count("skip", skip, least=0),
        na_strings=None if na_strings is None else _check_strings("na_strings", na_strings),
        col_names=None if col_names is None else _check_strings("col_names", col_names),
        as_text=_check_strings("as_text", as_text),
        encoding=None if encoding is None else _check_encoding(encoding),
    )
    return Scan(tuple(_absolute(os.fspath(one)) for one in paths), options)  # type: ignore[arg-type]


def _absolute(path: str) -> str:
    if path.startswith("file://"):
        return fs.FileSystem.from_uri(path)[1]
    return path if "://" in path else os.path.abspath(os.path.expanduser(path))


def _check_encoding(encoding: Any) -> str:
    try:
        "".encode(encoding)
        return codecs.lookup(encoding).name
    except (LookupError, TypeError):
        raise SsppyError(f"encoding must be the name of one, such as 'cp1252', not {encoding!r}.") from None


def _check_separator(sep: Any) -> str:
    if sep in ("", r"\s+"):
        return " "
    if not isinstance(sep, str) or len(sep) != 1 or not sep.isascii() or sep in '"\r\n\0':
        raise SsppyError(f"sep must be one character, or ' ' for runs of white space, not {sep!r}.")
    return sep


def _check_strings(argument: str, value: Any) -> tuple[str, ...]:
    values = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(one, str) for one in values):
        raise SsppyError(f"{argument} must be a string or a list of strings, not {value!r}.")
    return values
