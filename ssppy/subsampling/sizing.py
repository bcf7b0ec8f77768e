"""How large a subsample must be, forecast from the rows at hand."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

from ssppy.errors import SsppyError
from ssppy.inference.estimate import Estimate
from ssppy.options import check_range, suggestion
from ssppy.subsampling.estimator import Estimator
from ssppy.subsampling.sizes import DrawSize

_LOG_GROWTHS = (-12.0, 30.0)


def targets_of(se: float | Mapping[Any, float], labels: pd.Index) -> np.ndarray:
    """The standard error asked of each coefficient; infinite where none is."""
    if not isinstance(se, Mapping | pd.Series):
        return np.full(len(labels), check_range("se", se, 0, math.inf, "()"))
    targets, terms = np.full(len(labels), np.inf), labels.get_level_values(-1)
    for name, value in se.items():
        named = labels.isin([name]) if isinstance(name, tuple) else terms == name
        if not named.any():
            raise SsppyError(f"se names {name!r}, which is not a coefficient.{suggestion(name, terms)}")
        targets[named] = check_range(f"se[{name!r}]", value, 0, math.inf, "()")
    return targets


def require_reachable(targets: np.ndarray, on_all_rows: np.ndarray, labels: pd.Index) -> None:
    if np.isnan(on_all_rows[np.isfinite(targets)]).all():
        raise SsppyError("se names no coefficient that has an estimate.")
    worst = np.nanargmax(on_all_rows / targets)
    if on_all_rows[worst] > targets[worst]:
        raise SsppyError(
            f"Even the full data cannot reach se={targets[worst]:g}: with every row, the standard error of "
            f"{labels[worst]!r} would be about {on_all_rows[worst]:.3g}."
        )


def size_for(
    estimator: Estimator, estimate: Estimate, conditional: bool, labels: pd.Index, se: Any, size: DrawSize
) -> int:
    targets, pool = targets_of(se, labels), estimator.pool

    def forecast(log_growth: float) -> np.ndarray:
        return np.diag(estimate.original_cov(estimator.cov_if_grown(estimate.coef, conditional, math.exp(log_growth))))

    def rows_drawn(log_growth: float) -> float:
        rate = pool.draws[-1].chance.rate
        return (pool.weights @ np.where(np.isinf(rate), 0, np.minimum(1, math.exp(log_growth) * rate))).item()

    with np.errstate(invalid="ignore", divide="ignore"):
        now, by_row = np.diag(estimate.original_cov()), forecast(0)
        of_clusters = np.maximum(now - by_row, 0) if estimate.n_clusters else 0  # more rows do not lessen it
        calibration = (now - of_clusters) / by_row

    def excess(log_growth: float) -> float:
        return np.nanmax(np.sqrt(calibration * forecast(log_growth) + of_clusters) / targets) - 1

    least, most = _LOG_GROWTHS
    require_reachable(targets, np.sqrt(calibration * forecast(most) + of_clusters), labels)
    needed = least if excess(least) <= 0 else optimize.brentq(excess, least, most, xtol=1e-3)
    drawn = min(size.drawn * rows_drawn(needed) / rows_drawn(0), size.candidates)
    return max(1, math.ceil((drawn - size.plus) / size.times))
