"""The D-optimal design that may take part of a row: the convex relaxation of picking whole rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ssppy.designs.exchange import Candidates, log_det
from ssppy.matrix.numeric_columns import NumericColumns
from ssppy.solvers.damped import inverse_of

_LEAST_LEVELS = 30  # with fewer, the whole information matrix costs as little


@dataclass(frozen=True)
class WithinLevels:
    """Candidates for a model with a large factor, whose diagonal block of the information is eliminated.

    With m the shares' sum in each level and S the scatter of the other columns x about their level's mean, the
    determinant is proportional to prod(m) det S, and a row's sensitivity is 1 / m + (x - mean)' S⁻¹ (x - mean).
    The information is held as the k + 1 rows of [sums of 1 and x by level | cross products of 1 and x].
    """

    levels: np.ndarray  # each row's level
    n_levels: int
    columns: np.ndarray  # ones and the k other columns, k + 1 by rows

    @property
    def rank(self) -> int:
        return self.n_levels + len(self.columns) - 1

    @cached_property
    def _numeric(self) -> NumericColumns:
        return NumericColumns.of_matrix(self.columns)

    def information(self, shares: np.ndarray) -> np.ndarray:
        return np.hstack([self._numeric.cell_sums(self.levels, self.n_levels, shares).T, self._numeric.gram(shares)])

    def _eliminated(self, information: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """m, the levels' means, and S."""
        totals, sums = np.maximum(information[0, : self.n_levels], 1e-13), information[1:, : self.n_levels]
        return totals, sums / totals, information[1:, self.n_levels + 1 :] - (sums / totals) @ sums.T

    def log_det(self, information: np.ndarray) -> float:
        totals, _, scatter = self._eliminated(information)
        return np.log(totals).sum() + log_det(scatter) if totals.min() > 1e-13 else -np.inf

    def sensitivities(self, information: np.ndarray) -> np.ndarray:
        totals, means, scatter = self._eliminated(information)
        if not len(scatter):
            return (1 / totals).take(self.levels)
        centred = np.vstack([np.zeros(self.n_levels), means]).take(self.levels, axis=1)
        np.subtract(self.columns, centred, out=centred)
        within = NumericColumns.of_matrix(centred).forms(np.pad(inverse_of(scatter), (1, 0)))
        return (1 / totals).take(self.levels) + within


def simplified(candidates: Candidates) -> Candidates | WithinLevels:
    """Eliminate a factor that has a free mean for each level, if it makes up most of the columns."""
    basis, design = candidates.basis, candidates.basis.design
    for lookup, (levels, _) in zip(design.lookups, candidates.block.cells):
        if not lookup.product and lookup.size >= max(_LEAST_LEVELS, 0.8 * len(basis)):
            own = [*design.term_columns[":".join(lookup.factors)], *[0] * design.variables.intercept]
            others = np.flatnonzero(~np.isin(basis.columns, own))
            if len(basis) - len(others) == lookup.size:
                x = candidates.block.times(np.eye(len(basis))[:, others])
                return WithinLevels(levels, lookup.size, np.vstack([np.ones(len(levels)), x]))
    return candidates


def top_sum(values: np.ndarray, count: int) -> float:
    return float(np.partition(values, -count)[-count:].sum())


def _onto_shares(values: np.ndarray, scales: np.ndarray, total: int) -> np.ndarray:
    """`values` less a multiple of `scales`, clipped to [0, 1] and summing to `total`, by Newton's steps."""
    low, high, shift = ((values - 1) / scales).min(), (values / scales).max(), 0.0
    for _ in range(200):
        shares = np.clip(values - shift * scales, 0, 1)
        if abs(excess := shares.sum() - total) < 1e-10 * total:
            break
        low, high = (shift, high) if excess > 0 else (low, shift)
        shift += excess / max(scales @ ((shares > 0) & (shares < 1)), 1e-100)
        shift = shift if low < shift < high else (low + high) / 2
    return shares


def relaxed_design(rows: Candidates | WithinLevels, size: int, start: np.ndarray, tolerance: float) -> np.ndarray:
    """Shares in [0, 1] that sum to `size` and maximise the determinant, by spectral projected gradients.

    By the equivalence theorem they do when the `size` highest sensitivities sum to the rank.
    """
    if size >= len(start):
        return np.ones(len(start))
    shares = best = _onto_shares(start, np.ones(len(start)), size)
    information, least = rows.information(shares), np.inf
    gradient, recent = rows.sensitivities(information), [rows.log_det(information)]
    step = size / rows.rank
    for steps in range(400):
        if (gap := top_sum(gradient, size) / rows.rank - 1) < least:
            best, least = shares, gap
        # The last digit can take hundreds of steps where many rows nearly tie, and buys next to nothing.
        if least < tolerance * min(1 + (steps / 25) ** 2, 8):
            break
        # Steps in proportion to shares move a kind of row as fast whether it has few copies or many.
        scales = shares + 0.01 * size / len(shares)
        level = np.partition(gradient, -size)[-size]
        target = _onto_shares(shares + step * scales * (gradient - level), scales, size)
        move, change, length = target - shares, rows.information(target) - information, 1.0
        slope = gradient @ move
        while (value := rows.log_det(information + length * change)) < min(recent[-8:]) + 1e-4 * length * slope:
            if (length := length / 2) < 1e-9:
                return best
        shares, information = shares + length * move, information + length * change
        before, gradient = gradient, rows.sensitivities(information)
        if not (bend := move @ (before - gradient)) > 0:
            break
        step = min(length * (move @ (move / scales)) / bend, 1e6 * size)
        recent.append(value)
    return best
