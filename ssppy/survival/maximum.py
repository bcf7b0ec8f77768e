"""The maximum of the partial likelihood, which may lie at infinity, as for a level with no events."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ssppy.errors import FitError
from ssppy.matrix.rank import square_root, without_aliased_columns
from ssppy.solvers.damped import inverse, solve
from ssppy.solvers.newton import Derivatives, Objective, Solution, minimise
from ssppy.solvers.objective import penalised
from ssppy.survival.likelihood import PartialLikelihood

Shorten = Callable[[np.ndarray, np.ndarray], np.ndarray]
_MANY_EVENTS = 200_000  # from here on, a negligible last step is taken without another pass
_PRECISION = 1e-6  # the most by which that step may change a standard error, as the sample estimates it
_RIDGE = 0.1  # events' worth of information, which keeps the sample's fit finite
_PROBE = 15  # Newton steps; each divides by e the risk of the rows that are running off


class Maximum(NamedTuple):
    coef: np.ndarray
    at: Derivatives
    evaluated: np.ndarray  # the coefficients of `at`, which differ negligibly from `coef`
    flat: np.ndarray  # orthonormal directions in which the likelihood rises for ever


def informed_columns(objective: PartialLikelihood) -> np.ndarray:
    """Those that are not aliased within the risk sets, as one is that never varies within a stratum."""
    if np.isinf((at := objective(np.zeros(len(objective.basis)))).loss):
        raise FitError("The likelihood overflows. An offset is on the log scale, as in offset(log(ratio)).")
    # The risk sets' means were taken off squares, so a column must keep 1e-10 of those, or 1e-5 of its length.
    return without_aliased_columns(square_root(at.hessian), 1e7 * np.sqrt(at.extra + 1e-6 * at.unit))


@np.errstate(all="ignore")
def maximise(
    objective: PartialLikelihood,
    sample: PartialLikelihood | None,
    guides: bool,
    null_loss: float,
    shorten: Shorten,
    has_large_cluster: bool,
) -> Maximum:
    """Start from the fit of a `sample`. If it `guides`, its Hessian serves for the first steps, at half the cost.

    A large cluster's score feels the last step more than any other result does, so that step is then shorter.
    """
    coef, is_near, has_many = np.zeros(len(objective.basis)), False, objective.times.n_events >= _MANY_EVENTS
    last_step = 3e-5 if has_many and not has_large_cluster else 1e-6  # in eta
    tolerance = max(1e-9, last_step**2 * objective.times.n_events)
    if sample is not None:
        ridged = partial(_ridged, sample)
        own = minimise(ridged, coef, ridged(coef), shorten=shorten, tolerance=0.1, max_steps=20, max_cuts=10)
        rough = partial(objective.with_hessian, own.at.hessian)
        if (at := rough(own.coef)).loss < null_loss:
            coef = own.coef
            if guides:
                near = minimise(rough, coef, at, shorten=shorten, tolerance=tolerance / 2, max_steps=5, max_cuts=1)
                coef, is_near = objective.last_coef if near.converged else near.coef, near.converged and has_many
        if is_near:
            coef, is_near = _settled(rough, ridged, coef)
    descend = partial(_descend, objective, shorten, tolerance)
    found, nothing = descend(coef), np.empty((len(coef), 0))
    if is_near and np.array_equal(objective.last_coef, coef):
        return Maximum(found.coef, found.at, coef, nothing)
    for _ in range(10):
        # Where the curvature still falls, either the maximum is at infinity, or one far row hides the way to it.
        if np.isfinite((at := objective(found.coef)).loss) and not _fading(found.at, at, 0.9).size:
            return Maximum(found.coef, at, found.coef, nothing)
        before, found = found, descend(found.coef + _PROBE * found.step)
        if before.at.loss - found.at.loss < 100 * tolerance * at.unit + 1e-12 * abs(found.at.loss):
            at = objective(found.coef)
            return Maximum(found.coef, at, found.coef, np.linalg.qr(_fading(before.at, at, 0.01))[0])
    raise _not_converged(objective, found.step)


def _ridged(sample: PartialLikelihood, coef: np.ndarray) -> Derivatives:
    return penalised(sample(coef), coef, _RIDGE * sample.unit, 0.0)


def _settled(rough: Objective, of_sample: Objective, coef: np.ndarray) -> tuple[np.ndarray, bool]:
    """Step on, a few times at most, until the next step would leave the standard errors as they are."""
    before = inverse(of_sample(coef).hessian).diagonal()
    for _ in range(3):
        step = solve((at := rough(coef)).hessian, at.gradient)
        after = inverse(of_sample(coef + step).hessian).diagonal()
        if np.abs(after / before - 1).max() < 2 * _PRECISION:
            return coef, True
        coef, before = coef + step, after
    return coef, False


def _descend(objective: PartialLikelihood, shorten: Shorten, tolerance: float, start: np.ndarray) -> Solution:
    """Its `step` is Newton's from `at`, and is negligible."""
    if np.isinf((at := objective(start)).loss):
        raise _not_converged(objective, start)
    found = minimise(objective, start, at, shorten=shorten, tolerance=tolerance, max_steps=80, max_cuts=12)
    step = solve(found.at.hessian, found.at.gradient)
    if not found.converged or found.at.gradient @ step > max(1e-5, 10 * tolerance) * found.at.unit:
        raise _not_converged(objective, step)
    return found._replace(coef=found.coef - found.step + step, step=step)


def _fading(before: Derivatives, after: Derivatives, share: float) -> np.ndarray:
    """The directions whose curvature has fallen under `share` of what it was, or is lost in rounding error."""
    shares, directions = linalg.eigh(after.hessian, before.hessian + np.diag(1e-9 * before.extra + 1e-14 * before.unit))
    return directions[:, shares < share]


def _not_converged(objective: PartialLikelihood, step: np.ndarray) -> FitError:
    name = objective.basis.design.names[objective.basis.columns[np.abs(step).argmax()]]
    return FitError(
        f"The Cox fit did not converge. The coefficient of {name} was still moving when the rows' hazards grew too "
        "far apart to compute. It may order the events perfectly, or have far values that need a log() or a cap."
    )
