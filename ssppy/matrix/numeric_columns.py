"""The ones and the shifted numeric columns of some rows, read where they lie."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ssppy.compiled import plain
from ssppy.matrix import kernels

# Beyond these, BLAS on a copy of the columns is the faster.
_MOST_VECTORS, _MOST_COLUMNS = 6, 160


class Moments(NamedTuple):
    """What one reading of some rows gives, for weights w and values v."""

    gram: Any  # the sums of w x x'
    sums: np.ndarray  # of v x
    largest: np.ndarray = np.empty(0)  # each column's largest |x|
    cubes: np.ndarray = np.empty(0)  # each column's sum of |w x³|; infinite where it is not known


class Accumulator(NamedTuple):
    """The arguments of `kernels.add_moments` that are written to."""

    tile: np.ndarray
    sums: np.ndarray
    largest: np.ndarray


@lru_cache(8)
def _lower_triangle(size: int) -> np.ndarray:
    return np.tri(size, dtype=bool)


class NumericColumns:
    """Column 0 is ones, and column j + 1 is `arrays[j][start:stop] - shift[j]`."""

    _precision: Any = float

    def __init__(self, arrays: Sequence[np.ndarray], shift: np.ndarray, n: int) -> None:
        self._arrays = [np.ascontiguousarray(each, float) for each in arrays]
        if any(len(each) != n for each in self._arrays):
            raise ValueError("The columns differ in length.")
        # The padding repeats the last column; its results are dropped.
        padding = -len(arrays) % 4
        addresses = [each.__array_interface__["data"][0] for each in self._arrays]
        self._addresses = np.array(addresses + addresses[-1:] * padding, np.intp)
        self._shift = np.concatenate([shift, np.repeat(shift[-1:], padding)], dtype=float)
        self._start, self.n, self.width = 0, n, 1 + len(arrays)

    @classmethod
    def of_matrix(cls, dense: np.ndarray) -> "NumericColumns":
        """From an array like `dense`."""
        columns = cls(list(dense := np.ascontiguousarray(dense))[1:], np.zeros(len(dense) - 1), dense.shape[1])
        columns.dense = dense
        return columns

    def __reduce__(self) -> tuple[Any, ...]:
        return NumericColumns.of_matrix, (self.dense,)  # addresses mean nothing in a copy

    def run(self, start: int, stop: int) -> "NumericColumns":
        """Consecutive rows, without a copy."""
        part = object.__new__(NumericColumns)
        vars(part).update(
            vars(self), _addresses=self._addresses + 8 * start, _start=self._start + start, n=stop - start
        )
        vars(part).pop("dense", None)
        return part

    def copy_to(self, out: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        """Fill the first rows of `out`, one for each column."""
        out[0] = 1
        for values, shift, column in zip(self._arrays, self._shift, out[1:]):
            np.subtract(values[self._start : self._start + self.n][rows], shift, out=column)
        return out

    def _copied(self, rows: Any, n: int) -> np.ndarray:
        return self.copy_to(np.empty((self.width, n)), rows)

    @cached_property
    def dense(self) -> np.ndarray:
        """A copy, with a row for each column."""
        return self._copied(slice(None), self.n)

    def take(self, rows: np.ndarray) -> "NumericColumns":
        return self.of_matrix(self.dense.take(rows, axis=1) if "dense" in vars(self) else self._copied(rows, len(rows)))

    def padded(self, by_column: np.ndarray) -> np.ndarray:
        """Without the first entry of the last axis, and with zeros for the padding."""
        padded = np.zeros((*by_column.shape[:-1], len(self._addresses)))
        padded[..., : self.width - 1] = by_column[..., 1:]
        return padded

    def _per_row(self, values: np.ndarray) -> np.ndarray:
        if values.shape[-1] != self.n:
            raise ValueError("There must be a value for each row.")
        return plain(values)

    def _tile(self, dtype: Any = float) -> np.ndarray:
        """Its rows start on cache lines, and not all on the same set of them."""
        line = 64 // (size := np.dtype(dtype).itemsize)
        shape = len(self._addresses) + 5, kernels.TILE * 8 // size + line
        cells = np.empty(shape[0] * shape[1] + line, dtype)
        return cells[-cells.__array_interface__["data"][0] % 64 // size :][: shape[0] * shape[1]].reshape(shape)

    def in_precision(self, precision: Any) -> "NumericColumns":
        """The same columns. As np.float32, their cross products have six digits and take half the time."""
        columns = self.run(0, self.n)
        columns._precision = precision
        return columns

    def times(self, coef: np.ndarray, n_squared: int = 0) -> np.ndarray:
        """`coef` @ columns: K by rows. Its last `n_squared` rows multiply the columns' squares."""
        n_plain = len(coef) - n_squared
        if n_plain > _MOST_VECTORS:
            product = coef[:n_plain] @ self.dense
            return np.vstack([product, self.times(coef[n_plain:], n_squared)]) if n_squared else product
        out = np.empty((len(coef), self.n))
        out[:] = coef[:, :1]
        kernels.add_products(self._addresses, self._shift, self.padded(coef), n_plain, out)
        return out

    def sums(self, values: np.ndarray) -> np.ndarray:
        """`values` @ columns.T: K by columns."""
        if len(values) > _MOST_VECTORS:
            return values @ self.dense.T
        out = np.zeros((len(values), len(self._addresses)))
        kernels.add_sums(self._addresses, self._shift, self._per_row(values), out)
        return np.column_stack([values.sum(axis=1), out[:, : self.width - 1]])

    def sums_of_powers(self, weights: np.ndarray, power: int) -> np.ndarray:
        """Each column's weighted sum of its squares, or of its fourth powers."""
        out = np.full(self.width, weights.sum())
        kernels.sum_powers(self._addresses, self._shift, self._per_row(weights), power == 4, out[1:])
        return out

    @property
    def uses_blas(self) -> bool:
        return self.width > _MOST_COLUMNS and self._precision is float

    def gram(self, weights: np.ndarray) -> np.ndarray:
        if not self.uses_blas:
            return self.moments(weights, weights).gram
        # BLAS halves the work for a matrix with itself.
        rooted = self.dense * np.sqrt(weights) if weights.min(initial=0) >= 0 else None
        return (self.dense * weights) @ self.dense.T if rooted is None else rooted @ rooted.T

    def moments(self, weights: np.ndarray, values: np.ndarray) -> Moments:
        if self.uses_blas:
            return Moments(self.gram(weights), self.sums(values[None])[0], self.largest(), np.full(self.width, np.inf))
        out, per_row = self.accumulator(), (self._per_row(weights), self._per_row(values))
        kernels.add_moments(*self.layout, *per_row, *out)
        return self.accumulated(out, weights, values)

    @property
    def layout(self) -> tuple[np.ndarray, np.ndarray]:
        """The addresses and shifts that the kernels take. They hold only while this object lives."""
        return self._addresses, self._shift

    def accumulator(self) -> Accumulator:
        p = len(self._addresses)
        sums, largest = np.zeros((3 + p, p)), np.zeros(p, np.int64)
        return Accumulator(self._tile(self._precision), sums, largest)

    def accumulated(self, out: Accumulator, weights: np.ndarray, values: np.ndarray) -> Moments:
        """If single precision has overflowed, the sums are made again."""
        if self._precision is not float and not np.isfinite(out.sums[3:].trace()):
            return self.in_precision(float).moments(weights, values)
        own, total, largest = slice(self.width), weights.sum(), np.append(1.0, out.largest.view(float))
        whole = np.zeros((len(out.sums), len(largest)))
        whole[:3, 0], whole[:, 1:] = (total if values is weights else values.sum(), total, total), out.sums
        sums, cubes, gram = whole[0, own], whole[1, own], whole[2:][own, own]
        return Moments(np.where(_lower_triangle(self.width), gram.T, gram), sums, largest[own], cubes)

    def forms(self, form: np.ndarray) -> np.ndarray:
        """Each row's x' `form` x, for a symmetric matrix."""
        if self.width > _MOST_COLUMNS:
            return np.einsum("ij,ij->j", form @ self.dense, self.dense)
        upper, out = np.triu(2 * form) - np.diag(np.diag(form)), np.full(self.n, form[0, 0])
        padded = np.ascontiguousarray(self.padded(self.padded(upper).T).T)
        kernels.add_forms(self._addresses, self._shift, padded, self.padded(upper[0]), self._tile(), out)
        return out

    def cell_products(self, cells: np.ndarray, table: np.ndarray) -> np.ndarray:
        """Each row's x @ `table`[its cell]."""
        out = table[:, 0].take(cells)
        if table[:, 1:].any():
            kernels.add_cell_products(self._addresses, self._shift, cells, self.padded(table), out)
        return out

    def largest(self) -> np.ndarray:
        """Each column's largest absolute value."""
        out = np.ones(self.width)
        kernels.find_largest(self._addresses[: self.width - 1], self._shift, self.n, out[1:].view(np.int64))
        return out

    def cell_sums(self, cells: np.ndarray, size: int, weights: np.ndarray) -> np.ndarray:
        """The weighted sum of each column in each of `size` cells: cells by columns."""
        out = np.zeros((size, self.padded_width))
        self.add_cell_sums(cells, weights, out)
        return out[:, [-1, *range(self.width - 1)]]

    @property
    def padded_width(self) -> int:
        return len(self._addresses) + 1

    def add_cell_sums(self, cells: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
        """`out` has `padded_width` columns or more: the numeric ones first, then their padding, and the ones last."""
        kernels.add_cell_sums(self._addresses, self._shift, cells, self._per_row(weights), out)
