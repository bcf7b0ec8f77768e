"""Where the picked rows lie among all rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.data.columns import as_coded
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame, Variables
from ssppy.options import check_choice
from ssppy.results.plots.figure import new_figure, plain
from ssppy.sampling.uniforms import RowUniforms

_BACKGROUND_ROWS = 6000
_MOST_LEVEL_LABELS = 20


def uniform_rows(dataset: Dataset, size: int) -> Chunk:
    """A uniform sample of the usable rows, from one pass. It is the same at every call."""
    with dataset.reading():
        return dataset.fold(partial(_first_in_frame, size), partial(_first_of_both, size), "Sampling")[1]


def _first(keys: np.ndarray, size: int) -> np.ndarray:
    return np.sort(np.argpartition(keys, size)[:size]) if len(keys) > size else np.arange(len(keys))


def _first_in_frame(size: int, frame: Frame) -> tuple[np.ndarray, Chunk]:
    kept = _first(keys := RowUniforms((0,)).of(frame), size)
    return keys[kept], frame.take(kept)


def _first_of_both(size: int, *parts: tuple[np.ndarray, Chunk]) -> tuple[np.ndarray, Chunk]:
    kept = _first(keys := np.concatenate([keys for keys, _ in parts]), size)
    return keys[kept], Chunk.concatenate([rows for _, rows in parts]).take(kept)


@dataclass(frozen=True)
class Scatter:
    """Picked rows over a uniform sample of the data, which takes one pass to draw."""

    variables: Variables
    picked: Chunk
    dataset: Dataset | None
    x: str | None = None
    y: str | None = None

    def figure(self) -> Any:
        figure, (panel,) = new_figure(1, 6, 4.5)
        self.draw(panel)
        return figure

    def draw(self, panel: Any) -> None:
        layers = {"rows picked": self.picked}
        if self.dataset is not None:
            layers = {"the data": uniform_rows(self.dataset, _BACKGROUND_ROWS)} | layers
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
