"""Dates count days and times count seconds, so what meets one in an operator is first put in its unit."""

import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np

from ssppy.data.columns import Clock
from ssppy.data.time_units import time_value
from ssppy.formula.nodes import Call, Node, TimeConstant

_TIMES = (str, np.datetime64, np.timedelta64, datetime.date, datetime.time, datetime.timedelta)


def in_one_unit(operands: Sequence[Any]) -> tuple[list[Any], Clock | None]:
    """The operands as numbers of the finest unit among their columns, and that unit."""
    clocks = [operand.clock for operand in operands if isinstance(operand, Node | TimeConstant) and operand.clock]
    if not clocks:
        return list(operands), None
    instants = [clock for clock in clocks if not clock.is_span]
    clock = min(instants or clocks, key=lambda each: each.seconds)._replace(seconds=min(c.seconds for c in clocks))
    return [_converted(operand, clock) for operand in operands], clock


def clock_of_result(operator: str, operands: Sequence[Any], clock: Clock | None) -> Clock | None:
    """The unit of the result, from the operands before `in_one_unit`. Two instants differ by a duration."""
    if clock is None or operator not in ("+", "-", "I", "pmin", "pmax"):
        return None
    n_instants = sum(
        not each.clock.is_span if getattr(each, "clock", None) else isinstance(each, str | datetime.date)
        for each in operands
    )
    return clock._replace(is_span=clock.is_span or (operator == "-" and n_instants == 2))


def _converted(value: Any, clock: Clock) -> Any:
    if isinstance(value, Node):
        coarser = value.clock is not None and value.clock.seconds != clock.seconds
        return Call("*", (value, value.clock.seconds / clock.seconds)) if value.clock and coarser else value
    if isinstance(value, TimeConstant):
        return value * (value.clock.seconds / clock.seconds)
    if isinstance(value, _TIMES):
        return time_value(value, clock)
    return [_converted(each, clock) for each in value] if np.ndim(value) else value
