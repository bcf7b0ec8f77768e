"""Leverage, and the pooled variance that stands in for the residual of a row that has much of it.

A few far rows, or those of a small level, can decide a coefficient. Their own residuals would give its standard
error only one or two degrees of freedom.
"""

import numpy as np

from ssppy.likelihoods.pairwise import each_times
from ssppy.matrix.block import Block
from ssppy.solvers.rows import PairForms

HIGH_LEVERAGE = 0.05  # a row's variance is its own up to here
_POOLED_LEVERAGE = 0.2  # and the pooled one from here
MOST_LEVERAGE = 0.95  # in a divisor 1 - h
_USUAL_SQUARE = 3  # a squared score of up to this many pooled variances is no sign of a larger variance


def leverage_of(forms: PairForms, block: Block, scores: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Each row's leverage h = curvature · x' bread x; with several predictors, along the row's own score."""
    scores = np.ones_like(scores) if len(scores) == 1 else scores  # a row that is fitted exactly has leverage too
    bent = each_times(curvature, scores)
    return forms.between(block, bent, scores) / (np.sum(scores**2, axis=0) + 1e-300)


def largest_curvature(curvature: np.ndarray) -> float:
    """The largest trace among the rows."""
    traces = sum((curvature[a, a] for a in range(1, len(curvature))), curvature[0, 0])
    return float(traces.max(initial=0))


def may_have_high_leverage(forms: PairForms, largest_columns: np.ndarray, curvature: float) -> bool:
    """By a bound from `Block.largest` and `largest_curvature`, which spares most data each row's quadratic form."""
    bounds = (form.bound(largest_columns) for (a, b), form in forms.forms.items() if a == b)
    return not curvature * sum(bounds) <= HIGH_LEVERAGE


def pooling_factors(squares: np.ndarray, pooled: np.ndarray, leverage: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The multiples of a row's squared score, and of its `pooled` variance, whose sum stands for its variance.

    The pooled share grows with the leverage. A square's excess over 3 pooled variances still counts, as under HC3.
    """
    share = np.interp(leverage, [HIGH_LEVERAGE, _POOLED_LEVERAGE], [0, 1])
    excess = np.maximum(squares - _USUAL_SQUARE * pooled, 0) / (squares + 1e-300)
    return 1 - share + share * excess / (1 - np.minimum(leverage, MOST_LEVERAGE)), share
