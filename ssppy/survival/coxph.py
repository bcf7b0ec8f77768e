"""coxph."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ssppy.errors import DataError, FitError
from ssppy.exact.nesting import spreads_of
from ssppy.exact.start_sample import StartSample, draw_start_sample
from ssppy.formula.dataset import Dataset, open_dataset
from ssppy.formula.frame import Frame
from ssppy.inference.clusters import ClusterMeat, semidefinite
from ssppy.inference.estimate import Estimate, covariance
from ssppy.inference.sandwich import checked_cov_type, with_sandwich
from ssppy.matrix.basis import Basis
from ssppy.matrix.block import as_dense
from ssppy.matrix.design import Design
from ssppy.options import check_choice, public
from ssppy.results.likelihood import LikelihoodStatistics
from ssppy.results.summary import call_text
from ssppy.sampling.deferred_missing_check import MissingCheck, with_deferred_missing_check
from ssppy.solvers.maximum import shortened
from ssppy.solvers.rows import AllRows, Sample
from ssppy.survival.baseline import Baseline
from ssppy.survival.event_times import EventTimes, Placed, response_only
from ssppy.survival.likelihood import PartialLikelihood, null_loss
from ssppy.survival.maximum import informed_columns, maximise
from ssppy.survival.model import Cox
from ssppy.survival.place_sums import require_room
from ssppy.survival.residuals import score_meat
from ssppy.survival.result import CoxFit
from ssppy.survival.tally import tally_times

_ENOUGH_ROWS = 200  # of each class and level in the sample, and for each stratum, for its Hessian to guide the steps
_LARGE_CLUSTER = 1e-3  # of the weight of all rows


@public
def coxph(
    formula: str,
    data: Any,
    ties: str = "efron",
    *,
    weights: Any = None,
    cluster: Any = None,
    cov_type: str | None = None,
    subset: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    progress: bool | None = None,
) -> CoxFit:
    """Fit Cox's proportional hazards model on all rows, in any order, without holding them. R's ``coxph``.

    Parameters
    ----------
    formula : str
        Such as ``"Surv(time, status) ~ age + strata(site)"``. ``Surv(start, stop, status)`` gives late entry and
        covariates that change. The status is 0 and 1, logical, or 1 and 2; the higher is the event.
    data : table, path or other source
        A pandas, polars or Arrow table, a path or glob, ``ssppy.scan(...)``, a query or a Dask frame.
    ties : {"efron", "breslow"}
        The rule for events at the same time.
    weights : str or array_like, optional
        Case weights: a column's name, an expression, or a value for each row.
    cluster : str, array_like or list, optional
        Gives clustered errors, as in `glm`, but like R's ``coxph`` without a small-sample factor.
    cov_type : {"nonrobust", "HC0", "HC1", "cluster"}, optional
        "HC0" is R's ``robust = TRUE``. As in R, the default is "cluster" if `cluster` is given, "HC0" if some weight
        is not a whole number, and otherwise "nonrobust".
    subset : str or array_like, optional
        A condition such as ``"age >= 50"``, or a boolean mask.
    contrasts : dict, optional
        Such as ``{"g": "contr.sum"}``.
    progress : bool, optional
        Whether to show a progress bar. By default one appears on long work.

    Returns
    -------
    CoxFit

    Examples
    --------
    >>> import ssppy
    >>> data = {"time": [4, 3, 1, 1, 2, 2, 3], "status": [1, 1, 1, 0, 1, 1, 0], "x": [0, 2, 1, 1, 1, 0, 0]}
    >>> ssppy.coxph("Surv(time, status) ~ x", data).coef.round(4).to_dict()
    {'x': 0.4608}
    """
    call, model = call_text("coxph", locals()), Cox(check_choice("ties", ties, ["efron", "breslow"]))
    if cov_type is not None or cluster is not None:
        cov_type = check_choice("cov_type", checked_cov_type(cov_type, cluster), ["nonrobust", "HC0", "HC1", "cluster"])
    options = {"subset": subset, "weights": weights, "cluster": cluster, "contrasts": contrasts, "progress": progress}
    with open_dataset(formula, data, is_survival=True, **options) as dataset:
        return with_deferred_missing_check(partial(_fit, model, cov_type, call), dataset)


def _fit(model: Any, cov_type: str | None, call: str, dataset: Dataset, check: MissingCheck) -> CoxFit:
    start = draw_start_sample(dataset, model, check)
    model, dataset, basis = start.model, start.dataset, start.sample.basis
    if model.event == 1 and start.totals.mean == 1 and response_only(dataset).fold(_has_status_2, max):
        raise DataError("There are no events in the rows used: the status is 1 in all of them, and 2 in others.")
    is_whole = start.rows is start.sample
    sampled = EventTimes(model, *tally_times(model, start.frame, start.weights))
    times = sampled if is_whole else EventTimes.of_rows(model, dataset)
    require_room(times.n_places, basis.design.z_width)
    sample = Sample.of(Placed(sampled), basis.unmixed(), start.frame, start.weights)
    shares = sample.weights * sample.observed.y[0] / sampled.weights.sum()
    level = 0.0 if sample.observed.offset is None else float(shares @ sample.observed.offset)
    settings = basis.keeping(np.arange(1, len(basis))), sample.block.transposed_times(shares), level, check
    own = PartialLikelihood(sample, sampled, *settings)
    objective = (
        own if is_whole else PartialLikelihood(AllRows(dataset, basis.unmixed(), Placed(times)), times, *settings)
    )
    spans = _drop_aliased(own, objective)
    basis = objective.basis

    null, fingerprint = null_loss(objective.rows, dataset, times, level)
    guides = spans and min(start.least_rows, len(sample) / len(times.keys)) >= _ENOUGH_ROWS
    shorten = partial(shortened, model, sample.in_basis(basis))
    found = maximise(objective, None if is_whole else own, guides, null, shorten, _has_large_cluster(start))
    sets, cov = objective.risk_sets(found.evaluated), covariance(found.at.hessian, found.flat)
    estimate = Estimate(_without_intercept(basis), found.coef, cov, found.flat)
    cov_type = cov_type or ("HC0" if times.has_fractional_weights else "nonrobust")
    if cov_type != "nonrobust":
        estimate = _robust(estimate, score_meat(objective.rows, sets, basis, cov_type == "cluster"), cov_type, start)
    n, rank, step = start.counts.n, len(basis), found.coef - found.evaluated
    on_z, loss = objective.on_z(found.coef), sets.loss - found.at.gradient @ step / 2
    origin = float(on_z[0] - (estimate.basis.mix @ found.coef)[0])
    return CoxFit(
        estimate=estimate,
        model=model,
        dataset=dataset,
        model_call=call,
        nobs=n,
        cov_type=cov_type,
        counts=start.counts,
        statistics=LikelihoodStatistics(-loss, 2 * loss, 2 * null, times.n_events, rank, rank, fingerprint),
        baseline=Baseline.of(sets, dataset.variables, on_z - sets.coef, origin, sets.eta_sum / n),
        spreads=spreads_of(dataset.variables, start.frame.chunk),
    )


def _has_status_2(frame: Frame) -> bool:
    """As in R, rows that are left out of the fit also show how the status is coded."""
    return bool(np.any(Frame(frame.variables, frame.chunk, checked=()).response["status"] == 2))


def _has_large_cluster(start: StartSample) -> bool:
    clusters, least = start.frame.clusters, _LARGE_CLUSTER * start.sample.weights.sum()
    ways = () if clusters is None else clusters
    return any(np.bincount(pd.factorize(keys)[0], start.sample.weights).max() > least for keys in ways)


def _drop_aliased(sample: PartialLikelihood, objective: PartialLikelihood) -> bool:
    """Take the aliased columns out of both, and say whether the sample informs all that are left."""
    own = informed_columns(sample) if len(sample.basis) else np.empty(0, int)
    kept = own if objective is sample or len(own) == len(sample.basis) else informed_columns(objective)
    if not len(kept):
        raise FitError("No covariate varies among the rows that are at risk together, so there is nothing to estimate.")
    sample.basis = objective.basis = objective.basis.keeping(kept)
    return len(own) == len(kept)


def _without_intercept(basis: Basis) -> Basis:
    """The same coefficients in a design that has no intercept, and whose eta is 0 where the covariates are."""
    design, first = basis.design, sparse.eye_array(basis.design.z_width, 1, format="csr")
    design = Design(replace(design.variables, intercept=False, has_baseline=True), design.levels, design.ordered)
    shifts = first @ basis.to_original[:1]
    mix = basis.mix - (shifts if sparse.issparse(basis.mix) else as_dense(shifts))
    return replace(basis, design=design, mix=mix, to_original=basis.to_original[1:], columns=basis.columns - 1)


def _robust(estimate: Estimate, meat: Any, cov_type: str, start: StartSample) -> Estimate:
    if not isinstance(meat, ClusterMeat):
        return with_sandwich(estimate, estimate.cov, meat, cov_type, start.counts.n)
    estimate = with_sandwich(estimate, estimate.cov, meat.matrix, "HC0", start.counts.n)
    return replace(semidefinite(estimate) if len(meat.n_clusters) > 1 else estimate, n_clusters=meat.n_clusters)
