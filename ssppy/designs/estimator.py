"""The fits of rows that a rule picked: pooled with random draws and weighted, or alone."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.data.source import add
from ssppy.formula.frame import Frame
from ssppy.formula.shared_pass import Fold
from ssppy.inference.estimate import Estimate
from ssppy.matrix.rank import independent_columns
from ssppy.records import record
from ssppy.sampling.stage import InclusionProbability, Stage
from ssppy.sampling.survey import PilotChances
from ssppy.sampling.uniforms import RowUniforms
from ssppy.solvers.rows import Sample
from ssppy.subsampling.estimator import Estimator


def certain_stage(rows: Chunk) -> Stage:
    """Rows that were picked without chance. In a weighted fit each stands for itself alone."""
    return Stage(rows, partial(_among, rows.positions()))


def _among(positions: np.ndarray, frame: Frame, classes: np.ndarray | None) -> InclusionProbability:
    return InclusionProbability(np.isin(frame.positions(), positions).astype(float))


def uniform_fold(chances: PilotChances, uniforms: RowUniforms) -> Fold:
    """A uniform draw with floors for the levels, as a fold. `uniform_stage` takes its result."""
    return Fold(partial(_drawn, chances, uniforms), add)


def uniform_stage(chances: PilotChances, drawn: list[Chunk]) -> Stage:
    return Stage(Chunk.concatenate(drawn), partial(_of_one_class, chances))


def _of_one_class(chances: PilotChances, frame: Frame, classes: np.ndarray | None) -> InclusionProbability:
    return chances(frame, np.zeros(len(frame), np.int8))


def _drawn(chances: PilotChances, uniforms: RowUniforms, frame: Frame) -> list[Chunk]:
    return [frame.take(chances.select(frame, np.zeros(len(frame), np.int8), uniforms.lazily(frame)))]


@record("design estimator")
@dataclass(frozen=True)
class DesignEstimator(Estimator):
    """The pool's last stage is the design. Its "conditional" fit is least squares on those rows alone."""

    def _given_drawn(self, growth: float = 1.0) -> Sample:
        picked = self.pool.draws[-1].times.astype(float)
        return replace(self.sample, observed=self.sample.observed._replace(weights=picked))

    @property
    def picked(self) -> Sample:
        return self._given_drawn()

    def uniform_fit(self) -> Estimate:
        """The coefficients of the first stage alone."""
        first = self.pool.draws[0]
        weights = first.times / np.maximum(first.chance.expected(), 1e-300)
        sample = replace(self.sample, observed=self.sample.observed._replace(weights=weights))
        return Estimate(sample.basis, sample.coef_near(sample.observed.y[None]), np.empty((0, 0)))

    def aliased_in_picked(self) -> list[str]:
        """The columns that the design's rows leave aliased, though other rows do not."""
        basis = self.sample.basis
        lost = np.delete(basis.columns, independent_columns(self.picked.gram))
        return [basis.design.names[column] for column in lost]
