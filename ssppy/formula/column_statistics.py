"""What a transform learns from all rows of an expression: moments, quantiles and levels."""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from ssppy.data.chunk import Chunk
from ssppy.data.columns import Coded, as_coded, concatenate
from ssppy.data.order_statistics import quantiles
from ssppy.data.source import Source
from ssppy.formula.coercion import number
from ssppy.formula.nodes import Node, Value

T = TypeVar("T")


class Moments(NamedTuple):
    n: int
    total: float
    squares: float  # about the mean
    low: float
    high: float

    @property
    def mean(self) -> float:
        """From the total, so that the mean of whole numbers is the same in any chunks."""
        return min(max(self.total / self.n, self.low), self.high) if self.n else 0.0

    @staticmethod
    def of(x: np.ndarray) -> "Moments":
        if not len(x):
            return Moments(0, 0.0, 0.0, np.inf, -np.inf)
        centred = x - (total := x.sum()) / len(x)
        return Moments(len(x), total, centred @ centred, x.min(), x.max())

    def merge(self, other: "Moments") -> "Moments":
        n, total = self.n + other.n, self.total + other.total
        squares = self.squares + other.squares + (other.mean - self.mean) ** 2 * self.n * (other.n / max(n, 1))
        return Moments(n, total, squares, min(self.low, other.low), max(self.high, other.high))


@dataclass
class ColumnStatistics:
    """Statistics of one expression. As in R they cover every row, before `subset` and missing values drop any."""

    node: Node
    source: Source
    progress: bool | None

    def head(self) -> Value:
        return self.node.evaluate(self.source.head(self.node.columns()))

    def fold(self, work: Callable[[np.ndarray], T], merge: Callable[[T, T], T]) -> T:
        """Fold over the values that are not missing."""
        return self._fold(functools.partial(_on_numbers, self.node, work), merge)

    def _fold(self, work: Callable[[Chunk], T], merge: Callable[[T, T], T]) -> T:
        return self.source.fold(self.node.columns(), work, merge, "Learning a transform", self.progress)

    @functools.cached_property
    def moments(self) -> Moments:
        moments = self.fold(Moments.of, Moments.merge)
        if not moments.n:
            raise ValueError("every value is missing")
        return moments

    def levels(self, unused: bool = False) -> list[Hashable]:
        """In R's order. With `unused`, a factor keeps the levels that no row has."""
        node = self.node

        def distinct(column: Any) -> Any:
            coded = as_coded(column)
            return replace(coded, codes=np.flatnonzero(np.bincount(coded.codes[coded.codes >= 0])))

        seen = self._fold(lambda chunk: distinct(node.evaluate(chunk)), lambda *parts: distinct(concatenate(parts)))
        used = set(seen.codes.tolist())
        keep_all = unused and seen.kind in ("factor", "ordered")
        return [seen.levels[code] for code in seen.level_order() if keep_all or code in used]

    def distinct(self) -> list[Any]:
        """The distinct values, NaN among them if any is missing. Numbers are exact, where levels are rounded."""
        node = self.node

        def in_chunk(chunk: Chunk) -> set[Any]:
            column: Any = node.evaluate(chunk)
            values = pd.unique(column.codes if isinstance(column, Coded) else column).tolist()
            if isinstance(column, Coded):
                return {column.levels[code] if code >= 0 else None for code in values}
            return {value if value == value else None for value in values}

        found = self._fold(in_chunk, operator.ior)
        return sorted(found - {None}, key=str) + [np.nan] * (None in found)

    def quantiles(self, probabilities: Sequence[float], low: float = -np.inf, high: float = np.inf) -> np.ndarray:
        """R's default quantiles of the values from `low` to `high`: exact, in two passes and little memory."""
        if not len(probabilities):
            return np.empty(0)

        def inside(x: np.ndarray) -> np.ndarray:
            return x if (low, high) == (-np.inf, np.inf) else x[(x >= low) & (x <= high)]

        def fold(work: Callable[[np.ndarray], T], merge: Callable[[T, T], T]) -> T:
            return self.fold(lambda x: work(inside(x)), merge)

        return quantiles(fold, lambda n: (n - 1) * np.asarray(probabilities, float))


def _on_numbers(node: Node, work: Callable[[np.ndarray], T], chunk: Chunk) -> T:
    with np.errstate(all="ignore"):
        x = number(node.evaluate(chunk))
        if not np.isfinite(x @ x):
            if (infinite := np.flatnonzero(np.isinf(x))).size:
                raise ValueError(f"its argument is infinite in row {chunk.positions(infinite[:1])[0]}")
            x = x[~np.isnan(x)]
    return work(x)
