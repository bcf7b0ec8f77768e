"""The bias of a weighted fit, to order p / n (Rilstone, Srivastava and Ullah 1996).

It is slight in each coefficient, but it adds up along a direction that many share, such as the intercept of a hundred
levels. In standard errors it is about p / sqrt(n) there. Its square is added to a subsample's covariance.
"""

import numpy as np

from ssppy.inference.sandwich import Influence, meat
from ssppy.likelihoods.glm import Glm
from ssppy.likelihoods.model import Model
from ssppy.solvers.rows import stacked_gradient

_LEAST_RATIO = 0.25  # of p² to n; below it the bias is under a third of a standard error
_LEAST_COEFFICIENTS = 25  # with fewer, so small a sample has errors that the expansion does not describe


def is_bias_notable(model: Model, influence: Influence) -> bool:
    p, is_regular = len(influence.bread), isinstance(model, Glm) and not influence.on_edge
    return is_regular and p >= _LEAST_COEFFICIENTS and p**2 > _LEAST_RATIO * len(influence.sample)


def own_row_bias(model: Model, influence: Influence, coef: np.ndarray, factor: np.ndarray | float = 1.0) -> np.ndarray:
    """-bread Σ `factor` h u x: a row's weight is in both its leverage h and its score u."""
    sample, bread = influence.sample, influence.bread
    with np.errstate(all="ignore"):
        scores, curvature = model.derivatives(sample.eta(coef), sample.observed, 2)[1:]
    leverage = np.clip(sample.weights * curvature[0, 0] * sample.basis.quadratic(bread)(sample.block), 0, 1)
    return -bread @ stacked_gradient(sample.block, factor * leverage * sample.weights * scores)


def _curvature_bias(model: Model, influence: Influence, coef: np.ndarray) -> np.ndarray:
    """bread Σ u'' x var(eta) / 2, by a second difference over a small part of each predictor's standard error."""
    sample, eta, part = influence.sample, influence.sample.eta(coef), 0.01
    scores = sample.weights * model.score(eta, sample.observed.y)
    cov = influence.bread @ meat(sample.block, scores) @ influence.bread
    spread = part * np.sqrt(np.minimum(sample.basis.quadratic(cov)(sample.block), model.longest_move))
    with np.errstate(all="ignore"):
        low, middle, high = (model.score(eta + side * spread, sample.observed.y) for side in (-1, 0, 1))
    bend = np.nan_to_num(low + high - 2 * middle, posinf=0, neginf=0) / (2 * part**2)
    return influence.bread @ stacked_gradient(sample.block, sample.weights * bend)


def squared_bias(model: Model, influence: Influence, coef: np.ndarray) -> np.ndarray | float:
    """The outer product of the bias; or 0 where it is negligible."""
    if not is_bias_notable(model, influence):
        return 0.0
    bias = own_row_bias(model, influence, coef) + _curvature_bias(model, influence, coef)
    return np.outer(bias, bias)
