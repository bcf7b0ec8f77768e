"""Finds the directions of recession, along which a likelihood rises for ever, as for a level with no events.

Along such a direction no row's margin (`Model.margins`) falls and some rise. Near the supremum, the margins that can
rise are those whose loss has all but vanished: the rows in doubt. So the direction lies in the null space of the
other rows, and a linear programme on the rows in doubt proves that it exists, or that it does not.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg, optimize, sparse

from ssppy.errors import FitError
from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.basis import stacked
from ssppy.matrix.block import Block, as_dense
from ssppy.solvers.rows import Rows, Sample, lowest_rows, predictors, stacked_gram

_IN_DOUBT = 1e-5  # a weighted slope of the loss under this share of the mean weight
_SINGULAR = 1e-13  # the share of a squared length that is rounding error
_ZERO = 1e-9  # a margin's rate of change, as a share of the lengths of the row and of the direction


@dataclass(frozen=True)
class Separation:
    direction: np.ndarray  # along it every separated margin rises, and no other moves
    flat: np.ndarray  # orthonormal columns: the directions that only the separated rows inform
    distance: float  # how far along `direction` the separated rows' loss has vanished


def find_separation(model: Model, rows: Rows, sample: Sample, coef: np.ndarray) -> Separation | None:
    """`coef` is near the supremum on `rows`. `sample` is some of them, and usually rules separation out."""
    if not model.can_separate:
        return None
    least = _IN_DOUBT * (sample.weights.mean() if rows is sample else sample.weights.min())
    doubt = _Doubt(model, coef, least)
    with np.errstate(all="ignore"):
        if (rows is sample or sample.is_well_conditioned) and not doubt.in_doubt(sample.block, sample.observed).any():
            return None
        flat = doubt.null_space(sample)
        if flat.size and rows is not sample:
            flat = doubt.null_space(rows)
        return _by_programme(doubt, rows, flat)


@dataclass(frozen=True)
class _Doubt:
    model: Model
    coef: np.ndarray
    least: float

    def in_doubt(self, block: Block, response: Response) -> np.ndarray:
        """For each margin, C by rows. A row of no weight has none."""
        slopes = self.model.margin_slopes(predictors(block, self.coef, response.offset), response.y)
        return response.weighted(np.where(response.weighted(np.ones(1)) > 0, slopes, np.inf)) < self.least

    def _gram(self, block: Block, response: Response) -> np.ndarray:
        squares = self.model.margin_squares(~self.in_doubt(block, response), response.y)
        return stacked_gram(block, squares if response.weights is None else squares * (response.weights > 0))

    def null_space(self, rows: Rows) -> np.ndarray:
        """The directions that move no margin but those in doubt, as orthonormal columns."""
        basis = rows.basis
        mix, z = stacked(basis.mix, self.model.k), basis.unmixed()
        on_z = rows.in_basis(z).fold(replace(self, coef=mix @ self.coef)._gram)
        # A column's rounding error is in proportion to its length before any cancellation.
        lengths = abs(mix).T @ np.sqrt(np.maximum(np.diag(on_z), 0))
        lengths[lengths == 0] = 1
        cosines = mix.T @ (mix.T @ on_z).T / lengths / lengths[:, None]
        root, order, rank, _ = linalg.lapack.dpstrf(cosines, tol=_SINGULAR)
        null = np.empty((len(order), len(order) - rank))
        null[order[:rank] - 1] = -linalg.solve_triangular(root[:rank, :rank], root[:rank, rank:]) if rank else 0
        null[order[rank:] - 1] = np.eye(len(order) - rank)
        return np.linalg.qr(null / lengths[:, None])[0]

    def _rates(self, flat: np.ndarray, block: Block, response: Response) -> np.ndarray:
        """For each margin in doubt that `flat` can move, its rate along each of the columns."""
        which, rows = np.nonzero(self.in_doubt(block, response))
        picked, y, each = block.take(rows), response.y[rows], np.arange(len(rows))
        rates = np.column_stack([self.model.margins(predictors(picked, column), y)[which, each] for column in flat.T])
        return rates[np.linalg.norm(rates, axis=1) > _ZERO * np.sqrt(_squared_lengths(picked))]

    def not_rising(self, flat: np.ndarray, along: np.ndarray, most: int, block: Block, response: Response) -> tuple:
        """The margins that `flat` @ `along` fails to raise: its cosine with each one's rates, and those as units."""
        rates = self._rates(flat, block, response)
        rates = np.unique((rates / np.linalg.norm(rates, axis=1, keepdims=True)).round(13), axis=0)
        cosines = rates @ along / (np.linalg.norm(along) or 1.0)
        rows = np.argsort(cosines, kind="stable")[: min(most, np.count_nonzero(cosines < _ZERO))]
        return cosines[rows], rates[rows]

    def distance(self, direction: np.ndarray, block: Block, response: Response) -> float:
        """How far to go until every margin that rises is far; minus infinity if none rises."""
        rates = self.model.margins(predictors(block, direction), response.y)
        rises = rates > 100 * _ZERO * np.linalg.norm(direction) * np.sqrt(_squared_lengths(block))
        values = self.model.margins(predictors(block, self.coef, response.offset), response.y)
        return np.max((self.model.far_margin - values[rises]) / rates[rises], initial=-np.inf)


def _squared_lengths(block: Block) -> np.ndarray:
    """Of each row's numeric part in the working columns, leaving out the products between columns."""
    mix = as_dense(block.mix[: block.numeric.width])
    return block.numeric.times(np.sum(mix**2, axis=1)[None], n_squared=1)[0] + 1e-300


def _by_programme(doubt: _Doubt, rows: Rows, flat: np.ndarray) -> Separation | None:
    """Cutting planes: solve on a few margins, add those that the solution fails to raise, and repeat."""
    along, known = flat.T @ doubt.coef, np.empty((0, flat.shape[1]))
    for _ in range(200):
        if not flat.size:
            return None
        if not len(found := lowest_rows(rows, partial(doubt.not_rising, flat, along), 500 + 4 * flat.shape[1])):
            distance = rows.fold(partial(doubt.distance, flat @ along), max)
            return Separation(flat @ along, flat, max(distance, 0.0)) if distance > -np.inf else None
        known = np.unique(np.vstack([known, found]), axis=0)
        along, rising = _most_rising(known)
        if not rising.all():
            # No direction of recession moves these margins, so they narrow the space.
            space = linalg.null_space(known[~rising], 1e-9)
            flat, along, known = flat @ space, along @ space, known[rising] @ space
    raise FitError("It could not be settled whether the predictors separate the response.")


def _most_rising(rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A z with rates @ z >= 0 that is positive in as many rows as any is, and which rows those are."""
    n, m = rates.shape
    solved = optimize.linprog(
        np.append(np.zeros(m), -np.ones(n)),
        A_ub=sparse.hstack([sparse.csr_array(-rates), sparse.eye_array(n)]),
        b_ub=np.zeros(n),
        bounds=[(-1e8, 1e8)] * m + [(0, 1)] * n,
    )
    if not solved.success:
        raise FitError(f"It could not be settled whether the predictors separate the response: {solved.message}")
    return solved.x[:m], solved.x[m:] > 0.5
