"""The baseline hazard of each stratum, whole or as a saved fit keeps it."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ssppy.data.columns import Clock, Coded, Column, sortable
from ssppy.data.time_units import time_labels
from ssppy.errors import DataError, NotAvailableError
from ssppy.formula.frame import Frame, Variables
from ssppy.formula.survival import stratum_name
from ssppy.records import record
from ssppy.survival.model import stratum_keys
from ssppy.survival.pooling import LEAST_EVENTS, pooled_times
from ssppy.survival.risk_sets import RiskSets

_NOT_SAVED = f"save() keeps no curve of fewer than {LEAST_EVENTS} events, unless it is given rows=True."


class Located(NamedTuple):
    """Times of some strata, strata by times: the slot in force, and the share of the way to the next."""

    slots: np.ndarray
    shares: np.ndarray

    def column(self, at: int) -> "Located":
        return Located(self.slots[:, at], self.shares[:, at])

    def of(self, by_slot: Any) -> np.ndarray:
        values, later = by_slot[self.slots], by_slot[self.slots + (self.shares > 0)]
        return values + (self.shares.T * (later - values).T).T


@record("baseline hazard")
@dataclass(frozen=True)
class Baseline:
    """A row's cumulative hazard is `hazard` times exp(eta + `origin`). `event_times` describes the slots."""

    keys: np.ndarray  # of the strata, sorted
    labels: dict[str, np.ndarray]  # by stratum variable: its value in each stratum
    firsts: np.ndarray
    times: np.ndarray  # by slot
    hazard: np.ndarray  # by slot
    origin: float
    mean_eta: float  # with `origin` in it
    ranks: dict[str, np.ndarray] = field(default_factory=dict)  # like `labels`, where those do not give the order
    counts: np.ndarray | None = None  # of events, by slot; None once they are pooled
    # Slots by the columns of Z. The first is the variance of `hazard`; the others sum its steps times the mean z.
    moments: np.ndarray | None = None
    # Once pooled: by slot, whether the hazard jumps at its time, and does not rise evenly from the time before.
    is_jump: np.ndarray | None = None
    n_left_out: int = 0  # strata with too few events to pool

    @classmethod
    def of(cls, sets: RiskSets, variables: Variables, step: np.ndarray, origin: float, mean_eta: float) -> "Baseline":
        """The baseline at the coefficients of `sets` plus a tiny `step`, to first order. It overwrites `sets.means`."""
        times = sets.times
        moments = times.cumulative(sets.hazard_times_means(out=sets.means), in_place=True)
        hazard = times.cumulative(sets.hazard) - moments @ step
        moments[:, 0] = times.cumulative(sets.variance)
        labels, ranks = {}, dict[str, np.ndarray]()
        for label, column in times.labels.items():
            labels[name := stratum_name(label)], order = _labelled(column, variables.nodes[label].clock)
            ranks |= {} if order is None else {name: order}
        counts = times.counts.astype(np.min_scalar_type(int(times.counts.max())))
        return cls(times.keys, labels, times.firsts, times.times, hazard, origin, mean_eta, ranks, counts, moments)

    def _stored(self, rows: bool) -> "Baseline":
        if rows or self.is_jump is not None:
            return self
        counts = (np.isfinite(self.times) if self.counts is None else self.counts).astype(float)
        slots, times = pooled_times(self.firsts.copy(), self.times.copy(), counts)
        sizes = np.diff(np.searchsorted(slots, self.firsts))
        kept = sizes > 1
        slots, times = slots[np.repeat(kept, sizes)], times[np.repeat(kept, sizes)]
        return replace(
            self,
            keys=self.keys[kept],
            labels={name: values[kept] for name, values in self.labels.items()},
            firsts=np.append(0, np.cumsum(sizes[kept])),
            times=times,
            hazard=self.hazard[slots],
            ranks={name: values[kept] for name, values in self.ranks.items()},
            counts=None,
            moments=None if self.moments is None else self.moments[slots],
            is_jump=counts[slots] >= LEAST_EVENTS,
            n_left_out=int(np.count_nonzero(~kept)),
        )

    def in_order(self) -> np.ndarray:
        """The strata, in the order of their variables' levels."""
        if not len(self.keys):
            raise NotAvailableError(f"This fit has no baseline hazard: {_NOT_SAVED}")
        ranks = [self.ranks[name] if name in self.ranks else sortable(values) for name, values in self.labels.items()]
        return np.lexsort(ranks[::-1]) if ranks else np.array([0])

    def names(self, strata: np.ndarray) -> list[str]:
        return [", ".join(f"{name}={values[at]}" for name, values in self.labels.items()) for at in strata]

    @np.errstate(all="ignore")
    def table(self) -> pd.DataFrame:
        order = self.in_order()
        sizes = np.diff(self.firsts)[order] - 1
        slots = np.arange(sizes.sum()) + np.repeat(self.firsts[order] + 1 - (np.cumsum(sizes) - sizes), sizes)
        table = pd.DataFrame({"time": self.times[slots], "hazard": np.exp(np.log(self.hazard[slots]) + self.origin)})
        if self.labels:
            codes, names = pd.factorize(np.array(self.names(order), object))
            table["strata"] = pd.Categorical.from_codes(np.repeat(codes, sizes), names)
        return table

    def strata_of(self, frame: Frame, unseen_as_nan: bool) -> np.ndarray:
        """Each row's; -1 where there is no curve for it."""
        keys = stratum_keys(frame)
        keys = np.zeros(len(frame), np.int64) if keys is None else keys
        found = np.searchsorted(self.keys, keys)
        found[(found == len(self.keys)) | (np.append(self.keys, 0)[found] != keys)] = -1
        if not unseen_as_nan and (found < 0).any():
            row = f"Row {frame.positions(np.argmin(found, keepdims=True))[0]} (counting from 0)"
            if self.n_left_out:
                raise DataError(f'{row} has no curve in this file: {_NOT_SAVED} unseen="nan" gives such rows NaN.')
            raise DataError(f"{row} is in a stratum that the fit has not seen.")
        return found

    def locate(self, strata: np.ndarray, times: np.ndarray) -> Located:
        firsts, ends, nudged = self.firsts[strata], self.firsts[strata + 1], times * (1 + 1e-12)
        found = [
            first + np.searchsorted(self.times[first:end], nudged, "right") - 1 for first, end in zip(firsts, ends)
        ]
        slots = np.array(found, np.intp).reshape(len(strata), len(times))
        shares = np.zeros(slots.shape)
        if self.is_jump is not None:
            later, since = np.minimum(slots + 1, ends[:, None] - 1), np.maximum(self.times[slots], 0)
            rises = (later > slots) & ~self.is_jump[later]
            np.divide(np.maximum(times - since, 0), self.times[later] - since, out=shares, where=rises)
        return Located(slots, shares)


def _labelled(column: Column, clock: Clock | None) -> tuple[np.ndarray, np.ndarray | None]:
    """A stratum variable's values as users know them, and their ranks if sorting those would not give them."""
    if not isinstance(column, Coded):
        return (column, None) if clock is None else (_labelled(time_labels(column, clock, True), None)[0], column)
    values = np.fromiter(column.levels, object, len(column.levels))[column.codes]
    return values, column.codes if column.kind in ("factor", "ordered") else None
