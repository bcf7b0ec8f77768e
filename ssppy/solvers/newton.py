"""Newton's method with a line search, and optional linear constraints."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from ssppy.solvers.damped import DampedInverse

_ROUNDING = 1e-12  # of a loss


class Derivatives(NamedTuple):
    """An objective at one point. `gradient` is that of minus the loss, so a Newton step is hessian⁻¹ gradient."""

    loss: float  # infinite where the point is not valid
    gradient: np.ndarray
    hessian: np.ndarray
    unit: float = 1.0  # the dispersion: gradient @ step over it is the step's squared length in standard errors
    extra: Any = None  # whatever else the objective summed there


Objective = Callable[[np.ndarray], Derivatives]


class Constraints(Protocol):
    """Linear inequalities, too many to list, of which those met so far are known."""

    def step(self, coef: np.ndarray, at: Derivatives) -> np.ndarray:
        """The Newton step under the known constraints."""

    def allow(self, coef: np.ndarray) -> bool:
        """Whether `coef` meets the known constraints, which may be those of rows that the objective lacks."""

    def add_violated(self, coef: np.ndarray) -> bool:
        """Look for constraints that `coef` breaks, and say whether any was new."""


class Solution(NamedTuple):
    coef: np.ndarray
    at: Derivatives  # taken before the last `step`, which is negligible if `converged`
    step: np.ndarray
    converged: bool
    settled: bool  # whether the Hessian has stopped shrinking, as it does not where coefficients run off


@np.errstate(all="ignore")
def minimise(
    objective: Objective,
    start: np.ndarray,
    at: Derivatives,
    *,
    shorten: Callable[[np.ndarray, np.ndarray], np.ndarray] = lambda coef, step: step,
    constraints: Constraints | None = None,
    tolerance: float = 1e-9,
    max_steps: int = 200,
    max_cuts: int = 60,
    until_settled: bool = False,
    lengthen: bool = True,
) -> Solution:
    """Minimise from `start`, where the objective is `at` and finite.

    It converges when the next step's squared length in standard errors is under `tolerance`, and takes that step.
    One far row can make the Hessian so large that a long way looks short; `until_settled` goes on until it is past.
    `shorten(coef, step)` may cut a step down before it costs an evaluation, and the line search `max_cuts` times more.
    A Hessian too large to hold may be an object with `DampedInverse`'s `solve` and `pivots`, without `lengthen`.
    """
    coef, step, settled = start, np.zeros_like(start), True
    pivots = np.full(len(start), np.inf if until_settled else 0)
    for _ in range(max_steps):
        factor: Any = at.hessian if hasattr(at.hessian, "solve") else DampedInverse(at.hessian)
        before, pivots = pivots, factor.pivots()
        settled = bool(np.all(pivots > 0.6 * before))
        step = constraints.step(coef, at) if constraints else factor.solve(at.gradient)
        is_small = at.gradient @ step <= tolerance * at.unit or np.abs(step).max() <= 1e-14 * np.abs(coef).max()
        if at.gradient @ step < -1e-2 * at.unit:  # the constrained step was lost to rounding
            break
        if is_small and (settled or not until_settled):
            return Solution(coef + shorten(coef, step), at, step, True, settled)
        step = shorten(coef, step)
        trial = objective(coef + step)
        if constraints and not np.isfinite(trial.loss) and constraints.add_violated(coef + step):
            continue
        if _is_lower(trial, at, step):
            least_slope = 0 if until_settled else tolerance * at.unit
            if lengthen:
                step, trial = _lengthened(objective, shorten, constraints, coef, step, at, trial, least_slope)
        else:
            for _ in range(max_cuts):
                step = step * _shrinkage(trial, at, step)
                if _is_lower(trial := objective(coef + step), at, step):
                    break
            else:
                return Solution(coef, at, step, False, settled)
        if trial.loss >= at.loss and at.gradient @ step < 1e-5 * at.unit and not until_settled:
            return Solution(coef + step, trial, 0 * step, True, settled)  # rounding hides any gain
        coef, at = coef + step, trial
    return Solution(coef, at, step, False, settled)


def _is_lower(trial: Derivatives, at: Derivatives, step: np.ndarray) -> bool:
    """Armijo's condition, with room for the loss's rounding error."""
    return trial.loss <= at.loss - 0.01 * (at.gradient @ step) + _ROUNDING * abs(at.loss)


def _shrinkage(trial: Derivatives, at: Derivatives, step: np.ndarray) -> float:
    """The minimum of the parabola through both losses with the first slope, kept within bounds."""
    slope = at.gradient @ step
    return float(np.clip(slope / (2 * (trial.loss - at.loss + slope)), 0.1, 0.5)) if np.isfinite(trial.loss) else 0.5


def _lengthened(
    objective: Objective,
    shorten: Callable[[np.ndarray, np.ndarray], np.ndarray],
    constraints: Constraints | None,
    coef: np.ndarray,
    step: np.ndarray,
    at: Derivatives,
    trial: Derivatives,
    least_slope: float,
) -> tuple[np.ndarray, Derivatives]:
    """Double a step that comes down an exponential, where Newton's own steps all have the same short length."""
    if not 0.3 < (trial.gradient @ step) / max(at.gradient @ step, 1e-300) < 0.6:
        return step, trial
    for _ in range(12):
        slope, longer = trial.gradient @ step, shorten(coef, 2 * step)
        if not least_slope < slope < 2 * (step @ trial.hessian @ step) or longer @ step < 1.5 * (step @ step):
            break
        if constraints and not constraints.allow(coef + longer):
            break
        if not (further := objective(coef + longer)).loss <= trial.loss + _ROUNDING * abs(trial.loss):
            break
        step, trial = longer, further
    return step, trial
