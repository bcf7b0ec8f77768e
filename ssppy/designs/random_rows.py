"""The random criteria of `ssp_lm`: draws of an exact size, uniform or by leverage."""

import numpy as np

from ssppy.designs.rules import of_each_cell, rows_per_level
from ssppy.sampling.draw import LEVEL_FLOOR, DrawSeed
from ssppy.sampling.priority import priority_draw
from ssppy.sampling.survey import PILOT_FLOOR
from ssppy.sampling.uniforms import RowUniforms
from ssppy.subsampling.pipeline import Population, Subsample, draw_pilot, draw_scored
from ssppy.subsampling.scores import RowScores
from ssppy.subsampling.sensitivity import Sensitivity
from ssppy.subsampling.sensitivity_scores import PILOT_ROWS, mixed_scores
from ssppy.subsampling.sizes import DrawSize


def draw_exactly(population: Population, size: DrawSize, by_leverage: bool, rng: np.random.Generator) -> Subsample:
    """Draw `size` rows, some from every level. With a response, an earlier stage tops up the rare levels."""
    pilot, strata = population.pool([draw_pilot(population, PILOT_ROWS, balanced=False)]), population.strata
    scores = uniform = RowScores(population.model, None, None)
    if by_leverage:
        scores = mixed_scores(population, pilot, size.drawn, lambda *rows: [(1.0, Sensitivity.learn(2, False, *rows))])
    quota, groups, has_rare_level = min(rows_per_level(size.drawn, population.design), PILOT_FLOOR), [], False
    for group in filter(None, strata.counts):
        cells = strata.cells(pilot.frame(), group)
        expected = strata.counts[group].sum(axis=1)[cells] * (size.drawn / population.n)
        groups.append((cells, quota * (expected < PILOT_FLOOR)))
        has_rare_level |= expected.min() < LEVEL_FLOOR
    reserved = of_each_cell(pilot.rows, groups, size.drawn - 1)
    stages = [priority_draw(population.dataset, scores, size.drawn, reserved, RowUniforms.drawn_from(rng))]
    if has_rare_level and population.dataset.variables.response is not None:
        floors = draw_scored(population, uniform, 1 / population.n, DrawSize(1, population.n), DrawSeed.drawn_from(rng))
        stages.insert(0, floors)
    return Subsample(population, stages, size)
