"""A model's loss on some rows, with its derivatives: one fold."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.block import Block
from ssppy.matrix.numeric_columns import Moments
from ssppy.solvers.newton import Derivatives
from ssppy.solvers.rows import Rows, predictors, stacked_gradient, stacked_moments
from ssppy.solvers.sweep import sweep

_LARGEST_LOSS = 1e250  # beyond it the likelihoods clip their exponents


class BlockTerms(NamedTuple):
    """What a pass with the Hessian has worked out for a block."""

    eta: np.ndarray
    scores: np.ndarray
    curvature: np.ndarray  # observed, with the weights
    moments: Moments  # of the curvature and the weighted scores


Extra = Callable[[Block, Response, BlockTerms], Any]  # more sums for the same pass


def evaluate(
    model: Model, rows: Rows, coef: np.ndarray, order: int = 2, extra: Extra | None = None, single: bool = False
) -> Derivatives:
    """Order 1 leaves out the Hessian, which is most of the cost. With `single`, cross products have six digits."""
    with np.errstate(all="ignore"):
        loss, gradient, hessian, spread, curvature, more = rows.fold(partial(_sums, model, coef, order, extra, single))
        unit = spread / max(curvature, 1e-300)
    finite = (
        abs(loss) < _LARGEST_LOSS
        and np.isfinite(gradient).all()
        and np.isfinite(hessian.data if sparse.issparse(hessian) else hessian).all()
    )
    return Derivatives(loss if finite else np.inf, gradient, hessian, unit, more)


def _sums(
    model: Model, coef: np.ndarray, order: int, extra: Extra | None, single: bool, block: Block, response: Response
) -> tuple:
    block = replace(block, numeric=block.numeric.in_precision(np.float32)) if single else block
    if model.canonical_family and response.weights is None and not block.numeric.uses_blas:
        loss, eta, scores, curvature, moments = sweep(model.canonical_family, block, coef, response, order)
        weighted = scores
    else:
        eta = predictors(block, coef, response.offset)
        loss, scores, curvature = model.derivatives(eta, response, order)
        weighted = response.weighted(scores)
        if order == 2:
            moments = stacked_moments(block, curvature := response.weighted(curvature), weighted)
        else:
            moments = Moments(0.0, stacked_gradient(block, weighted))
    # The ratio of these two is the mean weight, times the dispersion where there is one.
    unit = (len(block) if response.weights is None else response.weights.sum()), len(block)
    if order == 2 and model.has_dispersion:
        unit = np.vdot(weighted, weighted), np.abs(curvature[0, 0]).sum()
    more = extra(block, response, BlockTerms(eta, scores, curvature, moments)) if extra and order == 2 else ()
    return loss, moments.sums, moments.gram, *unit, more


def penalised(at: Derivatives, coef: np.ndarray, ridge: np.ndarray | float, tilt: np.ndarray | float) -> Derivatives:
    """Add `ridge` @ coef² / 2 - `tilt` @ coef to the loss."""
    return at._replace(
        loss=at.loss + np.sum((ridge * coef / 2 - tilt) * coef),
        gradient=at.gradient + tilt - ridge * coef,
        hessian=at.hessian + (sparse.diags_array if sparse.issparse(at.hessian) else np.diag)(ridge + 0 * coef),
    )
