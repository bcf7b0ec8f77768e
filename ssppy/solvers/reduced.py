"""A few rows that stand for all N in a least-squares problem: an exact factor, or a sketch."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ssppy.formula.joining import require_same_model
from ssppy.formula.level_counts import LevelCounts
from ssppy.matrix.basis import Basis
from ssppy.matrix.design import Design, Product
from ssppy.matrix.rank import require_columns, triangle, without_aliased_columns
from ssppy.records import record


class Solved(NamedTuple):
    """The basis's columns are orthonormal, so the covariance of `coef` is a multiple of the identity."""

    basis: Basis
    coef: np.ndarray
    rss: float
    tss: float


@record("reduced")
@dataclass(frozen=True)
class Reduced:
    """`matrix` has the design's columns Z, then the response less its offset, and their cross products.

    Z has a column for every level, so contrasts apply afterwards and later rows may bring new levels.
    """

    design: Design
    level_counts: LevelCounts
    matrix: np.ndarray
    shift: np.ndarray  # taken off the numeric columns, and last off the response

    def shifted(self, shift: np.ndarray) -> "Reduced":
        matrix = self.matrix.copy()
        matrix[:, _numbers(self.design)] -= np.outer(matrix[:, 0], shift - self.shift)
        return replace(self, matrix=matrix, shift=shift)

    def _means(self) -> np.ndarray:
        """Of the numeric columns and the response."""
        ones = self.matrix[:, 0]
        return self.shift + ones @ self.matrix[:, _numbers(self.design)] / max(ones @ ones, 1e-300)

    def _stored(self, rows: bool) -> "Reduced":
        """`shift` comes from the first usable rows, and may be one of them."""
        return self if rows or not self.shift.any() else self.shifted(self._means())

    def model_columns(self) -> np.ndarray:
        """The rows in the columns of X, and last the response."""
        matrix = self.shifted(np.zeros_like(self.shift)).matrix
        return np.column_stack([matrix[:, :-1] @ self.design.expansion(), matrix[:, -1]])

    def within(self, design: Design) -> "Reduced":
        """The same rows under a design with more levels, fewer terms, or another column as its response."""
        own, response = self.design, design.variables.response
        place: dict[Product, int] = {product: j for j, product in enumerate(own.numeric)}
        last = -1 if response == own.variables.response else place[((str(response), None),)]
        numbers = [*(place[product] for product in design.numeric), last]
        matrix = np.zeros((len(self.matrix), design.z_width + 1))
        matrix[:, 0] = self.matrix[:, 0]
        matrix[:, _numbers(design)] = self.matrix[:, _numbers(own)[numbers]]
        spans = {(lookup.factors, lookup.product): span for lookup, span in zip(own.lookups, own.spans)}
        for lookup, span in zip(design.lookups, design.spans):
            codes = [{level: j for j, level in enumerate(design.levels[v])} for v in lookup.factors]
            places = [[code[level] for level in own.levels[v]] for code, v in zip(codes, lookup.factors)]
            cells = np.ravel_multi_index(np.ix_(*places), list(map(len, codes))).ravel()
            matrix[:, span.start + cells] = self.matrix[:, spans[lookup.factors, lookup.product]]
        return Reduced(design, self.level_counts, matrix, self.shift[numbers])

    def beside(self, other: "Reduced") -> tuple["Reduced", np.ndarray]:
        """These rows, counting both sets and with the levels of both, and the other's matrix to match."""
        require_same_model(self.design.variables, other.design.variables)
        level_counts = self.level_counts.merge(other.level_counts)
        design = Design.from_counts(self.design.variables, level_counts)
        return replace(self.within(design), level_counts=level_counts), other.within(design).shifted(self.shift).matrix

    def solve(self) -> Solved:
        design, ones = self.design, self.matrix[:, 0]
        intercept, mix = design.variables.intercept, Basis.original(design).mix
        centred = self.shifted(self._means() * intercept)
        factor = triangle(np.column_stack([centred.matrix[:, :-1] @ mix, centred.matrix[:, -1]]))
        shift = centred.shift
        del centred
        taken_off = shift[:-1] @ mix[1 : len(shift)]
        kept = require_columns(without_aliased_columns(factor[:-1, :-1], taken_off * np.linalg.norm(ones)))
        factor = factor if len(kept) == len(taken_off) else triangle(factor[:, [*kept, -1]])
        whiten = np.zeros((len(taken_off), len(kept)))
        whiten[kept] = linalg.lapack.dtrtri(factor[:-1, :-1])[0]
        to_original, coef = whiten.copy(), factor[:-1, -1].copy()
        to_original[0] -= taken_off @ whiten
        coef[0] += shift[-1] * factor[0, 0]
        basis = Basis(design, shift[:-1], mix @ whiten, to_original, kept)
        return Solved(basis, coef, factor[-1, -1] ** 2, np.sum(factor[int(intercept) :, -1] ** 2))


def _numbers(design: Design) -> np.ndarray:
    return np.append(np.arange(1, 1 + len(design.numeric)), -1)


def goodness(solved: Solved, n: int, rss: float) -> dict[str, float]:
    """lm's sigma and R², given the residual sum of squares of all `n` rows."""
    df, intercept = n - len(solved.coef), solved.basis.design.variables.intercept
    unexplained = min(rss / solved.tss, 1.0) if solved.tss else np.nan
    return {
        "sigma": float(np.sqrt(rss / df)) if df > 0 else np.nan,
        "rsquared": float(1 - unexplained),
        "rsquared_adj": float(1 - unexplained * (n - intercept) / df) if df > 0 else np.nan,
    }
