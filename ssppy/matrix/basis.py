"""The columns that a method works in: the design's own, or centred and scaled so that units cost no digits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from ssppy.compiled import plain
from ssppy.formula.frame import Frame
from ssppy.matrix.block import WIDE, Block, as_dense
from ssppy.matrix.design import Design
from ssppy.matrix.far_multipliers import centres_of, constant_of, far_mean, main_effect
from ssppy.matrix.numeric_columns import NumericColumns
from ssppy.matrix.quadratic import Quadratic
from ssppy.records import record

_BLOCK_CELLS = 700_000
_MOST_DENSE = 128  # rows of `mix`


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
    centres: tuple[tuple[int, float], ...] = ()  # lookups, and what is taken off their multipliers

    @classmethod
    def original(cls, design: Design) -> "Basis":
        d = len(design.names)
        identity = np.eye(d) if d <= _MOST_DENSE else sparse.eye_array(d, format="csr")
        return cls(
            design,
            np.zeros(len(design.numeric)),
            _compact(design.expansion() if design.z_width <= WIDE else design.sparse_expansion()),
            identity,
            np.arange(d),
        )

    @classmethod
    def standardised(
        cls, design: Design, frame: Frame, weights: np.ndarray | None = None, centre_factors: bool = True
    ) -> "Basis":
        """Columns of mean 0 and variance 1 on `frame`. With no intercept they are scaled, not centred.

        Without `centre_factors`, a factor's columns keep their zeros, and so its cross products stay sparse.
        """
        shares = np.full(len(frame), 1 / len(frame)) if weights is None else weights / weights.sum()
        basis, centred = cls.original(design), design.variables.intercept
        columns = design.evaluate(frame)[0]
        # A far row would set a column's mean and variance, and cost the other rows their digits.
        bulk = _bulk(columns) if columns else np.empty((0, 1))
        widest = np.where(bulk[:, -1] > bulk[:, 0], 1e3 * (bulk[:, -1] - bulk[:, 0]), np.inf)
        if centred:
            means = np.array([shares @ x for x in columns], float)
            # A constant column must become exactly zero, so that it is seen to be aliased.
            means = np.where(np.abs(means - bulk[:, 0]) < 1e-10 * np.abs(means), bulk[:, 0], means)
            basis = replace(basis, shift=np.where(np.abs(means - bulk[:, 0]) > widest, bulk.mean(axis=1), means))
        elif any(far := list(map(far_mean, columns))) and (ones := constant_of(design, basis.block(frame))) is not None:
            to_original = np.eye(len(basis))
            to_original[:, design.numeric_columns] -= np.outer(ones, far)
            basis = replace(basis, shift=np.array(far), to_original=_compact(to_original))
        block, mix, numeric = basis.block(frame), basis.mix, design.numeric_columns
        for position, centre, change in list(centres_of(design, block)):
            to_original = _compact(as_dense(basis.to_original) - centre * change)
            basis = replace(basis, centres=(*basis.centres, (position, centre)), to_original=to_original)
            block = basis.block(frame)
        if design.lookups:
            squares = block.compact_gram(shares).diagonal()
        else:
            squares = block.numeric.sums_of_powers(shares, 2) @ mix
        mean = block.transposed_times(shares) * (centred and centre_factors)
        mean[0] = mean[numeric] = 0
        variance = squares - mean**2
        spread = np.sqrt(np.where(variance > 1e-11 * squares, variance, np.inf))
        mean[np.isinf(spread)] = 0
        spread[np.isinf(spread)] = 1
        spread[numeric] = np.minimum(spread[numeric], widest)
        taken_off = mean.copy()
        taken_off[numeric] = basis.shift * centred
        return replace(
            basis, mix=_rescaled(mix, mean, spread), to_original=_rescaled(basis.to_original, taken_off, spread)
        )

    @classmethod
    def of_z(cls, design: Design, shift: np.ndarray) -> "Basis":
        """The columns of Z themselves, for sums that are mixed once at the end and not in every block."""
        return cls(design, shift, None, None, np.arange(design.z_width))

    def unmixed(self) -> "Basis":
        """`of_z`, with this basis's shift, rotation and centres: the columns that `mix` applies to."""
        return replace(self.of_z(self.design, self.shift), rotation=self.rotation, centres=self.centres)

    def from_shifted(self, matrix: np.ndarray, back: bool = False) -> np.ndarray:
        """Rows in Z's shifted columns, taken to those of `unmixed`; or `back`."""
        matrix = matrix.copy()
        if self.rotation is not None:
            own = matrix[:, : len(self.rotation)]
            own[:] = np.linalg.solve(self.rotation.T, own.T).T if back else own @ self.rotation
        for position, centre in self.centres:
            plain_cells = matrix[:, main_effect(self.design, position)]
            matrix[:, self.design.spans[position]] += (centre if back else -centre) * plain_cells
        return matrix

    def __len__(self) -> int:
        return len(self.columns)

    @property
    def numeric(self) -> np.ndarray:
        """The positions of the columns that have no factor in them, apart from the intercept."""
        return np.flatnonzero(np.isin(self.columns, self.design.numeric_columns))

    def mixed(self, change: np.ndarray) -> "Basis":
        """The columns W @ `change`, which is upper triangular."""
        return replace(self, mix=_compact(self.mix @ change), to_original=_compact(self.to_original @ change))

    def premixed(self, if_collinear: bool = False) -> "Basis":
        """The same columns, with the numeric ones mixed before they are squared, so that collinear ones keep digits.

        That copies each block. `if_collinear` spares it where at most four digits are at stake.
        """
        k, mix = 1 + len(self.shift), np.array(as_dense(self.mix))
        rotation = np.eye(k)
        rotation[:, 1 + np.searchsorted(self.design.numeric_columns, self.columns[self.numeric])] = mix[
            :k, self.numeric
        ]
        scaled = rotation[1:, 1:] / np.linalg.norm(rotation[1:, 1:], axis=1, keepdims=True)
        if if_collinear and (k == 1 or np.linalg.cond(scaled) < 100):
            return self
        mix[:k] = np.linalg.solve(rotation, mix[:k])
        return replace(
            self, mix=_compact(mix), rotation=rotation if self.rotation is None else self.rotation @ rotation
        )

    def keeping(self, kept: np.ndarray) -> "Basis":
        return replace(self, mix=self.mix[:, kept], to_original=self.to_original[:, kept], columns=self.columns[kept])

    def _unrotated(self, frame: Frame) -> Block:
        numeric, lookups = self.design.evaluate(frame)
        codes = {id(cells): plain(cells, np.int32) for cells, _ in lookups}
        cells = [(codes[id(each)], None if by is None else np.asarray(by, float)) for each, by in lookups]
        for position, centre in self.centres:
            cells[position] = cells[position][0], np.subtract(lookups[position][1], centre, dtype=float)  # type: ignore[arg-type]
        columns = NumericColumns(numeric, self.shift, len(frame))
        return Block(slice(0, len(frame)), columns, cells, self.design.spans, self.mix)

    def block(self, frame: Frame) -> Block:
        return self._unrotated(frame).rotated(self.rotation)

    def blocks(self, frame: Frame, size: int | None = None) -> Iterator[Block]:
        """At least one block, by default small enough to stay in the processor's cache."""
        runs = self._unrotated(frame).runs(size or self.block_rows)
        return (block.rotated(self.rotation) for block in runs)

    @property
    def block_rows(self) -> int:
        return (
            1 << 17
            if self.design.z_width > WIDE > len(self.shift)
            else int(np.clip(_BLOCK_CELLS // (1 + len(self.shift)), 2048, 1 << (16 + bool(self.design.lookups))))
        )

    def quadratic(self, form: np.ndarray | None = None, signed: bool = False) -> Quadratic:
        """A function giving each row's w `form` w', or its squared length. Unless `signed`, it is never below 0."""
        on_z = self.mix @ (self.mix.T if form is None else (self.mix @ form).T)
        return Quadratic(as_dense(on_z), 1 + len(self.shift), self.design.spans, signed)


def _rescaled(matrix: Any, mean: np.ndarray, spread: np.ndarray) -> Any:
    """Take `mean` off the first row, and divide the columns by `spread`."""
    if not sparse.issparse(matrix):
        return np.vstack([matrix[:1] - mean, matrix[1:]]) / spread
    first = sparse.vstack([sparse.csr_array(mean[None]), sparse.csr_array((matrix.shape[0] - 1, len(mean)))])
    return sparse.csr_array((matrix - first) @ sparse.diags_array(1 / spread))


def stacked(matrix: Any, k: int) -> Any:
    """`k` copies down the diagonal."""
    return matrix if k == 1 else _compact(sparse.block_diag([sparse.csr_array(matrix)] * k))


def _compact(matrix: Any) -> Any:
    return sparse.csr_array(matrix) if matrix.shape[0] > _MOST_DENSE else as_dense(matrix)


def _bulk(columns: list[np.ndarray]) -> np.ndarray:
    """The middle half of some values of each column, sorted."""
    some = np.sort(np.array([x[:: len(x) // 64 + 1] for x in columns], float, ndmin=2))
    return some[:, some.shape[1] // 4 : some.shape[1] - some.shape[1] // 4]
