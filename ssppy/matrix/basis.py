"""The columns that a method works in: the design's own, or centred and scaled so that units cost no digits."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ssppy.formula.frame import Frame
from ssppy.matrix.block import Block, Quadratic
from ssppy.matrix.design import Design
from ssppy.records import record

_BLOCK_CELLS = 700_000
_ALIASED = 1e-11  # the share of a column's squared length that earlier columns must leave unexplained


@record("basis")
@dataclass(frozen=True)
class Basis:
    """Working columns W = X `to_original`, so that coefficients c of W are `to_original @ c` of X."""

    design: Design
    shift: np.ndarray  # taken off Z's numeric columns as they are copied into a block
    mix: Any  # W = Z mix; sparse when large
    to_original: Any
    columns: np.ndarray  # the columns of X that are in use

    @classmethod
    def original(cls, design: Design) -> "Basis":
        d = len(design.names)
        mix, identity = _compact(design.expansion()), _compact(np.eye(d))
        return cls(design, np.zeros(len(design.numeric)), mix, identity, np.arange(d))

    @classmethod
    def standardised(cls, design: Design, frame: Frame, weights: np.ndarray | None = None) -> "Basis":
        """Columns of mean 0 and variance 1 on `frame`. With no intercept they are scaled, not centred."""
        shares = np.full(len(frame), 1 / len(frame)) if weights is None else weights / weights.sum()
        basis, centred = cls.original(design), design.variables.intercept
        if centred:
            # Clipping makes a constant column exactly zero, so that it is seen to be aliased.
            shift = [np.clip(shares @ x, x.min(), x.max()) for x in design.evaluate(frame)[0]]
            basis = replace(basis, shift=np.array(shift, float))
        gram = basis.block(frame).gram(shares)
        mean = np.where(np.arange(len(gram)) > 0, gram[0], 0) if centred else np.zeros(len(gram))
        mix, numeric = design.expansion(), slice(1, 1 + len(design.numeric))
        mean[mix[numeric].any(axis=0)] = 0
        variance = np.diag(gram) - mean**2
        spread = np.sqrt(np.where(variance > _ALIASED * np.diag(gram), variance, np.inf))
        mean[np.isinf(spread)] = 0
        spread[np.isinf(spread)] = 1
        to_original = np.eye(len(gram))
        to_original[0] -= mean + basis.shift @ mix[numeric]
        mix[0] -= mean
        return replace(basis, mix=_compact(mix / spread), to_original=_compact(to_original / spread))

    def __len__(self) -> int:
        return len(self.columns)

    def keeping(self, kept: np.ndarray) -> "Basis":
        return replace(self, mix=self.mix[:, kept], to_original=self.to_original[:, kept], columns=self.columns[kept])

    @cached_property
    def _spans(self) -> list[slice]:
        ends = itertools.accumulate((lookup.size for lookup in self.design.lookups), initial=1 + len(self.shift))
        return [slice(*pair) for pair in itertools.pairwise(ends)]

    def blocks(self, frame: Frame, size: int | None = None) -> Iterator[Block]:
        """At least one block. They share a buffer, so each is valid only until the next is asked for."""
        numeric, lookups = self.design.evaluate(frame)
        n = len(frame)
        size = max(1, min(n, size or max(2048, _BLOCK_CELLS // (1 + len(numeric)))))
        size = -(-n // -(-n // size)) if n else 1
        buffer = np.empty((1 + len(numeric), size))
        buffer[0] = 1
        for start in range(0, max(n, 1), size):
            rows = slice(start, min(start + size, n))
            dense = buffer[:, : rows.stop - start]
            for values, shift, out in zip(numeric, self.shift, dense[1:]):
                np.subtract(values[rows], shift, out=out, dtype=float)
            codes = {id(cells): cells[rows].astype(np.intp, copy=False) for cells, _ in lookups}
            cells = [(codes[id(c)], None if by is None else np.asarray(by[rows], float)) for c, by in lookups]
            yield Block(rows, dense, cells, self._spans, self.mix)

    def block(self, frame: Frame) -> Block:
        return next(self.blocks(frame, len(frame)))

    def quadratic(self, form: np.ndarray | None = None, signed: bool = False) -> Quadratic:
        """A function giving each row's w `form` w', or its squared length. Unless `signed`, it is never below 0."""
        on_z = self.mix @ (self.mix.T if form is None else (self.mix @ form).T)
        return Quadratic(on_z.toarray() if sparse.issparse(on_z) else on_z, 1 + len(self.shift), self._spans, signed)


def _compact(matrix: np.ndarray) -> Any:
    return sparse.csr_array(matrix) if len(matrix) > 64 else matrix


def independent_columns(gram: np.ndarray) -> np.ndarray:
    """The columns that earlier ones do not explain: R's rule for which of a collinear set is aliased."""
    lengths = np.diag(gram)
    try:
        if np.all(np.diag(np.linalg.cholesky(gram)) ** 2 > _ALIASED * lengths):
            return np.arange(len(gram))
    except np.linalg.LinAlgError:
        pass
    factor = np.zeros_like(gram)
    kept: list[int] = []
    for j in range(len(gram)):
        rest = gram[j, j:] - factor[: len(kept), j] @ factor[: len(kept), j:]
        if rest[0] > _ALIASED * lengths[j]:
            factor[len(kept), j:] = rest / np.sqrt(rest[0])
            kept.append(j)
    return np.array(kept, int)
