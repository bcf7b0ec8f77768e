"""ssp_relogit."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from ssppy.formula.dataset import open_dataset
from ssppy.likelihoods.families import glm_for
from ssppy.options import check_choice, check_control, public
from ssppy.replay.relogit import replay_relogit
from ssppy.replay.table import ReplayTable
from ssppy.results.summary import call_text
from ssppy.subsampling.criteria import a_optimal, absolute_score, by_residual, l_optimal, non_event_residual
from ssppy.subsampling.fitting import fit_subsample
from ssppy.subsampling.result import SubsampleFit
from ssppy.subsampling.sizes import Sizes
from ssppy.subsampling.two_step import Criterion, draw_subsample

_CRITERIA = {
    "optL": Criterion(partial(l_optimal, non_event_residual)),
    "optA": Criterion(partial(a_optimal, non_event_residual)),
    "LCC": Criterion(partial(by_residual, absolute_score), has_norm=False),
    "uniform": None,
}


@public
def ssp_relogit(
    formula: str,
    data: Any,
    n_plt: int | None = None,
    n_ssp: int | None = None,
    criterion: str = "optL",
    likelihood: str = "auto",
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
    """Fit a logistic model of rare events on every event and a subsample of the rest. R's ``ssp.relogit``.

    Parameters
    ----------
    n_plt, n_ssp : int, optional
        The expected size of the pilot, and the expected number of non-events in the second draw. The defaults are
        those of `ssp_glm`.
    criterion : {"optL", "optA", "LCC", "uniform"}
        The scores that non-events are drawn by.
    likelihood : {"auto", "logOddsCorrection", "weighted"}
        "logOddsCorrection" is the more precise if the model is true, and "weighted" follows the fit of all rows even
        if it is not. "auto" is the first unless a test finds that they disagree.

    Other Parameters
    ----------------
    formula, data, weights, cluster, subset, control, contrasts, rng, replay, progress
        As for `ssp_glm`.

    Returns
    -------
    SubsampleFit
        With `N1`, `N0` and `y_count_ssp`.

    Examples
    --------
    >>> import numpy as np, ssppy
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=200_000)
    >>> data = {"x": x, "y": rng.random(x.size) < 1 / (1 + np.exp(6 - x))}
    >>> fit = ssppy.ssp_relogit("y ~ x", data, 500, 2000, rng=1)
    >>> fit.coef.round().to_dict(), fit.y_count_ssp == fit.N1
    ({'Intercept': -6.0, 'x': 1.0}, True)
    """
    call, started = call_text("ssp_relogit", locals()), time.perf_counter()
    model, sizes = glm_for("binomial"), Sizes.checked(n_plt, n_ssp)
    scoring = _CRITERIA[check_choice("criterion", criterion, _CRITERIA)]
    check_choice("likelihood", likelihood, ["auto", "logOddsCorrection", "weighted"])
    with open_dataset(
        formula, data, subset=subset, weights=weights, cluster=cluster, contrasts=contrasts, progress=progress
    ) as dataset:
        if replay is not None:
            (n_plt, n_ssp), table = sizes.for_replay(), ReplayTable(dataset, model, replay, rng)
            control = check_control(control, alpha=0, b=2)
            return replay_relogit(table, call, n_plt, n_ssp, criterion, likelihood != "weighted", control)
        control = check_control(control, alpha=0.0, b=None)
        subsample = draw_subsample(dataset, model, sizes, scoring, control, rng, rare_events=True)
        return fit_subsample(subsample, call, started, likelihood, uniform_non_events=scoring is None)
