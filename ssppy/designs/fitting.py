"""From a rule to a fit: pick its rows, draw others at random, and fit them."""

from dataclasses import replace

import numpy as np

from ssppy.designs.estimator import DesignEstimator, certain_stage
from ssppy.designs.rules import Picked
from ssppy.errors import FitError
from ssppy.results.sections import usage_notes
from ssppy.results.summary import Section, percent
from ssppy.sampling.draw import DrawSeed
from ssppy.sampling.stage import Stage
from ssppy.subsampling import pipeline
from ssppy.subsampling.criteria import a_optimal, absolute_score
from ssppy.subsampling.estimator import HAUSMAN_LEVEL, PooledFit
from ssppy.subsampling.fitting import pooled_result, with_sigma
from ssppy.subsampling.pipeline import Population
from ssppy.subsampling.result import SubsampleFit
from ssppy.subsampling.sampled_rows import SampledRows
from ssppy.subsampling.sensitivity_scores import UNIFORM_SHARE
from ssppy.subsampling.sizes import DrawSize


def fit_picked(
    population: Population, picked: Picked, uniform: Stage, size: DrawSize, likelihood: str, seed: DrawSeed, call: str
) -> SubsampleFit:
    """The weighted fit of the picked rows, the uniform draw and an A-optimal draw; or that of the picked rows alone."""

    def pooled_with(*drawn: Stage) -> DesignEstimator:
        pool = population.pool([*drawn, certain_stage(picked.rows)])
        return DesignEstimator(population.solver, population.design, pool)

    estimator = pooled_with(uniform)
    uniform_fit, aliased = estimator.uniform_fit(), [] if likelihood == "weighted" else estimator.aliased_in_picked()
    if aliased and likelihood == "unweighted":
        raise FitError(f'The picked rows cannot estimate {", ".join(aliased)}. Use criterion="D".')
    pooled = None if likelihood == "weighted" or aliased else estimator.fit(likelihood)
    if pooled is None or not pooled.conditional:
        pilot = pipeline.fit_pilot(population, population.pool([uniform]))
        measure = a_optimal(absolute_score, population.model, pilot.sample, pilot.coef)
        scores, guess = pipeline.optimal_scores(population.model, pilot, measure, size, UNIFORM_SHARE, None)
        estimator = pooled_with(uniform, pipeline.draw_scored(population, scores, guess, size, seed))
        pooled = replace(estimator.fit("weighted"), hausman_p=pooled.hausman_p if pooled else None)
    n_fitted = len(picked.rows if pooled.conditional else estimator.pool.rows)
    sampled = SampledRows.of(population.dataset, picked.rows, np.ones(len(picked.rows)))
    return replace(
        with_sigma(pooled_result(estimator, pooled, uniform_fit, size, sampled, population.dataset, call), n_fitted),
        likelihood="unweighted" if pooled.conditional else "weighted",
        sections=[picked_section(population.n, len(picked.rows), picked.efficiency_bound, n_fitted)],
        notes=[_method_note(pooled, len(uniform.rows), aliased), *usage_notes(population.level_counts)],
    )


def picked_section(n_rows: int, n_picked: int, bound: float | None, n_fitted: int | None = None) -> Section:
    table = {
        "Total Sample Size": n_rows,
        "Rows Picked": n_picked,
        "Subsample Rate": percent(n_picked, n_rows),
        "D-efficiency, at Least": None if bound is None else f"{np.floor(1e4 * bound) / 100:g}%",
        "Rows Fitted": n_fitted,
    }
    return "Subsample Size", {label: value for label, value in table.items() if value is not None}


def _method_note(fit: PooledFit, n_checked: int, aliased: list[str]) -> str:
    if fit.hausman_p is not None:
        verdict = "did not reject" if fit.conditional else "rejected"
        reason = (
            f"A Hausman test against a uniform draw of {n_checked:,} rows {verdict} the model at the "
            f"{HAUSMAN_LEVEL:.0%} level (p = {fit.hausman_p:.2g}). "
        )
    elif aliased:
        reason = f"The picked rows alone cannot estimate {', '.join(aliased)}. "
    else:
        reason = "The model was not checked. " if fit.conditional else ""
    if fit.conditional:
        return f"{reason}The fit is least squares on the picked rows."
    return (
        f"{reason}The fit is weighted to estimate that of all rows. It uses the picked rows, the uniform "
        "draw and a further draw by influence."
    )
