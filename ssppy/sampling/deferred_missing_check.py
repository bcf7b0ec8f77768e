"""Saves a first pass from reading the numeric columns only to find that none has a missing value.

A method runs as if those columns were complete, and checks that in a later pass that reads them anyway: a missing
value makes any sum over a row's columns NaN. If there is one, the method runs again with the usual check.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.errors import SsppyError
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.formula.nodes import Named

LEAST_ROWS = 200_000
T = TypeVar("T")


class MissingValueFound(Exception):
    """A column that was assumed complete may not be. It never reaches the user."""


@dataclass(frozen=True)
class MissingCheck:
    """Ways to check the `deferred` variables for missing values. With none deferred, they do nothing."""

    dataset: Dataset
    deferred: frozenset[str] = frozenset()

    def _finds_missing(self, frame: Frame) -> bool:
        return not self.deferred.isdisjoint(frame.missing)

    def on_rows(self, rows: Chunk) -> None:
        """Check sampled rows, before they are fitted."""
        if self.deferred and self._finds_missing(Frame(self.dataset.variables, rows)):
            raise MissingValueFound

    def on_values(self, function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
        """`function`, checking its results. They must be NaN for a row that has a NaN in any model column."""
        return partial(_finite_values, function) if self.deferred else function

    def on_all_rows(self) -> None:
        """Check in a pass of its own."""
        if not self.deferred:
            return
        if self.dataset.fold(self._finds_missing, max, "Finding missing values"):
            raise MissingValueFound


def with_deferred_missing_check(method: Callable[[Dataset, MissingCheck], T], dataset: Dataset) -> T:
    """The result of `method(dataset, check)`, which must check every row by `on_values` or `on_all_rows`.

    The method may run twice, so its random numbers must be fixed beforehand.
    """
    if deferred := _worth_deferring(dataset):
        check = MissingCheck(dataset, deferred)
        try:
            try:
                return method(dataset.with_missing_only_in(set(dataset.variables.nodes) - deferred), check)
            except SsppyError:
                check.on_all_rows()  # the row at fault may be one that a missing value drops
                raise
        except MissingValueFound:
            pass
    return method(dataset, MissingCheck(dataset))


def _worth_deferring(dataset: Dataset) -> frozenset[str]:
    """The plain numeric predictors of a large table in memory that are complete in its first rows."""
    variables, source = dataset.variables, dataset.source
    if not dataset.is_in_memory or source.count_rows() < LEAST_ROWS:
        return frozenset()
    numeric = frozenset(
        v for v in variables.predictors if variables.shapes[v] == "number" and isinstance(variables.nodes[v], Named)
    )
    return numeric - Frame(variables, source.head(variables.columns())).missing


def _finite_values(function: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
    values = function(*arguments)
    if not math.isfinite(values.sum()):
        raise MissingValueFound
    return values
