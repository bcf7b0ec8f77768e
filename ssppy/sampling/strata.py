"""Floors under the chance of being drawn, for the levels of factors and of binary columns."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from ssppy.data.columns import Coded, as_coded
from ssppy.formula.frame import Frame
from ssppy.formula.level_counts import CLASS, LevelCounts, Margin, cell_codes
from ssppy.records import record

_RAKING_ROUNDS = 3


@record("strata")
@dataclass(frozen=True)
class Strata:
    """For each group of discrete variables, the number of rows in each of its cells, by class."""

    levels: dict[str, tuple[Hashable, ...]]
    counts: dict[Margin, np.ndarray]  # cells by classes

    @classmethod
    def of(cls, level_counts: LevelCounts, class_map: np.ndarray | None = None) -> "Strata":
        """`class_map` has a row for each class that the survey counted, with a 1 at the model's class for it."""
        counts = {
            group: table.reshape(-1, table.shape[-1]) for group, table in level_counts.counts.items() if table.size
        }
        if class_map is not None:
            counts = {group: table @ class_map for group, table in counts.items()}
        return cls({label: axis.levels for label, axis in level_counts.axes.items() if label != CLASS}, counts)

    def _stored(self, rows: bool) -> "Strata":
        """A level that no usable row has keeps its place, but not its label."""
        levels = dict(self.levels)
        for label in (group[0] for group in self.counts if len(group) == 1):
            is_used = self.counts[(label,)].sum(axis=1) > 0
            levels[label] = tuple(level if is_used[code] else (code,) for code, level in enumerate(levels[label]))
        return Strata(levels, self.counts)

    def cells(self, frame: Frame, group: Margin, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        def codes(label: str) -> np.ndarray:
            if isinstance(values := frame[label], Coded) or values.dtype == bool:
                return as_coded(values[rows]).codes_in(self.levels[label])
            return (frame.is_one(label)[rows] if isinstance(rows, slice) else values[rows] == 1).view(np.int8)

        return cell_codes(list(map(codes, group)), [len(self.levels[label]) for label in group])

    def raked(self, frame: Frame, classes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Sampling `weights`, adjusted toward each cell's count in each class (Deming and Stephan 1940).

        Only the part above 1 is adjusted, so a row that was certain to be drawn stands for itself alone.
        """
        others, groups = weights - 1, [group for group in self.counts if group] or [()]
        places = [
            classes + (self.cells(frame, group).astype(np.intp) * self.counts[group].shape[1] if group else 0)
            for group in groups
        ]
        counts = [self.counts[group].ravel() for group in groups]
        unsampled = [count - np.bincount(own, minlength=len(count)) for own, count in zip(places, counts)]
        for own, target in list(zip(places, unsampled)) * min(len(groups), _RAKING_ROUNDS):
            others *= (target / np.maximum(np.bincount(own, others, len(target)), 1e-300)).take(own)
        return 1 + others


def chance_of(rows: float, counts: np.ndarray) -> np.ndarray:
    """The chance that gives `rows` of each count, or all it has."""
    return np.minimum(1, rows / np.maximum(counts, 1))
