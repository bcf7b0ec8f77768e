"""The optimality criterion for quantile regression."""

from functools import partial
from typing import Any

import numpy as np
from scipy import special, stats

from ssppy.compiled import frozen, kernel, plain
from ssppy.inference.quantile import QuantileSolver
from ssppy.likelihoods.quantile import Quantile
from ssppy.solvers.rows import Sample
from ssppy.subsampling.criteria import l_optimal
from ssppy.subsampling.scores import Measure


def quantile_optimal(model: Quantile, pilot: Sample, coef: np.ndarray) -> Measure:
    """optL for quantiles, with the jump in each row's score spread over the pilot's error.

    At a far quantile the two sides' scores differ a hundredfold. A row that the pilot put on the wrong side would
    otherwise get so large a weight that it decides the fit. A quantile that has fewer of the pilot's rows beyond it
    than coefficients cannot be placed, and the farthest one that can stands in for it.
    """
    least = min(len(pilot.basis) / len(pilot), 0.25)
    if np.any((taus := np.clip(model.taus, least, 1 - least)) != model.taus):
        coef = QuantileSolver(Quantile(taus.tolist())).pilot(pilot)
    z, residuals = special.ndtri(taus), pilot.observed.y - pilot.eta(coef)
    outward = np.where(z > 0, 1.0, -1.0)
    # The residuals' change over one normal score toward the median.
    sigmas = np.abs([np.quantile(own, level) for own, level in zip(residuals, special.ndtr(z - outward))])
    errors = sigmas * np.sqrt(taus * (1 - taus) * len(pilot.basis) / len(pilot)) / stats.norm.pdf(z)
    tops = np.maximum(np.minimum(taus, 1 - taus) / np.minimum(model.taus, 1 - model.taus), 1)
    return l_optimal(partial(_blurred_score, outward / (errors + 1e-100), tops), model, pilot, coef)


def _blurred_score(slopes: np.ndarray, tops: np.ndarray, model: Quantile, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
    squares = np.zeros(len(y))
    for own, tau, slope, top in zip(eta, model.taus, slopes, tops):
        _add_blurred_square(plain(own), frozen(y), slope, min(tau, 1 - tau), top, squares)
    return np.sqrt(squares, out=squares)


@kernel
def _add_blurred_square(eta: Any, y: Any, slope: float, inner: float, top: float, out: Any) -> None:
    """The score rises from `inner` to 1 - `inner`, from four of the pilot's errors inside its fit to one outside.

    Beyond that it grows to `top`, about as fast as a normal tail thins.
    """
    for i in range(len(y)):
        ramp = max(((y[i] - eta[i]) * slope + 4.0) / 5.0, 0.0)
        ramp = min(max(ramp, ramp**6), top)
        out[i] += inner * inner + (1 - 2 * inner) * ramp * ramp
