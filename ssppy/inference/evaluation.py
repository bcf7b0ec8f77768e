"""How well a fit predicts some rows, from one pass."""

import functools
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from ssppy.data.source import add
from ssppy.errors import DataError, SsppyError
from ssppy.formula.coercion import is_text
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.inference.estimate import Estimate
from ssppy.inference.sorted_bins import SortedBins
from ssppy.likelihoods.binomial import Binomial
from ssppy.likelihoods.model import Model, Response
from ssppy.likelihoods.quantile import Quantile
from ssppy.likelihoods.softmax import Softmax
from ssppy.matrix.basis import Basis
from ssppy.solvers.rows import predictors

_AUC_BINS = 2**16
_BLOCK_CELLS = 500_000


class Scores(NamedTuple):
    sums: tuple  # the rows, their weight, and the weighted sums of `_row_scores`
    ranks: SortedBins | None  # the weights of non-events and of events, by the linear predictor

    def merge(self, other: "Scores") -> "Scores":
        return Scores(add(self.sums, other.sums), self.ranks and other.ranks and self.ranks.merge(other.ranks))


def evaluate(estimate: Estimate, model: Model, dataset: Dataset) -> pd.Series | pd.DataFrame:
    """`Fit.evaluate` lists the measures."""
    with dataset.reading():
        scores = dataset.fold(partial(_of_frame, estimate.basis, estimate.coef, model), Scores.merge, "Evaluating")
    n, total, deviance, squares, hits = scores.sums
    if not n:
        raise DataError("The data has no usable row to evaluate.")
    measures = {"n": np.full(len(deviance), n), "deviance": deviance, "rmse": np.sqrt(squares / total)}
    if scores.ranks:
        measures |= {"auc": [_auc(*scores.ranks.sums)], "brier": squares / total}
    elif isinstance(model, Softmax):
        measures |= {"brier": squares / total, "accuracy": hits / total}
    elif isinstance(model, Quantile):
        measures |= {"check_loss": deviance / 2 / total, "share_below": hits / total}
    table = pd.DataFrame(measures, dtype=float).T
    if isinstance(model, Quantile) and model.outputs is not None:
        return table.set_axis(pd.Index(model.outputs, name=model.output_name), axis=1)
    return table[0].rename(None)


def predicted_blocks(
    basis: Basis, coef: np.ndarray, model: Model, frame: Frame
) -> Iterator[tuple[slice, np.ndarray, Response]]:
    """For each block: its rows in the frame, their predictors, and their response, which is checked."""
    if type(model) is Model:
        raise SsppyError("A part() has no response of its own. Ask the whole fit.")
    if isinstance(model, Binomial):
        _check_binomial(model, frame)
    observed = model.observe(frame)
    for block in basis.blocks(frame, max(_BLOCK_CELLS // model.k, 1) if model.k > 8 else None):
        response = observed.at(block.rows)
        yield block.rows, predictors(block, coef, response.offset), response


def _check_binomial(model: Binomial, frame: Frame) -> None:
    classes = model.survey_classes(frame)
    if is_text(frame.response) and (unseen := classes.codes_in(model.levels) < 0).any():
        level = classes.levels[classes.codes[unseen.argmax()]]
        raise DataError(f"The response has the level {level!r}, but the fit had {list(model.levels)!s:.200}.")


def _of_frame(basis: Basis, coef: np.ndarray, model: Model, frame: Frame) -> Scores:
    is_binary, parts = isinstance(model, Binomial) and model.binary, []
    for _, eta, response in predicted_blocks(basis, coef, model, frame):
        y, weights, ranks = response.y, response.weighted(np.ones(len(response.y))), None
        with np.errstate(all="ignore"):
            sums = tuple(np.atleast_2d(each) @ weights for each in _row_scores(model, eta, y))
        if is_binary:
            rises = np.diff(model.link(np.array([0.25, 0.75])))[0] > 0  # type: ignore[attr-defined]
            ranks = SortedBins.of(eta[0] if rises else -eta[0], np.array([1 - y, y]) * weights, _AUC_BINS)
        parts.append(Scores((np.count_nonzero(weights), weights.sum(), *sums), ranks))
    return functools.reduce(Scores.merge, parts)


def _row_scores(model: Model, eta: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's deviance and squared error; and whether it is of its likeliest class, or else below its prediction."""
    mean, deviance = model.mean(eta), model.unit_deviance(eta, y)
    if isinstance(model, Softmax):
        errors = (y == np.arange(len(mean))[:, None]) - mean
        return deviance, np.sum(errors**2, axis=0), mean.argmax(axis=0) == y
    return deviance, (y - mean) ** 2, y < mean


def _auc(non_events: np.ndarray, events: np.ndarray) -> float:
    """The chance that an event ranks above a non-event. Pairs in one bin count a half."""
    pairs = non_events.sum() * events.sum()
    return float(events @ (np.cumsum(non_events) - non_events / 2) / pairs) if pairs else np.nan
