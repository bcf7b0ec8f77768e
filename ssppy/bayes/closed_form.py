"""The exact posterior under flat and normal priors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate, special, stats

from ssppy.bayes.likelihood import GaussianLikelihood, SamplingError
from ssppy.bayes.priors import PriorGroup
from ssppy.inference.estimate import Estimate
from ssppy.records import record

_GRID = 2049  # values of log t
_THINNING = 16  # every sixteenth of them is a component of the mixture
_NEGLIGIBLE = 30.0  # the grid ends where the log density is this far below its peak
_PRECISION = 1e-9  # of a quantile, in standard deviations


def has_closed_form(groups: list[PriorGroup]) -> bool:
    return all(group.q == 2 and group.scale is not None for group in groups)


class _Components(NamedTuple):
    """A row for each sigma, and a column for each axis."""

    weights: np.ndarray
    t: np.ndarray
    means: np.ndarray
    variances: np.ndarray


@record("normal mixture")
@dataclass(frozen=True, eq=False)
class NormalMixture:
    """Given sigma the posterior is normal, so the whole is a mixture of normals over a fine grid of sigmas.

    With u = `axes` @ v, the prior is exp(-|`inverse_scales` * v - `standardised_means`|² / 2). So given sigma
    the elements of v are independent. `GaussianLikelihood` defines u and t.
    """

    likelihood: GaussianLikelihood
    axes: np.ndarray
    inverse_scales: np.ndarray  # 1 / the prior's standard deviation along each axis; 0 where it is flat
    standardised_means: np.ndarray  # the prior's mean along each axis, over its standard deviation

    @classmethod
    def of(cls, likelihood: GaussianLikelihood, groups: list[PriorGroup]) -> "NormalMixture":
        p = len(likelihood.coef)
        if not groups:
            return cls(likelihood, np.eye(p), np.zeros(p), np.zeros(p))
        contrasts, centre, scale = map(np.concatenate, list(zip(*groups))[1:4])
        left, singular_values, right = np.linalg.svd(contrasts @ likelihood.root / scale[:, None])
        means, flat = (centre - contrasts @ likelihood.coef) / scale @ left, (0, p - len(singular_values))
        return cls(likelihood, right.T, np.pad(singular_values, flat), np.pad(means, flat))

    @cached_property
    def _grid(self) -> tuple[np.ndarray, np.ndarray]:
        """Values of log t, and its posterior density there. The grid narrows until the posterior fills half of it."""
        if self.likelihood.sigma is None:
            return np.zeros(1), np.ones(1)
        low, high, df = -20.0, 80.0, self.likelihood.df
        while True:
            log_t = np.linspace(low, high, _GRID)
            # Before the data is seen, each standardised mean is normal with this variance.
            variances = 1 + np.exp(2 * log_t)[:, None] * self.inverse_scales**2
            deviance = np.sum(np.log(variances) + self.standardised_means**2 / variances, axis=1)
            log_density = (1 - df) * log_t - (df * np.expm1(-2 * log_t) + deviance) / 2
            inside = np.flatnonzero(log_density >= log_density.max() - _NEGLIGIBLE)
            if inside[-1] - inside[0] > _GRID / 2 or high - low < 1e-9:
                return log_t, np.exp(log_density - log_density.max())
            low, high = log_t[max(inside[0] - 1, 0)], log_t[min(inside[-1] + 1, _GRID - 1)]

    def _given_sigma(self, log_t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means and variances of v, with a row for each of `log_t`."""
        variances = 1 / (np.exp(-2 * log_t)[:, None] + self.inverse_scales**2)
        return variances * self.inverse_scales * self.standardised_means, variances

    @cached_property
    def _components(self) -> _Components:
        log_t, density = (values[::_THINNING] for values in self._grid)
        return _Components(density / density.sum(), np.exp(log_t), *self._given_sigma(log_t))

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and covariance of u, without any sampling error."""
        weights, _, means, variances = self._components
        deviations = means - weights @ means
        cov = np.diag(weights @ variances) + (deviations.T * weights) @ deviations
        return self.axes @ (weights @ means), self.axes @ cov @ self.axes.T

    @cached_property
    def _shrunk_error(self) -> SamplingError | None:
        """An error e in the fit changes the score by e / t, and the posterior mean by cov(u) times that."""
        if (error := self.likelihood.sampling_error) is None:
            return None
        t = np.sqrt(self._components.weights @ self._components.t**2)
        return SamplingError(self._moments[1] @ error.root / t, error.df)

    def estimate(self) -> Estimate:
        """The posterior mean and covariance."""
        (mean, cov), error = self._moments, self._shrunk_error
        return self.likelihood.estimate_at(mean, cov if error is None else cov + error.cov())

    def coef_quantile(self, probability: float) -> np.ndarray:
        """Each coefficient's quantile, by bisection."""
        weights, _, means, variances = self._components
        loadings, z = self.likelihood.root @ self.axes, special.ndtri(probability)
        centres, variances = means @ loadings.T, variances @ loadings.T**2
        if (error := self._shrunk_error) is not None:
            # The error follows Student's t. A normal with the same quantile stands for it.
            widening = stats.t.ppf(probability, error.df) / z if abs(z) > 1e-6 else 1.0
            variances = variances + widening**2 * np.sum((self.likelihood.root @ error.root) ** 2, axis=1)
        ends = centres + z * np.sqrt(variances)
        low, high, spreads = ends.min(axis=0), ends.max(axis=0), np.maximum(np.sqrt(variances), 1e-300)
        halvings = np.log2(np.max((high - low) / spreads.min(axis=0)) / _PRECISION + 1)
        for _ in range(min(int(halvings) + 1, 60)):
            middle = (low + high) / 2
            below = weights @ special.ndtr((middle - centres) / spreads) < probability
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return self.likelihood.coef + (low + high) / 2

    def sigma_mean(self) -> float | None:
        if (sigma := self.likelihood.sigma) is None:
            return None
        error, t = self.likelihood.sampling_error, self._components.weights @ self._components.t
        return float(sigma * t * (1.0 if error is None else error.ratio_mean()))

    def sigma_quantile(self, probability: np.ndarray) -> np.ndarray:
        log_t = self._log_t_quantile(probability)
        if (error := self.likelihood.sampling_error) is not None:
            # log t and log s are independent and nearly normal, so distances from their medians add in squares.
            median_t, median_s = self._log_t_quantile(0.5), np.log(error.ratio_quantile(0.5))
            distance = np.hypot(log_t - median_t, np.log(error.ratio_quantile(probability)) - median_s)
            log_t = median_t + median_s + np.sign(probability - 0.5) * distance
        return (self.likelihood.sigma or 0.0) * np.exp(log_t)

    def _log_t_quantile(self, probability: Any) -> Any:
        log_t, density = self._grid
        cdf = integrate.cumulative_trapezoid(density, initial=0)
        return np.interp(probability * cdf[-1], cdf, log_t)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Independent draws of the coefficients, `count` by p, and of sigma."""
        log_t = self._log_t_quantile(rng.random(count))
        means, variances = self._given_sigma(log_t)
        u, t = (means + np.sqrt(variances) * rng.standard_normal(means.shape)) @ self.axes.T, np.exp(log_t)
        if self._shrunk_error is not None:
            shifts, ratios = self._shrunk_error.draw(count, rng)
            u, t = u + shifts, t * ratios
        return self.likelihood.coef + u @ self.likelihood.root.T, (self.likelihood.sigma or 0.0) * t
