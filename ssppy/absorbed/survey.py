"""The first pass: the levels of the effects, of the factors and of the response."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ssppy.absorbed.levels import Levels, check_size
from ssppy.absorbed.rows import AbsorbedRows, ChunkCache, keys_of_effects
from ssppy.data.source import add
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.formula.level_counts import CLASS, LevelCounts, discrete_columns
from ssppy.formula.shared_pass import Fold, together
from ssppy.likelihoods.glm import Glm
from ssppy.matrix.basis import Basis
from ssppy.matrix.design import Design

_CENTRING_ROWS = 256


class Survey(NamedTuple):
    rows: AbsorbedRows
    counts: LevelCounts
    labels: list[list[np.ndarray]]  # for each effect, those of `Levels.labels`


def survey(dataset: Dataset, model: Any) -> Survey:
    cache = ChunkCache()
    folds = Fold(partial(_counts, model), LevelCounts.merge), Fold(partial(_levels, cache), add), Fold(_head, _longer)
    counts, levels, head = dataset.fold(*together(*folds), "Finding levels")
    design = Design.from_counts(dataset.variables, counts)
    dataset = dataset.with_missing_only_in(counts.missing)
    if not model.is_linear:
        model = model.with_classes(counts.used_levels(CLASS), str(dataset.variables.response))[0]
    sizes = [len(each.keys) for each in levels]
    check_size(sum(sizes), len(design.names))
    # The effects hold the intercept, so any shift leaves the coefficients as they are, and a central one saves digits.
    shift = np.array([np.median(column) for column in design.evaluate(dataset.frame(head))[0]], float)
    mix = np.pad(design.expansion(), ((0, 0), (1, 1)))
    mix[0, 0] = 1
    basis = replace(Basis.of_z(design, shift), mix=mix)
    order = np.argsort(np.negative(sizes), kind="stable").tolist()
    rows = AbsorbedRows(dataset, model, basis, [each.index for each in levels], order, np.ones(sum(sizes), bool), cache)
    return Survey(rows, counts, [each.labels() for each in levels])


def _counts(model: Glm, frame: Frame) -> LevelCounts:
    classes = {} if model.is_linear else {CLASS: model.survey_classes(frame)}
    return LevelCounts.of(frame, discrete_columns(frame, binary=False) | classes)


def _levels(cache: ChunkCache, frame: Frame) -> tuple[Levels, ...]:
    cache.put(frame, keys := keys_of_effects(frame))
    return tuple(map(partial(Levels.of, frame), frame.variables.absorbed, keys))


def _head(frame: Frame) -> Any:
    return frame.take(np.arange(min(len(frame), _CENTRING_ROWS)))


def _longer(left: Any, right: Any) -> Any:
    return max(left, right, key=len)
