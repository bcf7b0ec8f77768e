"""Newton's method on the observed curvature, for convex losses that have a kink or an edge."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ssppy.errors import FitError
from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.block import Block
from ssppy.solvers.newton import solve
from ssppy.solvers.rows import Rows, predictors, stacked_gradient, stacked_gram

# From the Hessian and the point that Newton's step would reach, to the nearest point that is allowed.
Projection = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _sums(model: Model, coef: np.ndarray, block: Block, observed: Response) -> tuple:
    eta = predictors(block, coef, observed.offset)
    return (
        model.loss(eta, observed),
        stacked_gradient(block, observed.weighted(model.score(eta, observed.y))),
        stacked_gram(block, observed.weighted(model.observed_curvature(eta, observed))),
    )


def descend(
    model: Model,
    rows: Rows,
    start: np.ndarray,
    project: Projection | None = None,
    tilt: np.ndarray | float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise the loss less `tilt` @ coef, from an allowed start. Returns the Hessian too."""

    def at(coef: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):
            loss, gradient, hessian = rows.fold(partial(_sums, model, coef))
        return loss - np.sum(tilt * coef), gradient + tilt, hessian

    coef, (loss, gradient, hessian) = start, at(start)
    for _ in range(300):
        step = solve(hessian, gradient)
        step = project(hessian, coef + step) - coef if project else step
        if gradient @ step <= 1e-13 * abs(loss) or np.abs(step).max() <= 1e-14 * np.abs(coef).max():
            return coef + step, hessian
        for _ in range(50):
            if (trial := at(coef + step))[0] < loss - 0.1 * gradient @ step:
                break
            step = step / 2
        else:
            return coef, hessian  # rounding hides any gain
        coef, (loss, gradient, hessian) = coef + step, trial
    raise FitError("The fit did not converge. Ask for more rows.")
