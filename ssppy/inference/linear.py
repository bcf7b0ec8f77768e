"""Least squares on a sample."""

from dataclasses import replace

import numpy as np

from ssppy.inference.sandwich import Influence
from ssppy.inference.solver import Solver
from ssppy.records import record
from ssppy.solvers.least_squares import least_squares
from ssppy.solvers.rows import Sample

_POOLING = 5.0  # a row with leverage 1 / 5 or more takes the pooled variance alone


def residuals_of(sample: Sample, coef: np.ndarray) -> np.ndarray:
    return sample.observed.y - sample.eta(coef)[0]


def residual_variance(sample: Sample, coef: np.ndarray) -> float:
    n = np.count_nonzero(sample.weights)
    mean_square = np.average(residuals_of(sample, coef) ** 2, weights=sample.weights)
    return float(mean_square * n / (n - len(coef))) if n > len(coef) else np.nan


@record("linear solver")
class LinearSolver(Solver):
    def fit(self, sample: Sample, start: np.ndarray | None = None) -> np.ndarray:
        return least_squares(sample)

    def influence(self, sample: Sample, coef: np.ndarray, weights: np.ndarray, leverage_power: int = 1) -> Influence:
        """The sandwich. Without weights, a row's variance moves toward sigma² as its leverage grows.

        A design gives a few rows, such as those of one level, so much leverage that their own residuals would
        make too noisy a standard error.
        """
        influence = super().influence(sample, coef, weights, leverage_power)
        if np.any(weights != 1):
            return influence
        pooled = np.minimum(1, _POOLING * sample.basis.quadratic(influence.bread)(sample.block))
        variances = (1 - pooled) * influence.scores**2 + pooled * sample.weights * residual_variance(sample, coef)
        return replace(influence, scores=np.copysign(np.sqrt(variances), influence.scores))
