"""ssp_glm."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ssppy.errors import SsppyError
from ssppy.formula.dataset import open_dataset
from ssppy.likelihoods.glm import Binomial, glm_for
from ssppy.options import check_choice, check_control, check_count, public
from ssppy.replay.glm import replay_glm
from ssppy.replay.table import ReplayTable
from ssppy.results.summary import call_text
from ssppy.sampling.uniforms import generator
from ssppy.subsampling.criteria import a_optimal, absolute_score, by_residual, l_optimal
from ssppy.subsampling.pipeline import Criterion, Plan, Run, is_with_replacement
from ssppy.subsampling.result import SubsampleFit
from ssppy.subsampling.sizing import Size

_CRITERIA: dict[str, Criterion | None] = {
    "optL": partial(l_optimal, absolute_score),
    "optA": partial(a_optimal, absolute_score),
    "LCC": partial(by_residual, absolute_score),
    "uniform": None,
}


@public
def ssp_glm(
    formula: str,
    data: Any,
    n_plt: int,
    n_ssp: int,
    family: Any = "binomial",
    criterion: str = "optL",
    sampling_method: str = "poisson",
    likelihood: str = "weighted",
    *,
    weights: Any = None,
    subset: Any = None,
    control: Mapping[str, Any] | None = None,
    contrasts: Mapping[str, Any] | None = None,
    rng: Any = None,
    replay: Any = None,
    progress: bool | None = None,
) -> SubsampleFit:
    """Fit a generalised linear model on an optimal subsample. R's ``ssp.glm``.

    Parameters
    ----------
    formula : R's formula, such as ``"late ~ carrier + log(distance)"``.
    data : A pandas, polars or Arrow table, a path or glob, ``ssppy.scan(...)``, or a Dask frame.
    n_plt, n_ssp : Expected sizes of the pilot and of the second draw. "uniform" makes one draw of their sum.
    family : "binomial", "quasibinomial", "poisson", "quasipoisson", "Gamma", "gaussian", "inverse.gaussian",
        or a statsmodels family with any link.
    criterion : "optL", "optA", "LCC" or "uniform".
    sampling_method : "poisson" or "withReplacement".
    likelihood : "weighted"; or, for a binary logistic model drawn by "poisson", "logOddsCorrection" or "auto",
        which is that unless a test finds the model wrong.
    weights : Prior weights, as a column's name or an array.
    subset : A boolean mask, or a condition such as ``"origin == 'JFK'"``.
    control : ``alpha``, the share of uniform sampling mixed in, and ``b``, R's cap on the scores.
    contrasts : Such as ``{"g": "contr.sum"}``.
    rng : Whatever ``numpy.random.default_rng`` takes.
    replay : A seed or an ``RStream``: give R's very numbers after ``set.seed``, defects included.
    progress : Whether to show a progress bar. By default one appears on long work.

    Examples
    --------
    >>> import numpy as np, ssppy
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=100_000)
    >>> data = {"x": x, "y": rng.poisson(np.exp(1 + 0.5 * x))}
    >>> fit = ssppy.ssp_glm("y ~ x", data, 500, 2000, family="poisson", rng=1)
    >>> fit.coef.round(1).to_dict()
    {'Intercept': 1.0, 'x': 0.5}
    """
    call = call_text("ssp_glm", locals())
    n_plt, n_ssp, model = check_count("n_plt", n_plt), check_count("n_ssp", n_ssp), glm_for(family)
    scoring = _CRITERIA[check_choice("criterion", criterion, _CRITERIA)]
    replaced = is_with_replacement(sampling_method)
    check_choice("likelihood", likelihood, ["weighted", "logOddsCorrection", "auto"])
    with open_dataset(formula, data, subset=subset, weights=weights, contrasts=contrasts, progress=progress) as dataset:
        if replay is not None:
            table, conditional = ReplayTable(dataset, model, replay, rng), likelihood == "logOddsCorrection"
            control = check_control(control, alpha=0.01, b=2)
            return replay_glm(table, call, n_plt, n_ssp, criterion, replaced, conditional, control)
        plan = Plan(
            n_plt,
            n_ssp if scoring else n_plt + n_ssp,
            scoring,
            check_control(control, alpha=0.1, b=None),
            balanced=isinstance(model, Binomial),
            scores_see_gaps=criterion in ("optL", "optA"),
            with_replacement=replaced,
        )
        run = Run(dataset, model, plan, generator(rng))
        if likelihood != "weighted":
            is_logistic = isinstance(run.model, Binomial) and run.model.canonical and run.model.binary
            if is_logistic and not replaced:
                run.plan = replace(plan, likelihood=likelihood)
            elif likelihood != "auto" and scoring:
                raise SsppyError(
                    'likelihood="logOddsCorrection" needs a binary response, the logit link and '
                    'sampling_method="poisson". Use likelihood="weighted".'
                )
        return run.take_usual_steps().result(call, Size(plus=0 if scoring else n_plt))
