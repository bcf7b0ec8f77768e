"""Steps from a subsample's fit toward the fit of all rows.

A pass gives the loss and gradient of all rows. The subsample's loss plus a linear term, chosen so that it has that
gradient, is then minimised (Shamir, Srebro and Zhang 2014). So no pass computes a Hessian.
"""

from typing import NamedTuple

import numpy as np

from ssppy.errors import FitError
from ssppy.formula.dataset import Dataset
from ssppy.inference.estimate import Estimate
from ssppy.likelihoods.model import Model
from ssppy.solvers.objective import evaluate
from ssppy.solvers.rows import AllRows, Sample, outer, stacked_gradient, stacked_gram
from ssppy.subsampling.estimator import Estimator

_MOST_SHORTENINGS = 4


class _Point(NamedTuple):
    """Coefficients, with the loss of all rows and the gradient of their log-likelihood."""

    coef: np.ndarray
    loss: float
    gradient: np.ndarray


def take_steps(estimator: Estimator, dataset: Dataset, start: Estimate, steps: int) -> tuple[Estimate, np.ndarray]:
    """The fit after `steps` steps, and the covariance of its difference from the fit of all rows."""
    solver, pool, sample = estimator.solver, estimator.pool, estimator.sample
    rows = AllRows(dataset, sample.basis, solver.model)
    before = point = _evaluated(rows, start.coef)
    if not np.isfinite(point.loss):
        raise FitError("The fit gives some rows no valid mean, so no step can start from it. Use refine().")
    for _ in range(steps):
        tilt = point.gradient - stacked_gradient(sample.block, _scores(solver.model, sample, point.coef))
        before, point = point, _descended(rows, point, solver.tilted(sample, point.coef, tilt) - point.coef)
    influence = solver.influence(sample, point.coef, pool.weights)
    change = _scores(solver.model, sample, point.coef) - _scores(solver.model, sample, before.coef)
    unspent = before.gradient + stacked_gradient(sample.block, change)
    meat = stacked_gram(sample.block, outer(change * pool.variances() / pool.weights**2, change))
    remaining = influence.bread @ (meat + np.outer(unspent, unspent)) @ influence.bread
    return Estimate(sample.basis, point.coef, influence.cov(pool.weights) + remaining, influence.flat), remaining


def _scores(model: Model, sample: Sample, coef: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return sample.observed.weighted(model.score(sample.eta(coef), sample.observed.y))


def _evaluated(rows: AllRows, coef: np.ndarray) -> _Point:
    sums = evaluate(rows.model, rows, coef, order=1)
    return _Point(coef, sums.loss, sums.gradient)


def _descended(rows: AllRows, start: _Point, step: np.ndarray) -> _Point:
    """The end of the step, shortened until the loss of all rows has not risen. Each try is a pass."""
    for _ in range(1 + _MOST_SHORTENINGS):
        end = _evaluated(rows, start.coef + step)
        if end.loss <= start.loss + 1e-13 * abs(start.loss):
            return end
        # The minimum of the parabola through the two losses, with the slope at the start.
        slope = max(start.gradient @ step, 0)
        step = step * np.clip(slope / (2 * (end.loss - start.loss + slope)), 0.1, 0.5)
    return start
