"""A file's bytes in blocks of whole rows, which threads can parse side by side."""

import re
from collections.abc import Iterator

import numpy as np

from ssppy.data.decoding import utf8_reader
from ssppy.data.files import File
from ssppy.errors import DataError

BLOCK_BYTES = 1 << 22
_LONGEST_ROW = 1 << 26


def blocks(file: File, encoding: str, start: int, sep: str) -> Iterator[bytes]:
    """The rows, in UTF-8, from byte `start` of that on."""
    field_starts = b"\r\n" + (b" \t" if sep == " " else sep.encode())
    with utf8_reader(file, encoding) as read:
        rest = read(start)[start:]  # `start` characters can be more bytes
        while fresh := read(BLOCK_BYTES):
            cut = (fresh.rfind(b"\n") + 1) or (fresh.rfind(b"\r") + 1)
            block = b"".join((rest, memoryview(fresh)[:cut]))
            if cut:
                whole = _whole_rows(block, field_starts)
                yield block[:whole]
                block = block[whole:]
            rest = block + fresh[cut:]
            if len(rest) > _LONGEST_ROW:
                break
        if len(rest) > _LONGEST_ROW or _open_quote(rest, len(rest), field_starts) >= 0:
            file.check_unchanged()
            raise DataError(
                f"{file} has a quote that is never closed, and may be cut off. "
                f"The row starts with {rest[:60].decode(errors='replace')!r}."
            )
        yield rest


def _whole_rows(block: bytes, field_starts: bytes) -> int:
    """The length of `block` without a last row that a quoted line break has left unfinished."""
    end = len(block)
    while (opening := _open_quote(block, end, field_starts)) >= 0:
        end = max(block.rfind(b"\n", 0, opening), block.rfind(b"\r", 0, opening)) + 1
    return end


def _open_quote(block: bytes, end: int, field_starts: bytes) -> int:
    """Where the quote opens that is still open at `end`, or -1.

    Counting quotes would be misled by 5" in an unquoted field. But an odd run of quotes in mid-field always
    leaves quotes closed, and one at the start of a field always switches, so a short look back settles it.
    """
    last, switches = -1, 0
    while (stop := block.rfind(b'"', 0, end) + 1) > 0:
        end = stop - 1
        while end and block[end - 1] == ord('"'):
            end -= 1
        if (stop - end) % 2:
            if end and block[end - 1] not in field_starts:
                break
            last, switches = max(last, end), switches + 1
    return last if switches % 2 else -1


def runaway_quote(block: bytes, sep: str, rows: int, width: int) -> int | None:
    """Where a field opens that lacks its closing quote, and so runs on to the quote of a later row."""
    if b'"' not in block or np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")) == rows:
        return None
    mark, ends = sep.encode(), re.escape(sep.encode()) + rb"\r\n"
    for field in re.finditer(rb'"(?<![^%b]")((?:[^"]|"")*+)" *+([^%b])?' % (ends, ends), block):
        if not (breaks := field[1].count(b"\n")):
            continue
        # The quotes may be ditto marks, with whole rows between them.
        holds_rows = 0 < field[1].count(mark) == breaks * (width - 1) and (breaks > 4 or field[1][0] in mark + b"\r\n")
        if holds_rows or (field[2] and block[field.end(1) + 1] != ord(sep)):
            return field.start()
    return None


def standardised(block: bytes, sep: str, backslashes: bool) -> bytes:
    """Spell read.table's dialect as CSV: one space between fields, and a quote inside quotes doubled."""
    if backslashes:
        block = block.replace(b'\\"', b'""')
    if sep != " " or not block:
        return block
    chars = np.frombuffer(b"\n" + block + b"\n", np.uint8)
    blank = (chars == ord(" ")) | (chars == ord("\t"))
    if b'"' in block:
        blank &= ~np.logical_xor.accumulate(chars == ord('"'))
    line_end = (chars == ord("\n")) | (chars == ord("\r"))
    # Keep the last blank of each run, unless the run ends or starts a line.
    keep = ~(blank & np.roll(blank | line_end, -1))
    chars, blank, line_end = chars[keep], blank[keep], line_end[keep]
    chars[blank] = ord(" ")
    return chars[~(blank & np.roll(line_end, 1))][1:-1].tobytes()
