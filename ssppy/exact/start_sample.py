"""The first pass of an exact fit: it counts the levels, and keeps a sample whose fit is the start."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ssppy.exact.response_totals import ResponseTotals, totalling
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.formula.level_counts import LevelCounts
from ssppy.formula.shared_pass import together
from ssppy.likelihoods.model import Model
from ssppy.matrix.basis import Basis
from ssppy.matrix.design import Design
from ssppy.matrix.rank import is_well_conditioned
from ssppy.sampling.survey import pilot_chances, survey_steps, surveyed
from ssppy.sampling.uniforms import RowUniforms
from ssppy.solvers.least_squares import without_aliased
from ssppy.solvers.rows import AllRows, Rows, Sample

_LEAST_ROWS, _MOST_ROWS, _SHARE = 20_000, 100_000, 0.01
_FIXED = RowUniforms((0,))  # the steps on all rows leave no trace of the draw


@dataclass(frozen=True)
class StartSample:
    dataset: Dataset
    model: Model  # with its classes
    counts: LevelCounts
    frame: Frame
    weights: np.ndarray  # the sampling weights
    sample: Sample  # without the columns that are aliased in all rows
    totals: ResponseTotals
    spans: bool  # whether no other column is aliased in the sample

    @property
    def rows(self) -> Rows:
        """All usable rows. Small data is held whole."""
        if len(self.sample) == self.counts.n:
            return self.sample
        return AllRows(self.dataset, self.sample.basis, self.model)


def draw_start_sample(dataset: Dataset, model: Model) -> StartSample:
    n_read = dataset.source.count_rows()
    size = n_read * 1000 if n_read <= 2 * _LEAST_ROWS else int(np.clip(_SHARE * n_read, _LEAST_ROWS, _MOST_ROWS))
    surveying = survey_steps(dataset.variables, model.survey_classes, size, len(model.classes) != 1, _FIXED)
    found, totals = dataset.fold(*together(surveying, totalling(model)), "Surveying")
    found.level_counts.require_rows()
    counts, dataset = found.level_counts, dataset.with_missing_only_in(found.level_counts.missing)
    design = Design.from_tally(dataset.variables, counts)
    model, strata = surveyed(model, design, counts)
    chances = pilot_chances(strata, size, balanced=bool(np.count_nonzero(strata.counts[()]) > 1))
    stage = found.pilot(dataset, chances, partial(_classes, model))
    frame = dataset.frame(stage.rows)
    weights = 1 / stage.chances(frame, None).expected()
    whole = Sample.of(model, Basis.standardised(design, frame, weights), frame, weights)
    sample = own = without_aliased(whole)
    if len(sample) < counts.n and not is_well_conditioned(whole.gram):
        sample = without_aliased(whole, AllRows(dataset, whole.basis, model))
    return StartSample(dataset, model, counts, frame, weights, sample, totals, len(own.basis) >= len(sample.basis))


def _classes(model: Model, frame: Frame) -> np.ndarray:
    return model.class_of(model.observe(frame).y)
