"""The meat of all rows as a subsample's sandwich has it: HC0, with a pooled variance for rows of high leverage."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ssppy.inference.leverage import (
    HIGH_LEVERAGE,
    MOST_LEVERAGE,
    largest_curvature,
    leverage_of,
    may_have_high_leverage,
    pooling_factors,
)
from ssppy.inference.sandwich import meat
from ssppy.likelihoods.binomial import Binomial
from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.block import Block
from ssppy.solvers.rows import PairForms, Rows, Sample, predictors, stacked_gram

POOLED = "HC0, pooled"  # a cov_type of the fitting code; the result calls it "HC0"


class PooledMeat(NamedTuple):
    meat: np.ndarray
    n_pooled: int


def pooled_meat(model: Model, rows: Rows, coef: np.ndarray, forms: PairForms) -> PooledMeat:
    """One pass. `forms` holds the inverse of the expected information, without the dispersion.

    Leverages sum to the number of coefficients, so the pass keeps at most 20 rows for each.
    """
    plain, squares, variances, pieces = rows.fold(partial(_sums, model, coef, forms))
    if not pieces:
        return PooledMeat(plain, 0)
    high = Sample.concatenate(rows.basis, pieces)
    scores, curvature = _terms(model, coef, high.block, high.observed)
    leverage = leverage_of(forms, high.block, scores, curvature)
    pooled = _variances(model, curvature, high.observed) * (squares / (variances + 1e-300))
    unshrunk = 1 / (1 - np.minimum(leverage, MOST_LEVERAGE))
    sizes = np.sum([pooled[a, a] for a in range(model.k)], axis=0)
    own, share = pooling_factors(np.sum(scores**2, axis=0) * unshrunk, sizes, leverage)
    change = meat(high.block, scores, factor=own * unshrunk - 1) + stacked_gram(high.block, pooled * share)
    return PooledMeat(plain + change, len(high))


def _terms(model: Model, coef: np.ndarray, block: Block, response: Response) -> tuple[np.ndarray, np.ndarray]:
    """The scores and the expected curvature, with the prior weights."""
    eta = predictors(block, coef, response.offset)
    return response.weighted(model.score(eta, response.y)), response.weighted(model.curvature(eta))


def _variances(model: Model, curvature: np.ndarray, response: Response) -> np.ndarray:
    """Of the scores, up to the dispersion. A weight counts twice, unless it is a proportion's number of trials."""
    return curvature if isinstance(model, Binomial) and not model.binary else response.weighted(curvature)


def _sums(model: Model, coef: np.ndarray, forms: PairForms, block: Block, response: Response) -> tuple:
    """The HC0 meat, the two sums whose ratio is the pooled dispersion, and the rows of high leverage."""
    scores, curvature = _terms(model, coef, block, response)
    pieces = []
    if may_have_high_leverage(forms, block.largest(), largest_curvature(curvature)):
        high = np.flatnonzero(leverage_of(forms, block, scores, curvature) > HIGH_LEVERAGE)
        pieces = [(block.take(high), response.at(high))] if high.size else []
    variances = _variances(model, curvature, response)
    return meat(block, scores), np.vdot(scores, scores), sum(variances[a, a].sum() for a in range(model.k)), pieces
