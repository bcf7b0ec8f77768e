"""The bread and the scores of quantile regression, on a sample and on all rows."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from ssppy.inference.clusters import ClusterScores
from ssppy.inference.estimate import Estimate
from ssppy.inference.quantile_density import Density, steadied_scores
from ssppy.inference.quantile_ties import Ties
from ssppy.inference.sandwich import Meat, meat, with_sandwich
from ssppy.likelihoods.model import Response
from ssppy.likelihoods.quantile import Quantile
from ssppy.matrix.block import Block
from ssppy.solvers.damped import inverse
from ssppy.solvers.quantile_lp import is_corner, residuals
from ssppy.solvers.rows import Rows, Sample, predictors, stacked_gradient

_SIDE_ERROR = 0.6  # in standard errors of the row's fitted quantile


def _residuals(sample: Sample, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The residuals, and which of them count toward a density: not the zeros that a fit makes, one per coefficient."""
    y, residual = sample.observed.y, residuals(sample.block, sample.observed, coef)
    return residual, ~is_corner(residual, y, len(coef))


def bread_and_scores(
    sample: Sample, tau: float, coef: np.ndarray, sampling_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For one quantile of a sample without ties. The scores hold the prior weights."""
    block, weights = sample.block, sample.weights
    residual, off_fit = _residuals(sample, coef)
    density = Density.of(sample, sampling_weights, tau, coef, residual, off_fit)
    values = density.at(block, lambda width: (np.abs(residual) <= width) * off_fit)[0]
    bread = inverse(block.gram(weights * values))
    below = np.where(off_fit, residual < 0, tau)
    leverage = density.full_leverage(block) / sampling_weights
    scores = steadied_scores(tau, below, leverage)
    # A row within the fit's error of it could as well lie on the other side.
    variances = sample.basis.quadratic(bread @ meat(block, scores[None] * weights) @ bread)(block)
    below = special.ndtr(-residual / (_SIDE_ERROR * np.sqrt(variances) + 1e-100))
    # But no more than the quantile's share of all rows can lie on its rarer side.
    rarer = below if tau < 0.5 else 1 - below
    rarer *= min(min(tau, 1 - tau) / (np.average(rarer, weights=weights) + 1e-300), 1)
    below = rarer if tau < 0.5 else 1 - rarer
    return bread, steadied_scores(tau, below, leverage) * weights / sampling_weights


class OfAllRows(NamedTuple):
    estimate: Estimate
    bread: np.ndarray
    meat: Meat
    loss: float  # where the sums were taken


def sandwich_of_all_rows(
    model: Quantile,
    rows: Rows,
    sample: Sample,
    sampling_weights: np.ndarray,
    coef: np.ndarray,
    ties: Ties | None,
    n: int,
) -> OfAllRows:
    """`coef` with its sandwich, by cluster if there are any, in one pass.

    With `ties`, `sample` is dithered and `coef` is its fit. Two Newton steps, a pass each, take that to all rows' fit.
    """
    own_coefs = zip(model.taus, coef.reshape(model.k, -1))
    densities = [Density.of(sample, sampling_weights, tau, own, *_residuals(sample, own)) for tau, own in own_coefs]
    if ties is not None:
        hessians = _sums(model, coef, densities, None, False, sample.block, sample.observed)[1]
        coef = coef + linalg.block_diag(*map(inverse, hessians)) @ rows.fold(partial(_gradient, model, coef, ties))
    densities = [each.for_all_rows(sample, tau, sampling_weights) for each, tau in zip(densities, model.taus)]
    clustered = bool(rows.basis.design.variables.clusters)
    work = partial(_sums, model, coef, densities, ties, clustered)
    gradient, hessians, loss, squares = (rows.with_clusters() if clustered else rows).fold(work)
    bread = linalg.block_diag(*map(inverse, hessians))
    estimate = Estimate(rows.basis, coef if ties is None else coef + bread @ gradient, bread)
    inner, cov_type = (squares.meat(rows.basis), "cluster") if clustered else (squares, "HC0")
    return OfAllRows(with_sandwich(estimate, bread, inner, cov_type, n), bread, inner, loss)


def _dithered_residuals(
    eta: np.ndarray, ties: Ties | None, block: Block, response: Response
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """The lower end and the width of the cell on which each residual is uniform, and its chance of being negative."""
    if ties is None:
        return response.y - eta, None, response.y < eta
    low, widths = ties.cells(block, response)
    low, widths = low - eta, widths + 1e-100
    return low, widths, np.clip(-low / widths, 0, 1)


def _gradient(model: Quantile, coef: np.ndarray, ties: Ties, block: Block, response: Response) -> np.ndarray:
    below = _dithered_residuals(predictors(block, coef, response.offset), ties, block, response)[2]
    return stacked_gradient(block, response.weighted(model.taus[:, None] - below))


def _sums(
    model: Quantile,
    coef: np.ndarray,
    densities: list[Density],
    ties: Ties | None,
    clustered: bool,
    block: Block,
    response: Response,
) -> tuple:
    """A block's gradient, its Hessian at each quantile, its loss and its meat."""
    eta = predictors(block, coef, response.offset)
    lows, widths, below = _dithered_residuals(eta, ties, block, response)
    values, leverages = zip(
        *(each.at(block, partial(_chance_within, low, widths)) for each, low in zip(densities, lows))
    )
    hessians = np.array([block.gram(response.weighted(each)) for each in values])
    scores = response.weighted(model.taus[:, None] - below)
    sums = stacked_gradient(block, scores), hessians, model.loss(eta, response)
    if clustered:
        return *sums, ClusterScores.of(block, scores, response.clusters)
    steadied = np.array(list(map(steadied_scores, model.taus, below, leverages)))
    return *sums, meat(block, response.weighted(steadied))


def _chance_within(low: np.ndarray, widths: np.ndarray | None, limit: np.ndarray) -> np.ndarray:
    """The chance that a residual, uniform from `low` over `widths`, is between -`limit` and `limit`."""
    if widths is None:
        size = np.abs(low)
        return (size <= limit) & (size > 1e-6 * limit)  # without the rows that the fit passes through
    return np.clip((limit - low) / widths, 0, 1) - np.clip((-limit - low) / widths, 0, 1)
