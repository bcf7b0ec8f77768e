"""Exact order statistics in little memory: one pass brackets each, and one counts the values in its bracket."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ssppy.data.source import add

_RANK_STEP = 256
Fold = Callable[[Callable[[np.ndarray], Any], Callable[[Any, Any], Any]], Any]  # over each chunk's values


def quantiles(fold: Fold, ranks_among: Callable[[int], np.ndarray]) -> np.ndarray:
    """The values at the ranks, from 0, that `ranks_among(n)` gives. A fractional rank interpolates."""
    n, parts = fold(_milestones, add)
    if not n:
        raise ValueError("it has no values to take quantiles of")
    marks, ranks = np.concatenate([[-np.inf], np.sort(np.concatenate(parts)), [np.inf]]), ranks_among(n)
    # Mark j has at least j steps of values at or below it, and under one step more from each chunk.
    steps = ranks.astype(int) // _RANK_STEP
    brackets = marks[np.clip([steps - len(parts), steps + 2], 0, len(marks) - 1)].T
    found = []
    for rank, (below, pieces) in zip(ranks, fold(partial(_bracketed, brackets), add)):
        values, counts = map(np.concatenate, zip(*pieces))
        order = np.argsort(values)
        reached = below + np.cumsum(counts[order])
        under, over = values[order[np.searchsorted(reached, [np.floor(rank), np.ceil(rank)], "right")]]
        found.append(under if under == over else (1 - rank % 1) * under + rank % 1 * over)
    return np.array(found)


def _milestones(x: np.ndarray) -> tuple[int, list[np.ndarray]]:
    return len(x), [np.sort(x)[_RANK_STEP - 1 :: _RANK_STEP].copy()]


def _bracketed(brackets: np.ndarray, x: np.ndarray) -> tuple[Any, ...]:
    return tuple(
        (np.count_nonzero(x < a), [np.unique(x[(x >= a) & (x <= b)], return_counts=True)]) for a, b in brackets
    )
