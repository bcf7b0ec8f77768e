"""Harrell's concordance: among pairs at risk together, the share in which the event has the higher hazard."""

from functools import partial
from typing import Any

import numpy as np

from ssppy.compiled import kernel
from ssppy.data.source import add
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.inference.estimate import Estimate
from ssppy.sampling.uniforms import RowUniforms
from ssppy.solvers.rows import predictors
from ssppy.survival.event_times import EventTimes, Placed

MOST_ROWS = 1_000_000  # of events, and of censored rows; more are sampled
_LEAST_PER_STRATUM = 1000  # sampled rows; with fewer, a sample would keep few pairs, and every row is held
_FIXED = RowUniforms((0,))


def concordance(estimate: Estimate, dataset: Dataset, times: EventTimes, n: int) -> tuple[float, float]:
    """R's ``concordance``, and about the most that sampling the `n` rows can add to it as a standard error."""
    most = max(MOST_ROWS, _LEAST_PER_STRATUM * len(times.keys))
    chances = most / np.maximum([n - times.n_events, times.n_events], most)
    parts = dataset.without_clusters().fold(partial(_picked, estimate, times, chances), add, "Ranking")
    y, eta, weights = (np.concatenate(each, axis=-1) for each in zip(*parts))
    order, ranks = np.argsort(eta), np.empty(len(eta), np.intp)
    # Equal rows can differ in the last digit of eta.
    ranks[order] = np.cumsum(np.append(1, np.diff(eta[order]) > 1e-13 * (1 + np.abs(eta[order][1:]))))
    stops = times.slots_of_places[y[1]]
    starts = y[2] if len(y) > 2 else times.firsts[np.searchsorted(times.firsts, stops, "right") - 1]
    by_stop, by_start = np.argsort(-(2 * stops - y[0])), np.argsort(-starts)
    agreeing, pairs = _count_pairs(y[0].copy(), stops, starts, ranks, weights, by_stop, by_start)
    sampled = [(weights[y[0] == event], chance) for event, chance in enumerate(chances) if chance < 1]
    variance = sum((1 - chance) * (own @ own) / own.sum() ** 2 for own, chance in sampled)
    return agreeing / pairs if pairs > 0 else np.nan, float(np.sqrt(variance)) / 2


def _picked(estimate: Estimate, times: EventTimes, chances: np.ndarray, frame: Frame) -> list[tuple]:
    if chances.min() < 1:
        frame = frame.keeping(np.flatnonzero(_FIXED.of(frame) < chances[times.model.is_event(frame).astype(int)]))
    response = Placed(times).observe(frame)
    eta = predictors(estimate.basis.block(frame), estimate.coef, response.offset)[0]
    return [(response.y, eta, response.weighted(1 / chances[response.y[0]]))]


@kernel
def _count_pairs(
    is_event: Any, stops: Any, starts: Any, ranks: Any, weights: Any, by_stop: Any, by_start: Any
) -> tuple[float, float]:
    """Go back in time, with the weights of the rows at risk in a Fenwick tree over their ranks."""
    tree, n = np.zeros(ranks.max() + 1), len(ranks)
    agreeing = pairs = at_risk = 0.0
    entered = left = 0
    while entered < n:
        slot, end = stops[by_stop[entered]], entered
        while end < n and stops[by_stop[end]] == slot and is_event[by_stop[end]] == is_event[by_stop[entered]]:
            end += 1
        if is_event[by_stop[entered]]:
            while left < n and starts[by_start[left]] >= slot:
                at_risk -= weights[by_start[left]]
                _add_at(tree, ranks[by_start[left]], -weights[by_start[left]])
                left += 1
            for row in by_stop[entered:end] if entered > left else by_stop[:0]:
                agreeing += weights[row] * (_sum_to(tree, ranks[row] - 1) + _sum_to(tree, ranks[row])) / 2
                pairs += weights[row] * at_risk
        for row in by_stop[entered:end]:
            at_risk += weights[row]
            _add_at(tree, ranks[row], weights[row])
        entered = end
    return agreeing, pairs


@kernel
def _add_at(tree: Any, rank: int, weight: float) -> None:
    while rank < len(tree):
        tree[rank] += weight
        rank += rank & -rank


@kernel
def _sum_to(tree: Any, rank: int) -> float:
    total = 0.0
    while rank > 0:
        total += tree[rank]
        rank -= rank & -rank
    return total
