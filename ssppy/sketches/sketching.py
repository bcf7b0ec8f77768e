"""A sketch's size, the pass that makes it, and its least-squares fit."""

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
from ssppy.matrix.rank import triangle
from ssppy.records import record
from ssppy.sampling.uniforms import RowUniforms
from ssppy.sketches import projections
from ssppy.sketches.buckets import Buckets, sum_of
from ssppy.sketches.projections import SPARSE_ENTRIES, ChunkRows, SketchMatrix
from ssppy.solvers.least_squares import response_less_offset, surveyed
from ssppy.solvers.reduced import Reduced, Solved

METHODS = {"R": "Rademacher", "S": "subsampled Hadamard", "C": "CountSketch", "sparse": "sparse signs"}
_DENSER: dict[str, SketchMatrix] = {
    "R": projections.rademacher,
    "S": projections.hadamard,
    "sparse": projections.sparse_signs,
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
    # The excess over the best follows Hotelling's distribution, exactly so for a Gaussian sketch.
    while size <= p or stats.f.sf(epsilon * (size - p + 1) / p, p, size - p + 1) > MISSES:
        size += size if method == "C" else 1
    return size


@record("sketched rows")
@dataclass(frozen=True, eq=False)
class Sketched:
    """`rows` is the sketch, which stands for all rows in least squares."""

    method: str
    rows: Reduced
    rank_check: Reduced  # one more sum, as `projections.count_sketch` describes it
    streams: tuple[RowUniforms, ...]  # one for each part that was added
    buckets: Buckets | None = None  # under "C" its sums are `rows`; a sketch from 0.1.0 has none
    rotated: bool = False  # whether `rows` was replaced by others with the same cross products

    @property
    def size(self) -> int:
        return len(self.rows.matrix)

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
        return replace(self._plus(other), streams=self.streams + other.streams)

    def _plus(self, other: "Sketched") -> "Sketched":
        return replace(
            self,
            rows=sum_of(self.rows, other.rows),
            rank_check=sum_of(self.rank_check, other.rank_check),
            buckets=self.buckets and other.buckets and self.buckets + other.buckets,
            rotated=self.rotated or other.rotated,
        )

    def continued(self, dataset: Dataset) -> "Sketched":
        """The sketch as if these rows had followed the others."""
        return self._plus(_fold(dataset, self.method, lambda d: self.size, self.streams[0], self.rows.level_counts))

    def solve(self, design: Design) -> Solved:
        """Least squares on the sketch, which must have kept every direction that the data has."""
        rows, names = self.rows.within(design), design.names
        solved = rows.solve()
        if len(solved.coef) >= self.size:
            raise FitError(f"A sketch of {self.size} rows cannot fit {len(names)} columns. Raise obs_sketch.")
        if len(solved.coef) < len(names):
            checked = replace(rows, matrix=np.vstack([rows.matrix, self.rank_check.within(design).matrix]))
            if (lost := np.setdiff1d(checked.solve().basis.columns, solved.basis.columns)).size:
                remedy = "method='sparse' or " if self.method == "C" else ""
                raise FitError(
                    f"The sketch is singular though the data is not: it lost {names[lost[0]]}, which rests "
                    f"on few rows. Use {remedy}a larger obs_sketch."
                )
        return solved

    def _stored(self, rows: bool) -> "Sketched":
        """Without `rows`, a sketch that gives away rows of the data is stored as Q R.

        R is its triangular factor and Q is random with orthonormal columns. That keeps the cross products, and so
        every fit, and nothing else. It is still a sketch, so it can be updated and added.
        """
        if rows:
            return self
        stored = replace(self, buckets=self.buckets and self.buckets.without_lone_rows())
        if not self._reveals_rows():
            return stored
        factor = triangle(self.rows.matrix)[: self.size]
        normals = RowUniforms((*self.streams[0].seed, 3)).generator_at(0).standard_normal((self.size, len(factor)))
        rotated = replace(self.rows, matrix=np.linalg.qr(normals)[0] @ factor)
        return replace(stored, rows=rotated, rotated=True)

    def _reveals_rows(self) -> bool:
        """Whether a sum may hold one row alone, or there are enough sums to solve for the rows."""
        n, k = self.rows.level_counts.n, self.size
        if self.method == "C" and self.buckets:
            return n <= k or bool(np.any(self.buckets.counts == 1))
        entries = {"C": 1, "sparse": SPARSE_ENTRIES}.get(self.method, k)
        expected_lone = entries * n * math.exp(-entries * n / k)
        n_buckets = np.count_nonzero(self.buckets.without_lone_rows().counts) if self.buckets else 0
        return expected_lone > 1e-4 or n <= k + int(n_buckets)


def sketch_of(dataset: Dataset, method: str, size: Callable[[int], int], stream: RowUniforms) -> Sketched:
    """One pass, after one for any factors' levels. `size` is given the number of the model's columns."""
    sketched = _fold(dataset, method, size, stream, None)
    sketched.rows.level_counts.require_rows()
    return sketched


def _fold(
    dataset: Dataset, method: str, size_for: Callable[[int], int], stream: RowUniforms, earlier: LevelCounts | None
) -> Sketched:
    dataset, design, level_counts = surveyed(dataset, earlier)
    size = size_for(len(design.names))
    if size * (design.z_width + 1) > _MOST_CELLS:
        raise SsppyError(
            f"A sketch of {size:,} rows by {(design.z_width + 1):,} columns is too large to hold. "
            "Raise epsilon, or lower obs_sketch."
        )
    if level_counts is None:
        # A missing number makes the sums NaN, so a chunk is searched for missing numbers only after that happens.
        variables = dataset.variables
        summed = {label for label in variables.predictors if variables.shapes[label] == "number"}
        dataset = dataset.with_missing_only_in(set(variables.nodes) - summed)
    work = partial(_sketch_frame, design, method, stream, size, earlier.n_read if earlier else 0)
    counted, transposed, counts = dataset.fold(work, _merge, "Sketching")
    if not np.isfinite(np.einsum("ij,ij", transposed, transposed)):
        raise DataError("The data holds values so large that their squares overflow. Rescale its columns.")
    response = 1 + len(design.numeric)
    if design.variables.response is None:
        transposed = np.insert(transposed, response, 0, axis=0)
    matrix = np.vstack([np.delete(transposed, response, axis=0), transposed[response]]).T
    shift = np.zeros(response)
    rows, rank_check, buckets = (
        Reduced(design, level_counts or counted, part, shift)
        for part in (matrix[:size], matrix[-1:], matrix[-size - 1 : -1])
    )
    return Sketched(method, rows, rank_check, (stream,), Buckets(rows if method == "C" else buckets, counts))


def _sketch_frame(
    design: Design, method: str, stream: RowUniforms, size: int, first_row: int, frame: Frame
) -> tuple[LevelCounts | None, np.ndarray, np.ndarray]:
    """The level counts; the sums of any denser sketch, the buckets and the rank check; the buckets' counts."""
    bucket_stream = stream if method == "C" else RowUniforms((*stream.seed, 2))
    with np.errstate(all="ignore"):
        rows = _chunk_rows(design, first_row, frame)
        sums, counts = projections.count_sketch(rows, bucket_stream, size)
        if not np.isfinite(sums[:, -1]).all():
            frame = Frame(replace(design.variables, complete=frozenset()), frame.chunk)
            rows = _chunk_rows(design, first_row, frame)
            sums, counts = projections.count_sketch(rows, bucket_stream, size)
        if method != "C":
            sums = np.hstack([_DENSER[method](rows, stream, size), sums])
    return None if design.levels else LevelCounts.of(frame, {}), sums, counts


def _chunk_rows(design: Design, first_row: int, frame: Frame) -> ChunkRows:
    numbers, lookups = design.evaluate(frame)
    if design.variables.response is not None:
        numbers = [*numbers, response_less_offset(frame)[0]]
    rows = frame.chunk.rows
    assert isinstance(rows, range)
    return ChunkRows(
        range(first_row + rows.start, first_row + rows.stop),
        frame.kept,
        [np.ascontiguousarray(column) for column in numbers],
        [(cells, by, lookup.size) for (cells, by), lookup in zip(lookups, design.lookups)],
        None if frame.weights is None else np.sqrt(frame.weights, dtype=float),
    )


def _merge(left: tuple, right: tuple) -> tuple:
    return left[0] and left[0].merge(right[0]), np.add(left[1], right[1], out=left[1]), left[2] + right[2]
