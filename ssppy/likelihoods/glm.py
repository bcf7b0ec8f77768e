"""Generalised linear models: a variance function and a link."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ssppy.errors import DataError
from ssppy.formula.frame import Frame
from ssppy.likelihoods.canonical import POISSON, canonical_terms
from ssppy.likelihoods.links import Link, LogLink, PowerLink, to_statsmodels
from ssppy.likelihoods.model import Model, Response
from ssppy.records import record


class RowTerms(NamedTuple):
    """For each row: the loss, the score, and the observed and expected curvature."""

    loss: np.ndarray
    score: np.ndarray
    observed: np.ndarray
    expected: np.ndarray


@dataclass(frozen=True)
class Glm(Model):
    """`name` is R's for the family. A subclass supplies `_terms`, `variance` and the range of the mean."""

    name: str
    link: Link

    def describe(self) -> str:
        return f"{self.name}, {self.link.name} link"

    def variance(self, mu: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _terms(self, eta: np.ndarray, y: np.ndarray) -> RowTerms:
        raise NotImplementedError

    def _statsmodels_family(self, families: Any, link: Any) -> Any:
        raise NotImplementedError

    @property
    def family(self) -> Any:
        """The same model as a statsmodels family."""
        from statsmodels.genmod import families  # on first use, since it takes half a second

        return self._statsmodels_family(families, to_statsmodels(self.link))

    @property
    def _mean_range(self) -> tuple[float, float]:
        return 0.0, np.inf

    @property
    def _takes_zero(self) -> bool:
        """Whether the response may be 0, the end of the mean's range."""
        return True

    @cached_property
    def _ends(self) -> np.ndarray:
        """The predictor at each end of the mean's range."""
        with np.errstate(all="ignore"):
            ends = self.link(np.array(self._mean_range))
        return np.where(np.isnan(ends), [-np.inf, np.inf], ends)

    @property
    def bounds(self) -> tuple[float, float]:
        return float(self._ends.min()), float(self._ends.max())

    @cached_property
    def is_concave(self) -> bool:
        """Judged on a grid of means and responses."""
        grid = special.expit(np.linspace(-8, 8, 9)) * min(self._mean_range[1], 100)
        with np.errstate(all="ignore"):
            terms = self._terms(self.link(grid), grid[:, None])
        return self.canonical or bool(np.all(terms.observed >= -1e-9 * terms.expected))

    @property
    def longest_move(self) -> float:
        return np.inf if isinstance(self.link, PowerLink) else 10.0

    @property
    def can_separate(self) -> bool:
        return self._takes_zero and bool((np.isinf(self._ends) & np.isfinite(self._mean_range)).any())

    @property
    def far_margin(self) -> float:
        return 1e7 if isinstance(self.link, PowerLink) or self.link.name == "cauchit" else 40.0

    @property
    def classes(self) -> Sequence[Hashable]:
        return (False, True)

    def observe(self, frame: Frame) -> Response:
        y = frame.y
        if (least := y.min(initial=np.inf)) < 0 or (least == 0 and not self._takes_zero):
            valid, rule = (y >= 0, "values of 0 or more") if self._takes_zero else (y > 0, "positive values")
            frame.require(valid, frame.variables.response, y, f"the {self.name} family needs {rule}")
        return Response(y, frame.weights, frame.offset)

    def class_of(self, y: np.ndarray) -> np.ndarray:
        return (y > 0).view(np.int8) if len(self.classes) > 1 else super().class_of(y)

    def with_classes(self, levels: Sequence[Hashable], name: str) -> tuple[Model, list[int]]:
        if len(self.classes) > 1 and list(levels) == [self.classes[0]]:
            raise DataError(f"The response {name} is 0 in every row used, so there is nothing to fit.")
        return super().with_classes(levels, name)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return self.link.mean(eta)

    def _is_compiled(self, eta: np.ndarray, y: np.ndarray) -> bool:
        return bool(self.canonical_family) and eta.shape == (1, len(y))

    def _canonical_losses(self, eta: np.ndarray, y: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        """Each row's loss, which the compiled loop only sums."""
        raise NotImplementedError

    def derivatives(self, eta: np.ndarray, response: Response, order: int) -> tuple[float, np.ndarray, np.ndarray]:
        if self._is_compiled(eta, response.y):
            loss, scores, curvature = canonical_terms(self.canonical_family, eta, response.y)
            if response.weights is not None:
                loss = self._canonical_losses(eta[0], response.y, curvature[0, 0]) @ response.weights
            return loss, scores, curvature
        terms, (low, high) = self._terms(eta, response.y), self.bounds
        outside = (low > -np.inf and eta.min(initial=high) < low) or (high < np.inf and eta.max(initial=low) > high)
        return np.inf if outside else response.weighted(terms.loss).sum(), terms.score, terms.observed[None]

    def loss(self, eta: np.ndarray, response: Response) -> float:
        return self.derivatives(eta, response, 1)[0]

    def unit_deviance(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 2 * (self._terms(eta, y).loss - self._saturated_loss(y))

    def _saturated_loss(self, y: np.ndarray) -> np.ndarray | float:
        """Each row's loss with the mean equal to `y`."""
        return 0.0

    def score(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        if self._is_compiled(eta, y):
            return canonical_terms(self.canonical_family, eta, y)[1]
        return y - self.mean(eta) if self.canonical else self._terms(eta, y).score

    def curvature(self, eta: np.ndarray) -> np.ndarray:
        return (self.variance(self.mean(eta)) if self.canonical else self._terms(eta, np.ones(1)).expected)[None]

    def observed_curvature(self, eta: np.ndarray, response: Response) -> np.ndarray:
        return self.curvature(eta) if self.canonical else self._terms(eta, response.y).observed[None]

    def null_predictor(self, response: Response) -> np.ndarray:
        low, high = self._mean_range
        mean = np.average(response.y, weights=response.weights)
        if not low < mean < high:
            mean = 0.5 if high == 1 else np.abs(response.y).mean() or 1.0
        with np.errstate(all="ignore"):
            return np.nan_to_num(self.link(np.array([mean])), posinf=0, neginf=0)

    def _sides(self, y: np.ndarray) -> np.ndarray:
        """The sign of the predictor at which the mean would be y, where that is infinite; else 0."""
        low, high = np.where(np.isinf(self._ends), np.sign(self._ends), 0)
        return low * (y <= self._mean_range[0]) + high * (y >= self._mean_range[1])

    def margins(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._sides(y) * eta

    def margin_slopes(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.where(self._sides(y), np.abs(self.score(eta, y)), np.inf)

    def margin_squares(self, chosen: np.ndarray, y: np.ndarray) -> np.ndarray:
        return chosen[None].astype(float)


@record("gaussian")
@dataclass(frozen=True)
class Gaussian(Glm):
    """The loss is half the squared residual."""

    @property
    def has_dispersion(self) -> bool:
        return True

    @property
    def canonical(self) -> bool:
        return self.link == PowerLink(1.0)

    is_linear = canonical

    @property
    def classes(self) -> Sequence[Hashable]:
        return (0,)

    @property
    def _mean_range(self) -> tuple[float, float]:
        return (-np.inf if self.link.name in ("identity", "inverse") else 0.0), np.inf

    @property
    def bounds(self) -> tuple[float, float]:
        return (-np.inf, np.inf) if self.link.name == "inverse" else super().bounds

    def observe(self, frame: Frame) -> Response:
        return Response(frame.y, frame.weights, frame.offset)

    def variance(self, mu: np.ndarray) -> np.ndarray:
        return np.ones_like(mu)

    def _terms(self, eta: np.ndarray, y: np.ndarray) -> RowTerms:
        mu, first, second = self.link.mean_derivatives(eta)
        residual, expected = y - mu, np.broadcast_to(first**2, eta.shape)
        return RowTerms(residual**2 / 2, residual * first, expected - residual * second, expected)

    def _statsmodels_family(self, families: Any, link: Any) -> Any:
        return families.Gaussian(link, check_link=False)


def _through_link(loss: Any, score: Any, observed: Any, expected: Any, first: Any, second: Any) -> RowTerms:
    """The chain rule, from derivatives by log(mu) to those by eta. `first` and `second` are log(mu)'s own."""
    if np.ndim(first) == 0:
        return RowTerms(loss, score, observed, expected)
    return RowTerms(loss, score * first, observed * first**2 - score * second, expected * first**2)


@record("tweedie")
@dataclass(frozen=True)
class Tweedie(Glm):
    """The variance is mu ** power: 1 for Poisson, 2 for Gamma and 3 for the inverse Gaussian."""

    power: float

    def describe(self) -> str:
        return f"tweedie({self.power:g}), {self.link.name} link" if self.name == "tweedie" else super().describe()

    @property
    def has_dispersion(self) -> bool:
        return self.name != "poisson"

    @property
    def canonical(self) -> bool:
        return self.power == 1 and self.link == LogLink()

    @property
    def canonical_family(self) -> int:
        return POISSON if self.canonical else 0

    def _canonical_losses(self, eta: np.ndarray, y: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        return curvature - y * eta

    @property
    def _takes_zero(self) -> bool:
        return self.power < 2

    @property
    def classes(self) -> Sequence[Hashable]:
        return super().classes if self._takes_zero else (0,)

    @property
    def far_margin(self) -> float:
        return super().far_margin / min(2 - self.power, 1)

    def variance(self, mu: np.ndarray) -> np.ndarray:
        return mu if self.power == 1 else mu**self.power

    def _saturated_loss(self, y: np.ndarray) -> np.ndarray:
        if self.power in (1, 2):
            return y - special.xlogy(y, y) if self.power == 1 else np.log(y) + 1
        return y ** (2 - self.power) / ((2 - self.power) * (self.power - 1))

    def _terms(self, eta: np.ndarray, y: np.ndarray) -> RowTerms:
        log_mu, first, second = self.link.log_mean(eta)
        if self.power == 1:
            mu = np.exp(log_mu)
            return _through_link(mu - y * log_mu, y - mu, mu, mu, first, second)
        low, high = 1 - self.power, 2 - self.power
        log_mu = np.maximum(log_mu, -600 / abs(low))  # so that 0 times mu ** low stays 0
        pull, push = y * np.exp(low * log_mu), np.exp(high * log_mu)
        loss = (push / high if high else log_mu) - pull / low
        return _through_link(loss, pull - push, high * push - low * pull, push, first, second)

    def _statsmodels_family(self, families: Any, link: Any) -> Any:
        named = {1.0: families.Poisson, 2.0: families.Gamma, 3.0: families.InverseGaussian}.get(self.power)
        return named(link, check_link=False) if named else families.Tweedie(link, self.power, check_link=False)


@record("negative binomial")
@dataclass(frozen=True)
class NegativeBinomial(Glm):
    """The variance is mu + mu² / theta.

    With `estimates_theta`, `theta` is a start until a fit gives it its `theta_se`. R's ``glm`` estimates a dispersion
    on top of a given theta, and statsmodels does not: `estimates_dispersion` says which to follow.
    """

    theta: float
    estimates_theta: bool = False
    estimates_dispersion: bool = False
    theta_se: float | None = None

    @property
    def has_dispersion(self) -> bool:
        return self.estimates_dispersion

    def describe(self) -> str:
        return f"{self.name}({self.theta:.5g}), {self.link.name} link"

    def variance(self, mu: np.ndarray) -> np.ndarray:
        return mu + mu**2 / self.theta

    def _saturated_loss(self, y: np.ndarray) -> np.ndarray:
        return (y + self.theta) * np.log1p(y / self.theta) - special.xlogy(y, y / self.theta)

    def _terms(self, eta: np.ndarray, y: np.ndarray) -> RowTerms:
        log_mu, first, second = self.link.log_mean(eta)
        log_odds = log_mu - np.log(self.theta)
        share, trials = special.expit(log_odds), y + self.theta
        loss = trials * np.logaddexp(0, log_odds) - y * log_odds
        observed = trials * share * special.expit(-log_odds)
        return _through_link(loss, y - trials * share, observed, self.theta * share, first, second)

    def _statsmodels_family(self, families: Any, link: Any) -> Any:
        return families.NegativeBinomial(link, 1 / self.theta, check_link=False)
