"""The Wald test of several linear hypotheses, with a p-value that holds its level where the sandwich is noisy.

The Wald statistic d' V⁻¹ d inverts the covariance V of the tested combinations d. A sandwich that rests on few rows
or clusters in each direction is noisy, and under skewed errors it is small where d is large. Each direction's error is
slight, but q of them add up, and the test rejects too often. So such a test is checked by T = d' V₀⁻¹ d, where the
working covariance V₀ uses no residuals. The sandwich then enters only through sums over all directions: with
A = V₀⁻¹ V, T / tr(A) is near F with tr(A)² / tr(A²) degrees of freedom (Rao and Scott, 1984).
The larger of the two p-values counts.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from ssppy.inference.estimate import Estimate

_FEW_HYPOTHESES = 4  # up to this many, the errors of the sandwich do not add up to much
_KURTOSIS = 50.0  # of the scores, at worst: lognormal errors have about this in a few hundred rows
_CLUSTER_KURTOSIS = 3.0
_TOLERATED_BIAS = 0.16  # in standard deviations of the statistic; a 5% test then rejects 7%


class Hypotheses(NamedTuple):
    """`matrix` @ coef = `values`, in an estimate's working columns."""

    matrix: np.ndarray
    values: np.ndarray

    def orthonormal(self) -> "Hypotheses":
        """The same hypotheses with orthonormal rows, so that units do not matter. The rows must be independent."""
        if not len(self.matrix):
            return self
        directions, triangle = linalg.qr(self.matrix.T, mode="economic")
        return Hypotheses(directions.T, linalg.solve_triangular(triangle, self.values, trans="T"))

    def estimable(self, flat: np.ndarray) -> "Hypotheses":
        """The combinations of orthonormal hypotheses that no `flat` direction moves."""
        if not (flat.size and len(self.matrix)):
            return self
        combinations, moves, _ = linalg.svd(self.matrix @ linalg.orth(flat))
        kept = combinations[:, np.count_nonzero(moves > 1e-4) :].T
        return Hypotheses(kept @ self.matrix, kept @ self.values)

    def given(self, others: "Hypotheses | None", cov: np.ndarray) -> "Hypotheses":
        """The combinations of these hypotheses that are uncorrelated with `others`, which are among them."""
        if others is None or not len(others.matrix):
            return self
        own = self.matrix @ others.matrix.T
        rest = linalg.null_space(own.T, rcond=1e-6).T @ self.matrix
        spread = cov @ others.matrix.T
        rest -= rest @ spread @ linalg.pinvh(others.matrix @ spread) @ others.matrix
        return Hypotheses(rest, np.zeros(len(rest)))


class WaldTest(NamedTuple):
    df: int
    statistic: float  # chi-squared, or F if the test has a denominator's degrees of freedom
    p_value: float
    rao_scott: bool = False  # whether the p-value is that of the working covariance


def wald(
    estimate: Estimate, tested: Hypotheses, df_denom: float | None, leverage: float, assumed: Hypotheses | None = None
) -> WaldTest:
    """Test orthonormal hypotheses, less the `assumed` ones among them. `leverage` is the rows' mean, in those tested.

    The statistic is NaN if nothing is left to test, or if the covariance cannot support so many hypotheses.
    """
    matrix, values = tested.given(assumed, estimate.cov)
    q, cov, working = len(matrix), matrix @ estimate.cov @ matrix.T, estimate.stacked_working_cov()
    if not q or not np.isfinite(cov).all():
        return WaldTest(q, np.nan, np.nan)
    rounding = 1e-13 * np.diag(estimate.cov).max()
    if estimate.n_clusters and working is not None:
        rounding = max(1e3 * rounding, 1e-13 * np.diag(working).max())  # a cluster's sum has the solver's error too
    statistic, rank = _squared_length(matrix @ estimate.coef - values, cov, rounding)
    # Rows that a level of their own fits exactly leave the sandwich singular, but the working test allows for them.
    if not rank or (rank < q and (working is None or bool(estimate.n_clusters))):
        return WaldTest(q, np.nan, np.nan)
    if df_denom is None or np.isinf(df_denom):
        p_value = float(special.chdtrc(q, statistic))
    else:
        p_value = float(special.fdtrc(q, df_denom, statistic / q))
    checked = 0.0
    if working is not None and (q > _FEW_HYPOTHESES or rank < q):
        checked = _rao_scott(estimate, tested.given(assumed, working), working, leverage, rank < q)
    return WaldTest(q, statistic if df_denom is None else statistic / q, max(p_value, checked), checked > p_value)


def _squared_length(difference: np.ndarray, cov: np.ndarray, rounding: float) -> tuple[float, int]:
    """d' V⁻¹ d over the directions in which V exceeds `rounding`, and their number."""
    factor, order, rank, _ = linalg.lapack.dpstrf(cov, tol=rounding)
    if not rank or np.diag(cov).max() <= rounding:
        return np.nan, 0
    whitened = linalg.solve_triangular(factor[:rank, :rank], difference[order[:rank] - 1], trans="T")
    return float(whitened @ whitened), rank


def _rao_scott(estimate: Estimate, tested: Hypotheses, working: np.ndarray, leverage: float, always: bool) -> float:
    """The p-value of the working test; or 0 if the sandwich is precise enough for Wald's."""
    q = len(tested.matrix)
    root = linalg.cholesky(tested.matrix @ working @ tested.matrix.T, lower=True)
    whitened = linalg.solve_triangular(root, tested.matrix, lower=True)
    difference = whitened @ estimate.coef - linalg.solve_triangular(root, tested.values, lower=True)
    ratios = whitened @ estimate.cov @ whitened.T
    mean, squares = np.trace(ratios), np.sum(ratios**2)
    # The relative variance of the sandwich in one direction is at most the spread that is seen between directions.
    spread = q * squares / mean**2 - 1
    if clusters := estimate.cluster_df:
        shortfall, noise, df = 0.0, min(spread, _CLUSTER_KURTOSIS * q / clusters), float(clusters)
        squares = max(squares - mean**2 / (clusters + 1), mean**2 / q)  # less what the noise adds (Srivastava, 2005)
    else:
        shortfall, noise, df = leverage, min(spread, _KURTOSIS * leverage), 1 / leverage - 1
    if not always and np.sqrt(q / 2) * (noise + shortfall) < _TOLERATED_BIAS:
        return 0.0
    effective_q = mean**2 / squares
    return float(special.fdtrc(effective_q, effective_q * df, difference @ difference * (1 - shortfall) / mean))
