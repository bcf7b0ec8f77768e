"""The maximum-likelihood estimate of the negative binomial's theta, as in MASS::glm.nb.

Newton's method runs on the profile likelihood of u = log(1 + m / theta), with m the mean response. In u it is
nearly quadratic both near the Poisson model, where u is 0, and far from it.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from ssppy.errors import FitError
from ssppy.inference.histogram import Histogram, tabulated
from ssppy.likelihoods.glm import NegativeBinomial
from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.block import Block
from ssppy.solvers.damped import solve
from ssppy.solvers.maximum import Search, null_start
from ssppy.solvers.newton import Derivatives, minimise
from ssppy.solvers.objective import evaluate
from ssppy.solvers.rows import Rows, Sample, stacked_gradient
from ssppy.solvers.sweep import BlockTerms

_LEAST_U = 1e-5  # a maximum here is taken to be the Poisson model
_POISSON_U = 1e-8
_STIRLING_FROM = 1000.0


class ThetaFit(NamedTuple):
    model: NegativeBinomial
    coef: np.ndarray


def histogram_of_counts(y: np.ndarray, weights: np.ndarray | None) -> Histogram:
    """Every count under 1,000 has a bin of its own."""
    return Histogram.of(*tabulated(y, weights), bins_per_unit=1024)


def log_rising_factorial(theta: float, y: np.ndarray) -> np.ndarray:
    """log Γ(theta + y) - log Γ(theta), and its first two derivatives by log(theta): 3 by rows."""
    if theta < _STIRLING_FROM:
        value = special.gammaln(theta + y) - special.gammaln(theta)
        first = special.digamma(theta + y) - special.digamma(theta)
        second = special.zeta(2, theta + y) - special.zeta(2, theta)
    else:  # those differences would lose their digits
        log = np.log1p(y / theta)
        one, two, three = (-np.expm1(-power * log) / theta**power for power in (1, 2, 3))
        value = (theta + y - 0.5) * log + y * (np.log(theta) - 1) - one / 12
        first, second = log + one / 2 + two / 12, -(one + two / 2 + three / 6)
    return np.array([value, theta * first, theta * first + theta**2 * second])


def mean_terms(model: NegativeBinomial, eta: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's mu / (mu + theta), and the first two derivatives of the model's loss by log(theta)."""
    theta, ratio = model.theta, model.mean(eta)[0] / model.theta
    share, log = ratio / (1 + ratio), np.log1p(ratio)
    pulled = (theta + y) * share
    return share, theta * log - pulled + y, theta * (log - 2 * share) + pulled * (1 - share)


def _sums(model: NegativeBinomial, block: Block, response: Response, terms: BlockTerms) -> tuple:
    share, first, second = mean_terms(model, terms.eta, response.y)
    cross = stacked_gradient(block, response.weighted(terms.scores * share))
    return response.weighted(first).sum(), response.weighted(second).sum(), cross


class _Profile:
    """Minus the log-likelihood as an objective in u. Each call refits the coefficients, from their last values."""

    def __init__(self, start: ThetaFit, rows: Rows, sample: Sample, counts: Histogram, tolerance: float) -> None:
        self._rows, self._sample, self._counts, self._tolerance = rows, sample, counts.points(), tolerance
        self._last, self._slope = start, np.zeros_like(start.coef)  # of the coefficients, by log(theta)
        self.mean = float(np.average(sample.observed.y, weights=sample.weights))

    def near(self, u: float) -> ThetaFit:
        model = replace(self._last.model, theta=float(self.mean / np.expm1(u)))
        return ThetaFit(model, self._last.coef + self._slope * np.log(model.theta / self._last.model.theta))

    def __call__(self, u: np.ndarray) -> Derivatives:
        model, start = self.near(u[0])
        objective = partial(evaluate, model, self._rows, extra=partial(_sums, model))
        found = Search(model, self._rows, self._sample, objective).descend(start, tolerance=self._tolerance)
        at, (first, second, cross) = found.at, found.at.extra
        self._last, self._slope = ThetaFit(model, found.coef), solve(at.hessian, cross)
        # The sums were taken before the coefficients' last step, and are corrected for it.
        rising = log_rising_factorial(model.theta, self._counts[0]) @ self._counts[1]
        loss = at.loss - at.gradient @ found.step / 2 - rising[0]
        first, second = first - cross @ found.step - rising[1], second - rising[2]
        ds = 1 / np.expm1(-u[0])  # the derivative of log(theta) by u
        hessian = (second - cross @ self._slope) * ds**2 + first * ds**2 * np.exp(-u[0])
        return Derivatives(loss, np.array([-first * ds]), np.array([[hessian]]), at.unit, second - first)

    def step(self, coef: np.ndarray, at: Derivatives) -> np.ndarray:
        return _shortened(coef, solve(at.hessian, at.gradient))

    def allow(self, coef: np.ndarray) -> bool:
        return True

    def add_violated(self, coef: np.ndarray) -> bool:
        return False


def _shortened(u: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Keep u above 0, and the step to where the quadratic means something."""
    return np.clip(step, np.maximum(-2, np.where(u > 0.05, -0.9 * u, _LEAST_U - u)), 2)


def fit_theta(start: ThetaFit, rows: Rows, sample: Sample, counts: Histogram, tolerance: float = 1e-9) -> ThetaFit:
    """`counts` is of the responses of `rows`. As in R, the standard error takes the means as known."""
    profile = _Profile(start, rows, sample, counts, tolerance)
    u = np.array([max(np.log1p(profile.mean / start.model.theta), _LEAST_U)])
    found = minimise(profile, u, profile(u), shorten=_shortened, constraints=profile, tolerance=tolerance)
    if not found.converged and abs(found.at.gradient @ profile.step(found.coef, found.at)) > 1e-4 * found.at.unit:
        raise FitError("The estimate of theta did not converge. Give it a value, as in negative.binomial(2).")
    model, coef = profile.near(found.coef[0])
    if found.coef[0] < 1.01 * _LEAST_U:
        return ThetaFit(replace(model, theta=profile.mean / _POISSON_U, theta_se=np.inf), coef)
    return ThetaFit(replace(model, theta_se=float(model.theta / np.sqrt(abs(found.at.extra)))), coef)


def fit_theta_on(model: NegativeBinomial, sample: Sample, tolerance: float = 1e-9) -> ThetaFit:
    """The weighted estimate on rows in memory."""
    counts = histogram_of_counts(sample.observed.y, sample.weights)
    return fit_theta(ThetaFit(model, null_start(model, sample)), sample, sample, counts, tolerance)


def with_rough_theta(model: Model, sample: Sample, coef: np.ndarray) -> Model:
    """A moment estimate, good enough to draw rows by. A model that estimates no theta is returned as it is."""
    if not (isinstance(model, NegativeBinomial) and model.estimates_theta):
        return model
    mu = model.mean(sample.eta(coef))[0]
    weights = sample.weights / (1 + mu) ** 2
    excess = weights @ ((sample.observed.y - mu) ** 2 - mu) / (weights @ mu**2)
    return replace(model, theta=float(1 / np.clip(np.nan_to_num(excess), 1e-3, 1e3)))


def theta_scores(fit: ThetaFit, sample: Sample) -> np.ndarray:
    """Each row's weighted derivative of the log-likelihood by theta."""
    model, y = fit.model, sample.observed.y
    by_log = log_rising_factorial(model.theta, y)[1] - mean_terms(model, sample.eta(fit.coef), y)[1]
    return sample.weights * by_log / model.theta
