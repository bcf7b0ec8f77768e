"""The posterior in closed form, and the choice between it and PyMC."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ssppy.bayes.closed_form import GaussianLikelihood, NormalMixture, has_closed_form
from ssppy.bayes.mcmc import QNormalRows, sample_posterior
from ssppy.bayes.priors import Prior, check_prior
from ssppy.errors import SsppyError
from ssppy.inference.estimate import Estimate
from ssppy.options import check_count, check_flag, check_range, public
from ssppy.results import plots
from ssppy.results.summary import Summarised, Summary
from ssppy.sampling.uniforms import generator

QUANTILES = {"2.5%": 0.025, "25%": 0.25, "50%": 0.5, "75%": 0.75, "97.5%": 0.975}


@dataclass(frozen=True)
class Marginals:
    """Moments and quantiles, whether they come from the closed form or from draws."""

    likelihood: GaussianLikelihood
    estimate: Estimate
    sigma: float | None
    coef_quantile: Callable[[float], np.ndarray]
    sigma_quantile: Callable[[Any], Any]
    trace: Any = None

    @classmethod
    def of(cls, posterior: Any, likelihood: GaussianLikelihood) -> "Marginals":
        if isinstance(posterior, Posterior):
            return posterior._marginals
        coef = posterior.posterior["coef"].to_numpy().reshape(-1, len(likelihood.coef))
        u = np.linalg.solve(likelihood.root, (coef - likelihood.coef).T)
        sigma = np.zeros(1) if likelihood.sigma is None else posterior.posterior["sigma"].to_numpy().ravel()
        return cls(
            likelihood,
            likelihood.moved(u.mean(axis=1), np.atleast_2d(np.cov(u))),
            None if likelihood.sigma is None else sigma.mean(),
            partial(np.quantile, coef, axis=0),
            partial(np.quantile, sigma),
            posterior,
        )

    def quantile(self, probability: float) -> pd.Series:
        return pd.Series(self.coef_quantile(probability), self.likelihood.names).reindex(self.likelihood.design.names)

    def limits(self, alpha: float) -> list[pd.Series]:
        tail = check_range("alpha", alpha, 0, 1, "()") / 2
        return [self.quantile(tail), self.quantile(1 - tail)]

    def summary_stats(self) -> pd.DataFrame:
        table = pd.DataFrame({name: self.quantile(probability) for name, probability in QUANTILES.items()})
        table.insert(0, "mean", self.estimate.original_coef())
        if self.sigma is None:
            return table
        sigma = [self.sigma, *self.sigma_quantile(np.array(list(QUANTILES.values())))]
        return pd.concat([table, pd.DataFrame([sigma], ["sigma"], table.columns)])

    def diagnostics(self) -> pd.DataFrame:
        """R's n_eff and Rhat. A closed form is worth endless draws."""
        names = [*self.likelihood.names, *["sigma"] * (self.sigma is not None)]
        if self.trace is None:
            return pd.DataFrame({"n_eff": np.inf, "Rhat": 1.0}, names)
        import arviz

        variables = ["coef", "sigma"][: 1 + (self.sigma is not None)]
        measures = {
            "n_eff": arviz.ess(self.trace, var_names=variables),
            "Rhat": arviz.rhat(self.trace, var_names=variables),
        }
        return pd.DataFrame({key: np.hstack([each[v] for v in variables]) for key, each in measures.items()}, names)


class Posterior(Summarised):
    """An exact posterior: `coef` and `cov` are its mean and covariance, and `sigma` the mean of sigma."""

    def __init__(self, mixture: NormalMixture, prior: Prior, notes: Sequence[str] = ()) -> None:
        likelihood, estimate = mixture.likelihood, mixture.estimate()
        self._mixture, self._notes, self.prior, names = mixture, list(notes), prior, likelihood.design.names
        self.coef = self.params = pd.Series(estimate.original_coef(), names)
        self.cov = pd.DataFrame(estimate.original_cov(), names, names)
        self.bse = pd.Series(np.sqrt(np.diag(self.cov)), names)
        self.sigma = None if likelihood.sigma is None else mixture.sigma_mean()
        self._marginals = Marginals(likelihood, estimate, self.sigma, mixture.quantile, mixture.sigma_quantile)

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

    @property
    def summary_stats(self) -> pd.DataFrame:
        """The mean and quantiles of each coefficient, and last of sigma."""
        return self._marginals.summary_stats()

    @public
    def sample(self, draws: int = 4000, rng: Any = None) -> pd.DataFrame:
        """Independent draws: a column for each coefficient, and last for sigma."""
        coef, sigma = self._mixture.draw(check_count("draws", draws), generator(rng))
        table = pd.DataFrame(coef, columns=self._mixture.likelihood.names).reindex(columns=self.coef.index)
        return table if self.sigma is None else pd.concat([table, pd.Series(sigma, name="sigma")], axis=1)

    def plot(self, alpha: float = 0.05) -> Any:
        """Draw the coefficients with their credible intervals, and return the matplotlib figure."""
        return plots.fit_figure(self.tidy(alpha), alpha)

    def summary(self) -> Summary:
        """The prior, and each parameter's mean and quantiles."""
        return Summary("Posterior", [("Prior", repr(self.prior)), ("Parameters", self.summary_stats)], self._notes)


def posterior_of(
    likelihood: GaussianLikelihood,
    prior: Any,
    mcmc: bool,
    rng: Any,
    options: dict[str, Any],
    notes: Sequence[str] = (),
    rows: QNormalRows | None = None,
) -> Any:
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
    return Posterior(NormalMixture(likelihood, groups), prior, notes)
