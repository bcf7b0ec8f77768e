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
from ssppy.survival.place_sums import PlaceSums

_LARGEST_ETA, _LARGEST_SUM = 700.0, 1e280  # a clipped predictor makes any risk set that has it too large to be valid
_LEAST_SHARE = 1e-10  # of an earlier running sum, below which taking off the late entries leaves too few digits
_TILE_CELLS = 500_000


def risks(block: Block, response: Response, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's eta and exp(eta)."""
    eta = predictors(block, coef, response.offset)[0]
    return eta, np.exp(clipped := np.minimum(eta, _LARGEST_ETA), out=clipped)


def while_at_risk(cumulative: np.ndarray, y: np.ndarray) -> np.ndarray:
    """What running sums by place gain over each row's interval."""
    return cumulative.take(y[1]) if len(y) < 3 else cumulative.take(y[1]) - cumulative.take(y[2])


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

    @classmethod
    def at(cls, rows: Rows, times: EventTimes, coef: np.ndarray) -> "RiskSets":
        """One pass."""
        sums, of_events, event_etas, eta_sum = rows.fold(partial(_risk_sums, coef, times.n_places))
        return cls.of_sums(times, coef, sums.total(), of_events, event_etas, eta_sum)

    @classmethod
    @np.errstate(all="ignore")
    def of_sums(
        cls, times: EventTimes, coef: np.ndarray, table: np.ndarray, of_events: Any, event_etas: float, eta_sum: float
    ) -> "RiskSets":
        hazard, ties = np.zeros(len(times.times)), np.zeros((5, len(times.tied)))
        logs = _sweep(table, times.firsts, times.event_places, times.counts, times.weights, hazard, ties)
        means, gaps = np.split(table, [len(hazard)])
        gradient = of_events - times.weights @ means - ties[0] @ gaps
        loss = logs - event_etas if np.isfinite(logs - event_etas + gradient.sum()) else np.inf
        return cls(times, coef, loss, gradient, eta_sum, means, gaps, hazard, ties)

    def cumulative_hazard(self, by_slot: np.ndarray | None = None) -> np.ndarray:
        """By place. `by_slot` weights each event time."""
        times, factor = self.times, np.ones(len(self.hazard)) if by_slot is None else by_slot
        sums = times.with_tied(times.cumulative(self.hazard * factor))
        sums[len(self.hazard) :] -= self.ties[2] * factor[times.tied]
        return sums

    @np.errstate(all="ignore")
    def information(self, rows: Rows, by_slot: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """One pass: the sum over events of the risk set's covariance of z, and the diagonal before centring."""
        squares = as_dense(rows.fold(partial(_expected_squares, self.coef, self.cumulative_hazard(by_slot))))
        tied, factor = self.times.tied, np.ones(len(self.hazard)) if by_slot is None else by_slot
        cross = _products(self.means[tied], self.ties[0] * factor[tied], self.gaps)
        centre = _products(self.means, self.times.weights * factor, self.means) + cross + cross.T
        return squares - centre - _products(self.gaps, self.ties[1] * factor[tied], self.gaps), squares.diagonal()


def _risk_sums(coef: np.ndarray, size: int, block: Block, response: Response) -> tuple:
    eta, risk = risks(block, response, coef)
    events = response.weighted(response.y[0].astype(float))
    sums = PlaceSums.of(block, response.y, response.weighted(risk), size)
    return sums, block.transposed_times(events), events @ eta, eta.sum()


def _expected_squares(coef: np.ndarray, cumulative: np.ndarray, block: Block, response: Response) -> Any:
    expected = risks(block, response, coef)[1] * while_at_risk(cumulative, response.y)
    return block.compact_gram(response.weighted(expected))


def _products(left: np.ndarray, weights: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left' diag(weights) right, without a copy of either."""
    width = left.shape[1]
    tiles = (slice(start, start + _TILE_CELLS // width) for start in range(0, len(left), _TILE_CELLS // width))
    return sum(((left[tile].T * weights[tile]) @ right[tile] for tile in tiles), np.zeros((width, width)))


@kernel
def _sweep(table: Any, firsts: Any, event_places: Any, counts: Any, weights: Any, hazard: Any, ties: Any) -> float:
    """Turn `table` into a and b, fill `hazard` and `ties`, and return the weighted sum of the log denominators."""
    logs, running = 0.0, np.empty(table.shape[1])
    for stratum in range(len(firsts) - 1):
        running[:], table[firsts[stratum]], largest = 0.0, 0.0, 0.0
        for slot in range(firsts[stratum + 1] - 1, firsts[stratum], -1):
            place = event_places[slot]
            for j in range(len(running)):
                running[j] += table[slot, j] if place == slot else table[slot, j] + table[place, j]
            total, largest = running[0], max(largest, running[0])
            if not max(_LEAST_SHARE * largest, 1 / _LARGEST_SUM) < total < _LARGEST_SUM:
                return np.inf
            for j in range(len(running)):
                table[slot, j] = running[j] / total
            logs += weights[slot] * np.log(total)
            hazard[slot] = weights[slot] / total
            if place != slot:
                share, weight = table[place, 0] / total, weights[slot] / counts[slot]
                for j in range(len(running)):
                    table[place, j] = share * table[slot, j] - table[place, j] / total
                log_u, c, cc, cu = _efron_sums(int(counts[slot]), share)
                logs -= weight * log_u
                hazard[slot] += weight * share * c / total  # since u_j = 1 + share c_j
                tie = place - len(hazard)
                ties[0, tie], ties[1, tie], ties[2, tie] = weight * c, weight * cc, weight * c / total
                ties[3, tie], ties[4, tie] = weight * cu / total, weight * cc / total
    return logs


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
