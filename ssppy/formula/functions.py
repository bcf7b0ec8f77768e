"""The table of R's operators and row-wise functions. Arithmetic is in doubles, and a missing value stays missing."""

import functools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from ssppy.data.columns import Coded, merged_levels
from ssppy.formula import comparisons, maths
from ssppy.formula.coercion import as_logical, as_text, combine, is_logical, is_missing, is_text, logical, number
from ssppy.formula.nodes import OPERATIONS
from ssppy.formula.survival import surv


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    test = number(test)
    if not (is_text(yes) or is_text(no)):
        chosen = np.where(np.isnan(test), np.nan, np.where(test != 0, number(yes), number(no)))
        is_na = [isinstance(branch, float) and branch != branch for branch in (yes, no)]  # R's NA is a logical
        both_logical = all(na or is_logical(branch) for na, branch in zip(is_na, (yes, no)))
        return logical(chosen == 1, np.isnan(chosen)) if both_logical else chosen
    if any(isinstance(branch, Coded) and branch.kind not in ("text", "logical") for branch in (yes, no)):
        raise TypeError("R's ifelse() would give a factor's codes; wrap the factor in as.character()")
    branches = [as_text(yes), as_text(no)]
    levels = merged_levels(branches).levels
    codes = np.where(test != 0, *(branch.codes_in(levels) for branch in branches))
    return Coded(np.where(np.isnan(test), -1, codes), levels)


def _extreme(propagating: np.ufunc, skipping: np.ufunc, *values: Any, na_rm: bool = False) -> Any:
    """pmin() or pmax(), from the ufunc that propagates NaN and the one that skips it."""
    return functools.reduce(skipping if na_rm else propagating, map(number, values))


def _cbind(*columns: Any, **named: Any) -> dict[str, np.ndarray]:
    every = {str(position + 1): column for position, column in enumerate(columns)} | named
    return dict(zip(every, np.broadcast_arrays(*map(number, every.values()))))


def _identity(x: Any) -> Any:
    return x


_UFUNCS: dict[str, Callable[..., Any]] = {
    "/": np.divide, "ceiling": np.ceil, "exp10": special.exp10,
    "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "atan2": np.arctan2,
    "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
    "lgamma": special.gammaln, "is.finite": np.isfinite, "is.infinite": np.isinf,
} | {
    name: getattr(np, name)
    for name in "sign sqrt exp exp2 expm1 log2 log10 log1p floor trunc sin cos tan sinh cosh tanh".split()  # noqa: SIM905
}  # fmt: skip
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_RELATIONS = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip

ROW_WISE: dict[str, Callable[..., Any]] = {
    **{name: partial(maths.in_doubles, function) for name, function in _UFUNCS.items()},
    **{name: partial(maths.exact_for_constants, function) for name, function in _ARITHMETIC.items()},
    **{name: partial(comparisons.compare, relation) for name, relation in _RELATIONS.items()},
    **maths.DISTRIBUTIONS,
    "!": comparisons.logical_not,
    "&": comparisons.logical_and,
    "|": comparisons.logical_or,
    "%in%": comparisons.is_in,
    "%%": partial(maths.whole_division, np.mod),
    "%/%": partial(maths.whole_division, np.floor_divide),
    "^": maths.power,
    "I": _identity,
    "Surv": surv,
    "abs": partial(maths.keeping_float32, np.abs),
    "as.character": as_text,
    "as.logical": as_logical,
    "cbind": _cbind,
    "digamma": partial(maths.missing_at_poles, special.digamma),
    "gamma": partial(maths.missing_at_poles, special.gamma),
    "ifelse": _ifelse,
    "is.na": is_missing,
    "log": maths.log,
    "negate": partial(maths.keeping_float32, np.negative),
    "offset": number,
    "pmax": partial(_extreme, np.maximum, np.fmax),
    "pmin": partial(_extreme, np.minimum, np.fmin),
    "round": maths.round_decimals,
    "signif": maths.round_significant,
    "xor": comparisons.logical_xor,
}
OPERATIONS.update(ROW_WISE)
OF_CONSTANTS: dict[str, Callable[..., Any]] = {":": maths.sequence, "c": combine, "seq": maths.sequence}
