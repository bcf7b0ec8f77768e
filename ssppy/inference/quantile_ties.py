"""Inference for the quantiles of a tied response, which has no density and whose quantile jumps a whole step.

Each tied value is spread evenly over a cell about it, which is called dithering (Machado and Santos Silva 2005). The
dithered response has a density, so its fit has a sandwich. Where that fit may lie in either of two cells, the exact
fit may jump, and a second term allows for it.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ssppy.likelihoods.model import Response
from ssppy.matrix.block import Block
from ssppy.solvers.damped import inverse, solve
from ssppy.solvers.quantile_lp import residuals, spread_of, tie_tolerance
from ssppy.solvers.rows import Sample, predictors

_SURE = 3.0  # the distance from a cell's edge, in standard errors, at which a jump gets half its weight
_MOST_ALIGNED = 0.02  # the R² of a fitted value's place in its cell on the model's columns
_JUMP = 0.55  # times the step: a standard error whose 95% interval reaches the next value


@dataclass(frozen=True)
class Ties:
    """The tied values in order, with the ends of each one's cell and the steps to its neighbours."""

    values: np.ndarray
    ends: np.ndarray  # 2 by values, as distances from the value
    steps: np.ndarray  # 2 by values
    tolerance: float = 0.0
    grid: float | None = None  # if given, the one value repeats at this step
    line: np.ndarray | None = None  # if given, the values are residuals from these coefficients

    @classmethod
    def find(cls, sample: Sample, fits: np.ndarray) -> "Ties | None":
        """The ties in the response, or else in the residuals of one of the `fits`; None if too few to matter."""
        y, many = sample.observed.y, max(5, 0.2 * np.sqrt(len(sample)))
        values, counts = np.unique(y, return_counts=True)
        if len(values) > 1 and counts.max() >= many:
            return cls._of(values, counts)
        step = _grid_step(values)
        for coef in fits:
            residual = residuals(sample.block, sample.observed, coef)
            spread = spread_of(residual, y)
            if step * len(y) > 2.5 * many * spread:
                ends = np.array([[-step / 2], [step / 2]])
                return cls(values[[len(values) // 2]], ends, np.full((2, 1), step), step / 100, step)
            unit = tie_tolerance(spread, y)
            if many + len(coef) <= np.count_nonzero(np.abs(residual) < unit / 2) < len(y):
                multiples, counts = np.unique(np.round(residual / unit), return_counts=True)
                first = np.flatnonzero(np.diff(multiples, prepend=-np.inf) > 1)  # rounding can split a value in two
                if len(first) > 1:
                    found = cls._of(multiples[first] * unit, np.add.reduceat(counts, first))
                    return replace(found, tolerance=2 * unit, line=coef)
        return None

    @classmethod
    def _of(cls, values: np.ndarray, counts: np.ndarray) -> "Ties":
        gaps, tied = np.diff(values), counts > 1
        steps = np.array([np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]]])
        steps = np.minimum(steps, 10 * np.maximum(steps.min(axis=0), np.quantile(gaps, 0.5, method="lower")))
        ends = steps * [[-0.5], [0.5]]
        # A mass among continuous values gets the width at which it has their density, outside them where it can.
        is_mass = (counts >= 5) & ~np.r_[False, counts[:-1] >= 3] & ~np.r_[counts[1:] >= 3, False]
        ranks, reach = np.cumsum(counts), int(2 * np.sqrt(counts.sum()))
        for at in np.flatnonzero(is_mass).tolist():
            first, last = max(at - reach, 0), min(at + reach, len(values) - 1)
            if last - first >= 10:
                others = ranks[last] - ranks[first] + counts[first] - counts[at]
                width = counts[at] / others * (last - first) * np.median(gaps[first:last]) / np.log(2)
                below = 1.0 if at == 0 else 0.0 if at == len(values) - 1 else 0.5
                ends[:, at] = -below * width, (1 - below) * width
        return cls(values[tied], ends[:, tied], steps[:, tied])

    def _nearest(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nearest tied value, and its place in `values`."""
        at = np.searchsorted((self.values[1:] + self.values[:-1]) / 2, y)
        value = self.values.take(at)
        return value if self.grid is None else value + self.grid * np.round((y - value) / self.grid), at

    def _origin(self, block: Block, response: Response) -> np.ndarray | float:
        return 0.0 if self.line is None else predictors(block, self.line, response.offset)[0]

    def are_averaged_out(self, sample: Sample, coef: np.ndarray) -> bool:
        """Whether each level's fitted values run evenly across several cells, so that the residuals have a density."""
        fitted = sample.eta(coef)[0] - self._origin(sample.block, sample.observed)
        value, at = self._nearest(fitted)
        widths = (self.ends[1] - self.ends[0])[at]
        if np.ptp(np.quantile(fitted, [0.25, 0.75])) < 2 * np.median(widths):
            return False
        angles = 2 * np.pi * np.clip((fitted - value) / widths, -0.5, 0.5)
        sums = sample.block.transposed_times(sample.weights * np.array([np.cos(angles), np.sin(angles)]))
        return np.vdot(sums, solve(sample.gram, sums)) < _MOST_ALIGNED * sample.weights.sum()

    def cells(self, block: Block, response: Response) -> tuple[np.ndarray, np.ndarray]:
        """The lower end and the width of each row's cell. They are y and 0 where it is not tied."""
        y = response.y - self._origin(block, response)
        value, at = self._nearest(y)
        tied = np.abs(value - y) <= self.tolerance
        return response.y + tied * self.ends[0].take(at), tied * np.diff(self.ends, axis=0)[0].take(at)

    def dithered(self, sample: Sample) -> Sample:
        low, widths = self.cells(sample.block, sample.observed)
        y = low + widths * np.random.default_rng(0).random(len(sample))
        return replace(sample, observed=sample.observed._replace(y=y))

    def jump_cov(self, sample: Sample, exact: np.ndarray, dithered: np.ndarray, cov: np.ndarray) -> np.ndarray:
        """The covariance of the `exact` fit's jumps, for one quantile. `cov` is that of the `dithered` fit.

        A row's jump is the distance between its two fitted values, and at least about half a step if the exact one
        is a tied value. It fades as the dithered value moves away from its cell's edges. The jumps count twice: as
        made by all rows together, and by each level or direction alone.
        """
        block, weights, widths = sample.block, sample.weights, self.ends[1] - self.ends[0]
        fitted, smooth = (sample.eta(coef)[0] - self._origin(block, sample.observed) for coef in (exact, dithered))
        value, at = self._nearest(fitted)
        on_value = np.abs(fitted - value) <= 1e-6 * widths[at] + self.tolerance
        value, at = self._nearest(np.where(on_value, fitted, smooth))
        room = np.array([smooth - value - self.ends[0, at], self.ends[1, at] + value - smooth])
        edge, room = (room[1] < room[0]).astype(int), room.min(axis=0)
        errors = np.sqrt(sample.basis.quadratic(cov)(block)) + 1e-100
        doubt = special.ndtr(2 * (_SURE - np.where(on_value, room, np.abs(room)) / errors))
        phase = np.cos(2 * np.pi * np.minimum(np.abs(room) / widths[at], 0.5))  # 1 at an edge, -1 between two

        # The fit jumps only where many rows are in doubt together: a level's rows, or all. A fit that lies between
        # tied values jumps a whole step only if those rows are also at the same place in their cells.
        bread = inverse(sample.gram)
        shared, aligned = block.times(bread @ block.transposed_times(weights * np.array([doubt, phase])))
        doubt *= np.clip(2 * shared, 0, 1) ** 2
        step = _JUMP * self.steps[edge, at] * np.where(on_value, 1, np.clip(2 * aligned - 0.3, 0, 1))
        apart = smooth - fitted
        jumps = np.where(np.abs(apart) > step, apart, step * np.where(on_value, 2 * edge - 1, 1))
        together = bread @ block.transposed_times(weights * jumps * doubt)
        alone = block.gram(weights * jumps**2 * doubt / (sample.basis.quadratic(bread)(block) + 1e-100))
        return np.outer(together, together) + bread @ alone @ bread


def _grid_step(values: np.ndarray) -> float:
    """The step to which these distinct, sorted values are rounded, or 0."""
    least = np.diff(values).min(initial=np.inf)
    for step in (least, 1.0):
        multiples = (values - values[len(values) // 2]) / step
        if 0.99 * step <= least < np.inf and np.mean(np.abs(multiples - np.round(multiples)) < 0.01) > 0.9:
            return float(step)
    return 0.0
