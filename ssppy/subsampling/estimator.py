"""One fit on the pooled rows: weighted, or conditional on having been drawn."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import optimize, special

from ssppy.errors import FitError
from ssppy.inference.bias import squared_bias
from ssppy.inference.estimate import Estimate
from ssppy.inference.sandwich import Influence, hausman_p_value
from ssppy.inference.solver import Solver
from ssppy.inference.theta import fit_theta_on, theta_scores
from ssppy.likelihoods.glm import NegativeBinomial
from ssppy.matrix.basis import Basis
from ssppy.matrix.design import Design
from ssppy.records import record
from ssppy.sampling.pool import Pool
from ssppy.solvers.least_squares import without_aliased
from ssppy.solvers.rows import Sample
from ssppy.subsampling.clustered import clustered

HAUSMAN_LEVEL = 0.05


@dataclass(frozen=True)
class PooledFit:
    estimate: Estimate  # its covariance covers the true coefficients
    cov_sampling: np.ndarray  # and this one the fit of all rows
    conditional: bool
    hausman_p: float | None = None


@record("estimator")
@dataclass(frozen=True)
class Estimator:
    """The pooled rows, with the solver that fits them."""

    solver: Solver
    design: Design
    pool: Pool
    use_hc3: bool = False  # in place of HC2, as release 0.1.0 had for a uniform draw of non-events
    uniform_non_events: bool = False  # whether every event was kept, and the other rows drawn uniformly
    weighted_events: bool = False  # whether every event was kept, and has a prior weight

    @cached_property
    def sample(self) -> Sample:
        """The pooled rows with their weights, in standardised columns of which none is aliased."""
        frame, model = self.pool.frame(), self.solver.model
        if not len(frame):
            raise FitError("The draw came out empty. Ask for more rows.")
        basis = Basis.standardised(self.design, frame, self.pool.weights)
        return without_aliased(Sample.of(model, basis, frame, self.pool.weights))

    def only(self, stages: slice) -> "Estimator":
        return replace(self, pool=self.pool.only(stages))

    def fit(self, likelihood: str, near: Estimate | None = None) -> PooledFit:
        """`likelihood` is "weighted", "conditional", or "auto": conditional unless the two fits disagree.

        "unweighted" is the conditional fit of a draw that did not depend on the response.
        """
        sample, weights, variances = self.sample, self.pool.weights, self.pool.variances()
        if len(sample) <= len(sample.basis) and variances.any():
            raise FitError(f"Only {len(sample)} rows were drawn for {len(self.design.names)} columns. Ask for more.")
        start = None if near is None else self.coef_near(near)
        if likelihood != "weighted" and variances.any():
            given_drawn = self._given_drawn()
            coef = self.solver.fit(given_drawn, start)
            own = self.solver.influence(given_drawn, coef, np.ones(len(sample)), 1 + self.use_hc3)
            weighted_coef = self.solver.fit(sample, coef) if likelihood == "auto" else coef
        else:
            own, weighted_coef = None, self.solver.fit(sample, start)
        influence = self.solver.influence(sample, weighted_coef, weights, 1 + self.use_hc3)
        cov_sampling = self._cov_sampling(influence, weighted_coef)
        cov, p_value = influence.cov(weights) + cov_sampling, None
        if own is not None:
            if likelihood == "auto":
                p_value = hausman_p_value(coef - weighted_coef, self._cov_between(own, influence, coef), cov)
            if p_value is None or p_value >= HAUSMAN_LEVEL:
                # About the fit of all rows, a drawn row adds the square of the difference between its influences on
                # the two fits. Any other row adds the square of its influence on that of all rows.
                cov_sampling = own.cov_of_difference(influence, 1.0) + influence.cov(weights - 1)
                cov = own.cov() + self.events_correction(own, coef)
                estimate = Estimate(sample.basis, coef, cov, own.flat, own.on_edge)
                estimate = self._clustered(estimate, own, np.ones(len(sample)))
                return PooledFit(*self._with_bias(estimate, cov_sampling, own), True, p_value)
        cov = cov + self.events_correction(influence, weighted_coef)
        estimate = Estimate(sample.basis, weighted_coef, cov, influence.flat, influence.on_edge)
        cov_sampling = cov_sampling + influence.ties * variances.any()
        estimate = self._clustered(estimate, influence, weights)
        return PooledFit(*self._with_bias(estimate, cov_sampling, influence), False, p_value)

    def _with_bias(
        self, estimate: Estimate, cov_sampling: np.ndarray, influence: Influence
    ) -> tuple[Estimate, np.ndarray]:
        """With the square of the bias that the fit has beyond that of all rows."""
        unsampled = max(1 - len(self.sample) / self.pool.weights.sum(), 0)
        squared = unsampled**2 * squared_bias(self.solver.model, influence, estimate.coef)
        return replace(estimate, cov=estimate.cov + squared), cov_sampling + squared

    def events_correction(self, influence: Influence, coef: np.ndarray) -> np.ndarray | float:
        """What moves the weighted events' part of the sandwich halfway to its expectation under the model.

        A few heavy events make up that part, and data that happens to lack them has both a large error and a small
        sandwich. The expectation draws on the weights of all pooled rows. An event's weight is taken to be a fixed
        multiple of what it would be as a non-event: the multiple at which the model expects the events seen.
        """
        if not self.weighted_events:
            return 0.0
        model, sample, weights = self.solver.model, self.sample, self.pool.weights
        is_event = sample.observed.y == 1
        log_odds = special.logit(np.clip(model.mean(sample.eta(coef)[0]), 1e-12, 1 - 1e-12))
        log_multiple = optimize.brentq(lambda at: weights @ special.expit(log_odds - at) - is_event.sum(), -99, 99)
        prior_as_event = sample.weights / weights * np.where(is_event, 1, np.exp(log_multiple))
        scores = prior_as_event * model.score(influence.sample.eta(coef), np.ones(1))
        expected = replace(influence, scores=scores).cov(weights * special.expit(log_odds - log_multiple))
        return (expected - influence.cov(1.0 * is_event)) / 2

    def _clustered(self, estimate: Estimate, influence: Influence, weights: np.ndarray) -> Estimate:
        """With its covariance summed by any clusters, and with what ties add."""
        if self.design.variables.clusters:
            estimate = clustered(estimate, influence, weights, self.pool.weights.sum())
        return replace(estimate, cov=estimate.cov + influence.ties)

    def with_theta(self) -> "Estimator":
        """The same rows under the weighted estimate of theta, if the model asks for one. Its error is a sandwich."""
        model, sample = self.solver.model, self.sample
        if not (isinstance(model, NegativeBinomial) and model.estimates_theta):
            return self
        found = fit_theta_on(model, sample)
        model = found.model
        if model.theta_se is not None and np.isfinite(model.theta_se):
            scores, clusters = theta_scores(found, sample), sample.observed.clusters
            sums = [scores] if clusters is None else [np.bincount(pd.factorize(keys)[0], scores) for keys in clusters]
            model = replace(model, theta_se=model.theta_se**2 * float(max(map(np.linalg.norm, sums))))
        return replace(self, solver=replace(self.solver, model=model))

    def _cov_sampling(self, influence: Influence, coef: np.ndarray) -> np.ndarray:
        """The covariance of the weighted fit about the fit of all rows."""
        if not self.uniform_non_events:
            return influence.cov(self.pool.variances())
        # A few high-risk non-events make up most of this variance, and a uniform draw that misses them has both a
        # large error and a small sandwich. So the sandwich is averaged with its expectation under the model.
        response, chance = self.sample.observed, self.pool.chance(0)
        scores = response.weighted(self.solver.model.score(self.sample.eta(coef), response.y)) / self.pool.weights
        observed = replace(influence, scores=scores).cov(self.pool.variances())
        return (observed + self._as_class(influence, coef, 0).cov((1 - chance) / chance**2)) / 2

    def _cov_between(self, conditional: Influence, weighted: Influence, coef: np.ndarray) -> np.ndarray:
        """The covariance of the two fits' difference, if the model is true."""
        if not self.uniform_non_events:
            return conditional.cov_of_difference(weighted, self.pool.weights)
        parts = [
            self._as_class(conditional, coef, y).cov_of_difference(
                self._as_class(weighted, coef, y), 1 / self.pool.chance(y)
            )
            for y in (0, 1)
        ]
        return parts[0] + parts[1]

    def _as_class(self, influence: Influence, coef: np.ndarray, y: int) -> Influence:
        """Each row's influence had its response been `y`, times the root of that probability given that it was drawn.

        Sums of their squares are expectations under the model, in which events also tell where non-events lie.
        """
        model, weights = self.solver.model, self.sample.weights
        event, prior = model.mean(self._given_drawn().eta(coef)), weights / self.pool.weights
        prior_of_class = np.average(prior, weights=weights * (self.sample.observed.y == y) + 1e-300)
        factor = np.sqrt((event if y else 1 - event) * prior * prior_of_class)
        return replace(influence, scores=factor * model.score(influence.sample.eta(coef), np.full(1, y)))

    def with_covariance(self, pilot: Estimate) -> Estimate:
        """A pilot's coefficients with their sandwich covariance."""
        coef, weights = self.coef_near(pilot), self.pool.weights
        influence = self.solver.influence(self.sample, coef, weights)
        cov = influence.cov(self.pool.variances() + weights)
        return self._clustered(Estimate(self.sample.basis, coef, cov, influence.flat), influence, weights)

    def coef_near(self, other: Estimate) -> np.ndarray:
        """Another fit's coefficients, in the columns of `sample`."""
        return self.sample.coef_near(Sample.of(self.solver.model, other.basis, self.pool.frame()).eta(other.coef))

    def _given_drawn(self, growth: float = 1.0) -> Sample:
        return self.pool.given_drawn(self.sample, growth)

    def cov_if_grown(self, coef: np.ndarray, conditional: bool, growth: float) -> np.ndarray:
        """The covariance had the last draw been `growth` times as large, to be compared with that at a growth of 1."""
        weights = self.pool.weights
        if conditional:
            return self.solver.influence(self._given_drawn(growth), coef, weights).bread
        return self.solver.influence(self.sample, coef, weights).cov(self.pool.variances(growth) + weights)
