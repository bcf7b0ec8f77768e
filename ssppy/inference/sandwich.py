"""The sandwich: bread @ meat @ bread, where the meat sums the outer products of the rows' scores."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, stats

from ssppy.errors import FitError, SsppyError
from ssppy.inference.clusters import ClusterMeat, cluster_meat, semidefinite
from ssppy.inference.estimate import Estimate, covariance
from ssppy.inference.leverage import HIGH_LEVERAGE, MOST_LEVERAGE, leverage_of, pooling_factors
from ssppy.likelihoods.binomial import Binomial
from ssppy.likelihoods.glm import Glm
from ssppy.likelihoods.model import Model, Response
from ssppy.likelihoods.pairwise import outer
from ssppy.likelihoods.softmax import Softmax
from ssppy.matrix.block import Block
from ssppy.matrix.rank import is_well_conditioned
from ssppy.options import check_choice
from ssppy.solvers import damped
from ssppy.solvers.rows import PairForms, Rows, Sample, predictors, stacked_gram
from ssppy.solvers.separation import find_separation

COV_TYPES = ["nonrobust", "HC0", "HC1", "HC2", "HC3"]
LEVERAGE_POWERS = {"HC2": 1, "HC3": 2}  # a squared score is divided by (1 - leverage) to this power
Meat = np.ndarray | ClusterMeat


def checked_cov_type(cov_type: str | None, cluster: Any) -> str:
    """The covariance that a user's two arguments ask for."""
    default = "nonrobust" if cluster is None else "cluster"
    cov_type = check_choice("cov_type", default if cov_type is None else cov_type, [*COV_TYPES, "cluster"])
    if cluster is None and cov_type == "cluster":
        raise SsppyError('cov_type="cluster" needs the clusters, as in cluster="firm".')
    if cluster is not None and cov_type != "cluster":
        raise SsppyError(f"cluster gives clustered errors, so it cannot go with cov_type={cov_type!r}.")
    return cov_type


def meat(
    block: Block, scores: np.ndarray, others: np.ndarray | None = None, factor: np.ndarray | float = 1.0
) -> np.ndarray:
    """The sum over rows of `factor` times kron(scores, x) kron(others, x)'. Both are K by rows; by default the same."""
    return stacked_gram(block, outer(scores * factor, scores if others is None else others), others is None)


def meat_of_rows(model: Model, rows: Rows, coef: np.ndarray, inverse: np.ndarray, cov_type: str) -> Meat:
    """One pass. `inverse`, that of the expected information without the dispersion, gives the leverages."""
    if cov_type == "cluster":
        return cluster_meat(model, rows, coef)
    power = LEVERAGE_POWERS.get(cov_type, 0)
    return rows.fold(partial(_corrected_meat, model, coef, PairForms(rows.basis, inverse) if power else None, power))


def _corrected_meat(
    model: Model, coef: np.ndarray, forms: PairForms | None, power: int, block: Block, response: Response
) -> np.ndarray:
    eta = predictors(block, coef, response.offset)
    scores = response.weighted(model.score(eta, response.y))
    if forms is None:
        return meat(block, scores)
    leverage = leverage_of(forms, block, scores, response.weighted(model.curvature(eta)))
    return meat(block, scores, factor=np.maximum(1 - leverage, 1e-8) ** -power)


def sandwich(bread: np.ndarray, meat: Meat, cov_type: str, n: int, n_parameters: int | None = None) -> np.ndarray:
    """The covariance of a fit of all `n` rows. `n_parameters` is by default the number of coefficients."""
    meat = meat.corrected(n, n_parameters) if isinstance(meat, ClusterMeat) else meat
    return bread @ meat @ bread * (n / max(n - (n_parameters or len(bread)), 1) if cov_type == "HC1" else 1)


def with_sandwich(
    estimate: Estimate, bread: np.ndarray, meat: Meat, cov_type: str, n: int, n_parameters: int | None = None
) -> Estimate:
    """The model-based `estimate` with the sandwich as its covariance, and with the number of any clusters."""
    estimate = replace(estimate, cov=sandwich(bread, meat, cov_type, n, n_parameters), working_cov=estimate.cov)
    if not isinstance(meat, ClusterMeat):
        return estimate
    return replace(semidefinite(estimate) if len(meat.n_clusters) > 1 else estimate, n_clusters=meat.n_clusters)


def with_working_cov(estimate: Estimate, sample: Sample, weighted: bool = False) -> Estimate:
    """Add the covariance under equal variances: of the sampled rows, or if `weighted` of the rows they stand for."""
    shape = damped.inverse(sample.gram if weighted else sample.block.gram())
    size = np.mean(np.diag(estimate.cov)) / np.mean(np.diag(shape))
    return replace(estimate, working_cov=shape * size)


@dataclass(frozen=True)
class Influence:
    """A sampled row moves the fit by `bread` @ kron(`scores`, x), times its sampling weight."""

    sample: Sample
    bread: np.ndarray
    flat: np.ndarray
    scores: np.ndarray  # K by rows, with prior weights and the correction for leverage
    on_edge: bool = False
    ties: np.ndarray | float = 0.0  # what a tied response adds to the covariance of a quantile regression

    @classmethod
    def at(
        cls, model: Model, sample: Sample, coef: np.ndarray, sampling_weights: np.ndarray, leverage_power: int = 1
    ) -> "Influence":
        eta, response = sample.eta(coef), sample.observed
        with np.errstate(all="ignore"):
            scores = model.score(eta, response.y)
            curvature = response.weighted(model.observed_curvature(eta, response))
            hessian = stacked_gram(sample.block, curvature)
            room = np.minimum(eta - model.bounds[0], model.bounds[1] - eta).min() / (np.abs(eta).mean() + 1e-300)
            if not model.canonical and curvature[0, 0].min() <= 0 and np.isfinite(hessian).all():
                curvature = response.weighted(model.curvature(eta))
                if not is_well_conditioned(hessian):
                    hessian = stacked_gram(sample.block, curvature)
        if not np.isfinite(hessian).all():
            raise FitError(f"The fit gives some rows a mean that is not valid ({model.describe()}).")
        separation = find_separation(model, sample, sample, coef)
        flat = separation.flat if separation else np.empty((0, 0))
        bread = covariance(hessian, flat)
        leverage = leverage_of(PairForms(sample.basis, bread), sample.block, scores, curvature)
        shrunk = (1 - np.clip(leverage, 0, MOST_LEVERAGE)) ** leverage_power
        scores = response.weighted(scores) / sampling_weights / np.sqrt(shrunk)
        if model.k == 1 and not isinstance(model, Binomial | Softmax) and leverage.max() > HIGH_LEVERAGE:
            variances = model.curvature(eta)[0, 0] if isinstance(model, Glm) else 1.0
            shape = variances * (response.weighted(np.ones(len(sample))) / sampling_weights) ** 2
            dispersion = sampling_weights @ scores[0] ** 2 / (sampling_weights @ shape + 1e-300)
            own, share = pooling_factors(scores**2, dispersion * shape, leverage)
            scores = np.copysign(np.sqrt(own * scores**2 + share * dispersion * shape), scores)
        return cls(sample, bread, flat, scores, room < 1e-5)

    def cov(self, factor: np.ndarray | float = 1.0, other: "Influence | None" = None) -> np.ndarray:
        """The sum over rows of `factor` times this influence times the other's, transposed."""
        inner = meat(self.sample.block, self.scores, other.scores if other else None, factor)
        return self.bread @ inner @ (other or self).bread

    def cov_of_difference(self, other: "Influence", factor: np.ndarray | float) -> np.ndarray:
        """The sum over rows of the square of this influence less `factor` times the other's."""
        cross = self.cov(factor, other)
        return self.cov() - cross - cross.T + other.cov(factor**2)


def hausman_p_value(difference: np.ndarray, cov: np.ndarray, yardstick: np.ndarray) -> float:
    """Test that two fits agree, in the directions where they can differ by a fair share of `yardstick`."""
    sizes, directions = np.linalg.eigh(yardstick)
    whiten = (directions / np.sqrt(np.abs(sizes) + 1e-300))[:, sizes > 1e-12 * sizes[-1]]
    shares, directions = linalg.eigh(whiten.T @ cov @ whiten)
    tested = shares > 1e-4
    statistic = np.sum((difference @ whiten @ directions[:, tested]) ** 2 / shares[tested])
    return float(stats.chi2.sf(statistic, tested.sum())) if tested.any() else 1.0
