"""The optimality criteria for a GLM. Each measures a row by a function of its residual, times a norm of its x."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ssppy.compiled import kernel, plain
from ssppy.likelihoods.canonical import inline_exp
from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.block import Block
from ssppy.matrix.quadratic import Quadratic
from ssppy.solvers.damped import inverse
from ssppy.solvers.rows import Sample, predictors, stacked_gram
from ssppy.subsampling.scores import Measure

Residual = Callable[[Model, np.ndarray, np.ndarray], np.ndarray]  # from the predictors and the response

# As a share of the mean. The pilot extrapolates worst to the rows farthest out, and those can decide the fit.
_LEAST_RESIDUAL = 0.1


def inverse_information(model: Model, pilot: Sample, coef: np.ndarray) -> np.ndarray:
    """With a ridge of one row's worth, since a pilot may leave a column aliased or separated."""
    hessian = stacked_gram(pilot.block, pilot.observed.weighted(model.curvature(pilot.eta(coef))))
    return inverse(hessian + np.eye(len(coef)) * (np.diag(hessian).mean() or 1) / len(pilot))


def absolute_score(model: Model, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
    scores = model.score(eta, y)
    return np.abs(scores[0]) if len(scores) == 1 else np.sqrt(np.einsum("kn,kn->n", scores, scores))


def non_event_residual(model: Model, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
    """mu * sqrt(1 - mu), the optimal factor when every event is kept (Wang, Zhang and Wang 2021)."""
    return _mean_times_root(plain(eta[0]))


@kernel
def _mean_times_root(log_odds: Any) -> Any:
    out = np.empty(len(log_odds))
    for i in range(len(out)):
        mu = 1 / (1 + inline_exp(-log_odds[i]))
        out[i] = mu * np.sqrt(1 - mu)
    return out


def _residual(model: Model, coef: np.ndarray, residual: Residual, block: Block, seen: Response) -> np.ndarray:
    return residual(model, predictors(block, coef, seen.offset), seen.y)


def _times_length(
    model: Model, coef: np.ndarray, residual: Residual, least: float, length: Quadratic, block: Block, seen: Response
) -> np.ndarray:
    squares, eta = length.with_product(block, coef.reshape(-1, block.width).T)
    values = residual(model, eta if seen.offset is None else eta + seen.offset, seen.y)
    return _floored_times_root(plain(values), least, squares)


@kernel
def _floored_times_root(values: Any, least: float, squares: Any) -> Any:
    for i in range(len(values)):
        values[i] = (least if values[i] < least else values[i]) * np.sqrt(squares[i])
    return values


def by_residual(residual: Residual, model: Model, pilot: Sample, coef: np.ndarray) -> Measure:
    return partial(_residual, model, coef, residual)


def l_optimal(
    residual: Residual, model: Model, pilot: Sample, coef: np.ndarray, form: np.ndarray | None = None
) -> Measure:
    measure = by_residual(residual, model, pilot, coef)
    with np.errstate(all="ignore"):
        least = _LEAST_RESIDUAL * np.average(measure(pilot.block, pilot.observed), weights=pilot.weights)
    length = pilot.basis.quadratic(_factors_whitened(pilot) if form is None else form)
    return partial(_times_length, model, coef, residual, least, length)


def _factors_whitened(pilot: Sample) -> np.ndarray:
    """Whiten each factor's columns. Scaled dummies would neglect the baseline, on which every contrast rests."""
    design, form = pilot.basis.design, np.eye(len(pilot.basis))
    for term, columns in zip(design.variables.terms, design.term_columns.values()):
        if design.codings[term]:
            own = slice(columns.start, columns.stop)
            form[own, own] = inverse(pilot.gram[own, own] / pilot.weights.sum() + 1e-6 * form[own, own])
    return form


def a_optimal(residual: Residual, model: Model, pilot: Sample, coef: np.ndarray) -> Measure:
    inverse = inverse_information(model, pilot, coef)
    inverse *= unit_free_scales(pilot)
    inverse /= np.abs(inverse).max()
    return l_optimal(residual, model, pilot, coef, inverse @ inverse.T)


def unit_free_scales(pilot: Sample) -> np.ndarray:
    """The scale of each working coefficient in optA: per standard deviation, or for a binary column from 0 to 1."""
    basis, design = pilot.basis, pilot.basis.design
    unit_free = np.zeros(len(basis), bool)
    for term, columns in zip(design.variables.terms, design.term_columns.values()):
        unit_free[columns.start : columns.stop] = len(design.codings[term]) == len(term)
    values = pilot.block.dense[1:] + basis.shift[:, None]
    unit_free[design.numeric_columns] = (np.abs(values * (1 - values)) < 1e-9).all(axis=1)
    return np.where(unit_free, basis.to_original.diagonal(), 1)
