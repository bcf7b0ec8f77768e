"""The draws of `ssp_glm_rf`: one by the balance score, or a pilot and then one by its scores."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ssppy.errors import SsppyError
from ssppy.formula.dataset import Dataset
from ssppy.likelihoods.model import Model
from ssppy.matrix.design import Design
from ssppy.sampling.deferred_missing_check import MissingCheck, with_deferred_missing_check
from ssppy.sampling.draw import DrawSeed, draw
from ssppy.sampling.strata import Strata
from ssppy.sampling.uniforms import RowUniforms
from ssppy.subsampling import pipeline
from ssppy.subsampling.pipeline import Population, Subsample
from ssppy.subsampling.rare_criteria import BalanceScores, RareOptions, far_row_factors, rare_measure
from ssppy.subsampling.rare_features import RareFeatures
from ssppy.subsampling.sizes import DrawSize, Sizes

_ROWS_FOR_SCALES = 1000  # from which "BL-Uni" takes each column's mean and standard deviation


def draw_for_rare_features(
    dataset: Dataset,
    model: Model,
    find_rare: Callable[[Design, Strata], RareFeatures],
    options: RareOptions,
    sizes: Sizes,
    control: Mapping[str, Any],
    rng: np.random.Generator,
    ends: dict[str, float],
) -> tuple[Subsample, RareFeatures]:
    """The times at which the survey and any pilot are ready are added to `ends`."""
    uniforms, seed, second_seed = RowUniforms.drawn_from(rng), DrawSeed.drawn_from(rng), DrawSeed.drawn_from(rng)
    has_pilot = not (options.one_step or options.balance_x_plt)
    kept = sizes.n_plt if has_pilot else _ROWS_FOR_SCALES * (options.criterion == "BL-Uni")

    def steps(dataset: Dataset, check: MissingCheck) -> tuple[Subsample, RareFeatures]:
        population = pipeline.survey_population(dataset, model, kept, options.balance_y_plt, uniforms)
        if options.balances_y and len(population.model.classes) > 2:
            raise SsppyError("The balance_y options need a binary response, not proportions.")
        rare = find_rare(population.design, population.strata)
        ends["survey"], candidates = time.perf_counter(), population.n_candidates(options.balance_y_all)
        n_plt, size = sizes.resolved(population.n_coefficients, population.n, candidates)
        if options.one_step or size.takes_all:
            return _draw_once(population, rare, options, size, seed, check), rare
        if has_pilot:
            stages = [pipeline.draw_pilot(population, n_plt, options.balance_y_plt)]
            check.on_rows(stages[0].rows)
        else:
            balance = BalanceScores.of(population.model, rare, n_plt, True, options.balance_y_plt)
            floors = pipeline.draw_floors(population, n_plt, options.balance_y_plt)
            stages = [floors, draw(population.dataset, balance, n_plt, 1.0, seed)]
        pilot = pipeline.fit_pilot(population, population.pool(stages), options.weighted_pilot)
        measure = check.on_values(rare_measure(options.criterion, rare, population.model, pilot.sample, pilot.coef))
        scores, guess = pipeline.optimal_scores(population.model, pilot, measure, size, control["alpha"], control["b"])
        ends["pilot"], solves = time.perf_counter(), control["poi_method"] == "exact"
        last = pipeline.draw_scored(population, scores, guess, size, seed if has_pilot else second_seed, solves=solves)
        return Subsample(population, [*stages, last], size, pilot.estimate), rare

    if has_pilot or options.criterion == "BL-Uni":
        return with_deferred_missing_check(steps, dataset)
    return steps(dataset, MissingCheck(dataset))


def _draw_once(
    population: Population,
    rare: RareFeatures,
    options: RareOptions,
    size: DrawSize,
    seed: DrawSeed,
    check: MissingCheck,
) -> Subsample:
    model, by_features = population.model, options.criterion == "BL-Uni"
    scores = BalanceScores.of(model, rare, size.drawn, by_features, options.balance_y_ssp, options.balance_y_all)
    if by_features and population.design.numeric and not size.takes_all:
        some = pipeline.draw_pilot(population, _ROWS_FOR_SCALES, options.balance_y_plt)
        check.on_rows(some.rows)
        sample = pipeline.standardised_sample(population, population.pool([some]))
        scores = replace(scores, far_rows=far_row_factors(sample, population.strata, check))
    else:
        check.on_all_rows()
    # The floors depend on the response, which an unweighted fit cannot allow.
    stages = [pipeline.draw_floors(population, size.drawn)] if options.weighted else []
    return Subsample(population, [*stages, pipeline.draw_scored(population, scores, 1.0, size, seed)], size)
