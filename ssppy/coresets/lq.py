"""Regression that minimises the sum of |residual|^q, for q strictly between 1 and 2."""

from dataclasses import dataclass, replace

import numpy as np

from ssppy.inference.estimate import Estimate
from ssppy.inference.linear import residuals_of
from ssppy.inference.quantile import QuantileSolver
from ssppy.inference.sandwich import Influence, meat_of_rows, with_sandwich
from ssppy.inference.solver import NonSmoothSolver
from ssppy.likelihoods.model import Model, Response
from ssppy.likelihoods.quantile import Quantile
from ssppy.records import record
from ssppy.solvers.damped import inverse
from ssppy.solvers.maximum import Search
from ssppy.solvers.objective import evaluate
from ssppy.solvers.quantile_lp import spread_of
from ssppy.solvers.rows import Rows, Sample


@record("lq")
@dataclass(frozen=True)
class Lq(Model):
    """The curvature is infinite at a residual of 0. A fit rounds that corner off, over a width of `rounding`.

    A covariance needs the curvature's mean instead, and takes it from the score's change over `bandwidth`.
    """

    q: float
    rounding: float = 1e-100
    bandwidth: float | None = None
    usual: tuple[float, float] = (-np.inf, np.inf)  # a response outside this range is an outlier
    has_dispersion = True

    def describe(self) -> str:
        return f"lq regression, q = {self.q:g}"

    def loss(self, eta: np.ndarray, observed: Response) -> float:
        """An outlier counts by its loss less that at the end of `usual`, which would drown the others' digits."""
        y, eta, half = observed.y, eta[0], self.q / 2
        losses = ((y - eta) ** 2 + self.rounding**2) ** half
        far = np.flatnonzero((y < self.usual[0]) | (y > self.usual[1]))
        end = np.clip(y[far], *self.usual)
        before, move = (y[far] - end) ** 2 + self.rounding**2, eta[far] - end
        growth = np.maximum(move * (move - 2 * (y[far] - end)) / before, -1 + 1e-16)
        losses[far] = before**half * np.expm1(half * np.log1p(growth))
        return observed.weighted(losses).sum() / self.q

    def unit_deviance(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.abs(y - eta) ** self.q

    def score(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (y - eta) * ((y - eta) ** 2 + self.rounding**2) ** (self.q / 2 - 1)

    def observed_curvature(self, eta: np.ndarray, observed: Response) -> np.ndarray:
        squares, corner = (observed.y - eta) ** 2, self.rounding**2
        exact = ((self.q - 1) * squares + corner) * (squares + corner) ** (self.q / 2 - 2)
        if width := self.bandwidth:
            change = self.score(eta - width, observed.y) - self.score(eta + width, observed.y)
            return np.where(squares > (1e4 * width) ** 2, exact, change / (2 * width))[None]
        return exact[None]


@record("lq solver")
class LqSolver(NonSmoothSolver):
    model: Lq

    def _spread(self, sample: Sample, coef: np.ndarray) -> float:

        return spread_of(residuals_of(sample, coef), sample.observed.y)

    def _rounded(self, sample: Sample, coef: np.ndarray, digits: int) -> Lq:
        y, median = sample.observed.y, np.median(sample.observed.y)
        reach = 100 * spread_of(y - median, y)
        rounding = self._spread(sample, coef) / 10**digits
        return replace(self.model, rounding=rounding, usual=(median - reach, median + reach))

    def _minimise(self, rows: Rows, sample: Sample, coef: np.ndarray, widest: int) -> np.ndarray:
        """Round the corner off less and less, from 10^-`widest` of the residuals' spread."""
        for digits in range(widest, 8):
            model = self._rounded(sample, coef, digits)
            coef = Search(model, rows, sample).descend(coef).coef
        return coef

    def _widened(self, sample: Sample, coef: np.ndarray, n: int) -> Lq:
        return replace(self.model, bandwidth=self._spread(sample, coef) * (len(coef) / n) ** (1 / 3))

    def fit(self, sample: Sample, start: np.ndarray | None = None) -> np.ndarray:
        return self._minimise(sample, sample, QuantileSolver(Quantile(0.5)).pilot(sample), 0)

    def influence(self, sample: Sample, coef: np.ndarray, weights: np.ndarray, leverage_power: int = 1) -> Influence:
        return Influence.at(self._widened(sample, coef, len(sample)), sample, coef, weights, leverage_power)

    def tilted(self, sample: Sample, start: np.ndarray, tilt: np.ndarray) -> np.ndarray:
        rounded = replace(self, model=self._rounded(sample, start, 2))
        return rounded._descend(sample, start, 0.0, tilt, tolerance=1e-8, max_steps=30).coef

    def fit_all(self, rows: Rows, sample: Sample, sampling_weights: np.ndarray, n: int) -> Estimate:
        coef = self._minimise(rows, sample, self.fit(sample), 3)
        model = self._widened(sample, coef, n)
        bread = inverse(evaluate(model, rows, coef).hessian)
        cov_type = "cluster" if rows.basis.design.variables.clusters else "HC0"
        meat = meat_of_rows(model, rows, coef, bread, cov_type)
        return with_sandwich(Estimate(rows.basis, coef, bread), bread, meat, cov_type, n)
