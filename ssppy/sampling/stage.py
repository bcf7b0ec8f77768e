"""The rows of one draw."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.formula.frame import Frame
from ssppy.records import record


@record("inclusion probability")
class InclusionProbability(NamedTuple):
    """Rows' chances in one draw, in the part that grows with the draw's size and the part that does not."""

    rate: np.ndarray  # not yet capped at 1
    floor: np.ndarray | float = 0.0

    def expected(self, growth: float = 1.0) -> np.ndarray:
        """The times that each row is expected. Without replacement, cap this at 1."""
        return np.minimum(1, growth * self.rate) + self.floor


@dataclass(frozen=True)
class Stage:
    rows: Chunk
    # The probabilities of any usable rows or, given classes, those that they would have in these classes.
    chances: Callable[[Frame, np.ndarray | None], InclusionProbability]
    times: np.ndarray | None = None  # how often each row was drawn, if with replacement
