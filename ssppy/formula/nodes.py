"""A frozen expression: a small tree that gives the same value for a row in whichever chunk it comes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.data.columns import Clock, Column

# What an expression evaluates to: a column, or several numeric ones by name, as poly() gives.
Value = Column | dict[str, np.ndarray]


class Node:
    contrast: Any = None
    clock: Clock | None = None  # if its numbers are dates or times

    def evaluate(self, chunk: Chunk) -> Value:
        raise NotImplementedError

    def columns(self) -> list[str]:
        raise NotImplementedError

    def witness(self) -> "Node":
        """The cheapest expression that is missing or infinite on the same rows."""
        return self


@dataclass(eq=False)
class Named(Node):
    name: str

    def evaluate(self, chunk: Chunk) -> Value:
        return chunk.columns[self.name]

    def columns(self) -> list[str]:
        return [self.name]


@dataclass(eq=False)
class Call(Node):
    """`function` works row by row. An argument that is not a Node is a constant."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    keywords: dict[str, Any] = field(default_factory=dict)
    contrast: Any = None
    keeps_missing: bool = False  # finite wherever its first argument is, and nowhere else

    def evaluate(self, chunk: Chunk) -> Value:
        def value(argument: Any) -> Any:
            return argument.evaluate(chunk) if isinstance(argument, Node) else argument

        return self.function(*map(value, self.args), **{key: value(v) for key, v in self.keywords.items()})

    def columns(self) -> list[str]:
        nodes = [argument for argument in (*self.args, *self.keywords.values()) if isinstance(argument, Node)]
        return list(dict.fromkeys(name for node in nodes for name in node.columns()))

    def witness(self) -> Node:
        return self.args[0].witness() if self.keeps_missing else self
