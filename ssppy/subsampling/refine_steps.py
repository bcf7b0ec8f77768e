"""From a sample's fit to the fit of all rows."""

from dataclasses import dataclass

import numpy as np

from ssppy.errors import FitError
from ssppy.formula.dataset import Dataset
from ssppy.inference.estimate import Estimate
from ssppy.inference.solver import Solver
from ssppy.matrix.basis import independent_columns
from ssppy.solvers.newton import evaluate
from ssppy.solvers.rows import AllRows, Sample, outer, stacked_gradient, stacked_gram

_MOST_CHEAP_STEPS = 6


@dataclass(frozen=True)
class Refiner:
    """The sample supplies the curvature, so that a step needs only the gradient of all rows: one cheap pass."""

    solver: Solver
    sample: Sample  # on all the design's columns, aliased or not, and weighted to stand for all N rows
    weights: np.ndarray  # its sampling weights
    variances: np.ndarray  # and their estimated variances
    n: int

    def exact(self, dataset: Dataset, start: Estimate, robust: bool = False) -> Estimate:
        sample = self.sample
        if len(start.basis) < len(sample.basis):
            # A column that is aliased in the sample need not be so in all rows.
            rows = AllRows(dataset, sample.basis, self.solver.model)
            sample = sample.keeping(independent_columns(rows.fold(lambda block, seen: block.gram(seen.weights))))
        padded = np.zeros((self.solver.model.k, len(self.sample.basis)))
        padded[:, start.basis.columns] = start.coef.reshape(len(padded), -1)
        coef = padded[:, sample.basis.columns].ravel()
        rows = AllRows(dataset, sample.basis, self.solver.model)
        if len(sample.basis) == len(start.basis) and self.variances.any():
            coef = self._cheap_steps(rows, sample, coef, _MOST_CHEAP_STEPS, until_near=True)[-1]
        return self.solver.finish(rows, sample, coef, self.n, robust)

    def partial(self, dataset: Dataset, start: Estimate, steps: int) -> tuple[Estimate, np.ndarray]:
        """The fit after `steps` passes, and the covariance of its distance from the full-data fit."""
        sample = self.sample.keeping(start.basis.columns)
        rows = AllRows(dataset, sample.basis, self.solver.model)
        before, gradient, coef = self._cheap_steps(rows, sample, start.coef, steps)
        influence = self.solver.influence(sample, coef, self.weights)
        # What remains is the sample's error in telling how the gradient changed over the last step, and any
        # part of the gradient that the step left unspent.
        change = self._scores(sample, coef) - self._scores(sample, before)
        unspent = gradient + stacked_gradient(sample.block, change)
        meat = stacked_gram(sample.block, outer(change * self.variances / self.weights**2, change))
        remaining = influence.bread @ (meat + np.outer(unspent, unspent)) @ influence.bread
        return Estimate(sample.basis, coef, influence.cov(self.weights) + remaining, influence.flat), remaining

    def _scores(self, sample: Sample, coef: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return sample.observed.weighted(self.solver.model.score(sample.eta(coef), sample.observed.y))

    def _cheap_steps(
        self, rows: AllRows, sample: Sample, coef: np.ndarray, steps: int, until_near: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The best point checked, the gradient there, and the step's end. A step that raises the loss is halved."""
        best, best_loss, gradient = coef, np.inf, np.zeros(len(coef))
        for _ in range(steps):
            sums = evaluate(self.solver.model, rows, coef, order=1)
            if not sums.loss < best_loss + 1e-12 * abs(best_loss):
                if until_near:
                    return best, gradient, best
                if coef is best:
                    raise FitError("The fit gives some rows no valid mean, so no cheap step exists. Use refine().")
                coef = (best + coef) / 2
                continue
            best, best_loss, gradient = coef, sums.loss, sums.gradient
            own = stacked_gradient(sample.block, self._scores(sample, coef))
            coef = self.solver.tilted(sample, coef, gradient - own)
            # The step's squared length in standard errors. The next would be some hundred times less.
            unit = (2 * sums.loss if self.solver.model.has_dispersion else sums.weight) / sums.n
            if until_near and gradient @ (coef - best) < 0.05 * unit:
                break
        return best, gradient, coef
