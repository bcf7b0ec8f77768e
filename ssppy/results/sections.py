"""The tables that R's summaries show above the coefficients."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from ssppy.formula.frame import Variables
from ssppy.formula.level_counts import LevelCounts
from ssppy.formula.nodes import Named
from ssppy.likelihoods.binomial import Binomial
from ssppy.likelihoods.model import Model
from ssppy.results.likelihood import LikelihoodMembers
from ssppy.results.summary import Section, percent


def size_section(n_rows: int, expected: int, actual: int, unique: int, pooled: int | None = None) -> Section:
    sizes = {"Expected": expected, "Actual": actual, "Unique": unique}
    table: dict[str, object] = {"Total Sample Size": n_rows}
    table |= {f"{kind} Subsample Size": size for kind, size in sizes.items()}
    table |= {f"{kind} Subsample Rate": percent(size, n_rows) for kind, size in sizes.items()}
    return "Subsample Size", table | ({} if pooled is None else {"Rows Fitted, With the Pilot": pooled})


def composition_section(classes: Sequence[Hashable], drawn: np.ndarray, full: np.ndarray) -> Section:
    rows = {}
    for name, counts in (("Subsample", drawn), ("Full data", full)):
        rows[name] = {"Size": int(counts.sum())}
        if list(classes) == [0, 1]:
            rows[name] |= {"Y_count": int(counts[1]), "Y_rate": percent(counts[1], counts.sum())}  # type: ignore[dict-item]
        else:
            rows[name] |= {f"Y = {label}": int(count) for label, count in zip(classes, counts)}
    return "Sample Composition", pd.DataFrame.from_dict(rows, orient="index")


def likelihood_rows(fit: LikelihoodMembers) -> dict[str, object]:
    measures = {"Deviance": fit.deviance, "Null deviance": fit.null_deviance}
    if not math.isnan(fit.llf):
        measures |= {"Log-likelihood": fit.llf, "AIC": fit.aic, "BIC": fit.bic}
    # Differences between such figures matter, so large ones keep their decimals.
    return {name: f"{value:,.2f}" if 100 <= abs(value) < 1e12 else value for name, value in measures.items()}


def usage_notes(level_counts: LevelCounts) -> list[str]:
    if not level_counts.n_incomplete:
        return []
    variables = ", ".join(sorted(level_counts.missing))
    return [f"{level_counts.n_incomplete:,} rows were left out for missing values, in {variables}."]


def event_of(model: Model, variables: Variables) -> str | None:
    """What a binary response's probability is of, such as "late = 1", "y > 0" or "status = 'dead'"."""
    name = str(variables.response)
    if not (isinstance(model, Binomial) and model.levels and model.binary) or isinstance(variables.shapes[name], tuple):
        return None
    failure, *events = model.levels
    if isinstance(failure, str) or (failure, *events) != (0, 1):
        return f"{name} = {events[0]!r}" if len(events) == 1 else f"{name} other than {failure!r}"
    if variables.shapes[name] == "number" or name.startswith(("factor(", "as.factor(", "C(")):
        return f"{name} = 1"
    return f"{name} = True" if isinstance(variables.nodes[name], Named) else name
