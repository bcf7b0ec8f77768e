"""What the rules that pick rows for a linear model share. None of them uses the caller's random numbers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.errors import SsppyError
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame, Variables
from ssppy.formula.shared_pass import Rider
from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.basis import Basis
from ssppy.matrix.block import Quadratic
from ssppy.matrix.design import Design
from ssppy.sampling.strata import Strata
from ssppy.sampling.survey import Survey, pilot_chances, survey_steps
from ssppy.sampling.top_k import shuffled
from ssppy.sampling.uniforms import RowUniforms

_FIXED = RowUniforms((7,))


class NoResponse(Model):
    """For work on the predictors alone."""

    def observe(self, frame: Frame) -> Response:
        return Response(np.zeros(len(frame)), None, None)


class Picked(NamedTuple):
    rows: Chunk
    efficiency_bound: float | None = None


@dataclass
class Rule:
    """One use of a rule. Its `riders` go over the data first, and then it can `pick`."""

    variables: Variables
    size: int
    spread_rows: ClassVar[int] = 0  # how many rows from all over the data it needs

    def __post_init__(self) -> None:
        self.riders: dict[str, Rider] = {}
        if self.spread_rows or self.variables.factors:
            self._spread_size = max(self.spread_rows, 2 * self.size)
            steps = survey_steps(self.variables, NoResponse().survey_classes, self._spread_size, False, _FIXED)
            self.riders["spread"] = Rider(*steps)

    def spread(self, dataset: Dataset) -> Chunk:
        """A fixed sample of the rows, with some of every level."""
        found: Survey = self.riders["spread"].result
        chances = pilot_chances(Strata.of(found.level_counts), self._spread_size, False)
        return found.pilot(dataset, chances, lambda frame: np.zeros(len(frame), int)).rows

    def pick(self, dataset: Dataset, design: Design) -> Picked:
        """`size` is below the number of usable rows."""
        raise NotImplementedError


def rows_per_level(size: int, design: Design) -> int:
    """Half of a column's fair share."""
    return max(1, size // (2 * len(design.names)))


def of_each_cell(rows: Chunk, groups: Iterable[tuple[np.ndarray, Any]], most: int) -> Chunk:
    """For each group, given as every row's cell and that cell's quota, so many of `rows` from each cell."""
    tie_order, kept = shuffled(rows.positions()), np.zeros(len(rows), bool)
    for cells, quota in groups:
        order = np.lexsort((tie_order, ~kept, cells))
        place = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
        kept[order[place < np.broadcast_to(quota, len(rows))[order]]] = True
    if kept.sum() > most:
        raise SsppyError('n_ssp is too small to hold every level of the factors. Raise it, or use criterion="D".')
    return rows.take(np.flatnonzero(kept))


def squared_lengths(basis: Basis, length: Quadratic, frame: Frame) -> Any:
    """To single precision, so that rows that tie do so however the rounding of their block fell."""
    lengths = np.empty(len(frame), np.float32)
    for block in basis.blocks(frame):
        np.minimum(length(block, last_use=True), 1e38, out=lengths[block.rows], casting="same_kind")
    return lengths
