"""The result of mr_regression's approaches "1" and "2", and of its replays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ssppy.bayes.likelihood import GaussianLikelihood
from ssppy.bayes.posterior import Marginals, posterior_of
from ssppy.bayes.priors import Prior
from ssppy.errors import SsppyError
from ssppy.exact.result import MergeableFit
from ssppy.formula.dataset import Dataset
from ssppy.merge_reduce.averaging import Averaging
from ssppy.records import record
from ssppy.results.sections import usage_notes
from ssppy.results.summary import Section

APPROACHES = {"1": "averaged block fits", "2": "Bayesian, from block fits", "3": "all rows at once"}


@record("block fit")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BlockFit(MergeableFit):
    """A fit from blocks of rows.

    Under approach "2", `coef` and `cov` are the posterior's, and `conf_int()` gives credible intervals. The blocks'
    posteriors under flat priors are merged, and the prior then enters once.

    Attributes
    ----------
    approach : str
        "1", "2" or, for a replay, "3".
    n_blocks : int
        The number of blocks.
    prior : Prior or None
        Under approach "2".
    """

    approach: str
    n_blocks: int
    title: str = "Merge & Reduce"
    averaging: Averaging | None = None  # None for a replay
    asked_per_block: int | None = None
    prior: Prior | None = None
    sampler: dict[str, Any] = field(default_factory=dict)
    marginals: Marginals | None = None
    replayed_table: pd.DataFrame | None = None  # R's `summary_stats` under approach "2"
    replayed_products: np.ndarray | None = None  # R's cross products under approach "3"

    @classmethod
    def of(cls, averaging: Averaging, **fields: Any) -> "BlockFit":
        """`fields` holds what the call asked for. With a `prior`, the fit is the posterior."""
        whole, average = averaging.whole, averaging.average
        scale = average.squares / average.df if whole.model.has_dispersion else 1.0
        fields |= {
            "model": whole.model,
            "nobs": whole.nobs,
            "cov_type": averaging.cov_type,
            "scale": scale,
            "sigma": math.sqrt(scale) if whole.model.is_linear else None,
            "rsquared": whole.rsquared,
            "rsquared_adj": whole.rsquared_adj,
            "n_incomplete": whole.n_incomplete,
            "obs_per_block": averaging.obs_per_block,
            "n_blocks": average.blocks,
            "averaging": averaging,
        }
        fit = cls(estimate=averaging.estimate, df_resid=average.df if whole.model.has_dispersion else None, **fields)
        if fit.prior is None:
            return fit
        options, likelihood = dict(fit.sampler), fit._likelihood()
        found = posterior_of(likelihood, fit.prior, options.pop("mcmc", False), averaging.stream.seed, options)
        marginals = Marginals.of(found, likelihood)
        return cls(estimate=marginals.estimate, marginals=marginals, **fields)

    def _averaging(self) -> Averaging:
        if self.averaging is None:
            raise SsppyError("A replay of R does not update or merge, and has no posterior. Leave out replay=.")
        return self.averaging

    def _grown(self, averaging: Averaging) -> "BlockFit":
        kept = ("model_call", "approach", "asked_per_block", "prior", "sampler", "data_head")
        return self.of(averaging, **{name: getattr(self, name) for name in kept})

    def _with_rows(self, dataset: Dataset) -> "BlockFit":
        return self._grown(self._averaging().updated(dataset))

    def _with_fit(self, other: "BlockFit") -> "BlockFit":
        if (self.approach, repr(self.prior)) != (other.approach, repr(other.prior)):
            raise SsppyError("Fits merge only if their approach and prior agree.")
        return self._grown(self._averaging() + other._averaging())

    def _likelihood(self) -> GaussianLikelihood:
        averaging, sigma = self._averaging(), math.sqrt(self.scale) if self.model.has_dispersion else None
        return GaussianLikelihood.of(averaging.estimate, sigma, averaging.average.df)

    def _cross_products(self) -> np.ndarray:
        if self.averaging is not None:
            return self.averaging.whole._cross_products()
        if self.replayed_products is None:
            raise AttributeError('As in R, only approach "3" has xtx, ytx and yty in a replay.')
        return self.replayed_products

    def _marginals(self) -> Marginals:
        if self.marginals is None:
            raise AttributeError('Only approach "2" has a trace and diagnostics, and not in a replay.')
        return self.marginals

    @property
    def trace(self) -> Any:
        """ArviZ's object, or None if the posterior has a closed form."""
        return self._marginals().trace

    @property
    def diagnostics(self) -> pd.DataFrame:
        """R's n_eff and Rhat."""
        return self._marginals().diagnostics()

    @property
    def summary_stats(self) -> pd.DataFrame:
        """R's table. Under approach "2": the mean and quantiles of each coefficient, and last of sigma."""
        if self.replayed_table is not None:
            return self.replayed_table
        return super().summary_stats if self.marginals is None else self.marginals.summary_stats()

    def _tidy(self, alpha: float) -> pd.DataFrame:
        """Under approach "2" the limits are the posterior's quantiles."""
        table = super()._tidy(alpha)
        if self.marginals is not None:
            table["conf_low"], table["conf_high"] = self.marginals.limits(alpha)
        return table

    def _coefficient_sections(self) -> list[Section]:
        if self.approach != "2":
            return super()._coefficient_sections()
        is_sampled = self.marginals is not None and np.isfinite(self.diagnostics["n_eff"]).all()
        return [("Coefficients", self.summary_stats), *([("Diagnostics", self.diagnostics)] if is_sampled else [])]

    def _sections(self) -> Sequence[Section]:
        blocks = {"Approach": f"{self.approach} ({APPROACHES[self.approach]})", "Blocks": self.n_blocks}
        prior = [] if self.prior is None else [("Prior", repr(self.prior))]
        return [self._model_section(blocks | {"Level": self.level}), *prior]

    def _notes(self) -> list[str]:
        if (averaging := self.averaging) is None:
            return super()._notes()
        notes, asked = [*super()._notes(), *usage_notes(averaging.whole.counts)], self.asked_per_block
        if self.n_blocks > 1:
            notes.append(
                "Rows were dealt to the blocks at random."
                if averaging.random_blocks
                else "Blocks are runs of consecutive rows. Their average agrees with the fit of all rows."
            )
        if asked and asked < min(averaging.obs_per_block, self.nobs):
            notes.append(
                f"obs_per_block was raised from {asked:,} to {averaging.obs_per_block:,}, since smaller blocks "
                "could not all be fitted, or their average strayed from the fit of all rows."
            )
        return notes
