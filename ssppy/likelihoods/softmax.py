"""Multinomial logistic regression, with the first class as the baseline."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from ssppy.data.columns import Coded, as_coded
from ssppy.errors import DataError, FormulaError
from ssppy.formula.frame import Frame
from ssppy.formula.level_counts import MAX_COLUMNS, too_wide
from ssppy.likelihoods.model import Model, Response
from ssppy.likelihoods.pairwise import Pairwise
from ssppy.records import record


@record("softmax")
@dataclass(frozen=True)
class Softmax(Model):
    """`levels` are the response's classes. They are known once the rows have been counted."""

    levels: Sequence[Hashable] = ()

    output_name = "class"
    can_separate = canonical = True
    longest_move = 10.0

    @property
    def classes(self) -> Sequence[Hashable]:
        return self.levels

    @property
    def outputs(self) -> Sequence[Hashable]:
        return self.levels[1:]

    def describe(self) -> str:
        return f"softmax over {len(self.classes)} classes, against the baseline {self.classes[0]!r}"

    def survey_classes(self, frame: Frame) -> Coded:
        label = frame.variables.response
        if frame.variables.offsets or isinstance(frame.response, dict):
            raise FormulaError("A softmax model takes one column of classes as its response, and no offset().")
        if isinstance(frame.response, np.ndarray) and frame.response.dtype.kind == "f":
            frame.require(frame.y == np.rint(frame.y), label, frame.y, "classes are whole numbers or text")
        classes = as_coded(frame.response)
        if len(classes.levels) > MAX_COLUMNS:
            raise too_wide(f"The response {label!r}")
        return classes

    def with_classes(self, levels: Sequence[Hashable], name: str) -> tuple[Model, list[int]]:
        if len(levels) < 2:
            raise DataError(f"The response {name} is {levels[0]!r} in every row used, so there is nothing to fit.")
        return Softmax(list(levels)), list(range(len(levels)))

    def observe(self, frame: Frame) -> Response:
        response = as_coded(frame.response)
        codes = response.codes_in(self.classes)
        if codes.min(initial=0) < 0:
            raise DataError(f"The class {response.levels[response.codes[codes.argmin()]]!r} is new to this fit.")
        return Response(codes, frame.weights, None)

    def class_of(self, y: np.ndarray) -> np.ndarray:
        return y

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """Every class's probability, the baseline's first."""
        every = _with_baseline(eta)
        every -= every.max(axis=0)
        np.exp(every, out=every)
        return np.divide(every, every.sum(axis=0), out=every)

    def mean_limits(self, eta: np.ndarray, cov: np.ndarray, quantile: float) -> tuple[np.ndarray, np.ndarray]:
        """They are symmetric in each class's log-odds against all the others, whose slope is (e_c - p) / (1 - p_c)."""
        p, rows = self.mean(eta), np.arange(eta.shape[1])
        pull = _with_baseline(_times(cov, p[1:]))
        own = _with_baseline(np.einsum("kkn->kn", cov))
        variances, odds = (own - 2 * pull + np.sum(p * pull, axis=0)) / (1 - p) ** 2, special.logit(p)
        # For the likeliest class 1 - p may be lost to rounding, so its slope comes from the others' own shares.
        others, top = _with_baseline(eta), p.argmax(axis=0)
        highest, others[top, rows] = others[top, rows], -np.inf
        slope = -special.softmax(others, axis=0)
        slope[top, rows] = 1
        variances[top, rows] = np.sum(_times(cov, slope[1:]) * slope[1:], axis=0)
        odds[top, rows] = highest - special.logsumexp(others, axis=0)
        margin = quantile * np.sqrt(np.maximum(variances, 0))
        return special.expit(odds - margin), special.expit(odds + margin)

    def squared_jacobian(self, eta: np.ndarray) -> Pairwise:
        """J'J, where J says how each class's probability moves with each predictor."""
        every = self.mean(eta)
        p, squares = every[1:], np.einsum("cn,cn->n", every, every)
        return Pairwise([(p * (squares - p), p), (p, -(p**2))], p**2)

    def loss(self, eta: np.ndarray, response: Response) -> float:
        return response.weighted(self.unit_deviance(eta, response.y)).sum() / 2

    def unit_deviance(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        every = _with_baseline(eta)
        every -= every.max(axis=0)
        own = np.take_along_axis(every, y[None].astype(np.intp), axis=0)[0]
        return 2 * (np.log(np.exp(every).sum(axis=0)) - own)

    def score(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (y == np.arange(1, len(eta) + 1, dtype=y.dtype)[:, None]) - self.mean(eta)[1:]

    def curvature(self, eta: np.ndarray) -> Any:
        return _covariance(self.mean(eta)[1:])

    def derivatives(self, eta: np.ndarray, response: Response, order: int) -> tuple[float, np.ndarray, Any]:
        p, own = _with_baseline(eta), response.y.astype(np.intp) * eta.shape[1] + np.arange(eta.shape[1])
        p -= p.max(axis=0)
        chosen = p.take(own)
        total = np.exp(p, out=p).sum(axis=0)
        p /= total
        scores = -p
        scores.ravel()[own] += 1
        return response.weighted(np.log(total) - chosen).sum(), scores[1:], _covariance(p[1:])

    def null_predictor(self, response: Response) -> np.ndarray:
        totals = np.bincount(response.y, response.weights, len(self.classes))
        logs = np.log(totals + 1e-9 * totals.sum())
        return logs[1:] - logs[0]

    def margins(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The log-odds of the row's own class against each class."""
        every = _with_baseline(eta)
        return np.take_along_axis(every, y[None].astype(np.intp), axis=0) - every

    def margin_slopes(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.where(y == np.arange(self.k + 1)[:, None], np.inf, self.mean(eta))

    def margin_squares(self, chosen: np.ndarray, y: np.ndarray) -> Any:
        """The curvature if the `chosen` classes were equally likely, and the others impossible."""
        return _covariance(chosen[1:] / chosen.sum(axis=0))

    def to_sum_zero(self) -> np.ndarray:
        """Maps coefficients against the baseline to ones that sum to zero over all classes."""
        return np.eye(self.k + 1)[:, 1:] - 1 / (self.k + 1)


def _times(cov: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each row's symmetric K by K matrix times its vector."""
    return (cov.T @ np.ascontiguousarray(vectors.T)[..., None])[..., 0].T


def _with_baseline(eta: np.ndarray) -> np.ndarray:
    return np.concatenate([np.zeros((1, eta.shape[1])), eta])


def _covariance(p: np.ndarray) -> Pairwise:
    """diag(p) - p p', for the probabilities of the classes other than the baseline."""
    return Pairwise([(-p, p)], p)
