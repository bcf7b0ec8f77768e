"""ssp_lm."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ssppy.designs.d_optimal_rows import DOptimal
from ssppy.designs.estimator import DesignEstimator, UniformDraw, certain_stage
from ssppy.designs.extremes import Iboss, IbossQuantile, Mahalanobis, Simplified
from ssppy.designs.result import DesignFit, LinearFit, Selection
from ssppy.designs.rules import NoResponse, Picked, Rule, of_each_cell, rows_per_level
from ssppy.errors import FitError, SsppyError
from ssppy.formula.dataset import open_dataset
from ssppy.formula.shared_pass import Carrying
from ssppy.inference.linear import LinearSolver
from ssppy.likelihoods.glm import glm_for
from ssppy.options import check_choice, check_count, public
from ssppy.results.sections import usage_notes
from ssppy.results.summary import call_text, percent
from ssppy.sampling.draw import LEVEL_FLOOR
from ssppy.sampling.pool import Pool
from ssppy.sampling.priority import priority_draw
from ssppy.sampling.survey import PILOT_FLOOR
from ssppy.sampling.uniforms import generator
from ssppy.subsampling.criteria import a_optimal, absolute_score
from ssppy.subsampling.estimator import HAUSMAN_LEVEL, PooledFit
from ssppy.subsampling.pipeline import Plan, Run
from ssppy.subsampling.result import last_draw
from ssppy.subsampling.scores import RowScores
from ssppy.subsampling.sensitivity import Sensitivity
from ssppy.subsampling.sensitivity_scores import PILOT_ROWS, UNIFORM_SHARE, mixed_scores, steering_pilot
from ssppy.subsampling.sizing import Size

_RULES: dict[str, type[Rule] | None] = {
    "D": DOptimal,
    "mahalanobis": Mahalanobis,
    "simplified": Simplified,
    "iboss": Iboss,
    "iboss-quantile": IbossQuantile,
    "leverage": None,
    "uniform": None,
}


@public
def ssp_lm(
    formula: str,
    data: Any,
    n_ssp: int,
    criterion: str = "D",
    *,
    likelihood: str = "auto",
    n_plt: int | None = None,
    subset: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    rng: Any = None,
    progress: bool | None = None,
) -> Any:
    """Pick the most informative rows for a linear model, and fit it. With no response, only pick them.

    Parameters
    ----------
    formula : R's formula. One with no response, such as ``"~ x + I(x^2)"``, gives the rows to measure.
    data : A pandas, polars or Arrow table, a path or glob, ``ssppy.scan(...)``, or a Dask frame.
    n_ssp : The number of rows to pick. "iboss" rounds it down to a multiple of twice the columns.
    criterion : "D" maximises the determinant of the information, and certifies its `efficiency_bound`. The
        quicker rules are "mahalanobis", "simplified" (variances only), "iboss" and "iboss-quantile" (for a
        polynomial in one covariate). "leverage" and "uniform" draw at random, and are fitted with weights.
    likelihood : "unweighted" is least squares on the picked rows, which is right only if the model is.
        "weighted" adds random rows, and estimates the fit of all rows whatever the truth. "auto" is the first
        unless a test against a uniform draw rejects it.
    n_plt : The expected size of that uniform draw. By default it is ten times `n_ssp`, and at least 2,000.
    subset : A boolean mask, or a condition such as ``"origin == 'JFK'"``.
    contrasts : Such as ``{"g": "contr.sum"}``.
    rng : Whatever ``numpy.random.default_rng`` takes. It does not affect which rows a rule picks.
    progress : Whether to show a progress bar. By default one appears on long work.

    Examples
    --------
    >>> import numpy as np, ssppy
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=100_000)
    >>> data = {"x": x, "y": 1 + 2 * x - x**2 + rng.normal(scale=0.3, size=100_000)}
    >>> fit = ssppy.ssp_lm("y ~ x + I(x^2)", data, 600, rng=1)
    >>> fit.coef.round(1).tolist(), fit.efficiency_bound > 0.999
    ([1.0, 2.0, -1.0], True)
    >>> len(ssppy.ssp_lm("~ x + I(x^2)", data, 30).index)
    30
    """
    call, started = call_text("ssp_lm", locals()), time.perf_counter()
    n_ssp, rule_type = check_count("n_ssp", n_ssp), _RULES[check_choice("criterion", criterion, _RULES)]
    check_choice("likelihood", likelihood, ["auto", "unweighted", "weighted"])
    pilot_size = partial(_pilot_size, None if n_plt is None else check_count("n_plt", n_plt))
    options: dict[str, Any] = {"subset": subset, "contrasts": contrasts, "progress": progress}
    with open_dataset(formula, data, needs_response=False, **options) as dataset:
        measured = dataset.variables.response is not None
        rule = rule_type(dataset.variables, n_ssp) if rule_type else None
        run = Run(
            Carrying.of(dataset, rule.riders.values() if rule else ()),
            glm_for("gaussian") if measured else NoResponse(),
            Plan(0 if rule else PILOT_ROWS, n_ssp, None, {"alpha": UNIFORM_SHARE, "b": None}),
            generator(rng),
            LinearSolver,
        )
        if n_ssp < min(run.level_counts.n, (least := len(run.design.names) + measured)):
            raise SsppyError(f"n_ssp must be at least {least} for this formula's columns, not {n_ssp}.")
        if rule is not None and n_ssp < run.level_counts.n:
            if not measured:
                picked = rule.pick(run.dataset, run.design)
                return _selection(run, call, picked, np.ones(len(picked.rows)))
            check = UniformDraw(run.strata, pilot_size(n_ssp, run.level_counts.n), run.rng)
            picked = rule.pick(Carrying.of(run.dataset, [check.rider]), run.design)
            run.stages.append(check.stage())
            fit: Any = _design_fit(run, call, picked, likelihood)
            fit._rule, fit._pilot_size, fit.comp_time = type(rule), pilot_size, time.perf_counter() - started
            return fit
        if n_ssp >= run.level_counts.n:
            run.take_usual_steps()
        else:
            _draw_exactly(run, criterion == "leverage", with_floors=measured)
        bound = 1.0 if n_ssp >= run.level_counts.n else None
        if not measured:
            rows, weights = last_draw(Pool.of(run.stages, run.dataset.variables, run.model))
            return _selection(run, call, Picked(rows, bound), weights)
        if likelihood == "unweighted" and bound is None:
            raise SsppyError(f'criterion={criterion!r} is fitted with weights. Use likelihood="weighted".')
        return run.result(call, result_type=LinearFit, efficiency_bound=bound)


def _draw_exactly(run: Run, by_leverage: bool, with_floors: bool) -> None:
    """Draw `n_ssp` rows, some from every level. A fit also gets the floors that its errors need."""
    pilot, size, strata = steering_pilot(run), run.plan.size, run.strata
    scores = uniform = RowScores(run.model, None, None)
    if by_leverage:
        scores = mixed_scores(run, pilot, lambda *rows: [(1.0, Sensitivity.learn(2, False, *rows))])
    each, groups, short = min(rows_per_level(size, run.design), PILOT_FLOOR), [], False
    for group in filter(None, strata.counts):
        cells = strata.cells(pilot.frame(), group)
        expected = strata.counts[group].sum(axis=1)[cells] * (size / run.level_counts.n)
        groups.append((cells, each * (expected < PILOT_FLOOR)))
        short |= expected.min() < LEVEL_FLOOR
    last = priority_draw(run.dataset, scores, size, of_each_cell(pilot.rows, groups, size - 1), run.rng)
    if short and with_floors:
        run.take_draw(uniform, 1, 1 / run.level_counts.n)
    run.stages.append(last)


def _pilot_size(given: int | None, n_ssp: int, n_rows: int) -> int:
    """The check must be sharper than the fit that it guards, and must leave some rows out."""
    return min(given or max(2000, min(10 * n_ssp, n_ssp + 200_000)), -(-n_rows // 2))


def _sizes(run: Run, picked: Picked) -> dict[str, Any]:
    n, bound = len(picked.rows), picked.efficiency_bound
    sizes = {
        "Total Sample Size": run.level_counts.n,
        "Rows Picked": n,
        "Subsample Rate": percent(n, run.level_counts.n),
    }
    return sizes | ({} if bound is None else {"D-efficiency, at Least": f"{np.floor(1e4 * bound) / 100:g}%"})


def _selection(run: Run, call: str, picked: Picked, weights: np.ndarray) -> Selection:
    return Selection(
        run.dataset,
        picked.rows,
        weights,
        call=call,
        nobs=run.level_counts.n,
        sections=[("Subsample Size", _sizes(run, picked))],
        notes=usage_notes(run.level_counts),
        efficiency_bound=picked.efficiency_bound,
    )


def _design_fit(run: Run, call: str, picked: Picked, likelihood: str) -> DesignFit:
    """Least squares on the picked rows; or, if that cannot be trusted, a weighted fit with a further draw."""

    def pooled() -> DesignEstimator:
        stages = [*run.stages, certain_stage(picked.rows)]
        return DesignEstimator(run.solver, run.design, Pool.of(stages, run.dataset.variables, run.model))

    estimator, n_checked, fit = pooled(), len(run.stages[0].rows), None
    if (lost := estimator.unresolved()) and likelihood == "unweighted":
        raise FitError(f'The picked rows cannot estimate {", ".join(lost)}. Use criterion="D".')
    if likelihood != "weighted" and not lost:
        fit = estimator.fit(likelihood)
    pilot = estimator.uniform_fit()
    p_value = fit.hausman_p if fit else None
    if fit is None or not fit.conditional:
        scores, guess = run.optimal_scores(partial(a_optimal, absolute_score))
        run.take_draw(scores, min(run.plan.size, run.level_counts.n - 1), guess)
        estimator = pooled()
        fit = replace(estimator.fit("weighted"), hausman_p=p_value)
    sizes = _sizes(run, picked) | {"Rows Fitted": len(picked.rows if fit.conditional else estimator.pool.rows)}
    return DesignFit(
        estimator,
        fit,
        run.dataset,
        pilot,
        Size(drawn=run.plan.size, most=run.level_counts.n),
        call=call,
        nobs=run.level_counts.n,
        sections=[("Subsample Size", sizes)],
        notes=[_what_was_done(fit, n_checked, lost), *usage_notes(run.level_counts)],
        likelihood="unweighted" if fit.conditional else "weighted",
        subsample_size_expect=run.plan.size,
        efficiency_bound=picked.efficiency_bound,
    )


def _what_was_done(fit: PooledFit, n_checked: int, lost: list[str]) -> str:
    if fit.hausman_p is not None:
        verdict = "did not reject" if fit.conditional else "rejected"
        reason = (
            f"A Hausman test against a uniform draw of {n_checked:,} rows {verdict} the model at the "
            f"{HAUSMAN_LEVEL:.0%} level (p = {fit.hausman_p:.2g}). "
        )
    elif lost:
        reason = f"The picked rows alone cannot estimate {', '.join(lost)}. "
    else:
        reason = "The model was not checked. " if fit.conditional else ""
    if fit.conditional:
        return f"{reason}The fit is least squares on the picked rows."
    return (
        f"{reason}The fit is weighted to estimate that of all rows. It uses the picked rows, the uniform "
        "draw and a further draw by influence."
    )
