"""A frozen expression: a tree of plain data that gives a row the same value in whichever chunk it comes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.data.columns import Clock, Column
from ssppy.errors import FormulaError
from ssppy.records import record

F = TypeVar("F", bound=Callable[..., Any])

# What an expression evaluates to: a column, or several numeric ones by name, as poly() gives.
Value = Column | dict[str, np.ndarray]

# The code of each `Call`. Stored results hold the names, so a name and its arguments never change.
OPERATIONS: dict[str, Callable[..., Any]] = {}


def operation(name: str) -> Callable[[F], F]:
    """Enter a row-wise function in `OPERATIONS`."""

    def register(function: F) -> F:
        OPERATIONS[name] = function
        return function

    return register


class Node:
    contrast: Any = None
    clock: Clock | None = None  # if its numbers are dates or times

    def evaluate(self, chunk: Chunk) -> Value:
        raise NotImplementedError

    def columns(self) -> list[str]:
        raise NotImplementedError

    def finiteness_source(self) -> "Node":
        """The cheapest expression that is missing or infinite on the same rows."""
        return self


class TimeConstant(float):
    """A constant learned from dates or times, such as their mean. An operator converts it by its `clock`."""

    clock: Clock

    @classmethod
    def of(cls, value: Any, clock: Clock | None) -> Any:
        if clock is None or not isinstance(value, float):
            return value
        constant = cls(value)
        constant.clock = clock
        return constant


@record("column node")
@dataclass(eq=False)
class Named(Node):
    name: str
    clock: Clock | None = None

    def evaluate(self, chunk: Chunk) -> Value:
        return chunk.columns[self.name]

    def columns(self) -> list[str]:
        return [self.name]


@record("call node")
@dataclass(eq=False)
class Call(Node):
    """One of `OPERATIONS`, applied row by row. An argument that is not a Node is a constant."""

    operation: str
    args: tuple[Any, ...]
    keywords: dict[str, Any] = field(default_factory=dict)
    contrast: Any = None
    keeps_missing: bool = False  # finite wherever its first argument is, and nowhere else
    clock: Clock | None = None

    def __post_init__(self) -> None:
        if self.operation not in OPERATIONS:
            raise FormulaError(f"A formula has no operation {self.operation!r}.")

    def evaluate(self, chunk: Chunk) -> Value:
        def value(argument: Any) -> Any:
            return argument.evaluate(chunk) if isinstance(argument, Node) else argument

        keywords = {key: value(argument) for key, argument in self.keywords.items()}
        return OPERATIONS[self.operation](*map(value, self.args), **keywords)

    def columns(self) -> list[str]:
        nodes = [argument for argument in (*self.args, *self.keywords.values()) if isinstance(argument, Node)]
        return list(dict.fromkeys(name for node in nodes for name in node.columns()))

    def finiteness_source(self) -> Node:
        return self.args[0].finiteness_source() if self.keeps_missing else self
