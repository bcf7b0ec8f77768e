"""More rows for a GLM whose earlier rows are gone.

Those count by the quadratic approximation to their likelihood at their own fit, held as a least-squares problem.
"""

import numpy as np
from scipy import linalg

from ssppy.data.source import add
from ssppy.errors import FitError
from ssppy.exact.smooth import Passes
from ssppy.formula.dataset import Dataset
from ssppy.formula.level_counts import LevelCounts
from ssppy.likelihoods.model import Model
from ssppy.matrix.basis import Basis
from ssppy.matrix.rank import square_root
from ssppy.solvers.least_squares import exact_factor
from ssppy.solvers.newton import Derivatives, minimise
from ssppy.solvers.reduced import Reduced
from ssppy.solvers.rows import AllRows


def quadratic_of(basis: Basis, counts: LevelCounts, coef: np.ndarray, information: np.ndarray, rss: float) -> Reduced:
    """The least-squares problem that has this fit, this `information` in the columns of Z, and this minimum."""
    root = square_root(information)
    matrix = np.block([[root, (root @ (basis.mix @ coef))[:, None]], [np.zeros(len(root)), np.sqrt(rss)]])
    if basis.rotation is not None:
        own = slice(len(basis.rotation))
        matrix[:, own] = np.linalg.solve(basis.rotation.T, matrix[:, own].T).T
    return Reduced(basis.design, counts, matrix, np.append(basis.shift, 0))


def updated(model: Model, earlier: Reduced, dataset: Dataset) -> Reduced:
    """The quadratic of all rows, at the fit in which the new ones count by their own likelihood."""
    dataset.fold(lambda frame: len(model.survey_classes(frame)), add, "Checking the response")
    joint, _ = exact_factor(dataset, earlier, target=lambda frame: (np.zeros(len(frame)), None))
    basis = joint.solve().basis
    old = earlier.within(joint.design).shifted(np.append(basis.shift, 0)).matrix
    x, y, passes = old[:, :-1] @ basis.mix, old[:, -1], Passes(model, AllRows(dataset, basis, model))
    unit = earlier.solve().rss / earlier.level_counts.n if model.has_dispersion else 1.0

    def objective(coef: np.ndarray) -> Derivatives:
        at, residuals = passes(coef), y - x @ coef
        loss, gradient = at.loss + residuals @ residuals / 2, at.gradient + x.T @ residuals
        return Derivatives(loss, gradient, at.hessian + x.T @ x, unit, at.extra)

    start = linalg.lstsq(x, y, 1e-10)[0]
    if not np.isfinite((at := objective(start)).loss):
        raise FitError("The fit so far gives some of the new rows a mean that is not valid. Fit all rows at once.")
    solution = minimise(objective, start, at, tolerance=1e-10)
    if not (solution.converged and solution.settled):
        raise FitError(
            "With the new rows the model has no finite fit, as when a new level has no events. "
            "Pass them together with later rows, or fit all rows at once."
        )
    sums, residuals = solution.at.extra, y - x @ solution.coef
    information = sums.information + old[:, :-1].T @ old[:, :-1]
    return quadratic_of(basis, joint.level_counts, solution.coef, information, sums.pearson + residuals @ residuals)
