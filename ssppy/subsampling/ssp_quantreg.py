"""ssp_quantreg."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ssppy.errors import SsppyError
from ssppy.formula.dataset import open_dataset
from ssppy.inference.quantile import QuantileSolver
from ssppy.likelihoods.quantile import Quantile
from ssppy.options import check_choice, check_control, check_count, check_flag, check_range, public
from ssppy.replay.quantreg import replay_quantreg
from ssppy.replay.table import ReplayTable
from ssppy.results.summary import call_text
from ssppy.subsampling.fitting import fit_subsample
from ssppy.subsampling.quantile_criteria import quantile_optimal
from ssppy.subsampling.result import SubsampleFit
from ssppy.subsampling.sizes import Sizes
from ssppy.subsampling.two_step import Criterion, draw_subsample, is_with_replacement


@public
def ssp_quantreg(
    formula: str,
    data: Any,
    n_plt: int | None = None,
    n_ssp: int | None = None,
    tau: float | Sequence[float] = 0.5,
    B: int = 5,
    boot: bool = True,
    criterion: str = "optL",
    sampling_method: str = "withReplacement",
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
    """Fit a quantile regression on an optimal subsample. R's ``ssp.quantreg``.

    Parameters
    ----------
    tau : float or list of float
        The quantiles. One draw serves a list; `coef` then has a column for each, and `cov` covers them jointly.
    B : int
        As in R, ``B * n_ssp`` rows are drawn. They are fitted once, together with the pilot. The default `n_ssp`
        makes that product the default size of `ssp_glm`.
    boot : bool
        It matters only under `replay`, where R's covariance comes from B separate fits.
    criterion : {"optL", "uniform"}
        The scores that rows are drawn by.
    likelihood : {"weighted"}
        R's only choice.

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
    >>> x = rng.uniform(1, 3, size=100_000)
    >>> data = {"x": x, "y": x * rng.uniform(0, 4, size=x.size)}
    >>> fit = ssppy.ssp_quantreg("y ~ x", data, 500, 1000, tau=[0.25, 0.75], rng=1)
    >>> fit.coef.loc["x"].round().to_dict()
    {0.25: 1.0, 0.75: 3.0}
    """
    call, started = call_text("ssp_quantreg", locals()), time.perf_counter()
    sizes = Sizes.checked(n_plt, n_ssp, times=check_count("B", B))
    taus = [check_range("tau", each, 0, 1, "()") for each in np.ravel(tau).tolist()]
    if not taus or len(set(taus)) < len(taus):
        raise SsppyError(f"tau must be a quantile or a list of distinct ones, not {tau!r}.")
    check_flag("boot", boot)
    check_choice("criterion", criterion, ["optL", "uniform"])
    check_choice("likelihood", likelihood, ["weighted"])
    replaced = is_with_replacement(sampling_method)
    with open_dataset(
        formula, data, subset=subset, weights=weights, cluster=cluster, contrasts=contrasts, progress=progress
    ) as dataset:
        if replay is not None:
            (n_plt, n_ssp), table = sizes.for_replay(), ReplayTable(dataset, Quantile(tau), replay, rng, QuantileSolver)
            replicates, control = sizes.times if boot else 1, check_control(control, alpha=0, b=2)
            size = n_ssp * sizes.times // replicates
            return replay_quantreg(table, call, n_plt, size, replicates, criterion == "optL", replaced, control)
        scoring = Criterion(quantile_optimal) if criterion == "optL" else None
        control = check_control(control, alpha=0.0, b=None)
        subsample = draw_subsample(
            dataset, Quantile(tau), sizes, scoring, control, rng, solver_type=QuantileSolver, with_replacement=replaced
        )
        return replace(fit_subsample(subsample, call, started), tau=taus if np.ndim(tau) else taus[0])
