"""From one block of rows to typed columns."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ssppy.data.batches import batch_of
from ssppy.data.files import File
from ssppy.data.text.blocks import standardised
from ssppy.data.text.cells import CellType, Spelling
from ssppy.data.text.layout import Layout

_CODED = pa.dictionary(pa.int32(), pa.binary())


class BadRow(Exception):
    """A fault in a block. Only its reader knows how many rows came before."""

    def __init__(self, row: int, fault: str) -> None:
        self.row, self.fault = row, fault


@dataclass(frozen=True)
class Parser:
    file: File
    layout: Layout
    spelling: Spelling

    def parse(self, block: bytes, types: Mapping[str, CellType]) -> pa.RecordBatch:
        raw = {name: _CODED if held == "text" else pa.binary() for name, held in types.items()}
        numbers = {name: pa.float64() for name, held in types.items() if held == "number"}
        try:
            table = self._read(block, raw | numbers)
        except pa.ArrowInvalid:
            # Arrow refuses a padded NA just as it does #DIV/0!, and does not say in which row.
            table = self._read(block, raw)
        return batch_of(
            {name: self._typed(name, table[name], held) for name, held in types.items()}, len(table)
        )

    def cells(self, block: bytes, columns: list[str]) -> pa.RecordBatch:
        """The cells as they are spelled."""
        table = self._read(block, dict.fromkeys(columns, pa.binary()))
        return batch_of({name: table[name].combine_chunks() for name in columns}, len(table))

    def _read(self, block: bytes, types: Mapping[str, pa.DataType]) -> pa.Table:
        layout, ragged = self.layout, []
        fields = {name: str(j) for j, name in enumerate(layout.names)}
        last = str(len(layout.names) - 1)
        # The last field gives the number of rows, and shows whether a separator really trails.
        wanted = {last: pa.binary()} if layout.trailing or not types else {}
        wanted |= {fields[name]: stored for name, stored in types.items()}

        def skip_if_blank(row: csv.InvalidRow) -> str:
            if not row.text.replace(layout.sep, "").strip(" \t\x1a"):
                return "skip"
            ragged.append(row)
            return "error"

        try:
            table = csv.read_csv(
                # The line break keeps Arrow from refusing a block with no rows.
                pa.BufferReader(standardised(block, layout.sep, layout.backslashes) or b"\n"),
                csv.ReadOptions(
                    use_threads=False,
                    block_size=len(block) + 1,
                    column_names=[str(j) for j in range(len(layout.names))],
                ),
                csv.ParseOptions(
                    delimiter=layout.sep, newlines_in_values=True, invalid_row_handler=skip_if_blank
                ),
                csv.ConvertOptions(
                    column_types=wanted,
                    include_columns=list(wanted),
                    null_values=self.spelling.missing_text,
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                    decimal_point=self.spelling.dec,
                ),
            )
        except pa.ArrowInvalid:
            if not ragged:
                raise
            row = ragged[0]
            raise BadRow(
                row.number - 1,
                f"has {row.actual_columns} fields, not {row.expected_columns}: {row.text[:80]!r}. "
                f"The file may be cut off, end in a note, or have an unquoted {layout.sep!r} in a cell. "
                f"If another character separates the fields, pass sep= to ssppy.scan.",
            ) from None
        if layout.trailing and None in layout.names[-1:]:
            filled = pc.match_substring_regex(table[last], r"\S")
            if (at := pc.index(filled, True).as_py()) >= 0:
                raise BadRow(
                    at, "has a value in its last field, which has no name. Pass col_names= to ssppy.scan."
                )
        return table.select([fields[name] for name in types]).rename_columns(list(types)) if types else table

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
            raise BadRow(
                row, f"has {cell[:80]!r} in column {name!r}, which holds {held}s. {remedy}"
            ) from None
        return self.spelling.without_missing_codes(values) if held == "number" else values

    def _text(self, name: str, cells: pa.DictionaryArray) -> pa.DictionaryArray:
        try:
            spelled = cells.dictionary.cast(pa.string())
        except pa.ArrowInvalid:
            values = [cell or b"" for cell in cells.to_pylist()]
            row = next(j for j, cell in enumerate(values) if cell.decode(errors="ignore").encode() != cell)
            fault = (
                f"has {values[row][:80]!r} in column {name!r}, which is not UTF-8. Save the file as UTF-8."
            )
            raise BadRow(row, fault) from None
        levels = pc.utf8_trim_whitespace(spelled)
        # Arrow has dealt with a bare NA, and one in quotes is a level.
        padded = pc.and_(
            pc.not_equal(levels, spelled), pc.is_in(levels, pa.array(self.spelling.missing_text))
        )
        levels = pc.if_else(pc.or_(padded, pc.equal(levels, "")), None, levels)
        return pc.dictionary_encode(levels).take(cells.indices)


def count_cells(cells: pa.Array, most: int = 400) -> Counter[str]:
    """How often each cell occurs, among some spread over the array."""
    picked = cells.take(pa.array(range(0, len(cells), len(cells) // most + 1), pa.int64())).drop_null()
    return Counter(
        (c.decode(errors="replace") if isinstance(c, bytes) else c).strip() for c in picked.to_pylist()
    )
