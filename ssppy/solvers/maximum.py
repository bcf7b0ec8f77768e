"""The maximum of a smooth likelihood: inside the bounds, on their edge, or at infinity."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ssppy.errors import FitError
from ssppy.likelihoods.model import Model
from ssppy.solvers.bounds import Bounds
from ssppy.solvers.newton import Derivatives, Objective, Solution, minimise
from ssppy.solvers.objective import evaluate
from ssppy.solvers.rows import Rows, Sample, predictors
from ssppy.solvers.separation import find_separation


class Maximum(NamedTuple):
    coef: np.ndarray
    at: Derivatives  # taken before the last, negligible, step
    step: np.ndarray
    flat: np.ndarray  # orthonormal directions that only separated rows inform
    on_edge: bool


def null_start(model: Model, sample: Sample) -> np.ndarray:
    """Coefficients that give the average row the response's mean."""
    null, basis, offset = model.null_predictor(sample.observed)[:, None], sample.basis, sample.observed.offset
    if not basis.design.variables.intercept:
        return sample.coef_near(null)
    coef = np.zeros((model.k, len(basis)))
    coef[:, :1] = null - (
        0 if offset is None else np.atleast_2d(offset) @ sample.weights[:, None] / sample.weights.sum()
    )
    return coef.ravel() / basis.mix[0, 0]


def shortened(model: Model, sample: Sample, coef: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Cut `step` down, so that no predictor in `sample` moves by more than `longest_move` plus its own size."""
    if np.isinf(model.longest_move):
        return step
    moves = predictors(sample.block, step)
    if np.abs(moves).max() <= model.longest_move:
        return step
    reach = np.abs(moves) / (model.longest_move + np.abs(predictors(sample.block, coef)))
    if model.can_separate:  # no limit where a row's margins all rise, since its loss then falls
        margins = model.margins(moves, sample.observed.y)
        reach[:, (margins.min(axis=0) >= 0) & (margins.max(axis=0) > 0)] = 0
    return step / max(reach.max(), 1.0)


class Search:
    """Newton's method for `model` on `rows`. `sample` is a weighted subsample, which bounds steps without a pass.

    `objective` is the model's loss on those rows by default. A caller may add to it.
    """

    def __init__(self, model: Model, rows: Rows, sample: Sample, objective: Objective | None = None) -> None:
        self.model, self.rows, self.sample = model, rows, sample
        self.objective = objective or partial(evaluate, model, rows)
        self.bounds = Bounds(model, sample, rows) if np.isfinite(model.bounds).any() else None

    def descend(self, start: np.ndarray, objective: Objective | None = None, **options: float) -> Solution:
        """`minimise` with these `options`, from the first valid point on the way from `start` to the null model."""
        objective, shorten = objective or self.objective, partial(shortened, self.model, self.sample)
        for share in (1, 0.9, 0.5, 0):
            coef = start if share == 1 else share * start + (1 - share) * null_start(self.model, self.sample)
            if not np.isfinite((at := objective(coef)).loss) and self.bounds:
                at = objective(coef := self.bounds.inside(coef))
            if np.isfinite(at.loss):
                return minimise(objective, coef, at, shorten=shorten, constraints=self.bounds, **options)  # type: ignore[arg-type]
        hint = " An offset is on the link's scale: for a log link, write offset(log(exposure))."
        raise FitError(
            "The likelihood overflows at every start that was tried."
            + (hint if self.sample.observed.offset is not None else " Rescale the response or the largest columns.")
        )

    def maximum(self, start: np.ndarray, tolerance: float = 1e-9, flat: np.ndarray | None = None) -> Maximum:
        """If `start` has run off along directions `flat` in the sample, that is first tried for all the rows.

        A likelihood that is not concave can have one maximum that fits a far row, and one that gives it up.
        """
        if flat is not None and flat.size:
            at, near = self.objective(start), start - flat @ (flat.T @ start)
            if found := self._separated_maximum(start, at, tolerance, flat):
                return found
            start = start if at.loss < self.objective(near).loss else near
        found = self._local_maximum(start, tolerance)
        if self.model.is_concave or (near := _without_far_rows(self.sample)) is None:
            return found
        try:
            start = Search(self.model, near, near).descend(null_start(self.model, near), tolerance=1e-3).coef
            if found.at.loss + 10 * abs(found.at.loss) < self.objective(start).loss < np.inf:
                return found
            other = self._local_maximum(start, tolerance)
        except FitError:
            return found
        return other if other.at.loss < found.at.loss - 1e-3 * found.at.unit else found

    def _separated_maximum(
        self, far: np.ndarray, at: Derivatives, tolerance: float, flat: np.ndarray
    ) -> Maximum | None:
        """None unless every row that `flat` moves has no slope or curvature left at `far`."""
        left = np.abs(flat.T @ (at.hessian @ flat)).max() + np.abs(at.gradient @ flat).max()
        if self.bounds or not (np.isfinite(at.loss) and left < 1e-13 * at.hessian.diagonal().max()):
            return None
        objective, shorten = partial(_held_objective, self.objective, flat), partial(shortened, self.model, self.sample)
        solution = minimise(objective, far, _held(at, flat), shorten=shorten, tolerance=tolerance)
        is_final = solution.converged and solution.settled
        return Maximum(solution.coef, solution.at, solution.step, flat, False) if is_final else None

    def _local_maximum(self, start: np.ndarray, tolerance: float) -> Maximum:
        solution, flat = self.descend(start, tolerance=tolerance), np.empty((len(start), 0))
        if not solution.settled and tolerance > 1e-9:  # separated rows show only once they are well on their way
            solution = self.descend(solution.coef)
        if separation := find_separation(self.model, self.rows, self.sample, solution.coef):
            if (flat := separation.flat).shape[1] == len(start):
                raise FitError("The predictors separate the response perfectly in the rows used, so no fit exists.")
            far = solution.coef + separation.distance * separation.direction
            solution = self.descend(
                far, partial(_held_objective, self.objective, flat), tolerance=tolerance, until_settled=True
            )
        elif solution.converged and not solution.settled:
            solution = self.descend(solution.coef, tolerance=tolerance, until_settled=True)
        if not solution.converged:
            basis = self.sample.basis
            name = basis.design.names[basis.columns[np.abs(solution.step).argmax() % len(basis)]]
            raise FitError(
                f"The fit did not converge ({self.model.describe()}). The coefficient of {name} was still moving, "
                "so the likelihood may have no maximum in it."
            )
        on_edge = self.bounds is not None and self.bounds.is_on_edge(solution.coef)
        return Maximum(solution.coef, solution.at, solution.step, flat, on_edge)


def _without_far_rows(sample: Sample) -> Sample | None:
    """The rows whose numeric columns are all within 20 times their usual distance from the median, if not all are."""
    numeric = sample.block.dense[1:]
    distances = np.abs(numeric - np.median(numeric, axis=1, keepdims=True))
    usual = np.quantile(distances, 0.75, axis=1, keepdims=True)
    near = np.flatnonzero(((distances <= 20 * usual) | (usual == 0)).all(axis=0))
    return None if len(near) == len(sample) else Sample(sample.basis, sample.block.take(near), sample.observed.at(near))


def _held_objective(objective: Objective, flat: np.ndarray, coef: np.ndarray) -> Derivatives:
    return _held(objective(coef), flat)


def _held(at: Derivatives, flat: np.ndarray) -> Derivatives:
    """With the `flat` directions made stiff, so that rounding error cannot move along them."""
    return at._replace(gradient=at.gradient - flat @ (flat.T @ at.gradient), hessian=stiffened(at.hessian, flat))


def stiffened(hessian: Any, flat: np.ndarray) -> Any:
    if not flat.size:
        return hessian
    columns: Any = sparse.csr_array(flat * (np.abs(flat) > 1e-13)) if sparse.issparse(hessian) else flat
    return hessian + hessian.diagonal().mean() * (columns @ columns.T)
