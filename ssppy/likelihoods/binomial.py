"""The binomial family."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from ssppy.data.columns import Coded
from ssppy.errors import DataError
from ssppy.formula.coercion import is_text, number
from ssppy.formula.frame import Frame
from ssppy.likelihoods.canonical import LOGISTIC
from ssppy.likelihoods.glm import Glm, RowTerms
from ssppy.likelihoods.model import Model, Response
from ssppy.records import record

_FRACTION = "(between 0 and 1)"


@record("binomial")
@dataclass(frozen=True)
class Binomial(Glm):
    """The response is 0 or 1, a proportion, cbind(successes, failures), or a factor whose first level fails.

    `levels` are those of the response, the failure first. They are known once the rows have been counted.
    """

    levels: tuple[Hashable, ...] = ()

    @property
    def binary(self) -> bool:
        return _FRACTION not in self.levels

    @property
    def classes(self) -> Sequence[Hashable]:
        return (0, 1) if self.levels and self.binary else (0, 1, _FRACTION)

    @property
    def has_dispersion(self) -> bool:
        return self.name == "quasibinomial"

    @property
    def canonical(self) -> bool:
        return self.link.name == "logit"

    @property
    def canonical_family(self) -> int:
        return LOGISTIC if self.canonical else 0

    @property
    def _mean_range(self) -> tuple[float, float]:
        return 0.0, 1.0

    def observe(self, frame: Frame) -> Response:
        response, label, weights = frame.response, frame.variables.response, frame.weights
        if is_text(response):
            y = response.look_up([float(level not in self.levels[:1]) for level in response.levels], np.nan)
        elif isinstance(response, dict):
            if len(response) != 2:
                raise DataError(f"{label} has {len(response)} columns, not successes and failures.")
            successes, failures = map(number, response.values())
            least, trials = np.minimum(successes, failures), successes + failures
            frame.require(least >= 0, label, least, "counts cannot be negative")
            y, weights = successes / np.where(trials, trials, 1), trials if weights is None else trials * weights
        else:
            y = response if isinstance(response, np.ndarray) else frame.y
        return Response(np.asarray(y, float), weights, frame.offset)

    def class_of(self, y: np.ndarray) -> np.ndarray:
        positive = (y > 0).view(np.int8)
        return positive if self.binary else positive + (positive & (y < 1))

    def survey_classes(self, frame: Frame) -> Coded:
        if is_text(frame.response):
            return frame.response
        y = self.observe(frame).y
        ones = y == 1
        if np.count_nonzero(ones) == np.count_nonzero(y != 0):
            return Coded(ones.view(np.int8), (0, 1), "ordered")
        rule = "a binomial response lies between 0 and 1. For two other values, write factor(y)"
        frame.require((y >= 0) & (y <= 1), frame.variables.response, y, rule)
        return Coded(np.where(ones, 1, 2 * (y > 0)), (0, 1, _FRACTION), "ordered")

    def with_classes(self, levels: Sequence[Hashable], name: str) -> tuple[Model, list[int]]:
        known = replace(self, levels=tuple(levels))
        if known.binary and len(levels) < 2:
            raise DataError(f"The response {name} is {levels[0]!r} in every row used, so there is nothing to fit.")
        return known, [min(at, 1) if known.binary else known.classes.index(v) for at, v in enumerate(levels)]

    def variance(self, mu: np.ndarray) -> np.ndarray:
        return mu * (1 - mu)

    def _saturated_loss(self, y: np.ndarray) -> np.ndarray:
        return special.entr(y) + special.entr(1 - y)

    def _canonical_losses(self, eta: np.ndarray, y: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        return np.log(1 + np.exp(-np.abs(eta))) + ((eta >= 0) - y) * eta

    def _terms(self, eta: np.ndarray, y: np.ndarray) -> RowTerms:
        success, failure = self.link.log_mean(eta), self.link.log_complement(eta)
        log, first, second = (y * one + (1 - y) * other for one, other in zip(success, failure))
        return RowTerms(-log, first, -second, np.abs(success[1] * failure[1]))

    def _statsmodels_family(self, families: Any, link: Any) -> Any:
        return families.Binomial(link, check_link=False)
