"""The scores by sensitivity that coresets and leverage sampling share."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ssppy.likelihoods.model import Response
from ssppy.matrix.basis import Basis
from ssppy.matrix.block import Block
from ssppy.sampling.pool import Pool
from ssppy.solvers.rows import AllRows, Sample
from ssppy.subsampling.pipeline import Run
from ssppy.subsampling.scores import Measure, RowScores

PILOT_ROWS = 4000
UNIFORM_SHARE = 0.1
MeasureShares = Sequence[tuple[float, Measure]]  # each measure, with its share of the draw


def steering_pilot(run: Run) -> Pool:
    """A pilot that only steers the draw, and so is left out of the run's stages."""
    run.take_pilot(run.plan.n_plt, run.plan.balanced)
    return Pool.of([run.stages.pop()], run.dataset.variables, run.model)


def mixed_scores(run: Run, pilot: Pool, measures: Callable[[Sample, AllRows], MeasureShares]) -> RowScores:
    frame, weights = pilot.frame(), pilot.weights
    basis = Basis.standardised(run.design, frame, weights)

    def tuned(measure: Measure, alpha: float) -> RowScores:
        return RowScores(run.model, basis, measure).tuned(frame, weights, run.plan.size, alpha, None)

    parts = measures(Sample.of(run.model, basis, frame, weights), AllRows(run.dataset, basis, run.model))
    return tuned(partial(_mixed, [(share * tuned(each, 0).slope, each) for share, each in parts]), UNIFORM_SHARE)


def _mixed(parts: MeasureShares, block: Block, observed: Response) -> np.ndarray:
    return sum(factor * measure(block, observed) for factor, measure in parts)  # type: ignore[return-value]
