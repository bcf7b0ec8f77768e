"""A coreset, and the model fitted on it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from ssppy.bayes.likelihood import GaussianLikelihood
from ssppy.bayes.mcmc import QNormalRows
from ssppy.bayes.posterior import PosteriorOrTrace, posterior_of
from ssppy.coresets.losses import Complexity, CoresetLoss, Poisson, PowerLoss
from ssppy.coresets.root_poisson import BoundedSolver
from ssppy.errors import DataError, SsppyError
from ssppy.formula.dataset import Dataset, other_data
from ssppy.inference.linear import residuals_of
from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.basis import Basis
from ssppy.matrix.block import Block
from ssppy.matrix.design import Design
from ssppy.options import check_flag, public, suggestion
from ssppy.records import STORED_WITH_ROWS, record
from ssppy.results.plots.sample import Scatter
from ssppy.results.result import Result
from ssppy.results.sections import usage_notes
from ssppy.results.summary import Section, Summary, percent
from ssppy.sampling.stage import Stage
from ssppy.solvers.rows import AllRows, Sample, predictors
from ssppy.subsampling.estimator import Estimator, PooledFit
from ssppy.subsampling.fitting import pooled_result, with_sigma
from ssppy.subsampling.pipeline import Population
from ssppy.subsampling.result import SubsampleFit
from ssppy.subsampling.sampled_rows import SampledRows, require_rows
from ssppy.subsampling.sizes import DrawSize

_OWN_ERROR = "Intervals include the coreset's own error, so they are wider than those of all rows."


@record("coreset")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Coreset(Result):
    """Weighted rows whose loss stands for that of all rows.

    Attributes
    ----------
    index : numpy.ndarray
        The rows' positions, from 0 in the data as passed.
    size : int
        The size that was asked for.
    nobs : int
        The usable rows of the data. `N` is the same.
    model_call : str
        The call that made the coreset.
    """

    index: np.ndarray
    size: int
    nobs: int
    model_call: str
    kind: CoresetLoss
    model: Model
    design: Design
    weight_quantiles: np.ndarray  # the least, the median and the greatest
    notes: Sequence[str] = ()
    # Each of these three is None until it is needed, or the rows are left out in saving.
    known_fit: SubsampleFit | None = None
    known_complexity: Complexity | None = None
    known_likelihood: GaussianLikelihood | None = None
    estimator: Estimator | None = field(default=None, metadata=STORED_WITH_ROWS)
    sampled: SampledRows | None = field(default=None, metadata=STORED_WITH_ROWS)
    dataset: Dataset | None = field(default=None, metadata=STORED_WITH_ROWS)

    @classmethod
    def of(cls, kind: CoresetLoss, population: Population, stages: list[Stage], size: int, call: str) -> "Coreset":
        pool, dataset = population.pool(stages), population.dataset
        estimator = Estimator(population.solver, population.design, pool)
        if len(pool.rows) <= len(estimator.sample.basis) < population.n:
            raise SsppyError(f"Only {len(pool.rows)} rows were drawn, too few for the columns. Raise size.")
        weights = pool.weights * (population.n / pool.weights.sum())
        coreset = cls(
            index=pool.rows.positions(),
            size=size,
            nobs=population.n,
            model_call=call,
            kind=kind,
            model=population.model,
            design=population.design,
            weight_quantiles=np.quantile(weights, [0, 0.5, 1]),
            notes=usage_notes(population.level_counts),
            estimator=estimator,
            sampled=SampledRows.of(dataset, pool.rows, weights),
            dataset=dataset,
        )
        if not isinstance(kind, Poisson):
            return coreset
        # A Poisson fit reads all rows, so it is made now, while the data is open.
        pooled = replace(estimator, solver=BoundedSolver(population.model, dataset)).fit("weighted")
        return replace(coreset, known_fit=coreset._result_of(pooled))

    def _stored(self, rows: bool) -> "Coreset":
        if rows:
            return self
        stored = replace(self, known_complexity=self.complexity)
        with suppress(SsppyError):  # rows that have no fit must not prevent saving
            stored = replace(stored, known_fit=self._fit)
            stored = replace(stored, known_likelihood=self._likelihood)
        return stored

    def __len__(self) -> int:
        return len(self.index)

    @property
    def N(self) -> int:
        return self.nobs

    @property
    def eta(self) -> float | None:
        """The bound on the linear predictor of a Poisson model."""
        return self.kind.bound if isinstance(self.kind, Poisson) else None

    @property
    def weights(self) -> np.ndarray:
        """The rows' weights, which sum to `N`."""
        return require_rows(self.sampled, "weights").weights

    @cached_property
    def data(self) -> pd.DataFrame:
        """The rows, with a column of their weights. After loading, the model's columns only."""
        return require_rows(self.sampled, "data").to_frame()

    @cached_property
    def complexity(self) -> Complexity:
        """The paper's figure for this model: its `name`, `value` and `kind`, "estimate" or "upper bound"."""
        return self.known_complexity or self.kind.complexity(require_rows(self.estimator, "complexity").sample)

    @cached_property
    def _fit(self) -> SubsampleFit:
        return self.known_fit or self._result_of(require_rows(self.estimator, "fit()").fit("weighted"))

    def _result_of(self, pooled: PooledFit) -> SubsampleFit:
        assert self.estimator and self.sampled
        size, call = DrawSize(min(self.size, self.N), self.N), f"{self.model_call}.fit()"
        fit = pooled_result(self.estimator, pooled, None, size, self.sampled, self.dataset, call)
        fit = replace(fit, sections=[self._section()], notes=self.notes)
        if self.eta is not None:
            note = f"The linear predictor is above eta = {self.eta:g} on all {self.N:,} rows."
            return replace(fit, bounded=True, notes=[note, *self.notes])
        return with_sigma(fit) if self.kind == PowerLoss(2) else fit

    def fit(self) -> SubsampleFit:
        """The weighted fit. `cov` covers the true coefficients, and `cov_sampling` the fit of all rows."""
        return self._fit

    @public
    def loss(self, coef: Any = None, *, full: bool = False, data: Any = None) -> float:
        """The loss on the coreset, on all rows, or on other data.

        Parameters
        ----------
        coef : array_like or dict, optional
            The coefficients, in order or labelled by name. By default they are the fit's.
        full : bool
            Whether to use all the rows of the coreset's data.
        data : table or path, optional
            Other rows to use.

        Returns
        -------
        float
            Minus the log-likelihood for the Poisson and logistic models, which is infinite where a Poisson
            predictor is negative. For the others, the sum of ``|residual|^q``.
        """
        if coef is None:
            basis, values = self._fit.estimate.basis, self._fit.estimate.coef
        else:
            basis, values = Basis.original(self.design), _as_coefficients(coef, self.design.names)
        work = partial(_loss, self.kind, values)
        if not check_flag("full", full) and data is None:
            frame = require_rows(self.estimator, "The coreset's own loss").pool.frame()
            return Sample.of(self.model, basis, frame, self.weights).fold(work)
        dataset = self.dataset if data is None else other_data(self.design.variables, data)
        if dataset is None:
            raise DataError("This coreset does not hold its data, as after loading. Pass the data as data=.")
        with dataset.reading():
            return AllRows(dataset, basis, self.model).fold(work)

    @cached_property
    def _likelihood(self) -> GaussianLikelihood:
        """The normal approximation of the likelihood of all rows, with the coreset's error about it."""
        if self.known_likelihood is not None:
            return self.known_likelihood
        estimator, estimate, q = require_rows(self.estimator, "posterior()"), self._fit.estimate, self.kind.power
        sample, p = estimator.sample, len(estimate.coef)
        cov = estimator.solver.influence(sample, estimate.coef, sample.weights).bread * (sample.weights.sum() / self.N)
        sigma, df, error_df = None, np.inf, np.inf
        if isinstance(self.kind, PowerLoss):
            df, error_df = self.N - p, len(sample) - p
            dispersion = np.average(np.abs(residuals_of(sample, estimate.coef)) ** q, weights=sample.weights)
            dispersion *= len(sample) / max(error_df, 1)
            # For q = 1 the bread is that of the median's loss, which is half of |residual|.
            sigma, cov = dispersion ** (1 / q), cov * dispersion / (2 if q == 1 else 1)
        likelihood = GaussianLikelihood.of(replace(estimate, cov=cov), sigma, df)
        if len(sample) == self.N:
            return likelihood
        return likelihood.with_sampling_error(estimate.cov - cov, error_df)

    def posterior(
        self, prior: Any = "flat", *, mcmc: bool = False, rng: Any = None, **options: Any
    ) -> PosteriorOrTrace:
        """The posterior of the coefficients. A prior weighs what it would on all rows.

        The spread includes the coreset's own error. For "lq" with q below 2 the errors are q-generalised normal,
        and PyMC gives ArviZ's object. The other models take the fit's normal approximation, which under "flat" and
        `ssppy.NormalPrior` gives a `Posterior` in closed form. `options` go to ``pymc.sample``.
        """
        likelihood, rows = self._likelihood, None
        if isinstance(self.kind, PowerLoss) and self.kind.power < 2:
            estimator, estimate = require_rows(self.estimator, "The posterior for q below 2"), likelihood.estimate
            x = Basis.original(self.design).keeping(estimate.basis.columns).block(estimator.pool.frame())
            y = residuals_of(estimator.sample, estimate.coef) + x.times(likelihood.coef)
            rows = QNormalRows(x.matrix(), y, self.weights, self.kind.power)
        return posterior_of(likelihood, prior, mcmc, rng, options, [_OWN_ERROR], rows)

    def plot(self, *, x: str | None = None, y: str | None = None) -> Any:
        """Draw where the coreset's rows lie along two variables, and return the matplotlib figure."""
        rows = require_rows(self.sampled, "plot()").rows
        return Scatter(self.design.variables, rows, self.dataset, x, y).figure()

    def _section(self) -> Section:
        sizes = {"Model": self.model.describe(), "Total Sample Size": self.N, "Coreset Rows": len(self)}
        return "Coreset", sizes | {"Coreset Rate": percent(len(self), self.N)}

    def summary(self) -> Summary:
        """The call, the sizes, the weights and the complexity figure."""
        name, value, kind = self.complexity
        weights = dict(zip(["Least", "Median", "Greatest"], self.weight_quantiles))
        sections = [self._section(), ("Weights", weights), ("Complexity", {f"{name} ({kind})": value})]
        return Summary("Coreset Summary", [("Call", self.model_call), *sections], self.notes)


def _loss(kind: CoresetLoss, coef: np.ndarray, block: Block, observed: Response) -> float:
    return kind.loss(predictors(block, coef, observed.offset)[0], observed)


def _as_coefficients(coef: Any, names: list[str]) -> np.ndarray:
    """NaN, as for an aliased coefficient, counts as 0."""
    if isinstance(coef, Mapping) or (isinstance(coef, pd.Series) and not isinstance(coef.index, pd.RangeIndex)):
        given = dict(coef)
        if unknown := [key for key in given if key not in names]:
            raise SsppyError(f"coef names {unknown[0]!r}, which is not a coefficient.{suggestion(unknown[0], names)}")
        if lacking := [name for name in names if name not in given]:
            raise SsppyError(f"coef has no value for {lacking[0]!r}.")
        coef = [given[name] for name in names]
    if np.shape(coef) != (len(names),) or np.asarray(coef).dtype.kind not in "iuf" or np.isinf(coef).any():
        raise SsppyError(f"coef must be {len(names)} finite numbers, for {', '.join(names[:20])}.")
    return np.nan_to_num(np.asarray(coef, float))
