"""The baseline hazard of each stratum, and the survival curves that follow from it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ssppy.data.source import add
from ssppy.errors import DataError
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.formula.survival import stratum_name
from ssppy.inference.estimate import Estimate
from ssppy.likelihoods.model import Model
from ssppy.records import record
from ssppy.results.plots.figure import MOST_CURVES, new_figure, plain
from ssppy.results.predict import Prediction
from ssppy.survival.model import stratum_keys
from ssppy.survival.risk_sets import RiskSets
from ssppy.survival.tally import as_labels

_MOST_STEPS = 2000  # of a drawn curve


@record("baseline hazard")
@dataclass(frozen=True)
class Baseline:
    """A row's cumulative hazard is `hazard` times exp(eta + `origin`). `event_times` describes the slots."""

    keys: np.ndarray  # of the strata, sorted
    labels: dict[str, np.ndarray]  # by stratum variable: its value in each stratum
    firsts: np.ndarray
    times: np.ndarray  # by slot
    hazard: np.ndarray  # by slot
    origin: float
    mean_eta: float  # with `origin` in it

    @classmethod
    def of(cls, sets: RiskSets, origin: float, mean_eta: float) -> "Baseline":
        times = sets.times
        labels = {stratum_name(label): as_labels(column) for label, column in times.labels.items()}
        return cls(times.keys, labels, times.firsts, times.times, times.cumulative(sets.hazard), origin, mean_eta)

    def _in_order(self) -> np.ndarray:
        """The strata, sorted by their labels."""
        return (
            pd.DataFrame(self.labels).sort_values(list(self.labels)).index.to_numpy() if self.labels else np.array([0])
        )

    def _names(self, strata: np.ndarray) -> list[str]:
        return [", ".join(f"{name}={values[at]}" for name, values in self.labels.items()) for at in strata]

    @np.errstate(all="ignore")
    def table(self) -> pd.DataFrame:
        order = self._in_order()
        sizes = np.diff(self.firsts)[order] - 1
        slots = np.arange(sizes.sum()) + np.repeat(self.firsts[order] + 1 - (np.cumsum(sizes) - sizes), sizes)
        table = pd.DataFrame({"time": self.times[slots], "hazard": np.exp(np.log(self.hazard[slots]) + self.origin)})
        if self.labels:
            codes, names = pd.factorize(np.array(self._names(order), object))
            table["strata"] = pd.Categorical.from_codes(np.repeat(codes, sizes), names)
        return table

    def _hazard_at(self, stratum: int, times: np.ndarray) -> np.ndarray:
        own = slice(*self.firsts[stratum : stratum + 2])
        return self.hazard[own][np.searchsorted(self.times[own], times * (1 + 1e-12), "right") - 1]

    def _strata_of(self, unseen_as_nan: bool, frame: Frame) -> list[np.ndarray]:
        """For each row of the chunk; -1 where it is missing or new."""
        strata, keys = np.full(len(frame.chunk), -1), stratum_keys(frame)
        found: Any = 0
        if keys is not None:
            found = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
            found[self.keys[found] != keys] = -1
            if not unseen_as_nan and (found < 0).any():
                row = frame.positions(np.argmin(found, keepdims=True))[0]
                raise DataError(f"Row {row} (counting from 0) is in a stratum that the fit has not seen.")
        strata[slice(None) if frame.kept is None else frame.kept] = found
        return [strata]

    def place(self, estimate: Estimate, dataset: Dataset, unseen_as_nan: bool) -> tuple[pd.Series, np.ndarray]:
        """Each row's eta with `origin` in it, and its stratum."""
        prediction = Prediction(estimate.basis, estimate.coef, Model(), unseen_as_nan=unseen_as_nan)
        with dataset.reading():
            eta = prediction.table(dataset, estimate.cov, None)
            strata = np.concatenate(dataset.fold(partial(self._strata_of, unseen_as_nan), add, "Predicting"))
        return eta.where(strata >= 0) + self.origin, strata

    @np.errstate(all="ignore")
    def survival(self, eta: np.ndarray, strata: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Rows by times."""
        codes, used = pd.factorize(np.maximum(strata, 0))
        values = np.log([self._hazard_at(stratum, times) for stratum in used]).reshape(len(used), len(times))[codes]
        values += eta[:, None]
        return np.exp(np.negative(np.exp(values, out=values), out=values), out=values)

    def figure(self, rows: tuple[pd.Series, np.ndarray] | None) -> Any:
        """A curve for each of `rows` from `place`, or for each stratum at the mean eta."""
        if rows is None:
            strata, title = self._in_order(), "Survival at the mean linear predictor"
            etas, names = np.full(len(strata), self.mean_eta), self._names(strata[:MOST_CURVES])
        else:
            if not (known := rows[0].notna().to_numpy()).any():
                raise DataError("No row of the data has all the covariates, so there is no curve to draw.")
            etas, strata, title = rows[0].to_numpy()[known], rows[1][known], "Predicted survival"
            names = list(map(str, rows[0].index[known][:MOST_CURVES]))
        figure, (panel,) = new_figure(1, 7.5, 4.5)
        for at, name in enumerate(names):
            times = self.times[self.firsts[strata[at]] + 1 : self.firsts[strata[at] + 1]]
            times = np.append(0, times[:: -(len(times) // _MOST_STEPS + 1)][::-1])
            curve = self.survival(etas[at : at + 1], strata[at : at + 1], times)[0]
            panel.step(times, curve, where="post", label=plain(name))
        panel.set(title=title, xlabel="Time", ylabel="Probability of no event", xlim=0, ylim=(0, 1.02))
        if any(names):
            shown = f"{len(names)} of {len(strata):,}" if len(strata) > len(names) else None
            panel.legend(title=shown, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        return figure
