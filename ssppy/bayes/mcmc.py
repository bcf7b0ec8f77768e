"""Posteriors by PyMC, which is imported only here, when one is asked for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ssppy.bayes.closed_form import GaussianLikelihood
from ssppy.bayes.priors import Q_RANGE, PriorGroup
from ssppy.errors import FitError


def require_pymc() -> Any:
    try:
        import pymc
    except ImportError:
        raise ImportError(
            'Sampling a posterior needs PyMC: install ssppy with its extra "bayes". '
            "Flat priors and ssppy.NormalPrior have a closed form, and need no extra."
        ) from None
    return pymc


@dataclass(frozen=True)
class QNormalRows:
    """Weighted rows whose errors have the density exp(-|error / sigma|^q / q) / sigma.

    It takes the place of an `GaussianLikelihood`'s likelihood. The evidence then only guides the sampler, so its
    estimate and sigma should be near this likelihood's, and its df near the sum of the weights.
    """

    x: np.ndarray  # the columns of X that are not aliased
    y: np.ndarray
    weights: np.ndarray  # how many times each row counts
    q: float

    def log_likelihood(self, pt: Any, likelihood: GaussianLikelihood, u: Any, log_t: Any) -> Any:
        residuals = (self.y - self.x @ likelihood.coef) - pt.dot(self.x @ likelihood.root, u)
        sizes = pt.abs(residuals * pt.exp(-log_t) / likelihood.sigma)
        return -self.weights.sum() * log_t - pt.dot(self.weights, sizes**self.q) / self.q


def sample_posterior(
    likelihood: GaussianLikelihood,
    groups: list[PriorGroup],
    rng: np.random.Generator,
    rows: QNormalRows | None = None,
    **options: Any,
) -> Any:
    """ArviZ's object, with "coef", "sigma" and what the prior learns. `options` go to `pymc.sample`."""
    pm = require_pymc()
    import pytensor.tensor as pt

    if not np.linalg.norm(likelihood.root, axis=1).all():
        raise FitError("The model fits the rows exactly, so there is no posterior to sample.")
    learned = [group.name for group in groups if group.scale is None]
    with pm.Model(coords={"term": likelihood.names, "group": learned}):
        log_t = pt.constant(0.0, dtype="float64")
        if likelihood.sigma is not None:
            log_t = pm.Flat("_sigma") / np.sqrt(2 * likelihood.df)
            pm.Deterministic("sigma", likelihood.sigma * pt.exp(log_t))
        scales = _scales(pm, likelihood, groups)
        u, log_jacobian = _whitened(pm, pt, likelihood, groups, scales)
        pm.Deterministic("coef", likelihood.coef + pt.dot(likelihood.root, u), dims="term")
        # log_t is the Jacobian of the flat prior on sigma.
        total = log_t + log_jacobian
        total += rows.log_likelihood(pt, likelihood, u, log_t) if rows else likelihood.log_likelihood(pt, u, log_t)
        for group, scale in zip(groups, scales):
            q = pm.Uniform("q", *Q_RANGE) if group.q is None else float(group.q)
            apart = (group.contrasts @ likelihood.coef - group.centre) + pt.dot(group.contrasts @ likelihood.root, u)
            constant = pt.log(scale) + pt.log(q) / q + pt.gammaln(1 + 1 / q)
            total -= pt.sum(pt.abs(apart / scale) ** q / q + constant)
        pm.Potential("_density", total)
        defaults = {"chains": 4, "cores": 1, "progressbar": False, "target_accept": 0.9}
        trace = pm.sample(**(defaults | {"random_seed": rng} | options))
    for name in [name for name in trace.posterior.data_vars if name.startswith("_")]:
        del trace.posterior[name]
    return trace


def _scales(pm: Any, likelihood: GaussianLikelihood, groups: list[PriorGroup]) -> list[Any]:
    """A scale that is not given has a half-Cauchy prior, as wide as the unshrunk estimates are."""
    widths = [
        np.hypot(
            np.linalg.norm(group.contrasts @ likelihood.coef - group.centre),
            np.linalg.norm(group.contrasts @ likelihood.root),
        )
        / np.sqrt(len(group.centre))
        for group in groups
        if group.scale is None
    ]
    learned = pm.HalfCauchy("scale", np.array(widths), dims="group") if widths else ()
    each = (learned[at] for at in range(len(widths)))
    return [next(each) if group.scale is None else group.scale for group in groups]


def _whitened(
    pm: Any, pt: Any, likelihood: GaussianLikelihood, groups: list[PriorGroup], scales: list[Any]
) -> tuple[Any, Any]:
    """u, from free variables that are standard normal if the priors are normal, so that no funnel is left."""
    p = len(likelihood.coef)
    free, precision, pull = pm.Flat("_coef", shape=p), np.eye(p), np.zeros(p)
    if not groups:
        return free, 0.0
    for group, scale in zip(groups, scales):
        known = np.ones(len(group.centre)) if group.scale is None else group.scale
        loadings = group.contrasts @ likelihood.root / known[:, None]
        strength = scale**-2 if group.scale is None else 1.0
        target = (group.centre - group.contrasts @ likelihood.coef) / known @ loadings
        if len(groups) == 1:
            # One rotation makes the precision diagonal at every scale, so no step needs a decomposition.
            _, sizes, axes = np.linalg.svd(loadings)
            along = 1 + strength * np.pad(sizes**2, (0, p - len(sizes)))
            u = pt.dot(strength * (axes @ target) / along + free / pt.sqrt(along), axes)
            return u, -pt.sum(pt.log(along)) / 2
        precision, pull = precision + strength * (loadings.T @ loadings), pull + strength * target
    factor = pt.linalg.cholesky(precision, on_error="nan")
    centre = pt.linalg.solve_triangular(factor, pull, lower=True, b_ndim=1)
    u = pt.linalg.solve_triangular(factor.T, centre + free, lower=False, b_ndim=1)
    return u, -pt.sum(pt.log(pt.diag(factor)))
