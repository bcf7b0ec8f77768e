"""Keeps the summary of a large model on one screen."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ssppy.matrix.design import Design
from ssppy.results.summary import Section

_WHOLE_ROWS = 50  # up to this many coefficients, all are shown
_ABRIDGED_ROWS = 24
_LISTED_NAMES = 6


def abridged(sections: list[Section], design: Design, n_outputs: int) -> tuple[list[Section], list[str]]:
    """The first rows of each term in tables of coefficients, and a note that says where the rest is."""
    n_columns = len(design.names)
    if n_columns * n_outputs <= _WHOLE_ROWS:
        return sections, []
    n_tables = min(n_outputs, max(_ABRIDGED_ROWS // (min(len(design.term_columns), 8) + 4), 2))
    hidden = _hidden(design, _ABRIDGED_ROWS // n_tables, _WHOLE_ROWS // n_tables)
    sections = sections if n_outputs == 1 else sections[:n_tables]
    shown = (n_columns - sum(len(columns) for columns, _ in hidden)) * n_tables
    note = f"{shown:,} of the {n_columns * n_outputs:,} coefficients are shown. tidy() and summary(full=True) have all."
    return [(heading, _without(table, hidden)) for heading, table in sections], [note]


def _hidden(design: Design, budget: int, most: int) -> list[tuple[range, str]]:
    """Runs of columns to leave out, each with the line that stands for it."""
    terms = design.term_columns
    sizes = np.array(list(map(len, terms.values())))
    each = max((cap for cap in range(3, budget) if np.minimum(sizes, cap).sum() < budget), default=3)
    hidden, lines = list[tuple[range, str]](), int(design.variables.intercept)
    for term, columns in terms.items():
        lines += min(len(columns), each)
        if lines > most * 0.8 and columns.stop < len(design.names):
            rest = range(columns.start, len(design.names))
            return [*hidden, (rest, f"... {len(rest):,} more")]
        if len(columns) > each:
            hidden.append((columns[each - 1 :], f"... {len(columns) - each + 1:,} more of {term}"))
    return hidden


def _without(table: pd.DataFrame, hidden: list[tuple[range, str]]) -> pd.DataFrame:
    parts, start = [], 0
    for columns, line in hidden:
        parts += [table.iloc[start : columns.start], pd.DataFrame("", [line], table.columns)]
        start = columns.stop
    return pd.concat([part.astype(object) for part in [*parts, table.iloc[start:]] if len(part)])


def listed(names: Sequence[str], member: str, full: bool) -> str:
    """The names, or the first few and the `member` that has all."""
    if full or len(names) <= 2 * _LISTED_NAMES:
        return ", ".join(names)
    return f"{', '.join(names[:_LISTED_NAMES])} and {len(names) - _LISTED_NAMES:,} more, which .{member} lists"
