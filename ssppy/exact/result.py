"""The fit of all rows, and what it shares with an average of blocks: more rows, merging, and a posterior."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ssppy.bayes.likelihood import GaussianLikelihood
from ssppy.bayes.posterior import posterior_of
from ssppy.errors import FitError, NotAvailableError, SsppyError
from ssppy.exact.expansion import HigherTerms, quadratic_of, sampled_terms
from ssppy.exact.fingerprint import Fingerprint
from ssppy.exact.goodness import linear_statistics
from ssppy.exact.nesting import Spread, spreads_of
from ssppy.exact.online_glm import Expansion, joined
from ssppy.exact.response_totals import totalling
from ssppy.exact.variance_check import CheckRows
from ssppy.formula.dataset import Dataset, other_data
from ssppy.formula.level_counts import LevelCounts
from ssppy.inference.estimate import Estimate
from ssppy.inference.solver import NonSmoothSolver, Solver
from ssppy.likelihoods.binomial import Binomial
from ssppy.likelihoods.glm import NegativeBinomial
from ssppy.likelihoods.model import Model
from ssppy.matrix.block import as_dense
from ssppy.options import public
from ssppy.records import NEVER_STORED, record
from ssppy.results.fit import Fit
from ssppy.results.likelihood import LikelihoodStatistics
from ssppy.results.sections import likelihood_rows, usage_notes
from ssppy.results.summary import Section
from ssppy.solvers.least_squares import exact_factor, stacked
from ssppy.solvers.reduced import Reduced, goodness


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MergeableFit(Fit):
    """A fit that takes more rows by `update`, and a fit of other rows by ``+``. It has R's fields for `mr_regression`.

    Attributes
    ----------
    scale : float
        The dispersion: estimated where the family has one, and otherwise 1.
    rsquared, rsquared_adj : float or None
        As in lm, for a linear model.
    n_incomplete : int
        The rows left out for missing values.
    obs_per_block : int or None
        The most rows in a block of `mr_regression`.
    data_head : pandas.DataFrame or None
        The first six rows given to `mr_regression`. They are never stored.
    """

    scale: float = 1.0
    rsquared: float | None = None
    rsquared_adj: float | None = None
    n_incomplete: int = 0
    obs_per_block: int | None = None
    data_head: pd.DataFrame | None = field(default=None, metadata=NEVER_STORED)

    def _with_rows(self, dataset: Dataset) -> Self:
        raise NotImplementedError

    def _with_fit(self, other: Self) -> Self:
        raise NotImplementedError

    def _cross_products(self) -> np.ndarray:
        """Of the columns of X and, last, the response."""
        raise NotImplementedError

    @public
    def update(self, data: Any, *, progress: bool | None = None) -> Self:
        """Return a new fit, of the earlier rows and these. Transforms keep their meaning; levels may be new.

        Parameters
        ----------
        data : table, path or other source
            The new rows.
        progress : bool, optional
            Whether to show a progress bar.
        """
        with other_data(self.design.variables, data, progress).reading() as dataset:
            return self._with_rows(dataset)

    def __add__(self, other: Any) -> Self:
        if not isinstance(other, MergeableFit):
            return NotImplemented
        if not isinstance(other, type(self)):
            raise SsppyError("Fits merge only if their approach agrees.")
        if (self.cov_type, _comparable(self.model)) != (other.cov_type, _comparable(other.model)):
            raise SsppyError("Fits merge only if their family, link, first level of the response and cov_type agree.")
        return self._with_fit(other)

    def __radd__(self, other: Any) -> Self:
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def _likelihood(self) -> GaussianLikelihood:
        if self.model.k > 1:
            raise SsppyError(f"A posterior needs one set of coefficients, not one for each {self.model.output_name}.")
        sigma = math.sqrt(self.scale) if self.df_resid is not None and self.model.has_dispersion else None
        return GaussianLikelihood.of(self.estimate, sigma, self.df_resid or np.inf)

    def posterior(self, prior: Any = "flat", *, mcmc: bool = False, rng: Any = None, **options: Any) -> Any:
        """Return the posterior given all rows: exact for least squares, and otherwise Laplace's approximation.

        Parameters
        ----------
        prior : "flat", NormalPrior, QNormalPrior or HierarchicalPrior
            The first two give a `Posterior` in closed form, and the others ArviZ's object.
        mcmc : bool
            Whether to sample even a closed form.
        rng : int or numpy.random.Generator, optional
            Seeds the sampler.
        **options
            Arguments of ``pymc.sample``.
        """
        return posterior_of(self._likelihood(), prior, mcmc, rng, options)

    @property
    def number_obs(self) -> int:
        return self.nobs

    @property
    def level(self) -> int:
        """The height of R's binary tree over the blocks."""
        return math.ceil(math.log2(self.n_blocks)) + 1

    @property
    def summary_stats(self) -> pd.DataFrame:
        """R's table: estimates and standard errors, and under approach "3" their tests."""
        letter = "z" if self.df_resid is None else "t"
        names = ["Estimate", "Std. Error", f"{letter} value", f"Pr(>|{letter}|)"][: 4 if self.approach == "3" else 2]
        return self.tidy().iloc[:, : len(names)].set_axis(names, axis=1)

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

    def _model_section(self, blocks: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        measures = {"Sigma": self.sigma, "R-squared": self.rsquared}
        sizes = {"Likelihood": self.model.describe(), "Number of Observations": self.nobs, **blocks}
        return "Model", sizes | {name: value for name, value in measures.items() if value is not None}


def _comparable(model: Model) -> Model:
    """Parts of one binary response may each lack some of its levels, but must agree on the failure."""
    if not isinstance(model, Binomial):
        return model
    return replace(model, levels=model.levels[:1] if model.binary and isinstance(model.levels[0], str) else ())


@record("exact fit")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExactFit(MergeableFit):
    """The fit of all rows: the result of `glm`, of `refine()`, and of `mr_regression`'s approach "3"."""

    solver: Solver
    counts: LevelCounts
    reduced: Reduced | None = None  # the least-squares problem that stands for the rows in a merge
    hessian: Any = None  # in its place, for a GLM that has not been merged: the Hessian in the columns of Z
    higher_terms: HigherTerms | None = None  # see `_expansion`
    approximate: bool = False  # whether some of a GLM's rows count by their expansion only
    variance_note: str | None = None  # see `_variance_note`
    statistics: LikelihoodStatistics | None = None
    spreads: dict[str, Spread] = field(default_factory=dict)  # see `_spreads`
    check_rows: CheckRows | None = field(default=None, metadata=NEVER_STORED)

    approach = "3"

    @classmethod
    def of_reduced(
        cls, solver: Solver, reduced: Reduced, totals: tuple[Fingerprint, float] | None = None, **fields: Any
    ) -> "ExactFit":
        """The least-squares fit, with the covariance of a true model. `totals` are for `linear_statistics`."""
        model, solved, counts = solver.model, reduced.solve(), reduced.level_counts
        df = counts.n - len(solved.coef)
        scale = 1.0 if not model.has_dispersion else solved.rss / df if df > 0 else np.nan
        fields |= goodness(solved, counts.n, solved.rss) if model.is_linear else {}
        return cls(
            estimate=Estimate(solved.basis, solved.coef, scale * np.eye(len(solved.coef))),
            model=model,
            nobs=counts.n,
            cov_type="nonrobust",
            df_resid=df if model.has_dispersion else None,
            scale=scale,
            n_incomplete=counts.n_incomplete,
            solver=solver,
            counts=counts,
            reduced=reduced,
            statistics=None if totals is None else linear_statistics(solved, *totals),
            **fields,
        )

    @property
    def n_blocks(self) -> int:
        return -(-self.nobs // (self.obs_per_block or self.nobs))

    @property
    def cov_sampling(self) -> pd.DataFrame:
        """The covariance about the fit of all rows, which this is: zero."""
        return self._as_matrix(self.estimate.original_cov(np.zeros_like(self.estimate.cov)))

    @public
    def refine(self, steps: int | None = None, *, data: Any = None, robust: bool | None = None) -> "ExactFit":
        """Fit all rows again, as to change the covariance. The arguments are those of `SubsampleFit.refine`."""
        from ssppy.exact.refine import refined  # it makes an ExactFit

        return refined(self, self.solver, data, False if robust is None and self.cov_type == "nonrobust" else robust)

    def _fitted_rows(self) -> tuple[int, LevelCounts]:
        return self.nobs, self.counts

    @cached_property
    def _quadratic(self) -> Reduced | None:
        if self.hessian is None:
            return self.reduced
        rss = self.scale * (self.df_resid or 0)
        return quadratic_of(self.estimate.basis, self.counts, self.estimate.coef, as_dense(self.hessian), rss)

    def _mergeable(self) -> Reduced:
        if self.cov_type == "unknown":
            raise SsppyError("ssppy 0.1.0 kept too little of this fit. First call refine(data=..., robust=False).")
        if self.reduced is None and self.hessian is None:
            raise SsppyError(f"Only a GLM takes more rows, not {self.model.describe()}. Fit all rows at once.")
        if isinstance(self.model, NegativeBinomial) and self.model.estimates_theta:
            raise SsppyError(
                "An estimate of theta needs all rows at once. To add rows later, give theta a value, as in "
                f'family="negative.binomial({self.theta:.3g})".'
            )
        if self.cov_type != "nonrobust":
            raise SsppyError(
                f"cov_type={self.cov_type!r} needs every row's residual from the final fit, and the earlier rows are "
                "gone. Fit all rows at once, as from a list of files, or use model-based errors: "
                'cov_type="nonrobust", or refine(robust=False).'
            )
        if self.estimate.flat.size or self.estimate.on_edge:
            why = "A coefficient is not estimable" if self.estimate.flat.size else "The maximum lies on the edge"
            raise FitError(f"{why}, so this fit cannot stand for its rows. Fit all rows at once.")
        assert self._quadratic
        return self._quadratic

    @cached_property
    def _higher_terms(self) -> HigherTerms | None:
        """They are worked out when first needed, to keep them out of the fit's time."""
        if self.higher_terms or self.check_rows is None or self.hessian is None:
            return self.higher_terms
        sample = self.check_rows.sample(self.model, self.estimate.basis)
        return sampled_terms(self.model, sample, self.estimate.coef, self._mergeable, self.nobs)

    def _expansion(self) -> Expansion:
        return Expansion(self._mergeable(), self._higher_terms or HigherTerms([], 0))

    def _grown(self, reduced: Reduced, more: Any = None, **fields: Any) -> "ExactFit":
        """`more` has the `fingerprint` and `constant` of a linear model's new rows."""
        own = self.statistics
        totals = (own.fingerprint + more.fingerprint, own.constant + more.constant) if own and more else None
        fields |= {name: getattr(self, name) for name in ("model_call", "obs_per_block", "data_head")}
        return self.of_reduced(self.solver, reduced, totals, spreads=self._spreads(), **fields)

    def _joined(self, others: list["ExactFit"], dataset: Dataset | None) -> "ExactFit":
        reduced, higher = joined(self.model, [each._expansion() for each in (self, *others)], dataset)
        return self._grown(reduced, higher_terms=higher, approximate=True)

    def _with_rows(self, dataset: Dataset) -> "ExactFit":
        if not self.model.is_linear:
            return self._joined([], dataset)
        return self._grown(*exact_factor(dataset, self._mergeable(), totalling(self.model)))

    def _with_fit(self, other: "ExactFit") -> "ExactFit":
        if not self.model.is_linear:
            return self._joined([other], None)
        return self._grown(stacked(self._mergeable(), other._mergeable()), other.statistics)

    def _cross_products(self) -> np.ndarray:
        if self.reduced is None or not self.model.is_linear:
            raise AttributeError("Only a linear model has xtx, ytx and yty.")
        columns = self.reduced.model_columns()
        return columns.T @ columns

    def _variance_note(self) -> str | None:
        """It is worked out when first needed, to keep it out of the fit's time."""
        if self.check_rows is None or self.cov_type != "nonrobust":
            return self.variance_note
        return self.check_rows.note(self.model, self.estimate, self.scale)

    def _spreads(self) -> dict[str, Spread]:
        """Each column's range, for the test rows of `ssppy.anova`'s nesting check. It is worked out when needed."""
        return self.spreads if self.check_rows is None else spreads_of(self.design.variables, self.check_rows.rows)

    def _statistics(self) -> LikelihoodStatistics:
        if self.statistics is not None:
            return self.statistics
        if isinstance(self.solver, NonSmoothSolver):
            why = f"its model ({self.model.describe()}) has no likelihood."
        elif self.approximate:
            why = "some of its rows count by an approximation. Fit all rows at once, as by refine(data=)."
        else:
            why = "it was saved by ssppy 0.1.0, which kept none. Fit it again, as by refine(data=)."
        raise NotAvailableError(f"This fit has no llf, deviance, null_deviance, aic or bic: {why}")

    def _stored(self, rows: bool) -> "ExactFit":
        try:
            higher = self._higher_terms
        except SsppyError:  # it cannot merge
            higher = None
        return replace(self, variance_note=self._variance_note(), spreads=self._spreads(), higher_terms=higher)

    def _sections(self) -> Sequence[Section]:
        heading, rows = self._model_section({})
        if self.statistics is None:
            return [(heading, rows)]
        dispersion = {"Dispersion": self.scale} if self.model.has_dispersion and not self.model.is_linear else {}
        return [(heading, rows | dispersion | likelihood_rows(self))]

    def _notes(self) -> list[str]:
        notes = [*super()._notes(), *filter(None, [self._variance_note()]), *usage_notes(self.counts)]
        if self.approximate:
            notes.append(
                "Rows that were not at hand count by a quadratic approximation to their likelihood, with higher terms "
                "where there are few columns. This is within half a standard error of the fit of all rows."
            )
        return notes
