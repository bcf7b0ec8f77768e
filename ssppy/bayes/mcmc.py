"""Posteriors by PyMC, which is imported only here, when one is asked for."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from ssppy.bayes.likelihood import GaussianLikelihood
from ssppy.bayes.modes import Penalty, posterior_modes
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

    The sampler takes this likelihood in place of the `GaussianLikelihood`, which then only scales its steps. So
    that one's estimate and sigma should be near this one's maximum, and its df near the sum of the weights.
    """

    x: np.ndarray  # the columns of X that are not aliased
    y: np.ndarray
    weights: np.ndarray  # how many times each row counts
    q: float

    def log_likelihood(self, pt: Any, likelihood: GaussianLikelihood, u: Any, log_t: Any) -> Any:
        residuals = (self.y - self.x @ likelihood.coef) - pt.dot(self.x @ likelihood.root, u)
        standardised = pt.abs(residuals * pt.exp(-log_t) / likelihood.sigma)
        return -self.weights.sum() * log_t - pt.dot(self.weights, standardised**self.q) / self.q


def sample_posterior(
    likelihood: GaussianLikelihood,
    groups: list[PriorGroup],
    rng: np.random.Generator,
    rows: QNormalRows | None = None,
    **options: Any,
) -> Any:
    """ArviZ's object, with "coef", "sigma" and what the prior learns. `options` go to `pymc.sample`."""
    if not np.linalg.norm(likelihood.root, axis=1).all():
        raise FitError("The model fits the rows exactly, so there is no posterior to sample.")
    if (error := likelihood.sampling_error) is None:
        return _sample(likelihood, groups, rng, rows, options)
    learns = any(group.scale is None or group.q is None for group in groups)
    if learns:
        # A scale learned from the likelihood of all rows would mistake the sampling error for real effects.
        total = likelihood.estimate_at(np.zeros(len(error.root)), np.eye(len(error.root)) + error.cov())
        trace = _sample(GaussianLikelihood.of(total, likelihood.sigma, likelihood.df), groups, rng, None, options)
    else:
        trace = _sample(likelihood, groups, rng, rows, options)
    _add_sampling_error(trace.posterior, likelihood, groups, rng, redraw=learns)
    return trace


def _add_sampling_error(
    posterior: Any, likelihood: GaussianLikelihood, groups: list[PriorGroup], rng: np.random.Generator, redraw: bool
) -> None:
    """Give each draw its own fit of all rows, drawn about the estimate, and move it as the posterior's mode moves.

    With `redraw`, only the draw's scale and q are kept. Its coefficients are the mode once the fit and the prior's
    centre are each moved by a draw of their own noise. Both ways are exact for normal priors.
    """
    assert likelihood.sampling_error is not None
    u = likelihood.to_u(posterior["coef"].to_numpy().reshape(-1, len(likelihood.coef)))
    errors, ratios = likelihood.sampling_error.draw(len(u), rng)
    t = np.ones(len(u))
    if likelihood.sigma is not None:
        t = posterior["sigma"].to_numpy().ravel() / likelihood.sigma
        posterior["sigma"] *= ratios.reshape(posterior["sigma"].shape)
    fits = t[:, None] * (errors + redraw * rng.standard_normal(u.shape))
    if not groups:
        u = u + fits
    elif redraw:
        penalty = _penalty(posterior, likelihood, groups, len(u))
        noise = stats.gennorm.rvs(penalty.q, random_state=rng) * penalty.q ** (1 / penalty.q) * penalty.scales
        u = posterior_modes(fits, t, penalty._replace(centres=penalty.centres + noise), u)
    else:
        penalty = _penalty(posterior, likelihood, groups, len(u))
        u = u + posterior_modes(fits, t, penalty, u) - posterior_modes(np.zeros_like(u), t, penalty, u)
    posterior["coef"][...] = (likelihood.coef + u @ likelihood.root.T).reshape(posterior["coef"].shape)


def _penalty(posterior: Any, likelihood: GaussianLikelihood, groups: list[PriorGroup], draws: int) -> Penalty:
    """The prior at each draw's scale and q."""
    parts = []
    for group in groups:
        scale = group.scale
        if scale is None:
            scale = posterior["scale"].sel(group=group.name).to_numpy().reshape(-1, 1)
        q = posterior["q"].to_numpy().reshape(-1, 1) if group.q is None else float(group.q)
        centre = group.centre - group.contrasts @ likelihood.coef
        parts.append([np.broadcast_to(each, (draws, len(centre))) for each in (centre, scale, q)])
    contrasts = np.vstack([group.contrasts for group in groups])
    return Penalty(contrasts @ likelihood.root, *map(np.hstack, zip(*parts)))


def _sample(
    likelihood: GaussianLikelihood,
    groups: list[PriorGroup],
    rng: np.random.Generator,
    rows: QNormalRows | None,
    options: dict[str, Any],
) -> Any:
    pm = require_pymc()
    import pytensor.tensor as pt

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
            deviation = (group.contrasts @ likelihood.coef - group.centre) + pt.dot(
                group.contrasts @ likelihood.root, u
            )
            constant = pt.log(scale) + pt.log(q) / q + pt.gammaln(1 + 1 / q)
            total -= pt.sum(pt.abs(deviation / scale) ** q / q + constant)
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
    in_turn = (learned[at] for at in range(len(widths)))
    return [next(in_turn) if group.scale is None else group.scale for group in groups]


def _whitened(
    pm: Any, pt: Any, likelihood: GaussianLikelihood, groups: list[PriorGroup], scales: list[Any]
) -> tuple[Any, Any]:
    """u and its log Jacobian, from variables whose posterior is standard normal if the priors are normal.

    That holds at every value of a learned scale, which spares the sampler a hierarchical model's funnel.
    """
    p = len(likelihood.coef)
    free, precision, weighted_mean = pm.Flat("_coef", shape=p), np.eye(p), np.zeros(p)
    if not groups:
        return free, 0.0
    for group, scale in zip(groups, scales):
        fixed_scale = np.ones(len(group.centre)) if group.scale is None else group.scale
        loadings = group.contrasts @ likelihood.root / fixed_scale[:, None]
        prior_precision = scale**-2 if group.scale is None else 1.0
        target = (group.centre - group.contrasts @ likelihood.coef) / fixed_scale @ loadings
        if len(groups) == 1:
            # One rotation makes the precision diagonal at every scale, so no step needs a decomposition.
            _, singular_values, axes = np.linalg.svd(loadings)
            diagonal = 1 + prior_precision * np.pad(singular_values**2, (0, p - len(singular_values)))
            u = pt.dot(prior_precision * (axes @ target) / diagonal + free / pt.sqrt(diagonal), axes)
            return u, -pt.sum(pt.log(diagonal)) / 2
        precision = precision + prior_precision * (loadings.T @ loadings)
        weighted_mean = weighted_mean + prior_precision * target
    factor = pt.linalg.cholesky(precision, on_error="nan")
    centre = pt.linalg.solve_triangular(factor, weighted_mean, lower=True, b_ndim=1)
    u = pt.linalg.solve_triangular(factor.T, centre + free, lower=False, b_ndim=1)
    return u, -pt.sum(pt.log(pt.diag(factor)))
