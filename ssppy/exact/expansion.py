"""A GLM's loss on rows that are gone: its Taylor expansion about their own fit.

The quadratic term is a least-squares problem, `Reduced`, whose residuals u are 0 at the fit. The loss is then
|u|² / 2 + T3(u, u, u) / 6 + T4(u, u, u, u) / 24. The tensors are kept only where they are small.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ssppy.formula.level_counts import LevelCounts
from ssppy.likelihoods.model import Model
from ssppy.matrix.basis import Basis
from ssppy.matrix.block import WIDE, Block
from ssppy.matrix.rank import square_root
from ssppy.records import record
from ssppy.solvers.reduced import Reduced
from ssppy.solvers.rows import Sample

_MOST_COLUMNS = {3: 64, 4: 26}  # by order; each then takes under 200 kB
_TILE_ROWS = 2048


def quadratic_of(basis: Basis, counts: LevelCounts, coef: np.ndarray, hessian: np.ndarray, rss: float) -> Reduced:
    """The least-squares problem that has this fit, this `hessian` in the columns of Z, and this minimum."""
    root = square_root(hessian)
    fitted = (root @ (basis.mix @ coef))[:, None]
    matrix = np.block([[basis.from_shifted(root, back=True), fitted], [np.zeros(len(root)), np.sqrt(rss)]])
    return Reduced(basis.design, counts, matrix, np.append(basis.shift, 0))


def residual_map(reduced: Reduced, basis: Basis) -> tuple[np.ndarray, np.ndarray]:
    """The A and b of u = A @ coef - b, for coefficients in `basis`, whose design may have more levels."""
    matrix = reduced.within(basis.design).shifted(np.append(basis.shift, 0)).matrix
    matrix = matrix[matrix[:, :-1].any(axis=1)]
    return basis.from_shifted(matrix[:, :-1]) @ basis.mix, matrix[:, -1]


@record("higher terms")
@dataclass(frozen=True)
class HigherTerms:
    packed: list[np.ndarray]  # T3, then T4, as far as they are kept: the entries whose indices ascend
    size: int  # the length of u
    bend: float = 1.0  # each further derivative of a row's loss is about this many times the last
    sampling_error: float = 0.0  # of the tensors, as a share of them
    error: np.ndarray | None = None  # a bound on what merges have left in the gradient, by column of Z
    drift: np.ndarray | float = 0.0  # in u: the fit less the mean of the points about which its parts were expanded
    reach: np.ndarray | None = None  # see `_reach`

    @property
    def order(self) -> int:
        return 2 + len(self.packed)

    def tensors(self) -> list[np.ndarray]:
        found = [np.empty((self.size,) * order) for order in range(3, self.order + 1)]
        for tensor, entries in zip(found, self.packed):
            for indices in itertools.permutations(_ascending(self.size, tensor.ndim)):
                tensor[indices] = entries
        return found


def packed(tensors: list[np.ndarray]) -> list[np.ndarray]:
    return [each[_ascending(len(each), each.ndim)].astype(np.float32) for each in tensors]


@cache
def _ascending(size: int, order: int) -> tuple[np.ndarray, ...]:
    return tuple(np.array(list(itertools.combinations_with_replacement(range(size), order))).T)


def orders_kept(size: int) -> list[int]:
    return [order for order, most in _MOST_COLUMNS.items() if size <= most]


def sampled_terms(
    model: Model, sample: Sample, coef: np.ndarray, reduced: Callable[[], Reduced], n: int
) -> HigherTerms:
    """From a weighted `sample` of `n` rows, at `coef`, for the residuals of `reduced()`, which only tensors need."""
    second, third, fourth = _row_derivatives(model, sample, coef)
    sizes = np.abs([third, fourth]).sum(axis=1) / (np.abs(second).sum() + 1e-300)
    to_u = residual_map(reduced(), sample.basis)[0] if orders_kept(len(coef)) else np.empty((len(coef), 0))
    tensors = _moments(sample.block, to_u, [third, fourth][: len(orders_kept(len(to_u)))])
    sampling_error = math.sqrt(max(1 / len(sample) - 1 / n, 0))
    bend, reach = max(sizes[0], math.sqrt(sizes[1])), _reach(sample, np.abs(second), reduced, n)
    return HigherTerms(packed(tensors), len(to_u), bend, sampling_error, reach=reach)


def _reach(sample: Sample, curvature: np.ndarray, reduced: Callable[[], Reduced], n: int) -> np.ndarray:
    """For each numeric column, then each lookup: how far out lie the rows that inform it, sqrt(sum w z⁴ / sum w z²).

    Numeric columns are centred. Information that the sample lacks, by more than half, is taken to be in one row.
    """
    block, design, rotation = sample.block, sample.basis.design, sample.basis.rotation
    z = (block.dense if rotation is None else np.linalg.solve(rotation.T, block.dense))[1:]
    z = z - (z @ curvature)[:, None] / curvature.sum()
    centres = dict(sample.basis.centres)
    others = [np.ones(len(block)) if by is None else by + centres.get(at, 0) for at, (_, by) in enumerate(block.cells)]
    squares = np.vstack([z, *others]) ** 2
    information = squares @ curvature
    reach = squares**2 @ curvature / (information + 1e-300)
    if len(z) and design.z_width <= WIDE and reduced().level_counts.n == n:
        ones, columns = np.split(reduced().matrix[:, : 1 + len(z)], [1], axis=1)
        whole = np.sum((columns - ones @ (ones.T @ columns) / np.sum(ones**2)) ** 2, axis=0)
        reach[: len(z)] = np.maximum(reach[: len(z)], (whole - 2 * information[: len(z)]) * n / curvature.sum())
    return np.sqrt(reach)


@np.errstate(all="ignore")
def _row_derivatives(model: Model, sample: Sample, coef: np.ndarray) -> np.ndarray:
    """Each row's weighted loss by its predictor: the second derivative, and from its differences the next two."""
    eta = sample.eta(coef)
    room = np.minimum(eta - model.bounds[0], model.bounds[1] - eta)
    step = 1e-2 * np.minimum(room, 1 if np.isfinite(model.longest_move) else np.abs(eta))
    low, own, high = (model.observed_curvature(eta + side * step, sample.observed)[0] for side in (-1, 0, 1))
    return np.nan_to_num([own, (high - low) / (2 * step), (high - 2 * own + low) / step**2])[:, 0] * sample.weights


def _moments(block: Block, to_u: np.ndarray, weights: list[np.ndarray]) -> list[np.ndarray]:
    """The sums of weights[0] x⊗x⊗x and of weights[1] x⊗x⊗x⊗x, where a row's predictor moves by x @ u."""
    if not weights:
        return []
    from_u, (left, right) = np.linalg.pinv(to_u), np.triu_indices(len(to_u))
    sums: list[Any] = [0.0] * len(weights)
    for rows in np.array_split(np.arange(len(block)), -(-len(block) // _TILE_ROWS)):
        x = block.take(rows).times(from_u)
        pairs = x[left] * x[right]
        sums = [total + (factor * each[rows]) @ pairs.T for total, factor, each in zip(sums, (x, pairs), weights)]
    pair = np.empty((len(to_u),) * 2, int)
    pair[left, right] = pair[right, left] = np.arange(len(left))
    return [sums[0][:, pair], *(each[pair][..., pair] for each in sums[1:])]


def derivatives_at(tensors: list[np.ndarray], u: np.ndarray, highest: int) -> list[np.ndarray]:
    """The expansion's value at `u`, and its derivatives there up to the order `highest`."""
    found = [u @ u / 2, u.copy(), np.eye(len(u)), *(np.zeros((len(u),) * order) for order in range(3, highest + 1))]
    for tensor in tensors:
        for contracted in range(tensor.ndim + 1):
            if tensor.ndim <= highest:
                found[tensor.ndim] = found[tensor.ndim] + tensor / math.factorial(contracted)
            tensor = tensor @ u if tensor.ndim else tensor
    return found


def in_coordinates(tensor: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The tensor for v, where u = `change` @ v."""
    for _ in range(tensor.ndim):
        tensor = np.tensordot(tensor, change, (0, 0))
    return tensor
