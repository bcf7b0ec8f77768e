"""Exact weighted quantile regression.

An interior-point method gets close cheaply. Rows whose residual's sign is then settled are set aside as one
linear term (Portnoy and Koenker 1997), and HiGHS solves the small programme that is left.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import optimize

from ssppy.errors import FitError
from ssppy.likelihoods.model import Response
from ssppy.matrix.block import Block, Quadratic
from ssppy.solvers.damped import solve
from ssppy.solvers.rows import Rows, Sample, predictors

# Each minimises the sample's check loss less tilt @ coef, from a start; None means that it has no minimum.
Method = Callable[[Sample, float, np.ndarray, np.ndarray], np.ndarray | None]


def residuals(block: Block, observed: Response, coef: np.ndarray) -> np.ndarray:
    return observed.y - predictors(block, coef, observed.offset)[0]


def interior_point(
    sample: Sample, tau: float, start: np.ndarray, tilt: np.ndarray | float = 0.0, tolerance: float = 1e-8
) -> np.ndarray | None:
    """Mehrotra's predictor and corrector. `dual` holds each row's share of its weight, and what is left."""
    block, weights, coef = sample.block, sample.weights, start
    residual = residuals(block, sample.observed, coef)
    spread = np.average(np.abs(residual), weights=weights)
    if spread <= 1e-14 * np.abs(sample.observed.y).max() and not np.any(tilt):
        return coef
    dual = np.array([(1 - tau) * weights, tau * weights])
    parts = np.maximum([-residual, residual], 0) + (spread / 2 or 1.0)  # its negative and its positive part
    target, signs = block.transposed_times(dual[0]) - tilt, np.array([[1.0], [-1.0]])
    first_gap, shortfall = np.vdot(dual, parts), 1.0
    for _ in range(80):
        gap = np.vdot(dual, parts)
        if gap <= tolerance * first_gap and (shortfall <= tolerance or not np.any(tilt)):
            return coef
        if not gap < 1e12 * first_gap:
            return None
        slack = 1 / (parts / dual).sum(axis=0)
        gram, infeasible = block.gram(slack), target - block.transposed_times(dual[0])
        aim = -parts
        for correcting in (False, True):
            push = aim[1] - aim[0]
            step = solve(gram, -infeasible - block.transposed_times(slack * push))
            dual_step = signs * (-slack * (push + block.times(step)))
            parts_step = aim - parts * dual_step / dual
            dual_reach, reach = (
                0.9995 / max(-(d / v).min(), 0.9995) for d, v in ((dual_step, dual), (parts_step, parts))
            )
            if not correcting:
                centring = (np.vdot(dual + dual_reach * dual_step, parts + reach * parts_step) / gap) ** 3
                aim = (centring * gap / dual.size - dual_step * parts_step) / dual - parts
        coef, parts, dual = coef + reach * step, parts + reach * parts_step, dual + dual_reach * dual_step
        shortfall *= 1 - dual_reach
    return coef if shortfall <= 1e-4 or not np.any(tilt) else None


def _simplex(sample: Sample, tau: float, start: np.ndarray, tilt: np.ndarray) -> np.ndarray | None:
    """The dual programme, for the correction to `start` and scaled to suit HiGHS's absolute tolerances."""
    residual, unit = residuals(sample.block, sample.observed, start), sample.weights.mean()
    scale = np.abs(residual).max() or 1.0
    solved = optimize.linprog(
        -residual / scale,
        A_eq=sample.block.matrix().T,
        b_eq=-tilt / unit,
        bounds=np.outer(sample.weights / unit, [tau - 1, tau]),
        method="highs-ds",
        options={"presolve": False, "dual_feasibility_tolerance": 1e-10},
    )
    return start - scale * solved.eqlin.marginals if solved.success else None


def exact(sample: Sample, tau: float, start: np.ndarray, tilt: np.ndarray | float = 0.0) -> np.ndarray | None:
    near = interior_point(sample, tau, start, tilt)
    if near is None:
        return None
    return settle(sample, sample, tau, near, (3 * len(start) + 10) / len(sample), _simplex, tilt)


def settle(
    rows: Rows,
    guide: Sample,
    tau: float,
    start: np.ndarray,
    share: float,
    method: Method,
    tilt: np.ndarray | float = 0.0,
) -> np.ndarray | None:
    """Solve on about `share` of the rows, those nearest the fit, and on more until no other changes side."""
    if not np.any(tilt) and not guide.fold(partial(_misses, start)) and not rows.fold(partial(_misses, start)):
        return start
    reach = guide.basis.quadratic(solve(guide.gram, np.eye(len(start))))
    while True:
        distances = _distances(reach, guide.block, residuals(guide.block, guide.observed, start))
        # The guide's own fit passes through some of its rows, which says nothing about the others.
        width = (
            np.inf
            if share >= 1
            else np.quantile(distances, min(1, share + (rows is not guide) * len(start) / len(guide)))
        )
        pieces, others = rows.fold(partial(_split, tau, start, reach, width))
        near = Sample.concatenate(guide.basis, pieces)
        coef = method(near, tau, start, tilt + others) if len(near) else None
        if share >= 1:
            return coef
        if coef is not None:
            crossed, loss, loss_before = rows.fold(partial(_crossings, tau, start, coef, reach, width))
            if crossed <= 1e-14 * loss:
                return coef
            if loss - np.sum(tilt * coef) < loss_before - np.sum(tilt * start):
                start = coef
        share *= 2


def _misses(coef: np.ndarray, block: Block, seen: Response) -> int:
    """Rows that the fit does not pass through. With none it is optimal, though no sign is settled."""
    size = np.abs(seen.y).max(initial=0)
    return int(np.count_nonzero(np.abs(residuals(block, seen, coef)) > 1e-11 * size))


def _distances(reach: Quadratic, block: Block, residual: np.ndarray) -> np.ndarray:
    return np.abs(residual) / np.sqrt(reach(block) + 1e-300)


def _split(tau: float, coef: np.ndarray, reach: Quadratic, width: float, block: Block, seen: Response) -> tuple:
    residual = residuals(block, seen, coef)
    near = np.flatnonzero(_distances(reach, block, residual) <= width)
    slopes = seen.weighted(tau - (residual < 0))
    slopes[near] = 0
    return [(block.take(near), seen.at(near))], block.transposed_times(slopes)


def _crossings(
    tau: float,
    start: np.ndarray,
    coef: np.ndarray,
    reach: Quadratic,
    width: float,
    block: Block,
    seen: Response,
) -> tuple[float, ...]:
    before, after = residuals(block, seen, start), residuals(block, seen, coef)
    crossed = ((before < 0) != (after < 0)) & (_distances(reach, block, before) > width)
    parts = np.abs(after) * crossed, after * (tau - (after < 0)), before * (tau - (before < 0))
    return tuple(seen.weighted(part).sum() for part in parts)


def solved(coef: np.ndarray | None) -> np.ndarray:
    if coef is None:
        raise FitError("The linear programme of the quantile regression could not be solved on these rows.")
    return coef
