"""ssp_quantreg."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ssppy.errors import SsppyError
from ssppy.formula.dataset import open_dataset
from ssppy.options import check_choice, check_control, check_count, check_flag, check_range, public
from ssppy.replay.quantreg import replay_quantreg
from ssppy.replay.table import ReplayTable
from ssppy.results.summary import call_text
from ssppy.sampling.uniforms import generator
from ssppy.solvers.quantile import Quantile, QuantileSolver
from ssppy.subsampling.criteria import absolute_score, l_optimal
from ssppy.subsampling.pipeline import Plan, Run, is_with_replacement
from ssppy.subsampling.result import SubsampleFit
from ssppy.subsampling.sizing import Size


@public
def ssp_quantreg(
    formula: str,
    data: Any,
    n_plt: int,
    n_ssp: int,
    tau: float | Sequence[float] = 0.5,
    B: int = 5,
    boot: bool = True,
    criterion: str = "optL",
    sampling_method: str = "withReplacement",
    likelihood: str = "weighted",
    *,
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
    tau : A quantile, or a list of them. One draw serves a list; `coef` then has a column for each, and `cov`
        covers them jointly.
    B : As in R, ``B * n_ssp`` rows are drawn. They are fitted once, together with the pilot.
    boot : Matters only under `replay`, where R's covariance comes from B separate fits.
    criterion : "optL" or "uniform".

    The other arguments are those of `ssp_glm`.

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
    call = call_text("ssp_quantreg", locals())
    n_plt, n_ssp, B = check_count("n_plt", n_plt), check_count("n_ssp", n_ssp), check_count("B", B)
    taus = [check_range("tau", each, 0, 1, "()") for each in np.ravel(tau).tolist()]
    if not taus or len(set(taus)) < len(taus):
        raise SsppyError(f"tau must be a quantile or a list of distinct ones, not {tau!r}.")
    check_flag("boot", boot)
    check_choice("criterion", criterion, ["optL", "uniform"])
    check_choice("likelihood", likelihood, ["weighted"])
    replaced = is_with_replacement(sampling_method)
    with open_dataset(formula, data, subset=subset, contrasts=contrasts, progress=progress) as dataset:
        if replay is not None:
            table, replicates = ReplayTable(dataset, Quantile(tau), replay, rng, QuantileSolver), B if boot else 1
            size, control = n_ssp * B // replicates, check_control(control, alpha=0, b=2)
            return replay_quantreg(table, call, n_plt, size, replicates, criterion == "optL", replaced, control)
        scoring = partial(l_optimal, absolute_score) if criterion == "optL" else None
        plan = Plan(
            n_plt,
            B * n_ssp,
            scoring,
            check_control(control, alpha=0.0, b=None),
            scores_see_gaps=bool(scoring),
            with_replacement=replaced,
        )
        run = Run(dataset, Quantile(tau), plan, generator(rng), QuantileSolver)
        return run.take_usual_steps().result(call, Size(times=B), tau=tau)
