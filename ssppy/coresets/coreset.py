"""coreset."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ssppy.coresets.losses import CoresetLoss, Logistic, Poisson, PowerLoss
from ssppy.coresets.result import Coreset
from ssppy.errors import SsppyError
from ssppy.formula.dataset import open_dataset
from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.block import Block
from ssppy.matrix.quadratic import Quadratic
from ssppy.options import check_choice, check_count, check_range, public
from ssppy.results.summary import call_text
from ssppy.sampling.draw import DrawSeed, solve_scale
from ssppy.sampling.stage import Stage
from ssppy.sampling.uniforms import RowUniforms, generator
from ssppy.solvers.damped import inverse_of
from ssppy.solvers.least_squares import without_aliased
from ssppy.solvers.rows import AllRows, Sample, predictors
from ssppy.subsampling import pipeline
from ssppy.subsampling.pipeline import Population, has_classes
from ssppy.subsampling.scores import Measure
from ssppy.subsampling.sensitivity import Sensitivity
from ssppy.subsampling.sensitivity_scores import PILOT_ROWS, MeasureShares, mixed_scores
from ssppy.subsampling.sizes import DrawSize

_MODELS = ["poisson-identity", "poisson-sqrt", "logistic", "linear", "lq"]


@public
def coreset(
    formula: str,
    data: Any,
    size: int,
    model: str,
    *,
    q: float | None = None,
    eta: float | None = None,
    subset: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    rng: Any = None,
    progress: bool | None = None,
) -> Coreset:
    """Draw a few weighted rows whose loss stands for that of all rows, at any coefficients.

    Parameters
    ----------
    formula : str
        R's formula, such as ``"count ~ dose + site"``.
    data : table or path
        A pandas, polars or Arrow table, a path or glob, ``ssppy.scan(...)``, or a Dask frame.
    size : int
        The expected number of rows. Rare levels of factors add to it.
    model : {"poisson-identity", "poisson-sqrt", "logistic", "linear", "lq"}
        The model whose loss the rows stand for.
    q : float, optional
        For "lq", the power of the residuals, from 1 to 2. The default is 1.
    eta : float, optional
        For the Poisson models, the domain shift: the fit keeps every row's linear predictor above it. The default
        is 1e-6.
    subset : str or array_like, optional
        A boolean mask, or a condition such as ``"origin == 'JFK'"``.
    contrasts : dict, optional
        Such as ``{"g": "contr.sum"}``.
    rng : int or numpy.random.Generator, optional
        Whatever ``numpy.random.default_rng`` takes.
    progress : bool, optional
        Whether to show a progress bar. By default one appears on long work.

    Returns
    -------
    Coreset

    Examples
    --------
    >>> import numpy as np, ssppy
    >>> rng = np.random.default_rng(0)
    >>> x = rng.random(100_000)
    >>> data = {"x": x, "y": rng.poisson(2 + 8 * x)}
    >>> small = ssppy.coreset("y ~ x", data, 2000, "poisson-identity", rng=1)
    >>> small.fit().coef.round().to_dict()
    {'Intercept': 2.0, 'x': 8.0}
    >>> round(small.loss([2, 8]) / small.loss([2, 8], full=True), 1)
    1.0
    """
    call = call_text("coreset", locals())
    size, kind = check_count("size", size), _kind(check_choice("model", model, _MODELS), q, eta)
    likelihood, solver_type = kind.likelihood()
    with open_dataset(formula, data, subset=subset, contrasts=contrasts, progress=progress) as dataset:
        random, balanced = generator(rng), has_classes(likelihood)
        uniforms, seed = RowUniforms.drawn_from(random), DrawSeed.drawn_from(random)
        population = pipeline.survey_population(dataset, likelihood, PILOT_ROWS, balanced, uniforms, solver_type)
        stages = _draw(kind, population, DrawSize(min(size, population.n), population.n), seed)
        return Coreset.of(kind, population, stages, size, call)


def _draw(kind: CoresetLoss, population: Population, size: DrawSize, seed: DrawSeed) -> list[Stage]:
    """The pilot gives the scores, and is not part of the coreset."""
    if size.takes_all:
        return pipeline.draw_uniformly(population, size, seed).stages
    if size.drawn <= (width := len(population.design.names)):
        raise SsppyError(f"size must be more than the formula's {width} columns, not {size.drawn}.")
    balanced = has_classes(population.model)
    pilot = population.pool([pipeline.draw_pilot(population, PILOT_ROWS, balanced)])
    scores = mixed_scores(population, pilot, size.drawn, partial(_measures, kind, population))
    guess = min(solve_scale(scores(pilot.frame()), size.drawn, pilot.weights), 10 * size.drawn / population.n)
    floors = [pipeline.draw_floors(population, size.drawn)] if balanced else []
    return [*floors, pipeline.draw_scored(population, scores, guess, size, seed)]


def _kind(model: str, q: float | None, eta: float | None) -> CoresetLoss:
    if q is not None and model != "lq":
        raise SsppyError(f'q applies to model="lq", not to {model!r}.')
    if model.startswith("poisson"):
        bound = 1e-6 if eta is None else check_range("eta", eta, 0, math.inf, "[)")
        return Poisson(1 if model == "poisson-identity" else 2, bound)
    if eta is not None:
        raise SsppyError(f"eta applies to the Poisson models, not to {model!r}.")
    if model == "lq":
        return PowerLoss(1 if q is None else check_range("q", q, 1, 2))
    return Logistic(2) if model == "logistic" else PowerLoss(2)


def _measures(kind: CoresetLoss, population: Population, pilot: Sample, rows: AllRows) -> MeasureShares:
    sensitivity = Sensitivity.learn(kind.power, isinstance(kind, PowerLoss), pilot, rows)
    if isinstance(kind, Poisson):
        # Sensitivity bounds the loss everywhere. The rest of the draw goes where it sharpens the minimum.
        return [(0.15, sensitivity), (0.85, _by_influence(population, pilot))]
    if isinstance(kind, Logistic):
        # The root alone would often miss a few far rows in a small coreset, and a rare class in any.
        by_class = partial(_by_class, population.model, 1 / np.maximum(population.class_counts, 1))
        return [(0.5, partial(_root, sensitivity)), (0.25, sensitivity), (0.25, by_class)]
    return [(1.0, sensitivity)]


def _root(measure: Measure, block: Block, observed: Response) -> np.ndarray:
    return np.sqrt(measure(block, observed))


def _by_class(model: Model, values: np.ndarray, block: Block, observed: Response) -> np.ndarray:
    return values.take(model.class_of(observed.y))


def _by_influence(population: Population, pilot: Sample) -> Measure:
    """The norm of each row's influence on the pilot's fit, in the metric of the information."""
    model, reduced, coef = population.model, without_aliased(pilot), np.zeros(len(pilot.basis))
    coef[reduced.basis.columns] = population.solver.fit(reduced)
    least = 0.05 * model.null_predictor(pilot.observed)[0] + 1e-12
    information = pilot.block.gram(pilot.weights * model.curvature(np.maximum(pilot.eta(coef), least))[0, 0])
    ridge = np.diag(information).mean() / len(pilot) * np.eye(len(coef))
    return partial(_influence, model, coef, least, pilot.basis.quadratic(inverse_of(information + ridge)))


def _influence(
    model: Model, coef: np.ndarray, least: float, length: Quadratic, block: Block, observed: Response
) -> np.ndarray:
    eta = np.maximum(predictors(block, coef, observed.offset), least)
    return np.abs(model.score(eta, observed.y)[0]) * np.sqrt(length(block)) + 1e-100
