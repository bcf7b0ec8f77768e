"""A K by K matrix for each row, held as a diagonal and outer products, since K by K by rows can outgrow memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Pairwise:
    """The sum of left right' over `products`, plus diag(`diagonal`). Each array is K by rows.

    It is indexed, weighted and subtracted as the K by K by rows array would be.
    """

    products: list[tuple[np.ndarray, np.ndarray]]
    diagonal: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.products[0][0])

    def __getitem__(self, pair: tuple[int, int]) -> np.ndarray:
        a, b = pair
        first, *others = (left[a] * right[b] for left, right in self.products)
        return sum([*others, self.diagonal[a]] if a == b and self.diagonal is not None else others, first)

    def __mul__(self, weights: Any) -> "Pairwise":
        products = [(left * weights, right) for left, right in self.products]
        return Pairwise(products, None if self.diagonal is None else self.diagonal * weights)

    def __sub__(self, other: "Pairwise") -> "Pairwise":
        other = other * -1.0
        diagonals = [each.diagonal for each in (self, other) if each.diagonal is not None]
        return Pairwise(self.products + other.products, np.sum(diagonals, axis=0) if diagonals else None)


def outer(left: np.ndarray, right: np.ndarray) -> Any:
    """Each row's outer product, from arrays that are K by rows."""
    return (left * right)[None] if len(left) == 1 else Pairwise([(left, right)])


def each_times(matrices: Any, vectors: np.ndarray) -> np.ndarray:
    """Each row's matrix times its vector: K by rows."""
    if not isinstance(matrices, Pairwise):
        return np.sum(matrices * vectors, axis=1)
    total = np.zeros_like(vectors) if matrices.diagonal is None else matrices.diagonal * vectors
    for left, right in matrices.products:
        total += left * np.sum(right * vectors, axis=0)
    return total
