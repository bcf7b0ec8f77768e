"""What every fitted model offers, in R's words and in statsmodels'."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ssppy.errors import DataError, SsppyError
from ssppy.formula.dataset import Dataset, other_data
from ssppy.inference.estimate import ALIASED, NOT_ESTIMABLE, Estimate
from ssppy.inference.hypotheses import for_statsmodels
from ssppy.likelihoods.model import Model
from ssppy.options import check_choice, check_range, public, suggestion
from ssppy.results import plots
from ssppy.results.predict import for_prediction, linear_predictions
from ssppy.results.summary import Section, Summarised, Summary

_WHY_MISSING = {
    ALIASED: "Aliased, since earlier columns determine them in the rows used",
    NOT_ESTIMABLE: "Not estimable, since they tend to infinity in the rows used, as for a level with no events",
}


class Fit(Summarised):
    """A fitted model. Keywords beyond those named become attributes: each function's own result fields."""

    def __init__(
        self,
        estimate: Estimate,
        model: Model,
        dataset: Dataset | None,
        *,
        call: str,
        nobs: int,
        title: str = "Model Summary",
        sections: Sequence[Section] = (),
        notes: Sequence[str] = (),
        df_resid: float | None = None,
        **fields: Any,
    ) -> None:
        self._estimate, self._model, self._dataset = estimate, model, dataset
        self._title, self._sections, self._notes = title, list(sections), list(notes)
        self.model_call, self.nobs, self.N = call, nobs, nobs
        self.df_resid = df_resid  # if set, inference uses Student's t
        design = estimate.basis.design
        self.formula, self.terms = design.variables.formula, list(design.term_columns)
        self.__dict__.update(fields)

    def __getstate__(self) -> dict[str, Any]:
        picklable = self._dataset is not None and self._dataset.source.picklable
        return self.__dict__ | {"_dataset": self._dataset if picklable else None}

    def __getattr__(self, name: str) -> Any:
        if hasattr(type(self), name):
            return object.__getattribute__(self, name)  # a property failed: let its own error through
        hint = "" if name.startswith("_") else suggestion(name, (n for n in dir(self) if not n.startswith("_")))
        raise AttributeError(f"This result has no {name!r}.{hint}")

    def _data(self, data: Any = None) -> Dataset:
        if data is not None:
            return other_data(self._estimate.basis.design.variables, data)
        if self._dataset is None:
            raise DataError("This result does not hold its data, as after pickling. Pass the data as data=.")
        return self._dataset

    def _labels(self) -> pd.Index:
        names, model = self._estimate.basis.design.names, self._model
        if model.outputs is None:
            return pd.Index(names)
        return pd.MultiIndex.from_product([list(model.outputs), names], names=[model.output_name, "term"])

    def _as_vector(self, values: np.ndarray) -> Any:
        names, model = self._estimate.basis.design.names, self._model
        if model.outputs is None:
            return pd.Series(values, names)
        return pd.DataFrame(values.reshape(model.k, -1).T, names, pd.Index(model.outputs, name=model.output_name))

    def _as_matrix(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, self._labels(), self._labels())

    @property
    def coef(self) -> Any:
        """A Series, or a frame with a column per class or quantile. See `aliased` and `not_estimable` for NaN."""
        return self._as_vector(self._estimate.original_coef())

    @property
    def cov(self) -> pd.DataFrame:
        return self._as_matrix(self._estimate.original_cov())

    @property
    def aliased(self) -> list[Any]:
        return self._labels()[self._estimate.status == ALIASED].tolist()

    @property
    def not_estimable(self) -> list[Any]:
        return self._labels()[self._estimate.status == NOT_ESTIMABLE].tolist()

    params = coef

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
        return self._tidy(self._estimate, alpha)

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
        results, constraints = for_statsmodels(self._estimate, self._flat_names(), self.df_resid, r_matrix)
        return results.t_test(constraints)

    def wald_test(self, r_matrix: Any, use_f: bool | None = None, scalar: bool = True) -> Any:
        """statsmodels' joint test of the hypotheses, given as for `t_test`."""
        results, constraints = for_statsmodels(self._estimate, self._flat_names(), self.df_resid, r_matrix)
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
        sigma = self.__dict__.get("sigma")
        if interval is not None:
            check_choice("interval", interval, ["confidence"] + ["prediction"] * (sigma is not None))
        dataset = self._data() if data is None else for_prediction(self._estimate, data)
        eta, cov, labels = linear_predictions(self._estimate, dataset, with_cov=interval is not None)
        if interval == "prediction":
            cov[0, 0] += sigma**2  # type: ignore[operator]
        model = Model() if on_link else self._model
        with np.errstate(all="ignore"):
            parts = {"mean": model.mean(eta)}
            if interval is not None:
                parts["lower"], parts["upper"] = model.mean_limits(eta, cov, self._quantile(alpha))
        outputs = self._model.outputs if on_link or len(parts["mean"]) == len(eta) else self._model.classes
        if outputs is None:
            table = pd.DataFrame({name: part[0] for name, part in parts.items()}, labels)
            return table if interval else table["mean"].rename(None)
        tables = {name: pd.DataFrame(part.T, labels, list(outputs)) for name, part in parts.items()}
        return pd.concat(tables, axis=1) if interval else tables["mean"]

    def part(self, output: Any) -> "Fit":
        """One quantile's or one class's coefficients as a fit of their own. A class's predictions are log-odds."""
        outputs = list(self._model.outputs or ())
        if output not in outputs:
            raise SsppyError(f"part() takes one of {outputs}, not {output!r}.")
        part = self._estimate.of_predictor(outputs.index(output))
        return Fit(part, Model(), self._dataset, call=f"{self.model_call}.part({output!r})", nobs=self.nobs)

    def plot(self, alpha: float = 0.05) -> Any:
        """Draw the coefficients with their intervals, and return the matplotlib figure."""
        return plots.fit_figure(self.tidy(alpha), alpha)

    def _coefficient_sections(self, estimate: Estimate, heading: str = "Coefficients") -> list[Section]:
        letter = "z" if self.df_resid is None else "t"
        table = self._tidy(estimate).iloc[:, :4].set_axis(["Estimate", "Std. Error", f"{letter} value", "p"], axis=1)
        table[f"Pr(>|{letter}|)"] = ["NA" if p != p else "<0.0001" if p < 1e-4 else f"{p:.4f}" for p in table.pop("p")]
        if self._model.outputs is None:
            return [(heading, table)]
        name = self._model.output_name
        return [
            (f"{heading}, {name} {key}", part.droplevel(0).rename_axis(None))
            for key, part in table.groupby(level=0, sort=False)
        ]

    def summary(self) -> Summary:
        """The call, the sizes and the coefficients. It prints as text, and shows as HTML in a notebook."""
        names, notes = np.array(self._flat_names()), list(self._notes)
        for status, reason in _WHY_MISSING.items():
            if (marked := names[self._estimate.status == status]).size:
                notes.append(f"{reason}: {', '.join(marked)}.")
        sections = [("Call", self.model_call), *self._sections, *self._coefficient_sections(self._estimate)]
        return Summary(self._title, sections, notes)

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        table = self.tidy().set_axis(["b", "se", "t", "p", "ci95l", "ci95u"], axis=1)
        return table.set_axis(pd.Index(self._flat_names(), name="Coefficient"))

    @property
    def endog_names(self) -> str:
        return str(self._estimate.basis.design.variables.response)

    __maketables_depvar__ = endog_names

    def __maketables_stat__(self, key: str) -> Any:
        return self.__dict__.get({"r2": "rsquared", "adj_r2": "rsquared_adj", "rmse": "sigma"}.get(key, key))
