"""The negative binomial's theta beside absorbed effects. As in MASS::glm.nb, it and the means are fitted in turn."""

from dataclasses import replace
from functools import partial

import numpy as np

from ssppy.absorbed.maximum import Maximum, Search, Separation
from ssppy.absorbed.pruning import Pruned
from ssppy.absorbed.rows import Piece
from ssppy.errors import FitError
from ssppy.inference.theta import log_rising_factorial, mean_terms
from ssppy.likelihoods.glm import NegativeBinomial
from ssppy.solvers.newton import Derivatives, minimise

# Theta over the mean count. A maximum beyond the first is taken to be the Poisson model, which is given the second.
_MOST_THETA, _POISSON_THETA = 1e5, 1e8


def maximum_with_theta(search: Search, pruned: Pruned, model: NegativeBinomial) -> Maximum | Separation:
    assert pruned.totals.histogram
    counts, weights = pruned.totals.histogram.points()
    coef, highest = search.start, np.log(_MOST_THETA * pruned.mean)

    def objective(log_theta: np.ndarray) -> Derivatives:
        trial = replace(model, theta=float(np.exp(log_theta[0])))
        sums = search.rows.fold(partial(_sums, trial, coef)) - log_rising_factorial(trial.theta, counts) @ weights
        return Derivatives(sums[0], -sums[1:2], sums[2:, None], weights.sum() / pruned.n)

    def shortened(log_theta: np.ndarray, step: np.ndarray) -> np.ndarray:
        return np.clip(step, -2, np.minimum(2, highest + 1 - log_theta))

    for _ in range(100):
        found = search.maximum(coef, model)
        if isinstance(found, Separation) or model.theta_se is not None:
            return found
        coef, start = found.coef, np.log([model.theta])
        best = minimise(objective, start, objective(start), shorten=shortened, lengthen=False)
        model = replace(model, theta=float(np.exp(best.coef[0])))
        if best.coef[0] > highest and start[0] > highest:
            model = replace(model, theta=_POISSON_THETA * pruned.mean, theta_se=np.inf)
        elif best.converged and abs(best.coef[0] - start[0]) < 1e-7:
            curvature = best.at.hessian[0, 0] + best.at.gradient[0]
            model = replace(model, theta_se=float(model.theta / np.sqrt(abs(curvature))))
    raise FitError("The estimate of theta did not converge. Give it a value, as in negative.binomial(2).")


def _sums(model: NegativeBinomial, coef: np.ndarray, piece: Piece) -> np.ndarray:
    """The loss, and its two derivatives by log(theta)."""
    eta, response = piece.eta(coef), piece.response
    _, first, second = mean_terms(model, eta, response.y)
    return np.array([model.loss(eta, response), response.weighted(first).sum(), response.weighted(second).sum()])
