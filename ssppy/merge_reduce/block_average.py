"""A model fitted on each block of rows, and the average of the fits."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from ssppy.data.chunk import Chunk
from ssppy.errors import FitError
from ssppy.formula.frame import Frame, Variables
from ssppy.inference.estimate import Estimate, invert
from ssppy.inference.robust import gram_of, robust_cov
from ssppy.likelihoods.glm import Glm
from ssppy.matrix.basis import Basis, independent_columns
from ssppy.solvers.newton import maximise, require_converged
from ssppy.solvers.rows import Sample


class Average(NamedTuple):
    """Sums over blocks, so that a merge is an addition. A block counts by its number of rows, n."""

    coef: np.ndarray  # of n times the block's estimate
    cov: np.ndarray  # of n² times its covariance
    n: int
    blocks: int
    squares: float  # of Pearson residuals

    def merge(self, other: "Average") -> "Average":
        return Average(*(mine + theirs for mine, theirs in zip(self, other)))  # type: ignore[operator]

    @property
    def df(self) -> int:
        return self.n - self.blocks * len(self.coef)

    def estimate(self, basis: Basis) -> Estimate:
        return Estimate(basis, self.coef / self.n, self.cov / self.n**2)

    def rebased(self, old: Basis, new: Basis) -> "Average":
        """In other working columns of the same design."""
        if old.design.levels != new.design.levels or not np.array_equal(old.columns, new.columns):
            raise FitError(
                "The two sets of rows differ in their levels or their aliased columns, so their blocks' "
                'coefficients cannot be averaged. approach="3" merges them exactly.'
            )
        before, after = (sparse.csr_array(b.to_original).toarray()[b.columns] for b in (old, new))
        change = linalg.solve_triangular(after, before)
        return self._replace(coef=change @ self.coef, cov=change @ self.cov @ change.T)


def is_linear(model: Glm) -> bool:
    return model.name == "gaussian" and model.canonical


@dataclass(frozen=True)
class BlockFitter:
    model: Glm
    variables: Variables
    start: Estimate
    cov_type: str

    def __call__(self, rows: Chunk) -> Average:
        """Raises FitError unless the block gives every coefficient a finite estimate."""
        model, coef, p = self.model, self.start.coef, len(self.start.coef)
        if not len(frame := Frame(self.variables, rows)):
            return Average(np.zeros(p), np.zeros((p, p)), 0, 0, 0.0)
        sample, n = Sample.of(model, self.start.basis, frame), len(frame)
        gram = gram_of(sample.block, sample.weights)
        if n <= p or not _has_full_rank(gram):
            raise FitError("A block has too few rows, or lacks a level.")
        if is_linear(model):
            inverse = np.linalg.inv(gram)
            coef = coef + inverse @ sample.block.transposed_times(sample.weights * _residuals(sample, coef))
            squares, bias = sample.weights @ _residuals(sample, coef) ** 2, np.zeros(p)
        else:
            solution = require_converged(maximise(model, sample, sample, coef))
            coef, squares = solution.coef, solution.sums.pearson
            inverse, flat = invert(model, solution.sums.hessian, sample)
            if flat.size:
                raise FitError("The predictors separate the response in a block.")
        cov = inverse * (squares / (n - p) if model.has_dispersion else 1)
        if not is_linear(model):
            bias = _bias(model, sample, coef, inverse, cov)
        if self.cov_type != "nonrobust":
            cov = robust_cov(model, sample, coef, inverse, self.cov_type)
        return Average(n * (coef - bias), n**2 * cov, n, 1, squares)


def _has_full_rank(gram: np.ndarray) -> bool:
    # A column that a block lacks can be left as rounding error, which is small only beside the others.
    lengths = np.diag(gram)
    return lengths.min() > 1e-11 * lengths.max() and len(independent_columns(gram)) == len(gram)


def _residuals(sample: Sample, coef: np.ndarray) -> np.ndarray:
    return sample.observed.y - sample.eta(coef)[0]


def _bias(model: Glm, sample: Sample, coef: np.ndarray, inverse: np.ndarray, cov: np.ndarray) -> np.ndarray:
    """The first-order bias of maximum likelihood, which averaging would keep while it removes the noise."""
    eta = sample.eta(coef)
    with np.errstate(all="ignore"):
        step = 1e-5 * (np.abs(eta[0]) + 1e-3 * np.abs(eta).mean()) + 1e-300
        slopes = [np.log(np.abs(model.link.inverse_deriv(eta[0] + side * step))) for side in (1, -1)]
        bend = np.nan_to_num((slopes[0] - slopes[1]) / (2 * step), posinf=0, neginf=0)
        pull = sample.weights * model.curvature(eta)[0, 0] * sample.basis.quadratic(cov)(sample.block) * bend
    return -inverse @ sample.block.transposed_times(pull) / 2


def disagreement(average: Average, exact: Estimate) -> str | None:
    """How the average belies the fit of all rows, if it does by more than chance allows."""
    averaged, columns = average.estimate(exact.basis), exact.basis.columns
    ours, theirs = averaged.original_coef()[columns], exact.original_coef()[columns]
    own, least = (np.diag(estimate.original_cov())[columns] for estimate in (averaged, exact))
    rounding = 1e-9 * (abs(exact.to_original) @ np.abs(exact.coef))[columns]
    # The fit of all rows is efficient, so the variance of the difference is the difference of the variances.
    allowed = 0.5 * np.sqrt(own) + 4.5 * np.sqrt(np.maximum(own - least, 0)) + rounding
    too_sure = np.sqrt(own) + rounding < (0.9 - 4 / np.sqrt(average.df)) * np.sqrt(least)
    if not (wrong := np.flatnonzero((np.abs(ours - theirs) > allowed) | too_sure)).size:
        return None
    j = wrong[-1]
    return (
        f"They put {exact.basis.design.names[columns[j]]} at {ours[j]:.4g} ± {np.sqrt(own[j]):.2g}, "
        f"where all rows together give {theirs[j]:.4g} ± {np.sqrt(least[j]):.2g}."
    )
