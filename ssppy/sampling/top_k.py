"""One pass that keeps the best rows under each of several rankings."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.formula.shared_pass import NO_FOLD, Fold, together
from ssppy.sampling.uniforms import scrambled

# For each ranking, the rows' keys, and whether the lowest rank first. An infinite key at the other end excludes a row.
Rank = Callable[[Frame], Iterable[tuple[np.ndarray, bool]]]


def shuffled(positions: np.ndarray) -> np.ndarray:
    """A fixed order of the rows that looks random, so that ties in sorted data do not favour its start."""
    return (scrambled(positions, 1) >> np.uint64(11)).astype(np.int64)


class TopK(NamedTuple):
    rows: Chunk  # by position
    ranked: list[np.ndarray]  # for each ranking, places in `rows`, the best first
    keys: list[np.ndarray]  # the keys of those rows, negated where the lowest rank first
    shared: Any  # the result of the fold that shared the pass


@dataclass
class _Held:
    chunks: list[Chunk]
    entries: list[list[tuple[np.ndarray, np.ndarray]]]  # by part, then by ranking: keys and positions
    last_pruned: int


class _Selector:
    def __init__(self, depths: Sequence[int], tie_order: Callable[[np.ndarray], np.ndarray]) -> None:
        self.depths, self.tie_order = depths, tie_order
        # Keys that enough rows have reached already. They only save work: a stale copy gives the same rows.
        self.floors = [-float(np.finfo(float).max)] * len(depths)

    def _best(self, which: int, keys: np.ndarray, positions: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        depth = self.depths[which]
        if len(keys) <= depth:
            return np.arange(len(keys))
        floor = np.partition(keys, -depth)[-depth]
        self.floors[which] = max(self.floors[which], float(floor))
        above, tied = np.flatnonzero(keys > floor), np.flatnonzero(keys == floor)
        if len(tied) > (room := depth - len(above)):
            tied = tied[np.argpartition(self.tie_order(positions(tied)), room)[:room]]
        return np.concatenate([above, tied])

    def select(self, rank: Rank, frame: Frame) -> _Held:
        entries, kept = [], np.zeros(len(frame), bool)
        for which, (values, lowest) in enumerate(rank(frame)):
            floor, values = self.floors[which], np.asarray(values, float)
            rows = (values <= -floor if lowest else values >= floor).nonzero()[0]
            keys = -values[rows] if lowest else values[rows]
            if len(rows) > self.depths[which]:
                best = self._best(which, keys, lambda tied, rows=rows: frame.positions(rows[tied]))  # type: ignore[misc]
                rows, keys = rows[best], keys[best]
            kept[rows] = True
            entries.append((keys, frame.positions(rows)))
        chunk = frame.take(np.flatnonzero(kept))
        return _Held([chunk], [entries], len(chunk))

    def merge(self, left: _Held, right: _Held) -> _Held:
        held = _Held(left.chunks + right.chunks, left.entries + right.entries, left.last_pruned)
        return self.pruned(held) if sum(map(len, held.chunks)) > 2 * held.last_pruned else held

    def pruned(self, held: _Held) -> _Held:
        entries = []
        for which, parts in enumerate(zip(*held.entries)):
            keys, positions = map(np.concatenate, zip(*parts))
            best = self._best(which, keys, positions.take)
            entries.append((keys[best], positions[best]))
        rows = Chunk.concatenate(held.chunks)
        kept = np.zeros(len(rows), bool)
        kept[np.searchsorted(rows.positions(), np.sort(np.concatenate([each for _, each in entries])))] = True
        return _Held([rows.take(np.flatnonzero(kept))], [entries], int(kept.sum()))


def top_k(
    dataset: Dataset,
    rank: Rank,
    depths: Sequence[int],
    tie_order: Callable[[np.ndarray], np.ndarray] = shuffled,
    shared: Fold = NO_FOLD,
) -> TopK:
    """The first `depths` rows of each ranking. Ties go by `tie_order` of the rows' positions."""
    selector = _Selector(depths, tie_order)
    both = together(Fold(partial(selector.select, rank), selector.merge), shared)
    held, shared_result = dataset.fold(*both, "Picking rows")
    held = selector.pruned(held)
    rows = held.chunks[0]
    ranked = [positions[np.lexsort((tie_order(positions), -keys))] for keys, positions in held.entries[0]]
    keys = [-np.sort(-each) for each, _ in held.entries[0]]
    return TopK(rows, [np.searchsorted(rows.positions(), each) for each in ranked], keys, shared_result)


def union(*chunks: Chunk) -> Chunk:
    """The distinct rows, by position."""
    every = Chunk.concatenate(chunks)
    return every.take(np.unique(every.positions(), return_index=True)[1])
