"""The result of `coxph`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd
from scipy import stats

from ssppy.errors import DataError, NotAvailableError
from ssppy.exact.nesting import Spread
from ssppy.formula.dataset import Dataset
from ssppy.formula.level_counts import LevelCounts
from ssppy.options import check_choice, public
from ssppy.records import record
from ssppy.results.fit import Fit
from ssppy.results.likelihood import LikelihoodStatistics
from ssppy.results.predict import for_prediction
from ssppy.results.sections import usage_notes
from ssppy.results.summary import Section
from ssppy.results.tidy import critical_value
from ssppy.solvers.rows import AllRows
from ssppy.survival.baseline import Baseline
from ssppy.survival.concordance import concordance
from ssppy.survival.curves import Curves
from ssppy.survival.event_times import EventTimes, Placed, response_only
from ssppy.survival.model import Cox, in_unit_of_times
from ssppy.survival.proportionality import TRANSFORMS, score_tests
from ssppy.survival.risk_sets import RiskSets

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@record("cox fit")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CoxFit(Fit):
    """A Cox model fitted on all rows. Coefficients are log hazard ratios, and `predict` gives exp(x'b + offset).

    `llf` is the log partial likelihood, and `deviance` is -2 times it. As in R, `bic` counts events, not rows.
    """

    model: Cox
    counts: LevelCounts
    statistics: LikelihoodStatistics
    baseline: Baseline
    spreads: dict[str, Spread] = field(default_factory=dict)

    scale = 1.0

    @property
    def n_events(self) -> int:
        return self.statistics.n

    def baseline_hazard(self) -> pd.DataFrame:
        """Return the cumulative hazard of a row whose columns and offset are 0: R's ``basehaz(centered = FALSE)``.

        Returns
        -------
        pandas.DataFrame
            A row for each event time: `time`, `hazard`, and in a model with strata, `strata`. After a default
            `save`, the times are fewer, and each pools at least ten events.
        """
        return self.baseline.table()

    @public
    def predict_survival(
        self, data: Any, times: Any, *, interval: str | None = None, alpha: float = 0.05, unseen: str = "error"
    ) -> pd.DataFrame:
        """Return the probability that each row has had no event by each time. R's ``survfit`` with ``newdata``.

        Parameters
        ----------
        data : table, path or other source
            Rows with the covariates and strata, or None for the fit's own. A row that lacks one gets NaN.
        times : float, timedelta, date or array_like
            Times of 0 or more. If the fit's times were durations or dates, these may be too. After a stratum's last
            event, its curves stay level.
        interval : {"confidence"}, optional
            Adds confidence limits, which like R's are symmetric in the logarithm of the probability.
        alpha : float
            The limits cover with probability 1 - `alpha`.
        unseen : {"error", "nan"}
            What a row gets if its stratum, or the level of a factor, is new.

        Returns
        -------
        pandas.DataFrame
            A row for each row of `data`, and a column for each time. With `interval`, those columns come under
            each of "mean", "lower" and "upper".
        """
        numbers = in_unit_of_times(given := np.atleast_1d(times), self.design.variables)
        as_nan, dataset = check_choice("unseen", unseen, ["error", "nan"]) == "nan", self._with_strata(data)
        if (
            interval is not None
            and check_choice("interval", interval, ["confidence"])
            and self.baseline.moments is None
        ):
            raise NotAvailableError("This file does not hold the baseline hazard's variance. Fit the model again.")
        curves = Curves(self.baseline, self.estimate, critical_value(alpha, None) if interval else None, as_nan)
        values, columns = curves.table(dataset, numbers), pd.Index(given, name="time")
        columns = pd.MultiIndex.from_product([["mean", "lower", "upper"], columns]) if interval else columns
        return pd.DataFrame(values, dataset.source.labels(len(values)), columns, copy=False)

    def _with_strata(self, data: Any) -> Dataset:
        return self._data() if data is None else for_prediction(self.estimate, data, *self.design.variables.strata)

    def _risk_sets(self, dataset: Dataset) -> tuple[AllRows, RiskSets]:
        times, basis = EventTimes.of_rows(self.model, dataset), self.estimate.basis
        rows, coef = AllRows(dataset, basis.unmixed(), Placed(times)), basis.mix @ self.estimate.coef
        coef[0] += self.baseline.origin
        return rows, RiskSets.at(rows, times, coef)

    @public
    def test_ph(self, transform: str = "km", *, data: Any = None) -> pd.DataFrame:
        """Test whether each term's hazard ratio changes with time. R's ``cox.zph``.

        Parameters
        ----------
        transform : {"km", "rank", "identity", "log"}
            The scale of time on which a log hazard ratio might have a trend. "km" is the Kaplan-Meier curve's.
        data : table, path or other source, optional
            The data of the fit, if the result no longer holds it.

        Returns
        -------
        pandas.DataFrame
            `df`, the chi-squared `statistic` and `p_value`, for each term and for all of them, as "GLOBAL". As in R,
            the score test relies on the model's variance, whatever the fit's `cov_type`.
        """
        transform = check_choice("transform", transform, TRANSFORMS)
        with self._data(data).reading() as dataset:
            rows, sets = self._risk_sets(dataset)
            if not np.isclose(-sets.loss, self.llf, rtol=1e-9):
                raise DataError("test_ph() needs the rows that were fitted, but these have another likelihood.")
            return score_tests(self.estimate, dataset, rows, sets, transform)

    @public
    def evaluate(self, data: Any = None) -> pd.Series:
        """Measure how well the fit ranks the times of `data`, or of its own rows.

        Parameters
        ----------
        data : table, path or other source, optional
            Rows with the response.

        Returns
        -------
        pandas.Series
            `n`, `events`, `deviance` and Harrell's `concordance`, within strata. Beyond a million events or censored
            rows, those are sampled, and `concordance_error` bounds the standard error that this adds; else it is 0.
        """
        with self._rows(data, True).reading() as dataset:
            sets, n = self._risk_sets(dataset)[1], response_only(dataset).fold(len, int.__add__, "Counting")
            value, error = concordance(self.estimate, dataset, sets.times, n)
        measures = {"n": n, "events": sets.times.n_events, "deviance": 2 * sets.loss}
        return pd.Series(measures | {"concordance": value, "concordance_error": error})

    def marginal_effects(self, *arguments: Any, **options: Any) -> NoReturn:
        """Not available, since a Cox model has no mean response."""
        raise NotAvailableError(
            "A Cox model has no mean response, and so no marginal effects. tidy(exponentiate=True) gives hazard "
            "ratios, and predict_survival() gives probabilities to compare."
        )

    @public
    def plot(self, alpha: float | str = 0.05, *, kind: str | None = None, data: Any = None) -> "Figure":  # type: ignore[override]
        """Draw the coefficients or survival curves, and return the matplotlib figure.

        Parameters
        ----------
        alpha : float
            The intervals cover with probability 1 - `alpha`. Text in this place is taken as `kind`.
        kind : {"coefficients", "survival"}, optional
            By default the coefficients, or the curves if `data` is given.
        data : table, path or other source, optional
            Up to ten rows, each of which gets a curve with its interval, labelled by its index. By default each
            stratum gets a curve alone, at the mean linear predictor.
        """
        kind, alpha = (alpha, 0.05) if isinstance(alpha, str) else (kind, alpha)
        kind = kind or ("coefficients" if data is None else "survival")
        if check_choice("kind", kind, ["coefficients", "survival"]) == "coefficients":
            return super().plot(alpha, kind=kind, data=data)
        curves = Curves(
            self.baseline, self.estimate, None if self.baseline.moments is None else critical_value(alpha, None)
        )
        return curves.figure(None if data is None else self._with_strata(data))

    def _statistics(self) -> LikelihoodStatistics:
        return self.statistics

    def _spreads(self) -> dict[str, Spread]:
        return self.spreads

    def _fitted_rows(self) -> tuple[int, LevelCounts]:
        return self.nobs, self.counts

    def _sections(self) -> Sequence[Section]:
        rows: dict[str, Any] = {"Likelihood": self.model.describe(), "Number of Observations": self.nobs}
        rows |= {"Number of Events": self.n_events} | (
            {"Strata": len(self.baseline.keys) + self.baseline.n_left_out} if self.baseline.labels else {}
        )
        rows |= {"Log partial likelihood": f"{self.llf:,.2f}", "AIC": f"{self.aic:,.2f}"}
        if self.cov_type == "nonrobust":
            gain, df = max(self.null_deviance - self.deviance, 0), self.statistics.rank
            p = stats.chi2.sf(gain, df)
            rows["Likelihood-ratio test"] = f"{gain:,.2f} on {df} df, p {'< 0.0001' if p < 1e-4 else f'= {p:.4f}'}"
        return [("Model", rows)]

    def _coefficient_sections(self) -> list[Section]:
        ((heading, table),) = super()._coefficient_sections()
        ratios = self.tidy(exponentiate=True)[["estimate", "conf_low", "conf_high"]]
        return [(heading, pd.concat([table, ratios.set_axis(["Hazard ratio", "2.5%", "97.5%"], axis=1)], axis=1))]

    def _notes(self) -> list[str]:
        return [*super()._notes(), *usage_notes(self.counts)]
