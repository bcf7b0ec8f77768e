"""What the data says about the coefficients, and its exact posterior under flat and normal priors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import integrate, special

from ssppy.bayes.priors import Prior, PriorGroup
from ssppy.errors import FitError
from ssppy.inference.estimate import NOT_ESTIMABLE, Estimate
from ssppy.matrix.design import Design

_LEAST_DF = 4  # with fewer, the coefficients have no posterior variance
_GRID, _THINNING, _NEGLIGIBLE = 2049, 16, 30.0
_PRECISION = 1e-9  # of a quantile, in standard deviations


@dataclass(frozen=True)
class GaussianLikelihood:
    """A normal likelihood that gives `estimate`, with `df` degrees of freedom on `sigma`.

    Posteriors are worked out in u, where the coefficients are `coef + root @ u`, and t, the true sigma over
    this one. The likelihood is then t^-(df + p) exp(-(|u|² + df) / 2t²). A `sigma` of None fixes t at 1.
    """

    estimate: Estimate
    sigma: float | None
    df: float
    coef: np.ndarray
    root: np.ndarray
    working_root: np.ndarray

    @classmethod
    def of(cls, estimate: Estimate, sigma: float | None, df: float) -> "GaussianLikelihood":
        if (endless := np.flatnonzero(estimate.status == NOT_ESTIMABLE)).size:
            name = estimate.basis.design.names[endless[0]]
            raise FitError(f"{name} is not estimable, so this fit cannot stand for the likelihood.")
        if sigma is not None and df < _LEAST_DF:
            raise FitError(f"A posterior needs {_LEAST_DF} residual degrees of freedom, and has {df:.3g}.")
        sizes, directions = np.linalg.eigh(estimate.cov)
        root, columns = directions * np.sqrt(np.maximum(sizes, 0)), estimate.basis.columns
        return cls(
            estimate,
            sigma,
            df,
            estimate.original_coef()[columns],
            (estimate.to_original @ root)[columns],
            root,
        )

    @property
    def design(self) -> Design:
        return self.estimate.basis.design

    @property
    def names(self) -> list[str]:
        """Aliased coefficients are left out."""
        return [self.design.names[j] for j in self.estimate.basis.columns]

    def groups(self, prior: Prior) -> list[PriorGroup]:
        """The prior, on the coefficients that are not aliased."""
        columns, groups = self.estimate.basis.columns, []
        for group in prior.groups(self.design):
            known, unknown = group.contrasts[:, columns], np.delete(group.contrasts, columns, axis=1)
            kept = known.any(axis=1)
            if np.abs(unknown[kept]).max(initial=0) > 1e-9:
                raise FitError(f"{group.name} has aliased coefficients, so its effects cannot be pooled.")
            if kept.any():
                scale = None if group.scale is None else group.scale[kept]
                groups.append(PriorGroup(group.name, known[kept], group.centre[kept], scale, group.q))
        return groups

    def moved(self, mean: np.ndarray, cov: np.ndarray) -> Estimate:
        """The estimate whose u has this mean and covariance."""
        root = self.working_root
        return Estimate(self.estimate.basis, self.estimate.coef + root @ mean, root @ cov @ root.T)

    def log_likelihood(self, pt: Any, u: Any, log_t: Any) -> Any:
        return -(self.df + len(self.coef)) * log_t - (pt.dot(u, u) + self.df) * pt.exp(-2 * log_t) / 2


def has_closed_form(groups: list[PriorGroup]) -> bool:
    return all(group.q == 2 and group.scale is not None for group in groups)


class NormalMixture:
    """Given sigma the posterior is normal, so the whole is a sum of normals over a fine grid of sigmas."""

    def __init__(self, likelihood: GaussianLikelihood, groups: list[PriorGroup]) -> None:
        self.likelihood, p = likelihood, len(likelihood.coef)
        self._axes, self._stiffness, self._pull = np.eye(p), np.zeros(p), np.zeros(p)
        if groups:
            contrasts, centre, scale = map(np.concatenate, list(zip(*groups))[1:4])
            left, sizes, right = np.linalg.svd(contrasts @ likelihood.root / scale[:, None])
            self._axes, self._stiffness[: len(sizes)] = right.T, sizes
            self._pull[: len(sizes)] = (centre - contrasts @ likelihood.coef) / scale @ left
        self._log_t, density = self._grid()
        self._cdf = integrate.cumulative_trapezoid(density, initial=0)
        self._weights = density[::_THINNING] / density[::_THINNING].sum()
        self._means, self._variances = self._given(self._log_t[::_THINNING])
        self._loadings = likelihood.root @ self._axes

    def _grid(self) -> tuple[np.ndarray, np.ndarray]:
        if self.likelihood.sigma is None:
            return np.zeros(1), np.ones(1)
        low, high, df = -20.0, 80.0, self.likelihood.df
        while True:
            log_t = np.linspace(low, high, _GRID)
            inflation = 1 + np.exp(2 * log_t)[:, None] * self._stiffness**2
            conflict = np.sum(np.log(inflation) + self._pull**2 / inflation, axis=1)
            log_density = (1 - df) * log_t - (df * np.expm1(-2 * log_t) + conflict) / 2
            inside = np.flatnonzero(log_density >= log_density.max() - _NEGLIGIBLE)
            if inside[-1] - inside[0] > _GRID / 2 or high - low < 1e-9:
                return log_t, np.exp(log_density - log_density.max())
            low, high = log_t[max(inside[0] - 1, 0)], log_t[min(inside[-1] + 1, _GRID - 1)]

    def _given(self, log_t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Means and variances along the axes, on which u is independent: a row for each sigma."""
        variances = 1 / (np.exp(-2 * log_t)[:, None] + self._stiffness**2)
        return variances * self._stiffness * self._pull, variances

    def estimate(self) -> Estimate:
        """The posterior mean and covariance."""
        mean = self._weights @ self._means
        apart = self._means - mean
        cov = np.diag(self._weights @ self._variances) + (apart.T * self._weights) @ apart
        return self.likelihood.moved(self._axes @ mean, self._axes @ cov @ self._axes.T)

    def quantile(self, probability: float) -> np.ndarray:
        """Of each coefficient, by bisection."""
        centres, spreads = self._means @ self._loadings.T, np.sqrt(self._variances @ self._loadings.T**2)
        ends = centres + special.ndtri(probability) * spreads
        low, high, spreads = ends.min(axis=0), ends.max(axis=0), np.maximum(spreads, 1e-300)
        halvings = np.log2(np.max((high - low) / spreads.min(axis=0)) / _PRECISION + 1)
        for _ in range(min(int(halvings) + 1, 60)):
            middle = (low + high) / 2
            below = self._weights @ special.ndtr((middle - centres) / spreads) < probability
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return self.likelihood.coef + (low + high) / 2

    def sigma_mean(self) -> float:
        return float((self.likelihood.sigma or 0.0) * self._weights @ np.exp(self._log_t[::_THINNING]))

    def sigma_quantile(self, probability: Any) -> Any:
        return (self.likelihood.sigma or 0.0) * np.exp(self._log_t_at(probability))

    def _log_t_at(self, probability: Any) -> Any:
        return np.interp(probability * self._cdf[-1], self._cdf, self._log_t)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Independent draws of the coefficients, and of sigma."""
        uniforms = rng.random(count)
        means, variances = self._given(self._log_t_at(uniforms))
        along = means + np.sqrt(variances) * rng.standard_normal(means.shape)
        return self.likelihood.coef + along @ self._loadings.T, self.sigma_quantile(uniforms)
