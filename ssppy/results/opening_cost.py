"""An estimate of the memory that a stored document takes to open, made before anything in it is built.

A few bytes can describe something huge: a compressed array, a long range, records that each refer twice to the one
before, or the contrasts of a factor with thousands of levels.
"""

import math
from collections.abc import Sequence
from typing import Any

FREE_BYTES = 64_000_000  # what any file may take
BYTES_PER_FILE_BYTE = 50  # and how much more for each byte of its size
BYTES_PER_JSON_BYTE = 30  # as Python's objects
_BYTES_PER_VALUE = 16
_BYTES_PER_TERM = 20_000  # it stands for the time that a term's contrasts take


def allowance(file_size: int) -> int:
    return FREE_BYTES + BYTES_PER_FILE_BYTE * file_size


def opening_cost(records: list[dict[str, Any]], array_sizes: Sequence[int]) -> int:
    """Each reference to a record counts all the values below it, and each reference to an array its bytes."""
    values_in_record: list[int] = []
    cost = 0

    def count(value: Any) -> int:
        nonlocal cost
        match value:
            case list():
                return 1 + sum(map(count, value))
            case {"record": int(number)}:
                return values_in_record[number]
            case {"array": int(number)}:
                cost += array_sizes[number]
            case {"range": list(ends)}:
                return 1 + 3 * len(range(*ends))
            case dict():
                (plain,) = value.values()
                if isinstance(plain, dict):
                    raise TypeError("a tag holds another tag")
                return count(plain)
        return 1

    for each in records:
        values_in_record.append(min(count(list(each["fields"].values())), 1 << 60))
        cost += _design_cost(each["fields"], records) if each["type"] == "design" else 0
    return cost + _BYTES_PER_VALUE * sum(values_in_record)


def _design_cost(design: dict[str, Any], records: list[dict[str, Any]]) -> int:
    """A design builds a square matrix of doubles for each term, with a row for each combination of its levels."""
    n_levels = {label: len(levels[:]) for label, levels in design["levels"]["dict"]}
    terms = records[design["variables"]["record"]]["fields"]["terms"]["tuple"]
    return sum(_BYTES_PER_TERM + 8 * math.prod(n_levels.get(v, 1) for v in term["tuple"]) ** 2 for term in terms)
