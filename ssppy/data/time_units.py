"""Dates and times, from one unit or spelling to another."""

import datetime
import re

import numpy as np
import pandas as pd

from ssppy.data.columns import DAY, Clock, Coded

_YEAR_FIRST = re.compile(r" *\d{4}([-/. ]\d|\d{4}| *$)")  # 01/02/2024 has two readings
_TIME_OF_DAY = re.compile(r"\d+:\d\d(:[\d.]+)?")
_DAYS_AND_TIME = re.compile(r"-?\d+ days?( \+?\d+:\d\d:[\d.]+)?")  # as pandas writes a duration
_UTC = (None, "UTC", "Etc/UTC", "+00:00")  # a timestamp with no zone is read as UTC


def have_one_unit(left: Clock, right: Clock) -> bool:
    """Whether a number means the same time on both clocks."""
    same_origin = bool(left.zone and right.zone) or (left.zone in _UTC and right.zone in _UTC)
    return same_origin and left.seconds == right.seconds and {left.is_span, right.is_span} != {False, True}


def in_unit(values: np.ndarray, own: Clock, wanted: Clock) -> np.ndarray:
    """Dates as timestamps, or the reverse. A date is its midnight in the timestamps' zone."""
    if have_one_unit(own, wanted):
        return values
    if own.is_span or wanted.is_span or own.seconds == wanted.seconds:
        raise ValueError
    instants = own.to_pandas(values).tz_localize(None)
    if wanted.zone:
        instants = instants.tz_localize(wanted.zone, np.ones(len(values), bool), "shift_forward").tz_convert(None)
    return (np.asarray(instants) - np.datetime64(0, "s")) / np.timedelta64(wanted.seconds, "s")


def time_value(value: object, clock: Clock) -> float:
    """One date, time or duration, or its ISO 8601 text, in the unit of `clock`. No zone means the clock's."""
    if clock.is_span and isinstance(value, str) and _DAYS_AND_TIME.fullmatch(value):
        value = pd.Timedelta(value)
    if isinstance(value, np.timedelta64 | datetime.timedelta):
        return pd.Timedelta(value).total_seconds() / clock.seconds
    if isinstance(value, datetime.time) or (isinstance(value, str) and _TIME_OF_DAY.fullmatch(value)):
        if not clock.is_span:
            raise ValueError(f"{value} is a time of day, with no date")
        text = str(value)
        return pd.Timedelta(text if text.count(":") == 2 else f"{text}:00").total_seconds()
    instant = as_instant(value) if isinstance(value, str) else value
    if not isinstance(instant, np.datetime64 | datetime.date) or clock.is_span:
        raise ValueError(f"{value!r} is not one of its {clock}")
    instant = pd.Timestamp(instant)
    if clock.seconds == DAY:
        instant = instant.tz_localize(None)
    return (instant if instant.tz else instant.tz_localize(clock.zone or "UTC")).timestamp() / clock.seconds


def as_instant(text: str, tz: str | None = None) -> pd.Timestamp:
    """R's as.Date() and as.POSIXct(), of a constant."""
    if not _YEAR_FIRST.match(text):
        raise ValueError(f"{text!r} is not a date in ISO 8601, such as 2024-01-31")
    return pd.Timestamp(text, tz=tz) if tz else pd.Timestamp(text)


def time_labels(column: np.ndarray, clock: Clock, as_text: bool) -> Coded:
    codes, times = pd.factorize(clock.to_pandas(column))
    times = pd.Index(times)
    if clock.is_span:
        return Coded(codes, tuple(str(span).removeprefix("0 days ") if as_text else span for span in times))
    return Coded(codes, tuple(times.astype(str) if as_text else times))
