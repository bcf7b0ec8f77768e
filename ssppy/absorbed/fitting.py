"""The exact fit of a formula with absorbed effects, from its first pass to its result."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from ssppy.absorbed.covariance import absorbed_meat, count_parameters
from ssppy.absorbed.effects import fitted_effects
from ssppy.absorbed.maximum import Maximum, Search, first_problem, null_loss_with_offsets
from ssppy.absorbed.pruning import Pruned, pruned
from ssppy.absorbed.result import AbsorbedFit
from ssppy.absorbed.rows import AbsorbedRows
from ssppy.absorbed.survey import survey
from ssppy.absorbed.theta import maximum_with_theta
from ssppy.absorbed.within import Within
from ssppy.errors import FitError, SsppyError
from ssppy.exact.goodness import likelihood_statistics, null_loss_from_totals
from ssppy.formula.dataset import Dataset
from ssppy.inference.estimate import Estimate
from ssppy.inference.sandwich import LEVERAGE_POWERS, with_sandwich
from ssppy.likelihoods.glm import Glm, NegativeBinomial
from ssppy.matrix.basis import Basis


def fit_absorbed(dataset: Dataset, model: Glm, cov_type: str, call: str) -> AbsorbedFit:
    """Call it while `dataset` is being read."""
    if cov_type in LEVERAGE_POWERS and len(dataset.variables.absorbed) > 1:
        raise SsppyError(f'{cov_type} needs leverages, which are known only for one absorbed effect. Use "HC1".')
    rows, counts, labels = survey(dataset, model)
    dropped: dict[str, Any] = {"n_singletons": 0, "n_perfect": 0}
    directions: list[np.ndarray] = []
    estimable = None  # the columns that are not aliased while the separated rows are in
    while True:
        left = pruned(rows)
        dropped = {name: count + getattr(left, name) for name, count in dropped.items()}
        found, kept, unbounded = _maximum(left, estimable)
        if isinstance(found, Maximum):
            break
        estimable = kept if estimable is None else estimable
        if len(found.positions) >= left.n:
            raise FitError("The columns and the absorbed effects separate the response, and fit every row perfectly.")
        directions.append(_in_original_columns(left.rows, kept, found.direction))
        rows = replace(left.rows, separated=np.union1d(rows.separated, found.positions))

    within, model, n = found.within, found.within.rows.model, left.n
    rank, d = count_parameters(within.rows), rows.n_columns
    pearson = 2 * found.loss if model.is_linear else within.gram[-1, -1]
    scale = 1.0 if not model.has_dispersion else pearson / (n - rank) if n > rank else np.nan
    estimate = _estimate(found, kept, unbounded, scale, n, cov_type)
    coef = np.array([_in_original_columns(left.rows, kept, found.coef), *directions])
    return AbsorbedFit(
        estimate=estimate,
        model=model,
        dataset=rows.dataset,
        model_call=call,
        nobs=n,
        cov_type=cov_type,
        df_resid=estimate.cluster_df or (max(n - rank, 0) if model.has_dispersion else None),
        scale=scale,
        counts=counts,
        effects=fitted_effects(left.rows, labels, coef[:, d:][:, left.rows.used], within.pairs),
        separating=coef[1:, :d],
        n_separated=len(rows.separated),
        **dropped,
        **_goodness(left, found, rank, scale),
    )


def _maximum(left: Pruned, estimable: np.ndarray | None) -> tuple[Any, np.ndarray, dict[int, np.ndarray]]:
    """The maximum or a separation; the columns in use; and `_unbounded` of those that were `estimable` before."""
    first, model = first_problem(left), left.rows.model
    kept = first.independent_columns()
    unbounded = {} if estimable is None else {j: _unbounded(first, kept, j) for j in np.setdiff1d(estimable, kept)}
    first.keep_columns(kept)
    search = Search(left, first)
    del first  # its tables are large
    if isinstance(model, NegativeBinomial) and model.estimates_theta:
        return maximum_with_theta(search, left, model), kept, unbounded
    return search.maximum(search.start, model), kept, unbounded


def _unbounded(first: Within, kept: np.ndarray, column: int) -> np.ndarray:
    """The direction in which the coefficients run off, where only separated rows set `column` apart from the rest."""
    root, direction = first.root(), np.zeros(first.rows.n_columns)
    direction[column], direction[kept] = 1, -np.linalg.lstsq(root[:, kept], root[:, column], rcond=None)[0]
    return direction / (first.lengths[column] or np.sqrt(first.gram[0, 0]))


def _in_original_columns(rows: AbsorbedRows, kept: np.ndarray, coef: np.ndarray) -> np.ndarray:
    """Coefficients for all columns, without their shift, and for all levels."""
    basis, of_columns, of_levels = rows.basis, np.zeros(rows.n_columns), np.zeros(len(rows.used))
    of_columns[kept], of_levels[rows.used] = np.split(coef, [len(kept)])
    of_levels[: rows.all_starts[1]] -= basis.shift @ of_columns[basis.design.numeric_columns]
    return np.concatenate([of_columns, of_levels])


def _estimate(
    found: Maximum, kept: np.ndarray, unbounded: dict[int, np.ndarray], scale: float, n: int, cov_type: str
) -> Estimate:
    rows, p = found.within.rows, len(kept)
    root, design, rank = found.within.root()[:-1, :-1], rows.basis.design, count_parameters(rows)
    whiten = linalg.solve_triangular(root, np.eye(p))
    to_original = np.zeros((len(design.names), p))
    to_original[kept] = whiten
    basis = Basis(design, np.zeros(len(design.numeric)), design.expansion() @ to_original, to_original, kept)
    # fixest widens the model-based errors of all but linear models.
    factor = scale if rows.model.is_linear else scale * (n - 1) / (n - rank) if n > rank else np.nan
    estimate = Estimate(basis, root @ found.coef[:p], factor * np.eye(p))
    if cov_type != "nonrobust" and p:
        meat, n_parameters = absorbed_meat(found, whiten, cov_type)
        estimate = with_sandwich(estimate, np.eye(p), meat, cov_type, n, n_parameters)
    if not unbounded:
        return estimate
    to_original, more = np.column_stack([to_original, *unbounded.values()]), len(unbounded)
    basis = replace(
        basis, mix=design.expansion() @ to_original, to_original=to_original, columns=np.union1d(kept, list(unbounded))
    )
    working_cov = None if estimate.working_cov is None else np.pad(estimate.working_cov, (0, more))
    coef, cov, flat = np.pad(estimate.coef, (0, more)), np.pad(estimate.cov, (0, more)), np.eye(p + more)[:, p:]
    return replace(estimate, basis=basis, coef=coef, cov=cov, flat=flat, working_cov=working_cov)


@np.errstate(all="ignore")
def _goodness(left: Pruned, found: Maximum, rank: int, scale: float) -> dict[str, Any]:
    """The likelihood statistics, and a linear model's R², overall and within the levels."""
    model, gram, n = found.within.rows.model, found.within.gram, left.n
    if not model.is_linear:
        null_loss = null_loss_from_totals(model, left.totals, True, bool(left.rows.dataset.variables.offsets))
        null_loss = null_loss_with_offsets(model, left) if null_loss is None else null_loss
        return {"statistics": likelihood_statistics(model, left.totals, found.loss, null_loss, n, rank, scale)}
    rss, tss = np.float64(2 * found.loss), gram[-1, -1] - gram[0, -1] ** 2 / gram[0, 0]
    return {
        "statistics": likelihood_statistics(model, left.totals, found.loss, tss / 2, n, rank, scale),
        "sigma": float(np.sqrt(scale)),
        "rsquared": float(1 - rss / tss),
        "rsquared_adj": float(1 - scale * (n - 1) / tss),
        "rsquared_within": float(1 - rss / np.sum(found.within.root()[:, -1] ** 2)),
    }
