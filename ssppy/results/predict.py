"""Predictions, through the same evaluator as the fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ssppy.data.dispatch import as_source
from ssppy.data.source import add
from ssppy.formula.dataset import Dataset, other_data
from ssppy.formula.frame import WEIGHTS, Frame, Variables
from ssppy.inference.estimate import Estimate
from ssppy.likelihoods.model import Model
from ssppy.matrix.basis import Basis
from ssppy.matrix.block import Block
from ssppy.matrix.design import Design
from ssppy.solvers.rows import PairForms, predictors

_TILE_CELLS = 1_000_000  # in the K by K covariances of the rows that are worked on at once
_PART_CELLS = 5_000_000  # in one part of the result, of which joining them holds a second copy
_FEW_PREDICTORS = 8  # with more, one matrix product beats a quadratic form for each pair


def _only(variables: Variables, *labels: str | None) -> Variables:
    """The predictors and offsets, and those of `labels` that the model has."""
    kept = {*variables.predictors, *variables.offsets, *labels}.union(*variables.absorbed)
    nodes = {label: node for label, node in variables.nodes.items() if label in kept}
    return replace(
        variables, nodes=nodes, response=variables.response if variables.response in kept else None, clusters=()
    )


def for_prediction(estimate: Estimate, data: Any, *labels: str) -> Dataset:
    """New rows need only the predictors, the offsets and any `labels`."""
    return other_data(_only(estimate.basis.design.variables, *labels), data)


def for_averages(estimate: Estimate, data: Any, with_response: bool) -> Dataset:
    """New rows have the fit's weights if those are made of columns that the rows have."""
    variables, source = estimate.basis.design.variables, as_source(data)
    is_weighted = WEIGHTS in variables.nodes and set(variables.columns([WEIGHTS])) <= set(source.columns)
    labels = [variables.response, *variables.strata] * with_response + [WEIGHTS] * is_weighted
    return other_data(_only(variables, *labels), source)


@dataclass(frozen=True)
class Prediction:
    """What to predict. `quantile` is the half-width of an interval in standard errors, or None for no interval."""

    basis: Basis
    coef: np.ndarray
    model: Model  # whose mean is predicted
    quantile: float | None = None
    noise: float = 0.0  # the variance of a new observation about its mean
    unseen_as_nan: bool = False

    def table(self, dataset: Dataset, cov: np.ndarray, outputs: Any) -> pd.Series | pd.DataFrame:
        """`outputs` labels the means of a row, if it has several."""
        covariances = None if self.quantile is None else _row_covariances(self.basis, cov)
        with dataset.reading():
            values = joined_rows(dataset.fold(partial(self._of_frame, covariances), add, "Predicting"))
        labels, parts = dataset.source.labels(len(values)), ["mean", "lower", "upper"]
        if self.quantile is None and outputs is None:
            return pd.Series(values[:, 0], labels, copy=False)
        if self.quantile is None or outputs is None:
            return pd.DataFrame(values, labels, parts if outputs is None else list(outputs), copy=False)
        return pd.DataFrame(values, labels, pd.MultiIndex.from_product([parts, list(outputs)]), copy=False)

    def _of_frame(self, covariances: Callable[[Block], np.ndarray] | None, frame: Frame) -> list[np.ndarray]:
        """A row for each of the chunk's: its means, then any lower and upper limits. NaN where it is not usable."""
        basis, coef = self.basis, self.coef
        k = len(coef) // len(basis) if len(basis) else 1
        width = len(self.model.mean(np.zeros((k, 0)))) * (3 if covariances else 1)
        if len(frame.chunk) > (most := _PART_CELLS // width):
            runs = np.split(np.arange(len(frame.chunk)), range(most, len(frame.chunk), most))
            return [self._of_frame(covariances, Frame(frame.variables, frame.chunk.take(run)))[0] for run in runs]
        frame = with_seen_levels(basis.design, frame) if self.unseen_as_nan else frame
        values = np.full((len(frame.chunk), width), np.nan)
        cells = k * k if covariances else k
        for block in basis.blocks(frame, max(_TILE_CELLS // cells, 1) if cells > _FEW_PREDICTORS else None):
            eta = predictors(block, coef, None if frame.offset is None else frame.offset[block.rows])
            with np.errstate(all="ignore"):
                parts = self.model.mean(eta)
                if covariances and self.quantile is not None:
                    cov = covariances(block)
                    cov[0, 0] += self.noise
                    limits = self.model.mean_limits(eta, cov, self.quantile)
                    parts = np.concatenate([parts, *limits])
            values[block.rows if frame.kept is None else frame.kept[block.rows]] = parts.T
        return [values]


def with_seen_levels(design: Design, frame: Frame) -> Frame:
    seen = np.ones(len(frame), bool)
    for label in design.levels:
        seen &= design.codes(frame, label, refuse_unseen=False) >= 0
    return frame if seen.all() else frame.keeping(np.flatnonzero(seen))


def joined_rows(parts: list[np.ndarray]) -> np.ndarray:
    """Concatenate, freeing each part as it is copied, since the predictions of many classes are large."""
    if len(parts) == 1:
        return parts[0]
    values = np.empty((0, parts[0].shape[1]))
    parts.reverse()
    while parts:
        part, start = parts.pop(), len(values)
        values.resize((start + len(part), values.shape[1]), refcheck=False)
        values[start:] = part
    return values


def _row_covariances(basis: Basis, cov: np.ndarray) -> Callable[[Block], np.ndarray]:
    """A function that gives the covariance of each row's K predictors, K by K by rows."""
    p = len(basis)
    if (k := len(cov) // p) <= _FEW_PREDICTORS:
        return partial(_by_pairs_of_predictors, PairForms(basis, cov), k)
    (first, second), parts = np.triu_indices(p), cov.reshape(k, p, k, p)
    pairs = parts[:, first, :, second] + parts[:, second, :, first]
    pairs[first == second] /= 2
    return partial(_by_pairs_of_columns, pairs)


def _by_pairs_of_predictors(forms: PairForms, k: int, block: Block) -> np.ndarray:
    cov = np.empty((k, k, len(block)))
    for (a, b), form in forms.forms.items():
        cov[a, b] = cov[b, a] = form(block)
    return cov


def _by_pairs_of_columns(pairs: np.ndarray, block: Block) -> np.ndarray:
    """`pairs` has a K by K matrix for each pair of columns."""
    x, (first, second) = block.matrix(), np.triu_indices(block.width)
    step = max(_TILE_CELLS // len(pairs), 1)
    cov, flat = np.empty((len(x), pairs[0].size)), pairs.reshape(len(pairs), -1)
    for rows in (slice(start, start + step) for start in range(0, len(x), step)):
        np.matmul(x[rows, first] * x[rows, second], flat, out=cov[rows])
    return cov.reshape(len(x), *pairs.shape[1:]).T
