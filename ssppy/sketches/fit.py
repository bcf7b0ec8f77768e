"""The linear model fitted on a sketch."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ssppy.bayes.likelihood import GaussianLikelihood
from ssppy.bayes.posterior import PosteriorOrTrace, posterior_of
from ssppy.records import record
from ssppy.results.fit import Fit

OWN_ERROR = "Intervals include the sketch's own error, so they are wider than those of all rows."


@record("sketch fit")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SketchFit(Fit):
    """Least squares on a sketch. `cov` covers the true coefficients, and `cov_sampling` the fit of all rows.

    It has every member of `Fit`.

    Attributes
    ----------
    obs_sketch : int
        The sketch's number of rows.
    sigma, rsquared, rsquared_adj : float
        Estimates of what the fit of all rows would give.
    """

    sigma: float
    obs_sketch: int
    rsquared: float
    rsquared_adj: float

    @property
    def cov_sampling(self) -> pd.DataFrame:
        """The covariance about the fit of all rows: that of ordinary least squares on the sketch."""
        p = len(self.estimate.coef)
        variance = self.sigma**2 * (self.nobs - p) / self.obs_sketch  # the working columns are orthonormal
        return self._as_matrix(self.estimate.original_cov(variance * np.eye(p)))

    def posterior(
        self, prior: Any = "flat", *, mcmc: bool = False, rng: Any = None, **options: Any
    ) -> PosteriorOrTrace:
        """The posterior of this model, as `Sketch.posterior` describes it."""
        p = len(self.estimate.coef)
        of_all_rows = replace(self.estimate, cov=self.sigma**2 * np.eye(p))
        likelihood = GaussianLikelihood.of(of_all_rows, self.sigma, self.nobs - p)
        likelihood = likelihood.with_sampling_error(self.estimate.cov - of_all_rows.cov, self.obs_sketch - p)
        return posterior_of(likelihood, prior, mcmc, rng, options, [OWN_ERROR])
