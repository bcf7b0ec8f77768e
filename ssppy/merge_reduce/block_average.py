"""A model fitted on each block of rows, and the average of the fits."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from ssppy.data.chunk import Chunk
from ssppy.errors import FitError
from ssppy.exact.passes import Passes
from ssppy.formula.frame import Frame, Variables
from ssppy.inference.estimate import Estimate
from ssppy.inference.linear import residuals_of
from ssppy.inference.sandwich import meat_of_rows, sandwich
from ssppy.likelihoods.model import Model
from ssppy.matrix.basis import Basis
from ssppy.matrix.rank import independent_columns
from ssppy.records import record
from ssppy.solvers.damped import inverse
from ssppy.solvers.maximum import Search
from ssppy.solvers.rows import Sample


@record("block average")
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


@dataclass(frozen=True)
class BlockFitter:
    model: Model
    variables: Variables
    start: Estimate
    cov_type: str

    def __call__(self, rows: Chunk) -> Average:
        """Raises FitError unless the block gives every coefficient a finite estimate."""
        model, coef, p = self.model, self.start.coef, len(self.start.coef)
        if not len(frame := Frame(self.variables, rows)):
            return Average(np.zeros(p), np.zeros((p, p)), 0, 0, 0.0)
        sample, n = Sample.of(model, self.start.basis, frame), len(frame)
        if n <= p or not _has_full_rank(sample.gram):
            raise FitError("A block has too few rows, or lacks a level.")
        if model.is_linear:
            bread = expected = inverse(sample.gram)
            coef = coef + bread @ sample.block.transposed_times(sample.weights * residuals_of(sample, coef))
            squares = sample.weights @ residuals_of(sample, coef) ** 2
        else:
            passes = Passes(model, sample)
            found = Search(model, sample, sample, passes).maximum(coef, tolerance=1e-10)
            if found.flat.size:
                raise FitError("The predictors separate the response in a block.")
            coef, squares = found.coef, found.at.extra.pearson
            bread, expected = inverse(found.at.hessian), inverse(passes.mixed(found.at.extra.information))
        cov = expected * (squares / (n - p) if model.has_dispersion else 1)
        bias = 0 if model.is_linear else _bias(model, sample, coef, expected, cov)
        if self.cov_type != "nonrobust":
            cov = sandwich(bread, meat_of_rows(model, sample, coef, expected, self.cov_type), self.cov_type, n)
        return Average(n * (coef - bias), n**2 * cov, n, 1, squares)


def _has_full_rank(gram: np.ndarray) -> bool:
    # A column that a block lacks can be left as rounding error, which is small only beside the others.
    lengths = np.diag(gram)
    return lengths.min() > 1e-11 * lengths.max() and len(independent_columns(gram)) == len(gram)


def _bias(model: Any, sample: Sample, coef: np.ndarray, expected: np.ndarray, cov: np.ndarray) -> np.ndarray:
    """The first-order bias of a GLM (Cordeiro and McCullagh 1991), which averaging would keep.

    It is -`expected` @ sum(x w var(eta) mu'' / mu') / 2, for the inverse information `expected` and working weights w.
    """
    eta = sample.eta(coef)
    with np.errstate(all="ignore"):
        _, first, second = model.link.mean_derivatives(eta[0])
        weights = sample.weights * model.curvature(eta)[0, 0] * np.nan_to_num(np.divide(second, first))
    return -expected @ sample.block.transposed_times(weights * sample.basis.quadratic(cov)(sample.block)) / 2


def disagreement(average: Average, exact: Estimate) -> str | None:
    """How the average differs from the fit of all rows, if it does by more than chance allows."""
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
