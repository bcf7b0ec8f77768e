"""The public function `d_optimal_design`."""

from typing import Any

import numpy as np

from ssppy.data.threads import single_threaded_blas
from ssppy.designs.mahalanobis_design import is_elliptical, mahalanobis_design
from ssppy.designs.optimal_design import OptimalDesign
from ssppy.designs.polynomial_design import polynomial_design
from ssppy.errors import SsppyError
from ssppy.options import check_count, check_range, public
from ssppy.results.summary import call_text

_MOST_DEGREE = 40


@public
def d_optimal_design(distribution: Any, alpha: float, degree: int = 2) -> OptimalDesign:
    """Find which values of the covariates to keep, to fit a polynomial in them on a share of the rows.

    Parameters
    ----------
    distribution : SciPy distribution
        For one covariate, any continuous one: frozen, such as ``scipy.stats.t(5)``, or a newer object such as
        ``scipy.stats.Normal()`` or a ``Mixture``. For several, a frozen ``scipy.stats.multivariate_normal`` or
        ``multivariate_t``. It needs moments up to order 2 * `degree`.
    alpha : float
        The share of rows to keep, between 0 and 1.
    degree : int
        The polynomial's degree, up to 40. For several covariates it must be 1.

    Returns
    -------
    OptimalDesign
        Its `accept` says whether to keep a row.

    Examples
    --------
    >>> import ssppy
    >>> from scipy import stats
    >>> design = ssppy.d_optimal_design(stats.norm(), alpha=0.3)
    >>> [(round(low, 3), round(high, 3)) for low, high in design.intervals]
    [(-inf, -1.348), (-0.154, 0.154), (1.348, inf)]
    >>> design.accept([0.1, 1.0, 2.0]).tolist(), round(design.efficiency("uniform"), 3)
    ([True, False, True], 0.598)
    >>> design = ssppy.d_optimal_design(stats.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]]), 0.1, degree=1)
    >>> design.accept([[1.5, 1.5], [0.6, -0.6]]).tolist()
    [False, True]
    """
    call = call_text("d_optimal_design", locals())
    alpha, degree = check_range("alpha", alpha, 0, 1, "()"), check_count("degree", degree)
    if degree > _MOST_DEGREE:
        raise SsppyError(f"degree must be at most {_MOST_DEGREE}, not {degree}. Higher ones are beyond floating point.")
    solve = mahalanobis_design if is_elliptical(distribution) else polynomial_design
    # SciPy's densities overflow far out in their tails, where they no longer count.
    with single_threaded_blas(), np.errstate(all="ignore"):
        return solve(distribution, alpha, degree, call)
