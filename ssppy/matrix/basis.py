"""The columns that a method works in: the design's own, or centred and scaled so that units cost no digits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from ssppy.formula.frame import Frame
from ssppy.matrix.block import Block, Quadratic, as_dense
from ssppy.matrix.design import Design
from ssppy.records import record

_BLOCK_CELLS = 700_000


@record("basis")
@dataclass(frozen=True)
class Basis:
    """Working columns W = X `to_original`, so that coefficients c of W are `to_original @ c` of X."""

    design: Design
    shift: np.ndarray  # taken off Z's numeric columns as they are copied into a block
    mix: Any  # W = Z mix; sparse when large
    to_original: Any
    columns: np.ndarray  # the columns of X that are in use
    rotation: np.ndarray | None = None  # if given, Z's ones and numeric columns are multiplied by it; see `premixed`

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
        columns = design.evaluate(frame)[0]
        # A far row would set a column's mean and variance, and cost the other rows their digits.
        bulk = _bulk(columns) if columns else np.empty((0, 1))
        widest = np.where(bulk[:, -1] > bulk[:, 0], 1e3 * (bulk[:, -1] - bulk[:, 0]), np.inf)
        if centred:
            # Clipping makes a constant column exactly zero, so that it is seen to be aliased.
            means = np.array([np.clip(shares @ x, x.min(), x.max()) for x in columns], float)
            basis = replace(basis, shift=np.where(np.abs(means - bulk[:, 0]) > widest, bulk.mean(axis=1), means))
        gram = basis.block(frame).gram(shares)
        mean = np.where(np.arange(len(gram)) > 0, gram[0], 0) if centred else np.zeros(len(gram))
        mix, numeric = design.expansion(), slice(1, 1 + len(design.numeric))
        mean[mix[numeric].any(axis=0)] = 0
        variance = np.diag(gram) - mean**2
        spread = np.sqrt(np.where(variance > 1e-11 * np.diag(gram), variance, np.inf))
        mean[np.isinf(spread)] = 0
        spread[np.isinf(spread)] = 1
        spread[design.numeric_columns] = np.minimum(spread[design.numeric_columns], widest)
        to_original = np.eye(len(gram))
        to_original[0] -= mean + basis.shift @ mix[numeric]
        mix[0] -= mean
        return replace(basis, mix=_compact(mix / spread), to_original=_compact(to_original / spread))

    @classmethod
    def of_z(cls, design: Design, shift: np.ndarray, rotation: np.ndarray | None = None) -> "Basis":
        """The columns of Z themselves, for sums that are mixed once at the end and not in every block."""
        return cls(design, shift, None, None, np.arange(design.z_width), rotation)

    def __len__(self) -> int:
        return len(self.columns)

    @property
    def numeric(self) -> np.ndarray:
        """The positions of the columns that have no factor in them, apart from the intercept."""
        return np.flatnonzero(np.isin(self.columns, self.design.numeric_columns))

    def mixed(self, change: np.ndarray) -> "Basis":
        """The columns W @ `change`, which is upper triangular."""
        return replace(self, mix=_compact(self.mix @ change), to_original=_compact(self.to_original @ change))

    def premixed(self) -> "Basis":
        """The same columns, with the numeric ones mixed before they are squared, so that collinear ones keep digits."""
        k, mix = 1 + len(self.shift), np.array(as_dense(self.mix))
        rotation = np.eye(k)
        rotation[:, 1 + np.searchsorted(self.design.numeric_columns, self.columns[self.numeric])] = mix[
            :k, self.numeric
        ]
        mix[:k] = np.linalg.solve(rotation, mix[:k])
        return replace(
            self, mix=_compact(mix), rotation=rotation if self.rotation is None else self.rotation @ rotation
        )

    def keeping(self, kept: np.ndarray) -> "Basis":
        return replace(self, mix=self.mix[:, kept], to_original=self.to_original[:, kept], columns=self.columns[kept])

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
            dense = dense if self.rotation is None else self.rotation.T @ dense
            codes = {id(cells): cells[rows].astype(np.intp, copy=False) for cells, _ in lookups}
            cells = [(codes[id(c)], None if by is None else np.asarray(by[rows], float)) for c, by in lookups]
            yield Block(rows, dense, cells, self.design.spans, self.mix)

    def block(self, frame: Frame) -> Block:
        return next(self.blocks(frame, len(frame)))

    def quadratic(self, form: np.ndarray | None = None, signed: bool = False) -> Quadratic:
        """A function giving each row's w `form` w', or its squared length. Unless `signed`, it is never below 0."""
        on_z = self.mix @ (self.mix.T if form is None else (self.mix @ form).T)
        return Quadratic(as_dense(on_z), 1 + len(self.shift), self.design.spans, signed)


def stacked(matrix: Any, k: int) -> Any:
    """`k` copies down the diagonal."""
    return matrix if k == 1 else _compact(sparse.block_diag([sparse.csr_array(matrix)] * k))


def _compact(matrix: Any) -> Any:
    return sparse.csr_array(matrix) if matrix.shape[0] > 64 else as_dense(matrix)


def _bulk(columns: list[np.ndarray]) -> np.ndarray:
    """The middle half of some values of each column, sorted."""
    some = np.sort(np.array([x[:: len(x) // 64 + 1] for x in columns], float, ndmin=2))
    return some[:, some.shape[1] // 4 : some.shape[1] - some.shape[1] // 4]
