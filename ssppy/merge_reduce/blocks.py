"""Splits the rows into blocks, at random or as they come, and folds a function over the blocks."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.data.source import add
from ssppy.data.tables import Table
from ssppy.formula.dataset import Dataset
from ssppy.sampling.uniforms import RowUniforms

T = TypeVar("T")
_GATHERED_CELLS = 8_000_000  # held at a time, counting four of bookkeeping for each row
_MOST_PASSES = 8
_ROUNDS = 6


def can_deal(dataset: Dataset, n_read: int) -> bool:
    """Random blocks are gathered in batches. Each batch costs files a pass, and a table in memory nothing."""
    in_memory = isinstance(getattr(dataset.source, "source", dataset.source), Table)
    return in_memory or n_read * (len(dataset.variables.columns()) + 4) <= _MOST_PASSES * _GATHERED_CELLS


def even_edges(n_rows: int, count: int) -> np.ndarray:
    """Where each of `count` blocks starts, and the last one ends."""
    return np.arange(count + 1) * n_rows // count


def over_dealt(
    dataset: Dataset,
    edges: np.ndarray,
    stream: RowUniforms,
    fit: Callable[[Chunk], T],
    merge: Callable[[T, T], T],
) -> T:
    """As `over_consecutive`, had the rows been shuffled first. A few blocks are gathered at a time."""
    columns, n_read = dataset.variables.columns(), int(edges[-1])
    batch = max(1, _GATHERED_CELLS * (len(edges) - 1) // (n_read * (len(columns) + 4)))

    def blocks() -> Iterator[Chunk]:
        for first in range(0, len(edges) - 1, batch):
            ends = edges[first : first + batch + 1]
            positions = _shuffled(np.arange(ends[0], ends[-1]), n_read, stream)
            order = np.argsort(positions)
            work = partial(_gather, positions[order])
            rows = Chunk.concatenate(dataset.source.fold(columns, work, add, "Gathering", dataset.progress))
            places = np.empty_like(order)
            places[order] = np.arange(len(order))
            yield from (rows.take(np.sort(block)) for block in np.split(places, ends[1:-1] - ends[0]))
            del rows

    return functools.reduce(merge, map(fit, blocks()))


def _shuffled(places: np.ndarray, n: int, stream: RowUniforms) -> np.ndarray:
    """Part of a random permutation of `n` rows that is never held whole: a Feistel network on a square."""
    side = math.isqrt(n - 1) + 1
    tables = stream.generator_at(0).integers(side, size=(_ROUNDS, side))
    outside = np.arange(len(places))
    while outside.size:
        left, right = np.divmod(places[outside], side)
        for table in tables:
            left, right = right, left + table.take(right)
            right -= side * (right >= side)
        places[outside] = left * side + right
        outside = outside[places[outside] >= n]
    return places


def _gather(positions: np.ndarray, chunk: Chunk) -> list[Chunk]:
    assert isinstance(chunk.rows, range)
    first, last = np.searchsorted(positions, [chunk.rows.start, chunk.rows.stop])
    return [chunk.take(positions[first:last] - chunk.rows.start)]


def over_consecutive(dataset: Dataset, edges: np.ndarray, fit: Callable[[Chunk], T], merge: Callable[[T, T], T]) -> T:
    """One pass. Block b has the rows from `edges[b]` up to `edges[b + 1]`, whichever chunks they come in."""
    settle = partial(_settle, edges, fit, merge)
    fits, _ = dataset.source.fold(
        dataset.variables.columns(),
        partial(_split, edges, settle),
        partial(_join, settle),
        "Fitting blocks",
        dataset.progress,
    )
    return fits[0]


Unfinished = dict[int, list[Chunk]]


def _split(edges: np.ndarray, settle: Any, chunk: Chunk) -> tuple[list, Unfinished]:
    assert isinstance(chunk.rows, range)
    first, last = np.searchsorted(edges, [chunk.rows.start, chunk.rows.stop - 1], "right") - 1
    ends = np.clip(edges[first : last + 2] - chunk.rows.start, 0, len(chunk))
    pieces = {int(first) + at: [chunk.take(np.arange(*pair))] for at, pair in enumerate(itertools.pairwise(ends))}
    return settle([], pieces if len(chunk) else {})


def _join(settle: Any, left: tuple[list, Unfinished], right: tuple[list, Unfinished]) -> tuple[list, Unfinished]:
    pieces = {block: left[1].get(block, []) + right[1].get(block, []) for block in left[1] | right[1]}
    return settle(left[0] + right[0], pieces)


def _settle(edges: np.ndarray, fit: Any, merge: Any, fits: list, pieces: Unfinished) -> tuple[list, Unfinished]:
    """Fit the blocks that are whole, and merge the fits into one."""
    for block in list(pieces):
        if sum(map(len, pieces[block])) == edges[block + 1] - edges[block]:
            fits = [functools.reduce(merge, [*fits, fit(Chunk.concatenate(pieces.pop(block)))])]
    return [functools.reduce(merge, fits)] if fits else [], pieces
