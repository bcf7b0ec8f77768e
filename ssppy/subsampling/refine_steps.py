"""Steps from a subsample's fit toward the fit of all rows.

A pass gives the loss and gradient of all rows. The subsample's loss plus a linear term, chosen so that it has that
gradient, is then minimised (Shamir, Srebro and Zhang 2014). So no pass computes a Hessian.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ssppy.errors import FitError
from ssppy.formula.dataset import Dataset
from ssppy.inference.bias import is_bias_notable, own_row_bias
from ssppy.inference.clusters import cluster_meat
from ssppy.inference.estimate import Estimate
from ssppy.inference.quantile_corners import Corners
from ssppy.inference.sandwich import Influence, meat, with_working_cov
from ssppy.likelihoods.model import Model
from ssppy.likelihoods.quantile import Quantile
from ssppy.sampling.pool import Pool
from ssppy.solvers.objective import evaluate
from ssppy.solvers.rows import AllRows, Sample, stacked_gradient
from ssppy.subsampling.clustered import clustered
from ssppy.subsampling.estimator import Estimator

_MOST_SHORTENINGS = 4
_PRIOR_COUNT = 12  # the predicted variances count as this many observed errors
_MOST_RATIO = 50  # so that a coefficient that one far row pins does not widen all the others


class _Point(NamedTuple):
    """Coefficients, with the loss of all rows and the gradient of their log-likelihood."""

    coef: np.ndarray
    loss: float
    gradient: np.ndarray


def take_steps(estimator: Estimator, dataset: Dataset, start: Estimate, steps: int) -> tuple[Estimate, np.ndarray]:
    """The fit after `steps` steps, and the covariance of its difference from the fit of all rows."""
    solver, pool, sample = estimator.solver, estimator.pool, estimator.sample
    rows = AllRows(dataset, sample.basis, solver.model)
    prior_weights = sample.weights / pool.weights
    evaluated = partial(_evaluated, rows, sample, prior_weights)
    before = point = evaluated(start.coef)
    if not np.isfinite(point.loss):
        raise FitError("The fit gives some rows no valid mean, so no step can start from it. Use refine().")
    for _ in range(steps):
        tilt = point.gradient - stacked_gradient(sample.block, _scores(solver.model, sample, point.coef))
        before, point = point, _descended(evaluated, point, solver.tilted(sample, point.coef, tilt) - point.coef)
    influence = solver.influence(sample, point.coef, pool.weights)
    remaining = _predicted_error(solver.model, influence, pool, before, point.coef)
    # No step raises the loss, so it leaves no more error than the start had.
    remaining = remaining / max(np.trace(remaining) / (np.trace(start.cov) + 1e-300), 1)
    if np.ndim(influence.ties):  # the gradient of a tied response is not 0 at its quantile, so it measures no error
        remaining = remaining + solver.influence(sample, start.coef, pool.weights).ties
    else:
        observed = influence.bread @ Corners(solver.model, sample, point.coef).beyond(point.gradient, prior_weights)
        remaining = remaining * _observed_scale(Estimate(sample.basis, observed, remaining, influence.flat))
    if steps == 1 and is_bias_notable(solver.model, influence):
        # The step's Hessian is from the rows that made the start's error, which mirrors their part of its bias.
        bias = own_row_bias(solver.model, influence, point.coef, 1 - 1 / pool.weights)
        remaining = remaining + np.outer(bias, bias)
    cov = influence.cov(pool.weights) + estimator.events_correction(influence, point.coef)
    estimate = Estimate(sample.basis, point.coef, cov, influence.flat)
    if dataset.variables.clusters:
        # The scores of a tied response do not average 0 at its quantile, so there the sample's dithered ones serve.
        of_all_rows = None if np.ndim(influence.ties) else cluster_meat(solver.model, rows, point.coef)
        estimate = clustered(estimate, influence, pool.weights, pool.weights.sum(), of_all_rows)
    return with_working_cov(replace(estimate, cov=estimate.cov + remaining), sample), remaining


def _predicted_error(model: Model, influence: Influence, pool: Pool, start: _Point, end: np.ndarray) -> np.ndarray:
    """The covariance of the error that a step leaves.

    Its meat is the sampling variance of the gradient's change over the step, plus the square of any gradient that
    the sample still expects at the step's end.
    """
    sample, step = influence.sample, end - start.coef

    def change(shift: int) -> np.ndarray:
        first = start.coef + shift * step
        return _scores(model, sample, first + step) - _scores(model, sample, first)

    # A quantile's score changes only in the few rows that the step crosses, and the step was fitted to those rows.
    # So the steps of equal length before and after it are averaged in.
    changes = [change(shift) for shift in ((0, -1, 1) if isinstance(model, Quantile) else (0,))]
    factor, corners = pool.variances() / pool.weights**2, Corners(model, sample, end)
    variance = sum(meat(sample.block, each, factor=factor) for each in changes) / len(changes)
    if isinstance(model, Quantile):
        # The step can end only on a sampled row. Even one that was certain to be drawn has unsampled neighbours,
        # for which any p rows stand.
        variance += meat(sample.block, corners.spread() * sample.weights, factor=factor)
        of_any = np.median(pool.variances()) * len(sample.basis) / (12 * len(sample))
        variance += np.kron(np.eye(model.k), sample.block.gram(of_any * (sample.weights / pool.weights) ** 2))
    expected = corners.beyond(start.gradient + stacked_gradient(sample.block, changes[0]), sample.weights)
    return influence.bread @ (variance + np.outer(expected, expected)) @ influence.bread


def _observed_scale(error: Estimate) -> float:
    """The mean square of the observed errors over their predicted variances, shrunk toward 1.

    The observed error is Newton's step from the last pass's gradient. It shows when the sample has missed influential
    rows. The divisor allows for a coefficient's own error, at 1.96 standard errors, being among those summed.
    """
    observed, variances = error.original_coef(), np.diag(error.original_cov())
    ratios = np.minimum(observed[variances > 0] ** 2 / variances[variances > 0], _MOST_RATIO)
    return (ratios.sum() + _PRIOR_COUNT) / (len(ratios) + _PRIOR_COUNT + 1.96**2 - 1)


def _scores(model: Model, sample: Sample, coef: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        scores = model.score(sample.eta(coef), sample.observed.y)
    return sample.observed.weighted(scores + Corners(model, sample, coef).to_middle)


def _evaluated(rows: AllRows, sample: Sample, prior_weights: np.ndarray, coef: np.ndarray) -> _Point:
    sums, to_middle = evaluate(rows.model, rows, coef, order=1), Corners(rows.model, sample, coef).to_middle
    return _Point(coef, sums.loss, sums.gradient + stacked_gradient(sample.block, prior_weights * to_middle))


def _descended(evaluated: Callable[[np.ndarray], _Point], start: _Point, step: np.ndarray) -> _Point:
    """The end of the step, shortened until the loss of all rows has not risen. Each try is a pass."""
    for _ in range(1 + _MOST_SHORTENINGS):
        end = evaluated(start.coef + step)
        if end.loss <= start.loss + 1e-13 * abs(start.loss):
            return end
        # The minimum of the parabola through the two losses, with the slope at the start.
        slope = max(start.gradient @ step, 0)
        step = step * np.clip(slope / (2 * (end.loss - start.loss + slope)), 0.1, 0.5)
    return start
