"""The partial likelihood and its derivatives, from sums by event time. No row is sorted.

With r = w exp(eta), one pass sums r z by place, and running sums from the last time give R, the sum over each risk
set. Under Efron's rule (1977), the j-th of d tied events sees R - (j / d) E, where E is the sum over those events.
Its mean of z is then a + c_j b, for a = R / R[0] and b = (E[0] a - E) / R[0]. A second pass gives the information.
Everything here is in the columns of Z, whose first is ones.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ssppy.compiled import kernel
from ssppy.likelihoods.model import Response
from ssppy.matrix.block import Block, as_dense
from ssppy.solvers.rows import Rows, predictors
from ssppy.survival.event_times import EventTimes
from ssppy.survival.intervals import Accrued, pass_down
from ssppy.survival.place_sums import PlaceSums

_LARGEST_ETA, _LARGEST_SUM = 700.0, 1e280  # a clipped predictor makes any risk set that has it too large to be valid
# Late entries are taken off running sums, which multiplies rounding error by the largest sum so far over the present
# one. Beyond these, for any event time or on average, the sums are made in a tree instead.
_MOST_GROWTH, _MOST_MEAN_GROWTH = 1e8, 1e3
_TILE_CELLS = 500_000


def risks(block: Block, response: Response, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's eta and exp(eta)."""
    eta = predictors(block, coef, response.offset)[0]
    return eta, np.exp(clipped := np.minimum(eta, _LARGEST_ETA), out=clipped)


@dataclass(frozen=True)
class RiskSets:
    """The sums at one value of the coefficients. Over a slot's tied events, u_j is R[0] over what the j-th sees."""

    times: EventTimes
    coef: np.ndarray
    loss: float  # minus the log partial likelihood; infinite if it overflows
    gradient: np.ndarray
    eta_sum: float  # over all rows
    means: np.ndarray  # a, by slot
    gaps: np.ndarray  # b, by tied slot
    hazard: np.ndarray  # by slot: the mean weight of its events, times the sum of u_j, over R[0]
    # By tied slot, the mean weight times the sums of: c_j; c_j²; (j / d) u_j / R[0]; c_j u_j / R[0]; c_j² / R[0].
    # The third is the part of `hazard` that the tied events themselves are spared. The last two multiply b.
    ties: np.ndarray
    variance: np.ndarray  # of `hazard`, for known coefficients
    in_tree: bool  # whether running sums would lose too many digits

    @classmethod
    def at(cls, rows: Rows, times: EventTimes, coef: np.ndarray, in_tree: bool = False) -> "RiskSets":
        """One pass, or two if it turns out to need the tree."""
        n_inner, slots = (len(times.times), times.slots_of_places) if in_tree else (0, None)
        sums, of_events, event_etas, eta_sum = rows.fold(partial(_risk_sums, coef, n_inner + times.n_places, slots))
        pass_down(table := sums.total(), n_inner)
        sets = cls.of_sums(times, coef, table[n_inner:], of_events, event_etas, eta_sum, in_tree)
        del sums, table  # before any second pass
        return sets or cls.at(rows, times, coef, True)

    @classmethod
    @np.errstate(all="ignore")
    def of_sums(
        cls,
        times: EventTimes,
        coef: np.ndarray,
        table: np.ndarray,
        of_events: Any,
        event_etas: float,
        eta_sum: float,
        in_tree: bool = False,
    ) -> "RiskSets | None":
        """None if taking off the late entries left too few digits."""
        (hazard, variance), ties = np.zeros((2, len(times.times))), np.zeros((5, len(times.tied)))
        by_slot = times.event_places, times.counts, times.weights, hazard, variance
        logs, growth = _sweep(table, times.firsts, in_tree, *by_slot, ties)
        if growth > _MOST_MEAN_GROWTH * times.n_events:
            return None
        means, gaps = np.split(table, [len(hazard)])
        gradient = of_events - times.weights @ means - ties[0] @ gaps
        loss = logs - event_etas if np.isfinite(logs - event_etas + gradient.sum()) else np.inf
        return cls(times, coef, loss, gradient, eta_sum, means, gaps, hazard, ties, variance, in_tree)

    def cumulative_hazard(self, by_slot: np.ndarray | None = None) -> Accrued:
        """`by_slot` weights each event time."""
        factor = np.ones(len(self.hazard)) if by_slot is None else by_slot
        return Accrued.of(self.times, self.hazard * factor, self.ties[2] * factor[self.times.tied], self.in_tree)

    def hazard_times_means(self, out: np.ndarray | None = None) -> np.ndarray:
        """By slot, the sum over its events of their step in the hazard times the mean z that they see."""
        steps = np.multiply(self.means, self.hazard[:, None], out=out)
        steps[self.times.tied] += self.gaps * self.ties[3][:, None]
        return steps

    @np.errstate(all="ignore")
    def information(self, rows: Rows, by_slot: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """One pass: the sum over events of the risk set's covariance of z, and the diagonal before centring."""
        squares = as_dense(rows.fold(partial(_expected_squares, self.coef, self.cumulative_hazard(by_slot))))
        tied, factor = self.times.tied, np.ones(len(self.hazard)) if by_slot is None else by_slot
        cross = _products(self.means[tied], self.ties[0] * factor[tied], self.gaps)
        centre = _products(self.means, self.times.weights * factor, self.means) + cross + cross.T
        return squares - centre - _products(self.gaps, self.ties[1] * factor[tied], self.gaps), squares.diagonal()


def _risk_sums(coef: np.ndarray, size: int, tree_slots: Any, block: Block, response: Response) -> tuple:
    eta, risk = risks(block, response, coef)
    events = response.weighted(response.y[0].astype(float))
    sums = PlaceSums.of(block, response.y, response.weighted(risk), size, tree_slots)
    return sums, block.transposed_times(events), events @ eta, eta.sum()


def _expected_squares(coef: np.ndarray, hazard: Accrued, block: Block, response: Response) -> Any:
    expected = risks(block, response, coef)[1] * hazard.while_at_risk(response.y)
    return block.compact_gram(response.weighted(expected))


def _products(left: np.ndarray, weights: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left' diag(weights) right, without a copy of either."""
    width = left.shape[1]
    tiles = (slice(start, start + _TILE_CELLS // width) for start in range(0, len(left), _TILE_CELLS // width))
    return sum(((left[tile].T * weights[tile]) @ right[tile] for tile in tiles), np.zeros((width, width)))


@kernel
def _sweep(
    table: Any,
    firsts: Any,
    in_tree: bool,
    event_places: Any,
    counts: Any,
    weights: Any,
    hazard: Any,
    variance: Any,
    ties: Any,
) -> tuple[float, float]:
    """Turn `table` into a and b, and fill the last three. From a tree, it has each risk set's sum already.

    It returns the weighted sum of the log denominators, and the sum over events of the growth of rounding error.
    """
    logs, growth, running = 0.0, 0.0, np.empty(table.shape[1])
    for stratum in range(len(firsts) - 1):
        running[:], table[firsts[stratum]], largest = 0.0, 0.0, 0.0
        for slot in range(firsts[stratum + 1] - 1, firsts[stratum], -1):
            place = event_places[slot]
            if in_tree:
                running[:], largest = 0.0, 0.0
            for j in range(len(running)):
                running[j] += table[slot, j] if place == slot else table[slot, j] + table[place, j]
            total, largest = running[0], max(largest, running[0])
            if largest > _MOST_GROWTH * total:
                return np.inf, np.inf
            if not 1 / _LARGEST_SUM < total < _LARGEST_SUM:
                return np.inf, 0.0
            growth += counts[slot] * largest / total
            for j in range(len(running)):
                table[slot, j] = running[j] / total
            logs += weights[slot] * np.log(total)
            hazard[slot], variance[slot] = weights[slot] / total, weights[slot] / total**2
            if place != slot:
                share, weight = table[place, 0] / total, weights[slot] / counts[slot]
                for j in range(len(running)):
                    table[place, j] = share * table[slot, j] - table[place, j] / total
                log_u, c, cc, cu = _efron_sums(int(counts[slot]), share)
                logs -= weight * log_u
                hazard[slot] += weight * share * c / total  # since u_j = 1 + share c_j
                variance[slot] += weight * share * (c + cu) / total**2
                tie = place - len(hazard)
                ties[0, tie], ties[1, tie], ties[2, tie] = weight * c, weight * cc, weight * c / total
                ties[3, tie], ties[4, tie] = weight * cu / total, weight * cc / total
    return logs, growth


@kernel
def _efron_sums(d: int, share: float) -> Any:
    """The sums over j < d of log u, c, c² and c u, for u = 1 / (1 - share j / d) and c = u j / d."""
    log_u = sum_c = sum_cc = 0.0
    for start in range(0, d, 24):
        product = 1.0  # of values up to d, so it cannot overflow
        for j in range(start, min(start + 24, d)):
            inverse = 1 / (d - share * j)
            product *= d * inverse
            sum_c += j * inverse
            sum_cc += (j * inverse) ** 2
        log_u += np.log(product)
    return log_u, sum_c, sum_cc, sum_c + share * sum_cc
