"""R's ssp.relogit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from ssppy.replay.irls import glm_fit
from ssppy.replay.stages import cap_of, combined, lengths, mixed, stage_fit
from ssppy.replay.table import Drawn, ReplayTable
from ssppy.results.sections import composition_section
from ssppy.subsampling.result import SubsampleFit


def _half_and_half(table: ReplayTable, n_plt: int) -> Drawn:
    classes = [np.flatnonzero(table.y == value) for value in (0, 1)]
    sizes = [min(len(rows), n_plt / 2) for rows in classes]
    # The smaller of two unequal halves is taken whole, without spending random numbers.
    parts = [
        rows if size < max(sizes) else table.stream.sample(rows + 1, int(size)) - 1
        for rows, size in zip(classes, sizes)
    ]
    rows = np.concatenate(parts)
    return Drawn(
        rows,
        np.concatenate([np.full(len(part), len(rows) / (2 * len(c))) for part, c in zip(parts, classes)]),
    )


def replay_relogit(
    table: ReplayTable,
    call: str,
    n_plt: int,
    n_ssp: int,
    criterion: str,
    conditional: bool,
    control: Mapping[str, Any],
) -> SubsampleFit:
    model, n, y, zeros = table.model, table.n, table.y, np.zeros(len(table.basis))
    events = int(y.sum())
    first_column = np.eye(len(zeros))[0]  # R corrects the first coefficient, intercept or not

    def with_counts(fit: SubsampleFit, drawn: Drawn) -> SubsampleFit:
        kept = np.bincount(y[drawn.rows].astype(int), minlength=2)
        sections = [*fit.sections, composition_section([0, 1], kept, np.array([n - events, events]))]
        return replace(fit, N0=n - events, N1=events, y_count_ssp=int(kept[1]), sections=sections)

    if criterion == "uniform":
        drawn = table.poisson(np.where(y == 1, 1, n_ssp / (n - events)))
        fit = glm_fit(table, drawn.rows, table.sample(drawn.rows), zeros)
        estimate = table.estimate(fit.coef + first_column * np.log(n_ssp / (n - events)), fit.survey_cov)
        return with_counts(table.result(call, estimate, drawn, events + n_ssp), drawn)

    pilot = _half_and_half(table, n_plt)
    sample = table.sample(pilot.rows)
    first = stage_fit(model, sample, glm_fit(table, pilot.rows, sample, zeros).coef, 1, 1)
    first = first._replace(coef=first.coef - first_column * np.log((n - events) / events))
    mu = special.expit(table.whole.eta(first.coef)[0])
    information = stage_fit(model, sample, first.coef, 1, 1).information if criterion == "optA" else None
    scores = np.abs(y - mu) if criterion == "LCC" else mu * np.sqrt(1 - mu) * lengths(table.whole, information)
    scores = np.minimum(scores, cap_of(scores, n_ssp, n, control))
    total = (n - events) / n * np.sum(scores[pilot.rows] / pilot.expected)
    as_non_event = np.minimum(n_ssp * mixed(scores, total, n, control), 1)
    drawn = table.poisson(np.where(y == 1, 1, as_non_event))

    v = np.ones(len(drawn.rows)) if conditional else n_ssp**2 / (n * drawn.expected)
    sample = table.sample(drawn.rows, v, -np.log(as_non_event[drawn.rows]) if conditional else None)
    fit = glm_fit(table, drawn.rows, sample, first.coef if conditional else zeros)
    both = combined(first, stage_fit(model, sample, fit.coef, v, v**2))
    stages = table.estimate(first.coef), table.estimate(fit.coef, fit.survey_cov)
    estimate = table.estimate(both.coef, both.cov())
    return with_counts(table.result(call, estimate, drawn, events + n_ssp, pilot, *stages), drawn)
