"""The times at which a saved fit keeps its baseline hazard, so that no step of it is one person's event."""

from typing import Any

import numpy as np

from ssppy.compiled import kernel

LEAST_EVENTS = 10  # between one kept time and the next


@kernel
def pooled_times(firsts: Any, times: Any, counts: Any) -> Any:
    """For each stratum its empty slot, then the slots in force at the kept times; and those times.

    An event time with `LEAST_EVENTS` events is kept. Elsewhere a kept time is the roundest number that has from
    1 to 1.5 times that many since the last. A stratum with fewer events has only its empty slot.
    """
    slots, kept, n = np.empty(len(times), np.intp), np.empty(len(times)), 0
    for stratum in range(len(firsts) - 1):
        slot, last = firsts[stratum], firsts[stratum + 1] - 1
        slots[n], kept[n], left = slot, -np.inf, counts[slot : last + 1].sum()
        n += 1
        while left >= LEAST_EVENTS:
            first, pooled = slot + 1, 0.0
            while pooled < LEAST_EVENTS:
                slot += 1
                pooled += counts[slot]
            time = times[slot]
            if counts[slot] < LEAST_EVENTS:
                end, more = slot, pooled
                while end < last and more < 1.5 * LEAST_EVENTS and counts[end] < LEAST_EVENTS:
                    end += 1
                    more += counts[end]
                time = _roundest(time, times[end]) if end > slot else time
                while slot < last and times[slot + 1] <= time:
                    slot += 1
                    pooled += counts[slot]
                if left - pooled < LEAST_EVENTS:  # too few for a step of their own
                    slot, pooled, time = last, left, _roundest(times[last], 1.25 * times[last] - times[first] / 4)
            slots[n], kept[n], left = slot, time, left - pooled
            n += 1
    return slots[:n], kept[:n]


@kernel
def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits from `low` up to, but not including, `high`."""
    for power in range(int(np.log10(high)), int(np.log10(high)) - 30, -1):
        scale = 10.0 ** abs(power)
        value = np.ceil(low / scale) * scale if power >= 0 else np.ceil(low * scale) / scale
        if low <= value < high:
            return value
    return low
