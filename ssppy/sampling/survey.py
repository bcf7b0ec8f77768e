"""The first pass: it counts levels and classes, and keeps enough rows to draw the pilot from."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.data.columns import Coded
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame, Variables
from ssppy.formula.level_counts import CLASS, MAX_COLUMNS, LevelCounts, cell_codes, discrete_columns, too_wide
from ssppy.formula.shared_pass import NO_FOLD, Fold, together
from ssppy.likelihoods.model import Model
from ssppy.matrix.design import Design
from ssppy.sampling.stage import InclusionProbability, Stage
from ssppy.sampling.strata import Strata, chance_of
from ssppy.sampling.uniforms import LazyUniforms, RowUniforms

PILOT_FLOOR = 10  # expected rows of each class in each level
_FEW_CELLS = 12  # comparing each is quicker than a look-up
_ASSUMED_SHARE = 0.15  # each class is assumed to have at least this share of the rows that a chunk predicts for it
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
        if not len(frame) or (self.by_class.min() >= 1 and not self.floors_only):
            return np.arange(len(frame))
        if isinstance(uniforms, np.ndarray):
            return np.flatnonzero(uniforms < self(frame, classes).rate)
        floors, usual = self._floors(), self.by_class.min()
        possible = uniforms.may_be_under(usual)
        floors[()] = np.maximum(floors[()], self.by_class)
        for group, table in floors.items():
            raised = np.argwhere((table > usual) & (self.strata.counts[group] > 0)).tolist()
            cells = self.strata.cells(frame, group) if group and raised else None
            if len(raised) <= _FEW_CELLS:
                for cell, rarer in raised:
                    own = classes == rarer if cells is None else (classes == rarer) & (cells == cell)
                    possible |= own & uniforms.may_be_under(table[cell, rarer])
            else:
                cells = classes if cells is None else cell_codes([cells, classes], table.shape)
                possible |= uniforms.may_be_under_own(table.ravel(), cells)
        rows = np.flatnonzero(possible)
        return uniforms.under(self._of_rows(frame, classes, rows), rows)


@dataclass(frozen=True)
class Survey:
    """Counts only grow as rows are read, so chances only fall: the rows kept so far include the pilot.

    A chunk of a table in memory keeps fewer rows, by assuming that other chunks have rows of its classes too.
    `survey` checks that assumption against `rarest`, and repeats the pass without it if it was wrong.
    """

    level_counts: LevelCounts
    chunks: list[Chunk]
    uniforms: np.ndarray
    last_pruned: int = 0
    rarest: Counter[Hashable] = field(default_factory=Counter)  # by class, 1 over the least chance in any chunk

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


def survey(
    dataset: Dataset,
    classify: Classify,
    size: float,
    balanced: bool,
    uniforms: RowUniforms,
    share: float = 0.0,
    shared: Fold = NO_FOLD,
) -> tuple[Survey, Any]:
    """Keep what any pilot of `size` rows could need, whether or not it is `balanced` over two or more classes.

    It also returns the result of `shared`, a fold run in the same pass. Where a class has all its rows in a small part
    of a table in memory, the pass is made twice.
    """
    for n_read in (dataset.source.count_rows() if dataset.is_in_memory else 0, 0):
        surveying = survey_steps(dataset.variables, classify, size, balanced, uniforms, share, n_read)
        found, result = dataset.fold(*together(surveying, shared), "Surveying")
        found.level_counts.require_rows()
        if found.rarest <= _rarity(found.level_counts, _highest_chances(size, balanced, share, found.level_counts)):
            break
    return found, result


def survey_steps(
    variables: Variables,
    classify: Classify,
    size: float,
    balanced: bool,
    uniforms: RowUniforms,
    share: float = 0.0,
    n_read: int = 0,
) -> Fold:
    """The survey as a fold. Given `n_read`, the rows of all chunks, its result may lack some of the pilot's."""
    chances = partial(_highest_chances, size, balanced, share)
    work = partial(_survey_frame, classify, chances, uniforms, n_read)
    return Fold(work, partial(_merge, variables, classify, chances, share))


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


def _rarity(level_counts: LevelCounts, chances: PilotChances) -> Counter[Hashable]:
    """For each class that has rows, 1 over its chance."""
    by_class = zip(level_counts.axes[CLASS].levels, level_counts.counts[()].tolist(), chances.by_class.tolist())
    return Counter({level: 1 / max(chance, 1e-300) for level, count, chance in by_class if count})


def _highest_chances(
    size: float, balanced: bool, share: float, level_counts: LevelCounts, growth: float = 1.0
) -> PilotChances:
    """Upper bounds on the pilot's chances, if all rows have at least `growth` times these counts of each class."""
    return pilot_chances(Strata.of(level_counts), size / growth, balanced, least_classes=2, share=share)


def _survey_frame(
    classify: Classify, chances: Callable[..., PilotChances], uniforms: RowUniforms, n_read: int, frame: Frame
) -> Survey:
    classes, growth = classify(frame), max(_ASSUMED_SHARE * n_read / max(len(frame.chunk), 1), 1)
    level_counts = LevelCounts.of(frame, discrete_columns(frame, binary=True) | {CLASS: classes})
    drawn = uniforms.lazily(frame)
    own = chances(level_counts, growth)
    kept = own.select(frame, classes.codes, drawn)
    return Survey(level_counts, [frame.take(kept)], drawn[kept], len(kept), _rarity(level_counts, own))


def _merge(
    variables: Variables,
    classify: Classify,
    chances: Callable[[LevelCounts], PilotChances],
    share: float,
    left: Survey,
    right: Survey,
) -> Survey:
    uniforms = np.concatenate([left.uniforms, right.uniforms])
    level_counts, chunks = left.level_counts.merge(right.level_counts), left.chunks + right.chunks
    merged = Survey(level_counts, chunks, uniforms, left.last_pruned, left.rarest | right.rarest)
    if len(uniforms) < max(3 * merged.last_pruned, 3 * share * merged.level_counts.n, 20_000):
        return merged
    frame = Frame(variables, Chunk.concatenate(merged.chunks), checked=())
    classes = classify(frame).codes_in(merged.level_counts.axes[CLASS].levels)
    kept = chances(merged.level_counts).select(frame, classes, uniforms)
    return replace(merged, chunks=[frame.take(kept)], uniforms=uniforms[kept], last_pruned=len(kept))
