"""The coefficients with their intervals, on a scale at which they can be compared."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from ssppy.inference.estimate import Estimate
from ssppy.matrix.block import as_dense
from ssppy.results.plots.figure import MOST_CURVES, new_figure, plain, shortened
from ssppy.results.plots.sample import Scatter
from ssppy.solvers.damped import DampedInverse

_MOST_ROWS = 40


def coefficient_figure(tidy: pd.DataFrame, alpha: float, estimate: Estimate, scatter: Scatter | None = None) -> Any:
    """`tidy` has a row for each coefficient of `estimate`. A `scatter` gets a second panel."""
    design = estimate.basis.design
    several = isinstance(tidy.index, pd.MultiIndex)
    parts = list(tidy.groupby(level=0, sort=False))[:MOST_CURVES] if several else [(None, tidy.reindex(design.names))]
    sizes = np.fmax.reduce([np.abs(part.estimate / part.std_error).to_numpy() for _, part in parts])
    terms = list(design.term_columns.values()) or [range(1)]
    shown = _shown(terms, sizes)
    units = _units(estimate, shown)
    height = max(4.5 if scatter else 2.5, 1.3 + (0.2 + 0.04 * len(parts)) * len(shown))
    figure, (panel, *others) = new_figure(1 + bool(scatter), 13 if scatter else 7.5, height)
    for position, (key, part) in enumerate(parts):
        heights = np.arange(len(shown)) + (position - (len(parts) - 1) / 2) * 0.7 / len(parts)
        centre, low, high = (part[name].to_numpy()[shown] * units for name in ("estimate", "conf_low", "conf_high"))
        panel.errorbar(centre, heights, xerr=np.abs([centre - low, high - centre]), fmt="o", ms=4, label=plain(key))
    statuses = [min(of_outputs) for of_outputs in estimate.status.reshape(-1, len(design.names)).T[shown].tolist()]
    panel.set_yticks(range(len(shown)), list(map(_label, [design.names[at] for at in shown], units, statuses)))
    panel.set(ylim=(len(shown) - 0.5, -0.5), title=f"Coefficients with {100 * (1 - alpha):g}% intervals")
    panel.axvline(0, color="0.6", linewidth=0.8, zorder=0)
    panel.grid(axis="y", color="0.93")
    notes = [f"{len(shown)} of {sum(map(len, terms)):,}: those of each term with the largest |z|"]
    notes = notes if len(shown) < sum(map(len, terms)) else []
    if several:
        panel.legend(title=tidy.index.names[0], loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        count = len(tidy) // len(design.names)
        notes += [f"{tidy.index.names[0]}: the first {len(parts)} of {count}"] * (count > len(parts))
    panel.set_xlabel("; ".join(notes))
    if scatter:
        scatter.draw(others[0])
    return figure


def _label(name: str, unit: float, status: str) -> str:
    """`status` says why a coefficient has no estimate."""
    note = status or (f"per {unit:,g}" if unit != 1 else "")
    return plain(f"{shortened(name)} ({note})" if note else shortened(name))


def _shown(terms: list[range], sizes: np.ndarray) -> np.ndarray:
    """Every term's clearest coefficient, then every term's second, and so on while there is room."""
    columns = np.concatenate(terms)
    ranks = np.concatenate([np.argsort(np.argsort(-sizes[term])) for term in terms])
    return np.sort(columns[np.lexsort((-sizes[columns], ranks))[:_MOST_ROWS]])


def _spreads(estimate: Estimate, columns: np.ndarray) -> dict[int, float]:
    """Roughly the columns' standard deviations, without the data: the inverse covariance is proportional to X'X."""
    basis, p, working = estimate.basis, len(estimate.basis), estimate.working_cov
    cov = (estimate.cov if working is None else working)[:p, :p]  # a sandwich is far from that, and may be singular
    if not (np.isfinite(cov).all() and cov.any()):
        return {}
    if estimate.flat.size:  # there is no information in these directions
        flat = linalg.orth(estimate.flat)[:p]
        cov = cov + 1e6 * np.diag(cov).max() * flat @ flat.T
    wanted = np.flatnonzero(np.isin(basis.columns, [0, *columns]))
    identity = np.equal.outer(np.arange(p), wanted).astype(float)
    combinations = np.linalg.solve(as_dense(basis.to_original[basis.columns]), identity)
    products = combinations.T @ DampedInverse(cov).solve(combinations)
    variances = np.diag(products) / products[0, 0] - (products[0] / products[0, 0]) ** 2
    return dict(zip(basis.columns[wanted], np.sqrt(np.maximum(variances, 0))))


def _units(estimate: Estimate, shown: np.ndarray) -> np.ndarray:
    """For each slope, a power of ten near twice its column's standard deviation, which is like a factor's step."""
    design, units = estimate.basis.design, np.ones(len(shown))
    if design.variables.intercept:
        spreads = _spreads(estimate, shown)
    else:
        # Without a constant to compare with, the slopes' standard errors are brought to one size.
        se = estimate.std_errors[shown]
        spreads = dict(zip(shown, np.nanmedian(se) / se / 2)) if (se > 0).any() else {}
    for term, own in zip(design.variables.terms, design.term_columns.values()):
        known = [spreads[at] for at in own if 0 < spreads.get(at, 0) < np.inf]
        if known and not set(term) <= set(design.levels) and not 0.1 < 2 * max(known) < 3.2:
            units[np.isin(shown, own)] = 10 ** np.round(np.log10(2 * max(known)))
    return units
