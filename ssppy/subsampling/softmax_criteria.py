"""The optimality criteria for a softmax model, computed without forming each row's K * d gradient."""

from functools import partial

import numpy as np

from ssppy.likelihoods.model import Model, Response
from ssppy.likelihoods.softmax import Softmax
from ssppy.matrix.block import Block
from ssppy.solvers.rows import PairForms, Sample, predictors, stacked_gram
from ssppy.subsampling.criteria import (
    absolute_score,
    by_residual,
    inverse_information,
    l_optimal,
    unit_free_scales,
)
from ssppy.subsampling.scores import Measure
from ssppy.subsampling.sizes import default_n_ssp


def optimal(criterion: str, sum_zero: bool, model: Softmax, pilot: Sample, coef: np.ndarray) -> Measure:
    if criterion == "optL":
        return l_optimal(_all_residuals if sum_zero else absolute_score, model, pilot, coef)
    inverse = inverse_information(model, pilot, coef)
    if criterion == "optA":
        inverse *= np.tile(unit_free_scales(pilot), model.k)
    form = inverse @ importance(criterion, sum_zero, model, pilot, coef) @ inverse.T
    return partial(score_length, model, coef, PairForms(pilot.basis, form / np.abs(form).max()))


def importance(criterion: str, sum_zero: bool, model: Softmax, pilot: Sample, coef: np.ndarray) -> np.ndarray:
    """The quadratic form in the coefficients' error that "MSPE" or "optA" minimises."""
    if criterion == "MSPE":
        return stacked_gram(pilot.block, model.squared_jacobian(pilot.eta(coef)) * pilot.weights)
    mapped = model.to_sum_zero() if sum_zero else np.eye(model.k)
    return np.kron(mapped.T @ mapped, np.eye(len(pilot.basis)))


def _all_residuals(model: Model, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Under the summation constraint the baseline's residual counts too."""
    scores = model.score(eta, y)
    return np.sqrt(np.einsum("kn,kn->n", scores, scores) + scores.sum(axis=0) ** 2)


def score_length(model: Softmax, coef: np.ndarray, forms: PairForms, block: Block, seen: Response) -> np.ndarray:
    scores = model.score(predictors(block, coef), seen.y)
    return np.sqrt(np.maximum(forms.between(block, scores, scores), 0))


def local_uncertainty(gamma: float, model: Softmax, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Han et al. (2020): thin the rows of the class that the pilot is sure of. `gamma` is N over the size."""
    p = model.mean(eta)
    q = np.maximum(p.max(axis=0), 0.5)
    expected = np.take_along_axis(p, y[None].astype(np.intp), axis=0)[0] == q
    return np.where(
        gamma >= 2 * q, 2 * np.where(expected, 1 - q, q) / gamma, np.where(expected, (1 - q) / (gamma - q), 1)
    )


def luc(n_ssp: int | None, model: Softmax, pilot: Sample, coef: np.ndarray) -> Measure:
    gamma = max(pilot.weights.sum() / (n_ssp or default_n_ssp(len(coef))), 1.01)
    return by_residual(partial(local_uncertainty, gamma), model, pilot, coef)
