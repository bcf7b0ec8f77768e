"""ssp_relogit."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from ssppy.errors import DataError
from ssppy.formula.dataset import open_dataset
from ssppy.likelihoods.glm import glm_for
from ssppy.options import check_choice, check_control, check_count, public
from ssppy.replay.relogit import replay_relogit
from ssppy.replay.table import ReplayTable
from ssppy.results.summary import call_text
from ssppy.sampling.uniforms import generator
from ssppy.subsampling.criteria import a_optimal, absolute_score, by_residual, l_optimal, worth_of_non_event
from ssppy.subsampling.pipeline import Criterion, Plan, Run
from ssppy.subsampling.result import SubsampleFit

_CRITERIA: dict[str, Criterion | None] = {
    "optL": partial(l_optimal, worth_of_non_event),
    "optA": partial(a_optimal, worth_of_non_event),
    "LCC": partial(by_residual, absolute_score),
    "uniform": None,
}


@public
def ssp_relogit(
    formula: str,
    data: Any,
    n_plt: int,
    n_ssp: int,
    criterion: str = "optL",
    likelihood: str = "auto",
    *,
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
    n_plt, n_ssp : Expected size of the pilot, and number of non-events in the second draw.
    criterion : "optL", "optA", "LCC" or "uniform".
    likelihood : "logOddsCorrection" is the more precise if the model is true, and "weighted" follows the
        full-data fit even if it is not. "auto" is the first unless a test finds that they disagree.

    The other arguments are those of `ssp_glm`. The result adds `N1`, `N0` and `y_count_ssp`.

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
    call = call_text("ssp_relogit", locals())
    n_plt, n_ssp = check_count("n_plt", n_plt), check_count("n_ssp", n_ssp)
    scoring = _CRITERIA[check_choice("criterion", criterion, _CRITERIA)]
    check_choice("likelihood", likelihood, ["auto", "logOddsCorrection", "weighted"])
    with open_dataset(formula, data, subset=subset, contrasts=contrasts, progress=progress) as dataset:
        if replay is not None:
            table, control = (
                ReplayTable(dataset, glm_for("binomial"), replay, rng),
                check_control(control, alpha=0, b=2),
            )
            return replay_relogit(table, call, n_plt, n_ssp, criterion, likelihood != "weighted", control)
        control = check_control(control, alpha=0.0, b=None)
        plan = Plan(
            n_plt,
            n_ssp,
            scoring,
            control,
            balanced=True,
            keeps_events=True,
            conditional_pilot=True,
            scores_see_gaps=criterion in ("optL", "optA"),
            likelihood=likelihood,
        )
        run = Run(dataset, glm_for("binomial"), plan, generator(rng))
        if len(run.model.classes) > 2:
            raise DataError(
                f"ssp_relogit needs a binary response, but {dataset.variables.response} has proportions. Use ssp_glm."
            )
        return run.take_usual_steps().result(call)
