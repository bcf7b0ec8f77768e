"""The meat of the robust covariance, from each row's score residual (Lin and Wei 1989)."""

from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
from scipy import sparse

from ssppy.compiled import kernel
from ssppy.inference.clusters import ClusterScores
from ssppy.inference.sandwich import Meat
from ssppy.likelihoods.model import Response
from ssppy.matrix.basis import Basis
from ssppy.matrix.block import Block, mixed
from ssppy.matrix.numeric_columns import NumericColumns
from ssppy.solvers.rows import Rows
from ssppy.survival.intervals import Accrued
from ssppy.survival.place_sums import fetch_ahead, z_columns
from ssppy.survival.risk_sets import RiskSets, risks

_RUN_CELLS = 2_000_000


def score_meat(rows: Rows, sets: RiskSets, basis: Basis, by_cluster: bool) -> Meat:
    """One pass over `rows`, which are in the columns of Z. The meat is in those of `basis`."""
    times, n_slots = sets.times, len(sets.hazard)
    spared = sets.means[times.tied] * sets.ties[2][:, None] + sets.gaps * sets.ties[4][:, None]
    expected = Accrued.of(times, sets.hazard_times_means(), spared, sets.in_tree)
    observed = times.with_tied(sets.means)
    observed[n_slots:] += sets.gaps * (sets.ties[0] / times.weights[times.tied])[:, None]
    work = partial(_score_sums, by_cluster, sets.coef, sets.cumulative_hazard(), expected, observed)
    # The residual of Z's ones is 0, but a block has ones in its place.
    mix = sparse.diags_array(np.minimum(np.arange(len(sets.coef)), 1.0)) @ basis.mix
    return rows.with_clusters().fold(work).meat(replace(basis, mix=mix)) if by_cluster else mixed(rows.fold(work), mix)


def _score_sums(
    by_cluster: bool,
    coef: np.ndarray,
    hazard: Accrued,
    expected: Accrued,
    observed: Any,
    block: Block,
    response: Response,
) -> Any:
    def of_run(run: Block, own: Response) -> Any:
        risk, z = risks(run, own, coef)[1], z_columns(run)
        martingale = own.y[0] - risk * hazard.while_at_risk(own.y)
        table, ends = expected.as_differences(own.y)
        _to_residuals(z, own.y[0], own.y[1], martingale, risk, table, np.ascontiguousarray(ends), observed)
        residuals = Block(run.rows, NumericColumns.of_matrix(z), [], [], None)
        weights = own.weighted(np.ones(len(run)))
        return ClusterScores.of(residuals, weights[None], own.clusters) if by_cluster else residuals.gram(weights**2)

    return reduce(add, (of_run(run, response.at(run.rows)) for run in block.runs(_RUN_CELLS // block.width)))


@kernel
def _to_residuals(
    z: Any, is_event: Any, places: Any, martingale: Any, risk: Any, expected: Any, ends: Any, observed: Any
) -> None:
    """z becomes event (z - mean), less exp(eta) times the sum of hazard (z - mean) over the row's risk sets."""
    stops, has_starts = ends[0], len(ends) > 1
    for i in range(len(risk)):
        fetch_ahead(expected, stops, i)
        fetch_ahead(observed, places, i)
        event, place, stop, start = float(is_event[i]), np.uintp(places[i]), np.uintp(stops[i]), np.uintp(ends[-1, i])
        own_martingale, own_risk = martingale[i], risk[i]
        for j in range(np.uintp(1), np.uintp(len(z))):
            gained = expected[stop, j] - expected[start, j] if has_starts else expected[stop, j]
            z[j, i] = own_martingale * z[j, i] + own_risk * gained - event * observed[place, j]
