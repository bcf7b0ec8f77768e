"""Optimal subsampling in two steps: fit a pilot, then draw by the scores that its fit gives."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ssppy.errors import DataError
from ssppy.formula.dataset import Dataset
from ssppy.inference.solver import Solver
from ssppy.inference.theta import with_rough_theta
from ssppy.likelihoods.model import Model
from ssppy.options import check_choice
from ssppy.sampling.deferred_missing_check import MissingCheck, with_deferred_missing_check
from ssppy.sampling.draw import DrawSeed
from ssppy.sampling.uniforms import RowUniforms, generator
from ssppy.solvers.rows import Sample
from ssppy.subsampling import pipeline
from ssppy.subsampling.pipeline import Subsample, has_classes
from ssppy.subsampling.scores import Measure
from ssppy.subsampling.sizes import Sizes


class Criterion(NamedTuple):
    measure: Callable[[Any, Sample, np.ndarray], Measure]  # from the model, the pilot and its coefficients
    has_norm: bool = True  # whether a norm of x is a factor, so that a missing value makes the measure NaN


def is_with_replacement(sampling_method: str) -> bool:
    return check_choice("sampling_method", sampling_method, ["poisson", "withReplacement"]) != "poisson"


def draw_subsample(
    dataset: Dataset,
    model: Model,
    sizes: Sizes,
    criterion: Criterion | None,
    control: Mapping[str, Any],
    rng: Any,
    *,
    solver_type: type[Solver] = Solver,
    with_replacement: bool = False,
    rare_events: bool = False,
) -> Subsample:
    """Two passes. With no `criterion` the draw is uniform.

    With `rare_events` every event is kept, and the pilot's fit is conditional, since its weights are very uneven.
    """
    random = generator(rng)
    uniforms, seed = RowUniforms.drawn_from(random), DrawSeed.drawn_from(random)

    def steps(dataset: Dataset, check_missing: MissingCheck) -> Subsample:
        balanced = has_classes(model)
        population = pipeline.survey_population(dataset, model, sizes.n_plt, balanced, uniforms, solver_type)
        if rare_events and len(population.model.classes) > 2:
            response = dataset.variables.response
            raise DataError(f"ssp_relogit needs a binary response, but {response} has proportions. Use ssp_glm.")
        n_plt, size = sizes.resolved(population.n_coefficients, population.n, population.n_candidates(rare_events))
        if criterion is None or size.takes_all:
            check_missing.on_all_rows()
            return pipeline.draw_uniformly(population, size, seed, with_replacement)
        first = pipeline.draw_pilot(population, n_plt, balanced)
        check_missing.on_rows(first.rows)
        pilot = pipeline.fit_pilot(population, population.pool([first], rare_events), weighted=not rare_events)
        steering = with_rough_theta(population.model, pilot.sample, pilot.coef)
        measure = check_missing.on_values(criterion.measure(steering, pilot.sample, pilot.coef))
        scores, guess = pipeline.optimal_scores(steering, pilot, measure, size, control["alpha"], control["b"])
        second = pipeline.draw_scored(population, scores, guess, size, seed, with_replacement)
        return Subsample(population, [first, second], size, pilot.estimate)

    if criterion is not None and criterion.has_norm:
        return with_deferred_missing_check(steps, dataset)
    return steps(dataset, MissingCheck(dataset))
