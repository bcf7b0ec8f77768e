"""Rules that pick rows by their numeric columns: by distance from the centre, or column by column."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.data.order_statistics import quantiles
from ssppy.designs.equivalence import equal_shares
from ssppy.designs.rules import FirstPass, Picked, Rule, of_each_cell, rows_per_level, squared_lengths
from ssppy.errors import SsppyError
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.formula.shared_pass import NO_FOLD, Fold
from ssppy.matrix.basis import Basis
from ssppy.matrix.design import Design
from ssppy.matrix.quadratic import Quadratic
from ssppy.matrix.rank import independent_columns
from ssppy.sampling.top_k import TopK, top_k, union

_CACHED_ROWS = 1 << 15
Moments = tuple[int, np.ndarray, np.ndarray]  # rows, means, and centred squares or cross-products
Rankings = Iterator[tuple[np.ndarray, bool]]


class NumericRule(Rule):
    """Factors have no extremes, so each of their levels is given a few rows first."""

    @cached_property
    def numeric(self) -> Design:
        """The design of the numeric terms alone."""
        terms = tuple(term for term in self.variables.terms if not set(term) & set(self.variables.factors))
        if not terms:
            raise SsppyError(f'This criterion needs a numeric term, and {self.variables.formula!r} has none. Use "D".')
        return Design(replace(self.variables, terms=terms, intercept=True), {}, set())

    def ranked(
        self, dataset: Dataset, first_pass: FirstPass, size: int, reserved: Chunk | None, shared: Fold
    ) -> Picked:
        """`size` rows other than those reserved."""
        raise NotImplementedError

    def pick(self, dataset: Dataset, design: Design, first_pass: FirstPass, shared: Fold = NO_FOLD) -> Picked:
        if not design.lookups:
            return self.ranked(dataset, first_pass, self.size, None, shared)
        rows, each = self.spread(dataset, first_pass.survey), rows_per_level(self.size, design)
        groups = [
            (cells, each * sum(other.factors == lookup.factors for other in design.lookups))
            for lookup, (cells, _) in zip(design.lookups, design.evaluate(dataset.frame(rows))[1])
        ]
        reserved = of_each_cell(rows, groups, self.size - 2 * len(design.numeric))
        others = self.ranked(dataset, first_pass, self.size - len(reserved), reserved, shared)
        return others._replace(rows=union(reserved, others.rows))


def _in_turn(found: TopK, quotas: list[int], reserved: Chunk | None) -> Chunk:
    """Each ranking takes its quota from the rows that remain."""
    taken = np.isin(found.rows.positions(), [] if reserved is None else reserved.positions())
    free = ~taken
    for ranked, quota in zip(found.ranked, quotas):
        free[ranked[free[ranked]][:quota]] = False
    return found.rows.take(np.flatnonzero(~free & ~taken))


class Mahalanobis(NumericRule):
    correlated: ClassVar[bool] = True

    def _moments(self) -> Fold:
        return Fold(partial(_moments, self.numeric, self.correlated), _merge_moments)

    def ranked(
        self, dataset: Dataset, first_pass: FirstPass, size: int, reserved: Chunk | None, shared: Fold
    ) -> Picked:
        n, means, scatter = first_pass.moments
        scatter = scatter if self.correlated else np.diag(scatter)
        varying = np.flatnonzero(np.diag(scatter) > 1e-28 * n * means**2)
        kept = varying[independent_columns(scatter[np.ix_(varying, varying)])]
        form = np.zeros((len(means) + 1,) * 2)
        form[np.ix_(kept + 1, kept + 1)] = np.linalg.inv(scatter[np.ix_(kept, kept)] / n)
        basis = replace(Basis.original(self.numeric), shift=means)
        found = top_k(dataset, partial(_by_distance, basis, basis.quadratic(form)), [self.size], shared=shared)
        return Picked(_in_turn(found, [size], reserved), found.shared)


class Simplified(Mahalanobis):
    correlated = False


def _by_distance(basis: Basis, length: Quadratic, frame: Frame) -> Rankings:
    yield squared_lengths(basis, length, frame), False


def _moments(design: Design, correlated: bool, frame: Frame) -> Moments:
    n, columns = len(frame), design.evaluate(frame)[0]
    means, squares, ones = np.zeros(len(columns)), np.zeros(len(columns)), np.ones(min(n, _CACHED_ROWS))
    for j, column in enumerate(columns if n else ()):
        for start in range(0, n, _CACHED_ROWS):
            piece = np.asarray(column[start : start + _CACHED_ROWS], float)
            squares[j] += piece.dot(piece)
            means[j] += piece.dot(ones[: len(piece)]) / n
        squares[j] -= n * means[j] ** 2
        if squares[j] < 1e-3 * n * means[j] ** 2:  # the short formula has lost digits
            means[j] = np.clip(means[j], column.min(), column.max())
            squares[j] = np.sum(np.subtract(column, means[j], dtype=float) ** 2)
    if not correlated:
        return n, means, squares
    basis = replace(Basis.original(design), shift=means)
    return n, means, sum(block.gram() for block in basis.blocks(frame))[1:, 1:]  # type: ignore[index]


def _merge_moments(left: Moments, right: Moments) -> Moments:
    n, gap = left[0] + right[0], right[1] - left[1]
    share = right[0] / max(n, 1)
    between = np.outer(gap, gap) if left[2].ndim == 2 else gap**2
    return n, left[1] + share * gap, left[2] + right[2] + left[0] * share * between


def _even_split(size: int, parts: int) -> list[int]:
    return [size // parts + (part < size % parts) for part in range(parts)]


class Iboss(NumericRule):
    def ranked(
        self, dataset: Dataset, first_pass: FirstPass, size: int, reserved: Chunk | None, shared: Fold
    ) -> Picked:
        ends = 2 * len(self.numeric.numeric)
        if size < ends:
            raise SsppyError(f'"iboss" needs an n_ssp of at least {ends}: two rows for each numeric column.')
        quotas = [size // ends] * ends
        # A ranking must reach past the rows that earlier ones took. It seldom needs to reach past them all.
        enough = np.cumsum(quotas) + self.size - size
        for depths in (np.minimum(enough, max(4 * quotas[0], 400)), enough):
            found = top_k(dataset, partial(_by_columns, self.numeric), depths.tolist(), np.asarray, shared)
            if len(rows := _in_turn(found, quotas, reserved)) == sum(quotas):
                break
        return Picked(rows, found.shared)


def _by_columns(design: Design, frame: Frame) -> Rankings:
    for column in design.evaluate(frame)[0]:
        column = np.asarray(column, float)
        yield from ((column, True), (column, False))


class IbossQuantile(NumericRule):
    spread_rows = 20_000

    def _covariate(self) -> partial[np.ndarray]:
        names = self.variables.columns(self.numeric.variables.predictors)
        if len(names) != 1:
            raise SsppyError(f'"iboss-quantile" is for a polynomial in one covariate, not in {names}. Use "D".')
        return partial(_covariate, names[0])

    def ranked(
        self, dataset: Dataset, first_pass: FirstPass, size: int, reserved: Chunk | None, shared: Fold
    ) -> Picked:
        n, degree = first_pass.survey.level_counts.n, len(self.numeric.numeric)
        low, high, *inner = _even_split(size, degree + 1)
        ranks = np.ceil(n * equal_shares(size / n, degree)[1:-1].mean(axis=1) - 1 - 1e-6).astype(int)
        values = self._covariate()

        def fold(work: Callable[[np.ndarray], Any], merge: Callable[[Any, Any], Any]) -> Any:
            return dataset.fold(lambda frame: work(values(frame)), merge, "Finding quantiles")

        centres = quantiles(fold, lambda _: ranks) if len(ranks) else np.empty(0)
        quotas = [low, high, *(half for each in inner for half in _even_split(each, 2))]
        found = top_k(dataset, partial(_around, values, centres), [self.size] * len(quotas), shared=shared)
        rows = _in_turn(found, quotas, reserved)
        if len(rows) < size:  # ties have put a centre in a tail, with too few rows beyond it
            used = rows if reserved is None else union(rows, reserved)
            rows = union(rows, _in_turn(found, [size - len(rows)], used))
        return Picked(rows, found.shared)


def _covariate(name: str, frame: Frame) -> np.ndarray:
    column = frame.of_kept(frame.chunk.columns[name])
    if not isinstance(column, np.ndarray):
        raise SsppyError(f'"iboss-quantile" needs {name!r} to be numeric.')
    return column.astype(float, copy=False)


def _around(values: partial, centres: np.ndarray, frame: Frame) -> Rankings:
    x = values(frame)
    yield from ((x, True), (x, False))
    for centre in centres:
        yield np.where(x <= centre, x, -np.inf), False
        yield np.where(x >= centre, x, np.inf), True
