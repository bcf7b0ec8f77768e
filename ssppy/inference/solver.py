"""Fits of a smooth model: on a pilot, on a sample, and on all rows."""

import numpy as np

from ssppy.errors import FitError
from ssppy.inference.estimate import Estimate, invert
from ssppy.inference.robust import robust_cov
from ssppy.inference.sandwich import Influence
from ssppy.likelihoods.model import Model
from ssppy.matrix.basis import independent_columns
from ssppy.solvers.newton import maximise, null_start, require_converged
from ssppy.solvers.rows import AllRows, Sample

_PILOT_RIDGE = 0.5  # in rows' worth of information


class Solver:
    """Newton's method. A model that is not smooth names another solver."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def pilot(self, sample: Sample) -> np.ndarray:
        """A light ridge on the standardised columns makes this fit always exist."""
        model, start = self.model, null_start(self.model, sample)
        per_row = np.einsum("kkn,n->k", model.curvature(sample.eta(start)), sample.weights) / len(sample)
        ridge = np.outer(_PILOT_RIDGE * per_row, np.ones(len(sample.basis)))
        ridge[:, 0] *= 1e-9 if sample.basis.design.variables.intercept else 1
        return maximise(model, sample, sample, start, ridge=ridge.ravel(), tolerance=1e-2, max_steps=30).coef

    def fit(self, sample: Sample, start: np.ndarray | None = None) -> np.ndarray:
        # A pilot can be wild for rows far from its own, and Newton's method comes down an exponential slowly.
        null = null_start(self.model, sample)
        with np.errstate(all="ignore"):
            if start is None or not self._loss(sample, start) <= self._loss(sample, null):
                start = null
        return require_converged(maximise(self.model, sample, sample, self.model.first_fit(sample, start))).coef

    def _loss(self, sample: Sample, coef: np.ndarray) -> float:
        return self.model.loss(sample.eta(coef), sample.observed)

    def influence(self, sample: Sample, coef: np.ndarray, weights: np.ndarray, leverage_power: int = 1) -> Influence:
        """`weights` are the sampling weights. Squared scores are divided by (1 - h)^`leverage_power`: HC2 or HC3."""
        return Influence.at(self.model, sample, coef, weights, leverage_power)

    def tilted(self, sample: Sample, start: np.ndarray, tilt: np.ndarray) -> np.ndarray:
        """Move toward where the sample's gradient plus `tilt` vanishes."""
        return maximise(self.model, sample, sample, start, tilt=tilt, tolerance=1e-8, max_steps=3).coef

    def finish(self, rows: AllRows, guide: Sample, start: np.ndarray, n: int, robust: bool) -> Estimate:
        """The exact fit of all rows, with statsmodels' covariance or, if `robust`, the HC0 sandwich."""
        model = self.model
        # A step of t standard errors leaves an error near t² / sqrt(N), so large data can stop sooner.
        tolerance = float(np.clip((n / 1e8) ** 2, 1e-10, 1e-3))
        solution = require_converged(maximise(model, rows, guide, start, tolerance=tolerance))
        coef, sums = solution.coef, solution.sums
        cov, flat = invert(model, sums.hessian, guide)
        if robust:
            cov = robust_cov(model, rows, coef, cov)
        elif model.has_dispersion:
            cov = cov * sums.pearson / max(sums.n - len(coef), 1)
        return Estimate(rows.basis, coef, cov, flat)


def without_aliased(sample: Sample) -> Sample:
    kept = independent_columns(sample.gram)
    if not len(kept):
        raise FitError("Every column of the model is zero in the rows used.")
    return sample.keeping(kept)
