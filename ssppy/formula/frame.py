"""A formula's variables, and their values on the usable rows of a chunk."""

import copy
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.data.column_types import ColumnType
from ssppy.data.columns import Coded
from ssppy.errors import DataError
from ssppy.formula.coercion import is_logical, is_missing, number
from ssppy.formula.errors import errors_naming
from ssppy.formula.nodes import Named, Node, Value
from ssppy.formula.row_keys import combined, keys_of
from ssppy.records import record

WEIGHTS, SUBSET = "(weights)", "(subset)"
Shape = Literal["number", "factor"] | tuple[str, ...]  # a tuple names the columns of, say, poly()


@record("variables")
@dataclass(frozen=True)
class Variables:
    """The frozen variables and terms of the formula, with `subset` and `weights`. It holds no rows."""

    formula: str
    nodes: dict[str, Node]
    shapes: dict[str, Shape]
    response: str | None
    offsets: tuple[str, ...]
    intercept: bool
    terms: tuple[tuple[str, ...], ...]
    contrasts: dict[str, Any] = field(default_factory=dict)
    complete: frozenset[str] = frozenset()  # found finite on every row, so not checked again
    types: dict[str, ColumnType] = field(default_factory=dict)  # by column; one that has none is taken as it comes
    clusters: tuple[tuple[str, ...], ...] = ()  # for each way, the variables whose combinations are its clusters
    absorbed: tuple[tuple[str, ...], ...] = ()  # likewise for each absorbed effect. They hold the intercept.
    strata: tuple[str, ...] = ()  # the variables whose combinations each have their own baseline hazard
    has_baseline: bool = False  # whether a baseline hazard stands for the intercept, so that factors take contrasts

    @cached_property
    def predictors(self) -> list[str]:
        return list(dict.fromkeys(label for term in self.terms for label in term))

    @cached_property
    def factors(self) -> list[str]:
        return [label for label in self.predictors if self.shapes[label] == "factor"]

    def columns(self, labels: Collection[str] | None = None) -> list[str]:
        labels = self.nodes if labels is None else labels
        return list(dict.fromkeys(name for label in labels for name in self.nodes[label].columns()))


def shape_of(value: Value) -> Shape:
    if isinstance(value, np.ndarray):
        return "factor" if value.dtype.kind == "b" else "number"
    return tuple(value) if isinstance(value, dict) else "factor"


class Frame:
    """The rows of a chunk that pass `subset`, have no missing value and have a positive weight: R's model frame."""

    def __init__(self, variables: Variables, chunk: Chunk, checked: Collection[str] | None = None) -> None:
        self.variables, self.chunk = variables, chunk
        self.missing: set[str] = set()  # variables that are not finite somewhere in the chunk
        self.n_incomplete = 0
        self.kept: np.ndarray | None = None  # None keeps every row
        self._unfiltered: dict[Node, Value] = {}
        self._values: dict[str, Value] = {}
        self._ones: dict[str, np.ndarray] = {}
        self._filter(variables.nodes if checked is None else checked)

    def __len__(self) -> int:
        return len(self.chunk if self.kept is None else self.kept)

    def __getitem__(self, label: str) -> Any:
        if label not in self._values:
            value = self._evaluate(label, self.variables.nodes[label])
            if (shape := shape_of(value)) != self.variables.shapes[label] and len(self):
                raise DataError(
                    f"{label} is a {shape} in these rows, but the model has it as a {self.variables.shapes[label]}."
                )
            if isinstance(value, dict):
                self._values[label] = {name: self.of_kept(column) for name, column in value.items()}
            else:
                self._values[label] = self.of_kept(value)
        return self._values[label]

    def keeping(self, picked: np.ndarray) -> "Frame":
        """Some of these rows, in the same chunk."""
        frame = Frame(self.variables, self.chunk, checked=())
        frame.kept, frame._unfiltered = self._in_chunk(picked), self._unfiltered
        return frame

    def with_value(self, label: str, value: Value) -> "Frame":
        """The same rows, with one variable replaced."""
        frame = copy.copy(self)
        frame._values, frame._ones = self._values | {label: value}, {}
        return frame

    def is_one(self, label: str) -> np.ndarray:
        """Where a numeric variable is 1. It is kept, since a binary column's cells are asked for several times."""
        if label not in self._ones:
            self._ones[label] = self[label] == 1
        return self._ones[label]

    def first_values(self, label: str) -> Any:
        values: Any = self._evaluate(label, self.variables.nodes[label])
        return values[:16] if self.kept is None else values[self.kept[:16]]

    def of_kept(self, per_chunk_row: Any) -> Any:
        return per_chunk_row if self.kept is None else per_chunk_row[self.kept]

    def positions(self, picked: np.ndarray | None = None) -> np.ndarray:
        """Where these rows, or some of them, lie in the data as passed."""
        return self.chunk.positions(self._in_chunk(picked))

    def take(self, picked: np.ndarray) -> Chunk:
        """Copy out the raw columns of some rows. `Frame(variables, chunk)` evaluates them again."""
        return self.chunk.take(self._in_chunk(picked))

    def _in_chunk(self, picked: Any) -> Any:
        return picked if self.kept is None else self.kept if picked is None else self.kept[picked]

    @property
    def response(self) -> Any:
        return self[str(self.variables.response)]

    @cached_property
    def y(self) -> np.ndarray:
        """The response as one column of numbers."""
        with errors_naming(f"the response {self.variables.response}"):
            return number(self.response)

    @cached_property
    def offset(self) -> np.ndarray | None:
        offsets = [self[label] for label in self.variables.offsets]
        return sum(offsets[1:], offsets[0]) if offsets else None

    @cached_property
    def weights(self) -> np.ndarray | None:
        return number(self[WEIGHTS]) if WEIGHTS in self.variables.nodes else None

    def values(self, label: str) -> Any:
        """Of a variable that only groups the rows, and so may be numbers in one chunk and levels in another."""
        return self.of_kept(self._evaluate(label, self.variables.nodes[label]))

    def keys(self, labels: Collection[str]) -> np.ndarray:
        """Each row's int64 key for its combination of these variables. `row_keys` describes keys."""
        return combined([keys_of(self.values(label), label) for label in labels])

    @cached_property
    def clusters(self) -> np.ndarray | None:
        """A row of keys for each way of clustering."""
        return np.array(list(map(self.keys, self.variables.clusters))) if self.variables.clusters else None

    def require(self, valid: np.ndarray, label: Any, values: np.ndarray, rule: str) -> None:
        """Refuse the first row that is not valid, naming the variable, the value and the row."""
        if not valid.all():
            row = np.argmin(valid, keepdims=True)
            where = f"{values[row[0]]:g} in row {self.positions(row)[0]} (counting from 0)"
            raise DataError(f"{label} is {where}, but {rule}.")

    def _evaluate(self, label: str, node: Node) -> Value:
        if isinstance(node, Named):
            return node.evaluate(self.chunk)
        if node not in self._unfiltered:
            with errors_naming(label):
                self._unfiltered[node] = node.evaluate(self.chunk)
        return self._unfiltered[node]

    def _filter(self, checked: Collection[str]) -> None:
        nodes, keep = self.variables.nodes, None
        with np.errstate(all="ignore"):
            doubtful = list(self._columns_to_check(checked))
        if SUBSET in checked:
            keep = _is_true(self._evaluate(SUBSET, nodes[SUBSET]))
        if doubtful:
            missing = np.logical_or.reduce([is_missing(column) for _, column in doubtful])
            self.n_incomplete = int(np.count_nonzero(missing if keep is None else missing & keep))
            keep = ~missing if keep is None else keep & ~missing
        if WEIGHTS in checked:
            weighted = number(self._evaluate(WEIGHTS, nodes[WEIGHTS])) != 0
            keep = weighted if keep is None else keep & weighted
        if keep is not None and not keep.all():
            self.kept = np.flatnonzero(keep)
        for label, column in doubtful:
            self.missing.add(label)
            if isinstance(column, np.ndarray) and np.isinf(column).any() and label in self._in_model:
                values = self.of_kept(column)
                self.require(np.isfinite(values), label, values, "a model needs finite values")
        if WEIGHTS in checked and self.weights is not None:
            self.require(self.weights > 0, "The weight", self.weights, "weights cannot be negative")

    @property
    def _in_model(self) -> list[Any]:
        return [*self.variables.predictors, *self.variables.offsets, self.variables.response, WEIGHTS]

    def _columns_to_check(self, checked: Collection[str]) -> Iterator[tuple[str, Any]]:
        """The columns that may hold a missing or infinite value, each with its variable's label."""
        for label in checked:
            if label != SUBSET and label not in self.variables.complete:
                value = self._evaluate(label, self.variables.nodes[label].finiteness_source())
                for column in value.values() if isinstance(value, dict) else [value]:
                    if not _is_surely_finite(column):
                        yield label, column


def _is_surely_finite(column: Any) -> bool:
    if isinstance(column, Coded):
        return column.codes.min(initial=0) >= 0
    # A dot product is the fastest read that NumPy has, and any NaN or infinity makes it non-finite.
    return column.dtype.kind != "f" or math.isfinite(np.dot(column, column))


def _is_true(condition: Any) -> np.ndarray:
    if isinstance(condition, dict) or not is_logical(condition):
        raise DataError("subset must be a boolean mask, or a condition such as \"origin == 'JFK'\".")
    return condition.codes == 1 if isinstance(condition, Coded) else condition
