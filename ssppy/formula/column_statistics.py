"""What a transform may learn about all the rows of an expression: moments, quantiles and levels."""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.data.columns import as_coded, concatenate
from ssppy.data.order_statistics import quantiles
from ssppy.data.source import Source
from ssppy.formula.functions import number
from ssppy.formula.nodes import Node, Value

T = TypeVar("T")


class Moments(NamedTuple):
    n: int
    mean: float
    squares: float  # about the mean
    low: float
    high: float

    @staticmethod
    def of(x: np.ndarray) -> "Moments":
        if not len(x):
            return Moments(0, 0.0, 0.0, np.inf, -np.inf)
        centred = x - (mean := x.mean())
        return Moments(len(x), mean, centred @ centred, x.min(), x.max())

    def merge(self, other: "Moments") -> "Moments":
        n, gap = self.n + other.n, other.mean - self.mean
        share = other.n / max(n, 1)
        squares = self.squares + other.squares + gap**2 * self.n * share
        return Moments(n, self.mean + gap * share, squares, min(self.low, other.low), max(self.high, other.high))


@dataclass
class ColumnStatistics:
    """An expression over every row, before `subset` and whatever other columns lack, as in R."""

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
        node = self.node

        def distinct(column: Any) -> Any:
            coded = as_coded(column)
            return replace(coded, codes=np.flatnonzero(np.bincount(coded.codes[coded.codes >= 0])))

        seen = self._fold(lambda chunk: distinct(node.evaluate(chunk)), lambda *parts: distinct(concatenate(parts)))
        used = set(seen.codes.tolist())
        keep_all = unused and seen.kind in ("factor", "ordered")
        return [seen.levels[code] for code in seen.level_order() if keep_all or code in used]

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
