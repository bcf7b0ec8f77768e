"""Posteriors by PyMC, which is imported only here, when one is asked for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ssppy.errors import FitError
from ssppy.models.bayes import Evidence
from ssppy.models.priors import Q_RANGE, Group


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

    It takes the place of an `Evidence`'s likelihood. The evidence then only guides the sampler, so its
    estimate and sigma should be near this likelihood's, and its df near the sum of the weights.
    """

    x: np.ndarray  # the columns of X that are not aliased
    y: np.ndarray
    weights: np.ndarray  # how many times each row counts
    q: float

    def log_likelihood(self, pt: Any, evidence: Evidence, u: Any, log_t: Any) -> Any:
        residuals = (self.y - self.x @ evidence.coef) - pt.dot(self.x @ evidence.root, u)
        sizes = pt.abs(residuals * pt.exp(-log_t) / evidence.sigma)
        return -self.weights.sum() * log_t - pt.dot(self.weights, sizes**self.q) / self.q


def sample_posterior(
    evidence: Evidence,
    groups: list[Group],
    rng: np.random.Generator,
    rows: QNormalRows | None = None,
    **options: Any,
) -> Any:
    """ArviZ's object, with "coef", "sigma" and what the prior learns. `options` go to `pymc.sample`."""
    pm = require_pymc()
    import pytensor.tensor as pt

    if not np.linalg.norm(evidence.root, axis=1).all():
        raise FitError("The model fits the rows exactly, so there is no posterior to sample.")
    learned = [group.name for group in groups if group.scale is None]
    with pm.Model(coords={"term": evidence.names, "group": learned}):
        log_t = pt.constant(0.0, dtype="float64")
        if evidence.sigma is not None:
            log_t = pm.Flat("_sigma") / np.sqrt(2 * evidence.df)
            pm.Deterministic("sigma", evidence.sigma * pt.exp(log_t))
        scales = _scales(pm, evidence, groups)
        u, log_jacobian = _whitened(pm, pt, evidence, groups, scales)
        pm.Deterministic("coef", evidence.coef + pt.dot(evidence.root, u), dims="term")
        # log_t is the Jacobian of the flat prior on sigma.
        total = log_t + log_jacobian
        total += rows.log_likelihood(pt, evidence, u, log_t) if rows else evidence.log_likelihood(pt, u, log_t)
        for group, scale in zip(groups, scales):
            q = pm.Uniform("q", *Q_RANGE) if group.q is None else float(group.q)
            apart = (group.contrasts @ evidence.coef - group.centre) + pt.dot(group.contrasts @ evidence.root, u)
            constant = pt.log(scale) + pt.log(q) / q + pt.gammaln(1 + 1 / q)
            total -= pt.sum(pt.abs(apart / scale) ** q / q + constant)
        pm.Potential("_density", total)
        defaults = {"chains": 4, "cores": 1, "progressbar": False, "target_accept": 0.9}
        trace = pm.sample(**(defaults | {"random_seed": rng} | options))
    for name in [name for name in trace.posterior.data_vars if name.startswith("_")]:
        del trace.posterior[name]
    return trace


def _scales(pm: Any, evidence: Evidence, groups: list[Group]) -> list[Any]:
    """A scale that is not given has a half-Cauchy prior, as wide as the unshrunk estimates are."""
    widths = [
        np.hypot(
            np.linalg.norm(group.contrasts @ evidence.coef - group.centre),
            np.linalg.norm(group.contrasts @ evidence.root),
        )
        / np.sqrt(len(group.centre))
        for group in groups
        if group.scale is None
    ]
    learned = pm.HalfCauchy("scale", np.array(widths), dims="group") if widths else ()
    each = (learned[at] for at in range(len(widths)))
    return [next(each) if group.scale is None else group.scale for group in groups]


def _whitened(pm: Any, pt: Any, evidence: Evidence, groups: list[Group], scales: list[Any]) -> tuple[Any, Any]:
    """u, from free variables that are standard normal if the priors are normal, so that no funnel is left."""
    p = len(evidence.coef)
    free, precision, pull = pm.Flat("_coef", shape=p), np.eye(p), np.zeros(p)
    if not groups:
        return free, 0.0
    for group, scale in zip(groups, scales):
        known = np.ones(len(group.centre)) if group.scale is None else group.scale
        loadings = group.contrasts @ evidence.root / known[:, None]
        strength = scale**-2 if group.scale is None else 1.0
        target = (group.centre - group.contrasts @ evidence.coef) / known @ loadings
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
