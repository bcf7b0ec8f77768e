"""The fitted effects: their reference levels, their labels, and their part in a prediction."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ssppy.absorbed.maximum import SEPARATING_MOVE
from ssppy.absorbed.rows import AbsorbedRows
from ssppy.compiled import kernel
from ssppy.data.chunk import Chunk
from ssppy.data.columns import sortable
from ssppy.errors import DataError
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame, Variables
from ssppy.formula.nodes import Node
from ssppy.formula.row_keys import effect_variables
from ssppy.inference.key_index import KeyIndex
from ssppy.matrix.basis import Basis
from ssppy.matrix.design import Design
from ssppy.records import record
from ssppy.results.predict import with_seen_levels

_EFFECTS = "the absorbed effects"


@record("absorbed effect")
@dataclass(frozen=True)
class Effect:
    """One effect. Its arrays have an entry for each level of the usable rows."""

    keys: np.ndarray
    labels: list[np.ndarray]  # an array for each of its variables
    values: np.ndarray  # a row of effects, then one for each separating direction; NaN for a dropped level
    groups: np.ndarray  # a row for each effect: the connected group of the level, in the graph with that effect

    @cached_property
    def index(self) -> KeyIndex:
        return KeyIndex.of(self.keys)

    @property
    def is_used(self) -> np.ndarray:
        return ~np.isnan(self.values[0])


def fitted_effects(rows: AbsorbedRows, labels: list[list[np.ndarray]], values: np.ndarray, pairs: Any) -> list[Effect]:
    """`values` is like that of `Effect`, for the used levels of all effects. The result is in the formula's order."""
    count, starts = len(rows.order), rows.starts
    groups = np.zeros((count, rows.n_levels), np.int32)
    for a, b in zip(*np.triu_indices(count, 1)):
        roots = _connected(pairs.indptr, pairs.indices, starts[a], starts[a + 1], starts[b], starts[b + 1])
        for own, other in ((a, b), (b, a)):
            groups[rows.order[other], starts[own] : starts[own + 1]] = roots[starts[own] : starts[own + 1]]
    all_values, all_groups = (
        np.full((len(values), len(rows.used)), np.nan),
        np.full((count, len(rows.used)), -1, np.int32),
    )
    all_values[:, rows.used], all_groups[:, rows.used] = values, groups
    spans = [slice(*rows.all_starts[at : at + 2]) for at in np.argsort(rows.order)]
    return [
        Effect(index.keys.copy(), own, all_values[:, span].copy(), all_groups[:, span].copy())
        for index, own, span in zip(rows.indexes, labels, spans)
    ]


@kernel
def _connected(starts: Any, columns: Any, first: int, stop: int, other_first: int, other_stop: int) -> Any:
    """Union-find on the pairs between two ranges of levels. Each level gets the last level of its group."""
    parent = np.arange(other_stop)
    for level in range(first, stop):
        own: Any = level
        for at in range(starts[level], starts[level + 1]):
            other: Any = np.int64(columns[at])
            if other_first <= other < other_stop:
                while parent[other] != other:
                    parent[other] = parent[parent[other]]
                    other = parent[other]
                parent[min(own, other)] = max(own, other)
                own = max(own, other)
    for level in range(other_stop - 1, -1, -1):
        parent[level] = parent[parent[level]]
    return parent


def as_series(effects: list[Effect], variables: Variables) -> dict[str, pd.Series]:
    """In sorted order. A later effect is 0 at its first level in each group that it forms with the first effect."""
    orders = [_sorted_levels(effect) for effect in effects]
    values = [effect.values[0, order] for effect, order in zip(effects, orders)]
    for at in range(1, len(effects)):
        groups, first, own = np.unique(effects[at].groups[0, orders[at]], return_index=True, return_inverse=True)
        references = values[at][first]
        values[at] -= references[own]
        values[0] += references[np.searchsorted(groups, effects[0].groups[at, orders[0]])]
    series = {}
    for effect, labels, order, own in zip(effects, variables.absorbed, orders, values):
        names, clocks = effect_variables(labels), [variables.nodes[label].clock for label in labels]
        columns = [_shown(column[order], clock) for column, clock in zip(effect.labels, clocks)]
        index = (
            pd.MultiIndex.from_arrays(columns, names=names) if len(names) > 1 else pd.Index(columns[0], name=names[0])
        )
        series["^".join(names)] = pd.Series(own, index, name="^".join(names))
    return series


def _sorted_levels(effect: Effect) -> np.ndarray:
    used = np.flatnonzero(effect.is_used)
    return used[np.lexsort([sortable(each[used]) for each in reversed(effect.labels)])]


def _shown(column: np.ndarray, clock: Any) -> Any:
    if clock is not None:
        return clock.to_pandas(column)
    if column.dtype == object:
        return column.tolist()
    return column.astype(np.int64) if column.dtype.kind == "f" and np.all(column % 1 == 0) else column


@dataclass(eq=False)
class EffectsNode(Node):
    """The sum of a row's effects. It is NaN, and so leaves the row out, wherever the fit does not determine it."""

    design: Design
    effects: list[Effect]
    separating: np.ndarray  # for each separating direction, its coefficients of the model's columns
    refuses_unseen: bool = False
    variables: Variables = field(init=False)

    def __post_init__(self) -> None:
        variables = self.design.variables
        labels = [*variables.predictors, *(label for effect in variables.absorbed for label in effect)]
        self.variables = replace(variables, nodes={v: variables.nodes[v] for v in labels}, complete=frozenset())

    def columns(self) -> list[str]:
        return self.variables.columns()

    def as_offset(self, dataset: Dataset) -> Dataset:
        own = dataset.variables
        nodes, shapes = own.nodes | {_EFFECTS: self}, own.shapes | {_EFFECTS: "number"}
        return replace(dataset, variables=replace(own, nodes=nodes, shapes=shapes, offsets=(*own.offsets, _EFFECTS)))  # type: ignore[arg-type]

    def evaluate(self, chunk: Chunk) -> np.ndarray:
        frame = Frame(self.variables, chunk)
        frame = with_seen_levels(self.design, frame) if len(self.separating) and not self.refuses_unseen else frame
        codes = [self._codes(frame, *each) for each in zip(self.effects, self.variables.absorbed)]
        sums = np.sum([effect.values[:, own] for effect, own in zip(self.effects, codes)], axis=0)
        is_known = np.min(codes, axis=0) >= 0
        for a, b in zip(*np.triu_indices(len(codes), 1)):
            is_known &= self.effects[a].groups[b, codes[a]] == self.effects[b].groups[a, codes[b]]
        if len(self.separating):
            moves = sums[1:] + Basis.original(self.design).block(frame).times(self.separating.T)
            is_known &= np.abs(moves).max(axis=0) <= SEPARATING_MOVE
        values = np.full(len(chunk), np.nan)
        values[slice(None) if frame.kept is None else frame.kept] = np.where(is_known, sums[0], np.nan)
        return values

    def _codes(self, frame: Frame, effect: Effect, labels: tuple[str, ...]) -> np.ndarray:
        codes = effect.index.find(frame.keys(labels))
        if self.refuses_unseen and codes.min(initial=0) < 0:
            row = frame.positions(np.flatnonzero(codes < 0))[0]
            raise DataError(
                f"{'^'.join(effect_variables(labels))} has a level in row {row} (counting from 0) that the fit has not "
                'seen. unseen="nan" gives NaN for such rows.'
            )
        return codes
