"""What the rules that pick rows for a linear model share. None of them uses the caller's random numbers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.errors import SsppyError
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame, Variables
from ssppy.formula.shared_pass import NO_FOLD, Fold, together
from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.basis import Basis
from ssppy.matrix.design import Design
from ssppy.matrix.quadratic import Quadratic
from ssppy.sampling.strata import Strata
from ssppy.sampling.survey import Survey, pilot_chances, survey_steps
from ssppy.sampling.top_k import shuffled
from ssppy.sampling.uniforms import RowUniforms

_FIXED = RowUniforms((7,))


class NoResponse(Model):
    """For work on the predictors alone."""

    def observe(self, frame: Frame) -> Response:
        return Response(np.zeros(len(frame)), None, None)


class FirstPass(NamedTuple):
    survey: Survey
    moments: Any


class Picked(NamedTuple):
    rows: Chunk
    shared: Any  # the result of the fold that shared a pass
    efficiency_bound: float | None = None


@dataclass(frozen=True)
class Rule:
    """A rule for `size` rows. Its `first_pass` shares the survey's pass, and `pick` is given the result."""

    variables: Variables
    size: int
    spread_rows: ClassVar[int] = 0  # the least size of `spread`, if the rule always needs it

    @property
    def _spread_size(self) -> int:
        return max(self.spread_rows, 2 * self.size)

    def _moments(self) -> Fold:
        return NO_FOLD

    def first_pass(self) -> Fold:
        """A fold that gives the survey from which `spread` is drawn, and the columns' moments, each if it is needed."""
        surveying = survey_steps(self.variables, NoResponse().survey_classes, self._spread_size, False, _FIXED)
        return together(surveying if self.spread_rows or self.variables.factors else NO_FOLD, self._moments())

    def spread(self, dataset: Dataset, found: Survey) -> Chunk:
        """A uniform sample with a fixed seed, which has rows of every level."""
        chances = pilot_chances(Strata.of(found.level_counts), self._spread_size, False)
        return found.pilot(dataset, chances, lambda frame: np.zeros(len(frame), int)).rows

    def pick(self, dataset: Dataset, design: Design, first_pass: FirstPass, shared: Fold = NO_FOLD) -> Picked:
        """Pick `size` rows, fewer than all. `shared` is computed in one of the passes."""
        raise NotImplementedError


def rows_per_level(size: int, design: Design) -> int:
    """Half of the rows per column."""
    return max(1, size // (2 * len(design.names)))


def of_each_cell(rows: Chunk, groups: Iterable[tuple[np.ndarray, Any]], most: int) -> Chunk:
    """Take a quota of `rows` from each cell. A group is each row's cell, and the quota of that cell."""
    tie_order, kept = shuffled(rows.positions()), np.zeros(len(rows), bool)
    for cells, quota in groups:
        order = np.lexsort((tie_order, ~kept, cells))
        place = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
        kept[order[place < np.broadcast_to(quota, len(rows))[order]]] = True
    if kept.sum() > most:
        raise SsppyError('n_ssp is too small to hold every level of the factors. Raise it, or use criterion="D".')
    return rows.take(np.flatnonzero(kept))


def squared_lengths(basis: Basis, length: Quadratic, frame: Frame) -> Any:
    """Each row's quadratic form, rounded to single precision so that equal rows tie whatever their block."""
    lengths = np.empty(len(frame), np.float32)
    for block in basis.blocks(frame):
        np.minimum(length(block), 1e38, out=lengths[block.rows], casting="same_kind")
    return lengths
