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
from ssppy.matrix.block import Block
from ssppy.results.plots.figure import MOST_CURVES, new_figure, plain
from ssppy.results.predict import joined_rows, with_seen_levels
from ssppy.solvers.rows import predictors
from ssppy.survival.baseline import Baseline

_MOST_STEPS = 2000  # of a drawn curve
_TILE_CELLS = 1_000_000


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
            return joined_rows(dataset.fold(partial(self._of_frame, times), add, "Predicting"))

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
        basis, width = self.estimate.basis, len(times) * (1 if self.quantile is None else 3)
        values, (frame, strata) = np.full((len(frame.chunk), width), np.nan), self._usable(frame)
        size = _TILE_CELLS // (1 + width + (0 if self.quantile is None else len(basis))) + 1
        for block in basis.blocks(frame, size) if len(frame) else ():
            rows = block.rows if frame.kept is None else frame.kept[block.rows]
            values[rows] = self._of_block(frame, block, strata[block.rows], times)
        return [values]

    @np.errstate(all="ignore")
    def _of_block(self, frame: Frame, block: Block, strata: np.ndarray, times: np.ndarray) -> np.ndarray:
        baseline, estimate, (codes, used) = self.baseline, self.estimate, pd.factorize(strata)
        eta = predictors(block, estimate.coef, None if frame.offset is None else frame.offset[block.rows])[0]
        hazard = (at := baseline.locate(used, times)).of(baseline.hazard)
        own = np.exp(np.log(hazard)[codes] + (eta + baseline.origin)[:, None])
        if self.quantile is None:
            return np.exp(-own)
        # The relative variance of a row's cumulative hazard: the baseline's own, plus (x - mean x)' cov (x - mean x).
        rows, variances = block.matrix(), np.empty_like(own)
        for column, totals in enumerate(np.where(hazard > 0, hazard, np.inf).T):
            means = at.column(column).of(baseline.moments) / totals[:, None]
            of_baseline, means[:, 0] = means[:, 0] / totals, 1
            gaps = rows - (means @ estimate.basis.mix)[codes]
            variances[:, column] = of_baseline[codes] + np.einsum("ij,ij->i", gaps @ estimate.cov, gaps)
            variances[estimate.tends_to_infinity(gaps) & (own[:, column] > 0), column] = np.nan
        spread = self.quantile * np.sqrt(np.maximum(variances, 0))
        return np.exp(-np.hstack([own, own * (1 + spread), own * np.maximum(1 - spread, 0)]))

    def _steps(self, stratum: int) -> np.ndarray:
        """Where to draw. A pooled curve also moves between its times."""
        baseline = self.baseline
        times = baseline.times[baseline.firsts[stratum] + 1 : baseline.firsts[stratum + 1]]
        between = [0] if baseline.is_jump is None else np.linspace(0, times[-1], _MOST_STEPS)
        return np.union1d(between, times[:: -(len(times) // _MOST_STEPS + 1)])

    def _first_curves(self, frame: Frame) -> tuple[list[tuple], int]:
        """The position, times and values of the first few usable rows; and the count of usable rows."""
        frame, strata = self._usable(frame)
        curves = []
        for at, stratum in enumerate(strata[:MOST_CURVES]):
            row, times = frame.keeping(np.array([at])), self._steps(stratum)
            values = self._of_block(row, self.estimate.basis.block(row), strata[[at]], times)
            curves.append((row.positions()[0], times, values.reshape(-1, len(times))))
        return curves, len(frame)

    def figure(self, dataset: Dataset | None) -> Any:
        """A curve for each row, or without `dataset` for each stratum at the mean eta."""
        baseline, curves = self.baseline, list[tuple]()
        if dataset is None:
            strata, title = baseline.in_order(), "Survival at the mean linear predictor"
            n, names = len(strata), baseline.names(strata[:MOST_CURVES])
            for name, stratum in zip(names, strata):
                hazard = baseline.locate(np.array([stratum]), times := self._steps(stratum)).of(baseline.hazard)
                curves.append((name, times, np.exp(-hazard * np.exp(baseline.mean_eta))))
        else:
            with dataset.reading():
                curves, n = dataset.fold(self._first_curves, _first_few, "Predicting")
                labels, title = dataset.source.labels(dataset.source.count_rows()), "Predicted survival"
            if not n:
                raise DataError("No row of the data has all the covariates, so there is no curve to draw.")
            curves = [(str(labels[position]), times, values) for position, times, values in curves]
        figure, (panel,) = new_figure(1, 7.5, 4.5)
        for name, times, (mean, *limits) in curves:
            (line,) = panel.step(times, mean, where="post", label=plain(name))
            if limits:
                panel.fill_between(times, *limits, step="post", color=line.get_color(), alpha=0.15, linewidth=0)
        panel.set(title=title, xlabel="Time", ylabel="Probability of no event", xlim=0, ylim=(0, 1.02))
        if any(name for name, *_ in curves):
            shown = f"{len(curves)} of {n:,}" if n > len(curves) else None
            panel.legend(title=shown, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        return figure


def _first_few(left: tuple[list, int], right: tuple[list, int]) -> tuple[list, int]:
    return (left[0] + right[0])[:MOST_CURVES], left[1] + right[1]
