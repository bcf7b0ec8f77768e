"""Sums over rows of predictions and of their slopes, with the gradients that the delta method needs.

The work is in the columns of Z (see `matrix.design`), where a factor is a look-up, and is mixed once at the end.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ssppy.formula.frame import Frame
from ssppy.inference.estimate import Estimate
from ssppy.inference.focal_variables import Focal, derivative
from ssppy.likelihoods.glm import Glm
from ssppy.likelihoods.model import Model
from ssppy.likelihoods.softmax import Softmax
from ssppy.matrix.basis import Basis
from ssppy.matrix.block import Block, as_dense
from ssppy.matrix.design import Design, Product
from ssppy.matrix.numeric_columns import NumericColumns
from ssppy.solvers import damped
from ssppy.solvers.rows import predictors


class Sums(NamedTuple):
    """Weighted sums for some quantities, each with C outputs: one, or one for each class or quantile."""

    values: np.ndarray  # quantities by C
    gradients: np.ndarray  # quantities by C by K by the columns of Z
    directions: np.ndarray  # quantities by the columns of Z: the sum of z, or of its derivative

    @staticmethod
    def joined(parts: list["Sums"]) -> "Sums":
        return Sums(*map(np.concatenate, zip(*parts)))


@dataclass(frozen=True)
class Averager:
    """A fit, as functions of a frame. Each frame must keep all rows of its chunk."""

    model: Model
    basis: Basis  # of Z
    coef: np.ndarray  # K by the columns of Z

    @classmethod
    def of(cls, estimate: Estimate, model: Model) -> "Averager":
        basis = estimate.basis
        on_z = _unrotated_mix(basis) @ estimate.coef.reshape(-1, len(basis)).T
        return cls(model, Basis.of_z(basis.design, basis.shift), on_z.T)

    @property
    def design(self) -> Design:
        return self.basis.design

    def gram(self, frame: Frame) -> np.ndarray:
        return sum(block.gram() for block in self.basis.blocks(frame))  # type: ignore[return-value]

    def means(self, frame: Frame, block: Block, weights: np.ndarray) -> Sums:
        """The sum of the predictions."""
        eta = predictors(block, self.coef.ravel(), frame.offset)
        values, gradients = [], []
        for mean, by_eta in _means(self.model, eta):
            values.append(mean @ weights)
            gradients.append(block.transposed_times(by_eta * weights).T)
        return Sums(np.array([values]), np.array([gradients]), block.transposed_times(weights)[None])

    def levels(self, focal: Focal, frame: Frame, block: Block, weights: np.ndarray) -> Sums:
        """The sum of the predictions with every row at each level in turn."""
        only_factors, parts = set(focal.affected(self.design)) <= set(self.design.levels), []
        for position in range(len(focal.levels or ())):
            changed = focal.at_level(self.design, frame, position)
            if only_factors:
                parts.append(self.means(changed, replace(block, cells=self.design.cells(changed)), weights))
            else:
                parts.append(self.means(changed, self.basis.block(changed), weights))
        return Sums.joined(parts)

    def slopes(self, focal: Focal, frame: Frame, block: Block, weights: np.ndarray) -> Sums:
        """The sum of the predictions' derivatives by a numeric column. Factors made from it stay as they are."""
        numeric = [label for label in focal.affected(self.design) if label not in self.design.levels]
        changes = {label: derivative(frame, label, str(focal.column)) for label in numeric}
        moved, columns = _derivative_block(self.design, frame, block, changes)
        eta = predictors(block, self.coef.ravel(), frame.offset)
        change = moved.times(np.insert(self.coef[:, columns].T, 0, 0, axis=0))
        change += sum(changes[label][None] for label in frame.variables.offsets if label in changes)
        values, gradients, direction = [], [], np.zeros(block.width)
        for slope, by_eta, by_change in _slopes(self.model, eta, change):
            values.append(slope @ weights)
            gradients.append(block.transposed_times(by_eta * weights).T)
            gradients[-1][:, columns] += moved.transposed_times(by_change * weights)[1:].T
        direction[columns] = moved.transposed_times(weights)[1:]
        return Sums(np.array([values]), np.array([gradients]), direction[None])

    def plain_column(self, focal: Focal) -> int | None:
        """The column of Z, if the variable is one and nothing else, and `plain_slopes` applies."""
        design, label = self.design, focal.name
        is_plain = focal.levels is None and len(self.coef) == 1 and not isinstance(self.model, Softmax)
        if not is_plain or focal.affected(design) != [label]:
            return None
        terms = [term for term in design.variables.terms if label in term]
        return 1 + design.numeric.index(((label, None),)) if terms == [(label,)] else None

    def plain_slopes(self, columns: list[int], frame: Frame) -> Sums:
        """The slope by a plain column is its coefficient times mu'(eta), so one set of sums serves them all."""
        first, second = 0.0, np.zeros(self.design.z_width)
        for block in self.basis.blocks(frame):
            eta = predictors(block, self.coef[0], None if frame.offset is None else frame.offset[block.rows])[0]
            weights = np.ones(len(block)) if frame.weights is None else frame.weights[block.rows]
            _, slope, bend = _mean_derivatives(self.model, eta)
            first += np.sum(slope * weights)
            second += block.transposed_times(bend * weights) if np.ndim(bend) else 0
        coef, own = self.coef[0, columns, None], np.arange(len(second)) == np.array(columns)[:, None]
        return Sums(coef * first, (coef * second + own * first)[:, None, None], own * float(len(frame)))


def delta_method(
    estimate: Estimate, sums: Sums, total: float, gram: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The averages and their standard errors, quantities by C; NaN for one that is not estimable.

    `gram` is Z'Z of the rows. It is needed only if the fit has aliased columns.
    """
    mix = _unrotated_mix(estimate.basis)
    gradients = (sums.gradients.reshape(-1, mix.shape[0]) @ mix).reshape(sums.values.size, -1) / total
    se = estimate.std_errors_of(gradients).reshape(sums.values.shape)
    lacking = np.zeros(sums.values.shape, bool)
    if gram is not None:
        lacking |= _breaks_aliasing(estimate, sums.directions, gram)[:, None]
    if estimate.flat.size:
        k = sums.gradients.shape[2]
        for own in np.eye(k):
            lacking |= estimate.tends_to_infinity(np.kron(own, sums.directions @ mix))[:, None]
    return np.where(lacking, np.nan, sums.values / total), np.where(lacking, np.nan, se)


def _breaks_aliasing(estimate: Estimate, directions: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Whether each direction changes an aliased column by other than what the kept columns imply.

    It does if it needs an empty cell of an interaction. Aliased columns of terms that it leaves alone are ignored.
    """
    basis, mix = estimate.basis, as_dense(_unrotated_mix(estimate.basis))
    expansion = basis.design.expansion()
    moved = directions @ expansion
    of_term = np.abs(moved)  # each column's becomes the largest in its term
    for columns in basis.design.term_columns.values():
        of_term[:, columns] = of_term[:, columns].max(axis=1, keepdims=True, initial=0)
    aliased, moved, of_term = (np.delete(each, basis.columns, axis=1) for each in (expansion, moved, of_term))
    implied = directions @ mix @ damped.solve(mix.T @ gram @ mix, mix.T @ gram @ aliased)
    is_changed = of_term > 1e-12 * np.abs(directions).max(axis=1, keepdims=True)
    return (is_changed & (np.abs(moved - implied) > 1e-5 * np.abs(moved) + 1e-8 * of_term)).any(axis=1)


def _unrotated_mix(basis: Basis) -> Any:
    """The matrix that takes Z to the working columns."""
    is_plain = basis.rotation is None and not basis.centres
    return basis.mix if is_plain else basis.from_shifted(np.eye(basis.design.z_width)) @ basis.mix


def _derivative_block(design: Design, frame: Frame, block: Block, changes: dict) -> tuple[Block, np.ndarray]:
    """The derivative of Z by the product rule, where it is not 0, after a block's ones; and those columns."""

    def changed(product: Product) -> Any:
        values = [frame[label] if key is None else frame[label][key] for label, key in product]
        return sum(
            math.prod([*values[:at], *values[at + 1 :]], start=changes[label][key])
            for at, (label, key) in enumerate(product)
            if label in changes
        )

    def is_moved(product: Product) -> bool:
        return any(label in changes for label, _ in product)

    numeric = {1 + at: changed(product) for at, product in enumerate(design.numeric) if is_moved(product)}
    columns, cells, spans = list(numeric), [], []
    for lookup, (codes, _), span in zip(design.lookups, block.cells, design.spans):
        if is_moved(lookup.product):
            cells.append((codes, changed(lookup.product)))
            spans.append(slice(1 + len(columns), 1 + len(columns) + lookup.size))
            columns += range(span.start, span.stop)
    values = NumericColumns(list(numeric.values()), np.zeros(len(numeric)), len(frame))
    return Block(block.rows, values, cells, spans, None), np.array(columns, int)  # type: ignore[arg-type]


def _mean_derivatives(model: Model, eta: np.ndarray) -> tuple[Any, Any, Any]:
    return model.link.mean_derivatives(eta) if isinstance(model, Glm) else (eta, 1.0, 0.0)


def _means(model: Model, eta: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each output: each row's prediction, and its derivative by `eta`."""
    if isinstance(model, Softmax):
        p = model.mean(eta)
        yield from ((own, own * (is_own[1:, None] - p[1:])) for own, is_own in zip(p, np.eye(len(p))))
    else:
        for own, is_own in zip(eta, np.eye(len(eta))):
            mean, slope, _ = _mean_derivatives(model, own)
            yield mean, is_own[:, None] * slope


def _slopes(model: Model, eta: np.ndarray, change: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """For each output: each row's slope as `eta` moves by `change`, and its derivatives by those two."""
    if isinstance(model, Softmax):
        p = model.mean(eta)
        slopes = p * (np.vstack([np.zeros(len(p[0])), change]) - np.sum(p[1:] * change, axis=0))
        for own, slope, is_own in zip(p, slopes, np.eye(len(p))):
            contrast = is_own[1:, None] - p[1:]
            yield slope, slope * contrast - own * slopes[1:], own * contrast
    else:
        for own, moved, is_own in zip(eta, change, np.eye(len(eta))):
            _, slope, bend = _mean_derivatives(model, own)
            yield slope * moved, is_own[:, None] * (bend * moved), is_own[:, None] * slope
