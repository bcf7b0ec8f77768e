"""Covariances from each sampled row's influence on the fit."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, stats

from ssppy.errors import FitError
from ssppy.inference.estimate import invert
from ssppy.likelihoods.model import Model
from ssppy.solvers.rows import PairForms, Sample, outer, stacked_gram

_MOST_LEVERAGE = 0.95


@dataclass(frozen=True)
class Influence:
    """A row moves the fit by `bread` @ kron(`scores`, x), times its sampling weight."""

    sample: Sample
    bread: np.ndarray
    flat: np.ndarray
    scores: np.ndarray  # with prior weights and the correction for leverage

    @classmethod
    def at(
        cls, model: Model, sample: Sample, coef: np.ndarray, sampling_weights: np.ndarray, leverage_power: int = 1
    ) -> "Influence":
        eta, observed = sample.eta(coef), sample.observed
        with np.errstate(all="ignore"):
            scores = model.score(eta, observed.y)
            curvature = observed.weighted(model.observed_curvature(eta, observed))
            hessian = stacked_gram(sample.block, curvature)
            if curvature[0, 0].min() < 0:
                curvature = observed.weighted(model.curvature(eta))
                if np.linalg.eigvalsh(hessian)[0] <= 0:
                    hessian = stacked_gram(sample.block, curvature)
        if not np.isfinite(hessian).all():
            raise FitError("The fit gives some rows a mean that is not valid. Try a log or logit link.")
        bread, flat = invert(model, hessian, sample)
        shrunk = (1 - _leverage(sample, bread, scores, curvature)) ** leverage_power
        return cls(sample, bread, flat, observed.weighted(scores) / sampling_weights / np.sqrt(shrunk))

    def cov(self, factor: np.ndarray | float = 1.0, other: "Influence | None" = None) -> np.ndarray:
        """The sum over rows of `factor` times this influence times the other's, transposed."""
        right = other or self
        meat = stacked_gram(self.sample.block, outer(self.scores * factor, right.scores), other is None)
        return self.bread @ meat @ right.bread

    def cov_of_difference(self, other: "Influence", factor: np.ndarray | float) -> np.ndarray:
        """The sum over rows of the square of this influence less `factor` times the other's."""
        cross = self.cov(factor, other)
        return self.cov() - cross - cross.T + other.cov(factor**2)


def _leverage(sample: Sample, bread: np.ndarray, scores: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """The share of a row's residual that its own pull on the fit hides."""
    bent = np.einsum("abn,bn->an", curvature, scores)
    leverage = PairForms(sample.basis, bread).between(sample.block, bent, scores)
    return np.clip(leverage / (np.sum(scores**2, axis=0) + 1e-300), 0, _MOST_LEVERAGE)


def hausman_p_value(difference: np.ndarray, cov: np.ndarray, yardstick: np.ndarray) -> float:
    """Test that two fits agree, in the directions where they can differ by a fair share of `yardstick`."""
    sizes, directions = np.linalg.eigh(yardstick)
    whiten = (directions / np.sqrt(np.abs(sizes) + 1e-300))[:, sizes > 1e-12 * sizes[-1]]
    shares, directions = linalg.eigh(whiten.T @ cov @ whiten)
    tested = shares > 1e-4
    statistic = np.sum((difference @ whiten @ directions[:, tested]) ** 2 / shares[tested])
    return float(stats.chi2.sf(statistic, tested.sum())) if tested.any() else 1.0
