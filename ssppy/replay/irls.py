"""R's glm.fit: the same start and the same stopping rule, since its last digits decide which rows are drawn."""

from typing import NamedTuple

import numpy as np

from ssppy.errors import FitError
from ssppy.likelihoods.binomial import Binomial
from ssppy.likelihoods.glm import Glm
from ssppy.replay.table import ReplayTable
from ssppy.solvers.rows import Sample


class Irls(NamedTuple):
    coef: np.ndarray
    survey_cov: np.ndarray  # svyglm's, which uses the working weights of the step before the last


def glm_fit(
    table: ReplayTable, rows: np.ndarray, sample: Sample, start: np.ndarray | None = None, rescale: bool = True
) -> Irls:
    """With `rescale` the weights average 1, as svyglm makes them."""
    model: Glm = table.model
    family = model.family
    table.standardised(rows, sample)
    x, (y, _, given) = sample.block.matrix(), sample.observed[:3]
    weights = sample.weights / (sample.weights.mean() if rescale else 1)
    offset, observed = 0.0 if given is None else given, sample.observed._replace(weights=weights)
    if isinstance(model, Binomial):
        first_mean = (weights * y + 0.5) / (weights + 1)
    else:
        first_mean = y + 0.1 * model.name.endswith("poisson")

    def bounded(eta: np.ndarray) -> np.ndarray:
        """R's logit keeps a mean one rounding error away from 0 and 1."""
        is_logit = isinstance(model, Binomial) and model.canonical
        return np.where(np.abs(eta) > 30, np.sign(eta) * -np.log(np.finfo(float).eps), eta) if is_logit else eta

    def working_residuals(eta: np.ndarray) -> np.ndarray:
        return (y - model.mean(bounded(eta))) / family.link.inverse_deriv(bounded(eta))

    def deviance(eta: np.ndarray) -> float:
        valid = np.isfinite(model.loss(eta[None], observed))
        return family.deviance(y, model.mean(bounded(eta)), weights) if valid else np.inf

    with np.errstate(all="ignore"):
        coef, eta = start, family.link(first_mean) if start is None else x @ start + offset
        before = deviance(eta)
        for _ in range(25):
            root = np.sqrt(weights * model.curvature(bounded(eta)[None])[0, 0])
            working = eta - offset + working_residuals(eta)
            if not np.isfinite(root * working).all():
                raise _no_valid_fit()
            q, triangle = np.linalg.qr(x * root[:, None])
            proposed = np.linalg.solve(triangle, q.T @ (working * root))
            for _ in range(26):
                if np.isfinite(after := deviance(x @ proposed + offset)) or coef is None:
                    break
                proposed = (proposed + coef) / 2
            if not np.isfinite(after):
                raise _no_valid_fit()
            coef, eta = proposed, x @ proposed + offset
            if abs(after - before) < 1e-8 * (abs(after) + 0.1):
                break
            before = after
        scores = root**2 * working_residuals(eta)
    half = np.linalg.inv(triangle)
    influence = (x * scores[:, None]) @ half @ half.T
    return Irls(proposed, len(y) * np.atleast_2d(np.cov(influence, rowvar=False)))


def _no_valid_fit() -> FitError:
    return FitError("R's recipe finds no valid coefficients here, as in R. Leave out replay= to fit this model.")
