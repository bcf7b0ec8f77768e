"""Newton's method with step control, for any smooth model, on a sample or on all rows."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ssppy.errors import FitError
from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.block import Block
from ssppy.solvers.rows import Rows, Sample, predictors, stacked_gradient, stacked_gram

_LONGEST_MOVE = 10.0  # of a predictor on a log or logit scale, in a typical row, in one step


class Sums(NamedTuple):
    loss: float
    gradient: np.ndarray
    hessian: np.ndarray
    pearson: float
    weight: float
    n: int


def _sums(model: Model, coef: np.ndarray, order: int, block: Block, observed: Response) -> tuple:
    eta = predictors(block, coef, observed.offset)
    score = model.score(eta, observed.y)
    gradient = stacked_gradient(block, observed.weighted(score))
    hessian, pearson = 0.0, 0.0
    if order == 2:
        curvature = model.curvature(eta)
        hessian = stacked_gram(block, observed.weighted(curvature))  # type: ignore[assignment]
        if model.has_dispersion:
            pearson = np.nansum(observed.weighted(score[0] ** 2 / curvature[0, 0]))
    weight = len(block) if observed.weights is None else observed.weights.sum()
    return model.loss(eta, observed), gradient, hessian, pearson, weight, len(block)


def evaluate(model: Model, rows: Rows, coef: np.ndarray, order: int = 2) -> Sums:
    """One pass. Order 1 leaves out the Hessian, which is most of the cost."""
    with np.errstate(all="ignore"):
        sums = Sums(*rows.fold(partial(_sums, model, coef, order)))
    finite = np.isfinite(sums.loss) and np.isfinite(sums.gradient).all() and np.isfinite(sums.hessian).all()
    return sums if finite else sums._replace(loss=np.inf)


def solve(hessian: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """A little damping keeps the directions that the data leaves flat from blowing up."""
    for damping in (1e-15, 1e-12, 1e-9, 1e-6):
        try:
            damped = hessian + np.diag(damping * (np.diag(hessian) + np.diag(hessian).mean()) + 1e-300)
            return linalg.cho_solve(linalg.cho_factor(damped, check_finite=False), gradient, check_finite=False)
        except linalg.LinAlgError:
            continue
    raise FitError("The model's information matrix is not positive definite, so it has no fit on these rows.")


@dataclass(frozen=True)
class Solution:
    coef: np.ndarray
    sums: Sums  # taken just before the last, negligible, step
    converged: bool


def maximise(
    model: Model,
    rows: Rows,
    guide: Sample,
    start: np.ndarray,
    *,
    ridge: np.ndarray | float = 0.0,
    tilt: np.ndarray | float = 0.0,
    tolerance: float = 1e-10,
    max_steps: int = 100,
) -> Solution:
    """Maximise the log-likelihood plus `tilt` @ coef, less half of `ridge` @ coef².

    `guide` stands in for the rows where a glance is enough. `tolerance` bounds the last step's squared length
    in standard errors.
    """

    def penalised(coef: np.ndarray, sums: Sums) -> float:
        return sums.loss + np.sum((ridge * coef / 2 - tilt) * coef)

    coef, sums = _valid_start(model, rows, guide, start)
    for _ in range(max_steps):
        gradient = sums.gradient + tilt - ridge * coef
        step = solve(sums.hessian + np.diag(ridge + np.zeros(len(coef))), gradient)
        unit = (sums.pearson if model.has_dispersion else sums.weight) / sums.n
        if gradient @ step <= tolerance * unit or np.abs(step).max() <= 1e-13 * np.abs(coef).max():
            return Solution(coef + _shortened(model, guide, coef, step), sums, True)
        step, before = _shortened(model, guide, coef, step), penalised(coef, sums)
        for _ in range(40):
            trial = evaluate(model, rows, coef + step)
            if penalised(coef + step, trial) <= before + 1e-11 * abs(sums.loss):
                break
            step /= 2
        else:
            # No step helps: either rounding hides the gain, or the optimum lies on the edge of validity.
            return Solution(coef, sums, gradient @ solve(sums.hessian, gradient) <= 1e-4 * unit)
        coef, sums = coef + step, trial
    return Solution(coef, sums, False)


def _shortened(model: Model, guide: Sample, coef: np.ndarray, step: np.ndarray) -> np.ndarray:
    if not model.can_separate:
        return step
    # A row far out already may move as far again, or one outlier would hold back every step.
    reach = np.abs(predictors(guide.block, step)) / (_LONGEST_MOVE + np.abs(predictors(guide.block, coef)))
    return step / max(reach.max(), 1.0)


def null_start(model: Model, sample: Sample) -> np.ndarray:
    return sample.coef_near(model.null_predictor(sample.observed)[:, None])


def _valid_start(model: Model, rows: Rows, guide: Sample, start: np.ndarray) -> tuple[np.ndarray, Sums]:
    for share in (1, 0.9, 0.5, 0):
        coef = start if share == 1 else share * start + (1 - share) * null_start(model, guide)
        if np.isfinite((sums := evaluate(model, rows, coef)).loss):
            return coef, sums
    raise FitError("No coefficients were found that give every row a valid mean. Try a log or logit link.")


def require_converged(solution: Solution) -> Solution:
    if not solution.converged:
        raise FitError(
            "The fit did not converge. The optimum may lie where a mean stops being valid, as it can with an "
            "identity or inverse link; a log or logit link has no such edge."
        )
    return solution
