"""ssp_softmax."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from ssppy.errors import SsppyError
from ssppy.formula.dataset import open_dataset
from ssppy.likelihoods.softmax import Softmax
from ssppy.options import check_choice, check_control, public
from ssppy.replay.softmax import replay_softmax
from ssppy.replay.table import ReplayTable
from ssppy.results.summary import call_text
from ssppy.subsampling.fitting import fit_subsample
from ssppy.subsampling.result import SubsampleFit
from ssppy.subsampling.sizes import Sizes
from ssppy.subsampling.softmax_criteria import luc, optimal
from ssppy.subsampling.two_step import Criterion, draw_subsample, is_with_replacement


@public
def ssp_softmax(
    formula: str,
    data: Any,
    n_plt: int | None = None,
    n_ssp: int | None = None,
    criterion: str = "MSPE",
    sampling_method: str = "poisson",
    likelihood: str = "auto",
    constraint: str = "summation",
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
    """Fit a multinomial logistic model on an optimal subsample. R's ``ssp.softmax``.

    The response may be text, a factor or whole numbers. `coef` has a column for each class but the first, which
    is the baseline; `coef_sum` has one for every class, and sums to zero over them.

    Parameters
    ----------
    criterion : {"MSPE", "optA", "optL", "LUC", "uniform"}
        The scores that rows are drawn by. "MSPE" minimises the error of the predicted probabilities.
    likelihood : {"auto", "MSCLE", "weighted"}
        "MSCLE" is the more precise if the model is true, and needs the "poisson" draw. "weighted" follows the fit of
        all rows even if it is not. "auto" is the first unless a test finds that they disagree.
    constraint : {"summation", "baseline"}
        The coefficients whose error "optA" and "optL" minimise.

    Other Parameters
    ----------------
    formula, data, n_plt, n_ssp, sampling_method, weights, cluster, subset, control, contrasts, rng, replay, progress
        As for `ssp_glm`.

    Returns
    -------
    SubsampleFit

    Examples
    --------
    >>> import numpy as np, ssppy
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=100_000)
    >>> utility = np.outer(x, [0, 1, -1]) + rng.gumbel(size=(x.size, 3))
    >>> data = {"x": x, "mode": np.array(["bus", "car", "foot"])[utility.argmax(axis=1)]}
    >>> ssppy.ssp_softmax("mode ~ x", data, 500, 2000, rng=1).coef.loc["x"].round().to_dict()
    {'car': 1.0, 'foot': -1.0}
    """
    call, started = call_text("ssp_softmax", locals()), time.perf_counter()
    check_choice("criterion", criterion, ["MSPE", "optA", "optL", "LUC", "uniform"])
    check_choice("likelihood", likelihood, ["auto", "MSCLE", "weighted"])
    sum_zero = check_choice("constraint", constraint, ["summation", "baseline"]) == "summation"
    replaced, one_draw = is_with_replacement(sampling_method), criterion == "uniform"
    sizes = Sizes.checked(n_plt, n_ssp, adds_n_plt=one_draw)
    if replaced and likelihood == "MSCLE" and not one_draw:
        raise SsppyError('likelihood="MSCLE" needs sampling_method="poisson". Use likelihood="weighted".')
    with open_dataset(
        formula, data, subset=subset, weights=weights, cluster=cluster, contrasts=contrasts, progress=progress
    ) as dataset:
        if replay is not None:
            (n_plt, n_ssp), table = sizes.for_replay(), ReplayTable(dataset, Softmax(), replay, rng)
            conditional, control = likelihood != "weighted" and not replaced, check_control(control, alpha=0, b=2)
            return replay_softmax(table, call, n_plt, n_ssp, criterion, replaced, conditional, sum_zero, control)
        scoring = None if one_draw else Criterion(partial(optimal, criterion, sum_zero))
        if criterion == "LUC":
            scoring = Criterion(partial(luc, sizes.n_ssp), has_norm=False)
        control = check_control(control, alpha=0.1, b=None)
        subsample = draw_subsample(dataset, Softmax(), sizes, scoring, control, rng, with_replacement=replaced)
        return fit_subsample(subsample, call, started, "weighted" if replaced or one_draw else likelihood)
