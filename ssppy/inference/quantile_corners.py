"""The rows that a quantile's fit passes through. Their loss has a corner, so their scores are free within ±1/2."""

import numpy as np

from ssppy.likelihoods.model import Model
from ssppy.likelihoods.quantile import Quantile
from ssppy.solvers.damped import inverse_of
from ssppy.solvers.quantile_lp import is_corner
from ssppy.solvers.rows import Sample


class Corners:
    """The rows of `sample` with a residual of 0 at `coef`. None for a smooth model, or where ties make them many."""

    def __init__(self, model: Model, sample: Sample, coef: np.ndarray) -> None:
        self._sample, y = sample, sample.observed.y
        self._is_corner = np.zeros((model.k, len(y)), bool)
        self.to_middle = np.zeros((model.k, len(y)))  # from each score, which rounding puts at either end of its range
        if isinstance(model, Quantile):
            eta = sample.eta(coef)
            self._is_corner = np.array([is_corner(residual, y, len(sample.basis)) for residual in y - eta])
            self.to_middle = self._is_corner * ((y < eta) - 0.5)

    def spread(self) -> np.ndarray:
        """The root mean square of each score's error, which may be any share of its range."""
        return self._is_corner / np.sqrt(3)

    def beyond(self, gradient: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The part of `gradient` that these rows' free scores cannot cancel. It must have those scores at mid-range."""
        left = gradient.reshape(len(self._is_corner), -1).copy()
        for mask, own in zip(self._is_corner, left):
            if (rows := np.flatnonzero(mask)).size:
                block = self._sample.block.take(rows)
                scores = block.times(inverse_of(block.gram(weights[rows]), 1e-10) @ own)
                own -= block.transposed_times(weights[rows] * np.clip(scores, -0.5, 0.5))
        return left.ravel()
