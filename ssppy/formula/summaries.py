"""mean(), sd(), scale() and the other functions that summarise all rows. Missing values are left out."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ssppy.formula.coercion import combine, number
from ssppy.formula.column_statistics import ColumnStatistics
from ssppy.formula.nodes import Call, Node, TimeConstant, operation


def _mean(x: ColumnStatistics, *, na_rm: bool = True) -> float:
    return TimeConstant.of(x.moments.mean, x.node.clock)


def _sum(x: ColumnStatistics, *, na_rm: bool = True) -> float:
    return x.moments.total


def _min(x: ColumnStatistics, *, na_rm: bool = True) -> float:
    return TimeConstant.of(x.moments.low, x.node.clock)


def _max(x: ColumnStatistics, *, na_rm: bool = True) -> float:
    return TimeConstant.of(x.moments.high, x.node.clock)


def _var(x: ColumnStatistics, *, na_rm: bool = True, ddof: int = 1) -> float:
    return x.moments.squares / (x.moments.n - ddof)


def _sd(x: ColumnStatistics, *, na_rm: bool = True, ddof: int = 1) -> float:
    return _var(x, ddof=ddof) ** 0.5


def _quantile(
    x: ColumnStatistics, probs: Any = (0, 0.25, 0.5, 0.75, 1), na_rm: bool = True, names: bool = False
) -> Any:
    if not all(0 <= p <= 1 for p in combine(probs)):
        raise ValueError("probs must lie between 0 and 1")
    found = [TimeConstant.of(value, x.node.clock) for value in x.quantiles(combine(probs)).tolist()]
    return found if np.ndim(probs) else found[0]


def _median(x: ColumnStatistics, na_rm: bool = True) -> float:
    return _quantile(x, 0.5)


def _iqr(x: ColumnStatistics, na_rm: bool = True) -> float:
    return float(np.diff(x.quantiles([0.25, 0.75]))[0])


@operation("scale")
def _scaled(x: Any, center: float, scale: float) -> np.ndarray:
    return (number(x) - center) / scale


def _scale(x: ColumnStatistics, center: Any = True, scale: Any = True, ddof: int = 1) -> Node:
    center = x.moments.mean if center is True else float(center)
    if scale is True:
        n, mean, squares = x.moments.n, x.moments.mean, x.moments.squares
        scale = np.sqrt((squares + n * (mean - center) ** 2) / max(n - ddof, 1))
    if scale is not False and not scale:
        raise ValueError("its argument is constant, so it has no scale")
    return Call("scale", (x.node, center, scale or 1.0), keeps_missing=True)


def _center(x: ColumnStatistics) -> Node:
    return _scale(x, scale=False)


def _standardize(x: ColumnStatistics, center: Any = True, rescale: Any = True, ddof: int = 0) -> Node:
    return _scale(x, center, rescale, ddof)


SUMMARIES: dict[str, Callable[..., Any]] = {
    "mean": _mean,
    "sum": _sum,
    "min": _min,
    "max": _max,
    "var": _var,
    "sd": _sd,
    "median": _median,
    "quantile": _quantile,
    "IQR": _iqr,
    "scale": _scale,
    "center": _center,
    "standardize": _standardize,
}

# Python's spellings of the same: x.std() as pandas means it, np.std(x) as NumPy does.
METHODS = {name: SUMMARIES[name] for name in ("mean", "sum", "min", "max", "var", "median", "quantile")} | {"std": _sd}
NUMPY_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    getattr(np, prefix + name): function
    for prefix in ("", "nan")
    for name, function in (
        METHODS
        | {"std": lambda x, ddof=0: _sd(x, ddof=ddof), "var": lambda x, ddof=0: _var(x, ddof=ddof)}
        | {"percentile": lambda x, q: _quantile(x, np.divide(q, 100))}
    ).items()
}
