"""The last step of every subsampling method: fit the pooled rows, and describe the fit."""

import math
import time
from dataclasses import replace

import numpy as np

from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import WEIGHTS
from ssppy.inference.estimate import Estimate
from ssppy.inference.linear import residual_variance
from ssppy.inference.sandwich import with_working_cov
from ssppy.likelihoods.softmax import Softmax
from ssppy.results.sections import composition_section, size_section, usage_notes
from ssppy.subsampling.estimator import HAUSMAN_LEVEL, Estimator, PooledFit
from ssppy.subsampling.pipeline import Subsample, has_classes
from ssppy.subsampling.result import SubsampleFit
from ssppy.subsampling.sampled_rows import SampledRows
from ssppy.subsampling.sizes import DrawSize


def fit_subsample(
    subsample: Subsample, call: str, started: float, likelihood: str = "weighted", uniform_non_events: bool = False
) -> SubsampleFit:
    """`likelihood` is the user's name for it, and `started` the `time.perf_counter()` of the call's start."""
    population, stages, size, pilot = subsample
    kind = likelihood if likelihood in ("auto", "weighted", "unweighted") else "conditional"
    pool = population.pool(stages, conditional=kind in ("auto", "conditional") or uniform_non_events)
    weighted_events = size.events > 0 and WEIGHTS in population.dataset.variables.nodes
    estimator = Estimator(
        population.solver,
        population.design,
        pool,
        uniform_non_events=uniform_non_events,
        weighted_events=weighted_events,
    ).with_theta()
    model, pooled = estimator.solver.model, estimator.fit(kind, pilot)

    conditional_name = "MSCLE" if isinstance(model, Softmax) else "logOddsCorrection"
    used = kind if kind == "unweighted" else conditional_name if pooled.conditional else "weighted"
    note = f"Model: {model.describe()}. Likelihood: {used}."
    if pooled.hausman_p is not None:
        verdict = "did not reject" if pooled.conditional else "rejected"
        note += (
            f" A Hausman test {verdict} the {conditional_name} fit at the {HAUSMAN_LEVEL:.0%} level"
            f" (p = {pooled.hausman_p:.2g})."
        )
    times = pool.draws[-1].times
    sections = [size_section(population.n, size.expected, int(times.sum()), int(np.sum(times > 0)), len(pool.rows))]
    sampled = SampledRows.of_last_draw(population.dataset, pool)
    fit = pooled_result(estimator, pooled, pilot, size, sampled, population.dataset, call)
    if has_classes(model):
        drawn = np.bincount(population.classes(pool.frame()), times, len(model.classes)).astype(int)
        sections.append(composition_section(model.classes, drawn, population.class_counts))
        if len(model.classes) == 2:
            others, events = population.class_counts.tolist()
            fit = replace(fit, N0=others, N1=events, y_count_ssp=int(drawn[1]))
    notes = [note, *usage_notes(population.level_counts)]
    return replace(fit, likelihood=used, sections=sections, notes=notes, comp_time=time.perf_counter() - started)


def pooled_result(
    estimator: Estimator,
    pooled: PooledFit,
    pilot: Estimate | None,
    size: DrawSize,
    sampled: SampledRows,
    dataset: Dataset | None,
    call: str,
) -> SubsampleFit:
    """A weighted fit's result, without the summary's sections. With no `pilot`, each stage's fit is the pooled one."""
    pool, only_fit = estimator.pool, pooled.estimate if pilot is None else None
    return SubsampleFit(
        estimate=with_working_cov(pooled.estimate, estimator.sample),
        model=estimator.solver.model,
        dataset=dataset,
        model_call=call,
        nobs=size.candidates + size.events,
        cov_type="cluster" if pooled.estimate.n_clusters else "HC2",
        df_resid=pooled.estimate.cluster_df,
        index=sampled.rows.positions(),
        index_plt=pool.only(slice(-1)).rows.positions() if len(pool.draws) > 1 else np.empty(0, int),
        subsample_size_expect=size.expected,
        likelihood="weighted",
        hausman_p=pooled.hausman_p,
        solver=estimator.solver,
        pilot=pilot or pooled.estimate,
        pilot_fit=only_fit,
        second_fit=only_fit,
        working_cov_sampling=pooled.cov_sampling,
        draw_size=size,
        estimator=estimator,
        sampled=sampled,
    )


def with_sigma(fit: SubsampleFit, n_fitted: int | None = None) -> SubsampleFit:
    """Give a linear fit Student's t, and the weighted residual standard deviation, which stands for all rows."""
    assert fit.estimator
    sample, coef = fit.estimator.sample, fit.estimate.coef
    df_resid = (n_fitted or int(np.count_nonzero(sample.weights))) - len(coef)
    return replace(fit, sigma=math.sqrt(residual_variance(sample, coef)), df_resid=df_resid)
