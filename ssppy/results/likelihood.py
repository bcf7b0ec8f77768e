"""The members of a fit that come from the likelihood of all rows."""

import math
from dataclasses import dataclass
from typing import Any

from ssppy.errors import NotAvailableError
from ssppy.likelihoods.glm import NegativeBinomial
from ssppy.likelihoods.model import Model
from ssppy.records import record


@record("likelihood statistics")
@dataclass(frozen=True)
class LikelihoodStatistics:
    llf: float
    deviance: float
    null_deviance: float
    n: int  # the rows that have some weight
    rank: int  # the coefficients that are not aliased
    n_parameters: int  # those, and any dispersion or theta that the likelihood counts
    fingerprint: Any  # equal for fits of the same rows
    constant: float = 0.0  # in a linear model's `llf`; more rows add theirs to it

    @property
    def df_resid(self) -> int:
        return self.n - self.rank


class LikelihoodMembers:
    """An exact fit has these. On any other they raise an error that says how to get them."""

    model: Model

    def _statistics(self) -> LikelihoodStatistics:
        remedy = "Call refine() to get it." if hasattr(self, "refine") else "ssppy.glm() gives it."
        raise NotAvailableError(f"Only the fit of all rows has llf, deviance, null_deviance, aic and bic. {remedy}")

    @property
    def llf(self) -> float:
        """R's logLik. It is NaN for a quasi family."""
        return self._statistics().llf

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood's distance from the saturated model's; for a linear model, the residual squares."""
        return self._statistics().deviance

    @property
    def null_deviance(self) -> float:
        """The deviance with the intercept, if there is one, and the offsets alone."""
        return self._statistics().null_deviance

    @property
    def aic(self) -> float:
        """R's AIC, which counts an estimated dispersion or theta as a parameter."""
        return 2 * self._statistics().n_parameters - 2 * self.llf

    @property
    def bic(self) -> float:
        """R's BIC."""
        return math.log(self._statistics().n) * self._statistics().n_parameters - 2 * self.llf

    @property
    def theta(self) -> float:
        """The negative binomial's theta: the variance is mu + mu² / theta."""
        return self._negative_binomial().theta

    @property
    def theta_se(self) -> float | None:
        """The standard error of an estimated `theta`. It is infinite if the counts show no overdispersion."""
        return self._negative_binomial().theta_se

    def _negative_binomial(self) -> NegativeBinomial:
        if not isinstance(self.model, NegativeBinomial):
            raise NotAvailableError('Only a fit with family="negative.binomial" has theta.')
        return self.model

    def _theta_notes(self) -> list[str]:
        if not isinstance(self.model, NegativeBinomial) or self.theta_se is None:
            return []
        if math.isinf(self.theta_se):
            return ["The counts are not overdispersed, so theta tends to infinity and this is the Poisson fit."]
        return [f"Theta is estimated as {self.theta:.5g}, with a standard error of {self.theta_se:.3g}."]
