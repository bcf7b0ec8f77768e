"""From one block of rows to typed columns."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ssppy.data.batches import batch_of
from ssppy.data.decoding import is_utf8
from ssppy.data.files import File
from ssppy.data.text.blocks import runaway_quote, standardised
from ssppy.data.text.cells import TWO_READINGS, CellType, Spelling, trimmed
from ssppy.data.text.layout import Layout
from ssppy.errors import DataError

Types = dict[str, pa.DataType]
_CODED = pa.dictionary(pa.int32(), pa.binary())


class BadRow(Exception):
    """A fault in a block. Only its reader knows how many rows came before."""

    def __init__(self, row: int, fault: str) -> None:
        self.row, self.fault = row, fault


@dataclass(frozen=True)
class Parser:
    file: File
    layout: Layout

    @property
    def spelling(self) -> Spelling:
        return self.layout.spelling

    def parse(self, block: bytes, types: Mapping[str, CellType]) -> pa.RecordBatch:
        raw = {name: _CODED if held == "text" else pa.binary() for name, held in types.items()}
        numbers = {name: pa.float64() for name, held in types.items() if held == "number"}
        if set(types.values()) == {"text"}:  # in a column of any other type, its name is a bad cell
            self._refuse_repeated_header(block)
        if self.spelling.dec is None and self.layout.sep != "," and b"." in block:
            self._refuse_two_readings(block, list(numbers))
        table = self._read(block, raw, numbers)
        typed = {name: self._typed(name, table[name], held) for name, held in types.items()}
        return batch_of(typed, len(table))

    def _refuse_two_readings(self, block: bytes, numbers: list[str]) -> None:
        """1.200 may be twelve hundred after a semicolon, or beside a whole number written as 900."""
        for name, cells in zip(numbers, self.cells(block, numbers).columns):
            doubtful, marked, whole = (
                pc.match_substring_regex(cells, rf"^\s*{look}\s*$").fill_null(False)
                for look in (TWO_READINGS, r".*\..*", r"-?\d{1,3}")
            )
            is_suspect = self.layout.sep == ";" or (
                whole.true_count and pc.any(pc.ends_with(cells.filter(marked), "0")).as_py()
            )
            if is_suspect and marked.true_count and doubtful.equals(marked):
                row = pc.index(marked, True).as_py()
                cell = cells[row].as_py().decode()
                raise BadRow(row, f"has {cell!r} in column {name!r}. {self.spelling.remedy(name, cell, 'number')}")

    def _refuse_repeated_header(self, block: bytes) -> None:
        header = self.layout.header
        if header and header in block and header in (lines := [line.strip() for line in block.splitlines()]):
            raise BadRow(lines.index(header), "repeats the header. Remove that line.")

    def cells(self, block: bytes, columns: list[str]) -> pa.RecordBatch:
        """The cells as they are spelled."""
        table = self._read(block, dict.fromkeys(columns, pa.binary()), {})
        return batch_of({name: table[name].combine_chunks() for name in columns}, len(table))

    def _read(self, block: bytes, raw: Types, hoped: Types) -> pa.Table:
        """Columns in the `hoped` types if the block is spotless, and otherwise `raw`."""
        sep = self.layout.sep
        block = standardised(block, sep, self.layout.backslashes)
        try:
            table = self._arrow_table(block, raw | hoped)
        except pa.ArrowInvalid:
            # Arrow refuses a padded NA just as it does #DIV/0!, and a line of spaces as it does a short row.
            table = self._lenient_table(block, raw)
        if (at := runaway_quote(block, sep, len(table), len(self.layout.names))) is not None:
            raise BadRow(
                len(block[: at + 1].splitlines()) - 1,
                f"has a quote that is never closed, which hides the next rows: {block[at : at + 60]!r}.",
            )
        if self.layout.trailing and self.layout.names[-1] is None:
            row = pc.index(pc.match_substring_regex(table[-1], r"\S"), True).as_py()
            if row >= 0:
                raise BadRow(row, "has a value in its last field, which has no name. Pass col_names=.")
        return table

    def _lenient_table(self, block: bytes, types: Types) -> pa.Table:
        sep = self.layout.sep

        def skip_if_blank(row: csv.InvalidRow) -> str:
            return "error" if row.text.replace(sep, "").strip(" \t\x1a") else "skip"

        try:
            # Arrow can hand over only rows that are UTF-8.
            return self._arrow_table(block, types, skip_if_blank if is_utf8(block) else None)
        except pa.ArrowInvalid as error:
            ragged = re.search(r"Row #(\d+): Expected (\d+) columns, got (\d+): (.*)", str(error))
            if not ragged:
                raise DataError(f"{self.file} cannot be read: {error}") from None
            row, expected, found, text = ragged.groups()
            raise BadRow(
                int(row) - 1,
                f"has {found} fields, not {expected}: {text[:80]!r}. The file may be cut off, end in a note, "
                f"or have an unquoted {sep!r} in a cell. If not, pass sep= or skip= to ssppy.scan.",
            ) from None

    def _arrow_table(self, block: bytes, types: Types, on_ragged: Any = None) -> pa.Table:
        names = self.layout.names
        fields = {name: str(j) for j, name in enumerate(names)}
        wanted = {fields[name]: stored for name, stored in types.items()}
        if self.layout.trailing or not types:
            # The last field shows whether a separator really trails. To Arrow, no column means all.
            wanted.setdefault(str(len(names) - 1), pa.binary())
        table = csv.read_csv(
            pa.BufferReader(block or b"\n"),
            csv.ReadOptions(
                use_threads=False, block_size=len(block) + 1, column_names=list(map(str, range(len(names))))
            ),
            csv.ParseOptions(delimiter=self.layout.sep, newlines_in_values=True, invalid_row_handler=on_ragged),
            csv.ConvertOptions(
                column_types=wanted,
                include_columns=list(wanted),
                null_values=self.spelling.missing_text,
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
                decimal_point=self.spelling.dec or ".",
            ),
        )
        return table.rename_columns([*types, ""][: len(wanted)])

    def _typed(self, name: str, column: pa.ChunkedArray, held: CellType) -> pa.Array:
        cells = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        if held == "text":
            return self._text(name, cells)
        try:
            values = cells if cells.type == pa.float64() else self.spelling.values(cells, held)
        except ValueError:
            row = self.spelling.first_unreadable(cells, held)
            cell = cells[row].as_py().decode(errors="replace").strip()
            remedy = self.spelling.remedy(name, cell, held)
            raise BadRow(row, f"has {cell[:80]!r} in column {name!r}, which holds {held}s. {remedy}") from None
        return self.spelling.without_missing_codes(values) if held == "number" else values

    def _text(self, name: str, cells: pa.DictionaryArray) -> pa.DictionaryArray:
        try:
            spelled = cells.dictionary.cast(pa.string())
        except pa.ArrowInvalid:
            values = [cell or b"" for cell in cells.to_pylist()]
            row = next(j for j, cell in enumerate(values) if not is_utf8(cell))
            fault = f"has {values[row][:80]!r} in column {name!r}, which is not {self.layout.encoding}. Pass encoding=."
            raise BadRow(row, fault) from None
        levels = trimmed(spelled)
        # Arrow has dealt with a bare NA, and one in quotes is a level.
        padded = pc.and_(pc.not_equal(levels, spelled), pc.is_in(levels, pa.array(self.spelling.missing_text)))
        levels = pc.if_else(pc.or_(padded, pc.equal(levels, "")), None, levels)
        return pc.dictionary_encode(levels).take(cells.indices)


def count_cells(cells: pa.Array, most: int = 400) -> Counter[str]:
    """How often each cell occurs, among some spread over the array."""
    picked = cells.take(pa.array(range(0, len(cells), len(cells) // most + 1), pa.int64())).drop_null()
    return Counter(
        (c.decode(errors="replace") if isinstance(c, bytes) else c).strip(' \t"') for c in picked.to_pylist()
    )
