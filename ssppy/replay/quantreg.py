"""R's ssp.quantreg."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ssppy.errors import SsppyError
from ssppy.replay.stages import cap_of, lengths, mixed
from ssppy.replay.table import Drawn, ReplayTable
from ssppy.subsampling.result import SubsampleFit


def replay_quantreg(
    table: ReplayTable,
    call: str,
    n_plt: int,
    n_ssp: int,
    replicates: int,
    optimal: bool,
    replaced: bool,
    control: Mapping[str, Any],
) -> SubsampleFit:
    """Without `boot`, R makes one replicate of B * n_ssp rows."""
    model, n, pilot, first = table.model, table.n, None, None
    if model.outputs is not None:
        raise SsppyError("R takes one tau at a time, so a list cannot go with replay.")
    shares = np.full(n, 1 / n)
    if optimal:
        pilot = table.with_replacement(n_plt)
        first = table.estimate(table.exact_fit(pilot.rows, table.sample(pilot.rows)))
        scores = np.abs(model.score(table.whole.eta(first.coef), table.y)[0]) * lengths(table.whole)
        if replaced:
            shares = mixed(scores, scores.sum(), n, control)
        else:
            scores = np.minimum(scores, cap_of(scores[pilot.rows], n_ssp, n, control))
            shares = np.minimum(mixed(scores, n * scores[pilot.rows].mean(), n, control), 1 / n_ssp)

    correction = 1.0
    if replaced:
        parts = [table.with_replacement(n_ssp, shares if optimal else None).rows for _ in range(replicates)]
        correction -= (shares @ shares / n_ssp**2 if optimal else 1 / n) * (n_ssp * replicates - 1) / 2
    else:
        rows = table.poisson(replicates * n_ssp * shares).rows
        # Each replicate is a run of neighbouring rows, with the remainder dealt out.
        each = len(rows) // replicates
        parts = [
            np.append(rows[b * each : (b + 1) * each], rows[replicates * each + b :][:1]) for b in range(replicates)
        ]
    coefs = np.array([table.exact_fit(rows, table.sample(rows, 1 / shares[rows])) for rows in parts])
    cov, positions = None, None
    if replicates > 1:
        cov = np.atleast_2d(np.cov(coefs, rowvar=False)) / (replicates * correction)
        positions = [table.frame.positions(rows) for rows in parts]
    rows = np.concatenate(parts)
    drawn = Drawn(rows, replicates * n_ssp * shares[rows], replaced)
    fit = table.result(call, table.estimate(coefs.mean(axis=0), cov), drawn, n_ssp * replicates, pilot, first)
    return replace(fit, tau=float(model.taus[0]), replicates=positions)
