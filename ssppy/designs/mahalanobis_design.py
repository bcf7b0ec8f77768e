"""The design for a linear model in several covariates that are jointly normal or t.

Write x = mean + L z, with z spherical. By symmetry the sensitivity depends on |z| alone and grows with it, so the
equivalence theorem holds for the share alpha with the largest |z| (Reuter and Schwabe).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, stats

from ssppy.designs.optimal_design import OptimalDesign, plot_grid
from ssppy.errors import DataError, SsppyError
from ssppy.records import record

# SciPy does not export the classes of its frozen multivariate distributions.
_NORMAL, _T = type(stats.multivariate_normal()), type(stats.multivariate_t(df=3))
_SIMULATED_CELLS = 2_000_000


@record("mahalanobis design")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MahalanobisDesign(OptimalDesign):
    """The sensitivity is 1 + distance² / `kept_variance`, where distance is |`root`⁻¹ (x - `mean`)|."""

    mean: np.ndarray
    root: np.ndarray  # the lower Cholesky factor of the covariates' covariance
    kept_variance: float  # of the kept rows, over that of all rows
    df: float  # infinite for a normal distribution

    @cached_property
    def _iboss(self) -> float:
        return _iboss_log_determinant(self.root, self.df, self.alpha)

    def _efficiency(self, design: str) -> float:
        d, log_determinant = len(self.mean), self._iboss if design == "iboss" else 0.0
        return min(1.0, float(np.exp((log_determinant - d * np.log(self.kept_variance)) / (d + 1))))

    @property
    def _scale_name(self) -> str:
        return "Mahalanobis distance"

    def _position(self, x: Any) -> np.ndarray:
        d = len(self.mean)
        try:
            rows = x.to_numpy(float, na_value=np.nan) if isinstance(x, pd.DataFrame) else np.asarray(x, float)
        except (TypeError, ValueError) as error:
            raise DataError(f"x must hold numbers alone: {error}") from None
        if rows.shape[-1:] != (d,):
            raise DataError(f"x must have a column for each of the {d} covariates, but its shape is {rows.shape}.")
        z = linalg.solve_triangular(self.root, (rows - self.mean).reshape(-1, d).T, lower=True, check_finite=False)
        return np.linalg.norm(z, axis=0).reshape(rows.shape[:-1])

    def _sensitivity_at(self, position: np.ndarray) -> np.ndarray:
        return 1 + position**2 / self.kept_variance


def is_elliptical(distribution: Any) -> bool:
    return isinstance(distribution, _NORMAL | _T)


def mahalanobis_design(distribution: Any, alpha: float, degree: int, call: str) -> MahalanobisDesign:
    if degree != 1:
        raise SsppyError(
            "A multivariate distribution has a design for degree=1 alone, so pass that. For squares or products of "
            "several covariates, use ssp_lm on the rows."
        )
    if isinstance(distribution, _NORMAL):
        mean, shape, df = distribution.mean, distribution.cov, np.inf
    else:
        mean, shape, df = distribution.loc, distribution.shape, float(distribution.df)
    if not df > 2:
        raise SsppyError(f"A linear model needs moments up to order 2, and a t distribution with df={df:g} has none.")
    try:
        root = linalg.cholesky(shape / (1 - 2 / df), lower=True)
    except (linalg.LinAlgError, ValueError):
        root = np.zeros_like(shape)
    if not (np.isfinite(mean).all() and np.all(np.diag(root) ** 2 > 1e-12 * np.diag(shape))):
        raise SsppyError("distribution needs a finite mean and a covariance of full rank. Drop collinear covariates.")
    d = len(mean)
    # The squared distance's distribution, and the same weighted by the squared distance.
    squared, weighted = stats.chi2(d), stats.chi2(d + 2)
    if np.isfinite(df):
        squared, weighted = stats.f(d, df, scale=d * (1 - 2 / df)), stats.f(d + 2, df - 2, scale=d + 2)
    radius = float(np.sqrt(squared.isf(alpha)))
    kept_variance = float(weighted.sf(radius**2) / alpha)
    information = alpha * np.outer(np.append(1, mean), np.append(1, mean))
    information[1:, 1:] += alpha * kept_variance * root @ root.T
    names = ["Intercept", *(f"x{j}" for j in range(1, d + 1))]
    distances = plot_grid(np.append(np.sqrt(squared.ppf([0.002, 0.998])), radius), (1e-9, np.inf))
    return MahalanobisDesign(
        model_call=call,
        alpha=alpha,
        degree=1,
        threshold=1 + radius**2 / kept_variance,
        information=pd.DataFrame(information, names, names),
        intervals=[(radius, np.inf)],
        masses=[alpha],
        density=np.array([distances, 2 * distances * squared.pdf(distances**2)]),
        mean=np.array(mean, float),
        root=root,
        kept_variance=kept_variance,
        df=df,
    )


def _iboss_log_determinant(root: np.ndarray, df: float, alpha: float) -> float:
    """log det of the covariance of IBOSS's rows, less that of all rows. It is simulated from a fixed seed.

    Each covariate in turn takes the share alpha / d that is most extreme in it, among rows not yet taken. Its values
    lie on a grid that is dense in the far tail, and the other covariates are drawn given it.
    """
    d, rng = len(root), np.random.default_rng(0)
    axes = root / np.linalg.norm(root, axis=1)[:, None]  # covariate j is axes[j] @ z, for z with the identity as shape
    n = int(np.clip(_SIMULATED_CELLS // d**2, 200, 20_000))
    steps, cuts, moments = (np.arange(n) + 0.5) / n, np.empty(d), np.zeros((d, d))
    tails, masses = alpha * steps**6, alpha * 6 * steps**5 / n
    values = stats.t.isf(tails / 2, df)
    for j, axis in enumerate(axes):
        z = rng.standard_normal((n, d))
        if np.isfinite(df):
            z *= np.sqrt((df + values**2) / rng.chisquare(df + 1, n))[:, None]
        z += np.outer(values - z @ axis, axis)
        free = masses * np.all(np.abs(z @ axes[:j].T) < cuts[:j], axis=1)
        taken = np.diff(np.minimum(np.cumsum(free), alpha / d), prepend=0)
        cuts[j] = values[taken > 0].min(initial=np.inf)
        weighted = z[taken > 0] * np.sqrt(taken[taken > 0, None])
        moments += weighted.T @ weighted
    return float(np.linalg.slogdet(moments * (1 - 2 / df) / alpha)[1])
