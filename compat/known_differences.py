"""The documented cause of a verdict other than "same", where the call and the verdict point to one."""

import re

_MIGRATING, _FORMULAS, _SKETCHES = "docs/migrating.md", "docs/formulas.md", "docs/sketches.md"

# A pattern in the function's name, one in the verdict, the cause, and its page.
_BY_VERDICT = [
    ("ssp", "all variables must be in design|in str2lang|could not find function",
     "R fails on a transformed column such as log(x), and on a level with a space", _MIGRATING),
    ("ssp", "invalid 'type'|no 'dimnames'|not meaningful for factors|subscript out of bounds|non-numeric argument",
     "R needs a response of numeric codes", _MIGRATING),
    ("ssp", "singular|aliased|NaN's not allowed|no valid set of coef|invalid mean",
     "R's recipe fails on an aliased or badly scaled column, and on an invalid mean", _MIGRATING),
    ("mrfrequentist", "singular", "R stops at columns that are aliased or nearly so", _SKETCHES),
    ("mrfrequentist", "must be numeric", "R refuses factors, dates and terms of several columns", _SKETCHES),
    ("mrfrequentist", "missing values", "R stops at a missing value; without replay, ssppy drops its row", _SKETCHES),
    ("", "not allowed in 'poly'", "R's poly() refuses missing values, which ssppy leaves out", _FORMULAS),
    ("", r"0 \(non-NA\) cases|'na.rm' is FALSE", "R's mean() of missing values is NA; ssppy skips them", _FORMULAS),
]  # fmt: skip


def _causes(function, formula, arguments, verdict):
    is_off_median = arguments.get("tau", 0.5) != 0.5 and arguments.get("criterion", "optL") == "optL"
    if function == "ssp.quantreg" and is_off_median and verdict == "DIFFERENT":
        yield "rounding decides the sign of the pilot's zero residuals, so optL's draws can differ", _MIGRATING
    if function == "mrfrequentist" and verdict == "DIFFERENT":
        if re.search(r"\b(poly|scale|ns|bs|mean|sd|median|quantile|min|max)\(", formula):
            yield "R learns a transform anew in each block, and ssppy from all rows", _SKETCHES
        if "offset(" in formula:
            yield "R ignores an offset", _SKETCHES
    for name, pattern, cause, page in _BY_VERDICT:
        if function.startswith(name) and re.search(pattern, verdict):
            yield cause, page


def with_causes(table, function, formula, arguments):
    """`table` has one row, for this call of R's `function`."""
    verdict = table["verdict"][0]
    if verdict.startswith(("DIFFERENT", "FAILED")):
        for cause, page in _causes(function, formula, arguments, verdict):
            return table.assign(verdict=f"{verdict.rstrip('.')}. Known cause: {cause} ({page}).")
    return table
