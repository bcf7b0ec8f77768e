"""Sums over the rows' intervals at risk, in a way that subtracts nothing.

Running sums take a late entry off again, and a row whose hazard is 1e16 times the others' then leaves no digits of
theirs. A segment tree is slower, but only adds. For n slots, its node k < n stands for nodes 2k and 2k + 1, and node
n + p is place p. A row's interval is its own place, and at most 2 log2(n) nodes for the slots before it.
"""

from typing import Any, NamedTuple

import numpy as np

from ssppy.compiled import kernel
from ssppy.survival.event_times import EventTimes


class Accrued(NamedTuple):
    """Values by slot, such as the hazard, arranged to be summed over any row's interval."""

    table: np.ndarray  # running sums by place, or sums by node
    tree_slots: np.ndarray | None  # for a tree, the slot of each place

    @classmethod
    def of(cls, times: EventTimes, steps: np.ndarray, spared: np.ndarray, in_tree: bool) -> "Accrued":
        """`spared` is the part of each tied slot's step that its own events do not get."""
        table = times.with_tied(steps if in_tree else times.cumulative(steps))
        table[len(steps) :] -= spared
        if not in_tree:
            return cls(table, None)
        table = np.concatenate([np.zeros_like(steps), table])
        _sum_up(table.reshape(len(table), -1), len(steps))
        return cls(table, times.slots_of_places)

    def as_differences(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A table, and its rows to add and, with start times, to take off, which give each row's sum."""
        if self.tree_slots is None:
            return self.table, y[1:]
        n = y.shape[1]
        sums = np.zeros((n, *self.table.shape[1:]))
        visit_nodes(
            y, self.tree_slots, self.table.reshape(len(self.table), -1), sums.reshape(n, self.table[0].size), False
        )
        return sums, np.arange(n)[None]

    def while_at_risk(self, y: np.ndarray) -> np.ndarray:
        table, (ends, *starts) = self.as_differences(y)
        sums = table.take(ends, mode="clip")
        return sums - table.take(starts[0], mode="clip") if starts else sums


@kernel
def visit_nodes(y: Any, slots: Any, tree: Any, rows: Any, into_tree: bool) -> None:
    """Add each of `rows` to the nodes of its interval, or those nodes to the row."""
    n, nodes = len(tree) - len(slots), np.empty(130, np.intp)
    for i in range(y.shape[1]):
        nodes[0], count, low, high = n + y[1, i], 1, n + y[2, i] + 1, n + slots[y[1, i]]
        while low < high:
            nodes[count] = low
            count += low & 1
            nodes[count] = high - 1
            count += high & 1
            low, high = (low + 1) >> 1, high >> 1
        for node in nodes[:count]:
            for j in range(tree.shape[1]):
                if into_tree:
                    tree[node, j] += rows[i, j]
                else:
                    rows[i, j] += tree[node, j]


@kernel
def _sum_up(tree: Any, n: int) -> None:
    for node in range(2 * n - 1, 1, -1):
        for j in range(tree.shape[1]):
            tree[node >> 1, j] += tree[node, j]


@kernel
def pass_down(tree: Any, n: int) -> None:
    """Add each node to the slots that it stands for."""
    for node in range(2, 2 * n):
        for j in range(tree.shape[1]):
            tree[node, j] += tree[node >> 1, j]
