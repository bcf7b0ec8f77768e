"""mr_regression."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from ssppy.bayes.priors import check_prior
from ssppy.errors import SsppyError
from ssppy.exact.online_glm import working_factor
from ssppy.formula.dataset import Dataset, open_dataset
from ssppy.inference.estimate import Estimate
from ssppy.inference.robust import COV_TYPES
from ssppy.likelihoods.glm import Glm, glm_for
from ssppy.merge_reduce.block_average import is_linear
from ssppy.merge_reduce.merged import Merged
from ssppy.merge_reduce.result import APPROACHES, BayesFit, MergedFit, Request
from ssppy.options import check_choice, check_count, check_flag, public
from ssppy.replay.merge_reduce import replay_merge_reduce
from ssppy.results.summary import call_text
from ssppy.sampling.pool import Pool
from ssppy.sampling.uniforms import RowUniforms, generator
from ssppy.solvers.least_squares import exact_factor
from ssppy.subsampling.estimator import Estimator
from ssppy.subsampling.pipeline import draw_pilot, survey_population
from ssppy.subsampling.refine_steps import exact_estimate

_START_ROWS = 20_000


@public
def mr_regression(
    formula: str,
    data: Any,
    obs_per_block: int | None = None,
    approach: str = "3",
    *,
    family: Any = None,
    weights: Any = None,
    cov_type: str | None = None,
    prior: Any = None,
    sampler: Mapping[str, Any] | None = None,
    subset: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    rng: Any = None,
    replay: bool | None = None,
    progress: bool | None = None,
) -> MergedFit:
    """Fit a linear model or GLM by Merge & Reduce. R's ``mrfrequentist`` and ``mrbayes``.

    Parameters
    ----------
    formula : R's formula, such as ``"price ~ cut + log(carat)"``.
    data : A pandas, polars or Arrow table, a path or glob, ``ssppy.scan(...)``, or a Dask frame.
    obs_per_block : The most rows in a block, for approaches "1" and "2". By default 10,000, or 200 for each
        coefficient if that is more.
    approach : "3", the exact fit of all rows; "1", the average of block fits; or "2", its Bayesian form.
    family : One of R's names, or a statsmodels family with any link. By default the model is linear.
    weights : Prior weights, as a column's name or an array.
    cov_type : "nonrobust", the default, or the robust "HC0", "HC1", "HC2" or "HC3".
    prior : For approach "2": "flat", the default, ``NormalPrior``, ``QNormalPrior`` or ``HierarchicalPrior``.
    sampler : For priors that need PyMC, arguments of ``pymc.sample``, such as ``{"draws": 2000}``.
    subset : A boolean mask, or a condition such as ``"origin == 'JFK'"``.
    contrasts : Such as ``{"g": "contr.sum"}``.
    rng : Whatever ``numpy.random.default_rng`` takes. It deals the rows to blocks.
    replay : True keeps R's consecutive blocks and R's arithmetic, defects included.
    progress : Whether to show a progress bar. By default one appears on long work.

    Examples
    --------
    >>> import ssppy
    >>> fit = ssppy.mr_regression("y ~ g", {"g": ["a", "b", "a", "b"], "y": [1, 3, 1, 3]})
    >>> fit = fit.update({"g": ["a", "c", "a", "c"], "y": [1, 6, 1, 6]})
    >>> fit.coef.round(6).to_dict()
    {'Intercept': 1.0, 'g[T.b]': 2.0, 'g[T.c]': 5.0}
    """
    call = call_text("mr_regression", locals())
    approach = check_choice("approach", str(approach) if type(approach) is int else approach, APPROACHES)
    size = None if obs_per_block is None else check_count("obs_per_block", obs_per_block)
    cov_type = check_choice("cov_type", "nonrobust" if cov_type is None else cov_type, COV_TYPES)
    model, stream = glm_for("gaussian" if family is None else family), RowUniforms.drawn_from(generator(rng))
    if approach != "2" and (prior is not None or sampler is not None):
        raise SsppyError('prior and sampler go with approach="2". For the exact fit, call .posterior(prior).')
    if sampler is not None and not isinstance(sampler, Mapping):
        raise SsppyError(f"sampler must be a dict such as {{'draws': 2000}}, not {sampler!r}.")
    if replay := replay is not None and check_flag("replay", replay):
        beyond_r = {
            "family": family,
            "weights": weights,
            "subset": subset,
            "prior": prior,
            "sampler": sampler,
        }
        beyond_r["cov_type"] = None if cov_type == "nonrobust" else cov_type
        if given := [name for name, value in beyond_r.items() if value is not None]:
            raise SsppyError(f"R has no {given[0]} here, so it cannot go with replay=True.")
    with open_dataset(formula, data, subset=subset, weights=weights, contrasts=contrasts, progress=progress) as dataset:
        head = dataset.source.head(dataset.variables.columns())
        head_rows = dataset.source.to_frame(head.take(np.arange(min(len(head), 6))))
        request = Request(call, approach, size, check_prior(prior), dict(sampler or {}), head_rows)
        if replay:
            return cast(MergedFit, replay_merge_reduce(dataset, request))
        merged = Merged.of(model, exact_factor(dataset)) if is_linear(model) else _exact_glm(model, dataset)
        if approach == "3":
            merged = merged.with_covariance(dataset.with_missing_only_in(merged.whole.level_counts.missing), cov_type)
        else:
            merged = merged.averaged(dataset, size, cov_type, stream)
    return (BayesFit if approach == "2" else MergedFit)(merged, request, dataset)


def _exact_glm(model: Glm, dataset: Dataset) -> Merged:
    """refine() from a pilot, whose seed is fixed. The steps on all rows leave no trace of it."""
    run = survey_population(dataset, model, _START_ROWS, True, RowUniforms.drawn_from(np.random.default_rng(0)))
    balanced = bool(np.count_nonzero(run.class_counts) > 1)
    stage = draw_pilot(run, _START_ROWS, balanced)
    model, dataset = cast(Glm, run.model), run.dataset
    estimator = Estimator(run.solver, run.design, Pool.of([stage], dataset.variables, model))
    start = Estimate(estimator.sample.basis, run.solver.pilot(estimator.sample), np.empty((0, 0)))
    # The solver stops sooner the more rows it is told of.
    exact = exact_estimate(estimator, dataset, start, min(run.n, 10_000), robust=False)
    return Merged.of(model, working_factor(model, dataset, exact.basis, exact.coef, run.level_counts), exact)
