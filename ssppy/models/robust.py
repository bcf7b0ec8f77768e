"""Heteroscedasticity-consistent covariances, from every row's own residual."""

from functools import partial
from typing import Any

import numpy as np

from ssppy.formula.block import Block
from ssppy.models.glm import Glm
from ssppy.models.model import Observed
from ssppy.models.rows import Rows, predictors

COV_TYPES = ["nonrobust", "HC0", "HC1", "HC2", "HC3"]
_LEVERAGE_POWER = {"HC2": 1, "HC3": 2}


def robust_cov(model: Glm, rows: Rows, coef: np.ndarray, inverse: np.ndarray, cov_type: str) -> np.ndarray:
    """One pass. `inverse` is that of the expected information at `coef`, with no dispersion in it."""
    power = _LEVERAGE_POWER.get(cov_type, 0)
    meat, hessian, n = rows.fold(partial(_parts, model, coef, rows.basis.quadratic(inverse) if power else None, power))
    bread = inverse if model.canonical else np.linalg.pinv(hessian, hermitian=True)
    return bread @ meat @ bread * (n / max(n - len(coef), 1) if cov_type == "HC1" else 1)


def _parts(model: Glm, coef: np.ndarray, form: Any, power: int, block: Block, observed: Observed) -> tuple:
    eta = predictors(block, coef, observed.offset)
    squares = observed.weighted(model.score(eta, observed.y)[0]) ** 2
    if power:
        leverage = observed.weighted(model.curvature(eta)[0, 0]) * form(block)
        squares /= np.maximum(1 - leverage, 1e-8) ** power
    if model.canonical:
        return gram_of(block, squares), 0.0, len(block)
    curvature = observed.weighted(model.observed_curvature(eta, observed)[0, 0])
    return gram_of(block, squares), gram_of(block, curvature), len(block)


def gram_of(block: Block, weights: np.ndarray) -> np.ndarray:
    """Without factors the columns are mixed before they are squared, so collinear ones keep their digits."""
    if block.cells:
        return block.gram(weights)
    columns = block.mix.T @ block.dense
    return (columns * weights) @ columns.T
