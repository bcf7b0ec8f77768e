"""Rows for a solver to fold over, block by block: a sample in memory, or all the data."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

import numpy as np

from ssppy.data.source import add
from ssppy.data.threads import in_order
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.likelihoods.model import Model, Response
from ssppy.likelihoods.pairwise import Pairwise
from ssppy.matrix.basis import Basis
from ssppy.matrix.block import Block, as_dense, joined
from ssppy.matrix.numeric_columns import Moments
from ssppy.matrix.quadratic import Quadratic
from ssppy.matrix.rank import LEAST_PIVOT
from ssppy.solvers.damped import DampedInverse

T = TypeVar("T")
Work = Callable[[Block, Response], T]
_CELLS_PER_THREAD = 1_000_000
_BLAS_CELLS = 200_000


class Rows(Protocol):
    @property
    def basis(self) -> Basis: ...

    def fold(self, work: Work[T], merge: Callable[[T, T], T] = add) -> T: ...

    def in_basis(self, basis: Basis) -> "Rows": ...

    def with_clusters(self) -> "Rows":
        """The same rows, whose `Response` holds their clusters. Other passes are spared reading those."""


@dataclass(frozen=True)
class Sample:
    """Rows in memory. Any sampling weights are already multiplied into `observed.weights`."""

    basis: Basis
    block: Block
    observed: Response

    @classmethod
    def of(cls, model: Model, basis: Basis, frame: Frame, weights: np.ndarray | None = None) -> "Sample":
        observed = model.observe(frame)
        weights = observed.weighted(np.ones(len(frame)) if weights is None else weights)
        return cls(basis, basis.block(frame), observed._replace(weights=weights, clusters=frame.clusters))

    @classmethod
    def concatenate(cls, basis: Basis, pieces: Sequence[tuple[Block, Response]]) -> "Sample":
        blocks, observed = zip(*pieces)
        return cls(basis, Block.concatenate(blocks), Response(*map(joined, zip(*observed))))

    def __len__(self) -> int:
        return len(self.block)

    @functools.cached_property
    def weights(self) -> np.ndarray:
        return self.observed.weighted(np.ones(len(self)))

    @functools.cached_property
    def gram(self) -> np.ndarray:
        return as_dense(self.compact_gram)

    @functools.cached_property
    def compact_gram(self) -> Any:
        return self.fold(lambda block, response: block.compact_gram(response.weights))

    @property
    def is_well_conditioned(self) -> bool:
        """Whether cross products keep eight digits of a solution, so that no column can be aliased."""
        lengths = self.compact_gram.diagonal()
        return bool(np.all((lengths > 0) & (DampedInverse(self.compact_gram).pivots() > LEAST_PIVOT * lengths)))

    def fold(self, work: Work[T], merge: Callable[[T, T], T] = add) -> T:
        """A large sample is shared among threads."""
        if len(self) * self.block.numeric.width < _CELLS_PER_THREAD:
            return work(self.block, self.observed)
        runs = self.block.runs(min(self.basis.block_rows, -(-len(self) // 2)))
        tasks = (functools.partial(_quietly, work, run, self.observed.at(run.rows)) for run in runs)
        return functools.reduce(merge, in_order(tasks))

    def with_clusters(self) -> "Sample":
        return self

    def in_single_precision(self) -> "Sample":
        """Its cross products have six digits, and take half the time."""
        return replace(self, block=replace(self.block, numeric=self.block.numeric.in_precision(np.float32)))

    def keeping(self, columns: np.ndarray) -> "Sample":
        return self if len(columns) == len(self.basis) else self.in_basis(self.basis.keeping(columns))

    def in_basis(self, basis: Basis) -> "Sample":
        """`basis` has the same shift, and this one has no rotation or the same."""
        block = self.block if basis.rotation is self.basis.rotation else self.block.rotated(basis.rotation)
        return Sample(basis, replace(block, mix=basis.mix), self.observed)

    def eta(self, coef: np.ndarray) -> np.ndarray:
        return predictors(self.block, coef, self.observed.offset)

    def coef_near(self, eta: np.ndarray) -> np.ndarray:
        """The coefficients whose predictors come closest to `eta`."""
        target = np.broadcast_to(eta, (len(eta), len(self)))
        target = target if self.observed.offset is None else target - self.observed.offset
        sums = self.block.transposed_times(target * self.weights)
        return DampedInverse(self.compact_gram, 1e-12).solve(sums).T.ravel()


@dataclass(frozen=True)
class AllRows:
    dataset: Dataset
    basis: Basis
    model: Model
    reads_clusters: bool = False
    block_rows: int | None = None  # by default the basis's

    def fold(self, work: Work[T], merge: Callable[[T, T], T] = add) -> T:
        on_frame = functools.partial(_on_blocks, self.basis, self.model, self.block_rows, work, merge)
        dataset = self.dataset if self.reads_clusters else self.dataset.without_clusters()
        return dataset.fold(on_frame, merge, "Fitting all rows")

    def with_clusters(self) -> "AllRows":
        return replace(self, reads_clusters=True)

    def in_basis(self, basis: Basis) -> "AllRows":
        return replace(self, basis=basis)


@np.errstate(all="ignore")
def _quietly(work: Work[T], block: Block, response: Response) -> T:
    return work(block, response)


def _on_blocks(
    basis: Basis, model: Model, size: int | None, work: Work[T], merge: Callable[[T, T], T], frame: Frame
) -> T:
    observed, blocks = model.observe(frame)._replace(clusters=frame.clusters), basis.blocks(frame, size)
    with np.errstate(all="ignore"):
        return functools.reduce(merge, (work(block, observed.at(block.rows)) for block in blocks))


def lowest_rows(
    rows: Rows, work: Callable[[int, Block, Response], tuple[np.ndarray, np.ndarray]], most: int
) -> np.ndarray:
    """The rows of a matrix that have the lowest keys. `work` gives a block's own `most` keys and rows."""
    return rows.fold(functools.partial(work, most), functools.partial(_lowest, most))[1]


def _lowest(most: int, left: tuple, right: tuple) -> tuple:
    kept = np.argsort(np.concatenate([left[0], right[0]]), kind="stable")[:most]
    return tuple(np.concatenate(pair)[kept] for pair in zip(left, right))


def predictors(block: Block, coef: np.ndarray, offset: np.ndarray | None = None) -> np.ndarray:
    """The K linear predictors of each row."""
    eta = block.times(coef.reshape(-1 if block.width else 1, block.width).T)
    return eta if offset is None else np.add(eta, offset, out=eta)


def stacked_gradient(block: Block, scores: np.ndarray) -> np.ndarray:
    """The sum over rows of kron(scores, x)."""
    return block.transposed_times(scores).T.ravel()


def _is_blas_faster(k: int, block: Block) -> bool:
    """Whether one product with all K predictors' columns beats a loop over their pairs."""
    return k > 6 and block.width <= 10


def _runs_of_matrix(block: Block, k: int) -> Iterator[tuple[slice, np.ndarray]]:
    return ((run.rows, run.matrix().T) for run in block.runs(max(_BLAS_CELLS // (k * block.width), 256)))


def _kron(values: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Each row's kron(values, x), as a column."""
    return (values[:, None] * np.ascontiguousarray(x)).reshape(len(values) * len(x), -1)


def stacked_gram(block: Block, weights: Any, symmetric: bool = True) -> np.ndarray:
    """The sum over rows of kron(weights, x x'), where `weights` is K by K by rows."""
    k = len(weights)
    if isinstance(weights, Pairwise) and _is_blas_faster(k, block):
        whole = np.zeros((k * block.width,) * 2)
        for own, x in _runs_of_matrix(block, k):
            for left, right in weights.products:
                whole += _kron(left[:, own], x) @ _kron(right[:, own], x).T
        for a in range(k):  # summed row by row, since a diagonal and its products may nearly cancel
            whole.reshape(k, block.width, k, block.width)[a, :, a] = block.gram(weights[a, a])
        return whole
    parts: list[list[Any]] = [[None] * k for _ in range(k)]
    for a, b in np.ndindex(k, k):
        parts[a][b] = parts[b][a] if symmetric and b < a else block.gram(weights[a, b])
    return np.block(parts) if k > 1 else parts[0][0]


def compact_stacked_gram(block: Block, weights: np.ndarray) -> Any:
    """`stacked_gram`, which may be sparse where K is 1."""
    return block.compact_gram(weights[0, 0]) if len(weights) == 1 else stacked_gram(block, weights)


def stacked_moments(block: Block, weights: np.ndarray, scores: np.ndarray) -> Moments:
    """`compact_stacked_gram` and `stacked_gradient` together."""
    if len(weights) == 1:
        return block.moments(weights[0, 0], scores[0])
    largest = block.largest()
    return Moments(stacked_gram(block, weights), stacked_gradient(block, scores), largest, np.inf + largest)


class PairForms:
    """A symmetric matrix over stacked coefficients, as a quadratic form in x for each pair of predictors."""

    def __init__(self, basis: Basis, matrix: np.ndarray) -> None:
        self._basis, self._matrix, self._k = basis, matrix, len(matrix) // len(basis)

    @functools.cached_property
    def forms(self) -> dict[tuple[int, int], Quadratic]:
        basis, k = self._basis, self._k
        parts = self._matrix.reshape(k, len(basis), k, len(basis))
        return {
            (a, b): basis.quadratic((parts[a, :, b] + parts[b, :, a]) / 2, signed=a != b)
            for a, b in itertools.combinations_with_replacement(range(k), 2)
        }

    def between(self, block: Block, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Each row's kron(left, x) @ matrix @ kron(right, x)."""
        total = np.zeros(len(block))
        if _is_blas_faster(self._k, block):
            for own, x in _runs_of_matrix(block, self._k):
                total[own] = np.einsum("in,in->n", _kron(left[:, own], x), self._matrix @ _kron(right[:, own], x))
            return total
        for (a, b), form in self.forms.items():
            total += form(block) * (left[a] * right[a] if a == b else left[a] * right[b] + left[b] * right[a])
        return total
