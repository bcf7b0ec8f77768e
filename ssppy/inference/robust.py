"""Heteroscedasticity-consistent covariances, from every row's own residual."""

from functools import partial
from typing import Any

import numpy as np

from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.block import Block
from ssppy.solvers.rows import Rows, outer, predictors, stacked_gram

COV_TYPES = ["nonrobust", "HC0", "HC1", "HC2", "HC3"]
_LEVERAGE_POWER = {"HC2": 1, "HC3": 2}


def robust_cov(
    model: Model, rows: Rows, coef: np.ndarray, inverse: np.ndarray | None = None, cov_type: str = "HC0"
) -> np.ndarray:
    """One pass. HC2 and HC3 need `inverse`, that of the expected information at `coef` with no dispersion in it."""
    power, known = _LEVERAGE_POWER.get(cov_type, 0), inverse if model.canonical else None
    form = rows.basis.quadratic(inverse) if power else None
    meat, hessian, n = rows.fold(partial(_parts, model, coef, form, power, known is None))
    bread = np.linalg.pinv(hessian, hermitian=True) if known is None else known
    return bread @ meat @ bread * (n / max(n - len(coef), 1) if cov_type == "HC1" else 1)


def _parts(model: Model, coef: np.ndarray, form: Any, power: int, bends: bool, block: Block, seen: Response) -> tuple:
    eta = predictors(block, coef, seen.offset)
    scores = seen.weighted(model.score(eta, seen.y))
    squares = outer(scores, scores)
    if power:
        squares /= np.maximum(1 - seen.weighted(model.curvature(eta)[0, 0]) * form(block), 1e-8) ** power

    def gram(weights: np.ndarray) -> np.ndarray:
        return gram_of(block, weights[0, 0]) if model.k == 1 else stacked_gram(block, weights)

    return gram(squares), gram(seen.weighted(model.observed_curvature(eta, seen))) if bends else 0.0, len(block)


def gram_of(block: Block, weights: np.ndarray) -> np.ndarray:
    """Without factors the columns are mixed before they are squared, so collinear ones keep their digits."""
    if block.cells:
        return block.gram(weights)
    columns = block.mix.T @ block.dense
    return (columns * weights) @ columns.T
