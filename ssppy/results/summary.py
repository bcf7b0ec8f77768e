"""A summary is a few titled tables and notes, shown as text or as HTML."""

import html
import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

Section = tuple[str, str | Mapping[str, Any] | pd.DataFrame]

_PER_ROW = ("cluster", "subset", "weights")  # arguments that may be a column of the data
_CELL = "padding:0.15em 0.6em;text-align:{};white-space:nowrap"


def format_value(value: Any) -> str:
    """Significant digits, so that a small coefficient is never shown as zero."""
    if isinstance(value, bool | np.bool_):
        return str(value)
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if isinstance(value, float | np.floating):
        value = float(value)
        if math.isnan(value):
            return "NA"
        return f"{value:.4f}" if 0.01 <= abs(value) < 1e5 or value == 0 else f"{value:#.4g}"
    return str(value)


def percent(part: float, whole: float) -> str:
    return f"{100 * part / whole:.4g}%" if whole else "NA"


def call_text(function: str, arguments: Mapping[str, Any]) -> str:
    """The call as a summary shows it, from `locals()` at a function's start. Only short values are spelled out."""

    def shown(name: str, value: Any) -> str:
        is_column = name in _PER_ROW and isinstance(value, list | tuple) and len(value) > 2  # not a pair of names
        text = repr(value) if isinstance(value, str | int | float | dict | list | tuple) and not is_column else ""
        is_short = isinstance(value, str) or 0 < len(text) < 200
        return str(value) if isinstance(value, np.number) else text if is_short else f"<{type(value).__name__}>"

    listed = [f"{k}={shown(k, v)}" for k, v in arguments.items() if v is not None and k not in ("data", "progress")]
    return f"{function}({', '.join(listed)})"


def _grid(body: Mapping[str, Any] | pd.DataFrame) -> tuple[list[str] | None, list[list[str]]]:
    if isinstance(body, Mapping):
        return None, [[str(key), format_value(value)] for key, value in body.items()]
    rows = [[str(label), *map(format_value, values)] for label, *values in body.astype(object).itertuples()]
    return [str(body.index.name or ""), *map(str, body.columns)], rows


@dataclass(frozen=True, repr=False)
class Summary:
    title: str
    sections: Sequence[Section]
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        parts = [self.title]
        for heading, body in self.sections:
            if isinstance(body, str):
                lines = textwrap.wrap(body, 100, subsequent_indent="    ", break_long_words=False)
            else:
                header, rows = _grid(body)
                rows = rows if header is None else [header, *rows]
                widths = [max(map(len, column)) for column in zip(*rows)]
                lines = [
                    "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
                    for first, *rest in rows
                ]
            parts.append("\n".join([f"{heading}:", *lines]))
        return "\n\n".join([*parts, *(textwrap.fill(note, 100) for note in self.notes)])

    __repr__ = as_text = __str__

    def as_html(self) -> str:
        parts = [f"<h4>{html.escape(self.title)}</h4>"]
        for heading, body in self.sections:
            parts.append(f'<p style="margin:0.9em 0 0.2em"><strong>{html.escape(heading)}</strong></p>')
            if isinstance(body, str):
                parts.append(f'<code style="white-space:pre-wrap">{html.escape(body)}</code>')
                continue
            header, rows = _grid(body)
            head = "" if header is None else f"<thead>{_html_row(header, 'th')}</thead>"
            cells = "".join(_html_row(row, "td") for row in rows)
            parts.append(f'<table style="margin:0;border-collapse:collapse">{head}<tbody>{cells}</tbody></table>')
        parts += [f'<p style="margin:0.6em 0 0;max-width:48em">{html.escape(note)}</p>' for note in self.notes]
        # The classes keep a notebook from reading $ in a user's text as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    _repr_html_ = as_html


def _html_row(cells: Sequence[str], tag: str) -> str:
    styles = [_CELL.format("right" if position else "left") for position in range(len(cells))]
    return "<tr>" + "".join(f'<{tag} style="{s}">{html.escape(c)}</{tag}>' for c, s in zip(cells, styles)) + "</tr>"
