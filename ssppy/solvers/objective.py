"""A model's loss on some rows, with its derivatives: one fold."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from ssppy.formula.frame import WEIGHTS
from ssppy.likelihoods.model import Model, Response
from ssppy.likelihoods.pairwise import outer
from ssppy.matrix.block import Block
from ssppy.matrix.numeric_columns import Moments
from ssppy.solvers.newton import Derivatives
from ssppy.solvers.rows import AllRows, Rows, predictors, stacked_gradient, stacked_gram, stacked_moments
from ssppy.solvers.sweep import LONG_BLOCK, BlockTerms, sweep

_LARGEST_LOSS = 1e250  # beyond it the likelihoods clip their exponents


Extra = Callable[[Block, Response, BlockTerms], Any]  # more sums for the same pass


def evaluate(
    model: Model,
    rows: Rows,
    coef: np.ndarray,
    order: int = 2,
    extra: Extra | None = None,
    single: bool = False,
    with_meat: bool = False,
) -> Derivatives:
    """Order 1 leaves out the Hessian, which is most of the cost. With `single`, cross products have six digits."""
    if isinstance(rows, AllRows) and model.canonical_family and WEIGHTS not in rows.dataset.variables.nodes:
        rows = replace(rows, block_rows=max(rows.basis.block_rows, LONG_BLOCK))
    with np.errstate(all="ignore"):
        work = partial(_sums, model, coef, order, extra, single, with_meat)
        loss, gradient, hessian, spread, curvature, more = rows.fold(work)
        unit = spread / max(curvature, 1e-300)
    finite = (
        abs(loss) < _LARGEST_LOSS
        and unit < np.inf  # against an infinite dispersion, any step would look negligible
        and np.isfinite(gradient).all()
        and np.isfinite(hessian.data if sparse.issparse(hessian) else hessian).all()
    )
    return Derivatives(loss if finite else np.inf, gradient, hessian, unit, more)


def _terms(model: Model, coef: np.ndarray, order: int, with_meat: bool, block: Block, response: Response) -> BlockTerms:
    if model.canonical_family and response.weights is None and not block.numeric.uses_blas:
        return sweep(model.canonical_family, block, coef, response, order, with_meat)
    eta = predictors(block, coef, response.offset)
    loss, scores, curvature = model.derivatives(eta, response, order)
    weighted = response.weighted(scores)
    if order == 1:
        return BlockTerms(loss, eta, scores, curvature, Moments(0.0, stacked_gradient(block, weighted)))
    curvature, meat = response.weighted(curvature), stacked_gram(block, outer(weighted, weighted)) if with_meat else 0.0
    return BlockTerms(loss, eta, scores, curvature, stacked_moments(block, curvature, weighted), meat)


def _sums(
    model: Model,
    coef: np.ndarray,
    order: int,
    extra: Extra | None,
    single: bool,
    with_meat: bool,
    block: Block,
    response: Response,
) -> tuple:
    block = replace(block, numeric=block.numeric.in_precision(np.float32)) if single else block
    terms = _terms(model, coef, order, with_meat, block, response)
    # The ratio of these two is the mean weight, times the dispersion where there is one.
    unit = (len(block) if response.weights is None else response.weights.sum()), len(block)
    if order == 2 and model.has_dispersion:
        unit = np.vdot(weighted := response.weighted(terms.scores), weighted), np.abs(terms.curvature[0, 0]).sum()
    return terms.loss, terms.moments.sums, terms.moments.gram, *unit, extra(block, response, terms) if extra else ()


def penalised(at: Derivatives, coef: np.ndarray, ridge: np.ndarray | float, tilt: np.ndarray | float) -> Derivatives:
    """Add `ridge` @ coef² / 2 - `tilt` @ coef to the loss."""
    return at._replace(
        loss=at.loss + np.sum((ridge * coef / 2 - tilt) * coef),
        gradient=at.gradient + tilt - ridge * coef,
        hessian=at.hessian + (sparse.diags_array if sparse.issparse(at.hessian) else np.diag)(ridge + 0 * coef),
    )
