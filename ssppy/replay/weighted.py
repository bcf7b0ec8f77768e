"""The tables behind R's sampling with probabilities, whose exact layout decides which items are drawn."""

import numpy as np


def alias_table(p: np.ndarray) -> tuple[list[float], list[int]]:
    """Walker's method: slot i gives item i with the first list's chance, and otherwise the second list's item."""
    n = len(p)
    scaled = p * n
    small, large = np.flatnonzero(scaled < 1), np.flatnonzero(scaled >= 1)
    queue, keep, alias = [*small.tolist(), *large[::-1].tolist()], scaled.tolist(), list(range(n))
    donor_at = len(small)
    for item in queue[:-1] if len(small) else ():
        if donor_at == n:
            break
        alias[item] = donor = queue[donor_at]
        keep[donor] += keep[item] - 1
        donor_at += keep[donor] < 1
    return keep, alias


def descending(p: np.ndarray) -> np.ndarray:
    """The order of `p` from high to low, with ties as a heapsort leaves them."""
    order = np.argsort(-p)
    if np.all(np.diff(p[order]) < 0):
        return order
    values, heap = p.tolist(), list(range(len(p)))

    def sink(parent: int, end: int) -> None:
        item = heap[parent]
        while (child := 2 * parent + 1) < end:
            child += child + 1 < end and values[heap[child]] > values[heap[child + 1]]
            if values[item] <= values[heap[child]]:
                break
            heap[parent], parent = heap[child], child
        heap[parent] = item

    for parent in reversed(range(len(heap) // 2)):
        sink(parent, len(heap))
    for end in reversed(range(1, len(heap))):
        heap[0], heap[end] = heap[end], heap[0]
        sink(0, end)
    return np.array(heap)
