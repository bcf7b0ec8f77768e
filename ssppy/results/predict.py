"""Predictions, through the same evaluator as the fit."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ssppy.data.source import add
from ssppy.formula.dataset import Dataset, other_data
from ssppy.formula.frame import Frame
from ssppy.inference.estimate import Estimate
from ssppy.matrix.basis import Basis
from ssppy.solvers.rows import PairForms, predictors


def for_prediction(estimate: Estimate, data: Any) -> Dataset:
    """New rows need the predictors and offsets alone."""
    variables = estimate.basis.design.variables
    nodes = {label: variables.nodes[label] for label in (*variables.predictors, *variables.offsets)}
    return other_data(replace(variables, nodes=nodes, response=None, clusters=()), data)


def linear_predictions(estimate: Estimate, dataset: Dataset, with_cov: bool) -> tuple[np.ndarray, np.ndarray, pd.Index]:
    """The K predictors of every row, NaN where it is not usable; their K by K covariances; the rows' labels."""
    basis = estimate.basis
    forms = PairForms(basis, estimate.cov).forms if with_cov else {}
    with dataset.reading():
        parts = dataset.fold(partial(_predict_frame, basis, estimate.coef, forms), add, "Predicting")
    eta, cov = (np.concatenate(each, axis=-1) for each in zip(*parts))
    return eta, cov, dataset.source.labels(eta.shape[1])


def _predict_frame(basis: Basis, coef: np.ndarray, forms: dict, frame: Frame) -> list[tuple[np.ndarray, np.ndarray]]:
    k, n = len(coef) // len(basis), len(frame.chunk)
    eta, cov = np.full((k, n), np.nan), np.full((k if forms else 0, k, n), np.nan)
    for block in basis.blocks(frame):
        rows = block.rows if frame.kept is None else frame.kept[block.rows]
        eta[:, rows] = predictors(block, coef, None if frame.offset is None else frame.offset[block.rows])
        for (a, b), form in forms.items():
            cov[a, b, rows] = cov[b, a, rows] = form(block)
    return [(eta, cov)]
