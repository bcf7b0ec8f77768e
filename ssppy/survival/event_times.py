"""The distinct event times in order, and where each row stands among them.

A *slot* is one event time of one stratum. A stratum's slots follow an empty one, for times before its first event.
A row is at risk in the slots after that of its start, up to and including that of its stop. A *place* is a slot, or
for the tied events of a slot under Efron's rule, a row of their own after all the slots.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ssppy.compiled import frozen, kernel, prefetch
from ssppy.data.source import add
from ssppy.errors import DataError
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.inference.key_index import KeyIndex
from ssppy.likelihoods.model import Model, Response
from ssppy.survival.model import Cox, stratum_keys
from ssppy.survival.tally import Tally, tally_times

# Times are tied if they differ by this share of the median event time, as by R's timefix, and at most by this much.
_NEAR_SHARE, _NEAR_MOST = 1.5e-8, 1e-4
_TILE = 256  # rows whose searches wait for memory together


class EventTimes:
    def __init__(self, model: Cox, by_time: Tally, by_stratum: Tally, n_fractional_weights: int) -> None:
        events, strata = by_time.total(), by_stratum.total()
        if not len(events.keys):
            raise DataError("There are no events in the rows used: every time is censored.")
        self.model, self.has_fractional_weights = model, n_fractional_weights > 0
        order = np.argsort(strata.keys)
        self.keys, self.labels = strata.keys[order], {name: each[order] for name, each in strata.values.items()}
        self._index = KeyIndex.of(self.keys)
        times: Any = events.values["time"]
        stratum = self.strata_of(events.values.get("stratum"), len(times))
        order = np.argsort(times)
        self.tolerance = tolerance = min(_NEAR_SHARE * times[order[len(order) // 2]], _NEAR_MOST)
        order = order[np.argsort(stratum[order], kind="stable")]
        times, stratum = times[order], stratum[order]
        heads = np.flatnonzero(np.append(True, (np.diff(times) > tolerance) | (np.diff(stratum) != 0)))
        before = np.searchsorted(stratum[heads], np.arange(len(self.keys) + 1))
        self.firsts = before + np.arange(len(before))  # each stratum's empty slot, and last the number of slots
        self.times = np.insert(times[heads], before[:-1], -np.inf)
        self.counts, self.weights = (np.insert(np.add.reduceat(v[order], heads), before[:-1], 0) for v in events.sums)
        self.tied = np.flatnonzero(self.counts > (1 if model.ties == "efron" else np.inf))
        self.event_places = np.arange(len(self.times))
        self.event_places[self.tied] = len(self.times) + np.arange(len(self.tied))
        self._cuts = self.times - tolerance
        self._grid = _grid(self._cuts.view(np.int64), self.firsts, 16 if len(self.times) < 20_000 else 4)

    @classmethod
    def of_rows(cls, model: Cox, dataset: Dataset) -> "EventTimes":
        """One pass."""
        return cls(model, *response_only(dataset).fold(lambda frame: tally_times(model, frame), add, "Finding times"))

    @property
    def n_places(self) -> int:
        return len(self.times) + len(self.tied)

    @property
    def n_events(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def slots_of_places(self) -> np.ndarray:
        return self.with_tied(np.arange(len(self.times)))

    def strata_of(self, keys: Any, n: int) -> np.ndarray:
        return np.zeros(n, np.int32) if keys is None else np.maximum(self._index.find(keys), 0)

    def slots(self, strata: np.ndarray, times: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The slot of the last event time that is not after each of `times`."""
        times, slots = frozen(times), np.empty(len(times), np.intp) if out is None else out
        _find_slots(strata, times, times.view(np.int64), self._cuts, *self._grid, slots)
        return slots

    def with_tied(self, by_slot: np.ndarray) -> np.ndarray:
        """Values by slot, as values by place."""
        return np.concatenate([by_slot, by_slot[self.tied]])

    def cumulative(self, by_slot: np.ndarray, in_place: bool = False) -> np.ndarray:
        """Running sums down the first axis, which start again in each stratum."""
        sums = by_slot if in_place else np.array(by_slot, float, order="C")
        _accumulate(sums.reshape(len(sums), -1), self.firsts)
        return sums


def response_only(dataset: Dataset) -> Dataset:
    return dataset.without_clusters().needing([dataset.variables.response, *dataset.variables.strata])


@dataclass(frozen=True, eq=False)
class Placed(Model):
    """Reads a row's `y` as integers: whether it is an event, its place, and with start times the slot of its start."""

    times: EventTimes

    def observe(self, frame: Frame) -> Response:
        times, response, is_event = self.times, frame.response, self.times.model.is_event(frame)
        strata = times.strata_of(stratum_keys(frame), len(frame))
        y = np.empty((len(response), len(frame)), np.intp)
        y[0] = is_event
        times.slots(strata, response["stop"], y[1])
        if "start" in response:
            times.slots(strata, response["start"], y[2])
            idle = y[1] == y[2]
            rule = "that differs from the row's start time only by rounding"
            frame.require(~(idle & is_event), "The stop time", response["stop"], rule)
            y[1:] *= ~idle  # never at risk
        _place_events(y[0], times.event_places, y[1])
        return Response(y, frame.weights, frame.offset)


@kernel
def _place_events(is_event: Any, event_places: Any, slots: Any) -> None:
    for i in range(len(slots)):
        slots[i] += is_event[i] * (event_places[np.uintp(slots[i])] - slots[i])


@kernel
def _accumulate(values: Any, firsts: Any) -> None:
    for stratum in range(len(firsts) - 1):
        for slot in range(firsts[stratum] + 1, firsts[stratum + 1]):
            for j in range(values.shape[1]):
                values[slot, j] += values[slot - 1, j]


@kernel
def _grid(bits: Any, firsts: Any, cells_per_slot: int) -> Any:
    """An index that narrows a search to a slot or two. The `bits` of positive doubles are in the doubles' order.

    A stratum's row of the first array has the bits at which its cells start, log2 of their width, and its first and
    last cell. The second array has the last slot before each cell.
    """
    strata, last_before = np.zeros((len(firsts) - 1, 4), np.int64), np.empty(cells_per_slot * len(bits), np.uint32)
    for stratum in range(len(strata)):
        first, end = firsts[stratum], firsts[stratum + 1]
        slot, n_cells = first, cells_per_slot * (end - first) - 1
        while slot < end - 1 and bits[slot] <= 0:
            slot += 1
        base, shift, cell = max(bits[slot], 0), 0, cells_per_slot * first
        while (max(bits[end - 1], base) - base) >> shift >= n_cells:
            shift += 1
        strata[stratum, 0], strata[stratum, 1] = base, shift
        strata[stratum, 2], strata[stratum, 3] = cell, cell + n_cells - 1
        slot = first
        for own in range(n_cells + 1):
            while slot + 1 < end and (max(bits[slot + 1], base) - base) >> shift < own:
                slot += 1
            last_before[cell + own] = slot
    return strata, last_before


@kernel
def _find_slots(strata: Any, times: Any, bits: Any, cuts: Any, grid: Any, last_before: Any, out: Any) -> None:
    """Each stage is a loop of its own with few branches, so that the loads of many rows overlap."""
    cells, one = np.empty(_TILE, np.uintp), np.uintp(1)
    for start in range(0, len(times), _TILE):
        own = slice(start, start + _TILE)
        own_strata, own_times, own_bits, slots = strata[own], times[own], bits[own], out[own]
        for i in range(len(slots)):
            stratum = np.uintp(own_strata[i])
            base, shift, first, last = grid[stratum, 0], grid[stratum, 1], grid[stratum, 2], grid[stratum, 3]
            cells[i] = min(first + ((max(own_bits[i], base) - base) >> shift), last)
            prefetch(last_before.ctypes.data + 4 * np.intp(cells[i]))
        for i in range(len(slots) if len(cuts) > 20_000 else 0):
            prefetch(cuts.ctypes.data + 8 * np.intp(last_before[cells[i]]) + 8)
        for i in range(len(slots)):
            low = np.uintp(last_before[cells[i]])
            left = np.uintp(last_before[cells[i] + one]) - low  # the slots after `low` that are still candidates
            while left > one:
                half = (left + one) >> one
                low += half * np.uintp(cuts[low + half] <= own_times[i])
                left -= half
            slots[i] = low + left * np.uintp(cuts[low + left] <= own_times[i])
