"""glm."""

from collections.abc import Mapping
from typing import Any

from ssppy.absorbed.fitting import fit_absorbed
from ssppy.absorbed.result import AbsorbedFit
from ssppy.exact.fitting import fit_all_rows
from ssppy.exact.result import ExactFit
from ssppy.formula.dataset import open_dataset
from ssppy.inference.sandwich import checked_cov_type
from ssppy.inference.solver import Solver
from ssppy.likelihoods.families import glm_for
from ssppy.options import public
from ssppy.results.summary import call_text


@public
def glm(
    formula: str,
    data: Any,
    family: Any = "gaussian",
    *,
    weights: Any = None,
    cluster: Any = None,
    cov_type: str | None = None,
    subset: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    progress: bool | None = None,
) -> ExactFit | AbsorbedFit:
    """Fit a linear or generalised linear model on all rows, without holding them. R's ``lm`` and ``glm``.

    Parameters
    ----------
    formula : str
        R's formula, such as ``"late ~ carrier + log(distance)"``. Fixed effects to absorb follow a ``|``, as in
        ``"y ~ x | worker + firm^year"``.
    data : table, path or other source
        A pandas, polars or Arrow table, a path or glob, ``ssppy.scan(...)``, a query or a Dask frame.
    family : str or statsmodels family
        As in R: "gaussian", "binomial", "poisson", "Gamma", "inverse.gaussian", "quasibinomial", "quasipoisson",
        "tweedie(1.5)" or "negative.binomial(2)", with any link, as in "binomial(link='probit')".
        Plain "negative.binomial" estimates theta, as ``MASS::glm.nb`` does.
    weights : str or array_like, optional
        Prior weights: a column's name, an expression, or a value for each row.
    cluster : str, array_like or list, optional
        Gives clustered errors: a column's name, an expression such as ``"interaction(a, b)"``, a key for each row, or
        a list of two of these for two-way clustering. A row whose key is missing is left out.
    cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"}, optional
        Model-based errors, or a sandwich. The default is "nonrobust", or "cluster" if `cluster` is given.
    subset : str or array_like, optional
        A condition such as ``"origin == 'JFK'"``, or a boolean mask.
    contrasts : dict, optional
        Such as ``{"g": "contr.sum"}``.
    progress : bool, optional
        Whether to show a progress bar. By default one appears on long work.

    Returns
    -------
    ExactFit or AbsorbedFit
        The second if the formula has a ``|``.

    Examples
    --------
    >>> import ssppy
    >>> data = {"dose": [0, 0, 1, 1], "count": [1, 3, 5, 11]}
    >>> ssppy.glm("count ~ dose", data, "poisson").coef.round(4).to_dict()
    {'Intercept': 0.6931, 'dose': 1.3863}
    """
    call, solver = call_text("glm", locals()), Solver(glm_for(family))
    cov_type = checked_cov_type(cov_type, cluster)
    with open_dataset(
        formula,
        data,
        subset=subset,
        weights=weights,
        cluster=cluster,
        contrasts=contrasts,
        progress=progress,
        absorbs=True,
    ) as dataset:
        if dataset.variables.absorbed:
            return fit_absorbed(dataset, glm_for(family), cov_type, call)
        return fit_all_rows(dataset, solver, cov_type, call)
