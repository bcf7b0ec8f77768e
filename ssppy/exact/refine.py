"""From any fit to the fit of all its rows."""

from typing import Any

from ssppy.errors import DataError
from ssppy.exact.fitting import fit_all_rows
from ssppy.exact.pooled_meat import POOLED
from ssppy.exact.result import ExactFit
from ssppy.inference.solver import Solver
from ssppy.options import check_flag
from ssppy.results.fit import Fit


def refined(fit: Fit, solver: Solver, data: Any, robust: bool | None) -> ExactFit:
    """The same model on `data`, by default the fit's own. `SubsampleFit.refine` describes `robust`."""
    sandwich = "cluster" if fit.design.variables.clusters else POOLED if robust is None else "HC0"
    cov_type = sandwich if robust is None or check_flag("robust", robust) else "nonrobust"
    with fit._data(data).reading() as dataset:
        exact = fit_all_rows(dataset, solver, cov_type, f"{fit.model_call}.refine()")
    if exact.nobs != fit.nobs:
        raise DataError(f"The fit was made on {fit.nobs:,} rows, but this data has {exact.nobs:,} usable ones.")
    return exact
