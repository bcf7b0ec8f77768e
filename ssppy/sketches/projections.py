"""The random matrices S of the sketches. A row's column of S depends on its position alone."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from ssppy.compiled import add_four, kernel, less, plain
from ssppy.matrix.kernels import four_columns
from ssppy.matrix.numeric_columns import NumericColumns
from ssppy.sampling.uniforms import RowUniforms

SPARSE_ENTRIES = 8
_CACHED_ROWS = 16_384  # rows whose sparse matrix stays in the processor's cache
_SIGN_CELLS = 131_072  # signs unpacked at a time: they must stay in the processor's cache
_SIDE = 16
_HADAMARD = linalg.hadamard(_SIDE).astype(float)
_TILE, _TILE_COLUMNS, _TILE_BITS = _SIDE**3, 8, 40


class ChunkRows(NamedTuple):
    """The usable rows of a chunk. The columns are ones, then `numbers`, then an indicator for each lookup's cells."""

    span: range  # the chunk's positions
    kept: np.ndarray | None  # the usable rows' places in the chunk, or None for all
    numbers: list[np.ndarray]
    lookups: list[tuple[np.ndarray, np.ndarray | None, int]]  # cells, multiplier, and the number of cells
    scale: np.ndarray | None  # the root of each row's weight

    @property
    def n(self) -> int:
        return len(self.span if self.kept is None else self.kept)

    @property
    def width(self) -> int:
        return 1 + len(self.numbers) + sum(count for _, _, count in self.lookups)

    def uniforms(self, stream: RowUniforms, per_row: int = 1) -> np.ndarray:
        drawn = stream.generator_at(self.span.start, per_row).random((len(self.span), per_row))
        return drawn if self.kept is None else drawn[self.kept]

    def parts(self, length: int) -> Iterator["ChunkRows"]:
        """At least one part, each spanning at most `length` positions."""
        for start in range(0, max(len(self.span), 1), length):
            rows, kept = slice(start, start + length), None
            if self.kept is not None:
                rows = slice(*np.searchsorted(self.kept, [start, start + length]))
                kept = self.kept[rows] - start
            yield ChunkRows(
                self.span[start : start + length],
                kept,
                [column[rows] for column in self.numbers],
                [(cells[rows], None if by is None else by[rows], count) for cells, by, count in self.lookups],
                None if self.scale is None else self.scale[rows],
            )

    def scaled(self, values: np.ndarray) -> np.ndarray:
        return values if self.scale is None else values * self.scale


# Each returns the transpose of S times the rows' columns: columns by `size`.
SketchMatrix = Callable[[ChunkRows, RowUniforms, int], np.ndarray]


def count_sketch(rows: ChunkRows, stream: RowUniforms, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row is added, with a random sign, to one of `size` buckets. Also returns each bucket's count of rows.

    A last sum follows the buckets: the rank check, in which every row has a continuous random weight. Columns can
    cancel in buckets by chance, but in that sum only if they are collinear in the data.
    """
    check_weights, signs, counts = plain(rows.uniforms(stream)[:, 0]), np.empty(rows.n), np.zeros(size, np.int64)
    _place(check_weights, buckets := np.empty(rows.n, np.int32), signs, counts)
    check_weights, signs = rows.scaled(check_weights), rows.scaled(signs)
    columns = NumericColumns(rows.numbers, np.zeros(len(rows.numbers)), rows.n)
    sums, start = np.zeros((rows.width, size + 1)), columns.width
    _add_to_buckets(columns.layout[0], buckets, plain(signs), plain(check_weights), sums[:start])
    for cells, multiplier, count in rows.lookups:
        values, weights = (each if multiplier is None else each * multiplier for each in (signs, check_weights))
        places = cells.astype(np.intp) * size + buckets
        sums[start : start + count, :-1] = np.bincount(places, values, count * size).reshape(count, size)
        sums[start : start + count, -1] = np.bincount(cells, weights, count)
        start += count
    return sums, counts


@kernel
def _add_to_buckets(addresses: Any, buckets: Any, signs: Any, check_weights: Any, out: Any) -> None:
    """Fill `out`, for the ones and the columns. Four columns' buckets at a time stay in the core's own cache."""
    size = out.shape[1] - 1
    cells = np.empty(4 * size + 4)
    table = cells[-np.intp(cells.ctypes.data) % 32 // 8 :]  # so that no bucket straddles two cache lines
    for j in range(0, len(addresses), 4):
        a, b, c, d = four_columns(addresses, j, 0, len(buckets))
        table[:], base, ta, tb, tc, td = 0.0, np.intp(table.ctypes.data), 0.0, 0.0, 0.0, 0.0
        for i in range(len(buckets)):
            e, f, g, h, w = a[i], b[i], c[i], d[i], check_weights[i]
            add_four(base + 32 * buckets[i], (e, f, g, h), signs[i])
            ta, tb, tc, td = ta + e * w, tb + f * w, tc + g * w, td + h * w
        for r in range(min(4, len(out) - 1 - j)):
            out[1 + j + r, size] = (ta, tb, tc, td)[r]
            for bucket in range(size):
                out[1 + j + r, bucket] = table[4 * bucket + r]
    ones, total = out[0], 0.0
    for i in range(len(buckets)):
        ones[np.uintp(buckets[i])] += signs[i]
        total += check_weights[i]
    ones[size] = total


@kernel
def _place(uniforms: Any, buckets: Any, signs: Any, counts: Any) -> None:
    """From each uniform a bucket and a sign. What is left of it, centred, takes its place."""
    for i in range(len(uniforms)):
        scaled = uniforms[i] * (2.0 * len(counts))
        place = np.int64(scaled)  # twice the bucket, plus 1 for a minus sign
        buckets[i], signs[i], uniforms[i] = place >> 1, 1.0 - 2.0 * (place & 1), less(less(scaled, place + 0.0), 0.5)
    for bucket in buckets:
        counts[np.uintp(bucket)] += 1


def sparse_signs(rows: ChunkRows, stream: RowUniforms, size: int) -> np.ndarray:
    """The sketch's rows form eight bands. Each row of the data is added, with a random sign, to one row of each."""
    parts = rows.parts(max(_CACHED_ROWS, 4 * size))
    return functools.reduce(np.add, (_sparse_signs(min(SPARSE_ENTRIES, size), part, stream, size) for part in parts))


def _sparse_signs(bands: int, rows: ChunkRows, stream: RowUniforms, size: int) -> np.ndarray:
    n, edges = rows.n, np.arange(bands + 1, dtype=np.int32) * size // bands
    values = rows.uniforms(stream, bands)
    wide = values.reshape(-1, 64 * bands if n % 64 == 0 and n else bands)  # NumPy is slow along a short last axis
    repeats = wide.shape[1] // bands
    wide *= np.tile(2.0 * np.diff(edges), repeats)
    targets = wide.astype(np.int32)  # twice the place in the band, plus 1 for a minus sign
    np.multiply(targets & 1, -2 * bands**-0.5, out=wide)
    wide += bands**-0.5
    targets >>= 1
    targets += np.tile(edges[:-1], repeats)
    targets = targets.reshape(n, bands)
    if rows.scale is not None:
        values *= rows.scale[:, None]
    starts = np.arange(0, bands * n + 1, bands, dtype=np.int32)
    matrix = sparse.csc_array((values.ravel(), targets.ravel(), starts), shape=(size, n))
    parts = [(matrix @ np.array([np.ones(n), *rows.numbers], float).T).T]
    for cells, multiplier, count in rows.lookups:
        places = cells.astype(np.intp)[:, None] * size + targets
        added = values if multiplier is None else values * multiplier[:, None]
        parts.append(np.bincount(places.ravel(), added.ravel(), count * size).reshape(count, size))
    return np.concatenate(parts)


def rademacher(rows: ChunkRows, stream: RowUniforms, size: int) -> np.ndarray:
    """Every entry is an independent sign: one random bit."""
    words = -(-size // 64)
    step, dense = max(16, _SIGN_CELLS // size), np.zeros((size, 1 + len(rows.numbers)))
    by_cell, buffer = [np.zeros((count, size)) for _, _, count in rows.lookups], np.empty((step, size))

    def signs(packed: np.ndarray) -> np.ndarray:
        bits = np.unpackbits(packed, axis=1, count=size).view(np.int8)
        np.negative(bits, out=bits)
        return np.bitwise_or(bits, 1, out=bits)

    def as_floats(small: np.ndarray) -> np.ndarray:
        buffer[: len(small)] = small
        return buffer[: len(small)]

    for part in rows.parts(256 * step):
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
            for run in np.split(order, starts[1:]) if part.n else ():
                total[cells[run[0]]] += values[run] @ as_floats(signs(drawn[run]))
    return np.concatenate([dense.T, *by_cell])


def hadamard(rows: ChunkRows, stream: RowUniforms, size: int) -> np.ndarray:
    """Random signs, then `size` random rows of a Hadamard matrix longer than any data.

    The matrix is a Kronecker product. So each tile of 4,096 positions is transformed on its own, by three products
    with the 16 by 16 Hadamard matrix, and added with a sign that follows from the bits of the tile's number.
    """
    chosen = RowUniforms((*stream.seed, 1)).generator_at(0)
    within, across = (
        chosen.integers(_TILE, size=size),
        chosen.integers(2, size=(size, _TILE_BITS), dtype=bool),
    )
    signs = rows.scaled(np.copysign(size**-0.5, rows.uniforms(stream)[:, 0] - 0.5))
    positions = rows.span.start + (np.arange(rows.n) if rows.kept is None else rows.kept)
    total = np.zeros((rows.width, size))
    tile, spare = np.empty((2, _TILE_COLUMNS, _TILE))

    def transform(count: int) -> np.ndarray:
        np.matmul(tile[:count].reshape(-1, _SIDE), _HADAMARD, out=spare[:count].reshape(-1, _SIDE))
        for source, target, stride in ((spare, tile, _SIDE), (tile, spare, _SIDE**2)):
            shape = -1, _SIDE, stride
            np.matmul(_HADAMARD, source[:count].reshape(shape), out=target[:count].reshape(shape))
        return spare[:count].take(within, axis=1) * flips

    columns = [np.ones(rows.n), *rows.numbers]
    for number in range(rows.span.start // _TILE, -(-rows.span.stop // _TILE)):
        in_tile = slice(*np.searchsorted(positions, [number * _TILE, (number + 1) * _TILE]))
        places, tile_signs = positions[in_tile] - number * _TILE, signs[in_tile]
        flips = 1.0 - 2.0 * (across[:, np.flatnonzero(number >> np.arange(_TILE_BITS) & 1)].sum(axis=1) & 1)
        for first in range(0, len(columns), _TILE_COLUMNS):
            some = columns[first : first + _TILE_COLUMNS]
            for column, out in zip(some, tile):
                if len(places) == _TILE:
                    np.multiply(column[in_tile], tile_signs, out=out)
                else:
                    out[:] = 0
                    out[places] = column[in_tile] * tile_signs
            total[first : first + len(some)] += transform(len(some))
        done = len(columns)
        for cells, multiplier, count in rows.lookups:
            values, codes = (
                tile_signs if multiplier is None else tile_signs * multiplier[in_tile],
                cells[in_tile].astype(np.intp),
            )
            for first in range(0, count, _TILE_COLUMNS):
                width = min(_TILE_COLUMNS, count - first)
                if (here := np.flatnonzero((codes >= first) & (codes < first + width))).size:
                    tile[:width] = 0
                    tile[codes[here] - first, places[here]] = values[here]
                    total[done + first : done + first + width] += transform(width)
            done += count
    return total
