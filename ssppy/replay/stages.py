"""The arithmetic that R's recipes share: each stage's matrices, their combination, and the capped chances."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ssppy.errors import FitError, SsppyError
from ssppy.inference.sandwich import meat, sandwich
from ssppy.likelihoods.model import Model
from ssppy.solvers.rows import Sample, stacked_gram


class StageFit(NamedTuple):
    coef: np.ndarray
    information: np.ndarray
    meat: np.ndarray

    def cov(self) -> np.ndarray:
        return sandwich(inverted(self.information), self.meat, "HC0", 0)


def inverted(information: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.inv(information)
    except np.linalg.LinAlgError:
        raise FitError("R's recipe meets a singular matrix here, as it does in R. Leave out replay=.") from None


def stage_fit(model: Model, sample: Sample, coef: np.ndarray, v: Any, squares: Any) -> StageFit:
    """The information weighted by `v`, and the squared scores by `squares`. R treats every link as canonical."""
    eta = sample.eta(coef)
    if family := getattr(model, "family", None):
        mu = model.mean(np.maximum(eta, -700) if model.can_separate else eta)
        curvature, scores = family.variance(mu)[None], sample.observed.y - mu
    else:
        curvature, scores = model.curvature(eta), model.score(eta, sample.observed.y)
    return StageFit(coef, stacked_gram(sample.block, curvature * v), meat(sample.block, scores, factor=squares))


def combined(first: StageFit, second: StageFit) -> StageFit:
    """Average two stages by their information, as if they were independent."""
    information = first.information + second.information
    coef = inverted(information) @ (first.information @ first.coef + second.information @ second.coef)
    return StageFit(coef, information, first.meat + second.meat)


def cap_of(scores: np.ndarray, size: int, n: int, control: Mapping[str, Any]) -> float:
    level = 1 - size / ((control["b"] or 2) * n)
    if level < 0:
        raise SsppyError("R's recipe needs n_ssp to be at most b times the number of rows.")
    return float(np.quantile(scores, level))


def mixed(scores: np.ndarray, total: float, n: int, control: Mapping[str, Any]) -> np.ndarray:
    """Each row's share of a draw, with a part `alpha` spread evenly."""
    return (1 - control["alpha"]) * scores / total + control["alpha"] / n


def lengths(sample: Sample, information: np.ndarray | None = None) -> np.ndarray:
    """The norm of each row's x, or of x times the inverse information."""
    inverse = None if information is None else inverted(information)
    return np.sqrt(sample.basis.quadratic(None if inverse is None else inverse.T @ inverse)(sample.block))
