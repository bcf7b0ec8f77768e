"""What a likelihood must supply.

A model has K linear predictors per row: one for a GLM, one per class or quantile otherwise. Per-row arrays have
the row as their last axis. Coefficients are one vector, with the K sets one after another.
"""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ssppy.data.columns import Coded
from ssppy.formula.frame import Frame

if TYPE_CHECKING:
    from ssppy.solvers.rows import Sample


class Response(NamedTuple):
    y: np.ndarray
    weights: np.ndarray | None
    offset: np.ndarray | None

    def at(self, rows: slice | np.ndarray) -> "Response":
        return Response(*(None if part is None else part[..., rows] for part in self))  # type: ignore[arg-type]

    def weighted(self, values: np.ndarray) -> np.ndarray:
        return values if self.weights is None else values * self.weights


class Model:
    outputs: Sequence[Hashable] | None = None  # labels of the K predictors, if there are several
    output_name = ""
    can_separate = False  # whether the likelihood can rise for ever in some direction
    has_dispersion = False
    canonical = False  # whether the observed curvature is the expected one
    classes: Sequence[Hashable] = (0,)

    @property
    def k(self) -> int:
        return 1 if self.outputs is None else len(self.outputs)

    def observe(self, frame: Frame) -> Response:
        return Response(frame.y, frame.weights, frame.offset)

    def class_of(self, y: np.ndarray) -> np.ndarray:
        """Each row's position in `classes`: the strata that a pilot must not miss."""
        return np.zeros(len(y), np.int8)

    def survey_classes(self, frame: Frame) -> Coded:
        """Check the response, and split it at least as finely as `class_of`, before its levels are known."""
        return Coded(self.class_of(self.observe(frame).y), tuple(self.classes), "factor")

    def with_classes(self, levels: Sequence[Hashable], name: str) -> tuple["Model", list[int]]:
        """The model once the survey has found these classes in use, and each one's place in its `classes`."""
        return self, [list(self.classes).index(level) for level in levels]

    def describe(self) -> str:
        raise NotImplementedError

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """Predictions on the response's scale."""
        return eta

    def mean_limits(self, eta: np.ndarray, cov: np.ndarray, quantile: float) -> tuple[np.ndarray, np.ndarray]:
        """Confidence limits for `mean`, given the predictors' covariance, K by K by rows."""
        margin = quantile * np.sqrt(np.einsum("kkn->kn", cov))
        ends = self.mean(eta - margin), self.mean(eta + margin)
        return np.minimum(*ends), np.maximum(*ends)

    def loss(self, eta: np.ndarray, observed: Response) -> float:
        """The weighted sum of minus the log-likelihood, up to a constant; infinite where `eta` is invalid."""
        raise NotImplementedError

    def score(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The log-likelihood's derivative by `eta`, K by rows."""
        raise NotImplementedError

    def curvature(self, eta: np.ndarray) -> np.ndarray:
        """Expected information, K by K by rows."""
        raise NotImplementedError

    def observed_curvature(self, eta: np.ndarray, observed: Response) -> np.ndarray:
        """The curvature that a sandwich needs if the model is not exactly true."""
        return self.curvature(eta)

    def null_predictor(self, observed: Response) -> np.ndarray:
        """A valid value of each of the K predictors, from which a fit can start."""
        return np.zeros(self.k)

    def first_fit(self, sample: "Sample", start: np.ndarray) -> np.ndarray:
        """A library's fit of the sample, which the safeguarded solver then checks."""
        return start
