"""The first pass: it counts levels and classes, and keeps enough rows to draw the pilot from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.data.columns import Coded
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame, Variables
from ssppy.formula.level_counts import CLASS, MAX_COLUMNS, LevelCounts, discrete_columns, too_wide
from ssppy.formula.shared_pass import Fold
from ssppy.likelihoods.model import Model
from ssppy.matrix.design import Design
from ssppy.sampling.stage import InclusionProbability, Stage
from ssppy.sampling.strata import Strata, chance_of
from ssppy.sampling.uniforms import LazyUniforms, RowUniforms

PILOT_FLOOR = 10  # expected rows of each class in each level
_FEW_CLASSES = 8
Classify = Callable[[Frame], Coded]


@dataclass(frozen=True)
class PilotChances:
    """A chance per class, raised in the cells that it would leave short."""

    strata: Strata
    by_class: np.ndarray
    floors_only: bool = False  # leave the other rows to a later draw that has `by_class` as its chance

    def _floors(self) -> dict[tuple[str, ...], np.ndarray]:
        floors = {group: chance_of(PILOT_FLOOR, counts) for group, counts in self.strata.counts.items()}
        return {group: np.where(table > self.by_class, table, 0) for group, table in floors.items()}

    def __call__(self, frame: Frame, classes: np.ndarray) -> InclusionProbability:
        return InclusionProbability(self._of_rows(frame, classes, slice(None)))

    def _of_rows(self, frame: Frame, classes: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        floors, classes = self._floors(), classes[rows].astype(np.intp)
        chances = np.maximum(floors.pop(())[0], 0 if self.floors_only else self.by_class).take(classes)
        for group, table in floors.items():
            if table.any():
                cells = self.strata.cells(frame, group, rows).astype(np.intp) * table.shape[1] + classes
                np.maximum(chances, table.take(cells), out=chances)
        return chances

    def select(self, frame: Frame, classes: np.ndarray, uniforms: np.ndarray | LazyUniforms) -> np.ndarray:
        """The rows whose uniform is under their chance. Most are ruled out before any look-up."""
        if not len(frame):
            return np.empty(0, int)
        if isinstance(uniforms, np.ndarray):
            return np.flatnonzero(uniforms < self(frame, classes).rate)
        in_use = (np.where(self.strata.counts[g] > 0, table, 0).max(axis=0) for g, table in self._floors().items())
        most = np.max([self.by_class, *in_use], axis=0)
        common = most.min() if len(most) <= _FEW_CLASSES else most.max()
        possible = uniforms.may_be_under(common)
        for rarer in np.flatnonzero(most > common).tolist():
            possible |= (classes == rarer) & uniforms.may_be_under(most[rarer])
        rows = np.flatnonzero(possible)
        return uniforms.under(self._of_rows(frame, classes, rows), rows)


@dataclass(frozen=True)
class Survey:
    """Counts only grow as rows are read, so chances only fall: the rows kept so far include the pilot."""

    level_counts: LevelCounts
    chunks: list[Chunk]
    uniforms: np.ndarray
    last_pruned: int = 0

    def pilot(self, dataset: Dataset, chances: PilotChances, class_of: Callable[[Frame], np.ndarray]) -> Stage:
        frame = dataset.frame(Chunk.concatenate(self.chunks))
        rows = chances.select(frame, class_of(frame), self.uniforms)
        drawn = frame.chunk if len(rows) == len(frame.chunk) else frame.take(rows)
        return Stage(drawn, lambda rows, classes: chances(rows, class_of(rows) if classes is None else classes))


def pilot_chances(
    strata: Strata, size: float, balanced: bool, least_classes: int | None = None, share: float = 0.0
) -> PilotChances:
    """`share` is the least chance of any row."""
    counts = strata.counts.get((), np.zeros((1, 1)))[0]
    if balanced:
        by_class = chance_of(size / (least_classes or np.count_nonzero(counts)), counts)
    else:
        by_class = chance_of(size, np.full(len(counts), counts.sum()))
    return PilotChances(strata, np.maximum(by_class, share))


def survey(dataset: Dataset, classify: Classify, size: float, balanced: bool, uniforms: RowUniforms) -> Survey:
    """Keep what any pilot of `size` rows could need, whether or not it is `balanced` over two or more classes."""
    found = dataset.fold(*survey_steps(dataset.variables, classify, size, balanced, uniforms), "Surveying")
    found.level_counts.require_rows()
    return found


def survey_steps(
    variables: Variables, classify: Classify, size: float, balanced: bool, uniforms: RowUniforms, share: float = 0.0
) -> Fold:
    """The survey as a fold, which can share its pass with others."""
    chances = partial(_highest_chances, size, balanced, share)
    return Fold(
        partial(_survey_frame, classify, chances, uniforms), partial(_merge, variables, classify, chances, share)
    )


def surveyed(model: Model, design: Design, level_counts: LevelCounts) -> tuple[Any, Strata]:
    """The model with the classes that the survey found, and the strata counted by those classes."""
    counted, used = level_counts.axes[CLASS].levels, level_counts.used_levels(CLASS)
    model, becomes = model.with_classes(used, str(design.variables.response))
    if model.k * len(design.names) > MAX_COLUMNS:
        raise too_wide(
            f"The response {design.variables.response!r}, with {len(design.names)} columns per {model.output_name},"
        )
    class_map = np.zeros((len(counted), len(model.classes)), int)
    class_map[[counted.index(level) for level in used], becomes] = 1
    return model, Strata.of(level_counts, class_map)


def _highest_chances(size: float, balanced: bool, share: float, level_counts: LevelCounts) -> PilotChances:
    return pilot_chances(Strata.of(level_counts), size, balanced, least_classes=2, share=share)


def _survey_frame(
    classify: Classify, chances: Callable[[LevelCounts], PilotChances], uniforms: RowUniforms, frame: Frame
) -> Survey:
    classes = classify(frame)
    level_counts = LevelCounts.of(frame, discrete_columns(frame, binary=True) | {CLASS: classes})
    drawn = uniforms.lazily(frame)
    kept = chances(level_counts).select(frame, classes.codes, drawn)
    return Survey(level_counts, [frame.take(kept)], drawn[kept], len(kept))


def _merge(
    variables: Variables,
    classify: Classify,
    chances: Callable[[LevelCounts], PilotChances],
    share: float,
    left: Survey,
    right: Survey,
) -> Survey:
    uniforms = np.concatenate([left.uniforms, right.uniforms])
    merged = Survey(left.level_counts.merge(right.level_counts), left.chunks + right.chunks, uniforms, left.last_pruned)
    if len(uniforms) < max(3 * merged.last_pruned, 3 * share * merged.level_counts.n, 20_000):
        return merged
    frame = Frame(variables, Chunk.concatenate(merged.chunks), checked=())
    classes = classify(frame).codes_in(merged.level_counts.axes[CLASS].levels)
    kept = chances(merged.level_counts).select(frame, classes, uniforms)
    return replace(merged, chunks=[frame.take(kept)], uniforms=uniforms[kept], last_pruned=len(kept))
