"""Generalised linear models, on statsmodels' families and links."""

import warnings
from collections.abc import Hashable, Sequence
from copy import copy
from typing import Any

import numpy as np

from ssppy.data.columns import Coded
from ssppy.errors import DataError, SsppyError
from ssppy.formula.frame import Frame
from ssppy.formula.functions import is_text, number
from ssppy.likelihoods.model import Model, Response
from ssppy.options import check_choice
from ssppy.solvers.rows import Sample

# statsmodels is imported inside functions: it takes half a second, and brings polars with it if that is installed.
_BY_R_NAME = {
    "binomial": "Binomial",
    "quasibinomial": "Binomial",
    "poisson": "Poisson",
    "quasipoisson": "Poisson",
    "Gamma": "Gamma",
    "gaussian": "Gaussian",
    "inverse.gaussian": "InverseGaussian",
}
_CANONICAL = {"Binomial": "Logit", "Poisson": "Log", "Gaussian": "Identity"}
_FRACTION = "(between 0 and 1)"
_DENSE_CELLS = 400_000  # statsmodels needs dense dummies; past this, look-ups are far cheaper


def glm_for(family: Any) -> "Glm":
    """From one of R's names, or a statsmodels family."""
    from statsmodels.genmod import families

    if isinstance(family, str):
        name = check_choice("family", family, _BY_R_NAME)
        family = getattr(families, _BY_R_NAME[name])()
    else:
        family = family() if isinstance(family, type) and issubclass(family, families.Family) else family
        if not isinstance(family, families.Family):
            raise SsppyError(f"family must be one of {list(_BY_R_NAME)} or a statsmodels family, not {family!r}.")
        name = next((key for key, kind in _BY_R_NAME.items() if type(family).__name__ == kind), type(family).__name__)
    if isinstance(family, families.Binomial):
        # A family that statsmodels has fitted remembers that fit's numbers of trials.
        return Binomial(families.Binomial(family.link, check_link=False), name)
    return Glm(family, name)


class Glm(Model):
    def __init__(self, family: Any, name: str) -> None:
        from statsmodels.genmod import families

        self.family, self.name, self.link = family, name, family.link
        self.canonical = _CANONICAL.get(type(family).__name__) == type(self.link).__name__
        counts = isinstance(family, families.Poisson | families.NegativeBinomial)
        self.has_dispersion = name.startswith("quasi") or not (counts or isinstance(family, families.Binomial))
        has_zeros = counts or isinstance(family, families.Binomial)
        power = getattr(family, "var_power", 0 if isinstance(family, families.Gaussian) else 1 if has_zeros else 2)
        self._least_y = -np.inf if power == 0 else 0.0 if power < 2 else np.finfo(float).tiny
        self._needs_positive_eta = isinstance(self.link, families.links.Sqrt)
        if self._least_y == 0:
            # These links reach a mean of 0 only at infinity. Probit and the other CDF links derive from Logit.
            self.classes, self.can_separate = (
                (False, True),
                isinstance(self.link, families.links.Log | families.links.Logit),
            )

    def describe(self) -> str:
        return f"{self.name}, {type(self.link).__name__.lower()} link"

    def observe(self, frame: Frame) -> Response:
        y = frame.y
        if y.min(initial=np.inf) < self._least_y:
            rule = f"the {self.name} family needs {'positive values' if self._least_y else 'values of 0 or more'}"
            frame.require(y >= self._least_y, frame.variables.response, y, rule)
        return Response(y, frame.weights, frame.offset)

    def class_of(self, y: np.ndarray) -> np.ndarray:
        return (y > 0).view(np.int8) if len(self.classes) > 1 else super().class_of(y)

    def with_classes(self, levels: Sequence[Hashable], name: str) -> tuple[Model, list[int]]:
        if len(self.classes) > 1 and list(levels) == [self.classes[0]]:
            raise DataError(f"The response {name} is 0 in every row used, so there is nothing to fit.")
        return super().with_classes(levels, name)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return self.link.inverse(eta)

    def _is_valid(self, mu: np.ndarray) -> bool:
        return self._least_y < 0 or self.can_separate or mu.min(initial=1) > 0

    def loss(self, eta: np.ndarray, observed: Response) -> float:
        mu = self.mean(eta[0])
        if not self._is_valid(mu) or (self._needs_positive_eta and eta.min(initial=0) < 0):
            return np.inf
        weights = 1.0 if observed.weights is None else observed.weights
        return self.family.deviance(observed.y, np.maximum(mu, 1e-300) if self.can_separate else mu, weights) / 2

    def score(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        mu = self.mean(eta)
        return y - mu if self.canonical else (y - mu) * self.link.inverse_deriv(eta) / self._variance(mu)

    def _variance(self, mu: np.ndarray) -> np.ndarray:
        return np.maximum(self.family.variance(mu), 1e-300)

    def curvature(self, eta: np.ndarray) -> np.ndarray:
        variance = self._variance(self.mean(eta))
        return (variance if self.canonical else self.link.inverse_deriv(eta) ** 2 / variance)[None]

    def observed_curvature(self, eta: np.ndarray, observed: Response) -> np.ndarray:
        if self.canonical:
            return self.curvature(eta)
        step = 1e-5 * (np.abs(eta) + 1e-3 * np.abs(eta).mean()) + 1e-300
        return ((self.score(eta - step, observed.y) - self.score(eta + step, observed.y)) / (2 * step))[None]

    def null_predictor(self, observed: Response) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.nan_to_num(self.link(np.array([np.average(observed.y, weights=observed.weights)])))

    def first_fit(self, sample: Sample, start: np.ndarray) -> np.ndarray:
        """statsmodels has no step control, and calls a separated fit converged: its answer must beat the start."""
        from statsmodels.genmod.generalized_linear_model import GLM

        if len(sample) * len(start) > _DENSE_CELLS:
            return start
        y, _, offset = sample.observed
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            try:
                model = GLM(
                    y,
                    sample.block.matrix(),
                    copy(self.family),
                    offset=None if offset is None else offset.ravel(),
                    var_weights=sample.weights,
                    hasconst=False,
                )
                coef = model.fit(start, maxiter=6, method="newton", max_start_irls=0, tol=1e-5, disp=False).params
            except (ValueError, np.linalg.LinAlgError):
                return start
            before, after = (self.loss(sample.eta(c), sample.observed) for c in (start, coef))
        return coef if after <= before else start


class Binomial(Glm):
    """The response is 0 or 1, a proportion, cbind(successes, failures), or a factor whose first level fails."""

    failure: Hashable | None = None
    binary = True

    def __init__(self, family: Any, name: str) -> None:
        super().__init__(family, name)
        self.classes = (0, 1, _FRACTION)

    def observe(self, frame: Frame) -> Response:
        response, label, weights = frame.response, frame.variables.response, frame.weights
        if is_text(response):
            y = response.look_up([float(level != self.failure) for level in response.levels], np.nan)
        elif isinstance(response, dict):
            if len(response) != 2:
                raise DataError(f"{label} has {len(response)} columns, not successes and failures.")
            successes, failures = map(number, response.values())
            least, trials = np.minimum(successes, failures), successes + failures
            frame.require(least >= 0, label, least, "counts cannot be negative")
            y, weights = (
                successes / np.where(trials, trials, 1),
                trials if weights is None else trials * weights,
            )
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
        known = copy(self)
        known.binary = _FRACTION not in levels
        if known.binary and len(levels) < 2:
            raise DataError(f"The response {name} is {levels[0]!r} in every row used, so there is nothing to fit.")
        known.failure, known.classes = levels[0], self.classes[: 2 if known.binary else 3]
        return known, [min(at, 1) if known.binary else self.classes.index(v) for at, v in enumerate(levels)]

    def _variance(self, mu: np.ndarray) -> np.ndarray:
        # The family clips the mean, which leaves separated rows enough curvature to stall Newton's method.
        return mu * (1 - mu) if self.canonical else super()._variance(mu)

    def _is_valid(self, mu: np.ndarray) -> bool:
        return super()._is_valid(mu) and mu.max(initial=0) <= 1

    def loss(self, eta: np.ndarray, observed: Response) -> float:
        if not self.canonical:
            return super().loss(eta, observed)
        # Exact far into the tails, where the family's deviance levels off and would stall the step control.
        eta = eta[0]
        return observed.weighted(np.log1p(np.exp(-np.abs(eta))) + (np.maximum(eta, 0) - observed.y * eta)).sum()
