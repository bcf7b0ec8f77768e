"""Exact weighted quantile regression of rows in memory, by an interior-point method.

Each function minimises the check loss less `tilt` @ coef. None means that this has no minimum.
"""

import numpy as np

from ssppy.errors import FitError
from ssppy.likelihoods.model import Response
from ssppy.matrix.block import Block
from ssppy.solvers.damped import DampedInverse, inverse
from ssppy.solvers.rows import Sample, predictors

EXACT = 1e-13  # the duality gap per unit of weight, in units of the residuals' spread
_CLIP = 1e3  # in the same units
_TIE_BREAK = 2e-5  # in rows per coefficient


def residuals(block: Block, response: Response, coef: np.ndarray) -> np.ndarray:
    return response.y - predictors(block, coef, response.offset)[0]


def rounding_error(y: np.ndarray) -> np.ndarray:
    """For each row, the size below which its residual counts as 0."""
    size = np.abs(y)
    return 2e-14 * (size + _order_statistic(size[size > 0], 0.25, 1.0))


def tie_tolerance(spread: float, y: np.ndarray) -> float:
    """The distance within which two residuals of this `spread` are the same but for the solver's rounding."""
    return float(1e-7 * spread + 10 * np.median(rounding_error(y)))


def is_corner(residual: np.ndarray, y: np.ndarray, n_coefficients: int) -> np.ndarray:
    """The rows that a fit passes through, about one per coefficient. Where ties make them many, none counts."""
    on_fit = np.abs(residual) <= 1e-4 * spread_of(residual, y) + rounding_error(y)
    return on_fit & (np.count_nonzero(on_fit) <= 2 * n_coefficients + 0.01 * len(y))


def spread_of(residual: np.ndarray, y: np.ndarray) -> float:
    """A scale that neither outliers nor ties move: a normal's standard deviation, from the residuals that are not 0."""
    size, least = np.abs(residual), rounding_error(y)
    return _order_statistic(size[size > least], 0.25, least.min()) / 0.3186


def _order_statistic(sizes: np.ndarray, share: float, default: float) -> float:
    rank = int(share * len(sizes))
    return float(np.partition(sizes, rank)[rank] if len(sizes) else default)


def minimise(
    sample: Sample,
    tau: float,
    start: np.ndarray,
    tilt: np.ndarray | float = 0.0,
    tolerance: float = EXACT,
    spread: float | None = None,
) -> np.ndarray | None:
    """Solve for a correction to `start`, with the residuals clipped.

    The minimum depends only on the sign of a residual that is not 0. So clipping changes nothing unless the fit comes
    near a clipped row, and then that row's limit is raised. `spread` is the residuals' scale at the minimum, if known.
    """
    coef, y = start, sample.observed.y
    residual = residuals(sample.block, sample.observed, coef)
    is_known, limits = spread is not None, np.full(len(y), _CLIP)
    # Rows that a rough start leaves nearly tied would make `spread_of` far too small.
    spread = spread or max(spread_of(residual, y), _order_statistic(np.abs(residual), 0.9, 0.0) / 10)
    # Where many fits share the minimum, as in a level with an even number of rows, this picks the lowest.
    taus: np.ndarray | float = tau
    if tolerance <= EXACT:
        leverage = sample.weights * sample.basis.quadratic(inverse(sample.gram))(sample.block)
        taus = tau * (1 - _TIE_BREAK * np.minimum(leverage, 1))
    for _ in range(100):
        clipped = np.clip(residual / spread, -limits, limits)
        step = _interior_point(sample.block, sample.weights, clipped, taus, tilt, tolerance)
        if step is None:
            return None
        reached = (np.abs(clipped) == limits) & (np.sign(clipped) * sample.block.times(step) > limits / 2)
        coef = coef + spread * step
        residual = residuals(sample.block, sample.observed, coef)
        left = spread if is_known else max(spread_of(residual, y), _order_statistic(np.abs(residual), 0.55, 0.0))
        if reached.any():
            limits[reached] *= _CLIP
        elif left < spread * max(tolerance * 30, 1e-3):  # solve again, to the digits of the smaller residuals
            spread = left
        else:
            break
    return coef


def _interior_point(
    block: Block,
    weights: np.ndarray,
    y: np.ndarray,
    tau: np.ndarray | float,
    tilt: np.ndarray | float,
    tolerance: float,
) -> np.ndarray | None:
    """Mehrotra's predictor and corrector, from coefficients of 0 (Portnoy and Koenker 1997).

    `parts` holds each residual's negative and positive part, and `dual` their multipliers, which sum to its weight.
    """
    unit = weights.mean()
    weights, coef = np.maximum(weights / unit, 1e-30), np.zeros(block.width)
    dual = np.array([(1 - tau) * weights, tau * weights])
    parts = np.maximum([-y, y], 0) + max(weights @ np.abs(y) / len(y) / 2, 0.1)
    infeasible = -tilt / unit + coef  # each step removes the share of it that the step's length gives
    shortfall, first_gap = float(np.any(tilt)), np.vdot(dual, parts)
    length = dual_length = 1.0
    for steps in range(500):
        # Many tied rows can hold the path against its boundary. Then a plain, shorter step moves it back to the centre.
        is_stalled = steps > 15 and min(length, dual_length) < 0.1
        reach, gap = 0.9 if is_stalled else 0.9995, np.vdot(dual, parts)
        if gap <= tolerance * len(y) and shortfall <= max(tolerance, 1e-10):
            break
        if not gap < 1e9 * first_gap:
            return None
        ratios = parts / dual
        slack = 1 / (ratios[0] + ratios[1])
        normal, aim = DampedInverse(block.gram(slack)), -parts
        for correcting in (False, True):
            push = aim[1] - aim[0]
            step = normal.solve(-shortfall * infeasible - block.transposed_times(slack * push))
            change = slack * (push + block.times(step))
            dual_step = np.array([-change, change])
            parts_step = aim - ratios * dual_step
            dual_length, length = (
                reach / max(-(d / v).min(), reach) for d, v in ((dual_step, dual), (parts_step, parts))
            )
            if is_stalled:
                aim = gap / (2 * dual.size) / dual - parts
            elif not correcting:
                centring = (np.vdot(dual + dual_length * dual_step, parts + length * parts_step) / gap) ** 3
                aim = (centring * gap / dual.size - dual_step * parts_step) / dual - parts
        coef += length * step
        parts += length * parts_step
        dual += dual_length * dual_step
        shortfall *= 1 - dual_length
    else:
        return None
    if tolerance > EXACT:
        return coef
    # Pass exactly through the rows whose residual has vanished (Ye 1992).
    residual = y - block.times(coef)
    on_fit = (parts[0] + parts[1] < 1e-9).astype(float)
    return coef + DampedInverse(block.gram(on_fit), 1e-10).solve(block.transposed_times(on_fit * residual))


def solved(coef: np.ndarray | None) -> np.ndarray:
    if coef is None:
        raise FitError("The linear programme of the quantile regression could not be solved on these rows.")
    return coef
