"""The last Newton step gets no pass. The start sample estimates the change in the sums of all rows, and its error."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ssppy.exact.passes import RowSums
from ssppy.likelihoods.model import Model
from ssppy.likelihoods.pairwise import each_times, outer
from ssppy.matrix.block import Block
from ssppy.solvers.rows import Sample, compact_stacked_gram, stacked_gradient


class LastStep(NamedTuple):
    sums: RowSums  # at the step's end
    gradient: np.ndarray  # the part of the gradient's change that is not linear
    se_error: float  # the largest standard deviation of a standard error's relative error
    coef_error: float  # and of a coefficient's error, in standard errors


def last_step(
    model: Model, sample: Sample, weights: np.ndarray, sums: RowSums, start: np.ndarray, end: np.ndarray
) -> LastStep:
    """`sums` are those of all rows at `start`, and `weights` the sampling weights.

    The errors are those of the matrices' diagonals, each of which is a weighted sum over the sampled rows.
    """
    response, block = sample.observed, replace(sample.block, mix=None)
    etas, unsampled = [sample.eta(start), sample.eta(end)], 1 - 1 / weights
    scores, curvatures = zip(*(model.derivatives(eta, response, 2)[1:] for eta in etas))

    def moved(total: Any, values: Any) -> tuple[Any, float]:
        change = response.weighted(values[1] - values[0])
        diagonal = np.array([change[a, a] for a in range(model.k)])
        return total + compact_stacked_gram(block, change), _largest_error(block, diagonal, unsampled, 2, total)

    hessian, error = moved(sums.hessian, curvatures)
    information, pearson, meat = hessian, sums.pearson, sums.meat
    expected = list(map(model.curvature, etas)) if model.has_dispersion or not model.canonical else []
    if not model.canonical:
        information, own_error = moved(sums.information, expected)
        error = max(error, own_error)
    if model.has_dispersion:
        change = response.weighted(scores[1] ** 2 / expected[1][0] - scores[0] ** 2 / expected[0][0])[0]
        pearson += np.nansum(change)
        error += np.sqrt(np.nansum(unsampled * change**2)) / (pearson + 1e-300)
    variances = information * (pearson / sums.n if model.has_dispersion else 1)
    if np.ndim(meat):
        meat, own_error = moved(meat, [outer(each * (sample.weights / weights), each) for each in scores])
        error, variances = np.hypot(2 * error, own_error), meat
    nonlinear = response.weighted(scores[1] - scores[0] + each_times(curvatures[0], etas[1] - etas[0]))
    sums = sums._replace(pearson=pearson, information=information, meat=meat, hessian=hessian)
    coef_error = _largest_error(block, nonlinear, unsampled, 1, variances)
    return LastStep(sums, stacked_gradient(sample.block, nonlinear), error / 2, coef_error)


def _largest_error(block: Block, values: np.ndarray, unsampled: np.ndarray, power: int, matrix: Any) -> float:
    """The largest sampling standard deviation of Σ `values` z^`power`, over diag(`matrix`)^(`power` / 2)."""
    variances = np.concatenate([block.sums_of_powers(unsampled * row**2, 2 * power) for row in values])
    diagonal = np.abs(matrix.diagonal())
    is_informed = diagonal > 0
    return float(np.sqrt(np.max(variances[is_informed] / diagonal[is_informed] ** power, initial=0)))
