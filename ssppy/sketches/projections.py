"""The random matrices S of the sketches. A row's column of S depends on its position alone."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from ssppy.sampling.uniforms import RowUniforms

SPARSE_ENTRIES = 8
_CACHED_ROWS = 16_384
_SIGN_CELLS = 131_072  # signs unpacked at a time: they must stay in the processor's cache
_SIDE = 64
_HADAMARD = linalg.hadamard(_SIDE).astype(float)
_TILE, _TILE_COLUMNS, _TILE_BITS = _SIDE**2, 8, 40


class Piece(NamedTuple):
    """The usable rows of a chunk. Its columns are ones, then `numbers`, then each lookup's cells."""

    span: range  # the chunk's positions
    kept: np.ndarray | None
    numbers: list[np.ndarray]
    lookups: list[tuple[np.ndarray, np.ndarray | None, int]]  # cells, multiplier, and the number of cells
    scale: np.ndarray | None  # multiplies every column

    @property
    def n(self) -> int:
        return len(self.span if self.kept is None else self.kept)

    def uniforms(self, stream: RowUniforms, per_row: int = 1) -> np.ndarray:
        drawn = stream.generator_at(self.span.start, per_row).random((len(self.span), per_row))
        return drawn if self.kept is None else drawn[self.kept]

    def parts(self, length: int) -> Iterator["Piece"]:
        """At least one, each spanning at most `length` positions."""
        for start in range(0, max(len(self.span), 1), length):
            rows, kept = slice(start, start + length), None
            if self.kept is not None:
                rows = slice(*np.searchsorted(self.kept, [start, start + length]))
                kept = self.kept[rows] - start
            yield Piece(
                self.span[start : start + length],
                kept,
                [column[rows] for column in self.numbers],
                [(cells[rows], None if by is None else by[rows], count) for cells, by, count in self.lookups],
                None if self.scale is None else self.scale[rows],
            )

    def scaled(self, values: np.ndarray) -> np.ndarray:
        return values if self.scale is None else values * self.scale


# Each returns the transpose of S times the piece's columns.
SketchMatrix = Callable[[Piece, RowUniforms, int], np.ndarray]


def sign_embedding(entries: int, piece: Piece, stream: RowUniforms, size: int) -> np.ndarray:
    """Each row is added, with a random sign, to one row in each of `entries` bands. CountSketch has one."""
    entries = min(entries, size)
    parts = [piece] if entries == 1 else piece.parts(max(_CACHED_ROWS, 4 * size))
    return functools.reduce(np.add, (_embedded(entries, part, stream, size) for part in parts))


def _embedded(entries: int, piece: Piece, stream: RowUniforms, size: int) -> np.ndarray:
    n, edges = piece.n, np.arange(entries + 1, dtype=np.int32) * size // entries
    drawn = piece.uniforms(stream, entries)
    drawn *= 2.0 * np.diff(edges)
    rows = drawn.astype(np.int32)
    values = np.array([entries**-0.5, -(entries**-0.5)]).take(rows & 1, out=drawn, mode="clip")
    if piece.scale is not None:
        values *= piece.scale[:, None]
    rows >>= 1
    if entries > 1:
        rows += edges[:-1]
    starts = np.arange(0, entries * n + 1, entries, dtype=np.int32)
    embedding = sparse.csc_array((values.ravel(), rows.ravel(), starts), shape=(size, n))
    columns = [np.ones(n), *piece.numbers]
    if entries == 1:
        # Column by column, so that none is copied. A list of coordinates has the tightest loop for that.
        listed = embedding.tocoo(copy=False)
        parts = [np.array([listed @ column for column in columns]).reshape(len(columns), size)]
    else:
        parts = [(embedding @ np.array(columns, float).T).T]
    for cells, multiplier, count in piece.lookups:
        places = cells.astype(np.intp)[:, None] * size + rows
        added = values if multiplier is None else values * multiplier[:, None]
        parts.append(np.bincount(places.ravel(), added.ravel(), count * size).reshape(count, size))
    return np.concatenate(parts)


def rademacher(piece: Piece, stream: RowUniforms, size: int) -> np.ndarray:
    """Every entry is an independent sign: one random bit."""
    words = -(-size // 64)
    step, dense = max(16, _SIGN_CELLS // size), np.zeros((size, 1 + len(piece.numbers)))
    by_cell, buffer = [np.zeros((count, size)) for _, _, count in piece.lookups], np.empty((step, size))

    def signs(packed: np.ndarray) -> np.ndarray:
        bits = np.unpackbits(packed, axis=1, count=size).view(np.int8)
        np.negative(bits, out=bits)
        return np.bitwise_or(bits, 1, out=bits)

    def as_floats(small: np.ndarray) -> np.ndarray:
        buffer[: len(small)] = small
        return buffer[: len(small)]

    for part in piece.parts(256 * step):
        raw = stream.generator_at(part.span.start, words).bit_generator.random_raw((len(part.span), words))
        drawn = (raw if part.kept is None else raw[part.kept]).astype("<u8", copy=False).view(np.uint8)
        scale = part.scaled(np.full(part.n, size**-0.5))
        block = np.array([scale, *(column * scale for column in part.numbers)]).T
        for start in range(0, part.n, 8 * step):
            small = signs(drawn[start : start + 8 * step])
            for first in range(0, len(small), step):
                dense += as_floats(small[first : first + step]).T @ block[start + first : start + first + step]
        for (cells, multiplier, _), total in zip(part.lookups, by_cell):
            values, order = (
                scale if multiplier is None else scale * multiplier,
                np.argsort(cells, kind="stable"),
            )
            # Runs of rows in one cell, none longer than the buffer.
            starts = np.union1d(np.unique(cells[order], return_index=True)[1], range(0, part.n, step))
            for rows in np.split(order, starts[1:]) if part.n else ():
                total[cells[rows[0]]] += values[rows] @ as_floats(signs(drawn[rows]))
    return np.concatenate([dense.T, *by_cell])


def hadamard(piece: Piece, stream: RowUniforms, size: int) -> np.ndarray:
    """Random signs, then `size` random rows of a Hadamard matrix longer than any data.

    Its entry is the product of one for the place within a tile of rows and one for the tile's number.
    """
    chosen = RowUniforms((*stream.seed, 1)).generator_at(0)
    within, across = (
        chosen.integers(_TILE, size=size),
        chosen.integers(2, size=(size, _TILE_BITS), dtype=bool),
    )
    signs = piece.scaled(np.copysign(size**-0.5, piece.uniforms(stream)[:, 0] - 0.5))
    positions = piece.span.start + (np.arange(piece.n) if piece.kept is None else piece.kept)
    total = np.zeros((1 + len(piece.numbers) + sum(count for _, _, count in piece.lookups), size))
    tile, half = np.empty((2, _TILE_COLUMNS, _TILE))

    def transform(count: int) -> np.ndarray:
        np.matmul(tile[:count].reshape(-1, _SIDE), _HADAMARD, out=half[:count].reshape(-1, _SIDE))
        np.matmul(_HADAMARD, half[:count].reshape(-1, _SIDE, _SIDE), out=tile[:count].reshape(-1, _SIDE, _SIDE))
        return tile[:count].take(within, axis=1) * flips

    columns = [np.ones(piece.n), *piece.numbers]
    for number in range(piece.span.start // _TILE, -(-piece.span.stop // _TILE)):
        rows = slice(*np.searchsorted(positions, [number * _TILE, (number + 1) * _TILE]))
        places, own = positions[rows] - number * _TILE, signs[rows]
        flips = 1.0 - 2.0 * (across[:, np.flatnonzero(number >> np.arange(_TILE_BITS) & 1)].sum(axis=1) & 1)
        for first in range(0, len(columns), _TILE_COLUMNS):
            some = columns[first : first + _TILE_COLUMNS]
            for column, out in zip(some, tile):
                if len(places) == _TILE:
                    np.multiply(column[rows], own, out=out)
                else:
                    out[:] = 0
                    out[places] = column[rows] * own
            total[first : first + len(some)] += transform(len(some))
        done = len(columns)
        for cells, multiplier, count in piece.lookups:
            values, codes = own if multiplier is None else own * multiplier[rows], cells[rows].astype(np.intp)
            for first in range(0, count, _TILE_COLUMNS):
                width = min(_TILE_COLUMNS, count - first)
                if (here := np.flatnonzero((codes >= first) & (codes < first + width))).size:
                    tile[:width] = 0
                    tile[codes[here] - first, places[here]] = values[here]
                    total[done + first : done + first + width] += transform(width)
            done += count
    return total


def witness(piece: Piece, stream: RowUniforms) -> np.ndarray:
    """One more row, with continuous weights: it cancels only where the data's own columns do."""
    weights = piece.scaled(piece.uniforms(RowUniforms((*stream.seed, 2)))[:, 0] - 0.5)
    sums = [
        np.bincount(cells, weights if multiplier is None else weights * multiplier, count)
        for cells, multiplier, count in piece.lookups
    ]
    return np.concatenate([[weights.sum(), *(np.dot(weights, column) for column in piece.numbers)], *sums])
