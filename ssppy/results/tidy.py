"""Estimates with their tests and limits, as the columns of a table."""

import numpy as np
import pandas as pd
from scipy import special

from ssppy.options import check_range

_COLUMNS = pd.Index(["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"])


def critical_value(alpha: float, df: float | None) -> float:
    """The half-width of a 1 - `alpha` interval in standard errors: by Student's t, or normal if `df` is None."""
    tail = check_range("alpha", alpha, 0, 1, "()") / 2
    return -float(special.ndtri(tail) if df is None else special.stdtrit(df, tail))


def tidy_table(estimate: np.ndarray, se: np.ndarray, labels: pd.Index, alpha: float, df: float | None) -> pd.DataFrame:
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic, margin = estimate / se, critical_value(alpha, df) * se
    tail = special.ndtr(-abs(statistic)) if df is None else special.stdtr(df, -abs(statistic))
    values = np.column_stack([estimate, se, statistic, 2 * tail, estimate - margin, estimate + margin])
    return pd.DataFrame(values, labels, _COLUMNS.copy())


def exponentiated(table: pd.DataFrame) -> pd.DataFrame:
    """As in R's broom, the standard error and the test stay those of the logarithm."""
    with np.errstate(over="ignore"):
        return table.assign(**{name: np.exp(table[name]) for name in ("estimate", "conf_low", "conf_high")})
