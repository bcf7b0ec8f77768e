"""The average prediction as one variable moves, with its confidence band."""

from typing import Any

import numpy as np
from scipy import special

from ssppy.data.columns import Coded
from ssppy.errors import DataError
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.inference.averages import Averager, Sums, delta_method
from ssppy.inference.estimate import Estimate
from ssppy.inference.focal_variables import Focal
from ssppy.inference.marginal_effects import chosen_variables, outputs_of
from ssppy.likelihoods.glm import Glm
from ssppy.likelihoods.model import Model
from ssppy.likelihoods.softmax import Softmax
from ssppy.results.plots.figure import MOST_CURVES, label_curves, new_figure, plain, shortened
from ssppy.results.plots.sample import uniform_rows

_ROWS = 20_000  # averaged over
_GRID_POINTS = 60
_MOST_LEVELS = 40


def effect_figure(estimate: Estimate, model: Model, dataset: Dataset, quantile: float, x: str | None) -> Any:
    """Every row of a uniform sample is given each value of `x` in turn, and their predictions are averaged."""
    averager = Averager.of(estimate, model)
    with dataset.reading():
        focal = chosen_variables(averager.design, dataset, x)[0]
    frame = dataset.frame(uniform_rows(dataset, _ROWS // model.k))
    if not len(frame):
        raise DataError("The data has no usable row to average over.")
    column = focal.column if focal.levels is None else x if focal.column is None and x != focal.name else None
    if column and isinstance(frame.chunk.columns[column], Coded):
        column = None
    with np.errstate(all="ignore"):
        places, frames = _along_number(frame, column) if column else _along_levels(averager, focal, frame)
        weights = np.ones(len(frame)) if frame.weights is None else frame.weights
        sums = Sums.joined([averager.means(each, averager.basis.block(each), weights) for each in frames])
        # A mean is known if its own predictors are estimable, or else their change from those of the rows as they are.
        changes = sums._replace(directions=sums.directions - averager.basis.block(frame).transposed_times(weights))
        gram = averager.gram(frame) if estimate.has_aliased else None
        direct, by_change = (delta_method(estimate, each, weights.sum(), gram) for each in (sums, changes))
        means, se = np.fmax(direct, by_change)
        lower, upper = _limits(model, means, quantile * se)
    figure, (panel,) = new_figure(1, 7, 4.5)
    curves = list(zip((outputs_of(model) or [None])[:MOST_CURVES], means.T, lower.T, upper.T))
    for position, (name, mean, low, high) in enumerate(curves):
        if column:
            (line,) = panel.plot(places, mean, label=plain(name))
            panel.fill_between(places, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        else:
            spots = np.arange(len(places)) + (position - (len(curves) - 1) / 2) * 0.5 / len(curves)
            panel.errorbar(spots, mean, np.abs([mean - low, high - mean]), fmt="o", ms=4, label=plain(name))
    if not column:
        labels = [shortened(level, 21) for level in places]
        is_crowded = (max(map(len, labels)) + 2) * len(labels) > 70
        panel.set_xticks(range(len(labels)), map(plain, labels), rotation=90 * is_crowded)
        panel.set_xlim(-0.5, len(labels) - 0.5)
    elif column in frame.chunk.clocks:
        panel.tick_params(axis="x", labelrotation=45)
    name, response = plain(column or focal.name), plain(averager.design.variables.response)
    some = not column and len(places) < len(focal.levels or ())
    what = f"probability of each {response}" if isinstance(model, Softmax) else response
    panel.set(title=f"Effect of {name}", ylabel=f"average predicted {what}")
    panel.set_xlabel(f"{name}: the {len(places)} commonest of {len(focal.levels or ()):,} levels" if some else name)
    label_curves(panel, model.output_name, outputs_of(model))
    return figure


def _along_number(frame: Frame, column: str) -> tuple[Any, Any]:
    """The middle 99% of the column's range, or its values if they are few."""
    values = np.asarray(frame.chunk.columns[column], float)
    if len(grid := np.unique(values[np.isfinite(values)])) > _GRID_POINTS:
        low, high = np.nanquantile(values, [0.005, 0.995])
        grid = np.linspace(low, high, _GRID_POINTS)
    clock = frame.chunk.clocks.get(column)
    places = grid if clock is None or clock.is_span else clock.to_pandas(grid)
    return places, (Focal(column, column).at_value(frame, value) for value in grid)


def _along_levels(averager: Averager, focal: Focal, frame: Frame) -> tuple[Any, Any]:
    design, levels = averager.design, focal.levels or []
    chosen = np.arange(min(len(levels), _MOST_LEVELS))
    if focal.name in design.levels:
        counts = np.bincount(design.codes(frame, focal.name), minlength=len(levels))
        chosen = np.sort(np.argsort(-counts, kind="stable")[:_MOST_LEVELS])
    return [levels[at] for at in chosen], (focal.at_level(design, frame, at) for at in chosen.tolist())


def _limits(model: Model, means: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """They are symmetric on the link's scale, so that they stay in the response's range."""
    if isinstance(model, Softmax):
        centre, margin = special.logit(means), margin / (means * (1 - means))
        return special.expit(centre - margin), special.expit(centre + margin)
    if not isinstance(model, Glm):
        return means - margin, means + margin
    centre = model.link(means)
    margin = margin / model.link.mean_derivatives(centre)[1]
    ends = model.mean(centre - margin), model.mean(centre + margin)
    return np.minimum(*ends), np.maximum(*ends)
