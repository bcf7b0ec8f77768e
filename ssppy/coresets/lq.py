"""Regression that minimises the sum of |residual|^q, for q strictly between 1 and 2."""

from dataclasses import dataclass, replace

import numpy as np

from ssppy.errors import FitError
from ssppy.inference.estimate import Estimate
from ssppy.inference.linear import residuals_of
from ssppy.inference.robust import robust_cov
from ssppy.inference.sandwich import Influence
from ssppy.inference.solver import Solver
from ssppy.likelihoods.model import Model, Response
from ssppy.solvers.descent import descend
from ssppy.solvers.quantile import spread_of
from ssppy.solvers.rows import AllRows, Rows, Sample


@dataclass(frozen=True)
class Lq(Model):
    """The curvature is infinite at a residual of 0. A fit rounds that corner off, over a width of `rounding`.

    A covariance needs the curvature's mean instead, and takes it from the score's change over `bandwidth`.
    """

    q: float
    rounding: float = 1e-100
    bandwidth: float | None = None
    has_dispersion = True

    def describe(self) -> str:
        return f"lq regression, q = {self.q:g}"

    def loss(self, eta: np.ndarray, observed: Response) -> float:
        return observed.weighted(((observed.y - eta[0]) ** 2 + self.rounding**2) ** (self.q / 2)).sum() / self.q

    def score(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (y - eta) * ((y - eta) ** 2 + self.rounding**2) ** (self.q / 2 - 1)

    def observed_curvature(self, eta: np.ndarray, observed: Response) -> np.ndarray:
        if width := self.bandwidth:
            return (self.score(eta - width, observed.y) - self.score(eta + width, observed.y))[None] / (2 * width)
        squares, corner = (observed.y - eta) ** 2, self.rounding**2
        return (((self.q - 1) * squares + corner) * (squares + corner) ** (self.q / 2 - 2))[None]


class LqSolver(Solver):
    model: Lq

    def _spread(self, sample: Sample, coef: np.ndarray) -> float:
        y = sample.observed.y
        return max(spread_of(residuals_of(sample, coef), y - np.median(y)), 1e-12 * np.abs(y).max())

    def _minimise(self, rows: Rows, guide: Sample, coef: np.ndarray, widest: int) -> np.ndarray:
        for digits in range(widest, 8):
            coef = descend(replace(self.model, rounding=self._spread(guide, coef) / 10**digits), rows, coef)[0]
        return coef

    def _widened(self, sample: Sample, coef: np.ndarray, n: int) -> Lq:
        return replace(self.model, bandwidth=self._spread(sample, coef) * (len(coef) / n) ** (1 / 3))

    def fit(self, sample: Sample, start: np.ndarray | None = None) -> np.ndarray:
        return self._minimise(sample, sample, sample.coef_near(sample.observed.y[None]), 0)

    def influence(self, sample: Sample, coef: np.ndarray, weights: np.ndarray, leverage_power: int = 1) -> Influence:
        return Influence.at(self._widened(sample, coef, len(sample)), sample, coef, weights, leverage_power)

    def tilted(self, sample: Sample, start: np.ndarray, tilt: np.ndarray) -> np.ndarray:
        try:
            return descend(replace(self.model, rounding=self._spread(sample, start) / 100), sample, start, tilt=tilt)[0]
        except FitError:
            return start

    def finish(self, rows: AllRows, guide: Sample, start: np.ndarray, n: int, robust: bool) -> Estimate:
        coef = self._minimise(rows, guide, start, 3)
        return Estimate(rows.basis, coef, robust_cov(self._widened(guide, coef, n), rows, coef))
