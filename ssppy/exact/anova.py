"""Likelihood-ratio and F tests of nested exact fits."""

from dataclasses import replace
from itertools import pairwise
from typing import cast

import numpy as np
import pandas as pd
from scipy import stats

from ssppy.errors import SsppyError
from ssppy.exact.nesting import Nesting, find_nesting
from ssppy.exact.result import ExactFit
from ssppy.inference.wald import wald
from ssppy.likelihoods.glm import NegativeBinomial
from ssppy.likelihoods.model import Model
from ssppy.options import check_choice, public
from ssppy.results.fit import Fit


@public
def anova(*fits: Fit, test: str | None = None) -> pd.DataFrame:
    """Test each of some nested exact fits against the one before it. R's ``anova`` of ``lm``, ``glm`` or ``glm.nb``.

    Parameters
    ----------
    *fits : ExactFit or CoxFit
        Two or more fits of one family to the same rows, usually from the smallest to the largest.
    test : {"F", "Chisq", "LRT"}, optional
        By default an F test where the family has a dispersion, which is then the largest model's, and otherwise
        the likelihood-ratio test. Both rely on the model's variance, whatever the fits' `cov_type`.

    Returns
    -------
    pandas.DataFrame
        A row for each fit, labelled by its formula: df_resid, deviance, aic, and the test's df, statistic and
        p_value, which are NaN in the first row. That test takes the rows as independent, so clustered fits also get
        p_value_clustered, from the Wald test of the same hypothesis with the larger fit's covariance.

    Examples
    --------
    >>> import ssppy
    >>> data = {"dose": [0, 0, 1, 1], "count": [1, 3, 5, 11]}
    >>> fits = [ssppy.glm(formula, data, "poisson") for formula in ("count ~ 1", "count ~ dose")]
    >>> print(ssppy.anova(*fits)["p_value"].iloc[1].round(4))
    0.0055
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise SsppyError("anova() compares two or more fits. For a test of each term of one fit, call fit.anova().")
    if any(fit.design.variables.absorbed for fit in fits):
        raise SsppyError("anova() does not compare fits with absorbed effects. Call wald_test() on the larger fit.")
    found = [fit._statistics() for fit in fits]
    exact = cast(list[ExactFit], fits)  # or Cox fits, which have the members that are used here
    clustered = [np.nan]
    for position, pair in enumerate(pairwise(exact), 1):
        smaller, larger = sorted(pair, key=lambda fit: fit._statistics().rank)
        nesting = _require_nested(smaller, larger, f"Fits {position} and {position + 1}")
        clustered.append(_clustered_p_value(larger, nesting))
    largest = max(exact, key=lambda fit: fit._statistics().rank)
    default = "F" if largest.model.has_dispersion else "Chisq"
    is_f = check_choice("test", default if test is None else test, ["F", "Chisq", "LRT"]) == "F"

    # Deviances under different values of theta cannot be compared.
    misfit = [-2 * each.llf if _estimates_theta(largest.model) else each.deviance for each in found]
    df = np.diff([each.rank for each in found], prepend=np.nan)
    with np.errstate(all="ignore"):
        gain = np.where(df != 0, -np.sign(df) * np.diff(misfit, prepend=np.nan), np.nan)
        statistic = np.maximum(gain, 0) / largest.scale / (np.abs(df) if is_f else 1)
    if is_f and largest.model.has_dispersion:
        p_value = stats.f.sf(statistic, np.abs(df), largest._statistics().df_resid)
    else:
        p_value = stats.chi2.sf(statistic * (np.abs(df) if is_f else 1), np.abs(df))
    columns = {"df_resid": [each.df_resid for each in found], "deviance": [each.deviance for each in found]}
    tests = {"aic": [fit.aic for fit in fits], "df": df, "statistic": statistic, "p_value": p_value}
    if any(fit.n_clusters for fit in fits):
        tests["p_value_clustered"] = clustered
    return pd.DataFrame(columns | tests, pd.Index([fit.formula for fit in fits], name="model"))


def _clustered_p_value(larger: ExactFit, nesting: Nesting) -> float:
    if not larger.n_clusters or (tested := nesting.hypotheses(larger.model.k)) is None:
        return np.nan
    return wald(larger.estimate, tested.estimable(larger.estimate.flat), larger.df_resid, leverage=0.0).p_value


def _estimates_theta(model: Model) -> bool:
    return isinstance(model, NegativeBinomial) and model.estimates_theta


def _family(model: Model) -> Model:
    return replace(model, theta=1.0, theta_se=None) if _estimates_theta(model) else model  # type: ignore[call-arg]


def _require_nested(smaller: ExactFit, larger: ExactFit, which: str) -> Nesting:
    small, large = smaller._statistics(), larger._statistics()
    if small.fingerprint.n != large.fingerprint.n:
        raise SsppyError(
            f"{which} are not of the same rows: they use {smaller.nobs:,} and {larger.nobs:,}. If one has a variable "
            'with missing values, leave those rows out of both, as by subset="!is.na(x)".'
        )
    if small.fingerprint != large.fingerprint:
        raise SsppyError(
            f"{which} are not of the same rows: their responses, weights or order of rows differ, "
            "or in Cox models their strata or rule for ties."
        )
    if _family(smaller.model) != _family(larger.model):
        raise SsppyError(
            f"{which} are not nested, since their families differ: {smaller.model.describe()}, and "
            f"{larger.model.describe()}. Compare their aic."
        )
    worse = 2 * (small.llf - large.llf) if _estimates_theta(larger.model) else large.deviance - small.deviance
    spreads = smaller._spreads() | larger._spreads()
    if worse > 1e-7 * small.deviance + 1e-12 * np.nan_to_num(small.null_deviance) or not (
        nesting := find_nesting(smaller.estimate.basis, larger.estimate.basis, spreads, larger.dataset)
    ):
        raise SsppyError(
            f"{which} are not nested: {smaller.formula!r} is not a special case of {larger.formula!r}. "
            "Compare their aic."
        )
    return nesting
