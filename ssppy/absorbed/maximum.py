"""The maximum of the likelihood over the coefficients and the effects, or the rows that keep it from having one."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ssppy.absorbed.pruning import Pruned
from ssppy.absorbed.rows import Piece
from ssppy.absorbed.within import EXACT, Within, Working
from ssppy.errors import FitError
from ssppy.formula.frame import Frame
from ssppy.likelihoods.binomial import Binomial
from ssppy.likelihoods.glm import Glm
from ssppy.likelihoods.model import Response
from ssppy.solvers.newton import Derivatives, Solution, minimise

SEPARATING_MOVE = 0.05  # of a row's predictor, in a step that gains next to nothing
_TOLERANCE = 1e-14  # the mean squared move of the predictors, in units of a row's standard deviation


class Maximum(NamedTuple):
    coef: np.ndarray  # of the columns, then of the levels
    within: Within  # there, with the expected information as its weights
    loss: float


class Separation(NamedTuple):
    positions: np.ndarray  # of the rows, in the data
    direction: np.ndarray  # coefficients that move these rows' predictors by over SEPARATING_MOVE, and no others


def first_problem(pruned: Pruned) -> Within:
    """Least squares for a linear model. For another, the first step of IRLS, from means near the responses."""
    model = pruned.rows.model
    if model.is_linear:
        return Within(pruned.rows, partial(_centred_response, pruned.mean))
    return Within(pruned.rows, partial(_near_response, model, pruned.mean, _null_predictor(pruned)))


def _null_predictor(pruned: Pruned) -> float:
    return float(pruned.rows.model.null_predictor(Response(np.array([pruned.mean]), None, None))[0])


def _centred_response(mean: float, piece: Piece) -> Working:
    response = piece.response
    z = response.y - mean if response.offset is None else response.y - response.offset - mean
    return Working(0.0, response.weighted(np.ones(len(z))), response.weighted(z))


def _near_response(model: Glm, mean: float, null: float, piece: Piece) -> Working:
    response, y = piece.response, piece.response.y
    # A zero that starts far below the other responses has too little weight to show that it is separated.
    lift = max(min(abs(mean), 1), abs(mean) / 1000) / 2
    mu = (y + 0.5) / 2 if isinstance(model, Binomial) else y + lift
    eta = np.nan_to_num(model.link(mu), nan=null, posinf=null, neginf=null)[None]
    weights, centred = model.curvature(eta)[0, 0], eta[0] - null - (0 if response.offset is None else response.offset)
    return Working(0.0, response.weighted(weights), response.weighted(weights * centred + model.score(eta, y)[0]))


def _derivatives(model: Glm, coef: np.ndarray, observed: bool, piece: Piece) -> Working:
    eta, response = piece.eta(coef), piece.response
    loss, scores, curvature = model.derivatives(eta, response, 2)
    curvature = curvature if observed or model.canonical else model.curvature(eta)
    return Working(loss, response.weighted(np.maximum(curvature[0, 0], 0)), response.weighted(scores[0]))


class Search:
    """Newton's method from the `first` problem, whose columns are independent. Each step costs one pass."""

    def __init__(self, pruned: Pruned, first: Within) -> None:
        self._pruned, self._last, self.rows = pruned, first, first.rows
        # A step needs the effects only to a small share of what they leave of the columns.
        shares = np.abs(np.diag(first.root())[:-1]) / np.sqrt(np.diag(first.gram)[1:-1])
        self._precision = max(1e-3 * shares.min(initial=1), EXACT)
        self.start = self._with_constant(first.solve())

    def _with_constant(self, coef: np.ndarray) -> np.ndarray:
        pruned, p = self._pruned, self.rows.n_columns
        coef[p : p + self.rows.starts[1]] += pruned.mean if self.rows.model.is_linear else _null_predictor(pruned)
        return coef

    def _objective(self, coef: np.ndarray, expected: bool = False) -> Derivatives:
        model = self.rows.model
        # The observed curvature serves where it is surely positive.
        observed = not expected and model.is_concave and model.bounds == (-np.inf, np.inf)
        within = Within(self.rows, partial(_derivatives, model, coef, observed), self._last)
        within.precision = self._precision
        self._last = within if within.is_finite else self._last
        unit = within.unit + 1e-14 * within.gram[0, 0] / within.n  # above 0 even if the fit is perfect
        return Derivatives(within.loss if within.is_finite else np.inf, within.gradient, within, unit)  # type: ignore[arg-type]

    def _shortened(self, coef: np.ndarray, step: np.ndarray) -> np.ndarray:
        p = self.rows.n_columns
        return step / max(np.abs(step[p:]).max() / (self.rows.model.longest_move + np.abs(coef[p:]).max()), 1)

    def _descend(self, coef: np.ndarray, at: Derivatives, tolerance: float) -> Solution:
        found = minimise(self._objective, coef, at, shorten=self._shortened, tolerance=tolerance, lengthen=False)
        if not found.converged:
            raise FitError(
                f"The fit with absorbed effects did not converge ({self.rows.model.describe()}). Some rows' means may "
                "tend to the end of their valid range. Try the log or logit link, or fewer effects."
            )
        return found

    def maximum(self, start: np.ndarray, model: Glm) -> Maximum | Separation:
        self.rows, n = replace(self.rows, model=model), self._pruned.n
        if model.is_linear:
            return Maximum(start, self._last, self._last.root()[-1, -1] ** 2 / 2)
        if not np.isfinite((at := self._objective(start)).loss):
            at = self._objective(start := self._with_constant(np.zeros_like(start)))
        if not np.isfinite(at.loss):
            raise FitError(f"No start gives every row a valid mean ({model.describe()}). Try the log or logit link.")
        if model.can_separate:
            # Separation shows as steps that gain next to nothing, yet keep moving some rows toward a perfect fit.
            # Levels with tiny means hide it until they settle, so the last tolerance is repeated, a step at a time.
            for tolerance in max(1e-8 * n, 1e-4) * 0.1 ** np.minimum(np.arange(30), 4):
                found = self._descend(start, at, tolerance)
                start, at = found.coef, self._objective(found.coef)
                if (moved := self._moved_rows(start, found.step, at.hessian.solve())) is None:  # type: ignore[attr-defined]
                    break
                if moved.positions.size:
                    return moved
            else:
                raise FitError("It could not be settled whether the columns and effects separate the response.")
        found = self._descend(start, at, _TOLERANCE * n)
        at = found.at if model.canonical else self._objective(found.coef, expected=True)
        return Maximum(found.coef, at.hessian, at.loss)  # type: ignore[arg-type]

    def _moved_rows(self, coef: np.ndarray, before: np.ndarray, step: np.ndarray) -> Separation | None:
        """None if no row moves far in both steps. It has no rows if that is not yet clearly separation."""
        p, within = self.rows.n_columns, self._last
        in_errors = np.abs(step[:p]) @ within.lengths / np.sqrt(within.gram[0, 0] / within.n)
        # `in_errors` is weighted, so it misses rows whose means are already near 0. Their steps do not shrink.
        is_steady = (np.abs(step[:p]) > np.abs(before[:p]) / 3) & (np.abs(step[:p]) > 1e-3 * np.abs(coef[:p]))
        if not is_steady.any() and in_errors + np.abs(step[p:]).max() < SEPARATING_MOVE / 50:
            return None
        positions, n_far, n_unclear = self.rows.fold(partial(_moves, self.rows.model, before, step))
        if not n_far:
            return None
        return Separation(np.empty(0, int) if n_unclear else np.concatenate(positions), step)


def _moves(model: Glm, before: np.ndarray, step: np.ndarray, piece: Piece) -> tuple:
    y, move = piece.response.y, piece.predictor(step)
    gain = model.margins(move, y)
    is_separated = (gain > SEPARATING_MOVE) & (gain > model.margins(piece.predictor(before), y) / 3)
    is_unclear = ~is_separated & (np.abs(move) - np.maximum(gain, 0) > SEPARATING_MOVE / 50)
    is_unclear &= piece.response.weighted(np.ones(len(y))) > 0
    positions = piece.frame.positions(piece.rows.start + np.flatnonzero(is_separated))
    return [positions], np.count_nonzero(np.abs(move) > SEPARATING_MOVE), np.count_nonzero(is_unclear)


def null_loss_with_offsets(model: Glm, pruned: Pruned) -> float:
    """The loss of a constant and the offsets, or NaN if it has no minimum."""

    def objective(constant: np.ndarray) -> Derivatives:
        loss, score, curvature = pruned.rows.fold_frames(partial(_null_sums, model, constant), "Fitting the constant")
        return Derivatives(loss if np.isfinite(loss) else np.inf, np.array([score]), np.array([[curvature]]))

    start = np.array([_null_predictor(pruned)])
    if not np.isfinite((at := objective(start)).loss):
        return np.nan
    limit = model.longest_move
    found = minimise(objective, start, at, shorten=lambda _, step: np.clip(step, -limit, limit))
    return found.at.loss if found.converged else np.nan


def _null_sums(model: Glm, constant: np.ndarray, frame: Frame, codes: np.ndarray) -> tuple:
    response = model.observe(frame)
    loss, scores, curvature = model.derivatives((constant + response.offset)[None], response, 2)
    return loss, response.weighted(scores).sum(), response.weighted(curvature).sum()
