"""R's ssp.glm."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ssppy.errors import SsppyError
from ssppy.likelihoods.binomial import Binomial
from ssppy.replay.irls import glm_fit
from ssppy.replay.stages import StageFit, cap_of, combined, lengths, mixed, stage_fit
from ssppy.replay.table import Drawn, ReplayTable
from ssppy.subsampling.result import SubsampleFit


def _fit(table: ReplayTable, drawn: Drawn, size: int, offset: np.ndarray | None = None) -> tuple[StageFit, np.ndarray]:
    """The stage as R combines it, and its own covariance. Only the latter scales the extra term by size / N."""
    expected = drawn.expected if drawn.replaced else np.minimum(drawn.expected, 1)
    v = size / (table.n * expected) if offset is None else np.ones(len(expected))
    sample = table.sample(drawn.rows, v, offset)
    coef, extra = glm_fit(table, drawn.rows, sample).coef, v * drawn.replaced
    own = stage_fit(table.model, sample, coef, v, v**2 + extra * size / table.n)
    return stage_fit(table.model, sample, coef, v, v**2 + extra), own.cov()


def replay_glm(
    table: ReplayTable,
    call: str,
    n_plt: int,
    n_ssp: int,
    criterion: str,
    replaced: bool,
    conditional: bool,
    control: Mapping[str, Any],
) -> SubsampleFit:
    n, y, binomial = table.n, table.y, isinstance(table.model, Binomial)
    if criterion == "uniform":
        size = n_plt + n_ssp
        drawn = table.with_replacement(size) if replaced else table.poisson(size / n)
        stage, cov = _fit(table, drawn, size)
        return table.result(call, table.estimate(stage.coef, cov), drawn, size)
    if conditional and (replaced or not binomial):
        raise SsppyError('likelihood="logOddsCorrection" needs a binomial family and sampling_method="poisson".')

    events = y.sum()
    pilot = table.with_replacement(
        n_plt, np.where(y == 1, 1 / (2 * events), 1 / (2 * (n - events))) if binomial else None
    )
    first, cov_plt = _fit(table, pilot, n_plt)
    mu = table.model.mean(table.whole.eta(first.coef)[0])
    length = (
        np.ones(n) if criterion == "LCC" else lengths(table.whole, first.information if criterion == "optA" else None)
    )
    scores, offset = np.abs(y - mu) * length, None
    if replaced:
        drawn = table.with_replacement(n_ssp, mixed(scores, scores.sum(), n, control))
    else:
        cap = cap_of(scores[pilot.rows], n_ssp, n, control)
        total = np.sum(np.minimum(scores[pilot.rows], cap) / pilot.expected)

        def chances(scores: np.ndarray) -> np.ndarray:
            return np.minimum(n_ssp * mixed(np.minimum(scores, cap), total, n, control), 1)

        drawn = table.poisson(chances(scores))
        if conditional:
            mu, length = mu[drawn.rows], length[drawn.rows]
            offset = np.log(chances((1 - mu) * length) / chances(mu * length))
    second, cov_ssp = _fit(table, drawn, n_ssp, offset)
    both = combined(first, second)
    stages = table.estimate(first.coef, cov_plt), table.estimate(second.coef, cov_ssp)
    return table.result(call, table.estimate(both.coef, both.cov()), drawn, n_ssp, pilot, *stages)
