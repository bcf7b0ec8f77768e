"""Fits on rows picked from the data."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ssppy.data.chunk import Chunk
from ssppy.errors import DataError, SsppyError
from ssppy.formula.dataset import Dataset
from ssppy.formula.level_counts import LevelCounts
from ssppy.inference.estimate import Estimate
from ssppy.likelihoods.model import Model
from ssppy.matrix.design import count_levels
from ssppy.options import check_count, check_flag, public
from ssppy.results import plots
from ssppy.results.old_fit import Fit
from ssppy.sampling.pool import Pool
from ssppy.subsampling.estimator import Estimator, PooledFit
from ssppy.subsampling.sizing import Size, size_for


def with_weights(table: pd.DataFrame, weights: np.ndarray) -> pd.DataFrame:
    """Add a column of weights, under a name that the data does not use."""
    name = "weight"
    while name in table.columns:
        name = f"_{name}"
    return pd.concat([table, pd.Series(weights, table.index, name=name)], axis=1)


class PickedFit(Fit):
    """A fit on some rows. `subsample` holds them, and `index` their positions in the data as passed."""

    def __init__(
        self,
        estimate: Estimate,
        model: Model,
        dataset: Dataset | None,
        rows: Chunk,
        weights: np.ndarray,
        **details: Any,
    ) -> None:
        details.setdefault("index", rows.positions())
        super().__init__(estimate, model, dataset, **details)
        self._rows = rows
        self.subsample = with_weights(dataset.source.to_frame(rows) if dataset else rows.to_pandas(), weights)

    def plot(self, alpha: float = 0.05, *, x: str | None = None, y: str | None = None) -> Any:
        """Draw the coefficients, and where the picked rows lie along two variables. Returns the figure."""
        variables = self._estimate.basis.design.variables
        scatter = plots.Scatter(variables, self._rows, self._dataset, self.N, x, y)
        return plots.fit_figure(self.tidy(alpha), alpha, scatter)


class Refinable(Fit):
    """A fit that keeps a sample, and so can go on to the fit of all rows."""

    _estimator: Estimator

    def _refined_type(self) -> type["Refinable"]:
        return Refinable

    def _refine_from(self) -> Estimate:
        return self._estimate

    @public
    def refine(self, steps: int | None = None, *, data: Any = None, robust: bool = False) -> Fit:
        """Go on to the fit of all rows, with statsmodels' covariance or, if `robust`, the sandwich.

        With `steps`, stop after that many cheap passes; the covariance then includes the error that remains,
        which `cov_sampling` gives alone. A result that was pickled needs its `data` again.
        """
        dataset, refiner = self._data(data), self._estimator.refiner(self.N)
        steps = None if steps is None else check_count("steps", steps)
        with dataset.reading():
            if data is not None and (n := dataset.fold(count_levels, LevelCounts.merge).n) != self.N:
                raise DataError(f"The fit was made on {self.N:,} rows, but this data has {n:,} usable ones.")
            if steps is None:
                estimate = refiner.exact(dataset, self._refine_from(), check_flag("robust", robust))
                remaining, note = np.zeros_like(estimate.cov), "This is the fit of all rows."
            else:
                estimate, remaining = refiner.partial(dataset, self._refine_from(), steps)
                note = f"After {steps} step(s) toward the fit of all rows. Standard errors include what remains."
        refined: Any = self._refined_type()(
            estimate,
            self._model,
            dataset,
            call=f"{self.model_call}.refine({'' if steps is None else f'steps={steps}'})",
            nobs=self.N,
            sections=[("Model", {"Likelihood": self._model.describe(), "Total Sample Size": self.N})],
            notes=[note],
            _estimator=self._estimator,
        )
        refined.cov_sampling = self._as_matrix(estimate.original_cov(remaining))
        return refined


class RefinableFit(Refinable, PickedFit):
    pass


def last_draw(pool: Pool) -> tuple[Chunk, np.ndarray]:
    """The rows of the last draw, each as often as it was drawn, and the weight of each appearance."""
    last = pool.only(slice(-1, None))
    repeated = np.repeat(np.arange(len(last.rows)), last.draws[0].times)
    return last.rows.take(repeated), (last.weights / last.draws[0].times)[repeated]


class SubsampleFit(RefinableFit):
    """The result of a subsampling function.

    `coef` and `cov` come from one fit on the pilot and the second draw pooled; `pooled` holds those rows. `cov`
    covers the true coefficients, and `cov_sampling` the fit of all rows. `index` and `subsample` are the second draw.
    """

    def __init__(
        self,
        estimator: Estimator,
        fit: PooledFit,
        dataset: Dataset | None,
        pilot: Estimate | None,
        size: Size,
        **details: Any,
    ) -> None:
        pool = estimator.pool
        details.setdefault(
            "index_plt", np.unique(pool.only(slice(-1)).index()) if len(pool.draws) > 1 else np.empty(0, int)
        )
        super().__init__(fit.estimate, estimator.solver.model, dataset, *last_draw(pool), **details)
        self._estimator, self._fit, self._pilot, self._size = estimator, fit, pilot, size
        self.hausman_p = fit.hausman_p

    @property
    def cov_sampling(self) -> pd.DataFrame:
        """The covariance of the distance from the fit of all rows."""
        return self._as_matrix(self._estimate.original_cov(self._fit.cov_sampling))

    @property
    def pooled(self) -> pd.DataFrame:
        """The distinct rows of all draws by position, in the formula's columns, with the weighted fit's weights."""
        pool = self._estimator.pool
        return with_weights(pool.rows.to_pandas(), pool.weights)

    @cached_property
    def _second(self) -> Estimate:
        if self._pilot is None:
            return self._estimate
        likelihood = "conditional" if self._fit.conditional else "weighted"
        return self._estimator.only(slice(-1, None)).fit(likelihood, self._estimate).estimate

    @cached_property
    def _first(self) -> Estimate:
        return self._estimate if self._pilot is None else self._estimator.only(slice(-1)).around(self._pilot)

    @property
    def coef_plt(self) -> Any:
        """The pilot's lightly penalised fit, which steered the draw. With no pilot, it is `coef`."""
        return self._as_vector((self._pilot or self._estimate).original_coef())

    @property
    def cov_plt(self) -> pd.DataFrame:
        return self._as_matrix(self._first.original_cov())

    @property
    def coef_ssp(self) -> Any:
        """The fit of the second draw alone."""
        return self._as_vector(self._second.original_coef())

    @property
    def cov_ssp(self) -> pd.DataFrame:
        return self._as_matrix(self._second.original_cov())

    @property
    def index_ssp(self) -> np.ndarray:
        return self.index

    @public
    def size_for(self, se: float | Mapping[Any, float]) -> int:
        """The `n_ssp` that brings every standard error down to `se`, or those named, as in ``{"x": 0.01}``.

        It is an error if even all the rows cannot.
        """
        if not self._estimator.pool.variances().any():
            raise SsppyError("This fit uses every row already. Ask size_for() of a fit on a subsample.")
        return size_for(self._estimator, self._fit, self._labels(), se, self._size)
