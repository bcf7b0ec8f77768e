"""Linear models on picked rows, and the rows alone when there is no response yet."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.designs.estimator import DesignEstimator
from ssppy.designs.exchange import inverse_of
from ssppy.designs.rules import Rule
from ssppy.formula.dataset import Dataset
from ssppy.formula.shared_pass import Carrying
from ssppy.inference.linear import residual_variance
from ssppy.options import public
from ssppy.results import plots
from ssppy.results.old_fit import Fit
from ssppy.results.summary import Section, Summarised, Summary
from ssppy.sampling.stage import InclusionProbability
from ssppy.solvers.newton import evaluate
from ssppy.solvers.rows import AllRows
from ssppy.subsampling.result import SubsampleFit, with_weights
from ssppy.subsampling.sizing import require_reachable, targets_of


class LinearFit(SubsampleFit):
    """A subsample's fit with `sigma`, Student's t and prediction intervals."""

    def __init__(self, *parts: Any, **details: Any) -> None:
        super().__init__(*parts, **details)
        estimator, coef = self._estimator, self._estimate.coef
        fitted = estimator.picked if self._fit.conditional else estimator.sample  # type: ignore[attr-defined]
        self.sigma = math.sqrt(residual_variance(fitted, coef))
        self.df_resid = int(np.count_nonzero(fitted.weights)) - len(coef)

    @public
    def refine(self, steps: int | None = None, *, data: Any = None, robust: bool = False) -> Fit:
        """Go on to least squares on all rows, with `lm`'s covariance or, if `robust`, the sandwich.

        With `steps`, stop after that many cheap passes; the covariance then includes the error that remains.
        """
        refined: Any = super().refine(steps, data=data, robust=robust)
        estimate = refined._estimate
        refined.df_resid, refined.sigma = self.N - len(estimate.coef), self.sigma
        if steps is None and refined.df_resid > 0:
            with self._data(data).reading() as dataset:
                sums = evaluate(self._model, AllRows(dataset, estimate.basis, self._model), estimate.coef, order=1)
            refined.sigma = math.sqrt(2 * sums.loss / refined.df_resid)
        return refined


class DesignFit(LinearFit):
    """The result of `ssp_lm` for a criterion that picks rows rather than draws them.

    `index` and `subsample` are always the rows picked, and `coef_ssp` their least-squares fit. That is also
    `coef` if `likelihood` is "unweighted". If it is "weighted", `coef` is the weighted fit of `pooled`.
    """

    _estimator: DesignEstimator
    _rule: type[Rule]
    _pilot_size: Callable[[int, int], int]  # from n_ssp and N

    @public
    def size_for(self, se: float | Mapping[Any, float], *, data: Any = None) -> int:
        """The `n_ssp` that brings every standard error down to `se`, or those named, as in ``{"x": 0.01}``.

        How much more rows add depends on the data's tails, so this picks rows again at a few sizes. A result
        that was pickled needs its `data` for that. It is an error if even all the rows cannot reach `se`.
        """
        labels, size = self._labels(), self._size.drawn
        targets = targets_of(se, labels)
        forecast = self._weighted_forecast if self.likelihood == "weighted" else self._picked_forecast(data)
        with np.errstate(invalid="ignore", divide="ignore"):
            calibration = np.diag(self.cov) / forecast(size)
        require_reachable(targets, np.sqrt(calibration * forecast(self.N)), labels)

        def excess(n: int) -> float:
            return float(np.log(np.nanmax(np.sqrt(calibration * forecast(n)) / targets) + 1e-300))

        return _root(excess, size, 2 * len(labels) + 2, self.N)

    def _weighted_forecast(self, size: int) -> np.ndarray:
        estimator, drawn = self._estimator, self._size.drawn
        pool, growths = (
            estimator.pool,
            [self._pilot_size(size, self.N) / self._pilot_size(drawn, self.N), size / drawn],
        )
        grown = [
            draw._replace(chance=InclusionProbability(draw.chance.rate * growth, draw.chance.floor))
            for draw, growth in zip(pool.draws[:-1], growths)
        ]
        chance = replace(pool, draws=[*grown, pool.draws[-1]]).chance() if size < self.N else 1.0
        influence = estimator.solver.influence(estimator.sample, self._estimate.coef, pool.weights)
        return np.diag(self._estimate.original_cov(influence.cov(pool.weights / chance)))

    def _picked_forecast(self, data: Any) -> Callable[[int], np.ndarray]:
        basis, estimator = self._estimate.basis, self._estimator

        def forecast(size: int) -> np.ndarray:
            if size >= self.N or size == self._size.drawn:
                gram = (estimator.sample if size >= self.N else estimator.picked).gram
            else:
                with self._data(data).reading() as dataset:
                    rule = self._rule(dataset.variables, size)
                    Carrying.of(dataset, rule.riders.values()).fold(len, max)
                    gram = basis.block(dataset.frame(rule.pick(dataset, basis.design).rows)).gram()
            return np.diag(self._estimate.original_cov(inverse_of(gram)))

        return forecast


def _root(excess: Callable[[int], float], size: int, least: int, most: int) -> int:
    """Secant steps on a log scale, where a standard error is nearly a straight line. Each may cost passes."""
    value, slope = excess(size), -0.45
    for _ in range(6):
        following = int(np.clip(math.ceil(size * math.exp(np.clip(-value / slope, -30, 30))), least, most))
        if abs(value) < 0.04 or following == size:
            return following
        before, value = value, excess(following)
        slope, size = min((value - before) / math.log(following / size), -0.02), following
    return size


class Selection(Summarised):
    """The rows to measure: `subsample`, at the positions `index` in the data as passed."""

    def __init__(
        self,
        dataset: Dataset,
        rows: Chunk,
        weights: np.ndarray,
        *,
        call: str,
        nobs: int,
        sections: Sequence[Section],
        notes: Sequence[str],
        efficiency_bound: float | None,
    ) -> None:
        self._dataset: Dataset | None = dataset
        self._variables, self._rows, self._sections, self._notes = dataset.variables, rows, sections, notes
        self.model_call, self.N, self.efficiency_bound = call, nobs, efficiency_bound
        self.index, self.subsample = rows.positions(), with_weights(dataset.source.to_frame(rows), weights)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_dataset": None}

    def summary(self) -> Summary:
        """The call and the sizes."""
        return Summary("Rows to Measure", [("Call", self.model_call), *self._sections], self._notes)

    def plot(self, *, x: str | None = None, y: str | None = None) -> Any:
        """Draw where the picked rows lie along two variables, and return the matplotlib figure."""
        return plots.Scatter(self._variables, self._rows, self._dataset, self.N, x, y).figure()
