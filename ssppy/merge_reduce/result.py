"""The result of mr_regression."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ssppy.bayes.closed_form import GaussianLikelihood
from ssppy.bayes.posterior import Marginals, posterior_of
from ssppy.bayes.priors import Prior
from ssppy.errors import SsppyError
from ssppy.formula.dataset import Dataset, other_data
from ssppy.inference.estimate import Estimate
from ssppy.merge_reduce.block_average import is_linear
from ssppy.merge_reduce.merged import Merged
from ssppy.options import public
from ssppy.results.old_fit import Fit
from ssppy.results.sections import usage_notes
from ssppy.results.summary import Section
from ssppy.solvers.reduced import goodness

APPROACHES = {"1": "averaged block fits", "2": "Bayesian, from block fits", "3": "all rows at once"}


@dataclass(frozen=True)
class Request:
    """What the call asked for, which later rows keep to."""

    call: str
    approach: str
    obs_per_block: int | None
    prior: Prior = field(default_factory=Prior)
    sampler: dict[str, Any] = field(default_factory=dict)
    data_head: pd.DataFrame | None = None


def tree_level(n_blocks: int) -> int:
    return math.ceil(math.log2(n_blocks)) + 1


class BlockFit(Fit):
    """R's fields beside those of every fit. `data_head` is left out of a pickle."""

    def __init__(self, request: Request, n_blocks: int, *fit: Any, nobs: int, **details: Any) -> None:
        super().__init__(*fit, call=request.call, nobs=nobs, title="Merge & Reduce", **details)
        self._request, self.approach, self.data_head = (
            replace(request, data_head=None),
            request.approach,
            request.data_head,
        )
        self.number_obs, self.n_blocks, self.level = nobs, n_blocks, tree_level(n_blocks)
        sizes = {"Approach": f"{self.approach} ({APPROACHES[self.approach]})", "Number of Observations": nobs}
        sizes |= {} if self.approach == "3" else {"Blocks": n_blocks, "Level": self.level}
        sizes |= {"Likelihood": self._model.describe()}
        measures = {"Sigma": details.get("sigma"), "R-squared": details.get("rsquared")}
        self._sections.append(("Model", sizes | {name: v for name, v in measures.items() if v is not None}))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"data_head": None}

    @property
    def summary_stats(self) -> pd.DataFrame:
        """R's table: estimates and standard errors, and under approach "3" their tests."""
        letter = "z" if self.df_resid is None else "t"
        table = (
            self.tidy().iloc[:, :4].set_axis(["Estimate", "Std. Error", f"{letter} value", f"Pr(>|{letter}|)"], axis=1)
        )
        return table if self.approach == "3" else table.iloc[:, :2]


class MergedFit(BlockFit):
    """A fit by Merge & Reduce. It takes more rows by `update`, and a fit of other rows by ``+``."""

    def __init__(self, merged: Merged, request: Request, dataset: Dataset | None) -> None:
        self._merged, model, n, average = merged, merged.model, merged.whole.level_counts.n, merged.average
        estimate = merged.estimate
        self._df = n - len(estimate.coef) if average is None else average.df
        squares = merged.solved.rss if average is None else average.squares
        self._scale = None if not model.has_dispersion else math.sqrt(squares / self._df) if self._df else np.nan
        fields: dict[str, Any] = {
            "cov_type": merged.cov_type,
            "scale": 1.0 if self._scale is None else self._scale**2,
        }
        if is_linear(model):
            fields |= goodness(merged.solved, n, merged.solved.rss) | {"sigma": self._scale}
        size = merged.obs_per_block or request.obs_per_block
        super().__init__(
            request,
            -(-n // (size or n)) if average is None else average.blocks,
            estimate,
            model,
            dataset,
            nobs=n,
            notes=_notes(merged, request),
            df_resid=self._df if model.has_dispersion else None,
            obs_per_block=size,
            n_incomplete=merged.whole.level_counts.n_incomplete,
            **fields,
        )

    def _grown(self, merged: Merged) -> Any:
        return type(self)(merged, replace(self._request, data_head=self.data_head), None)

    @public
    def update(self, data: Any, *, progress: bool | None = None) -> Any:
        """A new fit, of the earlier rows and these. Transforms keep their meaning; levels may be new."""
        with other_data(self._merged.whole.design.variables, data, progress).reading() as dataset:
            return self._grown(self._merged.updated(dataset))

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, MergedFit):
            return NotImplemented
        if (self.approach, repr(self._request.prior)) != (other.approach, repr(other._request.prior)):
            raise SsppyError("Fits merge only if their approach and prior agree.")
        return self._grown(self._merged + other._merged)

    def __radd__(self, other: Any) -> Any:
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def _evidence(self) -> GaussianLikelihood:
        return GaussianLikelihood.of(self._merged.estimate, self._scale, self._df)

    def posterior(self, prior: Any = "flat", *, mcmc: bool = False, rng: Any = None, **options: Any) -> Any:
        """The posterior given all rows: exact for a linear model under approach "3"; for a GLM, Laplace's.

        "flat" and `ssppy.NormalPrior` give a `Posterior` in closed form. `ssppy.QNormalPrior`,
        `ssppy.HierarchicalPrior` and ``mcmc=True`` give ArviZ's object, and `options` go to ``pymc.sample``.
        """
        return posterior_of(self._evidence(), prior, mcmc, rng, options)

    def _cross_products(self) -> np.ndarray:
        if not is_linear(self._merged.model):
            raise AttributeError("Only a linear model has xtx, ytx and yty.")
        columns = self._merged.whole.model_columns()
        return columns.T @ columns

    @property
    def xtx(self) -> pd.DataFrame:
        """X'X, with any weights in it. The fit does not use it, since it loses digits."""
        return self._as_matrix(self._cross_products()[:-1, :-1])

    @property
    def ytx(self) -> pd.Series:
        return self._as_vector(self._cross_products()[-1, :-1])

    @property
    def yty(self) -> float:
        return float(self._cross_products()[-1, -1])


class BayesFit(MergedFit):
    """Approach "2". `coef` and `cov` are the posterior's, and `conf_int()` gives credible intervals.

    The blocks' posteriors under flat priors are merged, and the prior then enters once. `trace` is ArviZ's
    object, if PyMC was needed.
    """

    def __init__(self, merged: Merged, request: Request, dataset: Dataset | None) -> None:
        super().__init__(merged, request, dataset)
        assert merged.stream is not None
        options, evidence = dict(request.sampler), self._evidence()
        found = posterior_of(evidence, request.prior, options.pop("mcmc", False), merged.stream.seed, options)
        self._marginals = Marginals.of(found, evidence)
        self._estimate, self.df_resid, self.prior = self._marginals.estimate, None, request.prior
        self.trace, self.diagnostics = self._marginals.trace, self._marginals.diagnostics()
        self._sections.append(("Prior", repr(request.prior)))

    @property
    def summary_stats(self) -> pd.DataFrame:
        """R's table: the mean and quantiles of each coefficient, and last of sigma."""
        return self._marginals.summary_stats()

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row per coefficient. The limits are the posterior's quantiles."""
        table = super().tidy(alpha)
        table["conf_low"], table["conf_high"] = self._marginals.limits(alpha)
        return table

    def _coefficient_sections(self, estimate: Estimate, heading: str = "Coefficients") -> list[Section]:
        diagnostics = [] if self.trace is None else [("Diagnostics", self.diagnostics)]
        return [(heading, self.summary_stats), *diagnostics]


def _notes(merged: Merged, request: Request) -> list[str]:
    notes = usage_notes(merged.whole.level_counts)
    if merged.average is not None and merged.average.blocks > 1:
        notes.append(
            "Rows were dealt to the blocks at random."
            if merged.random_blocks
            else "Blocks are runs of consecutive rows. Their average agrees with the fit of all rows."
        )
    asked = request.obs_per_block
    if asked and merged.obs_per_block and asked < min(merged.obs_per_block, merged.whole.level_counts.n):
        notes.append(
            f"obs_per_block was raised from {asked:,} to {merged.obs_per_block:,}, since smaller blocks "
            "could not all be fitted, or their average strayed from the fit of all rows."
        )
    if merged.cov_type != "nonrobust":
        notes.append(f"Standard errors are robust ({merged.cov_type}).")
    if merged.approximate and merged.average is None:
        notes.append(
            "Rows that were not at hand count by a quadratic approximation to their likelihood, so this is "
            "close to the fit of all rows, but not equal to it."
        )
    return notes
