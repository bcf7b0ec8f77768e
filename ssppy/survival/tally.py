"""The pass that finds the strata and their distinct event times."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ssppy.data.columns import Column, concatenate
from ssppy.formula.frame import Frame
from ssppy.formula.row_keys import combined
from ssppy.survival.model import Cox, stratum_keys

_LEAST_PENDING, _GROWTH = 100_000, 3  # parts wait to be joined until they have this many keys, and times the first's


class Distinct(NamedTuple):
    keys: np.ndarray
    values: dict[str, Column]  # what each key stands for
    sums: list[np.ndarray]  # by key

    def merged(self) -> "Distinct":
        """Each key once, with the sums of its repeats."""
        codes, keys = pd.factorize(self.keys)
        some_row = np.empty(len(keys), np.intp)
        some_row[codes] = np.arange(len(codes))
        values = {name: column[some_row] for name, column in self.values.items()}
        return Distinct(keys, values, [np.bincount(codes, each, len(keys)) for each in self.sums])


@dataclass(frozen=True)
class Tally:
    """Parts whose keys may repeat. ``+`` is the fold's merge. Unlike `KeyedSums`, it keeps what the keys stand for."""

    parts: list[Distinct]
    n_keys: int

    @classmethod
    def of(cls, rows: Distinct) -> "Tally":
        part = rows.merged()
        return cls([part], len(part.keys))

    def __add__(self, other: "Tally") -> "Tally":
        both = Tally(self.parts + other.parts, self.n_keys + other.n_keys)
        return Tally.of(both._joined()) if both.n_keys > _GROWTH * len(self.parts[0].keys) + _LEAST_PENDING else both

    def _joined(self) -> Distinct:
        keys, values, sums = zip(*self.parts)
        columns = {name: concatenate([each[name] for each in values], name) for name in values[0]}
        return Distinct(np.concatenate(keys), columns, list(map(np.concatenate, zip(*sums))))

    def total(self) -> Distinct:
        return self.parts[0] if len(self.parts) == 1 else self._joined().merged()


def tally_times(model: Cox, frame: Frame, factor: np.ndarray | None = None) -> tuple[Tally, Tally, int]:
    """The count and weight of events by stratum and time; the strata; and the count of weights that are not whole.

    `factor` multiplies the weights.
    """
    model.check(frame)
    events, strata = np.flatnonzero(model.is_event(frame)), stratum_keys(frame)
    times, ones = frame.response["stop"][events] + 0.0, np.ones(len(events))  # adding 0 turns -0.0 into 0.0
    weights = (ones if frame.weights is None else frame.weights[events]) * (1 if factor is None else factor[events])
    fractions = 0 if frame.weights is None else int(np.count_nonzero(frame.weights != np.floor(frame.weights)))
    if strata is None:
        by_time = Distinct(times.view(np.int64), {"time": times}, [ones, weights])
        return Tally.of(by_time), Tally.of(Distinct(np.zeros(1, np.int64), {}, [])), fractions
    keys = combined([strata[events], times.view(np.int64)])
    by_time = Distinct(keys, {"time": times, "stratum": strata[events]}, [ones, weights])
    labels = {label: frame[label] for label in frame.variables.strata}
    return Tally.of(by_time), Tally.of(Distinct(strata, labels, [])), fractions
