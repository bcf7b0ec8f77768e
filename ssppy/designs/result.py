"""Linear models on picked rows, and the rows alone when there is no response yet."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from ssppy.designs.criteria import RULES, uniform_size
from ssppy.designs.estimator import DesignEstimator
from ssppy.designs.rules import FirstPass
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Variables
from ssppy.options import public
from ssppy.records import STORED_WITH_ROWS, record
from ssppy.results.plots.sample import Scatter
from ssppy.results.result import Result
from ssppy.results.summary import Section, Summary
from ssppy.sampling.stage import InclusionProbability
from ssppy.solvers.damped import inverse_of
from ssppy.subsampling.result import SubsampleFit
from ssppy.subsampling.sampled_rows import SampledRows, require_rows
from ssppy.subsampling.sizing import require_reachable, targets_of


@record("design fit")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DesignFit(SubsampleFit):
    """The result of `ssp_lm` for a formula with a response.

    `index` and `subsample` are the rows that the criterion picked, and `coef_ssp` is their own fit. `coef` is the
    weighted fit of `pooled`, or `coef_ssp` if `likelihood` is "unweighted".

    Attributes
    ----------
    criterion : str
        The criterion that picked the rows.
    n_plt : int or None
        The size asked of the uniform draw, if one was.
    efficiency_bound : float or None
        For "D", a lower bound on the D-efficiency of the picked rows.
    """

    criterion: str
    n_plt: int | None = None
    efficiency_bound: float | None = None

    @public
    def size_for(self, se: float | Mapping[Any, float], *, data: Any = None) -> int:
        """Forecast the `n_ssp` that brings the standard errors down to `se`.

        Parameters
        ----------
        se : float or dict
            The target for every coefficient, or for those named, as in ``{"x": 0.01}``.
        data : table or path, optional
            The fit's data, for an unweighted fit that was loaded. Its forecast picks rows again at a few sizes,
            since what more rows add depends on the data's tails.

        Returns
        -------
        int
            The size. It is an error if even all the rows cannot reach `se`.
        """
        (estimator, size), labels = self._require_size(), self._labels()
        if not isinstance(estimator, DesignEstimator):
            return super().size_for(se)
        targets, weighted = targets_of(se, labels), self.likelihood == "weighted"
        variances = self._weighted_variances if weighted else partial(self._picked_variances, data)
        forecast = partial(variances, estimator, size.drawn)
        with np.errstate(invalid="ignore", divide="ignore"):
            calibration = np.diag(self.cov) / forecast(size.drawn)
        require_reachable(targets, np.sqrt(calibration * forecast(self.N)), labels)

        def excess(n: int) -> float:
            return float(np.log(np.nanmax(np.sqrt(calibration * forecast(n)) / targets) + 1e-300))

        return _root(excess, size.drawn, 2 * len(labels) + 2, self.N)

    def _weighted_variances(self, estimator: DesignEstimator, picked: int, size: int) -> np.ndarray:
        """The variances if both random draws grew as they do from an `n_ssp` of `picked` to one of `size`."""
        pool = estimator.pool
        growths = [uniform_size(self.n_plt, size, self.N) / uniform_size(self.n_plt, picked, self.N), size / picked]
        grown = [
            draw._replace(chance=InclusionProbability(draw.chance.rate * growth, draw.chance.floor))
            for draw, growth in zip(pool.draws[:-1], growths)
        ]
        chance = replace(pool, draws=[*grown, pool.draws[-1]]).chance() if size < self.N else 1.0
        influence = self.solver.influence(estimator.sample, self.estimate.coef, pool.weights)
        return np.diag(self.estimate.original_cov(influence.cov(pool.weights / chance)))

    def _picked_variances(self, data: Any, estimator: DesignEstimator, picked: int, size: int) -> np.ndarray:
        """The diagonal of (X'X)⁻¹ for the `size` rows that the rule picks."""
        if size >= self.N or size == picked:
            gram = (estimator.sample if size >= self.N else estimator.picked).gram
        else:
            with self._data(data).reading() as dataset:
                rule = RULES[self.criterion](dataset.variables, size)
                rows = rule.pick(dataset, self.design, FirstPass(*dataset.fold(*rule.first_pass()))).rows
                gram = self.estimate.basis.block(dataset.frame(rows)).gram()
        return np.diag(self.estimate.original_cov(inverse_of(gram)))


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


@record("selection")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Selection(Result):
    """The result of `ssp_lm` for a formula with no response: the rows to measure.

    Attributes
    ----------
    index : numpy.ndarray
        Their positions, from 0 in the data as passed.
    efficiency_bound : float or None
        For "D", a lower bound on their D-efficiency.
    N : int
        The usable rows of the data.
    model_call : str
        The call that picked them.
    """

    index: np.ndarray
    efficiency_bound: float | None
    N: int
    model_call: str
    variables: Variables
    sections: Sequence[Section] = ()
    notes: Sequence[str] = ()
    sampled: SampledRows | None = field(default=None, metadata=STORED_WITH_ROWS)
    dataset: Dataset | None = field(default=None, metadata=STORED_WITH_ROWS)

    @cached_property
    def subsample(self) -> pd.DataFrame:
        """The rows at `index`, with a column of weights. After loading, the model's columns only."""
        return require_rows(self.sampled, "subsample").to_frame()

    def summary(self) -> Summary:
        """The call and the sizes."""
        return Summary("Rows to Measure", [("Call", self.model_call), *self.sections], self.notes)

    def plot(self, *, x: str | None = None, y: str | None = None) -> Any:
        """Draw where the picked rows lie along two variables, and return the matplotlib figure."""
        rows = require_rows(self.sampled, "plot()").rows
        return Scatter(self.variables, rows, self.dataset, x, y).figure()
