"""The random matrices S of the sketches. A row's column of S depends on its position alone."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from ssppy.sampling.uniforms import RowUniforms

SPARSE_ENTRIES = 8
_SIGNS_OF_BYTE = 1.0 - 2.0 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
_SIGN_CELLS = 65_536  # signs unpacked at a time: they must stay in the processor's cache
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

    def scaled(self, values: np.ndarray) -> np.ndarray:
        return values if self.scale is None else values * self.scale


# Each returns the transpose of S times the piece's columns.
Projection = Callable[[Piece, RowUniforms, int], np.ndarray]


def sign_embedding(entries: int, piece: Piece, stream: RowUniforms, size: int) -> np.ndarray:
    """Each row is added, with a random sign, to one row in each of `entries` bands. CountSketch has one."""
    entries, n = min(entries, size), piece.n
    edges = np.arange(entries + 1, dtype=np.int32) * size // entries
    drawn = piece.uniforms(stream, entries)
    drawn *= 2 * np.diff(edges)
    rows = drawn.astype(np.int32)
    values = np.multiply(rows & 1, 2 / math.sqrt(entries), out=drawn)
    values -= 1 / math.sqrt(entries)
    if piece.scale is not None:
        values *= piece.scale[:, None]
    rows >>= 1
    rows += edges[:-1]
    starts = np.arange(0, entries * n + 1, entries, dtype=np.int32)
    embedding = sparse.csc_array((values.ravel(), rows.ravel(), starts), shape=(size, n))
    columns = [np.ones(n), *piece.numbers]
    if entries == 1:
        parts = [np.array([embedding @ column for column in columns])]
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
    bits, step = stream.generator_at(piece.span.start, words).bit_generator, max(32, _SIGN_CELLS // size)
    dense = np.zeros((1 + len(piece.numbers), 64 * words))
    by_cell = [np.zeros((count, 64 * words)) for _, _, count in piece.lookups]
    signs = np.empty((step, 8 * words, 8))
    scale = piece.scaled(np.full(piece.n, size**-0.5))
    for start in range(0, len(piece.span), 64 * step):
        stop = min(start + 64 * step, len(piece.span))
        drawn = bits.random_raw((stop - start, words)).astype("<u8", copy=False).view(np.uint8)
        rows = slice(start, stop)
        if piece.kept is not None:
            rows = slice(*np.searchsorted(piece.kept, [start, stop]))
            drawn = drawn[piece.kept[rows] - start]
        block = np.array([scale[rows], *(column[rows] * scale[rows] for column in piece.numbers)])
        for first in range(0, len(drawn), step):
            some = drawn[first : first + step]
            unpacked = _SIGNS_OF_BYTE.take(some, axis=0, out=signs[: len(some)], mode="clip")
            dense += block[:, first : first + step] @ unpacked.reshape(len(some), -1)
        for (cells, multiplier, _), total in zip(piece.lookups, by_cell):
            _add_by_cell(
                total, cells[rows], block[0] * (1 if multiplier is None else multiplier[rows]), drawn
            )
    return np.concatenate([dense, *by_cell])[:, :size]


def _add_by_cell(total: np.ndarray, cells: np.ndarray, values: np.ndarray, drawn: np.ndarray) -> None:
    order = np.argsort(cells, kind="stable")
    present, starts = np.unique(cells[order], return_index=True)
    for cell, rows in zip(present, np.split(order, starts[1:])):
        total[cell] += values[rows] @ _SIGNS_OF_BYTE.take(drawn[rows], axis=0).reshape(len(rows), -1)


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
        np.matmul(
            _HADAMARD, half[:count].reshape(-1, _SIDE, _SIDE), out=tile[:count].reshape(-1, _SIDE, _SIDE)
        )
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
