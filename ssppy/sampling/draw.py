"""One pass that scores every row, solves for the chances and draws.

A row's chance is min(1, c * score), with c such that the chances sum to the size asked for. c is known only
at the end, so the pass keeps the rows that an overestimate of c would draw, and sums the scores of the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.data.source import add
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.formula.level_counts import Margin
from ssppy.sampling.stage import InclusionProbability, Stage
from ssppy.sampling.strata import Strata, chance_of
from ssppy.sampling.uniforms import RowUniforms

LEVEL_FLOOR = 30  # expected rows of each level
_MARGIN = 1.6

# Positive scores of a frame's rows; given classes, the scores of rows like them in those classes, at the mean
# prior weight. An infinite score keeps its row, on top of the size asked for.
Scores = Callable[[Frame, np.ndarray | None], np.ndarray]


class DrawSeed(NamedTuple):
    """All the randomness of one draw."""

    uniforms: RowUniforms
    repeats: int  # the seed for the times that a row is drawn, with replacement

    @classmethod
    def drawn_from(cls, rng: np.random.Generator) -> "DrawSeed":
        return cls(RowUniforms.drawn_from(rng), int(rng.integers(1 << 63)))


@dataclass(frozen=True)
class ScoredChances:
    scores: Scores
    scale: float
    strata: Strata | None
    top_ups: dict[Margin, np.ndarray]  # by cell, for the levels that the scores leave short

    def top_up(self, frame: Frame, rows: np.ndarray | slice = slice(None)) -> np.ndarray | float:
        tops = [
            table.take(self.strata.cells(frame, group, rows)) for group, table in self.top_ups.items() if self.strata
        ]
        return np.max(tops, axis=0) if tops else 0.0

    def __call__(self, frame: Frame, classes: np.ndarray | None) -> InclusionProbability:
        return InclusionProbability(self.scale * self.scores(frame, classes), self.top_up(frame))


def solve_scale(scores: np.ndarray, size: float, weights: np.ndarray | None = None, rest: float = 0.0) -> float:
    """The c for which the sum of weights * min(1, c * scores), plus c * rest, is `size`."""
    order = np.argsort(-scores)[np.count_nonzero(np.isinf(scores)) :]
    scores, weights = scores[order], np.ones(len(order)) if weights is None else weights[order]
    # Entry j supposes that the j highest scores are capped.
    uncapped = rest + np.append(np.cumsum((weights * scores)[::-1])[::-1], 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        scales = (size - np.append(0, np.cumsum(weights))) / uncapped
        scale = scales[np.argmax(np.append(scales[:-1] * scores <= 1, True))]
    return float(scale) if scale > 0 else np.inf


def draw(
    dataset: Dataset,
    scores: Scores,
    size: float,
    guess: float,
    seed: DrawSeed,
    strata: Strata | None = None,
    with_replacement: bool = False,
    solves: bool = True,
) -> Stage:
    """`guess` is a rough c; a poor one costs another pass, and never changes the draw.

    Unless `solves`, the guess is taken for c. `strata` brings floors for its levels.
    """
    # Thinning a slightly larger Poisson count to `size` gives exactly a multinomial draw.
    surplus = 1 + (8 * np.sqrt(size) + 20) / size if with_replacement else 1.0
    counts = {group: table.sum(axis=1) for group, table in (strata.counts if strata else {}).items() if group}
    floors = {group: np.where(count > 0, chance_of(LEVEL_FLOOR, count), 0) for group, count in counts.items()}
    scale, bound = guess, 0.0
    while surplus * scale > bound:
        bound = _MARGIN * surplus * scale
        work = partial(_candidates, ScoredChances(scores, bound, strata, floors), seed.uniforms)
        parts, rest, rest_by_cell = dataset.fold(work, add, "Drawing")
        chunks, score_parts, uniform_parts = zip(*parts)
        score, uniform = np.concatenate(score_parts), np.concatenate(uniform_parts)
        scale = solve_scale(score, size, rest=rest) if solves and np.isfinite(guess) else guess

    frame, chance = dataset.frame(Chunk.concatenate(chunks)), np.minimum(1, scale * score)
    top_ups = {}
    for (group, count), rest_scores in zip(counts.items(), rest_by_cell):
        assert strata
        expected = np.bincount(strata.cells(frame, group), chance, len(count)) + min(scale, 1e300) * rest_scores
        short = np.where(count <= LEVEL_FLOOR, 1, np.maximum(LEVEL_FLOOR - expected, 0) / np.maximum(count, 1))
        if short[count > 0].any():
            top_ups[group] = short
    chances = ScoredChances(scores, scale, strata, top_ups)
    # The scores draw from the low end of a row's uniform and the floors from the high end, so their chances add.
    topped_up = uniform >= 1 - chances.top_up(frame)
    if not with_replacement or np.isinf(scale):
        return Stage(frame.take(np.flatnonzero((uniform < chance) | topped_up)), chances)
    # A row whose chance is 1 can decide the fit, so it is taken once and the rest are drawn.
    certain, rng = chance >= 1, np.random.default_rng(seed.repeats)
    times = _times_drawn(surplus * chance * ~certain, uniform, int(size) - certain.sum(), rng) + (certain | topped_up)
    drawn = np.flatnonzero(times)
    return Stage(frame.take(drawn), chances, times[drawn])


def _candidates(upper: ScoredChances, uniforms: RowUniforms, frame: Frame) -> tuple:
    score, uniform = upper.scores(frame, None), uniforms.lazily(frame)
    rows = uniform.under(score, scale=upper.scale)
    if upper.top_ups:
        high = np.flatnonzero(uniform.may_be_over(1 - max(table.max() for table in upper.top_ups.values())))
        rows = np.union1d(rows, high[uniform.may_be_over(1 - upper.top_up(frame, high), high)])
    part = frame.take(rows), score[rows], uniform[rows]
    score[rows] = 0
    by_cell = tuple(
        _sums_by_cell(upper.strata.cells(frame, group), score, len(table))
        for group, table in upper.top_ups.items()
        if upper.strata
    )
    return [part], score.sum(), by_cell


def _sums_by_cell(cells: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    if size != 2:
        return np.bincount(cells, values, size)
    second = values[np.flatnonzero(cells != 0)].sum()
    return np.array([values.sum() - second, second])


def _times_drawn(rate: np.ndarray, uniform: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Each row is a Poisson process whose first arrival comes from its own uniform."""
    after_first = rate + np.log1p(-uniform)
    arrived = np.flatnonzero(after_first > 0)
    arrivals = np.repeat(arrived, 1 + rng.poisson(after_first[arrived]))
    return np.bincount(rng.permutation(arrivals)[:size], minlength=len(rate))
