"""A sketch as a fold: `sketch_of(dataset, "sparse", lambda d: 20 * d, stream).rows` stands for all rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import stats

from ssppy.errors import DataError, FitError, SsppyError
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.formula.level_counts import LevelCounts
from ssppy.matrix.design import Design
from ssppy.sampling.uniforms import RowUniforms
from ssppy.sketches import projections
from ssppy.sketches.projections import Piece, SketchMatrix
from ssppy.solvers.least_squares import response_less_offset, surveyed
from ssppy.solvers.reduced import Reduced, Solved, width_of

METHODS: dict[str, SketchMatrix] = {
    "R": projections.rademacher,
    "S": projections.hadamard,
    "C": partial(projections.sign_embedding, 1),
    "sparse": partial(projections.sign_embedding, projections.SPARSE_ENTRIES),
}
MISSES = 0.01  # the share of seeds that may miss 1 + epsilon
_MOST_CELLS = 50_000_000


def size_by_r(method: str, epsilon: float, d: int) -> int:
    if method == "C":
        return 2 ** math.ceil(math.log2(math.ceil(d * d / (20 * epsilon**2))))
    return math.ceil(d * math.log(d) / epsilon**2)


def size_for_epsilon(method: str, epsilon: float, d: int) -> int:
    """R's size for `d` columns, raised until the residual sum of squares is within 1 + epsilon of best."""
    size, p = max(size_by_r(method, epsilon, d), 1), max(d - 1, 1)
    # The excess over the best follows Hotelling's law, exactly so for a Gaussian sketch.
    while size <= p or stats.f.sf(epsilon * (size - p + 1) / p, p, size - p + 1) > MISSES:
        size += size if method == "C" else 1
    return size


@dataclass(frozen=True)
class Sketched:
    method: str
    extended: Reduced  # the sketch, and below it the witness
    streams: tuple[RowUniforms, ...]

    @property
    def size(self) -> int:
        return len(self.extended.matrix) - 1

    @property
    def rows(self) -> Reduced:
        return replace(self.extended, matrix=self.extended.matrix[:-1])

    def __add__(self, other: "Sketched") -> "Sketched":
        if (self.method, self.size) != (other.method, other.size):
            raise SsppyError(
                f"Sketches add only if their method and size agree, but one is {self.method!r} with "
                f"{self.size:,} rows and the other {other.method!r} with {other.size:,}. "
                "Give both the same obs_sketch."
            )
        if set(self.streams) & set(other.streams):
            raise SsppyError(
                "These sketches share their randomness, so their sum is no sketch of the two parts. "
                "Give each part its own rng, or pass one Generator to both."
            )
        return replace(self._plus(other.extended), streams=self.streams + other.streams)

    def _plus(self, more: Reduced) -> "Sketched":
        joint, matrix = self.extended.beside(more)
        return replace(self, extended=replace(joint, matrix=joint.matrix + matrix))

    def continued(self, dataset: Dataset) -> "Sketched":
        """The sketch as if these rows had followed the others."""
        more = _fold(dataset, self.method, lambda d: self.size, self.streams[0], self.extended.level_counts)
        return self._plus(more)

    def solve(self, design: Design | None = None) -> Solved:
        """Least squares on the sketch, which must have kept every direction that the data has."""
        whole = self.extended if design is None else self.extended.within(design)
        solved, names = replace(whole, matrix=whole.matrix[:-1]).solve(), whole.design.names
        if len(solved.coef) >= self.size:
            raise FitError(f"A sketch of {self.size} rows cannot fit {len(names)} columns. Raise obs_sketch.")
        if len(solved.coef) < len(names):
            lost = np.setdiff1d(whole.solve().basis.columns, solved.basis.columns)
            if lost.size:
                remedy = "method='sparse' or " if self.method == "C" else ""
                raise FitError(
                    f"The sketch is singular though the data is not: it lost {names[lost[0]]}, which rests "
                    f"on few rows. Use {remedy}a larger obs_sketch."
                )
        return solved


def sketch_of(dataset: Dataset, method: str, size: Callable[[int], int], stream: RowUniforms) -> Sketched:
    """One pass, after one for any factors' levels. `size` is given the number of the model's columns."""
    reduced = _fold(dataset, method, size, stream, None)
    reduced.level_counts.require_rows()
    return Sketched(method, reduced, (stream,))


def _fold(
    dataset: Dataset, method: str, size_for: Callable[[int], int], stream: RowUniforms, earlier: LevelCounts | None
) -> Reduced:
    dataset, design, level_counts = surveyed(dataset, earlier)
    size = size_for(len(design.names))
    if size * width_of(design) > _MOST_CELLS:
        raise SsppyError(
            f"A sketch of {size:,} rows by {width_of(design):,} columns is too large to hold. "
            "Raise epsilon, or lower obs_sketch."
        )
    if level_counts is None:
        # A missing value spoils the witness, so only a chunk that has one needs a reading to look for them.
        variables = dataset.variables
        summed = {label for label in variables.predictors if variables.shapes[label] == "number"}
        dataset = dataset.with_missing_only_in(set(variables.nodes) - summed)
    work = partial(_sketch_frame, design, METHODS[method], stream, size, earlier.n_read if earlier else 0)
    counted, transposed = dataset.fold(work, _merge, "Sketching")
    if not np.isfinite(np.einsum("ij,ij", transposed, transposed)):
        raise DataError("The data holds values so large that their squares overflow. Rescale its columns.")
    response = 1 + len(design.numeric)
    if design.variables.response is None:
        transposed = np.insert(transposed, response, 0, axis=0)
    matrix = np.vstack([np.delete(transposed, response, axis=0), transposed[response]]).T
    return Reduced(design, level_counts or counted, matrix, np.zeros(response))


def _sketch_frame(
    design: Design, project: SketchMatrix, stream: RowUniforms, size: int, first_row: int, frame: Frame
) -> tuple[LevelCounts | None, np.ndarray]:
    with np.errstate(all="ignore"):
        witness = projections.witness(piece := _piece(design, first_row, frame), stream)
        if not np.isfinite(witness).all():
            frame = Frame(replace(design.variables, complete=frozenset()), frame.chunk)
            witness = projections.witness(piece := _piece(design, first_row, frame), stream)
        transposed = np.column_stack([project(piece, stream, size), witness])
    return None if design.levels else LevelCounts.of(frame, {}), transposed


def _piece(design: Design, first_row: int, frame: Frame) -> Piece:
    numbers, lookups = design.evaluate(frame)
    if design.variables.response is not None:
        numbers = [*numbers, response_less_offset(frame)[0]]
    rows = frame.chunk.rows
    assert isinstance(rows, range)
    return Piece(
        range(first_row + rows.start, first_row + rows.stop),
        frame.kept,
        [np.ascontiguousarray(column) for column in numbers],
        [(cells, by, lookup.size) for (cells, by), lookup in zip(lookups, design.lookups)],
        None if frame.weights is None else np.sqrt(frame.weights, dtype=float),
    )


def _merge(left: tuple, right: tuple) -> tuple:
    return left[0] and left[0].merge(right[0]), np.add(left[1], right[1], out=left[1])
