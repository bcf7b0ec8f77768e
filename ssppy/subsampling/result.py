"""The fit of a subsample."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ssppy.data.chunk import Chunk
from ssppy.errors import DataError, NotAvailableError, SsppyError
from ssppy.exact.refine import refined
from ssppy.formula.level_counts import LevelCounts
from ssppy.inference.estimate import Estimate
from ssppy.inference.quantile import QuantileSolver
from ssppy.inference.solver import Solver
from ssppy.matrix.design import count_levels
from ssppy.options import check_count, public
from ssppy.records import STORED_WITH_ROWS, record
from ssppy.results.fit import Fit
from ssppy.subsampling.estimator import Estimator
from ssppy.subsampling.quantile_steps import take_quantile_steps
from ssppy.subsampling.refine_steps import take_steps
from ssppy.subsampling.sampled_rows import SampledRows, require_rows, with_weights
from ssppy.subsampling.sizes import DrawSize
from ssppy.subsampling.sizing import size_for


@record("subsample fit")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SubsampleFit(Fit):
    """A model fitted on sampled rows: the pilot and the second draw, pooled.

    `cov` is the covariance about the true coefficients, and `cov_sampling` that about the fit of all rows.

    Attributes
    ----------
    index, index_plt : numpy.ndarray
        The positions of the second draw's rows and of the pilot's, from 0 in the data as passed.
    subsample_size_expect : int
        The expected size of the second draw.
    likelihood : str or None
        The likelihood that was maximised. It is None for a replay.
    hausman_p : float or None
        The p-value of the test that ``likelihood="auto"`` made.
    comp_time : float or None
        The seconds that the call took.
    N0, N1, y_count_ssp : int or None
        For a binary response, the numbers of non-events, of events, and of events in the second draw.
    tau : float, list of float or None
        The quantiles of `ssp_quantreg`.
    """

    index: np.ndarray
    index_plt: np.ndarray
    subsample_size_expect: int
    likelihood: str | None = None
    hausman_p: float | None = None
    comp_time: float | None = None
    N0: int | None = None
    N1: int | None = None
    y_count_ssp: float | None = None
    tau: float | list[float] | None = None

    solver: Solver
    pilot: Estimate  # the coefficients that the scores came from
    pilot_fit: Estimate | None = None  # the same with their covariance; None until it is needed
    second_fit: Estimate | None = None  # of the second draw alone; None until it is needed
    working_cov_sampling: np.ndarray | None = None  # in the columns of `estimate`; None for a replay
    draw_size: DrawSize | None = None  # None where `size_for` does not apply
    replicates: list[np.ndarray] | None = None  # the positions in each of R's B draws, in a replay of quantiles
    bounded: bool = False  # whether the linear predictor is held above a bound on every row
    estimator: Estimator | None = field(default=None, metadata=STORED_WITH_ROWS)
    sampled: SampledRows | None = field(default=None, metadata=STORED_WITH_ROWS)

    def _fields(self) -> dict[str, Any]:
        """The constructor's arguments, from which to make a subclass."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def _stored(self, rows: bool) -> "SubsampleFit":
        stored = self
        if not rows:
            # A stage that has too few rows to be fitted alone must not prevent saving.
            with suppress(SsppyError):
                stored = replace(stored, pilot_fit=self._pilot_fit)
            with suppress(SsppyError):
                stored = replace(stored, second_fit=self._second_fit)
        return stored

    @property
    def cov_sampling(self) -> pd.DataFrame:
        """The covariance of the difference from the fit of all rows."""
        if self.working_cov_sampling is None:
            raise AttributeError("A replay has no cov_sampling, since R has none.")
        return self._as_matrix(self.estimate.original_cov(self.working_cov_sampling))

    def _fitted_rows(self) -> tuple[int, None]:
        return min(len(self.index) + len(self.index_plt), self.nobs), None

    @property
    def scale(self) -> float:
        raise NotAvailableError("Only the fit of all rows has a dispersion, scale. Call refine() to get it.")

    @property
    def index_ssp(self) -> np.ndarray | list[np.ndarray]:
        return self.replicates or self.index

    @cached_property
    def subsample(self) -> pd.DataFrame:
        """The rows at `index`, with a column of sampling weights. After loading, the model's columns only."""
        return require_rows(self.sampled, "subsample").to_frame()

    @property
    def pooled(self) -> pd.DataFrame:
        """The distinct rows of all draws by position, in the model's columns, with their sampling weights."""
        pool = require_rows(self.estimator, "pooled").pool
        return with_weights(pool.rows.to_pandas(), pool.weights)

    @cached_property
    def _pilot_fit(self) -> Estimate:
        return self.pilot_fit or require_rows(self.estimator, "cov_plt").only(slice(-1)).with_covariance(self.pilot)

    @cached_property
    def _second_fit(self) -> Estimate:
        if self.second_fit is not None:
            return self.second_fit
        second = require_rows(self.estimator, "coef_ssp").only(slice(-1, None))
        return second.fit("weighted" if self.likelihood == "weighted" else "conditional", self.estimate).estimate

    @property
    def coef_plt(self) -> Any:
        """The pilot's ridge fit, from which the scores came. With no pilot, it is `coef`."""
        return self._as_vector(self.pilot.original_coef())

    @property
    def cov_plt(self) -> pd.DataFrame:
        return self._as_matrix(self._pilot_fit.original_cov())

    @property
    def coef_ssp(self) -> Any:
        """The fit of the second draw alone."""
        return self._as_vector(self._second_fit.original_coef())

    @property
    def cov_ssp(self) -> pd.DataFrame:
        return self._as_matrix(self._second_fit.original_cov())

    @property
    def coef_plt_sum(self) -> pd.DataFrame:
        return self._sum_zero_coef(self.coef_plt)

    @property
    def cov_plt_sum(self) -> pd.DataFrame:
        return self._sum_zero_cov(self.cov_plt)

    @property
    def coef_ssp_sum(self) -> pd.DataFrame:
        return self._sum_zero_coef(self.coef_ssp)

    @property
    def cov_ssp_sum(self) -> pd.DataFrame:
        return self._sum_zero_cov(self.cov_ssp)

    def _sampled_rows(self, required: bool) -> Chunk | None:
        return require_rows(self.sampled, "A plot of the sample").rows if required or self.sampled else None

    @public
    def refine(self, steps: int | None = None, *, data: Any = None, robust: bool | None = None) -> Fit:
        """Go on to the fit of all rows, or take some steps toward it.

        Parameters
        ----------
        steps : int, optional
            Stop after this many steps, which take one pass each and one more in all, or two with
            clusters. No step raises the loss of all rows. `cov` then includes the error that remains, which
            `cov_sampling` gives alone. A quantile of a tied response has no such steps, and goes all the way.
        data : table or path, optional
            The fit's data, for a result that was loaded.
        robust : bool, optional
            By default the exact fit keeps the sandwich: HC0, with a pooled variance for any row whose leverage is
            above 0.05. True gives plain HC0, and False the model-based covariance.

        Returns
        -------
        Fit
            An `ExactFit`, or with `steps` a `SubsampleFit`.
        """
        if steps is None:
            return refined(self, self.solver, data, robust)
        steps = check_count("steps", steps)
        if self.bounded:
            raise SsppyError("A partial step could break the bound on some row. Call refine() without steps.")
        estimator, dataset = require_rows(self.estimator, "refine(steps=)"), self._data(data)
        # A replay's coefficients are in R's columns and may be far off, so it starts from a fit of its last draw.
        start = estimator.fit("weighted").estimate if self.working_cov_sampling is None else self.estimate
        with dataset.reading():
            if data is not None and (n := dataset.fold(count_levels, LevelCounts.merge).n) != self.nobs:
                raise DataError(f"The fit was made on {self.nobs:,} rows, but this data has {n:,} usable ones.")
            is_quantile = isinstance(self.solver, QuantileSolver)
            estimate, remaining = (take_quantile_steps if is_quantile else take_steps)(estimator, dataset, start, steps)
        return replace(
            self,
            estimate=estimate,
            working_cov_sampling=remaining,
            dataset=dataset,
            draw_size=None,
            cov_type="cluster" if estimate.n_clusters else "HC0" if is_quantile else "HC2",
            df_resid=estimate.cluster_df or (None if self.df_resid is None else self.nobs - len(estimate.coef)),
            model_call=f"{self.model_call}.refine(steps={steps})",
            title=Fit.title,
            sections=[("Model", {"Likelihood": self.model.describe(), "Total Sample Size": self.nobs})],
            notes=[f"After {steps} step(s) toward the fit of all rows. Standard errors include what remains."],
        )

    def _require_size(self) -> tuple[Estimator, DrawSize]:
        if self.draw_size is None:
            raise SsppyError("size_for() does not apply to a replay, or to a fit that refine() has moved.")
        estimator = require_rows(self.estimator, "size_for()")
        if not estimator.pool.variances().any():
            raise SsppyError("This fit uses every row already. Ask size_for() of a fit on a subsample.")
        return estimator, self.draw_size

    @public
    def size_for(self, se: float | Mapping[Any, float]) -> int:
        """Forecast the `n_ssp` that brings the standard errors down to `se`.

        Parameters
        ----------
        se : float or dict
            The target for every coefficient, or for those named, as in ``{"x": 0.01}``.

        Returns
        -------
        int
            The size. It is an error if even all the rows cannot reach `se`.
        """
        estimator, size = self._require_size()
        return size_for(estimator, self.estimate, self.likelihood != "weighted", self._labels(), se, size)
