"""Calibration and binned residuals: means over bins of all rows, from one pass."""

import functools
from functools import partial
from typing import Any

import numpy as np

from ssppy.errors import DataError
from ssppy.formula.coercion import is_text, number
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.inference.estimate import Estimate
from ssppy.inference.evaluation import predicted_blocks
from ssppy.inference.marginal_effects import outputs_of, values_of, with_columns
from ssppy.inference.sorted_bins import SortedBins
from ssppy.likelihoods.model import Model
from ssppy.likelihoods.quantile import Quantile
from ssppy.likelihoods.softmax import Softmax
from ssppy.matrix.basis import Basis
from ssppy.results.plots.figure import MOST_CURVES, label_curves, new_figure, plain

_FINE_BINS = 2**13


def calibration_figure(estimate: Estimate, model: Model, dataset: Dataset, quantile: float) -> Any:
    """The mean response against the mean prediction, in bins of the prediction."""
    figure, (panel,) = new_figure(1, 6, 5)
    response = plain(estimate.basis.design.variables.response)
    for name, (fitted, expected, residual, se) in _bins(estimate, model, dataset, None, 20).items():
        points = panel.errorbar(fitted, expected + residual, quantile * se, fmt="o", ms=4, label=plain(name))
        color = points[0].get_color() if isinstance(model, Quantile) else "0.6"
        panel.plot(fitted, expected, color=color, linewidth=0.8, zorder=0)
    observed = f"share of {response} below the prediction" if isinstance(model, Quantile) else f"observed {response}"
    panel.set(title="Calibration", xlabel="prediction, mean in each bin", ylabel=observed)
    label_curves(panel, model.output_name, outputs_of(model))
    return figure


def residual_figure(estimate: Estimate, model: Model, dataset: Dataset, quantile: float, x: str | None) -> Any:
    """The mean residual in bins of the prediction or of `x`, with the band that holds it if the model is right."""
    curves = _bins(estimate, model, dataset, x, 60)
    figure, (panel,) = new_figure(1, 7, 4.5)
    for name, (place, _, residual, se) in curves.items():
        (points,) = panel.plot(place, residual, "o", ms=4, label=plain(name))
        panel.fill_between(place, -quantile * se, quantile * se, color=points.get_color(), alpha=0.15, linewidth=0)
    panel.axhline(0, color="0.6", linewidth=0.8, zorder=0)
    residual_name = "share below the prediction - tau" if isinstance(model, Quantile) else "observed - predicted"
    panel.set(title="Binned residuals", xlabel=f"{plain(x or 'prediction')}, mean in each bin", ylabel=residual_name)
    label_curves(panel, model.output_name, outputs_of(model))
    return figure


def _bins(estimate: Estimate, model: Model, dataset: Dataset, x: str | None, most: int) -> dict[Any, tuple]:
    """By output, each bin's mean key, mean expected value, and mean residual with its standard error."""
    with with_columns(dataset, [x] if x else []).reading() as dataset:
        binned = dataset.fold(partial(_of_frame, estimate.basis, estimate.coef, model, x), _merge, "Binning")
    curves = {}
    for name, bins in zip(outputs_of(model) or [None], binned):
        if not (n := bins.sums[0].sum()):
            raise DataError("The data has no usable row to plot.")
        _, weight, key, expected, residual, squares, cross, weight_squares = bins.grouped(
            int(np.clip(np.sqrt(n) / 2, 2, most))
        )
        mean = residual / weight
        se = np.sqrt(np.maximum(squares - 2 * mean * cross + mean**2 * weight_squares, 0)) / weight
        curves[name] = key / weight, expected / weight, mean, se
    return curves


def _merge(left: list[SortedBins], right: list[SortedBins]) -> list[SortedBins]:
    return list(map(SortedBins.merge, left, right))


def _of_frame(basis: Basis, coef: np.ndarray, model: Model, x: str | None, frame: Frame) -> list[SortedBins]:
    along, parts = None if x is None else values_of(frame, x), []
    if along is not None and is_text(along):
        raise DataError(f"Residuals are binned along a number, but {x} is a factor.")
    for rows, eta, response in predicted_blocks(basis, coef, model, frame):
        weights, binned = response.weighted(np.ones(len(response.y))), []
        for position, fitted in enumerate(model.mean(eta)[:MOST_CURVES]):
            observed, expected = response.y == position if isinstance(model, Softmax) else response.y, fitted
            if isinstance(model, Quantile):
                observed, expected = response.y < fitted, model.taus[position]
            key, residual = fitted if along is None else number(along[rows]), (observed - expected) * weights
            sums = [weights > 0, weights, weights * key, weights * expected, residual, residual**2, residual * weights]
            binned.append(SortedBins.of(key, np.array([*sums, weights**2]), _FINE_BINS))
        parts.append(binned)
    return functools.reduce(_merge, parts)
