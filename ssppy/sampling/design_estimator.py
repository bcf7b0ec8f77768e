"""The fit on rows that a design picked, beside the weighted fit that checks it."""

from dataclasses import replace
from functools import partial

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.formula.basis import independent_columns
from ssppy.formula.frame import Frame
from ssppy.models.rows import Sample
from ssppy.sampling.estimator import Estimator
from ssppy.sampling.stage import Chance, Stage


def certain_stage(rows: Chunk) -> Stage:
    """Rows that were picked without chance. In a weighted fit each stands for itself alone."""
    return Stage(rows, partial(_among, rows.positions()))


def _among(positions: np.ndarray, frame: Frame, classes: np.ndarray) -> Chance:
    return Chance(np.isin(frame.positions(), positions).astype(float))


class DesignEstimator(Estimator):
    """The pool's last stage is the design. Its "conditional" fit is least squares on those rows alone."""

    def _given_drawn(self, growth: float = 1.0) -> Sample:
        picked = self.pool.draws[-1].times.astype(float)
        return replace(self.sample, observed=self.sample.observed._replace(weights=picked))

    @property
    def picked(self) -> Sample:
        return self._given_drawn()

    def unresolved(self) -> list[str]:
        """The columns that the design's rows leave aliased, though other rows do not."""
        basis = self.sample.basis
        lost = np.delete(basis.columns, independent_columns(self.picked.gram))
        return [basis.design.names[column] for column in lost]
