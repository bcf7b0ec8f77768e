"""Link functions, with the logarithm of the mean exact far into the tails."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from ssppy.errors import SsppyError
from ssppy.records import NEVER_STORED, record

Derivatives = tuple[Any, Any, Any]  # a function of eta, and its first two derivatives

_POWERS = {"identity": 1.0, "sqrt": 0.5, "inverse": -1.0, "1/mu^2": -2.0}
_LONGEST_EXPONENT = 600.0  # exp() of it leaves room for products and sums


class Link:
    """eta = link(mu)."""

    name: str

    def __call__(self, mu: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(self.log_mean(eta)[0])

    def mean_derivatives(self, eta: np.ndarray) -> Derivatives:
        log, first, second = self.log_mean(eta)
        mu = np.exp(log)
        return mu, mu * first, mu * (second + first**2)

    def log_mean(self, eta: np.ndarray) -> Derivatives:
        """log(mu)."""
        return _logarithm(*self.mean_derivatives(eta))

    def log_complement(self, eta: np.ndarray) -> Derivatives:
        """log(1 - mu)."""
        _, first, second = self.mean_derivatives(eta)
        return _logarithm(-np.expm1(self.log_mean(eta)[0]), -first, -second)


def _logarithm(value: Any, first: Any, second: Any) -> Derivatives:
    ratio = first / value
    return np.log(value), ratio, second / value - ratio**2


@record("log link")
@dataclass(frozen=True)
class LogLink(Link):
    name = "log"

    def __call__(self, mu: np.ndarray) -> np.ndarray:
        return np.log(mu)

    def log_mean(self, eta: np.ndarray) -> Derivatives:
        return eta, 1.0, 0.0


@record("power link")
@dataclass(frozen=True)
class PowerLink(Link):
    """eta = mu ** power."""

    power: float

    @property
    def name(self) -> str:  # type: ignore[override]
        return next((name for name, power in _POWERS.items() if power == self.power), f"mu^{self.power:g}")

    def __call__(self, mu: np.ndarray) -> np.ndarray:
        return mu**self.power

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return eta if self.power == 1 else eta ** (1 / self.power)

    def mean_derivatives(self, eta: np.ndarray) -> Derivatives:
        if self.power == 1:
            return eta, 1.0, 0.0
        mu, exponent = self.mean(eta), 1 / self.power
        return mu, exponent * mu / eta, exponent * (exponent - 1) * mu / eta**2


def _log_logistic(eta: np.ndarray) -> Derivatives:
    complement = special.expit(-eta)
    return special.log_expit(eta), complement, -complement * special.expit(eta)


def _log_normal(eta: np.ndarray) -> Derivatives:
    mills = np.sqrt(2 / np.pi) / special.erfcx(-eta / np.sqrt(2))
    return special.log_ndtr(eta), mills, -np.clip(mills * (eta + mills), 0, 1)


def _log_cauchy(eta: np.ndarray) -> Derivatives:
    density = 1 / (np.pi * (1 + eta**2))
    return _logarithm(np.arctan2(1, -eta) / np.pi, density, -2 * np.pi * eta * density**2)


def _log_gumbel(eta: np.ndarray) -> Derivatives:
    """log(exp(-exp(-eta)))."""
    hazard = np.exp(np.minimum(-eta, _LONGEST_EXPONENT))
    return -hazard, hazard, -hazard


def _log_reversed_gumbel(eta: np.ndarray) -> Derivatives:
    """log(1 - exp(-exp(eta)))."""
    eta = np.minimum(eta, _LONGEST_EXPONENT)
    hazard = np.exp(eta)
    slope = 1 / special.exprel(hazard)
    log = np.where(eta < -30, eta, np.log(-np.expm1(-np.maximum(hazard, 1e-300))))
    return log, slope, slope * (1 - slope - hazard)


def _cauchy_quantile(mu: np.ndarray) -> np.ndarray:
    return np.where(mu < 0.5, -1, 1) / np.tan(np.pi * np.minimum(mu, 1 - mu))


# By name: the quantile function, log F(eta), and log(1 - F(-eta)).
_DISTRIBUTIONS: dict[str, tuple[Callable[..., Any], ...]] = {
    "logit": (special.logit, _log_logistic, _log_logistic),
    "probit": (special.ndtri, _log_normal, _log_normal),
    "cauchit": (_cauchy_quantile, _log_cauchy, _log_cauchy),
    "cloglog": (lambda mu: np.log(-np.log1p(-mu)), _log_reversed_gumbel, _log_gumbel),
    "loglog": (lambda mu: -np.log(-np.log(mu)), _log_gumbel, _log_reversed_gumbel),
}
NAMES = ["log", *_POWERS, *_DISTRIBUTIONS]


@record("quantile link")
@dataclass(frozen=True)
class QuantileLink(Link):
    """mu = F(eta), for a distribution function F."""

    name: str

    def __call__(self, mu: np.ndarray) -> np.ndarray:
        return _DISTRIBUTIONS[self.name][0](mu)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(np.minimum(-eta, 709.0))) if self.name == "logit" else super().mean(eta)

    def log_mean(self, eta: np.ndarray) -> Derivatives:
        return _DISTRIBUTIONS[self.name][1](eta)

    def log_complement(self, eta: np.ndarray) -> Derivatives:
        log, first, second = _DISTRIBUTIONS[self.name][2](-eta)
        return log, -first, second


@record("statsmodels link")
@dataclass(frozen=True)
class StatsmodelsLink(Link):
    """Any other of statsmodels' links, or a user's own. It is stored as its class's name and its numbers."""

    name: str
    module: str
    attributes: dict[str, Any]
    given: Any = field(default=None, compare=False, metadata=NEVER_STORED)

    @property
    def link(self) -> Any:
        """After loading, the class is sought among the subclasses of statsmodels' Link that exist by then."""
        from scipy import stats
        from statsmodels.genmod.families import links

        if self.given is not None:
            return self.given
        known = [links.Link]
        for kind in known:
            known += kind.__subclasses__()
            if (kind.__module__, kind.__name__) == (self.module, self.name):
                link = object.__new__(kind)
                vars(link).update(self.attributes)
                if isinstance(family := getattr(stats, link.__dict__.get("dbn", [""])[0], None), stats.rv_continuous):
                    link.dbn = family(*link.dbn[1], **link.dbn[2])
                return link
        raise SsppyError(f"This fit has the link {self.module}.{self.name}. Define or import that class first.")

    def __call__(self, mu: np.ndarray) -> np.ndarray:
        """statsmodels keeps 0 and 1 a rounding error away from the ends, where the true value may be infinite."""
        near, nearer = (self.link(np.abs(mu - gap)) for gap in (1e-7, 1e-14))
        diverges = np.isin(mu, (0, 1)) & (np.abs(nearer - near) > 0.5)
        return np.where(diverges, np.sign(nearer) * np.inf, self.link(mu))

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return self.link.inverse(eta)

    def mean_derivatives(self, eta: np.ndarray) -> Derivatives:
        link, step = self.link, 1e-6 * (np.abs(eta) + 1e-3)
        second = (link.inverse_deriv(eta + step) - link.inverse_deriv(eta - step)) / (2 * step)
        return link.inverse(eta), link.inverse_deriv(eta), second

    def log_mean(self, eta: np.ndarray) -> Derivatives:
        mu, first, second = self.mean_derivatives(eta)
        return _logarithm(np.maximum(mu, 1e-300), first, second)

    def log_complement(self, eta: np.ndarray) -> Derivatives:
        mu, first, second = self.mean_derivatives(eta)
        return _logarithm(np.maximum(1 - mu, 1e-16), -first, -second)


def link_named(name: str) -> Link:
    return LogLink() if name == "log" else PowerLink(_POWERS[name]) if name in _POWERS else QuantileLink(name)


def from_statsmodels(link: Any) -> Link:
    from statsmodels.genmod.families import links

    kind, attributes = type(link), dict(vars(link))
    if kind.__module__ == links.__name__:
        name = {"cauchy": "cauchit"}.get(kind.__name__.lower(), kind.__name__.lower())
        if isinstance(link, links.Power):
            return PowerLink(float(link.power))
        if name in NAMES:
            return link_named(name)
    if (dbn := attributes.get("dbn")) is not None:
        attributes["dbn"] = [getattr(dbn, "dist", dbn).name, getattr(dbn, "args", ()), getattr(dbn, "kwds", {})]
    return StatsmodelsLink(kind.__name__, kind.__module__, attributes, link)


def to_statsmodels(link: Link) -> Any:
    from statsmodels.genmod.families import links

    if isinstance(link, StatsmodelsLink):
        return link.link
    if isinstance(link, PowerLink):
        return links.Power(link.power)
    names = {"cauchit": "Cauchy", "cloglog": "CLogLog", "loglog": "LogLog"}
    return getattr(links, names.get(link.name, link.name.title()))()
