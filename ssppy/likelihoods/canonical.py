"""Each row's loss, score and curvature under the logit and Poisson log links, as compiled loops.

Unlike NumPy's functions, they can run inside `solvers.sweep`'s loop.
"""

import math
from typing import Any

import numpy as np

from ssppy.compiled import frozen, kernel, less, plain

LOGISTIC, POISSON = 1, 2
_LOG_2 = 6.93147180369123816490e-01, 1.90821492927058770002e-10  # a whole number times the first part is exact
_TAYLOR = tuple(1 / math.factorial(order) for order in range(13, -1, -1))


def canonical_terms(family: int, eta: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The unweighted loss, the scores and the curvatures, for `eta` of 1 by rows."""
    scores, curvature = np.empty((2, len(y)))
    loss = fill_terms(family, plain(eta[0]), frozen(y), scores, curvature)
    return loss, scores[None], curvature[None, None]


@kernel
def fill_terms(family: int, eta: Any, y: Any, scores: Any, curvature: Any) -> float:
    loss = 0.0
    for start in range(0, len(eta), 512):
        run = slice(start, start + 512)
        if family == LOGISTIC:
            loss += _logistic(eta[run], y[run], scores[run], curvature[run])
        else:
            loss += _poisson(eta[run], y[run], scores[run], curvature[run])
    return loss


@kernel
def _logistic(eta: Any, y: Any, scores: Any, curvature: Any) -> float:
    """From exp(-|eta|), which is exact in both tails. One logarithm serves 512 rows: their product is at most 2^512."""
    product, missed_total = 1.0, 0.0
    for i in range(len(eta)):
        odds, missed = inline_exp(-abs(eta[i])), (1.0 if eta[i] >= 0 else 0.0) - y[i]
        total = less(1.0, -odds)
        likelier = 1 / total
        rarer = odds * likelier
        product *= total
        missed_total += missed * eta[i]
        scores[i], curvature[i] = less(rarer if eta[i] >= 0 else -rarer, missed), rarer * likelier
    return math.log(product) + missed_total


@kernel
def _poisson(eta: Any, y: Any, scores: Any, curvature: Any) -> float:
    loss = 0.0
    for i in range(len(eta)):
        mu = inline_exp(eta[i])
        scores[i], curvature[i] = less(y[i], mu), mu
        loss += less(mu, y[i] * eta[i])
    return loss


@kernel
def inline_exp(x: float) -> float:
    """To within two units in the last place. The library's own function is a call, which stops a loop vectorising."""
    within = x if -708.0 < x < 709.0 else 0.0
    twos = np.rint(within * 1.4426950408889634)
    rest, series = less(less(within, twos * _LOG_2[0]), twos * _LOG_2[1]), 0.0
    for coefficient in _TAYLOR:
        series = less(series * rest, -coefficient)
    value = series * np.int64((np.int64(np.int32(twos)) + 1023) << 52).view(np.float64)
    return value if within == x else 0.0 if x < 0 else x * np.inf
