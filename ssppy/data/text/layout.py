"""Where the table starts in a file, what separates its fields, and what they are called."""

import codecs
import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ssppy.data.decoding import encoding_of, utf8_reader
from ssppy.data.files import File
from ssppy.data.text.cells import Spelling, decimal_mark, looks_like, slashed_format
from ssppy.errors import DataError
from ssppy.records import record

_SAMPLE_BYTES = 1 << 16
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 20_000
_SEPARATORS = "\t;|,"  # the rarer inside a cell, the earlier


@record("text options")
@dataclass(frozen=True)
class TextOptions:
    sep: str | None = None
    dec: str | None = None
    header: bool | None = None
    skip: int | None = None
    na_strings: tuple[str, ...] | None = None
    col_names: tuple[str, ...] | None = None
    as_text: tuple[str, ...] = ()
    encoding: str | None = None


@dataclass(frozen=True)
class Layout:
    encoding: str
    spelling: Spelling
    sep: str  # a space stands for any run of spaces and tabs
    start: int  # the byte at which the data starts
    names: tuple[str | None, ...]  # per field; None for row names and for what follows a trailing separator
    backslashes: bool  # whether a quote inside quotes is \", as write.table has it
    trailing: bool  # whether the last field is taken to be empty, with no header to say so
    header: bytes = b""  # its line, if it has one


class _Row(NamedTuple):
    cells: list[str]
    lines: range


def find_layout(file: File, options: TextOptions) -> Layout:
    skip, encoding = options.skip or 0, options.encoding or encoding_of(file)
    mark, lines = _first_lines(file, encoding, skip)
    sample = b"".join(lines[skip:])
    backslashes = bool(re.search(rb'\\"[^\s",;|]', sample) or re.search(rb'\\""([\s,;|]|$)', sample))
    text = [(line.replace(b'\\"', b'""') if backslashes else line).decode(errors="replace") for line in lines]
    sep = options.sep or _find_separator(text[skip:], options.dec)
    rows = [row for row in _split(text[skip:], sep) if any(row.cells)]
    if not rows:
        raise DataError(f"{file} is empty" + (f" after the {skip} lines to skip." if skip else "."))
    width = _usual_width(rows)
    at, is_header = _find_header(file, rows, width, options)
    first, body = rows[at], [row.cells for row in rows[at + is_header :] if len(row.cells) == width]
    if not _fits(first.cells, width):
        raise DataError(
            f"Line {skip + first.lines.start + 1} of {file} has {len(first.cells)} fields, but other lines "
            f"have {width} when split at {sep!r}. Pass sep=, dec= or skip= to ssppy.scan, or mend the line."
        )
    names = _names(file, first.cells if is_header else None, body, width, sep)
    trailing = names[-1] is None and (not is_header or len(first.cells) < width)
    if options.col_names is not None:
        names = _renamed(file, names, options.col_names)
    above = skip + (first.lines.stop if is_header else first.lines.start)
    header = lines[above - 1].strip() if is_header and len(names) > 1 else b""
    spelling = Spelling(options.dec or decimal_mark(body, sep), options.na_strings, slashed_format(body))
    start = mark + sum(map(len, lines[:above]))
    return Layout(encoding, spelling, sep, start, tuple(names), backslashes, trailing, header)


def _first_lines(file: File, encoding: str, skip: int) -> tuple[int, list[bytes]]:
    """The length of the byte-order mark, and enough whole lines to judge by."""
    size = _SAMPLE_BYTES
    while True:
        with utf8_reader(file, encoding) as read:
            sample = read(size)
        mark = len(codecs.BOM_UTF8) if sample.startswith(codecs.BOM_UTF8) else 0
        lines = sample[mark:].splitlines(keepends=True)
        if len(sample) < size:
            return mark, lines
        if len(lines) > skip + 20:
            return mark, lines[:-1]
        size *= 4


def _split(lines: list[str], sep: str) -> list[_Row]:
    if sep == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=True)
    rows: list[_Row] = []
    seen = 0
    try:
        for cells in islice(reader, _SAMPLE_ROWS):
            rows.append(_Row([c.strip() for c in cells], range(rows[-1].lines.stop if rows else 0, reader.line_num)))
            seen += len(cells)
            if seen > _SAMPLE_CELLS and len(rows) > 20:
                break
    except csv.Error:
        pass  # A field too long for this module ends the sample.
    return rows


def _usual_width(rows: list[_Row]) -> int:
    """Titles are at the top, so the later rows decide. In a tie a row is short, not the others long."""
    widths = Counter(len(row.cells) for row in rows[len(rows) // 3 :])
    return max(widths, key=lambda width: (widths[width], width))


def _find_separator(lines: list[str], dec: str | None) -> str:
    """Of the separators that split most lines alike, the one that lays bare the most values."""
    values: dict[str, int] = {}
    bare_commas = dec == "," and not any(re.search(r'"-?\d*,\d+"', line) for line in lines[:_SAMPLE_ROWS])
    for sep in _SEPARATORS.replace(",", "" if bare_commas else ",") + " ":
        rows = [row for row in _split(lines, sep) if any(row.cells)]
        if not rows or (width := _usual_width(rows)) == 1:
            continue
        alike = [row.cells for row in rows if len(row.cells) == width]
        if 3 * len(alike) >= len(rows):
            values[sep] = sum(looks_like(cell) != "text" for cells in alike[-20:] for cell in cells)
    if any(count for sep, count in values.items() if sep != " ") or _is_one_column_with_spaces(lines):
        values.pop(" ", None)  # Spaces also occur inside cells.
    return max(values, key=values.__getitem__, default="\t")


def _is_one_column_with_spaces(lines: list[str]) -> bool:
    """One name over cells such as 2024-01-31 13:45 or New York, and not over R's row names and a column."""
    header, *body = [line.strip() for line in lines[:_SAMPLE_ROWS] if line.strip()] or [""]
    if looks_like(header) != "text" or len(_split([header], " ")[0].cells) != 1:
        return False
    return all(looks_like(line) in ("date", "timestamp") or re.search(r"\d+ days? |^[^\d\"]+$", line) for line in body)


def _fits(cells: list[str], width: int) -> bool:
    """A header may lack a field for row names, and may differ from the data by a trailing separator."""
    return len(cells) >= width - 1 and not any(cells[width:])


def _find_header(file: File, rows: list[_Row], width: int, options: TextOptions) -> tuple[int, bool]:
    """The table's first row, and whether it is a header."""
    if options.header is False:
        return 0, False
    best = _likeliest_header(rows, width, options)
    cells = rows[best or 0].cells
    if options.header:
        return best or 0, True
    filled = [cell for cell in cells if cell]
    counting = len(filled) > 1 and filled == [str(j) for j in range(len(filled))]
    if counting or (best is not None and any(re.fullmatch(r"-?\d*[.,]\d+", cell) for cell in cells)):
        raise DataError(
            f"The line {' '.join(cells)[:60]!r} of {file} could be a header or data. "
            f"Pass header=True or header=False to ssppy.scan."
        )
    return best or 0, best is not None or all(looks_like(cell) == "text" for cell in cells)


def _likeliest_header(rows: list[_Row], width: int, options: TextOptions) -> int | None:
    """The row above the data that has the most words over columns of values."""
    spelling = Spelling(na_strings=options.na_strings)
    later = [row.cells for row in rows[max(1, len(rows) // 3) :] if len(row.cells) == width][-30:]
    held = [spelling.type_of(Counter(cells)) for cells in zip(*later)]
    typed = [j for j, cell_type in enumerate(held) if cell_type not in ("text", None)]
    row_names = any(cells[-1] for cells in later)
    best, most = None, (0, 0, False)
    for at, (cells, _) in enumerate(rows if options.skip is None else rows[:1]):
        if not _fits(cells, width):
            continue
        aligned = ["", *cells] if len(cells) < width and row_names else [*cells, ""]
        above = [aligned[j] for j in typed if not spelling.is_missing(aligned[j])]
        words, filled = sum(looks_like(cell) == "text" for cell in above), sum(map(bool, cells))
        # Values make a line data, unless they are names such as 2024 under at most a title.
        if len(above) > words and (not words or (best is not None and any(rows[best].cells[1:]))):
            break
        if not typed and filled > 1:
            return at if all(looks_like(cell) == "text" for cell in cells) else None
        is_comment = cells[0].startswith("#")
        if words and (score := (words, filled, not is_comment)) > most:
            best, most = at, score
        # Under a line that names every column comes data, whatever stray words it holds.
        is_full = len(cells) >= width and all(cells[1:width])
        if words and not is_comment and (is_full or words == len(typed) > 1):
            break
    return best


def _names(file: File, header: list[str] | None, body: list[list[str]], width: int, sep: str) -> list[str | None]:
    empty = [not any(cells[j] for cells in body) for j in range(width)]
    if header is None:
        return [None if j == width - 1 and empty[j] else f"V{j + 1}" for j in range(width)]
    if len(header) < width and not empty[-1]:
        # Row names are distinct, and one column with decimal commas has none.
        if len({cells[0] for cells in body}) < len(body) or (width, sep) == (2, ","):
            raise DataError(
                f"The header of {file} has {len(header)} fields, but its rows have {width}. "
                f"Pass sep=, dec= or skip= to ssppy.scan, or add the missing name."
            )
        header = ["", *header]
    header = [*header, ""][:width]
    # Unnamed columns on the left are R's row names or pandas' index.
    named = next(j for j, name in enumerate(header) if name)
    return [name or (None if j < named or empty[j] else f"V{j + 1}") for j, name in enumerate(header)]


def _renamed(file: File, names: list[str | None], col_names: tuple[str, ...]) -> list[str | None]:
    if len(col_names) == len(names):
        return list(col_names)
    columns = sum(name is not None for name in names)
    if len(col_names) != columns:
        raise DataError(f"col_names has {len(col_names)} names, but {file} has {columns} columns.")
    fresh = iter(col_names)
    return [name and next(fresh) for name in names]
