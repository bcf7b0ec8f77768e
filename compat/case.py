"""A case is R code and Python code that should give the same named values."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from compat import r

_LONGEST_LISTED = 40


@dataclass(frozen=True)
class Case:
    name: str
    r_code: str  # gives a named list, and sees the data as `d`
    ours: Callable  # from the data to a dict with at least the same names
    data: Callable = lambda: None
    package: str | None = None  # None needs R alone
    tolerance: float = 1e-6
    r_values: dict = field(default_factory=dict)
    rename: Callable = str  # from a name in R's answer to ours

    def answer_in_r(self):
        code = f"library({self.package}); {self.r_code}" if self.package else self.r_code
        answer = r.run(code, d=self.data(), **self.r_values)
        return plain({self.rename(name): value for name, value in answer.items()})

    def difference_from(self, theirs):
        """The field that differs most from R's, and by how much, as a share of that field's largest value."""
        ours = plain(self.ours(self.data()))
        differences = {name: _difference(ours.get(name), values) for name, values in theirs.items()}
        worst = max(differences, key=differences.get)
        return worst, differences[worst]


def plain(answer):
    """Flat lists that JSON can hold. A long list of rows must match exactly, so its digest stands for it."""
    flat = {}
    for name, value in answer.items():
        values = [] if value is None else np.asarray(value).ravel("F").tolist()
        if name.startswith(("index", "rows")) and len(values) > _LONGEST_LISTED:
            values = [f"{len(values)} rows, {hashlib.sha256(np.array(values, '<i8').tobytes()).hexdigest()[:16]}"]
        values = [v if isinstance(v, str) else float(f"{v:.13g}") if v == v else None for v in values]
        if any(v is not None for v in values):
            flat[name] = values
    return flat


def _difference(ours, theirs):
    if ours is None or len(ours) != len(theirs):
        return np.inf
    if any(isinstance(value, str) for value in (*ours, *theirs)):
        return 0.0 if ours == theirs else np.inf
    ours, theirs = np.array(ours, float), np.array(theirs, float)
    if not np.array_equal(np.isnan(ours), np.isnan(theirs)):
        return np.inf
    return float(np.nanmax(np.abs(ours - theirs)) / (np.nanmax(np.abs(theirs)) or 1))


def verdicts(cases, answer=None):
    """A table of case, largest difference and verdict, against live R or `answer(case)`."""
    rows = []
    for case in cases:
        if answer is None and (reason := r.why_not(case.package)):
            rows.append((case.name, "", np.nan, f"skipped: {reason}"))
            continue
        try:
            worst, difference = case.difference_from(answer(case) if answer else case.answer_in_r())
            rows.append((case.name, worst, difference, "same" if difference <= case.tolerance else "DIFFERENT"))
        except Exception as error:
            side = "R" if "RRuntime" in type(error).__name__ else "ssppy"
            rows.append((case.name, "", np.nan, f"FAILED in {side}: {' '.join(str(error).split())}"))
    return pd.DataFrame(rows, columns=["case", "field", "largest difference", "verdict"])
