"""coreset."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ssppy.coresets.losses import CoresetLoss, Logistic, Poisson, PowerLoss
from ssppy.coresets.result import Coreset
from ssppy.designs.exchange import inverse_of
from ssppy.errors import SsppyError
from ssppy.formula.dataset import open_dataset
from ssppy.inference.solver import without_aliased
from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.block import Block, Quadratic
from ssppy.options import check_choice, check_count, check_range, public
from ssppy.results.sections import usage_notes
from ssppy.results.summary import call_text
from ssppy.sampling.draw import solve_scale
from ssppy.sampling.pool import Pool
from ssppy.sampling.uniforms import generator
from ssppy.solvers.rows import AllRows, Sample, predictors
from ssppy.subsampling.estimator import Estimator
from ssppy.subsampling.pipeline import Plan, Run
from ssppy.subsampling.scores import Measure
from ssppy.subsampling.sensitivity import Sensitivity
from ssppy.subsampling.sensitivity_scores import PILOT_ROWS, MeasureShares, mixed_scores, steering_pilot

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
    formula : R's formula, such as ``"count ~ dose + site"``.
    data : A pandas, polars or Arrow table, a path or glob, ``ssppy.scan(...)``, or a Dask frame.
    size : The expected number of rows. Rare levels of factors add to it.
    model : "poisson-identity", "poisson-sqrt", "logistic", "linear" or "lq".
    q : For "lq", the power of the residuals, from 1 to 2. The default is 1.
    eta : For the Poisson models, the domain shift: the fit keeps every row's linear predictor above it. The
        default is 1e-6.
    subset : A boolean mask, or a condition such as ``"origin == 'JFK'"``.
    contrasts : Such as ``{"g": "contr.sum"}``.
    rng : Whatever ``numpy.random.default_rng`` takes.
    progress : Whether to show a progress bar. By default one appears on long work.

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
        plan = Plan(PILOT_ROWS, size, None, {}, balanced=isinstance(kind, Logistic))
        run = Run(dataset, likelihood, plan, generator(rng), solver_type)
        if size >= run.level_counts.n:
            run.take_usual_steps()
        elif size <= (width := len(run.design.names)):
            raise SsppyError(f"size must be more than the formula's {width} columns, not {size}.")
        else:
            pilot = steering_pilot(run)
            scores = mixed_scores(run, pilot, partial(_measures, kind, run))
            if plan.balanced:
                run.take_pilot(size, balanced=False, floors_only=True)
            guess = solve_scale(scores(pilot.frame()), size, pilot.weights)
            run.take_draw(scores, size, min(guess, 10 * size / run.level_counts.n))
        estimator = Estimator(run.solver, run.design, Pool.of(run.stages, run.dataset.variables, run.model))
        return Coreset(
            kind,
            estimator,
            run.dataset,
            call=call,
            nobs=run.level_counts.n,
            size=size,
            notes=usage_notes(run.level_counts),
        )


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


def _measures(kind: CoresetLoss, run: Run, pilot: Sample, rows: AllRows) -> MeasureShares:
    sensitivity = Sensitivity.learn(kind.power, isinstance(kind, PowerLoss), pilot, rows)
    if isinstance(kind, Poisson):
        # Sensitivity bounds the loss everywhere. The rest of the draw goes where it sharpens the minimum.
        return [(0.15, sensitivity), (0.85, _by_influence(run, pilot))]
    if isinstance(kind, Logistic):
        # The root alone would often miss a few far rows in a small coreset, and a rare class in any.
        by_class = partial(_by_class, run.model, 1 / np.maximum(run.class_counts, 1))
        return [(0.5, partial(_root, sensitivity)), (0.25, sensitivity), (0.25, by_class)]
    return [(1.0, sensitivity)]


def _root(measure: Measure, block: Block, observed: Response) -> np.ndarray:
    return np.sqrt(measure(block, observed))


def _by_class(model: Model, values: np.ndarray, block: Block, observed: Response) -> np.ndarray:
    return values.take(model.class_of(observed.y))


def _by_influence(run: Run, pilot: Sample) -> Measure:
    """Each row's pull on the pilot's fit, in the metric of the loss."""
    model, reduced, coef = run.model, without_aliased(pilot), np.zeros(len(pilot.basis))
    coef[reduced.basis.columns] = run.solver.fit(reduced)
    least = 0.05 * model.null_predictor(pilot.observed)[0] + 1e-12
    information = pilot.block.gram(pilot.weights * model.curvature(np.maximum(pilot.eta(coef), least))[0, 0])
    ridge = np.diag(information).mean() / len(pilot) * np.eye(len(coef))
    return partial(_influence, model, coef, least, pilot.basis.quadratic(inverse_of(information + ridge)))


def _influence(
    model: Model, coef: np.ndarray, least: float, length: Quadratic, block: Block, observed: Response
) -> np.ndarray:
    eta = np.maximum(predictors(block, coef, observed.offset), least)
    return np.abs(model.score(eta, observed.y)[0]) * np.sqrt(length(block)) + 1e-100
