"""What a likelihood must supply.

A model has K linear predictors per row: one for a GLM, one per class or quantile otherwise. Per-row arrays have
the row as their last axis. Coefficients are one vector, with the K sets one after another. What is K by K by rows
may be a `Pairwise`.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ssppy.data.columns import Coded
from ssppy.formula.frame import Frame
from ssppy.records import record


class Response(NamedTuple):
    """Each row's response, prior weight and offset."""

    y: np.ndarray
    weights: np.ndarray | None
    offset: np.ndarray | None
    clusters: np.ndarray | None = None  # a row of keys for each way; see `Rows.with_clusters`

    def at(self, rows: slice | np.ndarray) -> "Response":
        return Response(*(None if part is None else part[..., rows] for part in self))  # type: ignore[arg-type]

    def weighted(self, values: np.ndarray) -> np.ndarray:
        return values if self.weights is None else values * self.weights


@record("model")
@dataclass(frozen=True)
class Model:
    """The base class is a bare linear predictor: it predicts, and has no likelihood."""

    output_name = ""  # what the K predictors stand for, such as "class"

    @property
    def outputs(self) -> Sequence[Hashable] | None:
        """Labels of the K predictors, if there are several."""
        return None

    @property
    def k(self) -> int:
        return 1 if self.outputs is None else len(self.outputs)

    @property
    def classes(self) -> Sequence[Hashable]:
        """The strata of the response, each of which a pilot must sample."""
        return (0,)

    @property
    def has_dispersion(self) -> bool:
        return False

    @property
    def canonical(self) -> bool:
        """Whether the observed curvature is the expected one."""
        return False

    @property
    def canonical_family(self) -> int:
        """LOGISTIC or POISSON from `likelihoods.canonical`; 0 for a model that has no compiled loop there."""
        return 0

    @property
    def is_linear(self) -> bool:
        """Whether least squares maximises the likelihood."""
        return False

    @property
    def is_concave(self) -> bool:
        """Whether the log-likelihood is concave in the predictors, so that it has one maximum at most."""
        return True

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of the linear predictor in which the mean is valid."""
        return -np.inf, np.inf

    @property
    def longest_move(self) -> float:
        """How far one Newton step may move a predictor before the quadratic approximation means nothing."""
        return np.inf

    @property
    def can_separate(self) -> bool:
        """Whether a row's loss can fall for ever as its predictor tends to infinity."""
        return False

    @property
    def far_margin(self) -> float:
        """A value of `margins` at which a row's loss is at its limit, to rounding."""
        return 40.0

    def describe(self) -> str:
        return "linear predictor"

    def observe(self, frame: Frame) -> Response:
        return Response(frame.y, frame.weights, frame.offset)

    def class_of(self, y: np.ndarray) -> np.ndarray:
        """Each row's position in `classes`."""
        return np.zeros(len(y), np.int8)

    def survey_classes(self, frame: Frame) -> Coded:
        """Check the response, and split it at least as finely as `class_of`, before its levels are known."""
        return Coded(self.class_of(self.observe(frame).y), tuple(self.classes), "factor")

    def with_classes(self, levels: Sequence[Hashable], name: str) -> tuple["Model", list[int]]:
        """The model for a response `name` that has these `levels`, and each level's place in its `classes`."""
        return self, [list(self.classes).index(level) for level in levels]

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """Predictions on the response's scale."""
        return eta

    def mean_limits(self, eta: np.ndarray, cov: np.ndarray, quantile: float) -> tuple[np.ndarray, np.ndarray]:
        """Confidence limits for `mean`, given the predictors' covariance, K by K by rows."""
        margin = quantile * np.sqrt(np.einsum("kkn->kn", cov))
        ends = self.mean(eta - margin), self.mean(eta + margin)
        return np.minimum(*ends), np.maximum(*ends)

    def loss(self, eta: np.ndarray, response: Response) -> float:
        """The weighted sum of minus the log-likelihood, up to a constant; infinite outside `bounds`."""
        raise NotImplementedError

    def unit_deviance(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Twice each row's loss above the least that it could have; K by rows if each predictor has its own loss."""
        raise NotImplementedError

    def score(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The log-likelihood's derivative by `eta`, K by rows."""
        raise NotImplementedError

    def curvature(self, eta: np.ndarray) -> np.ndarray:
        """The expected information about `eta`, K by K by rows."""
        raise NotImplementedError

    def observed_curvature(self, eta: np.ndarray, response: Response) -> np.ndarray:
        """Minus the derivative of `score` by `eta`, K by K by rows."""
        return self.curvature(eta)

    def derivatives(self, eta: np.ndarray, response: Response, order: int) -> tuple[float, np.ndarray, np.ndarray]:
        """`loss`, `score` and, if `order` is 2, `observed_curvature`. A subclass can share their work."""
        curvature = self.observed_curvature(eta, response) if order == 2 else np.empty(0)
        return self.loss(eta, response), self.score(eta, response.y), curvature

    def null_predictor(self, response: Response) -> np.ndarray:
        """A valid value of each of the K predictors, from which a fit can start."""
        return np.zeros(self.k)

    def margins(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Linear functions of `eta`, C by rows, in each of which a row's loss falls for ever. Unused ones are 0."""
        raise NotImplementedError

    def margin_slopes(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Minus the loss's derivative by each of `margins`; infinite for an unused one."""
        raise NotImplementedError

    def margin_squares(self, chosen: np.ndarray, y: np.ndarray) -> np.ndarray:
        """A form in `eta`, K by K by rows, that is 0 only where the `chosen` margins stay as they are.

        For a row that has no margin it is 0 only where `eta` itself stays.
        """
        raise NotImplementedError
