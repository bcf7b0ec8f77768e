"""Poisson regression whose mean is the predictor or its square, with the predictor kept above a bound.

The bound must hold on every row of the data, but few rows ever touch it. So the fit scans for rows that break
it, adds them as constraints and repeats, which reaches the optimum over all rows in any number of columns.
"""

from functools import partial

import numpy as np
from scipy import linalg, optimize, special

from ssppy.errors import FitError
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.inference.estimate import Estimate
from ssppy.inference.robust import robust_cov
from ssppy.inference.solver import Solver
from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.block import Block
from ssppy.solvers.descent import descend
from ssppy.solvers.rows import AllRows, Rows, Sample, predictors

_MOST_ROUNDS = 200


class RootPoisson(Model):
    def __init__(self, power: int, bound: float) -> None:
        self.power, self.bound = power, bound

    def describe(self) -> str:
        return f"poisson, {'identity' if self.power == 1 else 'sqrt'} link"

    def observe(self, frame: Frame) -> Response:
        frame.require(frame.y >= 0, frame.variables.response, frame.y, "counts cannot be negative")
        return super().observe(frame)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return np.maximum(eta, 0) ** self.power

    def loss(self, eta: np.ndarray, observed: Response) -> float:
        """Half the deviance. For a count of 0 it stays finite below the bound."""
        eta, y = eta[0], observed.y
        logs = special.xlogy(y, np.maximum(y, 1e-300) / np.maximum(eta, 0) ** self.power)
        return observed.weighted(eta**self.power - y + logs).sum()

    def score(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.power * (y / np.maximum(eta, 1e-100) - eta ** (self.power - 1))

    def curvature(self, eta: np.ndarray) -> np.ndarray:
        return (1 / np.maximum(eta, self.bound) if self.power == 1 else np.full_like(eta, 4.0))[None]

    def observed_curvature(self, eta: np.ndarray, observed: Response) -> np.ndarray:
        # With the identity link a count of 0 has none, and a level of zeros would make the Hessian singular.
        least = 2.0 if self.power == 2 else 1e-6 / (1 + np.abs(eta))
        return (self.power * observed.y / np.maximum(eta, 1e-100) ** 2 + least)[None]

    def null_predictor(self, observed: Response) -> np.ndarray:
        return np.array([np.average(observed.y, weights=observed.weights) ** (1 / self.power) + self.bound])


def _under(coef: np.ndarray, bound: float, most: int, block: Block, observed: Response) -> tuple:
    """The lowest rows that are under the bound, as inequalities x @ coef + offset >= bound."""
    eta = predictors(block, coef, observed.offset)[0]
    rows = np.flatnonzero(eta < bound)
    rows = rows[np.argsort(eta[rows], kind="stable")[:most]]
    offset = np.zeros(len(rows)) if observed.offset is None else observed.offset[rows]
    return eta[rows], block.take(rows).matrix(), offset


def _lowest(most: int, left: tuple, right: tuple) -> tuple:
    kept = np.argsort(np.concatenate([left[0], right[0]]), kind="stable")[:most]
    return tuple(np.concatenate(pair)[kept] for pair in zip(left, right))


class _Constraints:
    """The rows found under the bound so far."""

    def __init__(self, sample: Sample, bound: float, typical: float) -> None:
        self.sample, self.typical = sample, typical
        self.margin = 1e-9 * typical  # so that the bound survives rounding in the user's own columns
        self.bound = bound + self.margin
        self.x, self.offset = np.empty((0, len(sample.basis))), np.empty(0)

    def add_from(self, rows: Rows, coef: np.ndarray, bound: float) -> bool:
        most = 500 + 2 * len(coef)
        _, x, offset = rows.fold(partial(_under, coef, bound, most), partial(_lowest, most))
        if len(x):
            both = np.unique(np.column_stack([np.vstack([self.x, x]), np.append(self.offset, offset)]), axis=0)
            self.x, self.offset = both[:, :-1], both[:, -1]
        return bool(len(x))

    def nearest(self, metric: np.ndarray, target: np.ndarray, room: float = 0.0) -> np.ndarray:
        """The nearest coefficients that keep the sample and the known rows `room` above the bound."""
        root = np.linalg.cholesky(metric + 1e-13 * np.trace(metric) * np.eye(len(metric)))
        coef = target
        for _ in range(_MOST_ROUNDS):
            # A second solve mends the first one's rounding.
            for _ in range(3):
                short = self.bound + room + self.margin - self.offset - self.x @ coef
                if short.max(initial=0) > self.margin / 2:
                    coef = coef + _least_move(root, self.x, short)
            known = len(self.x)
            if not self.add_from(self.sample, coef, self.bound + room):
                return coef
            if len(self.x) == known:
                break
            coef = target
        raise _infeasible()

    def inside(self, target: np.ndarray) -> np.ndarray:
        """A start clear of the bound, if there is one: Newton's steps leave a pole only slowly."""
        try:
            return self.nearest(self.sample.gram, target, room=0.02 * self.typical)
        except FitError:
            return self.nearest(self.sample.gram, target)


def _least_move(root: np.ndarray, x: np.ndarray, short: np.ndarray) -> np.ndarray:
    """The d with x @ d >= short and the least |root' d|: Lawson and Hanson's least-distance programme."""
    normals = linalg.solve_triangular(root, x.T, lower=True)
    lengths = np.linalg.norm(normals, axis=0)
    if np.any((lengths == 0) & (short > 0)):
        raise _infeasible()
    system = np.vstack([normals, short])[:, lengths > 0] / lengths[lengths > 0]
    unit = system[-1].max()
    system[-1] /= unit
    goal = np.eye(len(system))[-1]
    residual = system @ optimize.nnls(system, goal, maxiter=30 * max(system.shape))[0] - goal
    if residual[-1] > -1e-13:
        raise _infeasible()
    return linalg.solve_triangular(root.T, -residual[:-1] * unit / residual[-1])


def _infeasible() -> FitError:
    return FitError("No coefficients keep every row's linear predictor above eta. Does the formula need an intercept?")


class BoundedSolver(Solver):
    """Its fits hold the bound on the sample and, if it is given `everywhere`, on all those rows."""

    model: RootPoisson

    def __init__(self, model: Model, everywhere: Dataset | None = None) -> None:
        super().__init__(model)
        self.everywhere = everywhere

    def _minimise(self, rows: Rows, guide: Sample, start: np.ndarray | None, bounded: Rows) -> np.ndarray:
        typical = self.model.null_predictor(guide.observed)
        known = _Constraints(guide, self.model.bound, float(typical[0]))
        coef = guide.coef_near(typical[:, None]) if start is None else start
        for _ in range(_MOST_ROUNDS):
            coef = known.inside(coef)
            # The likelihood of all rows is finite only where all of them are within the bound.
            if rows is not guide and known.add_from(rows, coef, known.bound):
                continue
            coef = descend(self.model, rows, coef, known.nearest)[0]
            if not known.add_from(bounded, coef, known.bound):
                return coef
        raise _infeasible()

    def fit(self, sample: Sample, start: np.ndarray | None = None) -> np.ndarray:
        bounded = sample if self.everywhere is None else AllRows(self.everywhere, sample.basis, self.model)
        return self._minimise(sample, sample, start, bounded)

    def tilted(self, sample: Sample, start: np.ndarray, tilt: np.ndarray) -> np.ndarray:
        """A cheap step could leave the bounds unseen, so none is taken."""
        return start

    def finish(self, rows: AllRows, guide: Sample, start: np.ndarray, n: int, robust: bool) -> Estimate:
        coef, model = self._minimise(rows, guide, start, rows), self.model
        if robust:
            return Estimate(rows.basis, coef, robust_cov(model, rows, coef))
        information = rows.fold(
            lambda block, seen: block.gram(model.curvature(predictors(block, coef, seen.offset))[0, 0])
        )
        return Estimate(rows.basis, coef, np.linalg.inv(information))
