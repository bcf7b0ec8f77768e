"""The response of a Cox model: each row's interval at risk, and whether it ends in an event."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np

from ssppy.data.columns import Coded
from ssppy.data.time_units import time_value
from ssppy.errors import DataError, SsppyError
from ssppy.formula.frame import Frame, Variables
from ssppy.formula.times import in_one_unit
from ssppy.likelihoods.model import Model, Response
from ssppy.records import record


@record("cox model")
@dataclass(frozen=True)
class Cox(Model):
    """Its likelihood is not a sum over rows, so `risk_sets` has it. The `mean` is the relative hazard."""

    ties: str
    event: int = 1  # the status of an event; one less is censoring

    @property
    def classes(self) -> Sequence[Hashable]:
        return (0, 1)

    @property
    def longest_move(self) -> float:
        return 10.0

    def describe(self) -> str:
        return f"Cox, with {self.ties.title()}'s rule for ties"

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(eta)

    def is_event(self, frame: Frame) -> np.ndarray:
        return frame.response["status"] == self.event

    def observe(self, frame: Frame) -> Response:
        return Response(self.is_event(frame).astype(float), frame.weights, frame.offset)

    def class_of(self, y: np.ndarray) -> np.ndarray:
        return y.astype(np.int8)

    def survey_classes(self, frame: Frame) -> Coded:
        status = frame.response["status"]
        valid = (status == 0) | (status == 1) | (status == 2)
        frame.require(valid, "The status", status, "it must be 0 or 1, logical, or 1 or 2")
        return Coded(status.astype(np.int8), (0, 1, 2), "factor")

    def with_classes(self, levels: Sequence[Hashable], name: str) -> tuple[Model, list[int]]:
        if 0 in levels and 2 in levels:
            raise DataError(
                f"The status in {name} has both 0 and 2, but it must be 0 or 1, logical, or 1 or 2. To treat other "
                "causes as censoring, write a condition such as status == 2."
            )
        model = replace(self, event=2 if 2 in levels else 1)
        return model, [int(level == model.event) for level in levels]

    def check(self, frame: Frame) -> None:
        """Refuse the first row whose times or status are not valid."""
        start, stop, status = map(frame.response.get, ("start", "stop", "status"))
        valid = (status == self.event) | (status == self.event - 1)
        frame.require(valid, "The status", status, f"it must be {self.event - 1} or {self.event}, as in the fit")
        frame.require(stop >= 0, "The time", stop, "times cannot be negative")
        if start is not None:
            frame.require(start >= 0, "The start time", start, "times cannot be negative")
            frame.require(stop > start, "The stop time", stop, "it must be after the row's start time")


def in_unit_of_times(given: np.ndarray, variables: Variables) -> np.ndarray:
    """Numbers as they are; and dates or durations, if the response is of that kind, in its days or seconds."""
    surv: Any = variables.nodes[str(variables.response)]
    clock, numbers = in_one_unit([*surv.args, *surv.keywords.values()])[1], given
    if clock and given.ndim == 1 and given.dtype.kind in "MmOU":
        try:
            if not clock.is_span and any(isinstance(v, np.timedelta64 | timedelta) for v in given):
                raise ValueError(f"those are {clock}, not durations")
            numbers = np.array([time_value(str(v) if isinstance(v, str) else v, clock) for v in given], float)
        except ValueError as error:
            raise SsppyError(f"times must be like the fit's, but {error}.") from None
    if numbers.ndim > 1 or numbers.dtype.kind not in "iuf" or not np.all(numbers >= 0):
        raise SsppyError("times must be numbers of 0 or more, in the unit of the fit's times.")
    return numbers.astype(float)


def stratum_keys(frame: Frame) -> np.ndarray | None:
    return frame.keys(frame.variables.strata) if frame.variables.strata else None
