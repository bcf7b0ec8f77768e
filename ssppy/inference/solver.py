"""How a model is fitted on a pilot and on a sample, and what each sampled row's influence is."""

from dataclasses import dataclass

import numpy as np

from ssppy.inference.estimate import Estimate
from ssppy.inference.sandwich import Influence
from ssppy.likelihoods.glm import Glm
from ssppy.likelihoods.model import Model
from ssppy.records import record
from ssppy.solvers.maximum import Search, null_start
from ssppy.solvers.newton import Solution
from ssppy.solvers.objective import evaluate, penalised
from ssppy.solvers.rows import Rows, Sample
from ssppy.solvers.statsmodels_glm import statsmodels_fit

_PILOT_RIDGE = 0.5  # in rows' worth of information


@record("solver")
@dataclass(frozen=True)
class Solver:
    """For a smooth likelihood, by Newton's method."""

    model: Model

    def _descend(
        self, sample: Sample, start: np.ndarray, ridge: np.ndarray | float, tilt: np.ndarray | float, **options: float
    ) -> Solution:
        search = Search(
            self.model, sample, sample, lambda c: penalised(evaluate(self.model, sample, c), c, ridge, tilt)
        )
        return search.descend(start, **options)  # type: ignore[arg-type]

    def pilot(self, sample: Sample) -> np.ndarray:
        """A rough fit that always exists."""
        return self.penalised_fit(sample, null_start(self.model, sample)).coef

    def penalised_fit(self, sample: Sample, start: np.ndarray) -> Solution:
        """With a light ridge on the standardised columns, to a tenth of a standard error."""
        model = self.model
        null = np.broadcast_to(model.null_predictor(sample.observed)[:, None], (model.k, 1))
        curvature = model.curvature(null)
        per_row = np.ravel([curvature[a, a] for a in range(model.k)]) * sample.weights.mean()
        ridge = np.outer(_PILOT_RIDGE * per_row, np.ones(len(sample.basis)))
        ridge[:, 0] *= 1e-9 if sample.basis.design.variables.intercept else 1
        return self._descend(sample, start, ridge.ravel(), 0.0, tolerance=1e-2, max_steps=30)

    def fit(self, sample: Sample, start: np.ndarray | None = None) -> np.ndarray:
        """The weighted maximum of the likelihood. `start` is used if it is better than the null model."""
        model, null = self.model, null_start(self.model, sample)
        with np.errstate(all="ignore"):
            losses = [model.loss(sample.eta(each), sample.observed) for each in (null, start) if each is not None]
        start = start if start is not None and losses[1] <= losses[0] else null
        start = statsmodels_fit(model, sample, start) if isinstance(model, Glm) else start
        return Search(model, sample, sample).maximum(start).coef

    def influence(self, sample: Sample, coef: np.ndarray, weights: np.ndarray, leverage_power: int = 1) -> Influence:
        """`weights` are the sampling weights. Squared scores are divided by (1 - h)^`leverage_power`: HC2 or HC3."""
        return Influence.at(self.model, sample, coef, weights, leverage_power)

    def tilted(self, sample: Sample, start: np.ndarray, tilt: np.ndarray) -> np.ndarray:
        """Move toward where the sample's gradient plus `tilt` vanishes."""
        return self._descend(sample, start, 0.0, tilt, tolerance=1e-8, max_steps=3).coef


class NonSmoothSolver(Solver):
    """For a loss with a corner, whose fit of all rows is not Newton's."""

    def fit_all(self, rows: Rows, sample: Sample, sampling_weights: np.ndarray, n: int) -> Estimate:
        """The exact fit of all `n` `rows`, with its sandwich. `sample` was drawn with `sampling_weights`."""
        raise NotImplementedError
