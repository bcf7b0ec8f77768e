"""The exact least-squares factor of all rows: `exact_factor(dataset).solve()` is lm's fit.

Cross products are several times faster than a QR decomposition, but lose digits in a column that the others
nearly explain. So those columns alone are read again, as residuals, and decomposed by QR.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, sparse

from ssppy.data.source import add
from ssppy.errors import DataError, FormulaError
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.formula.level_counts import LevelCounts
from ssppy.matrix.basis import Basis
from ssppy.matrix.block import Block
from ssppy.matrix.design import Design, count_levels
from ssppy.solvers.reduced import Reduced, triangle, width_of

Target = Callable[[Frame], tuple[np.ndarray, np.ndarray | None]]  # each row's response and weight
_WEAK = 1e-3  # the share of a column's squared length, left by the others, below which it is read again
_BLOCK_CELLS = 180_000


def response_less_offset(frame: Frame) -> tuple[np.ndarray, np.ndarray | None]:
    if frame.variables.shapes[str(frame.variables.response)] not in ("number", "factor"):
        raise FormulaError(f"The response {frame.variables.response} must be one column in a linear model.")
    return frame.y if frame.offset is None else frame.y - frame.offset, frame.weights


def surveyed(dataset: Dataset, earlier: LevelCounts | None = None) -> tuple[Dataset, Design, LevelCounts | None]:
    """The design, with any `earlier` rows' levels too. Only factors cost a pass, which gives the tally."""
    variables = dataset.variables
    if not variables.factors:
        return dataset, Design(variables, {}, set()), None
    level_counts = dataset.fold(count_levels, LevelCounts.merge, "Finding levels")
    design = Design.from_tally(variables, level_counts if earlier is None else earlier.merge(level_counts))
    return dataset.with_missing_only_in(level_counts.missing), design, level_counts


def exact_factor(dataset: Dataset, earlier: Reduced | None = None) -> Reduced:
    """One pass for a numeric formula; two with factors, or three if they are also nearly collinear."""
    dataset, design, level_counts = surveyed(dataset, earlier.level_counts if earlier else None)
    reduced = factor_of(dataset, design, level_counts, response_less_offset, earlier.shift if earlier else None)
    if earlier is not None:
        return stacked(earlier, reduced)
    reduced.level_counts.require_rows()
    return reduced


def stacked(left: Reduced, right: Reduced) -> Reduced:
    """The factor of both sets of rows."""
    joint, more = left.beside(right)
    return replace(joint, matrix=triangle(joint.matrix, more))


def factor_of(
    dataset: Dataset, design: Design, level_counts: LevelCounts | None, target: Target, shift: np.ndarray | None = None
) -> Reduced:
    """`tally` may be None for a design without factors."""
    shift = _typical_values(dataset, design, target) if shift is None else shift
    cells = sparse.eye_array(width_of(design) - 1, format="csr")
    mix = cells.toarray() if width_of(design) <= 64 else cells
    on_frame = partial(_on_blocks, Basis(design, shift[:-1], mix, None, np.empty(0)), target, shift[-1])
    if design.lookups:
        # A factor per chunk would cost the cube of the number of levels, each time.
        matrix = _factor(
            lambda work, merge: dataset.fold(partial(on_frame, work, merge), merge, "Fitting all rows"),
            _greatest_rank(design),
        )
    else:
        level_counts, matrix = dataset.fold(
            partial(_chunk_factor, on_frame, len(shift) + 1), _merge, "Fitting all rows"
        )
    assert level_counts is not None
    return Reduced(design, level_counts, matrix, shift)


def _typical_values(dataset: Dataset, design: Design, target: Target) -> np.ndarray:
    """Values from the first rows. Taking them off keeps the digits of years and timestamps."""
    frame = Frame(dataset.variables, dataset.source.head(dataset.variables.columns()))
    if not len(frame):
        return np.zeros(len(design.numeric) + 1)
    columns = np.array([*design.evaluate(frame)[0], target(frame)[0]], float)
    return np.sort(columns)[:, len(frame) // 2]


def _chunk_factor(on_frame: Any, width: int, frame: Frame) -> tuple[LevelCounts, np.ndarray]:
    return count_levels(frame), _factor(lambda work, merge: on_frame(work, merge, frame), width)


def _merge(
    left: tuple[LevelCounts, np.ndarray], right: tuple[LevelCounts, np.ndarray]
) -> tuple[LevelCounts, np.ndarray]:
    return left[0].merge(right[0]), triangle(left[1], right[1])


def _on_blocks(basis: Basis, target: Target, shift: float, work: Any, merge: Any, frame: Frame) -> Any:
    y, weights = target(frame)
    y = np.subtract(y, shift, dtype=float)
    size = None if basis.design.lookups else max(2048, _BLOCK_CELLS // (1 + len(basis.shift)))
    with np.errstate(all="ignore"):
        parts = (
            work(block, y[block.rows], None if weights is None else np.asarray(weights[block.rows], float))
            for block in basis.blocks(frame, size)
        )
        return functools.reduce(merge, parts)


def _cross_products(block: Block, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    weighted = y if weights is None else y * weights
    gram = np.empty((block.mix.shape[1] + 1,) * 2)
    gram[:-1, :-1], gram[-1, -1] = block.gram(weights), weighted @ y
    gram[-1, :-1] = gram[:-1, -1] = block.transposed_times(weighted)
    return gram


def _residuals(
    combinations: np.ndarray, block: Block, y: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The products of these combinations of columns with every column, and their own factor."""
    residuals = block.times(combinations[:-1]) + np.outer(combinations[-1], y)
    weighted = residuals if weights is None else residuals * weights
    rooted = residuals if weights is None else residuals * np.sqrt(weights)
    return np.vstack([block.transposed_times(weighted), weighted @ y]), triangle(rooted.T)


def _merge_residuals(left: tuple, right: tuple) -> tuple[np.ndarray, np.ndarray]:
    return left[0] + right[0], triangle(left[1], right[1])


def _factor(fold: Callable[[Any, Any], Any], greatest_rank: int) -> np.ndarray:
    gram = fold(_cross_products, add)
    if not np.isfinite(gram).all():
        raise DataError("The data holds values so large that their squares overflow. Rescale its columns.")
    lengths, matrix = np.sqrt(np.diag(gram)), np.zeros_like(gram)
    if not (used := np.flatnonzero(lengths)).size:
        return matrix
    cosines = gram[np.ix_(used, used)] / lengths[used] / lengths[used, None]
    pivoted, order, rank, _ = linalg.lapack.dpstrf(cosines, tol=_WEAK)
    order = used[order - 1]
    matrix[:rank, order] = np.triu(pivoted[:rank]) * lengths[order]
    if rank >= min(greatest_rank, len(used)):
        return matrix
    strong, weak = order[:rank], order[rank:]
    root, combinations = matrix[:rank, strong], np.zeros((len(gram), len(weak)))
    combinations[weak] = np.eye(len(weak))
    combinations[strong] = -linalg.solve_triangular(root, matrix[:rank, weak])
    products, rest = fold(partial(_residuals, combinations), _merge_residuals)
    matrix[:rank, weak] += linalg.solve_triangular(root, products[strong], trans="T")
    matrix[rank : len(used), weak] = rest
    return matrix


def _greatest_rank(design: Design) -> int:
    """Indicators add up to other columns whatever the data, and that needs no second reading."""
    effects = {(frozenset(product), frozenset[str]()) for product in [(), *design.numeric]}
    for lookup in design.lookups:
        for size in range(len(lookup.factors) + 1):
            groups = itertools.combinations(lookup.factors, size)
            effects |= {(frozenset(lookup.product), frozenset(group)) for group in groups}
    return 1 + sum(math.prod(len(design.levels[v]) - 1 for v in group) for _, group in effects)
