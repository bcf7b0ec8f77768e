"""The normal likelihood of the coefficients, from which every posterior starts."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from ssppy.bayes.priors import Prior, PriorGroup
from ssppy.errors import FitError
from ssppy.inference.estimate import NOT_ESTIMABLE, Estimate
from ssppy.matrix.design import Design
from ssppy.records import record

_LEAST_DF = 4  # with fewer, the coefficients have no posterior variance


@record("sampling error")
class SamplingError(NamedTuple):
    """How far the fit of all rows may lie from that of a sketch or coreset.

    Its u is s `root` z and its sigma is s times the estimate, for standard normal z and s² = df / chi²(df).
    """

    root: np.ndarray
    df: float

    def ratio_quantile(self, probability: Any) -> Any:
        """Quantiles of s."""
        return (
            np.ones_like(probability) if np.isinf(self.df) else np.sqrt(self.df) / stats.chi.isf(probability, self.df)
        )

    def ratio_mean(self) -> float:
        return 1.0 if np.isinf(self.df) else float(np.sqrt(self.df / 2) * special.poch(self.df / 2, -0.5))

    def cov(self) -> np.ndarray:
        return self.root @ self.root.T / (1 - 2 / self.df)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draws of u, `count` by p, and of s."""
        ratios = self.ratio_quantile(rng.random(count))
        return ratios[:, None] * rng.standard_normal((count, len(self.root))) @ self.root.T, ratios


@record("gaussian likelihood")
@dataclass(frozen=True, eq=False)
class GaussianLikelihood:
    """The normal likelihood whose maximum is `estimate`, with `df` degrees of freedom on `sigma`.

    Posteriors are worked out in u, where the coefficients are `coef + root @ u`, and in t, the true sigma over
    `sigma`. The likelihood is then t^-(df + p) exp(-(|u|² + df) / 2t²). A `sigma` of None fixes t at 1.
    """

    estimate: Estimate
    sigma: float | None
    df: float
    coef: np.ndarray  # of the columns that are not aliased
    root: np.ndarray  # root @ root.T is their covariance
    working_root: np.ndarray  # the same in the basis's working columns
    sampling_error: SamplingError | None = None

    @classmethod
    def of(cls, estimate: Estimate, sigma: float | None, df: float) -> "GaussianLikelihood":
        if (infinite := np.flatnonzero(estimate.status == NOT_ESTIMABLE)).size:
            name = estimate.basis.design.names[infinite[0]]
            raise FitError(f"{name} is not estimable, so this fit cannot stand for the likelihood.")
        if sigma is not None:
            _require_df(df)
        root, columns = _square_root(estimate.cov), estimate.basis.columns
        return cls(estimate, sigma, df, estimate.original_coef()[columns], (estimate.to_original @ root)[columns], root)

    def with_sampling_error(self, cov: np.ndarray, df: float = np.inf) -> "GaussianLikelihood":
        """For a sketch or coreset, whose `estimate.cov` and `df` must be those that all N rows would give.

        A prior then weighs what it would on all rows. `cov`, in working columns, is the covariance of the
        estimate about the fit of all rows, estimated with `df` degrees of freedom. The posterior's spread gains
        that error, shrunk as the estimate is.
        """
        _require_df(df)
        root = np.linalg.lstsq(self.working_root, _square_root(cov), rcond=None)[0]
        return replace(self, sampling_error=SamplingError(root, df))

    @property
    def design(self) -> Design:
        return self.estimate.basis.design

    @property
    def names(self) -> list[str]:
        """The names of the coefficients that are not aliased."""
        return [self.design.names[j] for j in self.estimate.basis.columns]

    def groups(self, prior: Prior) -> list[PriorGroup]:
        """The prior, on the coefficients that are not aliased."""
        columns, groups = self.estimate.basis.columns, []
        for group in prior.groups(self.design):
            estimated, aliased = group.contrasts[:, columns], np.delete(group.contrasts, columns, axis=1)
            kept = estimated.any(axis=1)
            if np.abs(aliased[kept]).max(initial=0) > 1e-9:
                raise FitError(f"{group.name} has aliased coefficients, so its effects cannot be pooled.")
            if kept.any():
                scale = None if group.scale is None else group.scale[kept]
                groups.append(PriorGroup(group.name, estimated[kept], group.centre[kept], scale, group.q))
        return groups

    def estimate_at(self, mean: np.ndarray, cov: np.ndarray) -> Estimate:
        """The estimate whose u has this mean and covariance."""
        root = self.working_root
        return Estimate(self.estimate.basis, self.estimate.coef + root @ mean, root @ cov @ root.T)

    def to_u(self, coef: np.ndarray) -> np.ndarray:
        """u for each row of `coef`."""
        lengths = np.linalg.norm(self.root, axis=1)  # so that the coefficients' units do not sway the pivoting
        return np.linalg.solve(self.root / lengths[:, None], ((coef - self.coef) / lengths).T).T

    def log_likelihood(self, pt: Any, u: Any, log_t: Any) -> Any:
        """As a graph of `pt`, which is ``pytensor.tensor``."""
        if self.sigma is None:  # df may then be infinite
            return -pt.dot(u, u) / 2
        return -(self.df + len(self.coef)) * log_t - (pt.dot(u, u) + self.df) * pt.exp(-2 * log_t) / 2


def _require_df(df: float) -> None:
    if df < _LEAST_DF:
        raise FitError(f"A posterior needs {_LEAST_DF} residual degrees of freedom, and has {df:.3g}.")


def _square_root(cov: np.ndarray) -> np.ndarray:
    variances, directions = np.linalg.eigh(cov)
    return directions * np.sqrt(np.maximum(variances, 0))
