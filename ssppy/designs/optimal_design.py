"""What the D-optimal subsampling designs of known distributions share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ssppy.options import check_choice
from ssppy.results.plots.figure import new_figure
from ssppy.results.result import Result
from ssppy.results.summary import Section, Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OptimalDesign(Result):
    """A rule that keeps the share `alpha` of the rows: those whose `sensitivity` is at least `threshold`.

    Attributes
    ----------
    alpha : float
        The share of rows kept.
    degree : int
        The polynomial's degree.
    threshold : float
        The sensitivity at the edge of the kept region.
    information : pandas.DataFrame
        The integral of f f' over that region. f is (1, x, x², ...), or (1, x1, x2, ...) for several covariates.
    intervals : list of tuple of float
        The (low, high) ranges to keep: of the covariate, or for several of their Mahalanobis distance.
    masses : list of float
        Each interval's probability.
    """

    model_call: str
    alpha: float
    degree: int
    threshold: float
    information: pd.DataFrame
    intervals: list[tuple[float, float]]
    masses: list[float]
    density: np.ndarray  # for `plot`: a row of values on the scale of `intervals`, and a row of the density there

    def sensitivity(self, x: Any) -> float | np.ndarray | pd.Series:
        """Compute alpha f(x)' information⁻¹ f(x).

        Parameters
        ----------
        x : float or array_like
            Values of the covariate. For several covariates, one row of them or a table with a column for each.

        Returns
        -------
        float, numpy.ndarray or pandas.Series
            One for each value or row, with a pandas object's index.
        """
        return _shaped_like(x, self._sensitivity_at(self._position(x)))

    def accept(self, x: Any) -> bool | np.ndarray | pd.Series:
        """Say whether to keep a row. One with a missing value is rejected.

        Parameters
        ----------
        x : float or array_like
            As for `sensitivity`.

        Returns
        -------
        bool, numpy.ndarray or pandas.Series
            One for each value or row, with a pandas object's index.
        """
        return _shaped_like(x, self._is_kept(self._position(x)))

    def efficiency(self, design: str) -> float:
        """Give another design's D-efficiency, relative to this one.

        Parameters
        ----------
        design : {"uniform", "iboss"}
            A uniform sample of the same size, or the IBOSS-like design. For one covariate that has degree + 1 evenly
            spaced intervals of equal mass. For several it takes equal shares from both tails of each in turn.

        Returns
        -------
        float
            The ratio of the determinants of information, to the power 1 / the number of coefficients.
        """
        return self._efficiency(check_choice("design", design, ["iboss", "uniform"]))

    def _efficiency(self, design: str) -> float:
        raise NotImplementedError

    def _position(self, x: Any) -> np.ndarray:
        """Where each of `x` lies on the scale of `intervals`."""
        raise NotImplementedError

    def _sensitivity_at(self, position: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    @property
    def _scale_name(self) -> str:
        return "x"

    def _is_kept(self, position: np.ndarray) -> np.ndarray:
        return np.any([(low <= position) & (position <= high) for low, high in self.intervals], axis=0)

    def summary(self) -> Summary:
        """The intervals, and the efficiency of other designs."""
        table = pd.DataFrame(self.intervals, range(1, len(self.intervals) + 1), ["From", "To"])
        efficiencies = {"IBOSS-like": self.efficiency("iboss"), "Uniform": self.efficiency("uniform")}
        heading = "Intervals Kept" if self._scale_name == "x" else f"Intervals Kept, of the {self._scale_name}"
        sections: list[Section] = [
            ("Call", self.model_call),
            (heading, table.assign(Probability=self.masses)),
            ("D-efficiency of Other Designs", efficiencies),
        ]
        note = f"A row is kept where the sensitivity is at least {self.threshold:.6g}."
        return Summary("D-optimal Subsampling Design", sections, [note])

    def plot(self) -> "Figure":
        """Draw the density with the part that is kept, and the sensitivity. Returns the matplotlib figure."""
        x, density = self.density
        sensitivity, (low, high) = self._sensitivity_at(x), x[[0, -1]]
        figure, (left, right) = new_figure(2, 11, 4)
        left.plot(x, density, color="0.35", label="density")
        left.fill_between(x, density, where=self._is_kept(x), color="C3", linewidth=1, label="design")
        left.set(title=f"The {100 * self.alpha:g}% of rows to keep", ylim=(0, 1.25 * np.quantile(density, 0.997)))
        right.plot(x, sensitivity, color="C0", label="sensitivity")
        right.axhline(self.threshold, color="0.35", linestyle="--", linewidth=1, label="threshold")
        depth = max(self.threshold - sensitivity.min(), 0.01 * self.threshold)
        right.set(title="Sensitivity", ylim=self.threshold + depth * np.array([-1.15, 1.5]))
        for panel in (left, right):
            for start, stop in np.clip(self.intervals, low, high):
                panel.axvspan(start, stop, facecolor="#fbe4e4", edgecolor="#fbe4e4", zorder=0)
            panel.set(xlim=(low, high), xlabel=self._scale_name)
            panel.legend(loc="upper center", ncols=2, frameon=False)
        return figure


def plot_grid(marks: np.ndarray, support: tuple[float, float]) -> np.ndarray:
    """Ascending values that include `marks` and reach a little beyond them."""
    margin = 0.08 * np.ptp(marks)
    low, high = np.clip([marks.min() - margin, marks.max() + margin], *support)
    return np.union1d(np.linspace(low, high, 800), marks)


def _shaped_like(x: Any, values: np.ndarray) -> Any:
    if not np.ndim(values):
        return values.item()
    return pd.Series(values, x.index) if isinstance(x, pd.Series | pd.DataFrame) and values.ndim == 1 else values
