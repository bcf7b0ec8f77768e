"""Hands linear hypotheses about the coefficients to statsmodels' tests."""

import re
from types import SimpleNamespace
from typing import Any

import numpy as np
from formulaic.errors import FormulaicError
from formulaic.utils.constraints import LinearConstraints

from ssppy.errors import SsppyError
from ssppy.inference.estimate import Estimate
from ssppy.options import suggestion


def for_statsmodels(
    estimate: Estimate, names: list[str], df_resid: float | None, hypotheses: Any
) -> tuple[Any, tuple[np.ndarray, np.ndarray]]:
    from statsmodels.base.model import LikelihoodModelResults

    if isinstance(hypotheses, list) and all(isinstance(each, str) for each in hypotheses):
        hypotheses = ", ".join(hypotheses)
    try:
        hypotheses = _with_plain_names(hypotheses, names) if isinstance(hypotheses, str) else hypotheses
        hypotheses = np.asarray(hypotheses) if isinstance(hypotheses, list) else hypotheses
        parsed = LinearConstraints.from_spec(hypotheses, [f"c{position}" for position in range(len(names))])
    except (FormulaicError, RuntimeError, ValueError) as error:
        raise SsppyError(f"Cannot read the hypotheses: {error}") from None
    matrix = np.asarray(parsed.constraint_matrix, float)
    if unknown := np.array(names)[(estimate.status != "") & matrix.any(axis=0)].tolist():
        raise SsppyError(f"The hypotheses involve {unknown}, for which there is no estimate.")
    results = LikelihoodModelResults(
        SimpleNamespace(data=SimpleNamespace(cov_names=names, param_names=names)),
        np.nan_to_num(estimate.original_coef()),
        np.nan_to_num(estimate.original_cov()),
        use_t=df_resid is not None,
    )
    results.df_resid = df_resid or np.inf
    return results, (matrix, np.asarray(parsed.constraint_values, float))


def _with_plain_names(hypotheses: str, names: list[str]) -> str:
    """Coefficients' names may hold any operator, so they are swapped for plain ones, the longest first."""
    plain = {name: f"c{position}" for position, name in enumerate(names)}
    plain = {name.replace(" ", ""): swapped for name, swapped in plain.items()} | plain  # I(x^2) for I(x ^ 2)
    known = "|".join(map(re.escape, sorted(plain, key=len, reverse=True)))

    def swap(match: re.Match[str]) -> str:
        if match["unknown"]:
            raise ValueError(f"{match['unknown']!r} is not a coefficient.{suggestion(match['unknown'], names)}")
        return plain.get(match["name"], match.group())

    number = r"[\d.]+(?:[eE][-+]?\d+)?"
    return re.sub(rf"`?(?P<name>{known})(?![\w.])`?|{number}|(?P<unknown>[^\W\d][\w.]*)", swap, hypotheses)
