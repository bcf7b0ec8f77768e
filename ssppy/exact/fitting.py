"""The one exact fit, which `glm`, `refine()` and `mr_regression` all call."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.data.source import add
from ssppy.exact.goodness import smooth_statistics
from ssppy.exact.pooled_meat import POOLED, pooled_meat
from ssppy.exact.response_totals import totalling
from ssppy.exact.result import ExactFit
from ssppy.exact.smooth import fit_smooth, with_theta
from ssppy.exact.start_sample import draw_start_sample
from ssppy.exact.variance_check import CheckRows, picking_rows
from ssppy.formula.dataset import Dataset
from ssppy.formula.shared_pass import Fold, together
from ssppy.inference.leverage import HIGH_LEVERAGE
from ssppy.inference.sandwich import Meat, meat_of_rows, with_sandwich, with_working_cov
from ssppy.inference.solver import NonSmoothSolver, Solver
from ssppy.likelihoods.glm import Glm
from ssppy.sampling.deferred_missing_check import MissingCheck, with_deferred_missing_check
from ssppy.solvers.least_squares import exact_factor
from ssppy.solvers.rows import AllRows, PairForms


def fit_all_rows(dataset: Dataset, solver: Solver, cov_type: str, call: str) -> ExactFit:
    """Call it while `dataset` is being read. A loss that is not smooth always gets the sandwich."""
    return with_deferred_missing_check(partial(_fit, solver, cov_type, call), dataset)


def _fit(solver: Solver, cov_type: str, call: str, dataset: Dataset, check: MissingCheck) -> ExactFit:
    if isinstance(solver, NonSmoothSolver):
        check.on_all_rows()
    if solver.model.is_linear:  # a missing value makes its cross products NaN, which is an error
        return _least_squares(dataset, solver, cov_type, call)
    start, near = with_theta(draw_start_sample(dataset, solver.model, check), check)
    model, counts, solver = start.model, start.counts, replace(solver, model=start.model)
    fields: dict[str, Any] = {"model": model, "solver": solver, "dataset": start.dataset, "model_call": call}
    fields |= {"counts": counts, "nobs": counts.n, "n_incomplete": counts.n_incomplete}
    if isinstance(solver, NonSmoothSolver):
        estimate = solver.fit_all(start.rows, start.sample, start.weights, counts.n)
        estimate = with_working_cov(estimate, start.sample, weighted=True)
        cov_type = "cluster" if estimate.n_clusters else "HC0"
        return ExactFit(estimate=estimate, cov_type=cov_type, df_resid=estimate.cluster_df, **fields)
    estimate, sums, scale, loss, n_pooled = fit_smooth(start, cov_type, near, check)
    fields["statistics"] = smooth_statistics(start, loss, sums.n, len(estimate.coef), scale)
    fields["check_rows"] = CheckRows(start.frame.chunk, start.weights)
    if isinstance(model, Glm):
        fields["hessian"] = sums.hessian
    df_resid = estimate.cluster_df or (sums.n - len(estimate.coef) if model.has_dispersion else None)
    return ExactFit(
        estimate=estimate, df_resid=df_resid, scale=scale, **fields, **_covariance_fields(cov_type, n_pooled)
    )


def _least_squares(dataset: Dataset, solver: Solver, cov_type: str, call: str) -> ExactFit:
    shared = together(Fold(picking_rows(dataset), add), totalling(solver.model))
    reduced, (chunks, totals) = exact_factor(dataset, shared=shared)
    dataset, rows = dataset.with_missing_only_in(reduced.level_counts.missing), Chunk.concatenate(chunks)
    check_rows = CheckRows(rows, np.ones(len(rows)))
    fields = {"dataset": dataset, "model_call": call, "check_rows": check_rows}
    fit = ExactFit.of_reduced(solver, reduced, (totals.fingerprint, totals.constant), **fields)
    if cov_type == "nonrobust" or not (fit.df_resid or cov_type == "cluster"):
        return fit
    # The fit's columns are orthonormal, so the bread is the identity.
    estimate, bread = fit.estimate, np.eye(len(fit.estimate.coef))
    everything = AllRows(dataset, estimate.basis.premixed(if_collinear=True), fit.model)
    meat: Meat
    if cov_type == POOLED:
        meat, n_pooled = pooled_meat(fit.model, everything, estimate.coef, PairForms(everything.basis, bread))
    else:
        meat, n_pooled = meat_of_rows(fit.model, everything, estimate.coef, bread, cov_type), 0
    estimate = with_sandwich(estimate, bread, meat, cov_type, fit.nobs)
    return replace(
        fit, estimate=estimate, df_resid=estimate.cluster_df or fit.df_resid, **_covariance_fields(cov_type, n_pooled)
    )


def _covariance_fields(cov_type: str, n_pooled: int) -> dict[str, Any]:
    """The result's fields that say which covariance it has."""
    note = (
        f"{n_pooled:,} of the rows have a leverage above {HIGH_LEVERAGE}, so their variance is pooled with the others'."
    )
    return {"cov_type": "HC0" if cov_type == POOLED else cov_type, "notes": [note] if n_pooled else ()}
