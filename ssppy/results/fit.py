"""What every fitted model offers, in R's words and in statsmodels'."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ssppy.data.chunk import Chunk
from ssppy.errors import DataError, SsppyError
from ssppy.formula.dataset import Dataset, other_data
from ssppy.formula.level_counts import LevelCounts
from ssppy.formula.row_keys import cluster_name
from ssppy.inference.estimate import ALIASED, NOT_ESTIMABLE, Estimate
from ssppy.inference.evaluation import evaluate
from ssppy.inference.hypotheses import Tests
from ssppy.inference.marginal_effects import marginal_effects, outputs_of
from ssppy.inference.sandwich import COV_TYPES
from ssppy.likelihoods.model import Model
from ssppy.matrix.design import Design
from ssppy.options import check_choice, check_flag, public
from ssppy.records import STORED_WITH_ROWS, record
from ssppy.results.abridged import abridged, listed
from ssppy.results.likelihood import LikelihoodMembers
from ssppy.results.maketables_plugin import MaketablesMembers, prefer_plugin
from ssppy.results.plots.kinds import fit_figure
from ssppy.results.predict import Prediction, for_averages, for_prediction
from ssppy.results.result import Result
from ssppy.results.sections import event_of
from ssppy.results.softmax_members import SoftmaxMembers
from ssppy.results.summary import Section, Summary
from ssppy.results.tidy import critical_value, exponentiated, tidy_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from statsmodels.stats.contrast import ContrastResults

_COVARIANCES = {
    "nonrobust": "model-based (nonrobust)",
    **{name: f"sandwich ({name})" for name in COV_TYPES[1:]},
    "cluster": "clustered",
    "unknown": "of a type that the stored fit does not record",
}
_WHY_MISSING = {
    ALIASED: "Aliased, since earlier columns determine them in the rows used",
    NOT_ESTIMABLE: "Not estimable, since they tend to infinity in the rows used, as for a level with no events",
}


@record("fit")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(LikelihoodMembers, MaketablesMembers, SoftmaxMembers, Result):
    """A fitted model: coefficients, their covariance, tests and predictions.

    Attributes
    ----------
    model_call : str
        The call that made the fit.
    nobs : int
        The usable rows of the data. `N` is the same.
    cov_type : str
        "nonrobust", "HC0" to "HC3", or "cluster".
    df_resid : float or None
        The degrees of freedom of Student's t, or None where inference uses the normal distribution.
    sigma : float or None
        The residual standard deviation of a linear model.
    """

    estimate: Estimate
    model: Model
    dataset: Dataset | None = field(default=None, metadata=STORED_WITH_ROWS)
    model_call: str
    nobs: int
    cov_type: str
    df_resid: float | None = None
    sigma: float | None = None
    title: str = "Model Summary"
    sections: Sequence[Section] = ()  # the summary's tables above the coefficients
    notes: Sequence[str] = ()

    @property
    def N(self) -> int:
        return self.nobs

    @property
    def n_clusters(self) -> tuple[int, ...]:
        """The number of clusters among the fitted rows, for each way of clustering. Empty without clustered errors."""
        return self.estimate.n_clusters

    @property
    def design(self) -> Design:
        return self.estimate.basis.design

    @property
    def formula(self) -> str:
        return self.design.variables.formula

    @property
    def terms(self) -> list[str]:
        return list(self.design.term_columns)

    def _data(self, data: Any = None) -> Dataset:
        if data is not None:
            return other_data(self.design.variables, data)
        if self.dataset is None:
            raise DataError("This result does not hold its data, as after loading. Pass the data as data=.")
        return self.dataset

    def _labels(self) -> pd.Index:
        names, model = self.design.names, self.model
        if model.outputs is None:
            return pd.Index(names)
        return pd.MultiIndex.from_product([list(model.outputs), names], names=[model.output_name, "term"])

    def _as_vector(self, values: np.ndarray) -> Any:
        names, model = self.design.names, self.model
        if model.outputs is None:
            return pd.Series(values, names)
        return pd.DataFrame(values.reshape(model.k, -1).T, names, pd.Index(model.outputs, name=model.output_name))

    def _as_matrix(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, self._labels(), self._labels())

    @property
    def coef(self) -> Any:
        """A Series, or a frame with a column per class or quantile. See `aliased` and `not_estimable` for NaN."""
        return self._as_vector(self.estimate.original_coef())

    @property
    def cov(self) -> pd.DataFrame:
        return self._as_matrix(self.estimate.original_cov())

    @property
    def aliased(self) -> list[Any]:
        return self._labels()[self.estimate.status == ALIASED].tolist()

    @property
    def not_estimable(self) -> list[Any]:
        return self._labels()[self.estimate.status == NOT_ESTIMABLE].tolist()

    @property
    def params(self) -> Any:
        prefer_plugin()
        return self.coef

    def cov_params(self) -> pd.DataFrame:
        return self.cov

    @property
    def bse(self) -> Any:
        return self._as_vector(self.estimate.std_errors.copy())

    @property
    def tvalues(self) -> Any:
        return self._as_vector(self.tidy()["statistic"].to_numpy())

    @property
    def pvalues(self) -> Any:
        return self._as_vector(self.tidy()["p_value"].to_numpy())

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Lower and upper limits, in columns 0 and 1."""
        return self.tidy(alpha)[["conf_low", "conf_high"]].set_axis([0, 1], axis=1)

    def tidy(self, alpha: float = 0.05, *, exponentiate: bool = False) -> pd.DataFrame:
        """Return a row per coefficient: estimate, std_error, statistic, p_value, conf_low and conf_high.

        Parameters
        ----------
        alpha : float
            The limits cover with probability 1 - `alpha`.
        exponentiate : bool
            Whether to give exp() of the estimate and its limits, as for odds ratios or rate ratios. As in R's broom,
            `std_error` and the test stay those of the logarithm.
        """
        table = self._tidy(alpha)
        return exponentiated(table) if check_flag("exponentiate", exponentiate) else table

    def _tidy(self, alpha: float) -> pd.DataFrame:
        return tidy_table(self.estimate.original_coef(), self.estimate.std_errors, self._labels(), alpha, self.df_resid)

    def _flat_names(self) -> list[str]:
        return [f"{label[0]}: {label[1]}" if isinstance(label, tuple) else label for label in self._labels()]

    def _tests(self) -> Tests:
        return Tests(self.estimate, self._flat_names(), self.df_resid, *self._fitted_rows())

    def _fitted_rows(self) -> tuple[int, LevelCounts | None]:
        """The number of rows whose residuals made the covariance and, if known, their counts by level."""
        return self.nobs, None

    def t_test(self, r_matrix: Any) -> "ContrastResults":
        """Test each linear hypothesis on its own, and return statsmodels' result.

        Parameters
        ----------
        r_matrix : str, list of str, array or tuple
            Equations such as ``"x = z, w = -0.5"``, a matrix R for R b = 0, or (R, r) for R b = r.
        """
        return self._tests().t_test(r_matrix)

    def wald_test(self, r_matrix: Any, use_f: bool | None = None, scalar: bool = True) -> "ContrastResults":
        """Test several hypotheses jointly, or one term as `anova` does, and return statsmodels' result.

        Parameters
        ----------
        r_matrix : str, list of str, array or tuple
            A term such as ``"carrier"``, a list of terms, or hypotheses as for `t_test`.
        use_f : bool, optional
            Whether the statistic is F or chi-squared. By default it is F if the fit has `df_resid`.
        scalar : bool
            False gives the statistic as a 1 by 1 array.
        """
        return self._tests().wald_test(r_matrix, use_f, scalar)

    def anova(self) -> pd.DataFrame:
        """Return a type II Wald test of each term, as R's ``car::Anova`` does, over all classes or quantiles.

        Returns
        -------
        pandas.DataFrame
            `df` counts what is estimable. `statistic` is F if the fit has `df_resid`, and otherwise chi-squared.
            Where the sandwich is too noisy for so many hypotheses, `p_value` is that of Rao and Scott's test, and
            `rao_scott` is True. A term that cannot be tested has NaN.
        """
        return self._tests().anova()

    @public
    def predict(
        self,
        data: Any = None,
        *,
        interval: str | None = None,
        alpha: float = 0.05,
        type: str = "response",
        unseen: str = "error",
    ) -> pd.Series | pd.DataFrame:
        """Predict each row. A row that lacks a predictor gets NaN.

        Parameters
        ----------
        data : table, path or other source, optional
            By default the fit's own.
        interval : {"confidence", "prediction"}, optional
            Gives a frame of mean, lower and upper. "prediction" is for a new observation, in fits that have `sigma`.
        alpha : float
            The limits cover with probability 1 - `alpha`.
        type : {"response", "link"}
            "link" gives the linear predictor.
        unseen : {"error", "nan"}
            What a row gets if a factor has a level that the fit has not seen.
        """
        model = Model() if check_choice("type", type, ["response", "link"]) == "link" else self.model
        if interval is not None:
            check_choice("interval", interval, ["confidence"] + ["prediction"] * (self.sigma is not None))
        quantile = None if interval is None else critical_value(alpha, self.df_resid)
        noise = (self.sigma or 0.0) ** 2 if interval == "prediction" else 0.0
        as_nan = check_choice("unseen", unseen, ["error", "nan"]) == "nan"
        dataset = self._data() if data is None else for_prediction(self.estimate, data)
        outputs = outputs_of(model) if model is self.model else self.model.outputs
        return Prediction(self.estimate.basis, self.estimate.coef, model, quantile, noise, as_nan).table(
            dataset, self.estimate.cov, outputs
        )

    def _rows(self, data: Any, with_response: bool) -> Dataset:
        """The rows of the fit; or all rows of `data`, with the weights if it has their columns."""
        return self._data() if data is None else for_averages(self.estimate, data, with_response)

    @public
    def marginal_effects(
        self, variables: Any = None, by: Any = None, data: Any = None, *, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Return average slopes and level contrasts on the response's scale, with delta-method errors.

        Parameters
        ----------
        variables : str or list of str, optional
            Columns of the data, whatever terms they enter through. By default, all but those of an offset alone.
        by : str or list of str, optional
            Columns within whose groups to average.
        data : table, path or other source, optional
            The rows to average over. By default the fit's own.
        alpha : float
            The limits cover with probability 1 - `alpha`.

        Returns
        -------
        pandas.DataFrame
            The columns of `tidy`. A number's row has its name. A level's row, such as ``g[T.b]``, compares it with
            the first level. Groups, and classes or quantiles, are outer levels of the index.
        """
        effects = marginal_effects(self.estimate, self.model, self._rows(data, False), variables, by)
        return tidy_table(*effects, alpha, self.df_resid)

    @public
    def evaluate(self, data: Any = None) -> pd.Series | pd.DataFrame:
        """Measure how well the fit predicts `data`, or its own rows.

        Parameters
        ----------
        data : table, path or other source, optional
            Rows with the response.

        Returns
        -------
        pandas.Series
            `n`, `deviance` and `rmse`. A binary response adds `auc` and `brier`, softmax `brier` and `accuracy`, and
            a quantile `check_loss` and `share_below`. Several quantiles give a frame with a column for each.
        """
        return evaluate(self.estimate, self.model, self._rows(data, True))

    def part(self, output: Any) -> "Fit":
        """One quantile's or one class's coefficients as a fit of their own. A class's predictions are log-odds."""
        outputs = list(self.model.outputs or ())
        if output not in outputs:
            raise SsppyError(f"part() takes one of {outputs}, not {output!r}.")
        return Fit(
            estimate=self.estimate.of_predictor(outputs.index(output)),
            model=Model(),
            dataset=self.dataset,
            model_call=f"{self.model_call}.part({output!r})",
            nobs=self.nobs,
            cov_type=self.cov_type,
            df_resid=self.df_resid,
        )

    @public
    def plot(
        self,
        alpha: float | str = 0.05,
        *,
        kind: str | None = None,
        x: str | None = None,
        y: str | None = None,
        data: Any = None,
    ) -> "Figure":
        """Draw the fit, and return the matplotlib figure.

        Parameters
        ----------
        alpha : float
            Intervals and bands cover with probability 1 - `alpha`. Text in this place is taken as `kind`.
        kind : {"coefficients", "sample", "calibration", "residuals", "effect"}, optional
            By default the coefficients, beside the sample if the fit has one.
        x, y : str, optional
            The axes of "sample". `x` is also the variable of "effect", and what "residuals" are binned along.
        data : table, path or other source, optional
            The rows for the last three kinds. By default the fit's own.
        """
        kind, alpha = (alpha, 0.05) if isinstance(alpha, str) else (kind, alpha)
        return fit_figure(self, kind, alpha, x, y, data)

    def _sampled_rows(self, required: bool) -> Chunk | None:
        if required:
            raise SsppyError('This fit has no sampled rows to plot. For the effect of x, use kind="effect".')
        return None

    def _coefficient_sections(self) -> list[Section]:
        heading, letter = "Coefficients", "z" if self.df_resid is None else "t"
        table = self.tidy().iloc[:, :4].set_axis(["Estimate", "Std. Error", f"{letter} value", "p"], axis=1)
        table[f"Pr(>|{letter}|)"] = ["NA" if p != p else "<0.0001" if p < 1e-4 else f"{p:.4f}" for p in table.pop("p")]
        if self.model.outputs is None:
            return [(heading, table)]
        name = self.model.output_name
        return [
            (f"{heading}, {name} {key}", part.droplevel(0).rename_axis(None))
            for key, part in table.groupby(level=0, sort=False)
        ]

    def _sections(self) -> Sequence[Section]:
        return self.sections

    def _notes(self) -> list[str]:
        ways = zip(self.design.variables.clusters, self.n_clusters)
        by = " and".join(f" by {cluster_name(labels)} ({count:,} clusters)" for labels, count in ways)
        notes = [f"Standard errors: {_COVARIANCES[self.cov_type]}{by}."]
        if event := event_of(self.model, self.design.variables):
            notes[0] = f"The event is {event}. {notes[0]}"
        if self.estimate.on_edge:
            notes.append(
                "The maximum lies on the edge: some rows' means are at the end of their valid range, and are held "
                "there. Standard errors and tests are only rough at such a point."
            )
        return [*notes, *self._theta_notes(), *self.notes]

    def summary(self, *, full: bool = False) -> Summary:
        """Return the call, the sizes and the coefficients. It prints as text, and shows as HTML in a notebook.

        Parameters
        ----------
        full : bool
            Whether to show every coefficient. By default, a model of more than 50 shows the first of each term.
        """
        names, coefficients, notes = np.array(self._flat_names()), self._coefficient_sections(), list[str]()
        if not check_flag("full", full):
            coefficients, notes = abridged(coefficients, self.design, self.model.k)
        notes += self._notes()
        for status, reason in _WHY_MISSING.items():
            if (marked := names[self.estimate.status == status]).size:
                notes.append(f"{reason}: {listed(marked.tolist(), status.replace(' ', '_'), full)}.")
        sections = [("Call", self.model_call), *self._sections(), *coefficients]
        return Summary(self.title, sections, notes)

    @property
    def endog_names(self) -> str:
        return str(self.design.variables.response)
