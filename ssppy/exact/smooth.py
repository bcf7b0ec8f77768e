"""The maximum of a smooth likelihood on all rows, in few passes.

The start sample's fit comes first. A step with its Hessian and the gradient of all rows then cuts the error by about
sqrt(p / n) for n sampled rows. Newton's method finishes, and its last pass also sums what the covariance needs.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ssppy.exact.start_sample import StartSample
from ssppy.inference.estimate import Estimate, covariance
from ssppy.inference.sandwich import meat, meat_of_rows, with_sandwich
from ssppy.inference.solver import Solver
from ssppy.inference.theta import fit_theta, fit_theta_on
from ssppy.likelihoods.glm import NegativeBinomial
from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.basis import Basis, stacked
from ssppy.matrix.block import Block
from ssppy.solvers.damped import solve
from ssppy.solvers.maximum import Search, null_start, shortened
from ssppy.solvers.newton import Derivatives, minimise
from ssppy.solvers.objective import evaluate
from ssppy.solvers.rows import Rows, predictors, stacked_gram


class RowSums(NamedTuple):
    """Sums over all rows at the fit. The matrices are in the columns of Z, with one set for each predictor."""

    n: int  # rows with some weight
    pearson: float
    information: np.ndarray  # expected
    meat: np.ndarray
    hessian: np.ndarray  # observed


class SmoothFit(NamedTuple):
    estimate: Estimate
    sums: RowSums
    scale: float  # the dispersion
    loss: float


def _row_sums(
    model: Model, with_meat: bool, block: Block, response: Response, eta: np.ndarray, scores: np.ndarray
) -> tuple:
    expected = model.curvature(eta) if model.has_dispersion or not model.canonical else np.empty(0)
    return (
        len(block) if response.weights is None else np.count_nonzero(response.weights),
        np.nansum(response.weighted(scores[0] ** 2 / expected[0, 0])) if model.has_dispersion else 0.0,
        0.0 if model.canonical else stacked_gram(block, response.weighted(expected)),
        meat(block, response.weighted(scores)) if with_meat else 0.0,
    )


class Passes:
    """The loss of `rows` as an objective. A pass sums in the columns of Z, and its sums are mixed once."""

    def __init__(self, model: Model, rows: Rows, with_meat: bool = False) -> None:
        basis = rows.basis
        self._model, self._mix, self._extra = model, stacked(basis.mix, model.k), partial(_row_sums, model, with_meat)
        self._rows = rows.in_basis(Basis.of_z(basis.design, basis.shift, basis.rotation))

    def mixed(self, matrix: np.ndarray) -> np.ndarray:
        return self._mix.T @ (self._mix.T @ matrix).T

    def __call__(self, coef: np.ndarray) -> Derivatives:
        at = evaluate(self._model, self._rows, self._mix @ coef, extra=self._extra)
        sums = RowSums(*at.extra, hessian=at.hessian)
        sums = sums._replace(information=at.hessian) if self._model.canonical else sums
        with np.errstate(all="ignore"):
            return Derivatives(at.loss, self._mix.T @ at.gradient, self.mixed(at.hessian), at.unit, sums)

    @np.errstate(all="ignore")
    def with_hessian_of(self, known: Derivatives, coef: np.ndarray) -> Derivatives:
        """A cheaper pass, for the loss and the gradient alone."""
        at = evaluate(self._model, self._rows, self._mix @ coef, order=1)
        return known._replace(loss=at.loss, gradient=self._mix.T @ at.gradient)


def _precision(n: int) -> float:
    """A step of t standard errors leaves an error near t² / sqrt(N), and changes a variance by about t / sqrt(N)."""
    return float(np.clip(n / 1e11, 1e-8, 1e-4))


def with_theta(start: StartSample) -> tuple[StartSample, np.ndarray | None]:
    """Estimate theta if the model asks for that, and give the coefficients that go with it."""
    model, sample, n = start.model, start.sample, start.counts.n
    if not (isinstance(model, NegativeBinomial) and model.estimates_theta and start.totals.histogram):
        return start, None
    found = fit_theta_on(model, sample)
    if start.rows is not sample:
        found = fit_theta(found, start.rows, sample, start.totals.histogram, max(n * _precision(n) ** 2, 1e-7))
    return replace(start, model=found.model), found.coef


def fit_smooth(start: StartSample, cov_type: str, near: np.ndarray | None = None) -> SmoothFit:
    """`near` are coefficients that need no approach."""
    model, sample, rows, n = start.model, start.sample, start.rows, start.counts.n
    meat_in_pass = cov_type in ("HC0", "HC1")
    passes = Passes(model, rows, meat_in_pass)
    precision = _precision(n)
    if rows is sample:
        found = Search(model, sample, sample).maximum(null_start(model, sample))
    else:
        tolerance = max(n * precision**2, 1e-9)
        near = _approach(start, passes, tolerance) if near is None else near
        found = Search(model, rows, sample, passes).maximum(near, tolerance)
    # The last pass came before the last step. Its sums serve if that step moved no predictor by much.
    unit = 1.0 if np.isfinite(model.longest_move) else np.abs(sample.eta(found.coef)).mean()
    is_current = rows is not sample and np.abs(predictors(sample.block, found.step)).max() <= 10 * precision * unit
    at = found.at if is_current else passes(found.coef)
    sums: RowSums = at.extra
    df = sums.n - len(found.coef)
    scale = 1.0 if not model.has_dispersion else sums.pearson / df if df > 0 else np.nan
    cov = covariance(at.hessian if model.canonical else passes.mixed(sums.information), found.flat)
    estimate = Estimate(sample.basis, found.coef, cov * scale, found.flat, found.on_edge)
    if cov_type == "cluster" or (cov_type != "nonrobust" and df > 0):
        # Clusters get a pass of their own: the last step, however short, moves the sum of a large cluster.
        inner = passes.mixed(sums.meat) if meat_in_pass else meat_of_rows(model, rows, found.coef, cov, cov_type)
        is_expected = model.canonical or found.on_edge or cov_type == "cluster"  # as R's vcovCL and fixest have it
        bread = cov if is_expected else covariance(at.hessian, found.flat)
        estimate = with_sandwich(estimate, bread, inner, cov_type, sums.n)
    return SmoothFit(estimate, sums, scale, at.loss - (at.gradient @ found.step / 2 if is_current else 0))


@np.errstate(all="ignore")
def _approach(start: StartSample, passes: Passes, tolerance: float) -> np.ndarray:
    """Coefficients from which one Newton step on all rows should be enough."""
    model, sample = start.model, start.sample
    coef = Solver(model).pilot(sample)
    if not start.spans:
        return coef
    own, gain = evaluate(model, sample, coef), 4 * len(coef) / len(sample)
    objective = partial(passes.with_hessian_of, own._replace(unit=own.unit / start.weights.mean()))
    # Where far rows that the sample lacks decide the fit, its Hessian misleads, and Newton's method takes over.
    at = objective(coef)
    if not (np.isfinite(at.loss) and at.gradient @ solve(at.hessian, at.gradient) < at.unit * start.counts.n):
        return null_start(model, sample)
    shorten = partial(shortened, model, sample)
    return minimise(objective, coef, at, shorten=shorten, tolerance=tolerance / gain, max_steps=5, max_cuts=1).coef
