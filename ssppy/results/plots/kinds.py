"""Chooses the figure that `Fit.plot` draws."""

from typing import TYPE_CHECKING, Any

from ssppy.errors import SsppyError
from ssppy.options import check_choice
from ssppy.results.plots.binned import calibration_figure, residual_figure
from ssppy.results.plots.coefficients import coefficient_figure
from ssppy.results.plots.effect import effect_figure
from ssppy.results.plots.sample import Scatter
from ssppy.results.tidy import critical_value

if TYPE_CHECKING:
    from ssppy.results.fit import Fit

_ARGUMENTS = {
    "coefficients": (),
    "sample": ("x", "y"),
    "calibration": ("data",),
    "residuals": ("x", "data"),
    "effect": ("x", "data"),
}


def fit_figure(fit: "Fit", kind: str | None, alpha: float, x: str | None, y: str | None, data: Any) -> Any:
    taken = _ARGUMENTS["sample" if kind is None else check_choice("kind", kind, _ARGUMENTS)]
    for name, value in {"x": x, "y": y, "data": data}.items():
        if value is not None and name not in taken:
            kinds = [each for each, names in _ARGUMENTS.items() if name in names]
            raise SsppyError(f"{name}= goes with a kind among {kinds}, not {kind!r}.")
    estimate, quantile = fit.estimate, critical_value(alpha, fit.df_resid)
    if kind == "calibration":
        return calibration_figure(estimate, fit.model, fit._rows(data, True), quantile)
    if kind == "residuals":
        return residual_figure(estimate, fit.model, fit._rows(data, True), quantile, x)
    if kind == "effect":
        return effect_figure(estimate, fit.model, fit._rows(data, False), quantile, x)
    rows = None if kind == "coefficients" else fit._sampled_rows(required=bool(kind or x or y))
    scatter = None if rows is None else Scatter(fit.design.variables, rows, fit.dataset, x, y)
    return scatter.figure() if scatter and kind else coefficient_figure(fit.tidy(alpha), alpha, estimate, scatter)
