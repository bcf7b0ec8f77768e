"""Exact order statistics in two passes: one finds a narrow bin for each, and one counts that bin's values."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ssppy.data.source import add
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame

Values = Callable[[Frame], np.ndarray]


def order_statistics(dataset: Dataset, values: Values, ranks: np.ndarray, n: int, sample: np.ndarray) -> np.ndarray:
    """The values at `ranks`, from 0, among all `n` rows. `sample` only places the bins."""
    if not len(ranks):
        return np.empty(0)
    sample, margin = np.sort(sample), int(4 * np.sqrt(len(sample))) + 1
    edges = [
        np.concatenate([[-np.inf], np.unique(sample[max(at - margin, 0) : at + margin]), [np.inf]])
        for at in (ranks * (len(sample) / n)).astype(int)
    ]
    below = dataset.fold(partial(_count_below, values, edges), add, "Finding quantiles")
    bins = [np.searchsorted(counts, rank, "right") - 1 for counts, rank in zip(below, ranks)]
    ends = [each[at : at + 2] for each, at in zip(edges, bins)]
    inside = dataset.fold(partial(_count_inside, values, ends), add, "Finding quantiles")
    found = []
    for rank, counts, at, parts in zip(ranks, below, bins, inside):
        distinct, times = map(np.concatenate, zip(*parts))
        order = np.argsort(distinct)
        found.append(distinct[order][np.searchsorted(np.cumsum(times[order]), rank - counts[at], "right")])
    return np.array(found)


def _count_below(values: Values, edges: list[np.ndarray], frame: Frame) -> tuple:
    x = np.sort(values(frame))
    return tuple(np.searchsorted(x, each) for each in edges)


def _count_inside(values: Values, ends: list[np.ndarray], frame: Frame) -> tuple:
    x = values(frame)
    return tuple([np.unique(x[(low <= x) & (x < high)], return_counts=True)] for low, high in ends)
