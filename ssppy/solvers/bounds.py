"""Keeps every row's linear predictor where its mean is valid, as an identity or log link needs.

Few rows ever touch a bound. So a fit scans for the rows that break one, adds them as linear constraints and goes on,
which reaches the optimum over all rows in any number of columns.
"""

from functools import partial

import numpy as np
from scipy import linalg, optimize

from ssppy.errors import FitError
from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.block import Block
from ssppy.solvers.damped import DampedInverse
from ssppy.solvers.newton import Derivatives
from ssppy.solvers.rows import Rows, Sample, lowest_rows, predictors

_MOST_ROUNDS = 200


class Bounds:
    """The constraints `normals` @ coef >= `limits` found so far. They are sought in `sample`, and then in `rows`."""

    def __init__(self, model: Model, sample: Sample, rows: Rows) -> None:
        self.model, self.sample, self.rows = model, sample, rows
        # The typical predictor's distance from the bounds sets the scale.
        self.typical = float(np.abs(model.null_predictor(sample.observed) - model.bounds).min()) or 1.0
        self.margin = 1e-9 * self.typical  # so that a bound survives rounding in the user's own columns
        self.normals, self.limits = np.empty((0, len(sample.basis))), np.empty(0)

    def add_from(self, rows: Rows, coef: np.ndarray, room: float) -> bool:
        """Add the rows that are furthest from being `room` inside the bounds."""
        found = lowest_rows(rows, partial(_outside, self.model.bounds, coef, room), 500 + 2 * len(coef))
        both = np.unique(np.vstack([np.column_stack([self.normals, self.limits]), found]), axis=0)
        known, self.normals, self.limits = len(self.limits), both[:, :-1], both[:, -1]
        return len(both) > known

    def add_violated(self, coef: np.ndarray) -> bool:
        return self.add_from(self.rows, coef, self.margin)

    def is_on_edge(self, coef: np.ndarray) -> bool:
        return bool(np.any(self.normals @ coef - self.limits < 100 * self.margin))

    def _nearest(self, root: np.ndarray, target: np.ndarray, room: float) -> np.ndarray:
        """The coefficients nearest `target`, in the metric root @ root', that keep `room` inside the bounds."""
        for _ in range(_MOST_ROUNDS):
            coef = target
            for _ in range(5):  # each solve mends the last one's rounding
                short = self.limits + room + self.margin - self.normals @ coef
                if short.max(initial=0) > self.margin / 2:
                    coef = coef + self._least_move(root, short)
            if not self.add_from(self.sample, coef, room):
                break
        return coef

    def step(self, coef: np.ndarray, at: Derivatives) -> np.ndarray:
        # A row's loss can be linear up to its bound, which may leave the Hessian singular.
        gram = self.sample.gram
        factor = DampedInverse(at.hessian + 1e-10 * abs(np.trace(at.hessian)) / np.trace(gram) * gram)
        return self._nearest(factor.root, coef + factor.solve(at.gradient), self.margin) - coef

    def inside(self, start: np.ndarray) -> np.ndarray:
        """A start near this one that is clear of the bounds if it can be, since Newton leaves a pole only slowly."""
        root = DampedInverse(self.sample.gram, 1e-12).root
        for room in (0.02 * self.typical, self.margin):
            for _ in range(_MOST_ROUNDS):
                coef = self._nearest(root, start, room)
                if np.any(self.normals @ coef <= self.limits):
                    break
                if self.rows is self.sample or not self.add_violated(coef):
                    return coef
        low, high = self.model.bounds
        raise FitError(
            f"No coefficients keep every row's linear predictor between {low:g} and {high:g}, as this model needs "
            f"({self.model.describe()}). Does the formula need an intercept?"
        )

    def _least_move(self, root: np.ndarray, short: np.ndarray) -> np.ndarray:
        """The d with normals @ d >= short and the least |root' d|, or 0 if there is none.

        This is Lawson and Hanson's least-distance programme.
        """
        normals = linalg.solve_triangular(root, self.normals.T, lower=True)
        system = np.vstack([normals, short]) / np.maximum(np.linalg.norm(normals, axis=0), 1e-100)
        unit = system[-1].max()
        system[-1] /= unit
        goal = np.eye(len(system))[-1]
        residual = system @ optimize.nnls(system, goal, maxiter=30 * max(system.shape))[0] - goal
        if residual[-1] > -1e-13:
            return np.zeros(len(root))
        return linalg.solve_triangular(root.T, -residual[:-1] * unit / residual[-1])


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
