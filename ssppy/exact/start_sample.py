"""The first pass of an exact fit: it counts the levels, and keeps a sample whose fit is the start."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ssppy.exact.response_totals import ResponseTotals, totalling
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.formula.level_counts import LevelCounts
from ssppy.likelihoods.model import Model
from ssppy.matrix.basis import Basis
from ssppy.matrix.design import Design
from ssppy.sampling.deferred_missing_check import MissingCheck
from ssppy.sampling.survey import PILOT_FLOOR, pilot_chances, survey, surveyed
from ssppy.sampling.uniforms import RowUniforms
from ssppy.solvers.least_squares import without_aliased
from ssppy.solvers.rows import AllRows, Rows, Sample

_HELD_WHOLE = 40_000  # rows
_BALANCED_ROWS = 4000  # at least; shared equally by the response's classes, beside a uniform sample
_LEAST_ROWS, _MOST_CELLS = 20_000, 6_500_000
_FIXED = RowUniforms((0,))  # a fixed seed: the converged fit does not depend on the sample


@dataclass(frozen=True)
class StartSample:
    dataset: Dataset
    model: Model  # with its classes
    counts: LevelCounts
    frame: Frame
    weights: np.ndarray  # the sampling weights
    sample: Sample  # without the columns that are aliased in all rows
    totals: ResponseTotals
    least_rows: float  # the expected sampled rows of the rarest class or level, among those not sampled whole
    spans: bool  # whether the sample has the rank of all rows

    @property
    def rows(self) -> Rows:
        """All usable rows. Small data is held whole."""
        if len(self.sample) == self.counts.n:
            return self.sample
        return AllRows(self.dataset, self.sample.basis, self.model)


def _share(n_read: int, width: int) -> float:
    """A step from a sample of n rows leaves an error in proportion to p / n, so n grows with the columns."""
    wanted = np.clip(np.sqrt(n_read * width) * 7, _LEAST_ROWS, max(_MOST_CELLS / width, _LEAST_ROWS))
    return 1.0 if n_read <= _HELD_WHOLE else wanted / n_read


def draw_start_sample(dataset: Dataset, model: Model, check: MissingCheck) -> StartSample:
    n_read = dataset.source.count_rows()
    share = _share(n_read, len(dataset.variables.columns()))
    size = max(_BALANCED_ROWS, share * n_read / 10)
    balanced = len(model.classes) != 1
    found, totals = survey(dataset, model.survey_classes, size, balanced, _FIXED, share, totalling(model))
    counts, dataset = found.level_counts, dataset.with_missing_only_in(found.level_counts.missing)
    design = Design.from_counts(dataset.variables, counts)
    model, strata = surveyed(model, design, counts)
    chances = pilot_chances(strata, size, balanced=bool(np.count_nonzero(strata.counts[()]) > 1), share=share)
    stage = found.pilot(dataset, chances, partial(_classes, model))
    check.on_rows(stage.rows)
    frame = dataset.frame(stage.rows)
    weights = 1 / stage.chances(frame, None).expected()
    if len(frame) < counts.n:
        weights = strata.raked(frame, _classes(model, frame), weights)
    whole = Sample.of(model, Basis.standardised(design, frame, weights, centre_factors=False), frame, weights)
    if len(frame) == counts.n and model.observe(frame).weights is None:  # then its passes take the quicker loop
        whole = replace(whole, observed=whole.observed._replace(weights=None))
    sample = own = without_aliased(whole)
    if len(sample) < counts.n and not whole.is_well_conditioned:
        sample = without_aliased(whole, AllRows(dataset, whole.basis, model))
    expected = np.concatenate([(table * chances.by_class)[table > PILOT_FLOOR] for table in strata.counts.values()])
    least_rows = max(expected.min(initial=len(frame)), PILOT_FLOOR)
    spans = len(own.basis) >= len(sample.basis)
    return StartSample(dataset, model, counts, frame, weights, sample, totals, least_rows, spans)


def _classes(model: Model, frame: Frame) -> np.ndarray:
    return model.class_of(model.observe(frame).y)
