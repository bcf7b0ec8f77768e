"""ssp_lm."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ssppy.designs.criteria import RANDOM_CRITERIA, RULES, uniform_size
from ssppy.designs.estimator import uniform_fold, uniform_stage
from ssppy.designs.fitting import fit_picked, picked_section
from ssppy.designs.random_rows import draw_exactly
from ssppy.designs.result import DesignFit, Selection
from ssppy.designs.rules import FirstPass, NoResponse, Rule
from ssppy.errors import SsppyError
from ssppy.formula.dataset import Dataset, open_dataset
from ssppy.formula.shared_pass import NO_FOLD, together
from ssppy.inference.linear import LinearSolver
from ssppy.likelihoods.families import glm_for
from ssppy.options import check_choice, check_count, public
from ssppy.results.sections import usage_notes
from ssppy.results.summary import call_text
from ssppy.sampling.draw import DrawSeed
from ssppy.sampling.survey import pilot_chances, survey_steps
from ssppy.sampling.uniforms import RowUniforms, generator
from ssppy.subsampling.fitting import fit_subsample, with_sigma
from ssppy.subsampling.pipeline import Population, draw_uniformly
from ssppy.subsampling.sampled_rows import SampledRows
from ssppy.subsampling.sensitivity_scores import PILOT_ROWS
from ssppy.subsampling.sizes import DrawSize


@public
def ssp_lm(
    formula: str,
    data: Any,
    n_ssp: int,
    criterion: str = "D",
    *,
    likelihood: str = "weighted",
    n_plt: int | None = None,
    subset: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    rng: Any = None,
    progress: bool | None = None,
) -> DesignFit | Selection:
    """Pick the most informative rows for a linear model, and fit it. With no response, only pick them.

    Parameters
    ----------
    formula : str
        R's formula. One with no response, such as ``"~ x + I(x^2)"``, gives the rows to measure.
    data : table or path
        A pandas, polars or Arrow table, a path or glob, ``ssppy.scan(...)``, or a Dask frame.
    n_ssp : int
        The number of rows to pick. "iboss" rounds it down to a multiple of twice the columns.
    criterion : {"D", "mahalanobis", "simplified", "iboss", "iboss-quantile", "leverage", "uniform"}
        "D" maximises the determinant of the information, and certifies its `efficiency_bound`. The next four are
        quicker rules: "simplified" uses the variances only, and "iboss-quantile" is for a polynomial in one
        covariate. "leverage" and "uniform" draw at random.
    likelihood : {"weighted", "unweighted", "auto"}
        "weighted" adds random rows to a rule's, and estimates the fit of all rows whether or not the model is true.
        "unweighted" is least squares on the picked rows, which is right only if it is. "auto" is "unweighted"
        unless a test against a uniform draw rejects it.
    n_plt : int, optional
        The expected size of the uniform draw. By default it is ten times `n_ssp`, and at least 2,000.
    subset : str or array_like, optional
        A boolean mask, or a condition such as ``"origin == 'JFK'"``.
    contrasts : dict, optional
        Such as ``{"g": "contr.sum"}``.
    rng : int or numpy.random.Generator, optional
        Whatever ``numpy.random.default_rng`` takes. It does not affect which rows a rule picks.
    progress : bool, optional
        Whether to show a progress bar. By default one appears on long work.

    Returns
    -------
    DesignFit or Selection
        The fit, or with no response the rows to measure.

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
    n_ssp, n_plt = check_count("n_ssp", n_ssp), None if n_plt is None else check_count("n_plt", n_plt)
    rule_type, random = RULES.get(check_choice("criterion", criterion, [*RULES, *RANDOM_CRITERIA])), generator(rng)
    check_choice("likelihood", likelihood, ["weighted", "unweighted", "auto"])
    options: dict[str, Any] = {"subset": subset, "contrasts": contrasts, "progress": progress}
    with open_dataset(formula, data, needs_response=False, **options) as dataset:
        measured = dataset.variables.response is not None
        rule = rule_type(dataset.variables, n_ssp) if rule_type else None
        population, first_pass = _survey(dataset, rule, RowUniforms.drawn_from(random))
        dataset, design, n = population.dataset, population.design, population.n
        if n_ssp < min(n, (least := len(design.names) + measured)):
            raise SsppyError(f"n_ssp must be at least {least} for this formula's columns, not {n_ssp}.")
        size = DrawSize(min(n_ssp, n), n)
        if rule is None or size.takes_all:
            if size.takes_all:
                subsample, bound = draw_uniformly(population, size, DrawSeed.drawn_from(random)), 1.0
            elif measured and likelihood == "unweighted":
                raise SsppyError(f'criterion={criterion!r} is fitted with weights. Use likelihood="weighted".')
            else:
                subsample, bound = draw_exactly(population, size, criterion == "leverage", random), None
            if not measured:
                sampled = SampledRows.of_last_draw(dataset, population.pool(subsample.stages))
                return _selection(population, sampled, bound, call)
            fit = with_sigma(fit_subsample(subsample, call, started))
        elif not measured:
            rows, _, bound = rule.pick(dataset, design, FirstPass(*first_pass))
            return _selection(population, SampledRows.of(dataset, rows, np.ones(len(rows))), bound, call)
        else:
            chances = pilot_chances(population.strata, uniform_size(n_plt, n_ssp, n), balanced=False)
            drawing = uniform_fold(chances, RowUniforms.drawn_from(random))
            picked = rule.pick(dataset, design, FirstPass(*first_pass), drawing)
            uniform, bound = uniform_stage(chances, picked.shared), picked.efficiency_bound
            fit = fit_picked(population, picked, uniform, size, likelihood, DrawSeed.drawn_from(random), call)
    fit = replace(fit, comp_time=time.perf_counter() - started)
    return DesignFit(**fit._fields(), criterion=criterion, n_plt=n_plt, efficiency_bound=bound)


def _survey(dataset: Dataset, rule: Rule | None, uniforms: RowUniforms) -> tuple[Population, list[Any]]:
    """One pass, for the survey and for the rule's `first_pass`."""
    model = NoResponse() if dataset.variables.response is None else glm_for("gaussian")
    surveying = survey_steps(dataset.variables, model.survey_classes, 0 if rule else PILOT_ROWS, False, uniforms)
    found, first_pass = dataset.fold(*together(surveying, rule.first_pass() if rule else NO_FOLD), "Surveying")
    return Population.of(dataset, found, model, LinearSolver), first_pass


def _selection(population: Population, sampled: SampledRows, bound: float | None, call: str) -> Selection:
    return Selection(
        index=sampled.rows.positions(),
        efficiency_bound=bound,
        N=population.n,
        model_call=call,
        variables=population.dataset.variables,
        sections=[picked_section(population.n, len(sampled.rows), bound)],
        notes=usage_notes(population.level_counts),
        sampled=sampled,
        dataset=population.dataset,
    )
