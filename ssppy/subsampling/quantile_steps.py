"""Steps from a subsample's quantile fit toward the fit of all rows.

Only a row that changes side alters the gradient, and a step crosses too few of the subsample's rows to measure that.
So the pass that sums the gradient also draws fresh rows, mostly near the fit. The step minimises their weighted loss,
plus the linear term that gives it the gradient of all rows.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.data.source import add
from ssppy.exact.fitting import fit_all_rows
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.inference.clusters import ClusterMeat
from ssppy.inference.estimate import Estimate
from ssppy.inference.quantile_sandwich import sandwich_of_all_rows
from ssppy.inference.quantile_ties import Ties
from ssppy.inference.sandwich import meat, with_working_cov
from ssppy.likelihoods.model import Response
from ssppy.likelihoods.quantile import Quantile
from ssppy.matrix.basis import Basis
from ssppy.matrix.block import Block
from ssppy.matrix.quadratic import Quadratic
from ssppy.sampling.draw import solve_scale
from ssppy.sampling.uniforms import RowUniforms
from ssppy.solvers.damped import inverse
from ssppy.solvers.quantile_lp import is_corner, minimise, spread_of, tie_tolerance
from ssppy.solvers.rows import AllRows, Sample, predictors, stacked_gradient
from ssppy.subsampling.clustered import clustered
from ssppy.subsampling.estimator import Estimator

_ROWS_PER_SAMPLED = 2  # fresh rows in a step, for each quantile
_NARROWING = 0.3  # the share of the error that a step is expected to leave
_FAR_SHARE = 0.01  # the chance of a far row, over that of a row on the fit
_LEAST_ERROR = 0.03  # in standard errors; a smaller one rests on too few crossed rows to be measured


@dataclass(frozen=True)
class _Nearness:
    """Each row's leverage, times a factor that is 1 on the fit and 1/2 at two standard errors from it.

    Half the mean leverage is added, so that a row of little leverage or weight does not stand for very many.
    """

    leverage: Quadratic
    mean_leverage: float
    variances: list[Quadratic]  # of the fitted value, at each quantile
    narrowing: float = 1.0

    @classmethod
    def of(cls, sample: Sample, cov: np.ndarray, n: float) -> "_Nearness":
        basis = sample.basis
        return cls(basis.quadratic(inverse(sample.gram)), len(basis) / n, _fitted_variances(basis, cov))

    def __call__(self, block: Block, residuals: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        errors = self.narrowing * np.sqrt([variance(block) for variance in self.variances]) + 1e-100
        factors = (1 + np.minimum(np.abs(residuals) / (2 * errors), 1e3) ** 4) ** -1.0
        leverage = self.leverage(block) * (1 if weights is None else weights)
        return (leverage + self.mean_leverage / 2) * (factors.sum(axis=0) + _FAR_SHARE)


class _Point(NamedTuple):
    """Where a step starts."""

    model: Quantile
    basis: Basis
    coef: np.ndarray
    slack: float  # a row this near the fit counts as above it, so that rounding does not choose its side

    def scores(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.model.score(eta - self.slack, y)

    def gradient(self, block: Block, response: Response, eta: np.ndarray) -> np.ndarray:
        return stacked_gradient(block, response.weighted(self.scores(eta, response.y)))


class _Pass(NamedTuple):
    """The loss and gradient of all rows, and the rows that were drawn near the fit."""

    loss: float
    gradient: np.ndarray
    chunks: list[Chunk]
    chances: list[np.ndarray]


def take_quantile_steps(
    estimator: Estimator, dataset: Dataset, start: Estimate, steps: int
) -> tuple[Estimate, np.ndarray]:
    """The fit after `steps` steps, and the covariance of its difference from the fit of all rows.

    It is the exact fit where no step can be made: on a tied response, whose quantile moves by jumps, and where the
    rows drawn are too few to lower the loss, as at an extreme quantile.
    """
    solver, sample, own = estimator.solver, estimator.sample, estimator.fit("weighted").estimate
    assert isinstance(solver.model, Quantile)
    # Ties that average out at the subsample's precision may not at a step's, so any ties count.
    can_step = len(start.basis) == len(sample.basis) and not Ties.find(sample, own.coef.reshape(solver.model.k, -1))
    if can_step and (stepped := _stepped(solver.model, estimator, dataset, estimator.coef_near(start), own.cov, steps)):
        return stepped
    exact = fit_all_rows(dataset, solver, "HC0", "").estimate
    return exact, _LEAST_ERROR**2 * exact.cov


def _stepped(
    model: Quantile, estimator: Estimator, dataset: Dataset, coef: np.ndarray, cov: np.ndarray, steps: int
) -> tuple[Estimate, np.ndarray] | None:
    """From `coef`. `cov` is that of the subsample's own fit."""
    sample, weights, unclustered = estimator.sample, estimator.pool.weights, dataset.without_clusters()
    visited: list[tuple[float, np.ndarray]] = []  # each step's start, after its loss
    nearness = _Nearness.of(sample, cov, weights.sum())
    for _ in range(steps):
        residuals = sample.observed.y - sample.eta(coef)
        scores = nearness(sample.block, residuals, sample.weights / weights)
        slack = tie_tolerance(spread_of(residuals[0], sample.observed.y), sample.observed.y)
        point = _Point(model, sample.basis, coef, slack)
        scale = solve_scale(scores, _ROWS_PER_SAMPLED * model.k * len(sample), weights)
        # The sampled rows below the fit give a seed that differs for each subsample and start, but not by rounding.
        seed = int(estimator.pool.rows.positions() @ (residuals < -slack).sum(axis=0))
        work = partial(_read, point, nearness, scale, RowUniforms((seed, len(visited))))
        found = _Pass(*unclustered.fold(work, add, "Fitting all rows"))
        visited.append((found.loss, coef))
        if (taken := _Step.taken(unclustered, point, found)) is None:
            return None
        step = taken
        coef, nearness = step.end, replace(nearness, narrowing=nearness.narrowing * _NARROWING)
    rows = AllRows(dataset, sample.basis, model)
    estimate, bread, inner, loss = sandwich_of_all_rows(model, rows, sample, weights, coef, None, round(weights.sum()))
    if loss > visited[0][0] + 1e-13 * abs(loss):
        return None
    if isinstance(inner, ClusterMeat):
        influence = replace(estimator.solver.influence(sample, coef, weights), bread=bread)
        estimate = clustered(estimate, influence, weights, weights.sum(), inner)
    best = min([(loss, coef), *visited], key=lambda point: point[0])[1]
    remaining = step.error_cov(bread) + np.outer(best - coef, best - coef) + _LEAST_ERROR**2 * estimate.cov
    estimate = replace(estimate, coef=best, cov=estimate.cov + remaining)
    return with_working_cov(estimate, sample, weighted=True), remaining


def _read(point: _Point, nearness: _Nearness, scale: float, uniforms: RowUniforms, frame: Frame) -> tuple:
    observed, chances, loss, gradient = point.model.observe(frame), np.empty(len(frame)), 0.0, 0 * point.coef
    for block in point.basis.blocks(frame):
        response = observed.at(block.rows)
        eta = predictors(block, point.coef, response.offset)
        loss += point.model.loss(eta, response)
        gradient += point.gradient(block, response, eta)
        chances[block.rows] = np.minimum(scale * nearness(block, response.y - eta, response.weights), 1)
    drawn = uniforms.lazily(frame).under(chances)
    return loss, gradient, [frame.take(drawn)], [chances[drawn]]


@dataclass(frozen=True)
class _Step:
    near: Sample
    chances: np.ndarray
    start: _Point
    end: np.ndarray

    @classmethod
    def taken(cls, dataset: Dataset, start: _Point, found: _Pass) -> "_Step | None":
        chances = np.concatenate(found.chances)
        near = Sample.of(start.model, start.basis, dataset.frame(Chunk.concatenate(found.chunks)), 1 / chances)
        tilt = found.gradient - start.gradient(near.block, near.observed, near.eta(start.coef))
        taus = start.model.taus
        problems = zip(taus, np.split(start.coef, len(taus)), np.split(tilt, len(taus)))
        ends = [end for own in problems if (end := minimise(near, *own)) is not None]
        return cls(near, chances, start, np.concatenate(ends)) if len(ends) == len(taus) else None

    def error_cov(self, bread: np.ndarray) -> np.ndarray:
        """From the sampling variance of the gradient's change, and from the few rows that the error itself crosses."""
        near, y = self.near, self.near.observed.y
        before, after = near.eta(self.start.coef), near.eta(self.end)
        # The score of a row that the fit passes through may have changed by any share of its range.
        on_fit = np.array([is_corner(residual, y, len(near.basis)) for residual in y - after])
        changes = np.where(on_fit, 3**-0.5, self.start.scores(after, y) - self.start.scores(before, y))
        cov = bread @ meat(near.block, changes * near.weights, factor=1 - self.chances) @ bread
        errors = np.sqrt([form(near.block) for form in _fitted_variances(near.basis, cov)])
        # A row within two standard errors has a mean chance of 1 in 5 to be crossed.
        within = (np.abs(y - after) < 2 * errors) & ~on_fit
        return cov + bread @ meat(near.block, within * near.weights, factor=self.chances / 5) @ bread


def _fitted_variances(basis: Basis, cov: np.ndarray) -> list[Quadratic]:
    p = len(basis)
    return [basis.quadratic(cov[at : at + p, at : at + p]) for at in range(0, len(cov), p)]
