"""Sums of the response alone, which turn a model's loss into its deviance and log-likelihood.

They share the fit's first pass, so the response's classes and any theta are not yet known.
"""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from ssppy.data.columns import as_coded
from ssppy.data.source import add
from ssppy.exact.fingerprint import Fingerprint
from ssppy.formula.coercion import is_text, number
from ssppy.formula.frame import Frame
from ssppy.formula.row_keys import keys_of
from ssppy.formula.shared_pass import Fold
from ssppy.inference.histogram import Histogram, tabulated
from ssppy.inference.theta import histogram_of_counts
from ssppy.likelihoods.binomial import Binomial
from ssppy.likelihoods.glm import Gaussian, NegativeBinomial, Tweedie
from ssppy.likelihoods.model import Model, Response
from ssppy.likelihoods.softmax import Softmax


@dataclass(frozen=True)
class ResponseTotals:
    """Each sum has the prior weights in it. ``+`` is the fold's merge."""

    fingerprint: Fingerprint
    weight: float = 0.0
    mean: float = 0.0
    squares: float = 0.0  # about the mean, for the Gaussian family
    saturated_loss: float = 0.0  # with every mean equal to its response
    constant: float = 0.0  # the part of the log-likelihood that has no parameter in it
    exposure: float = 0.0  # exp(offset), for the Poisson family
    offset_times_y: float = 0.0
    classes: Counter[Hashable] = field(default_factory=Counter)  # the weight of each, if the response has classes
    histogram: Histogram | None = None

    def __add__(self, other: "ResponseTotals") -> "ResponseTotals":
        sums: dict[str, Any] = {
            name: own if own is None else own + getattr(other, name) for name, own in vars(self).items()
        }
        share, gap = other.weight / (sums["weight"] or 1), other.mean - self.mean
        sums["mean"] = self.mean + share * gap
        sums["squares"] += self.weight * share * gap**2
        return ResponseTotals(**sums)


def totalling(model: Model) -> Fold:
    return Fold(partial(response_totals, model), add)


@np.errstate(all="ignore")
def response_totals(model: Model, frame: Frame) -> ResponseTotals:
    if isinstance(model, Softmax) or (isinstance(model, Binomial) and is_text(frame.response)):
        classes = as_coded(frame.response)
        totals = np.bincount(classes.codes, frame.weights, len(classes.levels))
        fingerprint = Fingerprint.of(keys_of(classes, "The response"), frame.weights)
        return ResponseTotals(fingerprint, totals.sum(), classes=Counter(dict(zip(classes.levels, totals.tolist()))))
    response = model.observe(frame)
    y, weights = response.y, response.weights
    fingerprint = Fingerprint.of(y, weights)
    if model.is_linear:
        return ResponseTotals(fingerprint, constant=_half_log_weights(weights))
    weight = float(len(y) if weights is None else weights.sum())
    mean = _total(y, weights) / (weight or 1)
    sums: dict[str, Any] = {}
    match model:
        case Gaussian():
            sums = {"squares": _total((y - mean) ** 2, weights), "constant": _half_log_weights(weights)}
        case Binomial():
            sums = _binomial_sums(frame, response)
        case Tweedie():
            sums = _tweedie_sums(model, response)
        case NegativeBinomial():
            sums = {"histogram": histogram_of_counts(y, weights)}
    return ResponseTotals(fingerprint, weight, mean, **sums)


def _total(values: np.ndarray, weights: np.ndarray | None) -> float:
    return float(values.sum() if weights is None else values @ weights)


def _half_log_weights(weights: np.ndarray | None) -> float:
    return 0.0 if weights is None else float(np.log(weights).sum()) / 2


def _log_factorials(counts: np.ndarray, weights: np.ndarray | None) -> float:
    counts, weights = tabulated(counts, weights)
    return _total(special.gammaln(counts + 1), weights)


def _x_log_x(counts: np.ndarray, weights: np.ndarray | None) -> float:
    counts, weights = tabulated(counts, weights)
    return _total(special.xlogy(counts, counts), weights)


def _binomial_sums(frame: Frame, response: Response) -> dict:
    """As in R, the weights of a proportion are its trials, and those of cbind() repeat its row."""
    if isinstance(frame.response, dict):
        (successes, failures), repeats = map(number, frame.response.values()), frame.weights
        trials = successes + failures
    elif isinstance(frame.response, np.ndarray) and frame.response.dtype.kind != "f":
        return {}
    elif (fractions := np.flatnonzero((response.y > 0) & (response.y < 1))).size:
        trials, repeats = np.ones(len(fractions)) if response.weights is None else response.weights[fractions], None
        successes = trials * response.y[fractions]
        failures = trials - successes
    else:
        return {}
    saturated, constant = (
        each(trials, repeats) - each(successes, repeats) - each(failures, repeats)
        for each in (_x_log_x, _log_factorials)
    )
    return {"saturated_loss": saturated, "constant": constant}


def _tweedie_sums(model: Tweedie, response: Response) -> dict:
    y, weights, power = response.y, response.weights, model.power
    if power == 1:
        counts = tabulated(y, weights)
        sums = {"saturated_loss": _total(*counts) - _x_log_x(*counts), "constant": -_log_factorials(*counts)}
        if response.offset is None or not model.canonical:
            return sums
        exposure, product = _total(np.exp(response.offset), weights), _total(response.offset * y, weights)
        return sums | {"exposure": exposure, "offset_times_y": product}
    if power == 2:
        logs = _total(np.log(y), weights)
        return {"saturated_loss": logs + (len(y) if weights is None else weights.sum()), "constant": -logs}
    positive = np.flatnonzero(y)
    logs, weights = np.log(y[positive]), None if weights is None else weights[positive]
    sizes = np.exp((2 - power) * logs) * (1 if weights is None else weights)
    sums = {"saturated_loss": sizes.sum() / ((2 - power) * (power - 1))}
    if 1 < power < 2:
        bins_per_unit = 16 if power > 1.2 else 128  # near 1 the density has many narrow modes
        return sums | {"constant": -logs.sum(), "histogram": Histogram.of(sizes, np.ones(len(sizes)), bins_per_unit)}
    return sums | {"constant": -power / 2 * _total(logs, weights)}
