"""The D-optimal subsampling design of a known distribution."""

from typing import Any

import numpy as np
import pandas as pd

from ssppy.designs.density import StandardDistribution
from ssppy.designs.equivalence import Problem, Region
from ssppy.options import check_choice
from ssppy.results import plots
from ssppy.results.summary import Summarised, Summary


class OptimalDesign(Summarised):
    """Keep a row if its covariate lies in one of `intervals`, which hold the share `alpha` of all rows.

    `masses` is each interval's probability. `information` is the integral of f f' over them, for
    f = (1, x, x², ...), and `threshold` is the value of `sensitivity` at their ends.
    """

    def __init__(self, standard: StandardDistribution, problem: Problem, region: Region, call: str) -> None:
        self._law, self._f, self._root, self.model_call = standard, problem.f, region.root, call
        self.alpha, self.degree, self.threshold = problem.alpha, problem.degree, float(region.threshold)
        cells, powers = problem.cells, np.arange(self.degree + 1)
        masses = np.diff(cells.cdf(region.intervals))[:, 0]
        ends = np.clip(standard.to_x(region.intervals), *standard.support)
        held = (masses > 0) | (np.isinf(ends).any(axis=1) & (ends[:, 0] < ends[:, 1]))
        self.intervals = [(float(low), float(high)) for low, high in ends[held]]
        self.masses = masses[held].tolist()
        names = ["Intercept", "x", *(f"x^{power}" for power in powers[2:])]
        with np.errstate(over="ignore", invalid="ignore"):
            information = cells.gram(region.intervals, lambda z: standard.to_x(z) ** powers[:, None])
        self.information = pd.DataFrame(information, names, names)
        best = np.linalg.slogdet(problem.moments(region.intervals))[1]
        # The polynomials are orthonormal, so uniform sampling has determinant 1.
        others = {"iboss": np.linalg.slogdet(problem.iboss_moments())[1], "uniform": 0.0}
        self._efficiencies = {k: min(1.0, float(np.exp((v - best) / len(powers)))) for k, v in others.items()}
        self._shown = cells.quantile(np.array([0.002, 0.998])), cells.quantile(np.array([1e-9, 1 - 1e-9]))

    def sensitivity(self, x: Any) -> Any:
        """alpha f(x)' information⁻¹ f(x), for a number or an array."""
        z = self._law.to_z(np.asarray(x, float))
        return _like(x, np.sum((self._root.T @ self._f(z.ravel())) ** 2, axis=0).reshape(z.shape))

    def accept(self, x: Any) -> Any:
        """Whether to keep a row with this covariate: a bool, or a mask for an array. NaN is rejected."""
        values = np.asarray(x, float)
        return _like(x, np.any([(low <= values) & (values <= high) for low, high in self.intervals], axis=0))

    def efficiency(self, design: str) -> float:
        """The D-efficiency of "uniform" sampling, or of "iboss": degree + 1 even intervals of equal mass."""
        return self._efficiencies[check_choice("design", design, self._efficiencies)]

    def summary(self) -> Summary:
        table = pd.DataFrame(self.intervals, range(1, len(self.intervals) + 1), ["From", "To"])
        efficiencies = {"IBOSS-like": self.efficiency("iboss"), "Uniform": self.efficiency("uniform")}
        sections = [
            ("Call", self.model_call),
            ("Intervals Kept", table.assign(Probability=self.masses)),
            ("D-efficiency of Other Designs", efficiencies),
        ]
        note = f"A row is kept where the sensitivity is at least {self.threshold:.6g}."
        return Summary("D-optimal Subsampling Design", sections, [note])  # type: ignore[arg-type]

    def plot(self) -> Any:
        """Draw the density with the part that is kept, and the sensitivity. Returns the matplotlib figure."""
        standard, ends = self._law, np.ravel(self.intervals)
        bulk, farthest = map(standard.to_x, self._shown)
        marks = np.append(bulk, np.clip(ends[np.isfinite(ends)], *farthest))
        margin = 0.08 * np.ptp(marks)
        low, high = np.clip([marks.min() - margin, marks.max() + margin], *standard.support)
        x = np.union1d(np.linspace(low, high, 800), marks)
        density, sensitivity = standard.pdf(standard.to_z(x)) / standard.spread, self.sensitivity(x)
        figure, (left, right) = plots.new_figure(2, 11, 4)
        left.plot(x, density, color="0.35", label="density")
        left.fill_between(x, density, where=self.accept(x), color="C3", linewidth=1, label="design")
        left.set(title=f"The {100 * self.alpha:g}% of rows to keep", xlabel="x")
        left.set_ylim(0, 1.25 * np.quantile(density, 0.997))
        right.plot(x, sensitivity, color="C0", label="sensitivity")
        right.axhline(self.threshold, color="0.35", linestyle="--", linewidth=1, label="threshold")
        depth = max(self.threshold - sensitivity.min(), 0.01 * self.threshold)
        right.set(title="Sensitivity", xlabel="x", ylim=self.threshold + depth * np.array([-1.15, 1.5]))
        for panel in (left, right):
            for start, stop in np.clip(self.intervals, low, high):
                panel.axvspan(start, stop, facecolor="#fbe4e4", edgecolor="#fbe4e4", zorder=0)
            panel.set_xlim(low, high)
            panel.legend(loc="upper center", ncols=2, frameon=False)
        return figure


def _like(x: Any, values: Any) -> Any:
    if isinstance(x, pd.Series):
        return pd.Series(values, x.index)
    return values if np.ndim(values) else values.item()
