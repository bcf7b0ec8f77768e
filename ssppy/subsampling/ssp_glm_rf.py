"""ssp_glm_rf."""

import time
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ssppy.errors import SsppyError, SsppyWarning
from ssppy.formula.dataset import open_dataset
from ssppy.likelihoods.binomial import Binomial
from ssppy.likelihoods.families import glm_for
from ssppy.options import check_choice, check_control, check_flag, check_range, public
from ssppy.replay.glm_rf import replay_glm_rf
from ssppy.replay.table import ReplayTable
from ssppy.results.summary import call_text
from ssppy.sampling.uniforms import generator
from ssppy.subsampling.fitting import fit_subsample
from ssppy.subsampling.rare_criteria import RareOptions
from ssppy.subsampling.rare_draw import draw_for_rare_features
from ssppy.subsampling.rare_features import RareFeatures
from ssppy.subsampling.rare_result import RareFeatureFit, with_rare_features
from ssppy.subsampling.sizes import Sizes


@public
def ssp_glm_rf(
    formula: str,
    data: Any,
    n_plt: int | None = None,
    n_ssp: int | None = None,
    family: Any = "binomial",
    criterion: str = "BL-Uni",
    *,
    sampling_method: str = "poisson",
    objective_weight_plt: str = "weighted",
    objective_weight: str = "weighted",
    balance_x_plt: bool = False,
    balance_y_plt: bool = False,
    balance_y_ssp: bool = False,
    balance_y_all: bool = False,
    record_stage_time: bool = False,
    rare_feature_index: Any = None,
    rare_threshold: float = 0.09,
    weights: Any = None,
    cluster: Any = None,
    subset: Any = None,
    control: Mapping[str, Any] | None = None,
    contrasts: Mapping[str, Any] | None = None,
    rng: Any = None,
    replay: Any = None,
    progress: bool | None = None,
) -> RareFeatureFit:
    """Fit a GLM with rare binary features on a subsample that favours them. R's ``ssp.glm.rF``.

    Parameters
    ----------
    criterion : {"BL-Uni", "Uni", "Lopt", "Aopt", "R-Lopt", "BL-Lopt"}
        The first two make one draw of ``n_plt + n_ssp`` rows. "BL-Uni" also favours rows that
        lie far out in the numeric columns. The others use a pilot.
    sampling_method : {"poisson"}
        R's only choice.
    objective_weight_plt, objective_weight : {"weighted", "unweighted"}
        The likelihood of the pilot and of the fit. "unweighted" needs a draw that ignores the response.
    balance_x_plt, balance_y_plt : bool
        Draw the pilot by the balance score; with equal numbers of events and others.
    balance_y_ssp : bool
        Give a one-draw criterion equal numbers of events and others.
    balance_y_all : bool
        Keep every event, on top of the size asked for.
    record_stage_time : bool
        Keep the seconds of each step in `stage_time`.
    rare_feature_index : list of str or int, optional
        The rare columns of the model by name or, as in R, counted from 1 after any intercept. By default they are
        the columns of 0s and 1s whose share of 1s is under `rare_threshold`.
    rare_threshold : float
        The share of 1s below which a column is rare.
    control : dict, optional
        ``alpha`` and ``b`` as for `ssp_glm`, and ``poi_method``: "exact" makes the probabilities sum to `n_ssp` over
        all rows, and "estimated" over the pilot.

    Other Parameters
    ----------------
    formula, data, n_plt, n_ssp, family, weights, cluster, subset, contrasts, rng, replay, progress
        As for `ssp_glm`.

    Returns
    -------
    RareFeatureFit

    Examples
    --------
    >>> import numpy as np, ssppy
    >>> rng = np.random.default_rng(0)
    >>> x, z = rng.normal(size=100_000), (rng.random(100_000) < 0.002).astype(int)
    >>> data = {"x": x, "z": z, "y": x + 3 * z + rng.normal(size=x.size)}
    >>> fit = ssppy.ssp_glm_rf("y ~ x + z", data, 500, 1500, family="gaussian", rng=1)
    >>> fit.rare_features, round(fit.coef["z"]), fit.rare_count_ssp.equals(fit.full_rare_count)
    (['z'], 3, True)
    """
    call, started = call_text("ssp_glm_rf", locals()), time.perf_counter()
    model = glm_for(family)
    check_flag("record_stage_time", record_stage_time)
    check_choice("sampling_method", sampling_method, ["poisson"])
    check_range("rare_threshold", rare_threshold, 0, 1, "(]")
    options = _consistent(
        RareOptions(
            check_choice("criterion", criterion, ["BL-Uni", "Uni", "Lopt", "Aopt", "R-Lopt", "BL-Lopt"]),
            check_choice("objective_weight_plt", objective_weight_plt, ["weighted", "unweighted"]) == "weighted",
            check_choice("objective_weight", objective_weight, ["weighted", "unweighted"]) == "weighted",
            check_flag("balance_x_plt", balance_x_plt),
            check_flag("balance_y_plt", balance_y_plt),
            check_flag("balance_y_ssp", balance_y_ssp),
            check_flag("balance_y_all", balance_y_all),
        ),
        isinstance(model, Binomial),
    )
    sizes = Sizes.checked(n_plt, n_ssp, adds_n_plt=options.one_step)
    control = check_control(control, alpha=0.1 if replay is None else 0.0, b=None, poi_method="exact")
    check_choice("control['poi_method']", control["poi_method"], ["exact", "estimated"])
    with open_dataset(
        formula, data, subset=subset, weights=weights, cluster=cluster, contrasts=contrasts, progress=progress
    ) as dataset:
        if replay is not None:
            (n_plt, n_ssp), table = sizes.for_replay(), ReplayTable(dataset, model, replay, rng)
            rare = RareFeatures.find(table.design, table.strata, rare_feature_index, rare_threshold)
            return replay_glm_rf(table, call, n_plt, n_ssp, rare, options, control)
        ends: dict[str, float] = {}
        find_rare = partial(RareFeatures.find, named=rare_feature_index, threshold=rare_threshold)
        subsample, rare = draw_for_rare_features(
            dataset, model, find_rare, options, sizes, control, generator(rng), ends
        )
        ends["draw"] = time.perf_counter()
        fit = fit_subsample(subsample, call, started, objective_weight)
        union = subsample.population.pool(subsample.stages)
        pilot = union if subsample.pilot is None else union.only(slice(-1))
        fit = with_rare_features(fit, rare, pilot.rows, subsample.stages[-1].rows, union.rows)
        ends["fit"] = time.perf_counter()
    seconds = dict(zip(ends, np.diff([started, *ends.values()]).tolist()))
    return replace(fit, comp_time=ends["fit"] - started, stage_time=seconds if record_stage_time else None)


def _consistent(options: RareOptions, binomial: bool) -> RareOptions:
    if options.balances_y and not binomial:
        warnings.warn("The balance_y options are ignored, since the family is not binomial.", SsppyWarning, 4)
        options = replace(options, balance_y_plt=False, balance_y_ssp=False, balance_y_all=False)
    if options.balance_y_ssp and not options.one_step:
        warnings.warn('balance_y_ssp is ignored, since it is for "Uni" and "BL-Uni" only.', SsppyWarning, 4)
        options = replace(options, balance_y_ssp=False)
    if not options.weighted and (not options.one_step or options.balance_y_ssp or options.balance_y_all):
        raise SsppyError(
            'objective_weight="unweighted" needs a draw that ignores the response: "Uni" or "BL-Uni", without '
            "balance_y_ssp or balance_y_all."
        )
    if not options.weighted_pilot and options.balance_y_plt and not options.one_step:
        raise SsppyError('objective_weight_plt="unweighted" cannot go with balance_y_plt, which draws by the response.')
    return options
