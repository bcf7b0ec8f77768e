"""Survival curves of given rows, with their intervals and their plot. R's survfit for a Cox model."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ssppy.data.source import add
from ssppy.errors import DataError
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.inference.estimate import Estimate
from ssppy.results.plots.figure import MOST_CURVES, new_figure, plain
from ssppy.results.predict import with_seen_levels
from ssppy.solvers.rows import predictors
from ssppy.survival.baseline import Baseline

_MOST_STEPS = 2000  # of a drawn curve


@dataclass(frozen=True)
class Curves:
    """`quantile` is the half-width of an interval in standard errors, or None for no interval."""

    baseline: Baseline
    estimate: Estimate
    quantile: float | None
    unseen_as_nan: bool = False

    def table(self, dataset: Dataset, times: np.ndarray) -> np.ndarray:
        """For each row, the probabilities at `times`, then any lower and upper limits. NaN where it is not usable."""
        with dataset.reading():
            return np.concatenate(dataset.fold(partial(self._of_frame, times), add, "Predicting"))

    def _usable(self, frame: Frame) -> tuple[Frame, np.ndarray]:
        """The rows that have a curve, and their strata."""
        frame = with_seen_levels(self.estimate.basis.design, frame) if self.unseen_as_nan else frame
        strata = self.baseline.strata_of(frame, self.unseen_as_nan)
        return (
            (frame, strata)
            if (strata >= 0).all()
            else (frame.keeping(np.flatnonzero(strata >= 0)), strata[strata >= 0])
        )

    def _of_frame(self, times: np.ndarray, frame: Frame) -> list[np.ndarray]:
        values = np.full((len(frame.chunk), len(times) * (1 if self.quantile is None else 3)), np.nan)
        frame, strata = self._usable(frame)
        if len(frame):
            values[slice(None) if frame.kept is None else frame.kept] = self._of_rows(frame, strata, times)
        return [values]

    @np.errstate(all="ignore")
    def _of_rows(self, frame: Frame, strata: np.ndarray, times: np.ndarray) -> np.ndarray:
        baseline, basis, (codes, used) = self.baseline, self.estimate.basis, pd.factorize(strata)
        block, at = basis.block(frame), baseline.locate(used, times)
        eta, hazard = predictors(block, self.estimate.coef, frame.offset)[0] + baseline.origin, at.of(baseline.hazard)
        own = np.exp(np.log(hazard)[codes] + eta[:, None])
        if self.quantile is None:
            return np.exp(-own)
        # The relative variance of a row's cumulative hazard: the baseline's own, plus (x - mean x)' cov (x - mean x).
        rows, variances = block.matrix(), np.empty_like(own)
        for column, steps in enumerate(hazard.T):
            moments = at.column(column).of(baseline.moments) / np.where(steps > 0, steps, np.inf)[:, None]
            variances[:, column], moments[:, 0] = (moments[:, 0] / np.where(steps > 0, steps, 1))[codes], 1
            gaps = rows - (moments @ basis.mix)[codes]
            variances[:, column] += np.einsum("ij,ij->i", gaps @ self.estimate.cov, gaps)
        spread = self.quantile * np.sqrt(np.maximum(variances, 0))
        return np.exp(-np.hstack([own, own * (1 + spread), own * np.maximum(1 - spread, 0)]))

    def _steps(self, stratum: int) -> np.ndarray:
        baseline = self.baseline
        times = baseline.times[baseline.firsts[stratum] + 1 : baseline.firsts[stratum + 1]]
        return np.append(0, times[:: -(len(times) // _MOST_STEPS + 1)][::-1])

    def _first_curves(self, frame: Frame) -> tuple[list[tuple], int]:
        """The position, times and values of the first few usable rows; and the count of usable rows."""
        frame, strata = self._usable(frame)
        curves = []
        for at, stratum in enumerate(strata[:MOST_CURVES]):
            row, times = frame.keeping(np.array([at])), self._steps(stratum)
            curves.append((row.positions()[0], times, self._of_rows(row, strata[[at]], times).reshape(-1, len(times))))
        return curves, len(frame)

    def figure(self, dataset: Dataset | None) -> Any:
        """A curve for each row, or without `dataset` for each stratum at the mean eta."""
        baseline = self.baseline
        if dataset is None:
            strata, title = baseline.in_order(), "Survival at the mean linear predictor"
            curves, n, names = [], len(strata), baseline.names(strata[:MOST_CURVES])
            for name, stratum in zip(names, strata):
                hazard = baseline.locate(np.array([stratum]), times := self._steps(stratum)).of(baseline.hazard)
                curves.append((name, times, np.exp(-hazard * np.exp(baseline.mean_eta))))
        else:
            with dataset.reading():
                curves, n = dataset.fold(self._first_curves, _first_few, "Predicting")
                labels, title = dataset.source.labels(dataset.source.count_rows()), "Predicted survival"
            if not n:
                raise DataError("No row of the data has all the covariates, so there is no curve to draw.")
            curves = [(str(labels[position]), *curve) for position, *curve in curves]
        figure, (panel,) = new_figure(1, 7.5, 4.5)
        for name, times, (mean, *limits) in curves:
            style = "steps-post" if baseline.is_jump is None else "default"
            (line,) = panel.plot(times, mean, drawstyle=style, label=plain(name))
            if limits:
                step = "post" if baseline.is_jump is None else None
                panel.fill_between(times, *limits, step=step, color=line.get_color(), alpha=0.15, linewidth=0)
        panel.set(title=title, xlabel="Time", ylabel="Probability of no event", xlim=0, ylim=(0, 1.02))
        if any(name for name, *_ in curves):
            shown = f"{len(curves)} of {n:,}" if n > len(curves) else None
            panel.legend(title=shown, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        return figure


def _first_few(left: tuple[list, int], right: tuple[list, int]) -> tuple[list, int]:
    return (left[0] + right[0])[:MOST_CURVES], left[1] + right[1]
