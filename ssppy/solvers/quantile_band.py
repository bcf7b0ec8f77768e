"""Exact quantile regression of rows that do not fit in memory (Portnoy and Koenker 1997).

Only the rows in a band about a good start are kept. Each other row is taken to stay on its side of the fit, which
makes their loss one linear term. That is a lower bound on the loss, so if no row changes side the solution is exact.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ssppy.likelihoods.model import Response
from ssppy.matrix.block import Block
from ssppy.matrix.quadratic import Quadratic
from ssppy.solvers.damped import inverse
from ssppy.solvers.quantile_lp import EXACT, minimise, residuals, rounding_error, solved, spread_of
from ssppy.solvers.rows import Rows, Sample

_ROUGH = 1e-5  # the tolerance of a start
_MOST_FIRST_STEPS = 2
_WIDTH = 9  # the band's share of the rows, over the start's error
_JITTER = 1e-8  # as a share of the residuals' spread


def _jittered(response: Response, jitter: float) -> Response:
    """Noise, the same in each pass, that puts rows which are tied on the fit in an order."""
    if not jitter:
        return response
    return response._replace(y=response.y + jitter * (np.random.default_rng(0).random(len(response.y)) - 0.5))


@dataclass(frozen=True)
class _Band:
    """The rows whose residual at `start`, over the root of their leverage, is under a width."""

    tau: float
    start: np.ndarray
    leverage: Quadratic
    jitter: float
    spread: float
    widths: tuple[float, float] = (0.0, 0.0)  # for rows off the fit, and for rows tied on it

    def _distances(self, block: Block, response: Response) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        residual = residuals(block, _jittered(response, self.jitter), self.start)
        size = np.abs(residual)
        return residual, size / np.sqrt(self.leverage(block) + 1e-300), size < 10 * self.jitter

    def holding(self, share: float, sample: Sample) -> "_Band":
        """With widths that keep `share` of the `sample` off the fit, and as many on it."""
        _, distances, tied = self._distances(sample.block, sample.observed)
        count = int(share * len(sample)) + len(self.start)
        off, on = (
            np.partition(own, count)[count] if count < len(own) else np.inf
            for own in (distances[~tied], distances[tied])
        )
        return replace(self, widths=(off, on))

    def sides(self, block: Block, response: Response) -> tuple[np.ndarray, np.ndarray]:
        """Whether each row is outside the band, and its score at `start`."""
        residual, distances, tied = self._distances(block, response)
        width = np.where(tied, *self.widths[::-1]) if self.jitter else self.widths[0]
        return distances >= width * (1 - 1e-6), self.tau - (residual < 0)

    def gradient(self, block: Block, response: Response) -> np.ndarray:
        below = residuals(block, _jittered(response, self.jitter), self.start) < 0
        return block.transposed_times(response.weighted(self.tau - below))

    def moved(self, sample: Sample, pieces: list, gradient: np.ndarray) -> "_Band":
        """With a better start, from the rows inside and the sample's others, tilted to have the `gradient` outside."""
        outside, scores = self.sides(sample.block, sample.observed)
        tilt = gradient - sample.block.transposed_times(sample.weights * scores * outside)
        others = np.flatnonzero(outside)
        parts = [(block, own._replace(weights=own.weighted(np.ones(len(block))))) for block, _, own in pieces]
        parts.append((sample.block.take(others), _jittered(sample.observed, self.jitter).at(others)))
        joined, tolerance = Sample.concatenate(sample.basis, parts), EXACT if self.jitter else _ROUGH
        coef = minimise(joined, self.tau, self.start, tilt, tolerance, self.spread)
        return self if coef is None else replace(self, start=coef)

    def split(self, block: Block, response: Response) -> tuple[list, np.ndarray]:
        """The rows inside, plain and jittered, and the gradient of those outside."""
        outside, scores = self.sides(block, response)
        inside = np.flatnonzero(~outside)
        kept = block.take(inside), response.at(inside), _jittered(response, self.jitter).at(inside)
        return [kept], block.transposed_times(response.weighted(scores * outside))

    def excess(self, coef: np.ndarray, block: Block, response: Response) -> float:
        """The loss at `coef` above its lower bound, which comes from the rows outside that have changed side."""
        residual = residuals(block, response, coef)
        before = residuals(block, _jittered(response, self.jitter), self.start)
        crossed = np.flatnonzero(((residual < 0) != (before < 0)) & (np.abs(residual) > 2e-14 * np.abs(response.y)))
        if self.jitter:
            outside = self.sides(block, response)[0][crossed]
        else:
            outside = self.sides(block.take(crossed), response.at(crossed))[0]
        return response.at(crossed).weighted(np.abs(residual[crossed]) * outside).sum()


def minimise_all(rows: Rows, sample: Sample, tau: float, start: np.ndarray, n: int) -> np.ndarray:
    """The fit of all `n` rows. `sample` is a weighted subsample of them."""
    y, p, m = sample.observed.y, len(start), len(sample)
    start = solved(minimise(sample, tau, start, tolerance=_ROUGH))
    residual, rounding = residuals(sample.block, sample.observed, start), rounding_error(y)
    spread, jitter = max(spread_of(residual, y), np.median(np.abs(residual))), 0.0
    if np.count_nonzero(np.abs(residual) < 30 * _ROUGH * spread + rounding) > 0.002 * m + 2 * p:
        start = solved(minimise(sample, tau, start))
        spread = spread_of(residuals(sample.block, sample.observed, start), y)
        jitter = max(_JITTER * spread, 1e3 * np.median(rounding))
        jittered = replace(sample, observed=_jittered(sample.observed, jitter))
        start = solved(minimise(jittered, tau, start, spread=spread))
    band = _Band(tau, start, sample.basis.quadratic(inverse(sample.gram)), jitter, spread)

    error = np.sqrt(p * tau * (1 - tau) / m)  # of the start, as a share of the rows
    for _ in range(_MOST_FIRST_STEPS):
        if _WIDTH * error * n < m:
            break
        band = band.moved(sample, [], rows.fold(band.gradient))
        error = min(error, np.sqrt(error * p / m))

    share = _WIDTH * error
    while True:
        band = band.holding(share, sample)
        pieces, gradient = rows.fold(band.split)
        inside = Sample.concatenate(sample.basis, [piece[:2] for piece in pieces])
        coef = minimise(inside, tau, band.start, gradient, spread=spread) if len(inside) else None
        if np.isinf(band.widths).all():
            return solved(coef)
        if coef is not None and rows.fold(partial(band.excess, coef)) <= 1e-13 * spread * sample.weights.sum():
            return coef
        band, share = band.moved(sample, pieces, gradient), 1.5 * share
