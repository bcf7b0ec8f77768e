"""R's ssp.softmax, with each fit taken to its optimum, where R's stops about 1e-4 short."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ssppy.errors import SsppyError
from ssppy.replay.stages import StageFit, cap_of, combined, inverted, mixed, stage_fit
from ssppy.replay.table import Drawn, ReplayTable
from ssppy.solvers.rows import PairForms, Sample
from ssppy.subsampling.result import SubsampleFit
from ssppy.subsampling.softmax_criteria import importance, local_uncertainty, score_length


def _fit(table: ReplayTable, drawn: Drawn, offset: np.ndarray | None = None) -> StageFit:
    size = len(drawn.rows)
    v = size / (table.n * drawn.expected) if offset is None else np.ones(size)
    sample = table.sample(drawn.rows, v, offset)
    squares = v**2 + drawn.replaced * v * size / table.n
    return stage_fit(table.model, sample, table.exact_fit(drawn.rows, sample), v, squares)


def replay_softmax(
    table: ReplayTable,
    call: str,
    n_plt: int,
    n_ssp: int,
    criterion: str,
    replaced: bool,
    conditional: bool,
    sum_zero: bool,
    control: Mapping[str, Any],
) -> SubsampleFit:
    model, n = table.model, table.n
    if criterion == "uniform":
        size = n_plt + n_ssp
        drawn = table.with_replacement(size) if replaced else table.poisson(size / n)
        stage = _fit(table, drawn)
        return table.result(call, table.estimate(stage.coef, stage.cov()), drawn, size)
    if criterion == "LUC" and replaced:
        raise SsppyError('R has no "LUC" with replacement, so there is nothing to replay.')

    pilot = table.with_replacement(n_plt)
    first = _fit(table, pilot)
    if criterion == "optL":
        mapped = model.to_sum_zero() if sum_zero else np.eye(model.k)
        form = np.kron(np.linalg.inv(mapped.T @ mapped), np.eye(len(table.basis)))
    else:
        inverse = inverted(first.information)
        form = inverse @ importance(criterion, sum_zero, model, table.sample(pilot.rows), first.coef) @ inverse
    forms = PairForms(table.basis, form)

    def scores_of(sample: Sample, size: int) -> np.ndarray:
        if criterion == "LUC":
            return local_uncertainty(n / size, model, sample.eta(first.coef), sample.observed.y)
        return score_length(model, first.coef, forms, sample.block, sample.observed)

    scores = scores_of(table.whole, n_ssp)
    if replaced:
        drawn = table.with_replacement(n_ssp, mixed(scores, scores.sum(), n, control))
    elif criterion == "LUC":
        drawn = table.poisson(np.minimum(n_ssp * scores / scores.sum(), 1))
    else:
        cap = cap_of(scores[pilot.rows], n_ssp, n, control)
        total = n * np.minimum(scores[pilot.rows], cap).sum() / (n_plt - len(first.coef))
        drawn = table.poisson(np.minimum(n_ssp * mixed(np.minimum(scores, cap), total, n, control), 1))
    offset = None
    if conditional:
        # R works the offsets out from the number of rows that came, not the number asked for.
        size, sample = len(drawn.rows), table.sample(drawn.rows)
        as_each = [
            Sample(sample.basis, sample.block, sample.observed._replace(y=np.full(size, c))) for c in range(model.k + 1)
        ]
        chances = np.array([scores_of(each, size) for each in as_each])
        if criterion != "LUC":
            chances = np.minimum(size * mixed(np.minimum(chances, cap), total, n, control), 1)
        offset = np.log(chances[1:] / chances[0])
    second = _fit(table, drawn, offset)
    estimate, *stages = (table.estimate(each.coef, each.cov()) for each in (combined(first, second), first, second))
    return table.result(call, estimate, drawn, n_ssp, pilot, *stages)
