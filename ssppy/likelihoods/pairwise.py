"""A K by K matrix for each row, made one entry at a time, since K by K by rows can outgrow memory."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Pairwise:
    """It is indexed, weighted and subtracted as the array would be."""

    k: int
    entry: Callable[[int, int], np.ndarray]

    def __len__(self) -> int:
        return self.k

    def __getitem__(self, pair: tuple[int, int]) -> np.ndarray:
        return self.entry(*pair)

    def __mul__(self, weights: Any) -> "Pairwise":
        return Pairwise(self.k, lambda a, b: self.entry(a, b) * weights)

    def __sub__(self, other: "Pairwise") -> "Pairwise":
        return Pairwise(self.k, lambda a, b: self.entry(a, b) - other.entry(a, b))


def outer(left: np.ndarray, right: np.ndarray) -> Any:
    """Each row's outer product, from arrays that are K by rows."""
    return (left * right)[None] if len(left) == 1 else Pairwise(len(left), lambda a, b: left[a] * right[b])


def each_times(matrices: Any, vectors: np.ndarray) -> np.ndarray:
    """Each row's matrix times its vector: K by rows."""
    return np.array([sum(matrices[a, b] * vector for b, vector in enumerate(vectors)) for a in range(len(vectors))])
