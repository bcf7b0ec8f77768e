"""Quantile regression, at one quantile or at several."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import linalg, special

from ssppy.inference.estimate import Estimate
from ssppy.inference.sandwich import Influence
from ssppy.inference.solver import NonSmoothSolver
from ssppy.likelihoods.model import Response
from ssppy.likelihoods.quantile import Quantile
from ssppy.matrix.block import Block, Quadratic
from ssppy.records import record
from ssppy.solvers.damped import solve
from ssppy.solvers.quantile_lp import exact, interior_point, settle, solved
from ssppy.solvers.rows import Rows, Sample, outer, predictors, stacked_gram

_BANDWIDTH = 2.0  # in standard errors of the row's fitted quantile


@record("quantile solver")
class QuantileSolver(NonSmoothSolver):
    model: Quantile

    def _each(self, stacked: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
        return zip(self.model.taus, stacked.reshape(self.model.k, -1))

    def _least_squares(self, sample: Sample) -> np.ndarray:
        return np.tile(sample.coef_near(sample.observed.y[None]), self.model.k)

    def pilot(self, sample: Sample) -> np.ndarray:
        starts = self._each(self._least_squares(sample))
        return np.concatenate([solved(interior_point(sample, *each, tolerance=1e-3)) for each in starts])

    def fit(self, sample: Sample, start: np.ndarray | None = None) -> np.ndarray:
        starts = self._each(self._least_squares(sample) if start is None else start)
        return np.concatenate([solved(exact(sample, *each)) for each in starts])

    def tilted(self, sample: Sample, start: np.ndarray, tilt: np.ndarray) -> np.ndarray:
        def moved(tau: float, coef: np.ndarray, tilt: np.ndarray) -> np.ndarray:
            # A level with few rows cannot offset a large tilt, and then the problem has no minimum.
            tries = (interior_point(sample, tau, coef, share * tilt, 1e-6) for share in (1, 0.5, 0.1))
            return next((each for each in tries if each is not None), coef)

        tilts = tilt.reshape(self.model.k, -1)
        return np.concatenate([moved(*each, own) for each, own in zip(self._each(start), tilts)])

    def influence(self, sample: Sample, coef: np.ndarray, weights: np.ndarray, leverage_power: int = 1) -> Influence:
        """The density at the quantile is a kernel estimate whose width, row by row, follows the fit's own error."""
        block, eta = sample.block, sample.eta(coef)
        residuals, scores = sample.observed.y - eta, self.model.score(eta, sample.observed.y)
        breads = []
        for tau, residual, score in zip(self.model.taus, residuals, scores):
            spread = spread_of(residual, sample.observed.y)
            # The fit passes through a row per coefficient, so those zeros are no sign of density.
            on_fit = np.abs(residual) <= 1e-9 * spread
            score[on_fit] = np.sqrt(tau * (1 - tau))
            counted = sample.weights * np.where(on_fit, max(1 - len(sample.basis) / max(on_fit.sum(), 1), 0.01), 1)
            meat = block.gram((sample.weights * score) ** 2)
            bread = solve(sample.gram, np.eye(len(meat))) * 2.5 * spread
            for _ in range(3):
                width = _width(sample.basis.quadratic(bread @ meat @ bread)(block), spread)
                density = counted * _kernel(residual, width)
                density /= _blurring(tau, width * density.sum() / sample.weights.sum())
                bread = solve(block.gram(density), np.eye(len(meat)))
            breads.append(bread)
        return Influence(sample, linalg.block_diag(*breads), np.empty((0, 0)), scores * sample.weights / weights)

    def fit_all(self, rows: Rows, guide: Sample, n: int) -> Estimate:
        start = self.pilot(guide)
        share = 4 * max(np.sqrt(len(guide.basis) / n), len(guide.basis) / len(guide))
        coef = np.concatenate([solved(settle(rows, guide, *each, share, exact)) for each in self._each(start)])

        # Widths that shrink as the cube root of the number of rows, from the sample's.
        rough = self.influence(guide, coef, guide.weights).cov(guide.weights**2) * (len(guide) / n) ** (2 / 3)
        spans = [slice(at, at + len(guide.basis)) for at in range(0, len(coef), len(guide.basis))]
        variances = [guide.basis.quadratic(rough[span, span]) for span in spans]
        spreads = [spread_of(residual, guide.observed.y) for residual in guide.observed.y - guide.eta(coef)]
        hessians, meat = rows.fold(partial(_sandwich_parts, self.model, coef, variances, spreads))
        bread = linalg.block_diag(*(solve(hessian, np.eye(len(hessian))) for hessian in hessians))
        return Estimate(rows.basis, coef, bread @ meat @ bread)


def spread_of(residual: np.ndarray, y: np.ndarray) -> float:
    size = np.abs(residual)
    return max(1.48 * np.median(size), 0.01 * size.mean(), 1e-7 * np.abs(y).max(), 1e-100)


def _width(variance: np.ndarray, spread: float) -> np.ndarray:
    return np.maximum(_BANDWIDTH * np.sqrt(variance), 1e-4 * spread)


def _kernel(residual: np.ndarray, width: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * np.minimum((residual / width) ** 2, 60)) / (width * np.sqrt(2 * np.pi))


def _blurring(tau: float, mass_per_width: np.ndarray) -> np.ndarray:
    """The factor by which the kernel would overstate a normal density: under 1 at the peak, over 1 in the tails."""
    z = special.ndtri(tau)
    variance = 1 + np.minimum(2 * np.pi * mass_per_width**2 * np.exp(z**2), 1)
    return np.exp(z**2 * (1 - 1 / variance) / 2) / np.sqrt(variance)


def _sandwich_parts(
    model: Quantile,
    coef: np.ndarray,
    variances: list[Quadratic],
    spreads: list[float],
    block: Block,
    seen: Response,
) -> tuple[np.ndarray, np.ndarray]:
    eta = predictors(block, coef, seen.offset)
    densities = map(_kernel, seen.y - eta, map(_width, (variance(block) for variance in variances), spreads))
    scores = seen.weighted(model.score(eta, seen.y))
    return np.array([block.gram(seen.weighted(each)) for each in densities]), stacked_gram(block, outer(scores, scores))
