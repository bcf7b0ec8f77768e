"""From a criterion's measure of each row to its score: weighted, capped, and mixed with uniform sampling."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ssppy.compiled import kernel, plain
from ssppy.formula.frame import Frame
from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.basis import Basis
from ssppy.matrix.block import Block
from ssppy.sampling.draw import solve_scale

Measure = Callable[[Block, Response], np.ndarray]
_LEAST = 1e-12  # every row must have some chance
_MOST = 1e100


@dataclass(frozen=True)
class RowScores:
    """min(prior weight * measure, cap) * slope + floor."""

    model: Model
    basis: Basis | None  # None if the measure is the same for every row
    measure: Measure | None
    keeps_events: bool = False
    cap: float = _MOST
    slope: float = 1.0
    floor: float = 1e-200
    mean_weight: float = 1.0  # the prior weight at which rows are scored as if of other classes

    def __call__(self, frame: Frame, classes: np.ndarray | None = None) -> np.ndarray:
        observed = self.model.observe(frame)
        if classes is not None:
            weights = None if observed.weights is None else np.full(len(frame), self.mean_weight)
            observed = observed._replace(y=classes.astype(observed.y.dtype), weights=weights)
        if self.basis is None or self.measure is None:
            scores = np.ones(len(frame))
        else:
            scores = np.empty(len(frame))
            with np.errstate(all="ignore"):
                for block in self.basis.blocks(frame):
                    part = observed.at(block.rows)
                    values = plain(part.weighted(self.measure(block, part)))
                    _capped_line(values, float(self.cap), float(self.slope), float(self.floor), scores[block.rows])
        if self.keeps_events:
            scores[np.flatnonzero(observed.y > 0)] = np.inf
        return scores

    def tuned(self, pilot: Frame, weights: np.ndarray, size: float, alpha: float, b: float | None) -> "RowScores":
        """Mix in a share `alpha` of uniform sampling, after R's cap at the 1 - size / (b N) quantile."""
        raw, prior = self(pilot), self.model.observe(pilot).weights
        mean_weight = 1.0 if prior is None else float(np.average(prior, weights=weights))
        raw, weights = raw[np.isfinite(raw)], weights[np.isfinite(raw)]
        order = np.argsort(raw)
        above = np.cumsum(weights[order][::-1])[::-1] - weights[order]
        cap = _MOST if b is None else float(raw[order][np.argmax(above <= size / b)])
        # Rows that will be drawn for certain count toward the mean only up to the score that makes them certain.
        mean = np.average(np.minimum(raw, min(cap, 1 / solve_scale(raw, size, weights) or cap)), weights=weights)
        return replace(self, cap=cap, slope=(1 - alpha) / mean, floor=max(alpha, _LEAST), mean_weight=mean_weight)


@kernel
def _capped_line(values: Any, cap: float, slope: float, floor: float, out: Any) -> None:
    """NaN, from a row that the pilot gives no valid mean, is capped too."""
    for i in range(len(values)):
        out[i] = (values[i] if values[i] < cap else cap) * slope + floor
