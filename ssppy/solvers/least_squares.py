"""Least squares: `exact_factor(dataset).solve()` is lm's fit of all rows, and `least_squares` that of any `Rows`."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from ssppy.data.source import add
from ssppy.errors import FormulaError
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.formula.level_counts import LevelCounts
from ssppy.formula.shared_pass import NO_FOLD, Fold
from ssppy.likelihoods.model import Response
from ssppy.matrix.basis import Basis
from ssppy.matrix.block import Block, as_dense
from ssppy.matrix.design import Design, count_levels
from ssppy.matrix.rank import is_well_conditioned, require_columns, square_root, triangle, without_aliased_columns
from ssppy.solvers.reduced import Reduced
from ssppy.solvers.rows import Rows, Sample

_MOST_COLUMNS = 600  # beyond which a factor for each chunk costs more than a pass to count the rows first
Target = Callable[[Frame], tuple[np.ndarray, np.ndarray | None]]  # each row's response and weight


def response_less_offset(frame: Frame) -> tuple[np.ndarray, np.ndarray | None]:
    if frame.variables.shapes[str(frame.variables.response)] not in ("number", "factor"):
        raise FormulaError(f"The response {frame.variables.response} must be one column in a linear model.")
    return frame.y if frame.offset is None else frame.y - frame.offset, frame.weights


class _Census(NamedTuple):
    counts: LevelCounts
    shared: Any  # the result of the fold that shares this pass

    @staticmethod
    def of(shared: Fold, frame: Frame) -> "_Census":
        return _Census(count_levels(frame), shared.work(frame))

    def merge(self, other: "_Census", shared: Fold) -> "_Census":
        return _Census(self.counts.merge(other.counts), shared.merge(self.shared, other.shared))


def _with_design(dataset: Dataset, earlier: LevelCounts | None, shared: Fold) -> tuple[Dataset, Design, _Census | None]:
    if not dataset.variables.factors and len((design := Design(dataset.variables, {}, set())).names) <= _MOST_COLUMNS:
        return dataset, design, None
    census = dataset.fold(partial(_Census.of, shared), partial(_Census.merge, shared=shared), "Finding levels")
    design = Design.from_counts(dataset.variables, census.counts if earlier is None else earlier.merge(census.counts))
    return dataset.with_missing_only_in(census.counts.missing), design, census


def surveyed(dataset: Dataset, earlier: LevelCounts | None = None) -> tuple[Dataset, Design, LevelCounts | None]:
    """The design, with any `earlier` rows' levels. Only a wide or factor formula costs a pass, for the counts."""
    dataset, design, census = _with_design(dataset, earlier, NO_FOLD)
    return dataset, design, census and census.counts


def exact_factor(
    dataset: Dataset, earlier: Reduced | None = None, shared: Fold = NO_FOLD, target: Target = response_less_offset
) -> tuple[Reduced, Any]:
    """The factor of these rows and any `earlier` ones, and the result of a fold that has `shared` a pass.

    It takes one pass for a numeric formula; two with factors or many columns, or three if they are also
    nearly collinear.
    """
    dataset, design, census = _with_design(dataset, earlier.level_counts if earlier else None, shared)
    shift = earlier.shift if earlier else _typical_values(dataset, design, target)
    on_frame = partial(_on_blocks, Basis.of_z(design, shift[:-1]), target, shift[-1])
    if census is None:
        work = partial(_chunk_factor, on_frame, shared, len(shift) + 1)
        census, matrix = dataset.fold(work, partial(_merge, shared), "Fitting all rows")
    else:
        # A factor per chunk would cost the cube of the number of levels, each time.
        matrix = _factor(
            lambda work, merge: dataset.fold(partial(on_frame, work, merge), merge, "Fitting all rows"),
            _greatest_rank(design),
        )
    reduced = Reduced(design, census.counts, matrix, shift)
    if earlier is None:
        census.counts.require_rows()
    return reduced if earlier is None else stacked(earlier, reduced), census.shared


def stacked(left: Reduced, right: Reduced) -> Reduced:
    """The factor of both sets of rows."""
    joint, more = left.beside(right)
    return replace(joint, matrix=triangle(joint.matrix, more))


def _typical_values(dataset: Dataset, design: Design, target: Target) -> np.ndarray:
    """Means of the middle of the first rows. Taking them off keeps the digits of years and timestamps."""
    frame = Frame(dataset.variables, dataset.source.head(dataset.variables.columns()))
    if not (n := len(frame)):
        return np.zeros(len(design.numeric) + 1)
    middle = np.sort(np.array([*design.evaluate(frame)[0], target(frame)[0]], float))[:, n // 4 : n - n // 4]
    return np.clip(middle.mean(axis=1), middle[:, 0], middle[:, -1])


def _chunk_factor(on_frame: Any, shared: Fold, width: int, frame: Frame) -> tuple[_Census, np.ndarray]:
    return _Census.of(shared, frame), _factor(lambda work, merge: on_frame(work, merge, frame), width)


def _merge(
    shared: Fold, left: tuple[_Census, np.ndarray], right: tuple[_Census, np.ndarray]
) -> tuple[_Census, np.ndarray]:
    return left[0].merge(right[0], shared), triangle(left[1], right[1])


def _on_blocks(basis: Basis, target: Target, shift: float, work: Any, merge: Any, frame: Frame) -> Any:
    y, weights = target(frame)
    y = np.subtract(y, shift, dtype=float)
    with np.errstate(all="ignore"):
        parts = (
            work(block, y[block.rows], None if weights is None else np.asarray(weights[block.rows], float))
            for block in basis.blocks(frame)
        )
        return functools.reduce(merge, parts)


def _cross_products(block: Block, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    weighted = y if weights is None else y * weights
    gram = np.empty((block.width + 1,) * 2)
    moments = block.moments(np.ones(len(y)) if weights is None else weights, weighted)
    gram[:-1, :-1], gram[-1, -1] = as_dense(moments.gram), weighted @ y
    gram[-1, :-1] = gram[:-1, -1] = moments.sums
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


def _factor(fold: Callable[[Any, Any], Any], greatest_rank: float = np.inf) -> np.ndarray:
    """`fold` is over functions of a block, its response and its weights."""

    def reread(combinations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return fold(partial(_residuals, combinations), _merge_residuals)

    return square_root(fold(_cross_products, add), reread, greatest_rank)


def _on_response(work: Any, with_y: bool, block: Block, response: Response) -> Any:
    y = response.y - (0 if response.offset is None else response.offset) if with_y else np.zeros(len(block))
    return work(block, y, response.weights)


def _factor_of_rows(rows: Rows, with_y: bool) -> np.ndarray:
    return _factor(lambda work, merge: rows.fold(partial(_on_response, work, with_y), merge))


def least_squares(rows: Rows) -> np.ndarray:
    """The weighted fit of the response less its offset. Aliased columns get 0."""
    root, coef = _factor_of_rows(rows, with_y=True), np.zeros(len(rows.basis))
    kept = without_aliased_columns(root[:, :-1])
    factor = triangle(root[:, [*kept, -1]])
    coef[kept] = linalg.solve_triangular(factor[:-1, :-1], factor[:-1, -1])
    return coef


def without_aliased(sample: Sample, rows: Rows | None = None) -> Sample:
    """Drop the columns that are aliased in `rows`, by default the sample itself, and whiten collinear ones."""
    if sample.is_well_conditioned:
        return sample
    basis, root = sample.basis, _factor_of_rows(rows or sample, with_y=False)[:, :-1]
    taken_off = basis.shift @ basis.mix[1 : 1 + len(basis.shift)] * np.sqrt(sample.weights.sum())
    kept = require_columns(without_aliased_columns(root, taken_off))
    sample, root = sample.keeping(kept), root[:, kept]
    numeric = np.union1d(sample.basis.numeric, np.arange(int(basis.design.variables.intercept)))
    if not len(numeric) or is_well_conditioned(root[:, numeric].T @ root[:, numeric]):
        return sample
    factor, change = triangle(root[:, numeric]), np.eye(len(kept))
    change[np.ix_(numeric, numeric)] = linalg.solve_triangular(factor / factor[0, 0], np.eye(len(numeric)))
    return sample.in_basis(sample.basis.mixed(change).premixed())


def _greatest_rank(design: Design) -> int:
    """Indicators add up to other columns whatever the data, and that needs no second reading."""
    effects = {(frozenset(product), frozenset[str]()) for product in [(), *design.numeric]}
    for lookup in design.lookups:
        for size in range(len(lookup.factors) + 1):
            groups = itertools.combinations(lookup.factors, size)
            effects |= {(frozenset(lookup.product), frozenset(group)) for group in groups}
    return 1 + sum(math.prod(len(design.levels[v]) - 1 for v in group) for _, group in effects)
