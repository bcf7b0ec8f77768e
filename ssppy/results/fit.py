"""What every fitted model offers, in R's words and in statsmodels'."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ssppy.errors import DataError, SsppyError
from ssppy.formula.dataset import Dataset, other_data
from ssppy.formula.row_keys import cluster_name
from ssppy.inference.estimate import ALIASED, NOT_ESTIMABLE, Estimate
from ssppy.inference.hypotheses import for_statsmodels
from ssppy.inference.sandwich import COV_TYPES
from ssppy.likelihoods.binomial import Binomial
from ssppy.likelihoods.model import Model
from ssppy.likelihoods.softmax import Softmax
from ssppy.matrix.design import Design
from ssppy.options import check_choice, check_range, public
from ssppy.records import STORED_WITH_ROWS, record
from ssppy.results import plots
from ssppy.results.likelihood import LikelihoodMembers
from ssppy.results.predict import for_prediction, linear_predictions
from ssppy.results.result import Result
from ssppy.results.summary import Section, Summary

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
class Fit(LikelihoodMembers, Result):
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
        return self.coef

    @property
    def classes(self) -> list[Any]:
        """The classes of a softmax fit, the baseline first."""
        return list(self._softmax().classes)

    @property
    def coef_sum(self) -> pd.DataFrame:
        """A softmax fit's coefficients for all classes, which sum to zero over them."""
        return self._sum_zero_coef(self.coef)

    @property
    def cov_sum(self) -> pd.DataFrame:
        return self._sum_zero_cov(self.cov)

    def _softmax(self) -> Softmax:
        if not isinstance(self.model, Softmax):
            raise AttributeError("Only a softmax fit has classes, and coefficients that sum to zero over them.")
        return self.model

    def _sum_zero_coef(self, coef: pd.DataFrame) -> pd.DataFrame:
        to_sum_zero = self._softmax().to_sum_zero()
        return pd.DataFrame(coef.to_numpy() @ to_sum_zero.T, coef.index, pd.Index(self.classes, name="class"))

    def _sum_zero_cov(self, cov: pd.DataFrame) -> pd.DataFrame:
        to_sum_zero, k, terms = self._softmax().to_sum_zero(), self.model.k, self.design.names
        blocks = cov.to_numpy().reshape(k, len(terms), k, len(terms))
        mapped = np.einsum("ca,aibj,eb->ciej", to_sum_zero, blocks, to_sum_zero, optimize=True)
        labels = pd.MultiIndex.from_product([self.classes, terms], names=cov.index.names)
        return pd.DataFrame(mapped.reshape(len(labels), -1), labels, labels)

    def cov_params(self) -> pd.DataFrame:
        return self.cov

    @property
    def bse(self) -> Any:
        return self._as_vector(self.tidy()["std_error"].to_numpy())

    @property
    def tvalues(self) -> Any:
        return self._as_vector(self.tidy()["statistic"].to_numpy())

    @property
    def pvalues(self) -> Any:
        return self._as_vector(self.tidy()["p_value"].to_numpy())

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Lower and upper limits, in columns 0 and 1."""
        return self.tidy(alpha)[["conf_low", "conf_high"]].set_axis([0, 1], axis=1)

    def _quantile(self, alpha: float) -> float:
        tail = check_range("alpha", alpha, 0, 1, "()") / 2
        return stats.norm.isf(tail) if self.df_resid is None else stats.t.isf(tail, self.df_resid)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row per coefficient: estimate, std_error, statistic, p_value, conf_low and conf_high."""
        return self._tidy(self.estimate, alpha)

    def _tidy(self, estimate: Estimate, alpha: float = 0.05) -> pd.DataFrame:
        coef, se = estimate.original_coef(), np.sqrt(np.maximum(np.diag(estimate.original_cov()), 0))
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic, margin = coef / se, self._quantile(alpha) * se
        p = 2 * (stats.norm.sf(abs(statistic)) if self.df_resid is None else stats.t.sf(abs(statistic), self.df_resid))
        columns = {"estimate": coef, "std_error": se, "statistic": statistic, "p_value": p}
        return pd.DataFrame(columns | {"conf_low": coef - margin, "conf_high": coef + margin}, self._labels())

    def _flat_names(self) -> list[str]:
        return [f"{label[0]}: {label[1]}" if isinstance(label, tuple) else label for label in self._labels()]

    def t_test(self, r_matrix: Any) -> Any:
        """statsmodels' test of each hypothesis: text such as ``"x = z, w = 1"``, a matrix, or (matrix, values)."""
        results, constraints = for_statsmodels(self.estimate, self._flat_names(), self.df_resid, r_matrix)
        return results.t_test(constraints)

    def wald_test(self, r_matrix: Any, use_f: bool | None = None, scalar: bool = True) -> Any:
        """statsmodels' joint test of the hypotheses, given as for `t_test`."""
        results, constraints = for_statsmodels(self.estimate, self._flat_names(), self.df_resid, r_matrix)
        return results.wald_test(constraints, use_f=use_f, scalar=scalar)

    @public
    def predict(
        self, data: Any = None, *, interval: str | None = None, alpha: float = 0.05, type: str = "response"
    ) -> Any:
        """Predict each row of `data`, or of the fit's own data; a row that lacks a predictor gets NaN.

        `interval="confidence"` gives a frame of mean, lower and upper; linear fits that report `sigma` also take
        "prediction", for a new observation. `type="link"` gives the linear predictor.
        """
        on_link = check_choice("type", type, ["response", "link"]) == "link"
        sigma = self.sigma
        if interval is not None:
            check_choice("interval", interval, ["confidence"] + ["prediction"] * (sigma is not None))
        dataset = self._data() if data is None else for_prediction(self.estimate, data)
        eta, cov, labels = linear_predictions(self.estimate, dataset, with_cov=interval is not None)
        if interval == "prediction":
            cov[0, 0] += sigma**2  # type: ignore[operator]
        model = Model() if on_link else self.model
        with np.errstate(all="ignore"):
            parts = {"mean": model.mean(eta)}
            if interval is not None:
                parts["lower"], parts["upper"] = model.mean_limits(eta, cov, self._quantile(alpha))
        outputs = self.model.outputs if on_link or len(parts["mean"]) == len(eta) else self.model.classes
        if outputs is None:
            table = pd.DataFrame({name: part[0] for name, part in parts.items()}, labels)
            return table if interval else table["mean"].rename(None)
        tables = {name: pd.DataFrame(part.T, labels, list(outputs)) for name, part in parts.items()}
        return pd.concat(tables, axis=1) if interval else tables["mean"]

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

    def plot(self, alpha: float = 0.05) -> Any:
        """Draw the coefficients with their intervals, and return the matplotlib figure."""
        return plots.fit_figure(self.tidy(alpha), alpha)

    def _coefficient_sections(self, estimate: Estimate, heading: str = "Coefficients") -> list[Section]:
        letter = "z" if self.df_resid is None else "t"
        table = self._tidy(estimate).iloc[:, :4].set_axis(["Estimate", "Std. Error", f"{letter} value", "p"], axis=1)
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
        if isinstance(model := self.model, Binomial) and model.levels and model.binary:
            failure, *events = model.levels
            event = f"= {events[0]!r}" if len(events) == 1 else f"other than {failure!r}"
            if self.design.variables.shapes[self.endog_names] in ("number", "factor"):
                notes[0] = f"The event is {self.endog_names} {event}. {notes[0]}"
        if self.estimate.on_edge:
            notes.append(
                "The maximum lies on the edge: some rows' means are at the end of their valid range, and are held "
                "there. Standard errors and tests are only rough at such a point."
            )
        return [*notes, *self._theta_notes(), *self.notes]

    def summary(self) -> Summary:
        """The call, the sizes and the coefficients. It prints as text, and shows as HTML in a notebook."""
        names, notes = np.array(self._flat_names()), self._notes()
        for status, reason in _WHY_MISSING.items():
            if (marked := names[self.estimate.status == status]).size:
                notes.append(f"{reason}: {', '.join(marked)}.")
        sections = [("Call", self.model_call), *self._sections(), *self._coefficient_sections(self.estimate)]
        return Summary(self.title, sections, notes)

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        table = self.tidy().set_axis(["b", "se", "t", "p", "ci95l", "ci95u"], axis=1)
        return table.set_axis(pd.Index(self._flat_names(), name="Coefficient"))

    @property
    def endog_names(self) -> str:
        return str(self.design.variables.response)

    __maketables_depvar__ = endog_names

    def __maketables_stat__(self, key: str) -> Any:
        return getattr(self, {"r2": "rsquared", "adj_r2": "rsquared_adj", "rmse": "sigma"}.get(key, key), None)
