"""The rows of one or more independent draws, pooled, with the weights that make them stand for all rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.formula.frame import Frame, Variables
from ssppy.likelihoods.model import Model
from ssppy.records import record
from ssppy.sampling.stage import InclusionProbability, Stage
from ssppy.solvers.rows import Sample


@record("draw")
class Draw(NamedTuple):
    """One stage: how often it drew each pooled row, and with what probability."""

    times: np.ndarray
    with_replacement: bool
    chance: InclusionProbability
    by_class: list[InclusionProbability]  # had each row been of each class; empty unless a conditional fit needs it


@record("pool")
@dataclass(frozen=True)
class Pool:
    variables: Variables
    rows: Chunk
    draws: list[Draw]

    @classmethod
    def of(cls, stages: Sequence[Stage], variables: Variables, model: Model, conditional: bool = False) -> "Pool":
        every = Chunk.concatenate([stage.rows for stage in stages])
        rows = every.take(np.unique(every.positions(), return_index=True)[1])
        frame, draws = Frame(variables, rows, checked=()), []
        for stage in stages:
            times = np.zeros(len(rows), int)
            times[np.searchsorted(rows.positions(), stage.rows.positions())] = 1 if stage.times is None else stage.times
            others = range(len(model.classes) if conditional else 0)
            by_class = [stage.chances(frame, np.full(len(rows), other)) for other in others]
            draws.append(Draw(times, stage.times is not None, stage.chances(frame, None), by_class))
        return cls(variables, rows, draws)

    def frame(self) -> Frame:
        return Frame(self.variables, self.rows, checked=())

    def only(self, stages: slice) -> "Pool":
        """The rows of some stages, as if the others had not been drawn."""
        kept = np.flatnonzero(sum(draw.times for draw in self.draws[stages]))

        def at(chance: InclusionProbability) -> InclusionProbability:
            return InclusionProbability(chance.rate[kept], np.broadcast_to(chance.floor, len(self.rows))[kept])

        draws = [
            Draw(draw.times[kept], draw.with_replacement, at(draw.chance), list(map(at, draw.by_class)))
            for draw in self.draws[stages]
        ]
        return replace(self, rows=self.rows.take(kept), draws=draws)

    def _expected(self, chances: Sequence[InclusionProbability], growth: float) -> list[np.ndarray]:
        """`growth` enlarges the last stage."""
        last = len(chances) - 1
        times = [chance.expected(growth if at == last else 1) for at, chance in enumerate(chances)]
        return [each if draw.with_replacement else np.minimum(1, each) for each, draw in zip(times, self.draws)]

    def chance(self, as_class: int | None = None, growth: float = 1.0) -> np.ndarray:
        """Each row's probability of being in any stage, for draws without replacement."""
        chances = [draw.chance if as_class is None else draw.by_class[as_class] for draw in self.draws]
        total, *others = self._expected(chances, growth)
        for chance in others:
            total = np.where(chance < 1, total + chance * (1 - total), 1.0)
        return total

    def _moments(self, growth: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """Each row's weight, and that weight's variance over repeated draws."""
        if not any(draw.with_replacement for draw in self.draws):
            weights = 1 / self.chance(growth=growth)
            return weights, weights - 1
        each = list(zip(self._expected([draw.chance for draw in self.draws], growth), self.draws))
        expected = sum(times for times, _ in each)
        variance = sum(times if draw.with_replacement else times * (1 - times) for times, draw in each)
        # A row that some draw takes for certain stands for itself alone.
        certain = np.zeros(len(self.rows), bool)
        for times, draw in each:
            certain |= (np.maximum(draw.chance.floor, draw.chance.rate) if draw.with_replacement else times) >= 1
        drawn = sum(draw.times for draw in self.draws)
        return np.where(certain, 1, drawn / expected), np.where(certain, 0, variance / expected**2)

    @cached_property
    def weights(self) -> np.ndarray:
        return self._moments()[0]

    def variances(self, growth: float = 1.0) -> np.ndarray:
        """Summed over the pooled rows, these estimate the variance of a weighted sum: w(w - 1) for Poisson."""
        return self.weights * self._moments(growth)[1]

    def given_drawn(self, weighted: Sample, growth: float = 1.0) -> Sample:
        """The rows for a conditional fit: their weights times h(y, x), and the offset log(h(class, x) / h(0, x)).

        h is the probability of being drawn at the mean prior weight. Without prior weights the new weights are 1.
        With them they stay even, and the fit is consistent even if the prior weights depend on the response.
        """
        observed, n_classes = weighted.observed, len(self.draws[0].by_class)
        if not n_classes:
            return replace(weighted, observed=observed._replace(weights=weighted.weights * self.chance(growth=growth)))
        chances = np.array([self.chance(other, growth) for other in range(n_classes)])
        own = chances[observed.y.astype(np.intp), np.arange(len(weighted))]
        offset = np.log(chances[1:] / chances[0]) + (0 if observed.offset is None else observed.offset)
        return replace(weighted, observed=observed._replace(weights=weighted.weights * own, offset=offset))
