"""ssp_glm."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from ssppy.errors import SsppyError
from ssppy.formula.dataset import open_dataset
from ssppy.likelihoods.binomial import Binomial
from ssppy.likelihoods.families import glm_for
from ssppy.options import check_choice, check_control, public
from ssppy.replay.glm import replay_glm
from ssppy.replay.table import ReplayTable
from ssppy.results.summary import call_text
from ssppy.subsampling.criteria import a_optimal, absolute_score, by_residual, l_optimal
from ssppy.subsampling.fitting import fit_subsample
from ssppy.subsampling.result import SubsampleFit
from ssppy.subsampling.sizes import Sizes
from ssppy.subsampling.two_step import Criterion, draw_subsample, is_with_replacement

_CRITERIA = {
    "optL": Criterion(partial(l_optimal, absolute_score)),
    "optA": Criterion(partial(a_optimal, absolute_score)),
    "LCC": Criterion(partial(by_residual, absolute_score), has_norm=False),
    "uniform": None,
}


@public
def ssp_glm(
    formula: str,
    data: Any,
    n_plt: int | None = None,
    n_ssp: int | None = None,
    family: Any = "binomial",
    criterion: str = "optL",
    sampling_method: str = "poisson",
    likelihood: str = "weighted",
    *,
    weights: Any = None,
    cluster: Any = None,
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
    formula : str
        R's formula, such as ``"late ~ carrier + log(distance)"``.
    data : table or path
        A pandas, polars or Arrow table, a path or glob, ``ssppy.scan(...)``, or a Dask frame.
    n_plt, n_ssp : int, optional
        The expected sizes of the pilot and of the second draw. The defaults are 1,000 and 5,000, or 20 and 100 per
        coefficient if that is more. "uniform" makes one draw of their sum.
    family : str or statsmodels family
        As for `glm`, such as "poisson", "Gamma(link='log')" or "negative.binomial".
    criterion : {"optL", "optA", "LCC", "uniform"}
        The scores that rows are drawn by.
    sampling_method : {"poisson", "withReplacement"}
        Whether each row is drawn on its own, or a fixed number with replacement.
    likelihood : {"weighted", "logOddsCorrection", "auto"}
        "logOddsCorrection" needs a binary logistic model and the "poisson" draw. "auto" is that unless a test finds
        the model wrong.
    weights : str or array_like, optional
        Prior weights: a column's name, an expression, or an array.
    cluster : str, array_like or list, optional
        Gives clustered errors, as for `glm`. `refine` keeps them.
    subset : str or array_like, optional
        A boolean mask, or a condition such as ``"origin == 'JFK'"``.
    control : dict, optional
        ``alpha``, the share of uniform sampling mixed in, and ``b``, R's cap on the scores.
    contrasts : dict, optional
        Such as ``{"g": "contr.sum"}``.
    rng : int or numpy.random.Generator, optional
        Whatever ``numpy.random.default_rng`` takes.
    replay : int or RStream, optional
        Give the numbers that R gives after ``set.seed``, defects included. It needs `n_plt` and `n_ssp`.
    progress : bool, optional
        Whether to show a progress bar. By default one appears on long work.

    Returns
    -------
    SubsampleFit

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
    call, started = call_text("ssp_glm", locals()), time.perf_counter()
    model, scoring = glm_for(family), _CRITERIA[check_choice("criterion", criterion, _CRITERIA)]
    sizes = Sizes.checked(n_plt, n_ssp, adds_n_plt=scoring is None)
    replaced = is_with_replacement(sampling_method)
    check_choice("likelihood", likelihood, ["weighted", "logOddsCorrection", "auto"])
    with open_dataset(
        formula, data, subset=subset, weights=weights, cluster=cluster, contrasts=contrasts, progress=progress
    ) as dataset:
        if replay is not None:
            (n_plt, n_ssp), table = sizes.for_replay(), ReplayTable(dataset, model, replay, rng)
            conditional, control = likelihood == "logOddsCorrection", check_control(control, alpha=0.01, b=2)
            return replay_glm(table, call, n_plt, n_ssp, criterion, replaced, conditional, control)
        control = check_control(control, alpha=0.1, b=None)
        subsample = draw_subsample(dataset, model, sizes, scoring, control, rng, with_replacement=replaced)
        fitted = subsample.population.model
        if replaced or not (isinstance(fitted, Binomial) and fitted.canonical and fitted.binary):
            if likelihood == "logOddsCorrection" and scoring:
                raise SsppyError(
                    'likelihood="logOddsCorrection" needs a binary response, the logit link and '
                    'sampling_method="poisson". Use likelihood="weighted".'
                )
            likelihood = "weighted"
        return fit_subsample(subsample, call, started, likelihood)
