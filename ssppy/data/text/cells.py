"""What the cells of a column hold, and their values."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

CellType = Literal["number", "logical", "date", "timestamp", "time", "text"]

_MISSING_TEXT = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "NaN", "\\N")
# Among text these can be levels; among numbers they cannot.
_MISSING_VALUE = ("na", "n/a", "#n/a", "<na>", "n.a.", "null", "none", "nan", "nat", "\\n")

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?"
    rf"|\d\d?[- ]{_MONTH}[- ]\d\d(\d\d)?|{_MONTH} \d\d?, \d{{4}})"
)
_TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?"
_DIGITS = r"[.,]?\d+([.,'’_\s]\d+)*[.,]?(e[-+]?\d+)?"
# Wider than what can be read, so that $1,200 or 01/02/2024 is refused and never taken for a level.
_LOOKS: dict[CellType, str] = {
    "date": _DATE,
    "timestamp": rf"{_DATE}[t ]{_TIME} ?(z|utc|gmt|[-+]\d\d(:?\d\d)?)?",
    "time": _TIME,
    "number": rf"['(]?[-+−]?[$€£¥]?\s?[-+−]?({_DIGITS}|inf|infinity)\s?[-%$€£)]?",
    "logical": "true|false",
}
_LOOK = re.compile("|".join(f"(?P<{name}>{look})" for name, look in _LOOKS.items()), re.IGNORECASE)
TWO_READINGS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"  # its mark may group thousands
_SLASHED = re.compile(r"(\d\d?)/(\d\d?)/\d{4}\b")
# Only spellings that have one reading.
_DAYS = ("%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
_CLOCKS = ("", " %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p")


@dataclass(frozen=True)
class Spelling:
    """How a file writes numbers and missing values."""

    dec: str | None = None  # None reads a point as the decimal mark, but takes no mark for thousands
    na_strings: tuple[str, ...] | None = None
    slashed: str | None = None  # the format of a date such as 01/02/2024, if the file shows which

    @property
    def missing_text(self) -> list[str]:
        return ["", *(_MISSING_TEXT if self.na_strings is None else self.na_strings)]

    def is_missing(self, cell: str) -> bool:
        return cell.lower() in _MISSING_VALUE or cell in self.missing_text

    def values(self, cells: pa.Array, held: CellType) -> pa.Array:
        """Read cells of any type but text. Raise ValueError if one is not of that type."""
        cells = trimmed(cells.cast(pa.string()))
        missing = pc.or_(
            pc.is_in(cells, pa.array(self.missing_text)),
            pc.is_in(pc.ascii_lower(cells), pa.array(_MISSING_VALUE)),
        )
        cells = pc.if_else(missing, None, cells)
        if held == "number":
            return self._numbers(cells)
        if held == "logical":
            return cells.cast(pa.bool_())
        if held == "time":
            clock = pc.replace_substring_regex(cells, r"^(\d:)", r"0\1")
            return pc.binary_join_element_wise("1970-01-01 ", clock, "").cast(pa.timestamp("ns")).cast("time64[ns]")
        instants = _instants(cells, self.slashed)
        if held == "timestamp":
            has_zone = pc.any(pc.match_substring_regex(cells, r"(?i)(z|utc|gmt|:\d\d[.\d]* ?[-+][\d:]+)$")).as_py()
            return instants.cast(pa.timestamp("us", "UTC")) if has_zone else instants
        days = instants.cast(pa.date32())
        if not days.cast(instants.type).equals(instants):
            raise ValueError("a time of day among dates")
        return days

    def _numbers(self, cells: pa.Array) -> pa.Array:
        cells = pc.replace_substring(cells, "−", "-")
        if pc.any(pc.or_(pc.ends_with(cells, ")"), pc.ends_with(cells, "-"))).as_py():
            # (3.5) and 3.5- are negative. Without a decimal mark they may be labels, such as the age group 65-.
            amount = rf"(\d[\d.,]*[{self.dec}]\d+)" if self.dec else r"(\d+\.(?:\d\d?|\d{4,}))"
            cells = pc.replace_substring_regex(cells, rf"^(?:\({amount}\)|{amount}-)$", r"-\1\2")
        if self.dec:
            marks = f"[{_other(self.dec)} '’\u00a0\u202f]"
            grouped = pc.match_substring_regex(cells, rf"^[-+]?[1-9]\d{{0,2}}({marks}\d{{3}})+([{self.dec}]\d*)?$")
            cells = pc.if_else(grouped, pc.replace_substring_regex(cells, marks, ""), cells)
        if self.dec == ",":
            if pc.any(pc.match_substring(cells, ".")).as_py():
                raise ValueError("a point among decimal commas")
            cells = pc.replace_substring(cells, ",", ".")
        return cells.cast(pa.float64())

    def without_missing_codes(self, numbers: pa.Array) -> pa.Array:
        """With na_strings="-999", -999.0 is missing too."""
        for cell in self.na_strings or ():
            if re.fullmatch(r"-?\d+([.,]\d+)?", cell):
                numbers = pc.if_else(pc.equal(numbers, float(cell.replace(",", "."))), None, numbers)
        return numbers

    def type_of(self, counts: Mapping[str, int]) -> CellType | None:
        """The type of most of a column's cells, or of most of its distinct cells; None if all are missing."""
        cells: Counter[CellType] = Counter()
        distinct: Counter[CellType] = Counter()
        for cell, count in counts.items():
            if not self.is_missing(cell):
                held = looks_like(cell)
                cells[held] += count
                distinct[held] += 1
        if not cells:
            return None
        if 2 * cells["text"] > cells.total() and 2 * distinct["text"] >= distinct.total():
            return "text"
        del cells["text"]
        held = cells.most_common(1)[0][0]
        return "timestamp" if held == "date" and cells["timestamp"] else held

    def first_unreadable(self, cells: pa.Array, held: CellType) -> int:
        low, high = 0, len(cells)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.can_read(cells[low:middle], held) else (low, middle)
        return low

    def can_read(self, cells: pa.Array, held: CellType) -> bool:
        try:
            self.values(cells, held)
        except ValueError:
            return False
        return True

    def remedy(self, name: str, cell: str, held: CellType) -> str:
        """The option of scan() that mends a cell which is not of its column's type."""
        as_text = f"If the column is text, pass as_text={name!r}."
        fitting = [dec for dec in ",." if held == "number" and Spelling(dec).can_read(pa.array([cell]), held)]
        if fitting:
            return f"Say which is the decimal mark, as in ssppy.scan(path, dec={fitting[0]!r}). {as_text}"
        if cell == name:
            return "The header seems to be repeated there. Remove it, or pass skip= to ssppy.scan."
        if looks_like(cell) == held == "number":
            return f"Save the numbers without units or brackets. {as_text}"
        if looks_like(cell) in ("date", "timestamp", "time") and held in ("date", "timestamp", "time"):
            return f"Save all its values in one plain form: 2024-01-31, 13:45:00, or both. {as_text}"
        listed = [*(self.na_strings or ["NA"]), cell]
        return f"If it marks a missing value, use ssppy.scan(path, na_strings={listed}). {as_text}"


def _other(dec: str) -> str:
    return "," if dec == "." else "."


def decimal_mark(rows: Sequence[Sequence[str]], sep: str) -> str | None:
    """The mark of most columns, among cells that have one reading: 1,5 or 1.234,5, but not 1,234."""
    votes, columns = Counter[str](), [[cell.strip("(-)") for cell in cells] for cells in zip(*rows)]
    # In a file of commas, a quoted "1,2" may also list two codes.
    doubtful = re.compile(TWO_READINGS + (r"|[1-9]\d?,[1-9]\d?" if sep == "," else ""))
    for dec in ".,":
        number = re.compile(rf"[-+−]?([\d {_other(dec)}]*[{dec}]\d+([eE][-+]?\d+)?|\d+([{_other(dec)}]\d{{3}}){{2,}})")
        for cells in columns:
            votes[dec] += any(number.fullmatch(cell) and not doubtful.fullmatch(cell) for cell in cells)
    return None if votes["."] == votes[","] else max(votes, key=votes.__getitem__)


def slashed_format(rows: Sequence[Sequence[str]]) -> str | None:
    """A day after the 12th shows whether days or months come first."""
    dates = [match for cells in rows for cell in cells if "/" in cell and (match := _SLASHED.match(cell))]
    forms = {form for date in dates for j, form in ((1, "%d/%m/%Y"), (2, "%m/%d/%Y")) if int(date[j]) > 12}
    return forms.pop() if len(forms) == 1 else None


def trimmed(cells: pa.Array) -> pa.Array:
    """Arrow keeps the spaces around a cell, and the quotes that follow such spaces."""
    return pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, r'^ +"(.*)" *$', r"\1"))


def looks_like(cell: str) -> CellType:
    match = _LOOK.fullmatch(cell)
    return match.lastgroup if match else "text"  # type: ignore[return-value]


def _instants(cells: pa.Array, slashed: str | None) -> pa.Array:
    """A time with no zone is read as UTC."""
    coded = pc.dictionary_encode(pc.replace_substring_regex(cells, " ?(UTC|GMT)$", ""))
    spelled = coded.dictionary.to_pandas()
    # pandas would also read 2024, "now" and "today".
    if not spelled.str.match(_DATE, case=False).all():
        raise ValueError("not a date")
    instants = pa.nulls(len(spelled), pa.timestamp("us"))
    for form in ("ISO8601", *(day + clock for day in filter(None, (slashed, *_DAYS)) for clock in _CLOCKS)):
        read = pa.array(pd.to_datetime(spelled, format=form, errors="coerce", utc=True))
        instants = pc.coalesce(instants, read.cast(instants.type, safe=False))
        if not instants.null_count:
            return instants.take(coded.indices)
    raise ValueError("not a date")


def typed_labels(labels: Sequence[str | None]) -> pa.Array:
    """The values in the names of partition folders: of one type if all are, and otherwise text."""
    spelling, cells = Spelling(na_strings=()), pa.array(labels, pa.string())
    held = spelling.type_of(Counter(filter(None, labels)))
    if held is None or held == "text" or not spelling.can_read(cells, held):
        return cells
    values = spelling.values(cells, held)
    is_merging = len(values.drop_null().unique()) < len(cells.filter(values.is_valid()).unique())  # as of 01 and 1
    return cells if is_merging else values
