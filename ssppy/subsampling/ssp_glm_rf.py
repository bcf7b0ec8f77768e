"""ssp_glm_rf."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ssppy.errors import SsppyError, SsppyWarning
from ssppy.formula.dataset import open_dataset
from ssppy.likelihoods.glm import Binomial, glm_for
from ssppy.options import check_choice, check_control, check_count, check_flag, check_range, public
from ssppy.replay.glm_rf import replay_glm_rf
from ssppy.replay.table import ReplayTable
from ssppy.results.summary import call_text
from ssppy.sampling.pool import Pool
from ssppy.sampling.uniforms import generator
from ssppy.subsampling.pipeline import Plan, Run
from ssppy.subsampling.rare_criteria import BalanceScores, RareOptions, two_step
from ssppy.subsampling.rare_features import RareFeatures
from ssppy.subsampling.rare_result import RareFeatureFit, rare_report
from ssppy.subsampling.sizing import Size


@public
def ssp_glm_rf(
    formula: str,
    data: Any,
    n_plt: int,
    n_ssp: int,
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
    criterion : "BL-Uni" or "Uni", which make one draw of ``n_plt + n_ssp`` rows; or "Lopt", "Aopt", "R-Lopt"
        or "BL-Lopt", which use a pilot.
    objective_weight_plt, objective_weight : "weighted", or "unweighted" for a draw that ignores the response.
    balance_x_plt, balance_y_plt : Draw the pilot by the balance score; with equal numbers of events and others.
    balance_y_ssp : Give a one-draw criterion equal numbers of events and others.
    balance_y_all : Keep every event, on top of the size asked for.
    record_stage_time : Keep the seconds of each step in `stage_time`.
    rare_feature_index : The rare columns of the model by name or, as in R, counted from 1 after any intercept.
        By default, the columns of 0s and 1s whose share of 1s is under `rare_threshold`.
    control : ``alpha`` and ``b`` as for `ssp_glm`, and ``poi_method``: "exact" makes the chances sum to `n_ssp`
        over all rows, and "estimated" over the pilot.

    The other arguments are those of `ssp_glm`.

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
    call = call_text("ssp_glm_rf", locals())
    n_plt, n_ssp, model = check_count("n_plt", n_plt), check_count("n_ssp", n_ssp), glm_for(family)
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
    control = check_control(control, alpha=0.1 if replay is None else 0.0, b=None, poi_method="exact")
    check_choice("control['poi_method']", control["poi_method"], ["exact", "estimated"])
    with open_dataset(formula, data, subset=subset, contrasts=contrasts, progress=progress) as dataset:
        if replay is not None:
            table = ReplayTable(dataset, model, replay, rng)
            rare = RareFeatures.find(table.design, table.strata, rare_feature_index, rare_threshold)
            return replay_glm_rf(table, call, n_plt, n_ssp, rare, options, control, stage_time=None)
        plan = Plan(
            0 if options.one_step or options.balance_x_plt else n_plt,
            n_plt + n_ssp if options.one_step else n_ssp,
            None,  # the criterion needs the rare features, which the survey finds
            control,
            balanced=options.balance_y_plt,
            keeps_events=options.balance_y_all,
            likelihood=objective_weight,
        )
        run = Run(dataset, model, plan, generator(rng))
        if options.balances_y and len(run.model.classes) > 2:
            raise SsppyError("The balance_y options need a binary response, not proportions.")
        rare = RareFeatures.find(run.design, run.strata, rare_feature_index, rare_threshold)
        _take_steps(run, rare, options, n_plt)
        pool = Pool.of(run.stages, run.dataset.variables, run.model)
        pilot = pool.rows if options.one_step or run.pilot is None else pool.only(slice(-1)).rows
        report = rare_report(run.dataset, run.model, rare, run.expected, pilot, run.stages[-1].rows, pool.rows)
        times = run.stage_time if check_flag("record_stage_time", record_stage_time) else None
        return run.result(call, Size(plus=n_plt * options.one_step), RareFeatureFit, stage_time=times, **report)


def _take_steps(run: Run, rare: RareFeatures, options: RareOptions, n_plt: int) -> None:
    size = run.plan.size
    if options.one_step or size >= run.n_candidates:
        if options.weighted:  # these floors depend on the response, which an unweighted fit cannot allow
            run.take_pilot(size, balanced=False, floors_only=True)
        by_features = options.criterion == "BL-Uni"
        scores = BalanceScores.of(run.model, rare, size, by_features, options.balance_y_ssp, options.balance_y_all)
        run.take_draw(scores, size, guess=1.0)
        return
    run.take_pilot(n_plt, options.balance_y_plt, floors_only=options.balance_x_plt)
    if options.balance_x_plt:
        scores = BalanceScores.of(run.model, rare, n_plt, True, options.balance_y_plt)
        run.take_draw(scores, n_plt, guess=1.0, last=False)
    optimal, guess = run.optimal_scores(partial(two_step, options.criterion, rare), options.weighted_pilot)
    run.take_draw(optimal, size, guess, solves=run.plan.control["poi_method"] == "exact")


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
