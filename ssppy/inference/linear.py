"""Least squares on a sample."""

import numpy as np

from ssppy.inference.solver import Solver
from ssppy.records import record
from ssppy.solvers.least_squares import least_squares
from ssppy.solvers.rows import Sample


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
