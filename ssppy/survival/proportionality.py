"""The score test of proportional hazards (Grambsch and Therneau 1994), as in R's cox.zph.

Each covariate x is joined by x g(t), and the new coefficients are tested at 0, given the fitted ones.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg, stats

from ssppy.data.source import add
from ssppy.errors import DataError
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.inference.estimate import Estimate, covariance
from ssppy.likelihoods.model import Response
from ssppy.matrix.block import Block, as_dense, mixed
from ssppy.solvers.rows import Rows
from ssppy.survival.event_times import EventTimes, Placed, response_only
from ssppy.survival.intervals import Accrued
from ssppy.survival.place_sums import PlaceSums
from ssppy.survival.risk_sets import RiskSets, risks

TRANSFORMS = ["km", "rank", "identity", "log"]


def score_tests(estimate: Estimate, dataset: Dataset, rows: Rows, sets: RiskSets, transform: str) -> pd.DataFrame:
    times, basis, flat = sets.times, estimate.basis, estimate.flat
    g, real = np.zeros(len(times.times)), times.counts > 0
    g[real] = _transformed(dataset, times, times.times[real], transform)
    g[real] -= np.average(g, weights=times.counts)
    score = basis.mix.T @ rows.fold(partial(_score, sets.coef, times.with_tied(g), sets.cumulative_hazard(g)))
    without_ones = np.minimum(np.arange(len(sets.coef)), 1.0)  # their sums are rounding error, which `mix` may enlarge
    own, cross, new = (
        mixed(sets.information(rows, g**power)[0] * np.outer(without_ones, without_ones), basis.mix)
        for power in range(3)
    )
    variance = new - cross @ covariance(own, flat) @ cross
    directions = np.linalg.inv(as_dense(basis.to_original[basis.columns]))  # each column of X, in working columns
    terms = {term: np.isin(basis.columns, columns) for term, columns in basis.design.term_columns.items()}
    tests = {}
    for term, chosen in [*terms.items(), ("GLOBAL", np.ones(len(basis), bool))]:
        if chosen.any():
            space = np.linalg.qr(directions[:, chosen])[0]
            space, sizes, _ = np.linalg.svd(space - flat @ (flat.T @ space), full_matrices=False)
            space = space[:, sizes > 1e-4]
            tests[term] = _test(space.T @ score, space.T @ variance @ space, space.T @ new @ space)
    return pd.DataFrame(tests.values(), pd.Index(list(tests), name="term"), ["df", "statistic", "p_value"])


def _test(score: np.ndarray, variance: np.ndarray, unadjusted: np.ndarray) -> tuple[int, float, float]:
    """Without the directions that the fitted coefficients explain, as when a level's events are all at one time."""
    if len(score) and (lengths := np.sqrt(np.maximum(unadjusted.diagonal(), 0))).all():
        sizes, directions = linalg.eigh(variance / np.outer(lengths, lengths))
        if df := int(np.count_nonzero(tested := sizes > 1e-10)):
            statistic = float(np.sum((score / lengths @ directions[:, tested]) ** 2 / sizes[tested]))
            return df, statistic, float(stats.chi2.sf(statistic, df))
    return 0, np.nan, np.nan


def _score(coef: np.ndarray, g: np.ndarray, hazard: Accrued, block: Block, response: Response) -> np.ndarray:
    y = response.y
    residuals = y[0] * g[y[1]] - risks(block, response, coef)[1] * hazard.while_at_risk(y)
    return block.transposed_times(response.weighted(residuals))


def _transformed(dataset: Dataset, times: EventTimes, values: np.ndarray, transform: str) -> np.ndarray:
    if transform == "log" and values.min() == 0:
        raise DataError('transform="log" needs positive times, but there is an event at time 0.')
    if transform in ("log", "identity"):
        return np.log(values) if transform == "log" else values
    # As in R, the other two ignore strata and weights.
    pooled = replace(dataset, variables=replace(dataset.variables, strata=()))
    times = EventTimes.of_rows(replace(times.model, ties="breslow"), pooled)
    work = partial(_leaving if transform == "km" else _ending, times)
    counts = response_only(pooled).fold(work, add, "Counting at risk").total()[1:, 0]
    from_then_on = np.cumsum(counts[::-1])[::-1]
    # One less the Kaplan-Meier curve just before each time; or its mean rank among all rows' times, plus a constant.
    scale = 1 - np.cumprod(np.append(1, 1 - times.counts[1:] / from_then_on)) if transform == "km" else -from_then_on
    return scale[times.slots(times.strata_of(None, len(values)), values) - 1]


def _leaving(times: EventTimes, frame: Frame) -> PlaceSums:
    return PlaceSums.of_weights(Placed(times).observe(frame).y, np.ones(len(frame)), times.n_places)


def _ending(times: EventTimes, frame: Frame) -> PlaceSums:
    """Half of each row at its stop, and half just before, so that a row that ends at an event time counts half."""
    stops = frame.response["stop"]
    both = np.concatenate([stops, np.nextafter(stops - 2 * times.tolerance, -np.inf)])
    slots = times.slots(times.strata_of(None, len(both)), both)
    return PlaceSums.of_weights(np.array([0 * slots, slots]), np.full(len(both), 0.5), times.n_places)
