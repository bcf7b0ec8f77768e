"""d_optimal_design."""

import warnings
from typing import Any

import numpy as np

from ssppy.data.threads import single_threaded_blas
from ssppy.designs.density import Quadrature, StandardDistribution
from ssppy.designs.equivalence import Problem
from ssppy.designs.optimal_design import OptimalDesign
from ssppy.options import check_count, check_range, public
from ssppy.results.summary import call_text


@public
def d_optimal_design(distribution: Any, alpha: float, degree: int = 2) -> OptimalDesign:
    """Find which values of a covariate to keep, to fit a polynomial in it on a share of the rows.

    Parameters
    ----------
    distribution : The covariate's continuous distribution: a frozen one such as ``scipy.stats.t(5)``, or a
        newer object such as ``scipy.stats.Normal()`` or a ``Mixture``. It needs moments up to order 2 *
        `degree`.
    alpha : The share of rows to keep, between 0 and 1.
    degree : The polynomial's degree.

    Examples
    --------
    >>> import ssppy
    >>> from scipy import stats
    >>> design = ssppy.d_optimal_design(stats.norm(), alpha=0.3)
    >>> [(round(low, 3), round(high, 3)) for low, high in design.intervals]
    [(-inf, -1.348), (-0.154, 0.154), (1.348, inf)]
    >>> design.accept([0.1, 1.0, 2.0]).tolist(), round(design.efficiency("uniform"), 3)
    ([True, False, True], 0.598)
    """
    call = call_text("d_optimal_design", locals())
    alpha, degree = check_range("alpha", alpha, 0, 1, "()"), check_count("degree", degree)
    # SciPy's densities warn far out in their tails, where they no longer count.
    with single_threaded_blas(), warnings.catch_warnings(action="ignore"):
        standard = StandardDistribution.of(distribution)
        cells = Quadrature.of(standard, 2 * degree, tolerance=float(np.clip(1e-5 * alpha, 1e-9, 2e-8)))
        problem = Problem(cells, alpha, degree)
        return OptimalDesign(standard, problem, problem.solve(), call)
