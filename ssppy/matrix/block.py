"""Arithmetic on a cache-sized block of the model matrix, in which a factor is a table look-up."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ssppy.compiled import plain
from ssppy.matrix import kernels
from ssppy.matrix.crossed import Crossed
from ssppy.matrix.numeric_columns import Moments, NumericColumns

Cells = tuple[np.ndarray, np.ndarray | None]  # each row's cell, and its multiplier
WIDE = 300  # columns of Z, beyond which its cross products are kept sparse
_MOST_PAIRS = 100_000  # of two factors' cells, beyond which only those that occur are counted


@dataclass(frozen=True)
class Block:
    """Rows of W = Z `mix`: the working columns of a `Basis`. `rows` places them in their frame."""

    rows: slice
    numeric: NumericColumns  # Z's ones and numeric columns
    cells: list[Cells]
    spans: list[slice]  # the columns of Z that each lookup fills
    mix: Any  # None stands for the identity

    def __len__(self) -> int:
        return self.numeric.n

    @property
    def dense(self) -> np.ndarray:
        """A copy of Z's ones and numeric columns, one per row of this array."""
        return self.numeric.dense

    @property
    def _z_width(self) -> int:
        return self.spans[-1].stop if self.spans else self.numeric.width

    @property
    def width(self) -> int:
        return self._z_width if self.mix is None else self.mix.shape[1]

    @cached_property
    def _crossed(self) -> Crossed | None:
        if any(multiplier is not None for _, multiplier in self.cells):
            return None
        return Crossed.of([codes for codes, _ in self.cells], [span.stop - span.start for span in self.spans])

    def _cells_at(self, rows: Any) -> list[Cells]:
        codes = {id(each): each[rows] for each, _ in self.cells}  # lookups of the same factors share their codes
        return [(codes[id(each)], None if by is None else by[rows]) for each, by in self.cells]

    def take(self, rows: np.ndarray) -> "Block":
        """A copy of some rows."""
        return replace(self, rows=slice(len(rows)), numeric=self.numeric.take(rows), cells=self._cells_at(rows))

    def runs(self, size: int) -> Iterator["Block"]:
        """At least one block of consecutive rows, of even lengths up to `size`, without a copy."""
        count = max(1, -(-len(self) // size))
        for start, stop in itertools.pairwise(len(self) * at // count for at in range(count + 1)):
            rows = slice(start, stop)
            yield Block(rows, self.numeric.run(start, stop), self._cells_at(rows), self.spans, self.mix)

    @staticmethod
    def concatenate(blocks: Sequence["Block"]) -> "Block":
        numeric = NumericColumns.of_matrix(np.concatenate([block.dense for block in blocks], axis=1))
        cells = [tuple(map(joined, zip(*each))) for each in zip(*(block.cells for block in blocks))]
        return replace(blocks[0], rows=slice(numeric.n), numeric=numeric, cells=cells)  # type: ignore[arg-type]

    def rotated(self, rotation: np.ndarray | None) -> "Block":
        return self if rotation is None else replace(self, numeric=NumericColumns.of_matrix(rotation.T @ self.dense))

    def times(self, coef: np.ndarray) -> np.ndarray:
        """W @ coef. For a matrix of coefficients, the result has a row for each of its columns."""
        on_z = self.on_z(coef)
        product = self.add_lookups(self.numeric.times(on_z[:, : self.numeric.width]), on_z)
        return product if coef.ndim == 2 else product[0]

    def times_and_squares(self, coef: np.ndarray, of_squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`times` for a matrix, and `of_squares` @ the squares of Z's ones and numeric columns, in one reading."""
        on_z = self.on_z(coef)
        both = self.numeric.times(np.vstack([on_z[:, : self.numeric.width], of_squares]), n_squared=1)
        return self.add_lookups(both[:-1], on_z), both[-1]

    def on_z(self, coef: np.ndarray) -> np.ndarray:
        """The coefficients of Z, a row for each column of `coef`."""
        return np.atleast_2d((coef if self.mix is None else self.mix @ coef).T)

    def add_lookups(self, product: np.ndarray, on_z: np.ndarray) -> np.ndarray:
        """Add the factors' part of `times` to `product`, and return it."""
        if crossed := self._crossed:
            for values, out in zip(on_z, product):
                kernels.add_looked_up(crossed.codes, crossed.table([values[span] for span in self.spans]), out)
            return product
        for (codes, multiplier), span in zip(self.cells, self.spans):
            if multiplier is None and len(product) == 1:
                kernels.add_looked_up(codes, plain(on_z[0, span]), product[0])
            else:
                product += scaled(on_z[:, span].take(codes, axis=-1, mode="clip"), multiplier)
        return product

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        """W.T @ values, or W.T @ values.T for several rows of values."""
        each = np.atleast_2d(values)
        product = self.with_lookup_sums(self.numeric.sums(each), each)
        return product if values.ndim == 2 else product[:, 0]

    def with_lookup_sums(self, numeric_sums: np.ndarray, each: np.ndarray) -> np.ndarray:
        """`transposed_times` for a matrix, given the numeric columns' part."""
        if crossed := self._crossed:
            by_cell = [_sums((crossed.codes, None), slice(0, crossed.size), row) for row in each]
            sums = [[crossed.margin(table, a) for table in by_cell] for a in range(len(self.cells))]
        else:
            sums = [[_sums(cells, span, row) for row in each] for cells, span in zip(self.cells, self.spans)]
        on_z = (np.hstack([numeric_sums, *sums]) if sums else numeric_sums).T
        return on_z if self.mix is None else self.mix.T @ on_z

    def sums_of_powers(self, weights: np.ndarray, power: int) -> np.ndarray:
        """For each column of Z, the weighted sum of its squares, or of its fourth powers."""
        cells = [(codes, None if by is None else by**power) for codes, by in self.cells]
        by_lookup = (_sums(each, span, weights) for each, span in zip(cells, self.spans))
        return np.concatenate([self.numeric.sums_of_powers(weights, power), *by_lookup])

    def gram(self, weights: np.ndarray | None = None) -> np.ndarray:
        """W.T @ diag(weights) @ W."""
        return as_dense(self.compact_gram(weights))

    def compact_gram(self, weights: np.ndarray | None = None) -> Any:
        """`gram`, as a sparse matrix if Z is wide, since a factor's own block is diagonal."""
        weights = np.ones(len(self)) if weights is None else weights
        return self.with_lookup_products(self.numeric.gram(weights), weights)

    def moments(self, weights: np.ndarray, values: np.ndarray) -> Moments:
        """`compact_gram` and `transposed_times`, in one reading. `largest` and `cubes` are by column of Z."""
        return self.with_lookup_moments(self.numeric.moments(weights, values), weights, values)

    def with_lookup_moments(self, numeric: Moments, weights: np.ndarray, values: np.ndarray) -> Moments:
        gram, sums, largest, cubes = numeric
        gram, sums = self.with_lookup_products(gram, weights), self.with_lookup_sums(sums[None], values[None])[:, 0]
        if not self.cells:
            return Moments(gram, sums, largest, cubes)
        tops = self._largest_of_lookups()
        return Moments(gram, sums, np.append(largest, tops), np.append(cubes, np.full(len(tops), np.inf)))

    def with_lookup_products(self, gram: Any, weights: np.ndarray) -> Any:
        """`compact_gram`, given the numeric columns' own."""
        if self.cells:
            is_wide, own = self._z_width > WIDE, self._lookup_sums(weights)
            parts: list[list[Any]] = [[gram, *[None] * len(self.cells)] for _ in range(1 + len(self.cells))]
            for (a, b), sums in own.items():
                parts[a + 1][b + 1] = sums if sums.ndim == 2 else (sparse.diags_array if is_wide else np.diag)(sums)
                parts[b + 1][a + 1] = parts[a + 1][b + 1].T
            gram = sparse.block_array(parts, format="csr") if is_wide else np.vstack(list(map(np.hstack, parts)))
        return gram if self.mix is None else mixed(gram, self.mix)

    def _lookup_sums(self, weights: np.ndarray) -> dict[tuple[int, int], Any]:
        """The cross products of lookup a with lookup b >= a, or with the numeric columns (-1); a diagonal is 1-D."""
        sums, crossed = {}, self._crossed
        by_cell = self.numeric.cell_sums(crossed.codes, crossed.size, weights) if crossed else np.empty(0)
        for a, ((codes, multiplier), span) in enumerate(zip(self.cells, self.spans)):
            own, size = scaled(weights, multiplier), span.stop - span.start
            sums[a, -1] = crossed.margin(by_cell, a) if crossed else self.numeric.cell_sums(codes, size, own)
            for b, (other, other_span) in enumerate(zip(self.cells[a:], self.spans[a:]), a):
                if other[0] is codes:
                    sums[a, b] = sums[a, -1][:, 0] if other[1] is None else _sums(other, span, own)
                elif crossed:
                    sums[a, b] = crossed.margin(by_cell[:, 0], a, b)
                else:
                    shape = size, other_span.stop - other_span.start
                    sums[a, b] = _pair_sums(codes, other[0], scaled(own, other[1]), shape)
        return sums

    def largest(self) -> np.ndarray:
        """For each column of Z, a bound on its absolute values."""
        return np.append(self.numeric.largest(), self._largest_of_lookups())

    def _largest_of_lookups(self) -> np.ndarray:
        tops = [1.0 if by is None else np.abs(by).max(initial=0) for _, by in self.cells]
        return np.repeat(tops, [span.stop - span.start for span in self.spans])

    def matrix(self) -> np.ndarray:
        """W itself. For few rows, or where the arithmetic that follows costs more."""
        mix = np.eye(self.width) if self.mix is None else as_dense(self.mix)
        matrix = self.dense.T @ mix[: self.numeric.width]
        for (codes, multiplier), span in zip(self.cells, self.spans):
            used = np.flatnonzero(mix[span].any(axis=0))
            if used.size:
                columns = slice(used[0], used[-1] + 1)
                matrix[:, columns] += scaled(mix[span, columns][codes].T, multiplier).T
        return matrix


def mixed(gram: Any, mix: Any) -> Any:
    """mix' `gram` mix, for a symmetric `gram`. It stays sparse only where `mix` keeps most of its zeros."""
    if sparse.issparse(gram) and not (sparse.issparse(mix) and np.diff(mix.indptr).max() <= WIDE):
        gram = gram.toarray()
    return mix.T @ (mix.T @ gram).T


def _pair_sums(first: np.ndarray, second: np.ndarray, weights: np.ndarray, shape: tuple[int, int]) -> Any:
    if shape[0] * shape[1] > max(_MOST_PAIRS, len(weights)):
        return sparse.csr_array((weights, (first, second)), shape)
    sums = np.zeros(shape)
    kernels.add_pair_sums(first, second, plain(weights), sums)
    return sums


def as_dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def joined(parts: Sequence[Any]) -> Any:
    """Concatenate the pieces of a per-row array that may be None."""
    return None if parts[0] is None else np.concatenate(parts, axis=-1)


def scaled(values: np.ndarray, multiplier: np.ndarray | None) -> np.ndarray:
    return values if multiplier is None else values * multiplier


def _sums(cells: Cells, span: slice, values: np.ndarray) -> np.ndarray:
    sums = np.zeros(span.stop - span.start)
    kernels.add_by_cell(cells[0], plain(scaled(values, cells[1])), sums)
    return sums
