"""Keeps every row's linear predictor where its mean is valid, as an identity or log link needs.

Few rows ever touch a bound. So a fit scans for the rows that break one, adds them as linear constraints and goes on,
which reaches the optimum over all rows in any number of columns.
"""

from functools import partial

import numpy as np
from scipy import linalg, optimize

from ssppy.errors import FitError
from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.block import Block, as_dense
from ssppy.solvers.damped import DampedInverse, solve
from ssppy.solvers.newton import Derivatives
from ssppy.solvers.rows import Rows, Sample, lowest_rows, predictors

_MOST_ROUNDS = 200


class Bounds:
    """The constraints `normals` @ coef >= `limits` found so far. They are sought in `sample`, and then in `rows`."""

    def __init__(self, model: Model, sample: Sample, rows: Rows) -> None:
        self.model, self.sample, self.rows = model, sample, rows
        # The typical predictor's distance from the bounds sets the scale.
        null = model.null_predictor(sample.observed)
        self.typical = float(np.abs(null - model.bounds).min()) or 1.0
        self._ridge = 1e-6 * model.curvature(null[None]).item() * sample.weights.mean()
        self.margin = 1e-9 * self.typical  # so that a bound survives rounding in the user's own columns
        self.normals, self.limits = np.empty((0, len(sample.basis))), np.empty(0)

    def add_from(self, rows: Rows, coef: np.ndarray, room: float) -> bool:
        """Add the rows that are furthest from being `room` inside the bounds."""
        found = lowest_rows(rows, partial(_outside, self.model.bounds, coef, room), 500 + 2 * len(coef))
        both = np.unique(np.vstack([np.column_stack([self.normals, self.limits]), found]), axis=0)
        known, self.normals, self.limits = len(self.limits), both[:, :-1], both[:, -1]
        return len(both) > known

    def allow(self, coef: np.ndarray) -> bool:
        return bool(np.all(self.normals @ coef > self.limits + self.margin))

    def add_violated(self, coef: np.ndarray) -> bool:
        return self.add_from(self.rows, coef, self.margin)

    def is_on_edge(self, coef: np.ndarray) -> bool:
        return bool(np.any(self.normals @ coef - self.limits < 1e-5 * self.typical))

    def _best(self, factor: DampedInverse, coef: np.ndarray, gradient: np.ndarray, room: float) -> np.ndarray:
        """The optimum of the quadratic about `coef` that keeps the sampled and known rows `room` inside the bounds."""
        for _ in range(_MOST_ROUNDS):
            # A row goes most of the way to its bound at a time, since its loss may have a pole there.
            slack = self.normals @ coef - self.limits
            best = coef + self._move(factor, gradient, np.maximum(room + self.margin - slack, -0.99 * slack))
            for _ in range(3):  # each solve mends the last one's rounding
                if (short := self.limits + room + self.margin - self.normals @ best).max(initial=0) > self.margin / 2:
                    best = best + self._move(factor, np.zeros_like(coef), short)
            if not self.add_from(self.sample, best, room):
                break
        return best

    def step(self, coef: np.ndarray, at: Derivatives) -> np.ndarray:
        # A row's loss can be linear up to its bound, which may leave the Hessian singular.
        factor = DampedInverse(as_dense(at.hessian) + self._ridge * np.eye(len(coef)))
        return self._best(factor, coef, at.gradient, self.margin) - coef

    def inside(self, start: np.ndarray) -> np.ndarray:
        """A start near this one that is clear of the bounds if it can be, since Newton leaves a pole only slowly."""
        factor = DampedInverse(self.sample.gram, 1e-12)
        for room in (0.02 * self.typical, self.margin):
            for _ in range(_MOST_ROUNDS):
                coef = self._best(factor, start, np.zeros_like(start), room)
                if np.any(self.normals @ coef <= self.limits):
                    break
                if self.rows is self.sample or not self.add_violated(coef):
                    return coef
        low, high = self.model.bounds
        raise FitError(
            f"No coefficients keep every row's linear predictor between {low:g} and {high:g}, as this model needs "
            f"({self.model.describe()}). Does the formula need an intercept?"
        )

    def _move(self, factor: DampedInverse, gradient: np.ndarray, short: np.ndarray) -> np.ndarray:
        """The d with normals @ d >= short that minimises d'Hd / 2 - gradient @ d, if there is one.

        Lawson and Hanson's least-distance programme finds the active constraints. The step is then solved on those,
        which keeps its digits when the unconstrained step is far longer.
        """
        free = factor.solve(gradient)
        if (beyond := short - self.normals @ free).max(initial=0) <= 0:
            return free
        normals = linalg.solve_triangular(factor.root, self.normals.T, lower=True)
        system = np.vstack([normals, beyond]) / np.maximum(np.linalg.norm(normals, axis=0), 1e-100)
        system[-1] /= system[-1].max()
        active = optimize.nnls(system, np.eye(len(system))[-1], maxiter=30 * max(system.shape))[0] > 0
        lengths = np.maximum(np.linalg.norm(self.normals[active], axis=1), 1e-100)
        units = self.normals[active] / lengths[:, None]
        onto, along = linalg.lstsq(units, short[active] / lengths)[0], linalg.null_space(units)
        if not along.size:
            return onto
        rooted = factor.root.T @ along
        return onto + along @ solve(rooted.T @ rooted, along.T @ gradient - rooted.T @ (factor.root.T @ onto))


def _outside(
    bounds: tuple[float, float], coef: np.ndarray, room: float, most: int, block: Block, response: Response
) -> tuple[np.ndarray, np.ndarray]:
    """The rows with less than `room` to a bound: the room that each has, and its normal and limit side by side."""
    eta, (low, high) = predictors(block, coef, response.offset)[0], bounds
    left = np.minimum(eta - low, high - eta)
    rows = np.flatnonzero(left < room)
    rows = rows[np.argsort(left[rows], kind="stable")[:most]]
    is_low, offset = eta[rows] - low <= high - eta[rows], 0 if response.offset is None else response.offset[rows]
    inequalities = np.column_stack([block.take(rows).matrix(), np.where(is_low, low, high) - offset])
    return left[rows], np.where(is_low, 1, -1)[:, None] * inequalities
