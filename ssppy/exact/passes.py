"""A pass over all rows as an objective for Newton's method, with the sums that a covariance needs."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ssppy.inference.leverage import largest_curvature
from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.basis import stacked
from ssppy.matrix.block import Block, mixed
from ssppy.solvers.damped import inverse
from ssppy.solvers.newton import Derivatives
from ssppy.solvers.objective import evaluate
from ssppy.solvers.rows import Rows, compact_stacked_gram
from ssppy.solvers.sweep import BlockTerms

LEAST_UNEXPLAINED = 0.005  # below it, cross products need double precision


@dataclass(frozen=True)
class Extent:
    """How far out some rows lie: `Moments.largest` and `cubes`, and `largest_curvature`. ``+`` is the fold's merge."""

    largest: np.ndarray
    cubes: np.ndarray
    curvature: float

    def __add__(self, other: "Extent") -> "Extent":
        largest = np.maximum(self.largest, other.largest)
        return Extent(largest, self.cubes + other.cubes, max(self.curvature, other.curvature))


class RowSums(NamedTuple):
    """Sums over all rows at the fit. The matrices are in the columns of Z, with one set for each predictor."""

    n: int  # rows with some weight
    pearson: float
    information: Any  # expected
    meat: np.ndarray
    extent: Extent
    hessian: Any  # observed


def _row_sums(model: Model, block: Block, response: Response, terms: BlockTerms) -> tuple:
    _, eta, scores, curvature, moments, meat = terms
    expected = model.curvature(eta) if model.has_dispersion or not model.canonical else np.empty(0)
    return (
        len(block) if response.weights is None else np.count_nonzero(response.weights),
        np.nansum(response.weighted(scores[0] ** 2 / expected[0, 0])) if model.has_dispersion else 0.0,
        0.0 if model.canonical else compact_stacked_gram(block, response.weighted(expected)),
        meat,
        Extent(
            moments.largest,
            moments.cubes,
            largest_curvature(curvature if model.canonical else response.weighted(expected)),
        ),
    )


def least_unexplained(gram: np.ndarray) -> float:
    """The least share of a column's squared length that the other columns leave unexplained; 0 after an overflow."""
    return float(np.min(1 / (np.diag(inverse(gram)) * np.diag(gram)))) if np.isfinite(gram).all() else 0.0


class Passes:
    """The loss of `rows` as an objective. A pass sums in the columns of Z, and its sums are mixed once.

    With `single`, cross products have six digits, unless the last pass found the columns nearly collinear. They become
    so as coefficients run off to infinity, and rounding error would then stall Newton's steps.
    """

    def __init__(self, model: Model, rows: Rows, with_meat: bool = False, single: bool = False) -> None:
        basis, self.single, self.with_meat = rows.basis, single, with_meat
        self._model, self._mix, self._extra = model, stacked(basis.mix, model.k), partial(_row_sums, model)
        self._rows = rows.in_basis(basis.unmixed())
        self._was_collinear = False

    def mixed(self, matrix: Any) -> Any:
        return mixed(matrix, self._mix)

    def __call__(self, coef: np.ndarray) -> Derivatives:
        single = self.single and not self._was_collinear
        at = evaluate(self._model, self._rows, self._mix @ coef, 2, self._extra, single, self.with_meat)
        sums = RowSums._make([*at.extra, at.hessian])
        sums = sums._replace(information=at.hessian) if self._model.canonical else sums
        with np.errstate(all="ignore"):
            hessian = self.mixed(at.hessian)
            self._was_collinear = self.single and not least_unexplained(hessian) > LEAST_UNEXPLAINED
            return Derivatives(at.loss, self._mix.T @ at.gradient, hessian, at.unit, sums)

    @np.errstate(all="ignore")
    def with_hessian_of(self, known: Derivatives, coef: np.ndarray) -> Derivatives:
        """A cheaper pass, for the loss and the gradient alone."""
        at = evaluate(self._model, self._rows, self._mix @ coef, order=1)
        return known._replace(loss=at.loss, gradient=self._mix.T @ at.gradient)
