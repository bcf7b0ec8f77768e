"""Joins GLM fits whose rows are gone, and adds new rows to them. The old rows count by their Taylor expansions.

The error that this leaves is bounded as it goes, and a fit that could be off by half a standard error is refused.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from ssppy.data.chunk import Chunk
from ssppy.data.source import add
from ssppy.errors import FitError
from ssppy.exact.expansion import (
    HigherTerms,
    derivatives_at,
    in_coordinates,
    orders_kept,
    packed,
    quadratic_of,
    residual_map,
    sampled_terms,
)
from ssppy.exact.passes import Passes
from ssppy.exact.variance_check import picking_rows
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.formula.shared_pass import Fold
from ssppy.likelihoods.model import Model
from ssppy.matrix.basis import Basis
from ssppy.matrix.block import as_dense
from ssppy.solvers.least_squares import exact_factor, stacked
from ssppy.solvers.newton import Derivatives, Solution, minimise
from ssppy.solvers.reduced import Reduced
from ssppy.solvers.rows import AllRows, Sample

_MOST_ERROR = 0.25  # in standard errors, with room for the error of the bound itself
_SAMPLED_ROWS = 40_000
_EXACT_WAY = "Fit all rows at once: glm() takes a list of files or an iterator of frames, and holds none whole."


class Expansion(NamedTuple):
    quadratic: Reduced
    higher: HigherTerms


class _Part:
    """An expansion as a function of the joint coefficients."""

    def __init__(self, expansion: Expansion, basis: Basis) -> None:
        (self.quadratic, self.higher), self.basis = expansion, basis
        self.tensors, matrix = self.higher.tensors(), self.quadratic.matrix
        self.to_u, self.origin = residual_map(self.quadratic, basis)
        self.z_to_u = residual_map(self.quadratic, replace(basis, mix=sparse.eye_array(basis.design.z_width)))[0]
        self.rss = np.sum(matrix[~matrix[:, :-1].any(axis=1), -1] ** 2)

    def u(self, coef: np.ndarray) -> np.ndarray:
        return self.to_u @ coef - self.origin

    def at(self, coef: np.ndarray, highest: int = 2) -> list[np.ndarray]:
        return derivatives_at(self.tensors, self.u(coef), highest)

    def error(self, coef: np.ndarray) -> np.ndarray:
        """By column of Z: a bound on the gradient of the terms left out, with that from earlier merges."""
        error = self._left_out(self.u(coef) + self.higher.drift)
        if self.higher.error is None:
            return error
        earlier = replace(self.quadratic, matrix=np.append(self.higher.error, 0)[None]).within(self.basis.design)
        return error + np.maximum(earlier.matrix[0, :-1] - self._left_out(np.asarray(self.higher.drift)), 0)

    def _left_out(self, u: np.ndarray) -> np.ndarray:
        """A row of curvature w whose predictor moves by d adds w |d|^m bend^(m - 1) / m!, for the order m.

        Within a column's rows, d is taken as normal about their mean move. A numeric column counts as a group of rows
        that all lie at its reach, and have its information.
        """
        higher, z, design = self.higher, self.z_to_u.copy(), self.basis.design
        total, numeric = z[:, 0] @ z[:, 0] + 1e-300, slice(1, 1 + len(design.numeric))
        z[:, numeric] -= np.outer(z[:, 0], z[:, 0] @ z[:, numeric]) / total
        z *= np.sum(z**2, axis=0) > 1e-12 * np.sum(self.z_to_u**2, axis=0)  # a column that is constant in this part
        reach = np.ones(len(design.numeric) + len(design.lookups)) if higher.reach is None else higher.reach
        reach = np.repeat([1.0, *reach], [1] * numeric.stop + [lookup.size for lookup in design.lookups])
        weights = np.sum(z**2, axis=0) + 1e-300
        reach[numeric] = np.maximum(reach[numeric], np.sqrt(weights[numeric] / total))
        means = np.abs(u @ z) / weights * reach
        spreads = np.full(len(means), max(u @ u / total - means[0] ** 2, 0))
        spreads[numeric] = np.maximum(spreads[numeric] - (u @ z[:, numeric]) ** 2 / weights[numeric] / total, 0)
        means[numeric] = np.hypot(means[numeric], means[0])
        nodes, chances = np.polynomial.hermite_e.hermegauss(9)
        moves = np.abs(means[:, None] + np.outer(np.sqrt(spreads), nodes)) * higher.bend
        later = np.exp(np.minimum(moves / (higher.order + 1), 50))  # about the whole series over its first term
        sizes = later * moves**higher.order / math.factorial(higher.order) + 2 * higher.sampling_error * moves**2
        mass = np.divide(weights, reach, out=np.zeros(len(reach)), where=reach > 0)
        return mass * (sizes @ chances) / chances.sum() / max(higher.bend, 1e-300)


def joined(model: Model, expansions: Sequence[Expansion], dataset: Dataset | None = None) -> Expansion:
    """The expansion of all rows about their joint fit. Any new rows of `dataset` count by their own likelihood."""
    old = whole = reduce(stacked, [each.quadratic for each in expansions])
    if dataset:
        dataset.fold(lambda frame: len(model.survey_classes(frame)), add, "Checking the response")
        whole, kept = exact_factor(dataset, old, Fold(picking_rows(dataset, _SAMPLED_ROWS), add), _no_response)
    basis, n_new = whole.solve().basis, whole.level_counts.n - old.level_counts.n
    parts = [_Part(each, basis) for each in expansions]
    unit = sum(part.rss for part in parts) / old.level_counts.n if model.has_dispersion else 1.0
    solution = _joint_fit(parts, Passes(model, AllRows(dataset, basis, model)) if dataset else None, unit)
    coef, new = solution.coef, solution.at.extra
    hessian, rss = (as_dense(new.hessian), new.pearson) if new else (np.zeros((basis.design.z_width,) * 2), 0.0)
    for part in parts:
        loss, _, bend = part.at(coef)
        hessian, rss = hessian + part.z_to_u.T @ bend @ part.z_to_u, rss + part.rss + 2 * loss
    error = np.sum([part.error(coef) for part in parts], axis=0)
    _require_trusted(solution, error, unit * np.diag(hessian))
    quadratic, terms = quadratic_of(basis, whole.level_counts, coef, hessian, rss), []
    if np.count_nonzero(quadratic.matrix[:, :-1].any(axis=1)) < len(basis):
        raise FitError(
            "Some columns are too nearly collinear for fits to be joined, as a timestamp times a factor is. "
            f"Subtract a typical value from such a column. Or: {_EXACT_WAY}"
        )
    if dataset and len(frame := dataset.frame(Chunk.concatenate(kept))):
        sample = Sample.of(model, basis, frame, np.full(len(frame), n_new / len(frame)))
        terms = [sampled_terms(model, sample, coef, lambda: quadratic, n_new)]
    return Expansion(quadratic, _joint_terms(parts, terms, coef, residual_map(quadratic, basis)[0], error))


def _no_response(frame: Frame) -> tuple[np.ndarray, None]:
    return np.zeros(len(frame)), None


def _joint_fit(parts: list[_Part], passes: Passes | None, unit: float) -> Solution:
    def objective(coef: np.ndarray) -> Derivatives:
        at = passes(coef) if passes else Derivatives(0.0, np.zeros(len(coef)), np.zeros((len(coef),) * 2))
        for part in parts:
            loss, slope, bend = part.at(coef)
            gradient, hessian = at.gradient - slope @ part.to_u, at.hessian + part.to_u.T @ bend @ part.to_u
            at = Derivatives(at.loss + float(loss), gradient, hessian, unit, at.extra)
        return at

    to_u, origin = np.vstack([part.to_u for part in parts]), np.concatenate([part.origin for part in parts])
    start = linalg.lstsq(to_u, origin, 1e-10, lapack_driver="gelsy")[0]
    if not np.isfinite((at := objective(start)).loss):
        raise FitError(f"The fit so far gives some of the new rows a mean that is not valid. {_EXACT_WAY}")
    return minimise(objective, start, at, tolerance=1e-10, max_steps=60)


@np.errstate(all="ignore")
def _require_trusted(solution: Solution, error: np.ndarray, variances: np.ndarray) -> None:
    """`error` and `variances` are the gradient's, by column of Z."""
    if not np.max(error / np.sqrt(variances), where=error != 0, initial=0) <= _MOST_ERROR:
        raise FitError(
            "These parts differ too much, or have too few events in some level, for their fits to stand for their "
            f"rows: the result could be off by more than half a standard error. {_EXACT_WAY}"
        )
    if not (solution.converged and solution.settled):
        raise FitError(
            "With the new rows the model has no finite fit, as when a new level has no events. "
            "Pass them together with later rows, or fit all rows at once."
        )


def _joint_terms(
    parts: list[_Part], new: list[HigherTerms], coef: np.ndarray, to_u: np.ndarray, error: np.ndarray
) -> HigherTerms:
    """The parts' tensors about `coef`, in the joint u, with the `new` rows' own."""
    every, from_u = [*(part.higher for part in parts), *new], linalg.pinv(to_u)
    orders = orders_kept(len(to_u))[: min(each.order for each in every) - 2]
    tensors, drift = [each.tensors() for each in new], np.zeros(len(to_u))
    for part in parts:
        change, derivatives = part.to_u @ from_u, part.at(coef, 2 + len(orders))
        tensors.append([in_coordinates(each, change) for each in derivatives[3:]])
        drift += (part.u(coef) + part.higher.drift) @ change
    bend, sampling_error = max(each.bend for each in every), max(each.sampling_error for each in every)
    summed, known = [np.sum(each, axis=0) for each in zip(*tensors)], [e.reach for e in every if e.reach is not None]
    reach = np.max(known, axis=0) if known else None
    return HigherTerms(packed(summed), len(to_u), bend, sampling_error, error, drift, reach)
