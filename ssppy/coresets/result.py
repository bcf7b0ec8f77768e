"""A coreset, and the model fitted on it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from ssppy.bayes.closed_form import GaussianLikelihood
from ssppy.bayes.mcmc import QNormalRows
from ssppy.bayes.posterior import posterior_of
from ssppy.coresets.losses import Complexity, CoresetLoss, Poisson, PowerLoss
from ssppy.coresets.root_poisson import BoundedSolver
from ssppy.designs.result import LinearFit
from ssppy.errors import DataError, SsppyError
from ssppy.formula.dataset import Dataset, other_data
from ssppy.inference.linear import LinearSolver, residuals_of
from ssppy.likelihoods.model import Response
from ssppy.matrix.basis import Basis
from ssppy.matrix.block import Block
from ssppy.options import check_flag, public, suggestion
from ssppy.results import plots
from ssppy.results.old_fit import Fit
from ssppy.results.summary import Section, Summarised, Summary, percent
from ssppy.solvers.rows import AllRows, Sample, predictors
from ssppy.subsampling.estimator import Estimator, PooledFit
from ssppy.subsampling.result import SubsampleFit, with_weights
from ssppy.subsampling.sizing import Size

_OWN_ERROR = "Intervals include the coreset's own error, so they are wider than those of all rows."


class BoundedFit(SubsampleFit):
    """A Poisson fit whose linear predictor is above `eta` on every row of the data."""

    @public
    def refine(self, steps: int | None = None, *, data: Any = None, robust: bool = False) -> Fit:
        """Go on to the fit of all rows under the same bound. A pickled result needs its `data` again."""
        if steps is not None:
            raise SsppyError("A partial step could break the bound on some row. Call refine() without steps.")
        return super().refine(data=data, robust=robust)


class Coreset(Summarised):
    """`data` holds the rows with their weights, which sum to `N`, and `index` their positions."""

    def __init__(
        self,
        kind: CoresetLoss,
        estimator: Estimator,
        dataset: Dataset,
        *,
        call: str,
        nobs: int,
        size: int,
        notes: Sequence[str],
    ) -> None:
        pool, self._notes = estimator.pool, list(notes)
        self._kind, self._estimator, self._model = kind, estimator, estimator.solver.model
        self._dataset: Dataset | None = dataset
        self.model_call, self.N, self.nobs, self.size = call, nobs, nobs, size
        if len(pool.rows) <= len(estimator.sample.basis) < nobs:
            raise SsppyError(f"Only {len(pool.rows)} rows were drawn, too few for the columns. Raise size.")
        self.index, self.weights = pool.rows.positions(), pool.weights * (nobs / pool.weights.sum())
        self.data = with_weights(dataset.source.to_frame(pool.rows), self.weights)
        if isinstance(kind, Poisson):
            # The one fit that needs the data is made while that is open, and so survives pickling.
            self.eta = kind.bound
            self._pooled = replace(estimator, solver=BoundedSolver(self._model, dataset)).fit("weighted")

    def __getstate__(self) -> dict[str, Any]:
        picklable = self._dataset is not None and self._dataset.source.picklable
        return self.__dict__ | {"_dataset": self._dataset if picklable else None}

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def _pooled(self) -> PooledFit:
        return self._estimator.fit("weighted")

    @cached_property
    def complexity(self) -> Complexity:
        """The paper's figure for this model: its `name`, `value` and `kind`, "estimate" or "upper bound"."""
        return self._kind.complexity(self._estimator.sample)

    def fit(self) -> SubsampleFit:
        """The weighted fit. `cov` covers the true coefficients, and `cov_sampling` the fit of all rows."""
        bounded, linear = isinstance(self._kind, Poisson), isinstance(self._estimator.solver, LinearSolver)
        feasible = [f"The linear predictor is above eta = {self.eta:g} on all {self.N:,} rows."] if bounded else []
        fit: Any = (BoundedFit if bounded else LinearFit if linear else SubsampleFit)(
            self._estimator,
            self._pooled,
            self._dataset,
            None,
            Size(drawn=min(self.size, self.N), most=self.N),
            call=f"{self.model_call}.fit()",
            nobs=self.N,
            sections=[self._section()],
            notes=[*feasible, *self._notes],
            likelihood="weighted",
            subsample_size_expect=min(self.size, self.N),
        )
        fit.index, fit.subsample, fit._rows = self.index, self.data.copy(), self._estimator.pool.rows
        return fit

    @public
    def loss(self, coef: Any = None, *, full: bool = False, data: Any = None) -> float:
        """The loss at `coef`, by default the fit's: on the coreset, on all rows if `full`, or on `data`.

        It is minus the log-likelihood for the Poisson and logistic models, infinite where a Poisson predictor
        is negative, and the sum of |residual|^q for the others. `coef` is an array, or labelled by name.
        """
        estimator = self._estimator
        if coef is None:
            basis, values = self._pooled.estimate.basis, self._pooled.estimate.coef
        else:
            basis, values = Basis.original(estimator.design), _as_coefficients(coef, estimator.design.names)
        work = partial(_loss, self._kind, values)
        if not check_flag("full", full) and data is None:
            return Sample.of(self._model, basis, estimator.pool.frame(), self.weights).fold(work)
        dataset = self._dataset if data is None else other_data(estimator.design.variables, data)
        if dataset is None:
            raise DataError("This coreset does not hold its data, as after pickling. Pass the data as data=.")
        with dataset.reading():
            return AllRows(dataset, basis, self._model).fold(work)

    def posterior(self, prior: Any = "flat", *, mcmc: bool = False, rng: Any = None, **options: Any) -> Any:
        """The posterior of the coefficients. Its spread includes the coreset's own error.

        For "lq" with q below 2 the errors are q-generalised normal, and PyMC gives ArviZ's object. The other
        models take the fit's normal approximation, which under "flat" and `ssppy.NormalPrior` gives a
        `Posterior` in closed form. `options` go to ``pymc.sample``.
        """
        estimate, sample = self._pooled.estimate, self._estimator.sample
        if not isinstance(self._kind, PowerLoss):
            return posterior_of(GaussianLikelihood.of(estimate, None, np.inf), prior, mcmc, rng, options, [_OWN_ERROR])
        q, p, weights = self._kind.power, len(estimate.coef), sample.weights
        residuals = residuals_of(sample, estimate.coef)
        dispersion = np.average(np.abs(residuals) ** q, weights=weights)
        # Rows count for as much as makes the likelihood, on average, as wide as the fit's sandwich.
        bread = self._estimator.solver.influence(sample, estimate.coef, weights).bread / (2 if q == 1 else 1)
        counts = weights * min(1.0, dispersion * p / max(np.trace(np.linalg.solve(bread, estimate.cov)), 1e-300))
        evidence, rows = GaussianLikelihood.of(estimate, dispersion ** (1 / q), counts.sum() - p), None
        if q < 2:
            x = (
                Basis.original(estimate.basis.design)
                .keeping(estimate.basis.columns)
                .block(self._estimator.pool.frame())
            )
            rows = QNormalRows(x.matrix(), residuals + x.times(evidence.coef), counts, q)
        return posterior_of(evidence, prior, mcmc, rng, options, [_OWN_ERROR], rows)

    def plot(self, *, x: str | None = None, y: str | None = None) -> Any:
        """Draw where the coreset's rows lie along two variables, and return the matplotlib figure."""
        pool = self._estimator.pool
        return plots.Scatter(pool.variables, pool.rows, self._dataset, self.N, x, y).figure()

    def _section(self) -> Section:
        sizes = {"Model": self._model.describe(), "Total Sample Size": self.N, "Coreset Rows": len(self)}
        return "Coreset", sizes | {"Coreset Rate": percent(len(self), self.N)}

    def summary(self) -> Summary:
        """The call, the sizes, the weights and the complexity figure."""
        name, value, kind = self.complexity
        weights = dict(zip(["Least", "Median", "Greatest"], np.quantile(self.weights, [0, 0.5, 1])))
        sections = [self._section(), ("Weights", weights), ("Complexity", {f"{name} ({kind})": value})]
        return Summary("Coreset Summary", [("Call", self.model_call), *sections], self._notes)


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
