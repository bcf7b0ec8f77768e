"""Each row's density at its fitted quantile, from which the bread of quantile regression is summed.

The pooled estimate is one kernel density of all the scaled residuals, over the row's scale. The local estimate is the
row's own kernel weight (Powell 1991), which assumes nothing but is noisy. A row's density moves from the pooled to
the local one as the rows like it grow in number.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from ssppy.inference.residual_scale import ResidualScale
from ssppy.matrix.block import Block
from ssppy.matrix.quadratic import Quadratic
from ssppy.solvers.damped import inverse
from ssppy.solvers.quantile_lp import rounding_error, spread_of
from ssppy.solvers.rows import Sample

_LEAST_VARIATION = 0.3**2  # the relative variance of the true densities about the pooled estimate
_WIDEST = 0.6  # in normal scores
_REACHES = np.linspace(0, 3, 61)
_ERRORS = np.linspace(0.1, 1.1, 11)  # standard errors of a fitted quantile, in normal scores
_MOST_STRETCH = 5.0
_STUDENT = (1.96**2 + 1) / 2  # t's 97.5% point over the normal's, less 1, per relative variance of a standard error


def _normal_density(z: float) -> float:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)


def _mass_within(z: float, reach: Any) -> Any:
    return special.ndtr(z + reach) - special.ndtr(z - reach)


def steadied_scores(tau: float, below: np.ndarray, leverage: np.ndarray) -> np.ndarray:
    """Scores whose square is its mean, given each row's chance of being `below` the quantile.

    In a level of few rows, the fit sets how many lie on each side. There the square moves toward tau (1 - tau).
    A sampled row's `leverage` is that in all rows over its sampling weight, since the meat squares that weight.
    """
    variance, plain = tau * (1 - tau), tau - below
    squares = variance - (1 - 2 * tau) * variance * plain / (leverage + variance)
    return np.copysign(np.sqrt(squares, out=squares), plain, out=squares)


@dataclass(frozen=True)
class Window:
    """A uniform kernel that reaches `reach` normal scores to each side of the quantile."""

    z: float  # the quantile's normal score
    reach: float
    sigma: float = 1.0  # the scaled residuals' change per normal score

    @classmethod
    def for_rows(cls, tau: float, n: float, sigma: float = 1.0) -> "Window":
        """Hall and Sheather's (1988) bandwidth."""
        z = special.ndtri(tau)
        reach = (1.96**2 * 1.5 / (n * _normal_density(z) * (2 * z**2 + 1))) ** (1 / 3)
        return cls(z, min(reach, _WIDEST), sigma)

    def matched(self, scaled: np.ndarray, shares: np.ndarray, least: float, least_rows: int) -> "Window":
        """With the `sigma` at which it holds as large a share of these residuals as of a normal distribution.

        It is first widened to hold `least_rows`, which at a far quantile it may not.
        """
        order = np.argsort(np.abs(scaled))
        held = np.cumsum(shares[order])
        needed = np.interp(held[min(least_rows, len(held) // 4)], _mass_within(self.z, _REACHES), _REACHES)
        window = replace(self, reach=max(self.reach, float(needed)))
        return replace(window, sigma=max(np.interp(window.mass, held, np.abs(scaled[order])) / window.reach, least))

    def stretches(self, scaled: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """For each of `_ERRORS`, a 95% interval's length in these residuals (Woodruff 1952), over that from `sigma`.

        A quantile of few rows strays into the tails, so its error is larger than the density at the centre implies.
        """
        order = np.argsort(scaled)
        ranks = special.ndtr(self.z + 1.96 * np.outer([-1, 1], _ERRORS))
        ends = np.interp(ranks, np.cumsum(shares[order]), scaled[order])
        return np.clip(np.sqrt(np.mean(ends**2, axis=0)) / (1.96 * _ERRORS * self.sigma), 1, _MOST_STRETCH)

    @property
    def mass(self) -> float:
        return _mass_within(self.z, self.reach)

    @property
    def half_width(self) -> float:
        return self.reach * self.sigma

    @property
    def density(self) -> float:
        return _normal_density(self.z) / self.sigma


@dataclass(frozen=True)
class Density:
    scale: ResidualScale
    window: Window
    leverage: Quadratic  # one over the number of independent rows that are like this one
    mean_leverage: float
    full_leverage: Quadratic  # `leverage` among all the rows that the sample stands for
    error: Quadratic | None  # the variance of the fitted quantile's rank; None stands for tau (1 - tau) `leverage`
    noise: float  # one row's relative variance in the local estimate
    variation: float  # the relative variance of the true densities about the pooled estimate
    stretches: np.ndarray
    n: float  # the number of equally weighted rows that would give a quantile as precisely

    @classmethod
    def of(
        cls,
        sample: Sample,
        sampling_weights: np.ndarray,
        tau: float,
        coef: np.ndarray,
        residual: np.ndarray,
        off_fit: np.ndarray,
    ) -> "Density":
        block, weights, y = sample.block, sample.weights, sample.observed.y
        spread, bread = spread_of(residual, y), inverse(sample.gram)
        variance = sample.basis.quadratic(bread @ block.gram(weights**2) @ bread)(block)
        counts = np.minimum(weights * sample.basis.quadratic(bread)(block) / (variance + 1e-300), 20) + 1e-12
        sizes = np.log(np.minimum(np.abs(residual) + 0.05 * spread, 300 * spread))
        scale = ResidualScale.fit(block, coef, sizes, counts * np.maximum(off_fit, 1e-6))
        scales, shares = scale(block), counts / counts.sum()

        n = tau * (1 - tau) / np.sum((shares * np.where(off_fit, tau - (residual < 0), np.sqrt(tau * (1 - tau)))) ** 2)
        # A perfect fit gets errors above its coefficients' rounding, so that rounding is not taken for an effect.
        least = (1e-6 if np.any(np.abs(residual) > rounding_error(y)) else 1e3) * spread / np.median(scales)
        window = Window.for_rows(tau, n).matched(residual / scales, shares * off_fit, least, 2 * len(coef) + 10)

        pooled = weights / scales
        bread = inverse(block.gram(pooled))
        leverage = sample.basis.quadratic(bread @ block.gram(pooled**2) @ bread)
        leverages = leverage(block)
        mean_leverage = np.average(leverages, weights=pooled)
        full_leverage = sample.basis.quadratic(bread @ block.gram(pooled**2 / sampling_weights) @ bread)
        scores = steadied_scores(tau, np.where(off_fit, residual < 0, tau), full_leverage(block) / sampling_weights)
        error = sample.basis.quadratic(bread @ block.gram((pooled * scores) ** 2) @ bread)
        errors = (np.abs(residual) <= window.half_width * scales) * off_fit / window.mass - 1
        noise = max(np.average(errors**2, weights=shares**2), 1.0)

        # How far the local estimates depart from the pooled ones beyond chance, where there are rows enough to tell.
        telling = pooled / (1 + 10 * noise * leverages)
        lengths, departure = sample.basis.quadratic(bread)(block), bread @ block.gram(telling * errors)
        excess = np.sum(departure * departure.T) - np.sum((telling * errors * lengths) ** 2)
        variation = max(excess / np.sum(telling**2 * lengths / (pooled + 1e-300)), _LEAST_VARIATION)
        stretches = window.stretches(residual / scales, shares)
        return cls(scale, window, leverage, mean_leverage, full_leverage, error, noise, variation, stretches, n)

    def for_all_rows(self, sample: Sample, tau: float, sampling_weights: np.ndarray) -> "Density":
        """For the rows that `sample` stands for. The window is wider, since only the local estimates use it."""
        leverage, n = self.full_leverage, min(self.n * sampling_weights.mean(), sampling_weights.sum())
        mean = np.average(leverage(sample.block), weights=sample.weights / self.scale(sample.block))
        window = Window.for_rows(tau, n / np.sqrt(len(sample.basis)), self.window.sigma)
        return replace(
            self, window=window, leverage=leverage, mean_leverage=mean, error=None, noise=1 / window.mass, n=n
        )

    def at(self, block: Block, within: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Each row's density and leverage. `within(h)` is the chance that its residual is between -h and h."""
        scales, leverage = self.scale(block), self.leverage(block)
        density = self.window.density
        local = within(self.window.half_width * scales) * (density / self.window.mass)
        scales *= self._widening(block, leverage)
        odds = leverage * (self.noise / self.variation)  # the pooled estimate's weight, over the local one's
        return (local + odds * density) / ((1 + odds) * scales), leverage

    def _widening(self, block: Block, leverage: np.ndarray) -> np.ndarray:
        """The factor on the error of a row that few others are like: the larger of two.

        Its density is uncertain, for which it is widened as by Student's t. That fades in a handful of rows, whose
        quantile instead strays into the tails.
        """
        unusual = self.noise * np.maximum(leverage - self.mean_leverage, 0)
        factors = 1 + _STUDENT * _LEAST_VARIATION * unusual / ((unusual + self.variation) * (1 + 10 * leverage))
        z = self.window.z
        variances = leverage * (special.ndtr(z) * special.ndtr(-z)) if self.error is None else self.error(block)
        few = np.flatnonzero(variances > (_normal_density(z) * _ERRORS[0] / 2) ** 2)
        errors = np.sqrt(variances[few]) / _normal_density(z)
        stretches = np.interp(errors, np.r_[_ERRORS[0] / 2, _ERRORS], np.r_[1, self.stretches])
        factors[few] = np.maximum(factors[few], stretches)
        return factors
