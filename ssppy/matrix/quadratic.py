"""A quadratic form in each row of a block."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ssppy.matrix.block import Block, scaled


class Quadratic:
    """Each row's z Q z', skipping the parts of Q that are zero. `Basis.quadratic` makes one."""

    def __init__(self, form: np.ndarray, n_dense: int, spans: Sequence[slice], signed: bool) -> None:
        self._signed, self._spans = signed, spans
        numeric = form[:n_dense, :n_dense]
        self._numeric = np.diag(numeric) if np.count_nonzero(numeric - np.diag(np.diag(numeric))) == 0 else numeric
        self._own = [np.diag(form[span, span]) for span in spans]
        self._with_numeric = [2 * form[:n_dense, span].T for span in spans]
        self._pairs = [
            (a, b, 2 * form[spans[a], spans[b]])
            for a, b in itertools.combinations(range(len(spans)), 2)
            if form[spans[a], spans[b]].any()
        ]

    def bound(self, largest: np.ndarray) -> float:
        """No row within `Block.largest` has a larger form, if Q is semidefinite: the triangle inequality, by lookup."""
        tops, numeric = largest[: len(self._numeric)], np.abs(self._numeric)
        length = np.sqrt(tops @ (numeric * tops if numeric.ndim == 1 else numeric @ tops))
        for own, span in zip(self._own, self._spans):
            length += np.max(np.sqrt(np.abs(own)) * largest[span], initial=0)
        return float(length**2)

    def __call__(self, block: Block) -> np.ndarray:
        numeric, form = block.numeric, self._numeric
        return self._with_lookups(block, numeric.forms(form) if form.ndim == 2 else numeric.times(form[None], 1)[0])

    def with_product(self, block: Block, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The forms, and `block.times(coef)`. Where the numeric part of Q is diagonal, they share one reading."""
        if self._numeric.ndim == 2:
            return self(block), block.times(coef)
        product, forms = block.times_and_squares(coef, self._numeric)
        return self._with_lookups(block, forms), product

    def _with_lookups(self, block: Block, forms: np.ndarray) -> np.ndarray:
        total: Any = 0.0
        for (codes, multiplier), own, with_numeric in zip(block.cells, self._own, self._with_numeric):
            part = scaled(own.take(codes), multiplier)
            if with_numeric.any():
                part += block.numeric.cell_products(codes, with_numeric)
            total += scaled(part, multiplier)
        for a, b, table in self._pairs:
            (first, left), (second, right) = block.cells[a], block.cells[b]
            total += scaled(scaled(table.take(first * table.shape[1] + second), left), right)
        if block.cells:
            forms += total
        exact = self._signed or (self._numeric.ndim == 1 and not block.cells)
        return forms if exact else np.maximum(forms, 0, out=forms)
