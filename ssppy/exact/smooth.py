"""The maximum of a smooth likelihood on all rows, in few passes.

The start sample's fit comes first. A step with its Hessian and the gradient of all rows then cuts the error by about
sqrt(p / n) for n sampled rows. Newton's method finishes, usually in one pass, which also sums what the covariance
needs. The sample says how those sums change over the last step, so that they need no pass at the final point.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ssppy.errors import FitError
from ssppy.exact.last_step import last_step
from ssppy.exact.passes import LEAST_UNEXPLAINED, Passes, RowSums, least_unexplained
from ssppy.exact.pooled_meat import POOLED, pooled_meat
from ssppy.exact.start_sample import StartSample
from ssppy.inference.estimate import Estimate, covariance
from ssppy.inference.leverage import may_have_high_leverage
from ssppy.inference.sandwich import meat_of_rows, with_sandwich
from ssppy.inference.solver import Solver
from ssppy.inference.theta import fit_theta, fit_theta_on
from ssppy.likelihoods.glm import NegativeBinomial
from ssppy.likelihoods.model import Model
from ssppy.sampling.deferred_missing_check import MissingCheck
from ssppy.solvers.damped import DampedInverse, solve
from ssppy.solvers.maximum import Maximum, Search, null_start, shortened
from ssppy.solvers.newton import Derivatives, Objective, Solution, minimise
from ssppy.solvers.rows import PairForms, Sample, predictors

_ENOUGH_ROWS = 500  # of each class and level in the sample, for its Hessian to stand for theirs
_MARGIN = 4.0  # standard deviations of the last step's error that must be within the precision
_WORTH_A_ROUGH_FIT = 2e7  # rows times squared coefficients; below it a Newton step costs mostly overhead


class SmoothFit(NamedTuple):
    estimate: Estimate
    sums: RowSums
    scale: float  # the dispersion
    loss: float
    n_pooled: int  # rows whose variance in the sandwich is pooled


def _precision(n: int) -> float:
    """The relative error allowed in a standard error. Data that is quick to read again gets more digits."""
    return float(np.clip((n / 1e8) ** 2, 1e-8, 1e-4))


def with_theta(start: StartSample, check: MissingCheck) -> tuple[StartSample, np.ndarray | None]:
    """Estimate theta if the model asks for that, and give the coefficients that go with it."""
    model, sample, n = start.model, start.sample, start.counts.n
    if not (isinstance(model, NegativeBinomial) and model.estimates_theta and start.totals.histogram):
        return start, None
    check.on_all_rows()
    found = fit_theta_on(model, sample)
    if start.rows is not sample:
        found = fit_theta(found, start.rows, sample, start.totals.histogram, max(n * _precision(n) ** 2, 1e-7))
    return replace(start, model=found.model), found.coef


def fit_smooth(start: StartSample, cov_type: str, near: np.ndarray | None, check: MissingCheck) -> SmoothFit:
    """`near`, if given, are coefficients close enough for Newton's method to start from."""
    model, sample, rows = start.model, start.sample, start.rows
    meat_in_pass = cov_type in ("HC0", "HC1", POOLED)
    if rows is sample:
        passes = Passes(model, rows, meat_in_pass)
        found = Search(model, sample, sample).maximum(_rough_fit(start) if near is None else near)
        coef, loss, sums = found.coef, (at := passes(found.coef)).loss, at.extra
    else:
        is_single = _is_single_enough(start, sample.compact_gram)
        own = Solver(model).penalised_fit(sample.in_single_precision() if is_single else sample, _rough_fit(start))
        passes = Passes(model, rows, meat_in_pass, is_single and _is_single_enough(start, own.at.hessian))
        found, coef, sums = _fit_by_passes(start, own, passes, near, check)
        loss = found.at.loss - found.at.gradient @ found.step / 2
    df = sums.n - len(coef)
    scale = 1.0 if not model.has_dispersion else sums.pearson / df if df > 0 else np.nan
    cov = covariance(passes.mixed(sums.information), found.flat)
    estimate = Estimate(sample.basis, coef, cov if scale == 1 else cov * scale, found.flat, found.on_edge)
    n_pooled = 0
    if cov_type == "cluster" or (cov_type != "nonrobust" and df > 0):
        # Clusters get a pass of their own: the last step, however short, moves the sum of a large cluster.
        inner = passes.mixed(sums.meat) if meat_in_pass else meat_of_rows(model, rows, coef, cov, cov_type)
        if cov_type == POOLED:
            forms = PairForms(sample.basis, cov)
            if may_have_high_leverage(forms, sums.extent.largest, sums.extent.curvature):
                inner, n_pooled = pooled_meat(model, rows, coef, forms)
        is_expected = model.canonical or found.on_edge or cov_type == "cluster"  # as R's vcovCL and fixest have it
        bread = cov if is_expected else covariance(passes.mixed(sums.hessian), found.flat)
        estimate = with_sandwich(estimate, bread, inner, cov_type, sums.n)
    return SmoothFit(estimate, sums, scale, loss, n_pooled)


def _rough_fit(start: StartSample) -> np.ndarray:
    """A start for the sample's own fit: that of an eighth of it, where that has enough rows of every kind."""
    sample, rows = start.sample, np.arange(0, len(start.sample), 8)
    p = len(sample.basis) * start.model.k
    if start.least_rows < _ENOUGH_ROWS or len(rows) < 20 * p or len(sample) * p**2 < _WORTH_A_ROUGH_FIT:
        return null_start(start.model, sample)
    return Solver(start.model).pilot(Sample(sample.basis, sample.block.take(rows), sample.observed.at(rows)))


def _is_single_enough(start: StartSample, hessian: np.ndarray) -> bool:
    """Whether cross products in single precision leave a standard error five digits, and are clear of underflow."""
    block, n = start.sample.block, start.counts.n
    if block.cells or not start.spans or _precision(n) < 1e-4 or np.isfinite(start.model.bounds).any():
        return False
    has_large_values = block.largest().min() > 1e-6 and np.diag(hessian).min() > 1e-8 * n
    return bool(has_large_values and least_unexplained(hessian) > 2 * LEAST_UNEXPLAINED)


@np.errstate(all="ignore")
def _fit_by_passes(
    start: StartSample, own: Solution, passes: Passes, near: np.ndarray | None, check: MissingCheck
) -> tuple[Maximum, np.ndarray, RowSums]:
    """The maximum as of the last pass, then the coefficients and sums as corrected by `last_step`."""
    model, sample, precision = start.model, start.sample, _precision(start.counts.n)
    with_meat = passes.with_meat
    unit = 1.0 if np.isfinite(model.longest_move) else np.abs(sample.eta(own.coef)).mean()
    # The sample tracks the effect of a move in the predictors to about 1 / sqrt(its rows).
    prior = (sample.weights / start.weights) ** (2 if with_meat else 1)
    allowed = precision * unit * min(4 * np.sqrt(start.least_rows * prior.mean() ** 2 / np.mean(prior**2)), 500)
    at = own.at._replace(unit=own.at.unit / start.weights.mean())
    tolerance = max(at.hessian[0, 0] * (allowed / 4) ** 2 / at.unit, 1e-9)
    flat = np.empty((len(own.coef), 0))
    if near is None:
        near, flat = _with_separation(start, own)
        if start.spans and start.least_rows >= _ENOUGH_ROWS and not flat.size:
            near = _approach(start, _checked(check, partial(passes.with_hessian_of, at)), near, tolerance)
    search = Search(model, start.rows, sample, _checked(check, passes))
    quick = sample.in_single_precision() if passes.single else sample
    for _ in range(20):
        found = search.maximum(near, tolerance, flat)
        (coef, at_all, step, flat), near = found[:4], found.coef
        # A step within the tolerance gets no line search and can overshoot, so each round tightens the tolerance.
        tolerance = max(min(tolerance, at_all.gradient @ step / at_all.unit / 10), 1e-9)
        summed = [at_all.hessian, passes.mixed(at_all.extra.meat)] if with_meat else [at_all.hessian]
        if passes.single and not min(map(least_unexplained, summed)) > LEAST_UNEXPLAINED:
            passes.single = False  # rows that the sample lacks have made the columns nearly collinear
            continue
        if at_all.gradient @ step < 1e-16 * at_all.unit:  # rounding, which a far enough row would magnify
            return found, coef, at_all.extra
        if _unseen_move(model, sample, found) > precision * unit * (0.7 if with_meat or model.has_dispersion else 2):
            continue
        # Far rows that the sample lacks make its Hessian, and so its estimates of change, unlike those of all rows.
        if not found.on_edge and (start.least_rows < _ENOUGH_ROWS or _is_alike(at_all.hessian, at.hessian)):
            last = last_step(model, quick, start.weights, at_all.extra, coef - step, coef)
            if _MARGIN * max(last.se_error, last.coef_error / 10) <= precision:
                return found, coef + solve(at_all.hessian, last.gradient - flat @ (flat.T @ last.gradient)), last.sums
        if np.abs(predictors(sample.block, step)).max() <= precision * unit / 3:
            return found, coef, at_all.extra
    raise FitError(f"The fit did not converge ({model.describe()}): some far rows' means were still moving.")


def _is_alike(hessian: np.ndarray, sampled: np.ndarray) -> bool:
    """Whether the two matrices' diagonals and Cholesky pivots agree to within 30%."""
    own, others = (np.append(each.diagonal(), DampedInverse(each).pivots()) for each in (hessian, sampled))
    return bool(np.all(np.abs(own / others - 1) < 0.3))


def _unseen_move(model: Model, sample: Sample, found: Maximum) -> float:
    """The last step's move of rows far beyond the sample's, times their share of a column's information."""
    extent, on_z = found.at.extra.extent, sample.basis.mix @ found.step.reshape(model.k, -1).T
    is_far, reach = extent.largest > 1.8 * sample.block.largest(), extent.largest
    if is_far.any() and model.k == 1:
        curvature = sample.observed.weighted(model.observed_curvature(sample.eta(found.coef), sample.observed))[0, 0]
        sampled = sample.block.moments(curvature, curvature).cubes
        reach = np.fmin(reach, np.abs((extent.cubes - sampled) / found.at.extra.hessian.diagonal()))
    return np.abs(on_z.T * reach).max(where=is_far, initial=0)


def _checked(check: MissingCheck, objective: Objective) -> Objective:
    """A missing value makes the gradient NaN, and only then is it looked for."""

    def checked(coef: np.ndarray) -> Derivatives:
        if not np.isfinite((at := objective(coef)).gradient).all():
            check.on_all_rows()
        return at

    return checked


def _approach(start: StartSample, objective: Objective, coef: np.ndarray, tolerance: float) -> np.ndarray:
    """Steps with the sample's Hessian, to where one Newton step on all rows should be enough."""
    model, sample, at = start.model, start.sample, objective(coef)
    # Where far rows that the sample lacks decide the fit, its Hessian misleads, and Newton's method takes over.
    if not (np.isfinite(at.loss) and at.gradient @ solve(at.hessian, at.gradient) < at.unit * start.counts.n):
        return null_start(model, sample)
    shorten, gain = partial(shortened, model, sample), 2 * len(coef) / start.least_rows
    return minimise(objective, coef, at, shorten=shorten, tolerance=tolerance / gain, max_steps=5, max_cuts=1).coef


def _with_separation(start: StartSample, own: Solution) -> tuple[np.ndarray, np.ndarray]:
    """A start for all rows, and the sample's directions of recession, which all rows often share.

    They are looked for only if some column of the penalised fit `own` has little of the information of its rows.
    """
    sample, nothing = start.sample, np.empty((len(own.coef), 0))
    if not (start.spans and start.model.can_separate):
        return own.coef, nothing
    of_rows = np.tile(DampedInverse(sample.compact_gram).pivots(), start.model.k)
    shares = DampedInverse(own.at.hessian).pivots() / of_rows
    if shares.min() < 0.05 * shares.max():
        with suppress(FitError):
            if (found := Search(start.model, sample, sample).maximum(own.coef, 1e-8)).flat.size:
                return found.coef, found.flat
    return own.coef, nothing
