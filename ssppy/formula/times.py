"""Dates count days and times count seconds, so what meets one in an operator is first put in its unit."""

import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ssppy.data.columns import Clock
from ssppy.formula.nodes import Call, Node

_INSTANTS = (np.datetime64, datetime.date)
_SPANS = (np.timedelta64, datetime.timedelta)


def as_instant(text: str, tz: str | None = None) -> pd.Timestamp:
    """R's as.Date() and as.POSIXct(), of a constant."""
    return pd.Timestamp(pd.to_datetime(text, format="ISO8601"), tz=tz or None)


def in_one_unit(operands: Sequence[Any]) -> tuple[list[Any], Clock | None]:
    """The operands as numbers of the finest unit among their columns, and that unit."""
    clocks = [operand.clock for operand in operands if isinstance(operand, Node) and operand.clock]
    if not clocks:
        return list(operands), None
    clock = min(clocks, key=lambda each: each.seconds)
    return [_converted(operand, clock) for operand in operands], clock


def _converted(value: Any, clock: Clock) -> Any:
    if isinstance(value, Node):
        coarser = value.clock is not None and value.clock.seconds != clock.seconds
        return Call("*", (value, value.clock.seconds / clock.seconds)) if value.clock and coarser else value
    if isinstance(value, _SPANS):
        return pd.Timedelta(value).total_seconds() / clock.seconds
    if isinstance(value, (str, *_INSTANTS)):
        instant = as_instant(value) if isinstance(value, str) else pd.Timestamp(value)
        return (instant if instant.tz else instant.tz_localize(clock.zone or "UTC")).timestamp() / clock.seconds
    return [_converted(each, clock) for each in value] if np.ndim(value) else value
