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
from ssppy.inference.sandwich import Influence, meat, with_working_cov
from ssppy.likelihoods.model import Model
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
    evaluated = partial(_evaluated, rows)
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
    observed = Estimate(sample.basis, influence.bread @ point.gradient, remaining, influence.flat)
    remaining = remaining * _observed_scale(observed)
    if steps == 1 and is_bias_notable(solver.model, influence):
        # The step's Hessian is from the rows that made the start's error, which mirrors their part of its bias.
        bias = own_row_bias(solver.model, influence, point.coef, 1 - 1 / pool.weights)
        remaining = remaining + np.outer(bias, bias)
    cov = influence.cov(pool.weights) + estimator.events_correction(influence, point.coef)
    estimate = Estimate(sample.basis, point.coef, cov, influence.flat)
    if dataset.variables.clusters:
        of_all_rows = cluster_meat(solver.model, rows, point.coef)
        estimate = clustered(estimate, influence, pool.weights, pool.weights.sum(), of_all_rows)
    return with_working_cov(replace(estimate, cov=estimate.cov + remaining), sample), remaining


def _predicted_error(model: Model, influence: Influence, pool: Pool, start: _Point, end: np.ndarray) -> np.ndarray:
    """The covariance of the error that a step leaves.

    Its meat is the sampling variance of the gradient's change over the step, plus the square of any gradient that
    the sample still expects at the step's end.
    """
    sample = influence.sample
    change = _scores(model, sample, end) - _scores(model, sample, start.coef)
    variance = meat(sample.block, change, factor=pool.variances() / pool.weights**2)
    expected = start.gradient + stacked_gradient(sample.block, change)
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
        return sample.observed.weighted(model.score(sample.eta(coef), sample.observed.y))


def _evaluated(rows: AllRows, coef: np.ndarray) -> _Point:
    sums = evaluate(rows.model, rows, coef, order=1)
    return _Point(coef, sums.loss, sums.gradient)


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
