"""Quantile regression, at one quantile or at several."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import linalg

from ssppy.inference.estimate import Estimate
from ssppy.inference.quantile_sandwich import bread_and_scores, sandwich_of_all_rows
from ssppy.inference.quantile_ties import Ties
from ssppy.inference.sandwich import Influence
from ssppy.inference.solver import NonSmoothSolver
from ssppy.likelihoods.quantile import Quantile
from ssppy.records import record
from ssppy.solvers.quantile_band import minimise_all
from ssppy.solvers.quantile_lp import EXACT, minimise, solved
from ssppy.solvers.rows import Rows, Sample

_ROUGH = 1e-3  # the tolerance of a fit that only steers


@record("quantile solver")
class QuantileSolver(NonSmoothSolver):
    model: Quantile

    def _each(self, stacked: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
        return zip(self.model.taus, stacked.reshape(self.model.k, -1))

    def _start(self, sample: Sample) -> np.ndarray:
        """The response's own quantiles, which no outlier moves."""
        y, offset = sample.observed.y, 0.0 if sample.observed.offset is None else sample.observed.offset
        return sample.coef_near(np.quantile(y - offset, self.model.taus, method="lower")[:, None] + offset)

    def _minimised(self, sample: Sample, start: np.ndarray, tolerance: float = EXACT) -> np.ndarray:
        return np.concatenate([solved(minimise(sample, *each, tolerance=tolerance)) for each in self._each(start)])

    def pilot(self, sample: Sample) -> np.ndarray:
        return self._minimised(sample, self._start(sample), tolerance=_ROUGH)

    def fit(self, sample: Sample, start: np.ndarray | None = None) -> np.ndarray:
        return self._minimised(sample, self._start(sample) if start is None else start)

    def _without_ties(self, sample: Sample, coef: np.ndarray) -> tuple[Ties | None, Sample, np.ndarray]:
        """The tied values, with the dithered sample and its fit; or None, with the sample and `coef` as they are."""
        fits = coef.reshape(self.model.k, -1)
        ties = Ties.find(sample, fits)
        if ties is None or all(ties.are_averaged_out(sample, own) for own in fits):
            return None, sample, coef
        dithered = ties.dithered(sample)
        return ties, dithered, self._minimised(dithered, coef, tolerance=1e-5)

    def _jump_cov(self, ties: Ties, sample: Sample, exact: np.ndarray, dithered: Estimate) -> np.ndarray:
        fits = [dithered.of_predictor(position) for position in range(self.model.k)]
        parts = [ties.jump_cov(sample, own, fit.coef, fit.cov) for (_, own), fit in zip(self._each(exact), fits)]
        return linalg.block_diag(*parts)

    def influence(self, sample: Sample, coef: np.ndarray, weights: np.ndarray, leverage_power: int = 1) -> Influence:
        ties, smooth, centre = self._without_ties(sample, coef)
        breads, scores = zip(*(bread_and_scores(smooth, *each, weights) for each in self._each(centre)))
        influence = Influence(sample, linalg.block_diag(*breads), np.empty((0, 0)), np.array(scores))
        if ties is None:
            return influence
        dithered = Estimate(sample.basis, centre, influence.cov(weights**2))
        return replace(influence, ties=self._jump_cov(ties, sample, coef, dithered))

    def fit_all(self, rows: Rows, sample: Sample, sampling_weights: np.ndarray, n: int) -> Estimate:
        if rows is sample:
            coef = self.fit(sample)
        else:
            coef = np.concatenate([minimise_all(rows, sample, *each, n) for each in self._each(self._start(sample))])
        if rows is sample and not rows.basis.design.variables.clusters:
            influence = self.influence(sample, coef, sampling_weights)
            return Estimate(rows.basis, coef, influence.cov() + influence.ties)
        ties, smooth, centre = self._without_ties(sample, coef)
        estimate = sandwich_of_all_rows(self.model, rows, smooth, sampling_weights, centre, ties, n).estimate
        jumps = 0.0 if ties is None else self._jump_cov(ties, sample, coef, estimate)
        return replace(estimate, coef=coef, cov=estimate.cov + jumps)
