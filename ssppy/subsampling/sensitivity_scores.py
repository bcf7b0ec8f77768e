"""The scores by sensitivity that coresets and leverage sampling share."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ssppy.likelihoods.model import Response
from ssppy.matrix.basis import Basis
from ssppy.matrix.block import Block
from ssppy.sampling.pool import Pool
from ssppy.solvers.rows import AllRows, Sample
from ssppy.subsampling.pipeline import Population
from ssppy.subsampling.scores import Measure, RowScores

PILOT_ROWS = 4000
UNIFORM_SHARE = 0.1
MeasureShares = Sequence[tuple[float, Measure]]  # each measure, with its share of the draw


def mixed_scores(
    population: Population, pilot: Pool, size: int, measures: Callable[[Sample, AllRows], MeasureShares]
) -> RowScores:
    """Scores that give each measure its share of a draw of `size` rows, apart from the uniform share."""
    model, frame, weights = population.model, pilot.frame(), pilot.weights
    basis = Basis.standardised(population.design, frame, weights)

    def tuned(measure: Measure, alpha: float) -> RowScores:
        return RowScores(model, basis, measure).tuned(frame, weights, size, alpha, None)

    parts = measures(Sample.of(model, basis, frame, weights), AllRows(population.dataset, basis, model))
    return tuned(partial(_mixed, [(share * tuned(each, 0).slope, each) for share, each in parts]), UNIFORM_SHARE)


def _mixed(parts: MeasureShares, block: Block, observed: Response) -> np.ndarray:
    return sum(factor * measure(block, observed) for factor, measure in parts)  # type: ignore[return-value]
