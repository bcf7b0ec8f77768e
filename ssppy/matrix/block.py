"""Arithmetic on a cache-sized block of the model matrix, in which a factor is a table look-up."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

Cells = tuple[np.ndarray, np.ndarray | None]  # each row's cell, and its multiplier
_TILE_CELLS = 86_000  # a product of this size fits in one core's cache


@dataclass(frozen=True)
class Block:
    """Rows of W = Z `mix`: the working columns of a `Basis`. `rows` places them in their frame."""

    rows: slice
    dense: np.ndarray  # Z's ones and numeric columns, one per row of this array
    cells: list[Cells]
    spans: list[slice]  # the columns of Z that each lookup fills
    mix: Any  # None stands for the identity

    def __len__(self) -> int:
        return self.dense.shape[1]

    @property
    def _z_width(self) -> int:
        return self.spans[-1].stop if self.spans else len(self.dense)

    @property
    def width(self) -> int:
        return self._z_width if self.mix is None else self.mix.shape[1]

    def take(self, rows: np.ndarray) -> "Block":
        """A copy of some rows, which outlives the shared buffer."""
        cells = [(codes[rows], None if by is None else by[rows]) for codes, by in self.cells]
        return replace(self, rows=slice(len(rows)), dense=self.dense.take(rows, axis=1), cells=cells)

    @staticmethod
    def concatenate(blocks: Sequence["Block"]) -> "Block":
        dense = np.concatenate([block.dense for block in blocks], axis=1)
        cells = [tuple(map(joined, zip(*each))) for each in zip(*(block.cells for block in blocks))]
        return replace(blocks[0], rows=slice(dense.shape[1]), dense=dense, cells=cells)  # type: ignore[arg-type]

    def times(self, coef: np.ndarray) -> np.ndarray:
        """W @ coef. For a matrix of coefficients, the result has a row for each of its columns."""
        on_z = (coef if self.mix is None else self.mix @ coef).T
        product = on_z[..., : len(self.dense)] @ self.dense
        for (codes, multiplier), span in zip(self.cells, self.spans):
            product += _scaled(on_z[..., span].take(codes, axis=-1), multiplier)
        return product

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        """W.T @ values, or W.T @ values.T for several rows of values."""
        if values.ndim == 2:
            return np.column_stack([self.transposed_times(row) for row in values])
        sums = [_sums(cells, span, values) for cells, span in zip(self.cells, self.spans)]
        on_z = np.concatenate([self.dense @ values, *sums])
        return on_z if self.mix is None else self.mix.T @ on_z

    def gram(self, weights: np.ndarray | None = None) -> np.ndarray:
        """W.T @ diag(weights) @ W."""
        k, gram = len(self.dense), np.zeros((self._z_width,) * 2)
        if weights is None or weights.min(initial=0) >= 0:
            rooted = self.dense if weights is None else self.dense * np.sqrt(weights)
            gram[:k, :k] = rooted @ rooted.T  # BLAS halves the work for a matrix with itself
        else:
            gram[:k, :k] = (self.dense * weights) @ self.dense.T
        weighted = _scaled(self.dense, weights) if self.cells else self.dense
        for position, (cells, span) in enumerate(zip(self.cells, self.spans)):
            gram[:k, span] = [_sums(cells, span, row) for row in weighted]
            gram[span, :k] = gram[:k, span].T
            own = _scaled(weighted[0], cells[1])
            for other, other_span in zip(self.cells[position:], self.spans[position:]):
                if other[0] is cells[0]:
                    cross = np.diag(_sums(other, span, own))
                else:
                    shape = span.stop - span.start, other_span.stop - other_span.start
                    pairs = cells[0] * shape[1] + other[0], other[1]
                    cross = _sums(pairs, slice(0, shape[0] * shape[1]), own).reshape(shape)
                gram[span, other_span], gram[other_span, span] = cross, cross.T
        return gram if self.mix is None else self.mix.T @ (self.mix.T @ gram).T

    def matrix(self) -> np.ndarray:
        """W itself. For few rows, or where the arithmetic that follows costs more."""
        mix = np.eye(self.width) if self.mix is None else as_dense(self.mix)
        matrix = self.dense.T @ mix[: len(self.dense)]
        for (codes, multiplier), span in zip(self.cells, self.spans):
            used = np.flatnonzero(mix[span].any(axis=0))
            if used.size:
                columns = slice(used[0], used[-1] + 1)
                matrix[:, columns] += _scaled(mix[span, columns][codes].T, multiplier).T
        return matrix


def as_dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def joined(parts: Sequence[Any]) -> Any:
    """Concatenate the pieces of a per-row array that may be None."""
    return None if parts[0] is None else np.concatenate(parts, axis=-1)


def _scaled(values: np.ndarray, multiplier: np.ndarray | None) -> np.ndarray:
    return values if multiplier is None else values * multiplier


def _sums(cells: Cells, span: slice, values: np.ndarray) -> np.ndarray:
    return np.bincount(cells[0], _scaled(values, cells[1]), span.stop - span.start)


class Quadratic:
    """Each row's z Q z', skipping the parts of Q that are zero. `Basis.quadratic` makes one."""

    def __init__(self, form: np.ndarray, n_dense: int, spans: Sequence[slice], signed: bool) -> None:
        self._signed = signed
        numeric = form[:n_dense, :n_dense]
        self._numeric = np.diag(numeric) if np.count_nonzero(numeric - np.diag(np.diag(numeric))) == 0 else numeric
        self._own = [np.diag(form[span, span]) for span in spans]
        self._with_numeric = [
            [(row, 2 * form[row, span]) for row in range(n_dense) if form[row, span].any()] for span in spans
        ]
        self._pairs = [
            (a, b, 2 * form[spans[a], spans[b]])
            for a, b in itertools.combinations(range(len(spans)), 2)
            if form[spans[a], spans[b]].any()
        ]

    def __call__(self, block: Block, last_use: bool = False) -> np.ndarray:
        """With `last_use`, the block's buffer may be overwritten in place of a copy."""
        dense = block.dense
        total: Any = 0.0
        for (codes, multiplier), own, with_numeric in zip(block.cells, self._own, self._with_numeric):
            part = _scaled(own.take(codes), multiplier)
            for row, table in with_numeric:
                part += _scaled(table.take(codes), dense[row] if row else None)
            total += _scaled(part, multiplier)
        for a, b, table in self._pairs:
            (first, left), (second, right) = block.cells[a], block.cells[b]
            total += _scaled(_scaled(table.take(first * table.shape[1] + second), left), right)
        if self._numeric.ndim == 1:
            forms = self._numeric @ np.square(dense, out=dense if last_use else None)
        else:
            forms, step = np.empty(len(block)), max(_TILE_CELLS // len(dense), 512)
            for start in range(0, len(block), step):
                tile = dense[:, start : start + step]
                np.einsum("ij,ij->j", self._numeric @ tile, tile, out=forms[start : start + step])
        if block.cells:
            forms += total
        exact = self._signed or (self._numeric.ndim == 1 and not block.cells)
        return forms if exact else np.maximum(forms, 0, out=forms)
