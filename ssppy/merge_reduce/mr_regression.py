"""mr_regression."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ssppy.bayes.priors import check_prior
from ssppy.errors import SsppyError
from ssppy.exact.fitting import fit_all_rows
from ssppy.exact.result import ExactFit
from ssppy.formula.dataset import open_dataset
from ssppy.inference.sandwich import checked_cov_type
from ssppy.inference.solver import Solver
from ssppy.likelihoods.families import glm_for
from ssppy.merge_reduce.averaging import Averaging
from ssppy.merge_reduce.result import APPROACHES, BlockFit
from ssppy.options import check_choice, check_count, check_flag, public
from ssppy.replay.merge_reduce import replay_merge_reduce
from ssppy.results.summary import call_text
from ssppy.sampling.uniforms import RowUniforms, generator


@public
def mr_regression(
    formula: str,
    data: Any,
    obs_per_block: int | None = None,
    approach: str = "3",
    *,
    family: Any = None,
    weights: Any = None,
    cluster: Any = None,
    cov_type: str | None = None,
    prior: Any = None,
    sampler: Mapping[str, Any] | None = None,
    subset: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    rng: Any = None,
    replay: bool | None = None,
    progress: bool | None = None,
) -> ExactFit | BlockFit:
    """Fit a linear model or GLM by Merge & Reduce. R's ``mrfrequentist`` and ``mrbayes``.

    Parameters
    ----------
    formula : str
        R's formula, such as ``"price ~ cut + log(carat)"``.
    data : table, path or other source
        As for `glm`.
    obs_per_block : int, optional
        The most rows in a block, for approaches "1" and "2". By default 10,000, or 200 for each coefficient if that
        is more.
    approach : {"3", "1", "2"}
        "3" is `glm`, the exact fit of all rows; "1" the average of block fits; "2" its Bayesian form.
    family, weights, cov_type, subset, contrasts, progress
        As for `glm`. By default the model is linear.
    cluster : str, array_like or list, optional
        As for `glm`, under approach "3".
    prior : "flat", NormalPrior, QNormalPrior or HierarchicalPrior, optional
        For approach "2".
    sampler : dict, optional
        For priors that need PyMC, arguments of ``pymc.sample``, such as ``{"draws": 2000}``.
    rng : int or numpy.random.Generator, optional
        Deals the rows to blocks.
    replay : bool, optional
        True keeps R's consecutive blocks and R's arithmetic, defects included.

    Returns
    -------
    ExactFit or BlockFit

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
    cov_type = checked_cov_type(cov_type, cluster)
    if cluster is not None and approach != "3":
        raise SsppyError('cluster goes with approach="3", since the others treat their blocks as independent.')
    model, stream = glm_for("gaussian" if family is None else family), RowUniforms.drawn_from(generator(rng))
    if approach != "2" and (prior is not None or sampler is not None):
        raise SsppyError('prior and sampler go with approach="2". For the exact fit, call .posterior(prior).')
    if sampler is not None and not isinstance(sampler, Mapping):
        raise SsppyError(f"sampler must be a dict such as {{'draws': 2000}}, not {sampler!r}.")
    if replay := replay is not None and check_flag("replay", replay):
        beyond_r = {
            "family": family,
            "weights": weights,
            "cluster": cluster,
            "subset": subset,
            "prior": prior,
            "sampler": sampler,
        }
        beyond_r["cov_type"] = None if cov_type == "nonrobust" else cov_type
        if given := [name for name, value in beyond_r.items() if value is not None]:
            raise SsppyError(f"R has no {given[0]} here, so it cannot go with replay=True.")
    checked_prior = check_prior(prior)
    with open_dataset(
        formula, data, subset=subset, weights=weights, cluster=cluster, contrasts=contrasts, progress=progress
    ) as dataset:
        head = dataset.source.head(dataset.variables.columns())
        head_rows = dataset.source.to_frame(head.take(np.arange(min(len(head), 6))))
        if replay:
            return replay_merge_reduce(dataset, approach, size, call, head_rows)
        whole = fit_all_rows(dataset, Solver(model), cov_type if approach == "3" else "nonrobust", call)
        if approach == "3":
            return replace(whole, obs_per_block=size, data_head=head_rows)
        return BlockFit.of(
            Averaging.of(whole, size, cov_type, stream),
            dataset=dataset,
            model_call=call,
            approach=approach,
            asked_per_block=size,
            prior=checked_prior if approach == "2" else None,
            sampler=dict(sampler or {}),
            data_head=head_rows,
        )
