"""The posterior as a result, and the choice between the closed form and PyMC."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from ssppy.bayes.closed_form import NormalMixture, has_closed_form
from ssppy.bayes.draws import Draws
from ssppy.bayes.likelihood import GaussianLikelihood
from ssppy.bayes.mcmc import QNormalRows, sample_posterior
from ssppy.bayes.priors import Prior, check_prior
from ssppy.errors import SsppyError
from ssppy.inference.estimate import Estimate
from ssppy.options import check_count, check_flag, check_range, public
from ssppy.records import record
from ssppy.results.plots.coefficients import coefficient_figure
from ssppy.results.result import Result
from ssppy.results.summary import Summary
from ssppy.sampling.uniforms import generator

if TYPE_CHECKING:
    from arviz import InferenceData
    from matplotlib.figure import Figure

QUANTILES = {"2.5%": 0.025, "25%": 0.25, "50%": 0.5, "75%": 0.75, "97.5%": 0.975}
PosteriorOrTrace: TypeAlias = "Posterior | InferenceData"


@record("marginals")
@dataclass(frozen=True, eq=False)
class Marginals:
    """A posterior's moments and quantiles, from the closed form or from draws."""

    likelihood: GaussianLikelihood
    estimate: Estimate  # the posterior mean and covariance
    sigma: float | None  # the posterior mean
    distribution: NormalMixture | Draws

    @classmethod
    def of(cls, posterior: PosteriorOrTrace, likelihood: GaussianLikelihood) -> "Marginals":
        if isinstance(posterior, Posterior):
            return posterior._marginals
        draws = Draws.of(posterior)
        u = likelihood.to_u(draws.of_variable("coef"))
        sigma = None if likelihood.sigma is None else float(draws.of_variable("sigma").mean())
        return cls(likelihood, likelihood.estimate_at(u.mean(axis=0), np.atleast_2d(np.cov(u.T))), sigma, draws)

    @property
    def trace(self) -> "InferenceData | None":
        """ArviZ's object, or None for a closed form."""
        return self.distribution.trace if isinstance(self.distribution, Draws) else None

    def quantile(self, probability: float) -> pd.Series:
        quantiles = pd.Series(self.distribution.coef_quantile(probability), self.likelihood.names)
        return quantiles.reindex(self.likelihood.design.names)

    def limits(self, alpha: float) -> list[pd.Series]:
        tail = check_range("alpha", alpha, 0, 1, "()") / 2
        return [self.quantile(tail), self.quantile(1 - tail)]

    def summary_stats(self) -> pd.DataFrame:
        table = pd.DataFrame({name: self.quantile(probability) for name, probability in QUANTILES.items()})
        table.insert(0, "mean", self.estimate.original_coef())
        if self.sigma is None:
            return table
        sigma = [self.sigma, *self.distribution.sigma_quantile(np.array(list(QUANTILES.values())))]
        return pd.concat([table, pd.DataFrame([sigma], ["sigma"], table.columns)])

    def diagnostics(self) -> pd.DataFrame:
        """R's n_eff and Rhat, which are infinity and 1 for a closed form."""
        names = [*self.likelihood.names, *["sigma"] * (self.sigma is not None)]
        if isinstance(self.distribution, Draws):
            return pd.DataFrame(self.distribution.diagnostics, names, ["n_eff", "Rhat"], copy=True)
        return pd.DataFrame({"n_eff": np.inf, "Rhat": 1.0}, names)


@record("posterior")
@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Result):
    """A posterior in closed form, under a flat or normal prior.

    Attributes
    ----------
    prior : Prior
        The prior that was given.
    coef, params, bse : pandas.Series
        The coefficients' posterior means, under both names, and their standard deviations.
    cov : pandas.DataFrame
        Their posterior covariance.
    sigma : float or None
        The posterior mean of sigma, for a model that has one.
    """

    mixture: NormalMixture
    prior: Prior
    notes: Sequence[str] = ()

    @cached_property
    def _marginals(self) -> Marginals:
        return Marginals(self.mixture.likelihood, self.mixture.estimate(), self.mixture.sigma_mean(), self.mixture)

    @property
    def coef(self) -> pd.Series:
        return pd.Series(self._marginals.estimate.original_coef(), self.mixture.likelihood.design.names)

    @property
    def params(self) -> pd.Series:
        return self.coef

    @property
    def cov(self) -> pd.DataFrame:
        return pd.DataFrame(self._marginals.estimate.original_cov(), self.coef.index, self.coef.index)

    @property
    def bse(self) -> pd.Series:
        return pd.Series(np.sqrt(np.diag(self.cov)), self.coef.index)

    @property
    def sigma(self) -> float | None:
        return self._marginals.sigma

    @property
    def summary_stats(self) -> pd.DataFrame:
        """The mean and quantiles of each coefficient, and last of sigma."""
        return self._marginals.summary_stats()

    def quantile(self, probability: float) -> pd.Series:
        """Each coefficient's quantile."""
        return self._marginals.quantile(check_range("probability", probability, 0, 1, "()"))

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Equal-tailed credible limits, in columns 0 and 1."""
        return pd.concat(self._marginals.limits(alpha), axis=1)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row per coefficient: estimate, std_error, conf_low and conf_high."""
        table = pd.concat([self.coef, self.bse, self.conf_int(alpha)], axis=1)
        return table.set_axis(["estimate", "std_error", "conf_low", "conf_high"], axis=1)

    @public
    def sample(self, draws: int = 4000, rng: Any = None) -> pd.DataFrame:
        """Draw independently from the posterior.

        Parameters
        ----------
        draws : int
            How many draws to make.
        rng : int or numpy.random.Generator, optional
            Whatever ``numpy.random.default_rng`` takes.

        Returns
        -------
        pandas.DataFrame
            A row for each draw. A column for each coefficient, and last for sigma.
        """
        coef, sigma = self.mixture.draw(check_count("draws", draws), generator(rng))
        table = pd.DataFrame(coef, columns=self.mixture.likelihood.names).reindex(columns=self.coef.index)
        return table if self.sigma is None else pd.concat([table, pd.Series(sigma, name="sigma")], axis=1)

    def plot(self, alpha: float = 0.05) -> "Figure":
        """Draw the coefficients with their credible intervals, and return the matplotlib figure."""
        return coefficient_figure(self.tidy(alpha), alpha, self._marginals.estimate)

    def summary(self) -> Summary:
        """The prior, and each parameter's mean and quantiles."""
        return Summary("Posterior", [("Prior", repr(self.prior)), ("Parameters", self.summary_stats)], self.notes)


def posterior_of(
    likelihood: GaussianLikelihood,
    prior: Any,
    mcmc: bool,
    rng: Any,
    options: dict[str, Any],
    notes: Sequence[str] = (),
    rows: QNormalRows | None = None,
) -> PosteriorOrTrace:
    """What every `.posterior()` returns: a `Posterior` if there is a closed form, else ArviZ's object."""
    prior = check_prior(prior)
    groups = likelihood.groups(prior)
    if check_flag("mcmc", mcmc) or rows is not None or not has_closed_form(groups):
        return sample_posterior(likelihood, groups, generator(rng), rows, **options)
    if options:
        raise SsppyError(
            f"{', '.join(options)} would go to PyMC, but this posterior has a closed form. "
            "Call .sample() on it for draws, or pass mcmc=True."
        )
    return Posterior(NormalMixture.of(likelihood, groups), prior, tuple(notes))
