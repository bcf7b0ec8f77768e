"""The fit of a formula with absorbed effects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from ssppy.absorbed.effects import Effect, EffectsNode, as_series
from ssppy.errors import NotAvailableError, SsppyError
from ssppy.formula.dataset import Dataset
from ssppy.formula.level_counts import LevelCounts
from ssppy.formula.row_keys import effect_variables
from ssppy.inference.estimate import ALIASED
from ssppy.inference.marginal_effects import chosen_variables
from ssppy.likelihoods.model import Model
from ssppy.options import check_choice, public
from ssppy.records import record
from ssppy.results.fit import Fit
from ssppy.results.likelihood import LikelihoodStatistics
from ssppy.results.predict import Prediction, for_prediction
from ssppy.results.sections import likelihood_rows, usage_notes
from ssppy.results.summary import Section

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NO_COVARIANCE = "the covariance of the absorbed effects, which is not computed"


@record("absorbed fit")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AbsorbedFit(Fit):
    """The result of `glm` for a formula with absorbed effects, such as ``y ~ x | worker + firm``.

    Attributes
    ----------
    nobs : int
        The rows that were fitted, without those that the next three count.
    n_singletons : int
        The rows that were dropped for being alone in a level.
    n_perfect : int
        The rows that were dropped because their level's responses are all 0, or all 1.
    n_separated : int
        The rows that were dropped because the columns and effects together fit them perfectly.
    scale : float
        The dispersion: estimated where the family has one, and otherwise 1.
    rsquared, rsquared_adj, rsquared_within : float or None
        For a linear model. The last is the share that the columns explain of what the effects leave.
    """

    effects: list[Effect]
    separating: np.ndarray  # see `EffectsNode`
    counts: LevelCounts
    statistics: LikelihoodStatistics
    n_singletons: int
    n_perfect: int
    n_separated: int
    scale: float
    rsquared: float | None = None
    rsquared_adj: float | None = None
    rsquared_within: float | None = None

    @property
    def n_incomplete(self) -> int:
        """The rows left out for missing values."""
        return self.counts.n_incomplete

    @property
    def n_levels(self) -> dict[str, int]:
        """The number of levels of each effect in the fitted rows."""
        names = ("^".join(effect_variables(labels)) for labels in self.design.variables.absorbed)
        return {name: int(effect.is_used.sum()) for name, effect in zip(names, self.effects)}

    def fixef(self) -> dict[str, pd.Series]:
        """Return the absorbed effects, on the scale of the linear predictor.

        Returns
        -------
        dict of pandas.Series
            For each effect, a value for each level that was fitted. The first effect holds the intercept. Each later
            one is 0 at its first level, in every group of levels that rows connect.
        """
        return as_series(self.effects, self.design.variables)

    def _with_effects(self, dataset: Dataset, refuses_unseen: bool = False) -> Dataset:
        return EffectsNode(self.design, self.effects, self.separating, refuses_unseen).as_offset(dataset)

    def _rows(self, data: Any, with_response: bool) -> Dataset:
        return self._with_effects(super()._rows(data, with_response))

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
        """Predict each row, with its effects. The arguments are those of `Fit.predict`, but there are no intervals.

        A row gets NaN if its level was dropped, if it is separated, or if no fitted rows connect its levels.
        """
        if interval is not None:
            raise NotAvailableError(f"An interval needs {_NO_COVARIANCE}.")
        model = Model() if check_choice("type", type, ["response", "link"]) == "link" else self.model
        as_nan = check_choice("unseen", unseen, ["error", "nan"]) == "nan"
        dataset = self._data() if data is None else for_prediction(self.estimate, data)
        prediction = Prediction(self.estimate.basis, self.estimate.coef, model, unseen_as_nan=as_nan)
        return prediction.table(self._with_effects(dataset, data is not None and not as_nan), self.estimate.cov, None)

    @public
    def marginal_effects(
        self, variables: Any = None, by: Any = None, data: Any = None, *, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Return `Fit.marginal_effects`, under the identity link, of variables that are not in an absorbed effect."""
        if self.model.link.name != "identity":  # type: ignore[attr-defined]
            raise NotAvailableError(
                f"Under this link, marginal effects need {_NO_COVARIANCE}. tidy(exponentiate=True) gives ratios."
            )
        design, own = self.design, self.design.variables
        aliased = [
            term for term, at in zip(own.terms, design.term_columns.values()) if ALIASED in self.estimate.status[at]
        ]
        barred = set(own.columns([label for labels in (*own.absorbed, *aliased) for label in labels]))
        with self._rows(data, False).reading() as dataset:
            focals = chosen_variables(design, dataset, variables)
        free = [focal.name for focal in focals if not barred & set(own.columns(focal.affected(design)))]
        if not free or (variables is not None and len(free) < len(focals)):
            raise SsppyError("A variable has no marginal effect if it is in an absorbed effect or an aliased term.")
        return super().marginal_effects(free, by, data, alpha=alpha)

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
        """Draw the "coefficients", "calibration" or "residuals", as `Fit.plot` does."""
        if "effect" in (alpha, kind):
            raise NotAvailableError(f'The band of kind="effect" needs {_NO_COVARIANCE}.')
        return super().plot(alpha, kind=kind, x=x, y=y, data=data)

    def update(self, *arguments: Any, **options: Any) -> NoReturn:
        """Refuse: a fit with absorbed effects takes no more rows."""
        raise NotAvailableError(
            "A fit with absorbed effects takes no more rows. Fit all at once, as from a list of files."
        )

    __add__ = __radd__ = update

    def _statistics(self) -> LikelihoodStatistics:
        return self.statistics

    def _sections(self) -> Sequence[Section]:
        rows: dict[str, Any] = {"Likelihood": self.model.describe(), "Number of Observations": self.nobs}
        if self.model.is_linear:
            rows |= {"Sigma": self.sigma, "R-squared": self.rsquared, "Within R-squared": self.rsquared_within}
        elif self.model.has_dispersion:
            rows["Dispersion"] = self.scale
        return [("Model", rows | likelihood_rows(self)), ("Levels of the absorbed effects", self.n_levels)]

    def _coefficient_sections(self) -> list[Section]:
        return super()._coefficient_sections() if self.design.names else []

    def _notes(self) -> list[str]:
        dropped = {
            "as singletons, alone in a level": self.n_singletons,
            "in levels whose responses are all at one end of their range": self.n_perfect,
            "as separated, since the columns and effects fit them perfectly": self.n_separated,
        }
        notes = [f"{count:,} rows were dropped {why}." for why, count in dropped.items() if count]
        if self.aliased:
            notes.append("The absorbed effects count as the earliest columns.")
        return [*super()._notes(), *usage_notes(self.counts), *notes]

    @property
    def __maketables_fixef_string__(self) -> str:
        return "+".join(self.n_levels)

    def __maketables_stat__(self, key: str) -> Any:
        return self.rsquared_within if key == "r2_within" else super().__maketables_stat__(key)
