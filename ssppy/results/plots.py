"""Figures. matplotlib is imported only when one is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ssppy.data.chunk import Chunk
from ssppy.data.columns import as_coded
from ssppy.data.source import add
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame, Variables
from ssppy.options import check_choice
from ssppy.sampling.uniforms import RowUniforms

_BACKGROUND_ROWS = 6000
_MOST_LEVEL_LABELS = 20


def new_figure(n_panels: int, width: float, height: float) -> tuple[Any, Any]:
    """Panels side by side. A notebook shows the figure once, when it is the value of a cell."""
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError('plot() needs matplotlib: install ssppy with its extra "plot".') from None
    figure, axes = pyplot.subplots(1, n_panels, figsize=(width, height), layout="constrained", squeeze=False)
    if "inline" in pyplot.get_backend():
        pyplot.close(figure)
    for panel in axes[0]:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes[0]


def plain(text: Any) -> str:
    """Keep matplotlib from reading a user's $ as mathematics."""
    return str(text).replace("$", r"\$")


def fit_figure(tidy: pd.DataFrame, alpha: float, scatter: "Scatter | None" = None) -> Any:
    n_terms = tidy.index.get_level_values(-1).nunique()
    figure, axes = new_figure(1 + bool(scatter), 11 if scatter else 6, min(max(4, 1.2 + 0.24 * n_terms), 30))
    several = isinstance(tidy.index, pd.MultiIndex)
    parts = list(tidy.groupby(level=0, sort=False)) if several else [(None, tidy)]
    for position, (key, part) in enumerate(parts):
        heights = np.arange(len(part)) + (position - (len(parts) - 1) / 2) * 0.6 / len(parts)
        margins = [part.estimate - part.conf_low, part.conf_high - part.estimate]
        axes[0].errorbar(part.estimate, heights, xerr=margins, fmt="o", markersize=4, label=plain(key))
    axes[0].set_yticks(range(n_terms), map(plain, parts[0][1].index.get_level_values(-1)))
    axes[0].set(ylim=(n_terms - 0.5, -0.5), title=f"Coefficients with {100 * (1 - alpha):g}% intervals")
    axes[0].axvline(0, color="0.7", linewidth=0.8, zorder=0)
    if several:
        axes[0].legend(title=tidy.index.names[0])
    if scatter:
        scatter.draw(axes[1])
    return figure


@dataclass(frozen=True)
class Scatter:
    """Picked rows over a uniform sample of the data, which takes one pass to draw."""

    variables: Variables
    picked: Chunk
    dataset: Dataset | None
    n_rows: int
    x: str | None = None
    y: str | None = None

    def figure(self) -> Any:
        figure, (panel,) = new_figure(1, 6, 4.5)
        self.draw(panel)
        return figure

    def draw(self, panel: Any) -> None:
        layers = {"rows picked": self.picked}
        if self.dataset is not None:
            share, uniforms = _BACKGROUND_ROWS / self.n_rows, RowUniforms((0,))
            with self.dataset.reading():
                parts = self.dataset.fold(lambda f: [f.take(np.flatnonzero(uniforms.of(f) < share))], add)
            layers = {"the data": Chunk.concatenate(parts)} | layers
        frame = Frame(self.variables, Chunk.concatenate(list(layers.values())), checked=())
        choices = self._choices()
        chosen = [check_choice(axis, v, choices) for axis, v in (("x", self.x), ("y", self.y)) if v is not None]
        spare = iter([*(label for label in choices if label not in chosen), "row", "row"])
        x, y = self.x or next(spare), self.y or next(spare)
        points = np.array([self._place(frame, x, panel.xaxis), self._place(frame, y, panel.yaxis)])
        start = 0
        for name, rows in layers.items():
            style = {"color": "0.72", "s": 9} if name == "the data" else {"color": "C3", "s": 5, "alpha": 0.45}
            panel.scatter(*points[:, start : start + len(rows)], linewidths=0, label=name, **style)
            start += len(rows)
        panel.set_title("Where the picked rows lie")
        panel.legend(markerscale=2.5, loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=2, frameon=False)

    def _choices(self) -> Sequence[str]:
        """Numeric columns first, then the response and the factors."""
        variables = self.variables
        numeric = [label for label in variables.predictors if label not in variables.factors]
        columns = [name for name in variables.columns(numeric) if isinstance(self.picked.columns[name], np.ndarray)]
        columns.sort(key=lambda name: len(np.unique(self.picked.columns[name][:200])) <= 2)  # type: ignore[arg-type]
        response = variables.columns([variables.response] if variables.response else [])
        return list(dict.fromkeys([*columns, *response, *variables.columns(variables.predictors), "row"]))

    def _place(self, frame: Frame, name: str, axis: Any) -> np.ndarray:
        values = frame.chunk.columns.get(name, frame.positions())
        axis.set_label_text(plain(name))
        # Jitter keeps the rows of a level or of a whole number from hiding each other.
        jitter = np.random.default_rng(ord(axis.axis_name)).uniform(-0.3, 0.3, len(values))
        if isinstance(values, np.ndarray) and len(distinct := np.unique(values)) > 2:
            return values + jitter * np.diff(distinct).min() if len(distinct) <= 50 else values
        coded = as_coded(values)
        levels = [coded.levels[code] for code in coded.level_order()]
        if len(levels) <= _MOST_LEVEL_LABELS:
            axis.set_ticks(range(len(levels)), map(plain, levels))
        return coded.codes_in(levels) + jitter
