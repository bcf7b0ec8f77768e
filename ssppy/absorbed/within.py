"""One weighted least-squares problem with the effects partialled out: a Newton step, or a whole linear fit.

Its columns are the model's, X, and last the working response z. One pass gives their cross products and their sums by
level. The effects that explain each column follow from those, and so do the cross products of what is left.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ssppy.absorbed.level_solver import LevelSolver
from ssppy.absorbed.level_sums import LevelSums, PairSums, subtract_levels
from ssppy.absorbed.rows import AbsorbedRows, Piece
from ssppy.errors import DataError
from ssppy.matrix.rank import triangle, without_aliased_columns

EXACT = 1e-11  # the residual of the effects' equations, as a share of a column's length
_LEAST_SHARE = 1e-6  # of a column's squared length, left by the effects and earlier columns, to trust cross products


class Working(NamedTuple):
    """Some rows' loss, and each one's weight w and score w z. Prior weights are in all three."""

    loss: float
    weights: np.ndarray
    scores: np.ndarray


class Within:
    """Making one costs a pass. `earlier` has the same columns and similar weights, and its effects are a start."""

    def __init__(
        self, rows: AbsorbedRows, working: Callable[[Piece], Working], earlier: "Within | None" = None
    ) -> None:
        self.rows, self._working = rows, working
        self.loss, self.gram, sums, pairs, self.n, squares = rows.fold(partial(_sums, working, rows.n_levels))
        table, self.pairs = sums.total(), pairs.total()
        self.level_weights, self._sums = table[:, 0].copy(), table[:, 1:]
        self.unit = squares / max(self.gram[0, 0], 1e-300)  # the dispersion, times the mean prior weight
        self.is_finite = bool(abs(self.loss) < 1e250 and np.isfinite(self.gram).all() and np.isfinite(squares))
        self.gradient = np.concatenate([self.gram[1:-1, -1], table[:, -1]])
        self.effects: np.ndarray | None = None if earlier is None else earlier.effects  # levels by columns
        self.is_thin: bool = earlier is not None and earlier.is_thin
        self.precision = EXACT  # to which `solve` finds the effects
        self._solver: LevelSolver | None = None
        self._root, self._root_precision = np.empty((0, 0)), np.inf

    def root(self, precision: float = EXACT) -> np.ndarray:
        """The triangular factor of the weighted X and z, less their effects. If they are ill-conditioned, a pass."""
        if self._root_precision <= precision:
            return self._root
        if not self.is_finite:
            raise DataError("The data holds values so large that their squares overflow. Rescale its columns.")
        if self._solver is None:
            self._solver = LevelSolver(self.level_weights, self.pairs, self.rows.starts[1], self.is_thin)
        squares, scores = np.diag(self.gram)[1:], self._sums[:, -1]
        tolerances = precision**2 * squares
        # Near the maximum the scores' sums are far smaller than their terms, whose rounding still bounds the precision.
        size = np.sum(np.divide(scores**2, self.level_weights, out=0 * scores, where=self.level_weights > 0))
        tolerances[-1] = max(precision**2 * min(size, 1e3 * self.n * self.unit), EXACT**2 * self.n * self.unit)
        if self.effects is not None and np.isinf(self._root_precision):
            self.effects = self.effects * (np.arange(len(squares)) < len(squares) - 1)  # z has changed
        self.effects, explained = self._solver.solve(self._sums, tolerances + 1e-300, self.effects)
        self.is_thin, self._root_precision = self._solver.is_thin, precision
        within = self.gram[1:, 1:] - explained
        if not self.rows.model.is_linear:  # only a linear model uses the last pivot
            within[-1, -1] += squares[-1] + 1e-300
        self._root, failed = linalg.lapack.dpotrf(within)
        if failed or np.any(np.diag(self._root) ** 2 <= _LEAST_SHARE * squares):
            self._root = self.rows.fold(partial(_triangle, self._working, self.padded_effects()), triangle)
        return self._root

    def padded_effects(self) -> np.ndarray:
        """With a column of zeros for the ones, to match `Piece.x`."""
        assert self.effects is not None
        return np.pad(self.effects, ((0, 0), (1, 0)))

    def independent_columns(self) -> np.ndarray:
        """Those that the effects and earlier columns do not explain, by lm's rule with the indicators first."""
        basis = self.rows.basis
        shifts = np.abs(basis.shift @ basis.mix[1 : 1 + len(basis.shift), 1:-1]) * np.sqrt(self.gram[0, 0])
        # The rule allows 1e-12 of what was taken off a column. Of what the effects take off, it should allow 1e-7.
        taken_off = np.maximum(shifts, 1e5 * self.lengths)
        return without_aliased_columns(self.root()[:-1, :-1], taken_off) if len(shifts) else np.empty(0, int)

    @property
    def lengths(self) -> np.ndarray:
        """Of the weighted columns of X, about their means."""
        return np.sqrt(np.maximum(np.diag(self.gram) - self.gram[0] ** 2 / self.gram[0, 0], 0))[1:-1]

    def keep_columns(self, kept: np.ndarray) -> None:
        if len(kept) == self.rows.n_columns:
            return
        columns, root = [*kept, -1], self.root()
        assert self.effects is not None
        self._root, self.effects, self._sums = (
            triangle(root[:, columns]),
            self.effects[:, columns],
            self._sums[:, columns],
        )
        with_ones = [0, *(kept + 1), -1]
        self.rows, self.gram = self.rows.keeping_columns(kept), self.gram[np.ix_(with_ones, with_ones)]

    def solve(self, gradient: np.ndarray | None = None) -> np.ndarray:
        """The least-squares coefficients of the columns, then of the levels: the Newton step for its own `gradient`."""
        root = self.root(self.precision)
        assert self.effects is not None
        coef = linalg.solve_triangular(root[:-1, :-1] + 1e-150 * np.eye(len(root) - 1), root[:-1, -1])
        return np.concatenate([coef, self.effects @ np.append(-coef, 1)])

    def pivots(self) -> np.ndarray:
        """For `minimise`, which follows them only to detect separation. That is found otherwise here."""
        return np.ones(1)


def _sums(working: Callable[[Piece], Working], n_levels: int, piece: Piece) -> tuple:
    loss, weights, scores = working(piece)
    x, weighted = piece.x, piece.x * weights[:, None]
    weighted[:, -1] = scores
    gram = x.T @ weighted
    gram[-1] = gram[:, -1]
    gram[-1, -1] = scores @ (scores / np.maximum(weights, 1e-100))
    sums = LevelSums(n_levels, piece.codes, weighted), PairSums(n_levels, piece.codes, weights)
    return loss, gram, *sums, len(x), scores @ scores


def _triangle(working: Callable[[Piece], Working], effects: np.ndarray, piece: Piece) -> np.ndarray:
    _, weights, scores = working(piece)
    piece.x[:, -1] = scores / np.maximum(weights, 1e-100)
    subtract_levels(piece.codes, effects, piece.x)
    return triangle(piece.x[:, 1:] * np.sqrt(np.maximum(weights, 1e-100))[:, None])
