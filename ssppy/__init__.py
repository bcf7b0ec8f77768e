"""Regression on data too large to fit whole."""

from ssppy.data.scanning import scan
from ssppy.data.threads import settings
from ssppy.errors import DataError, FitError, FormulaError, SsppyError, SsppyWarning
from ssppy.methods.glm import ssp_glm
from ssppy.methods.relogit import ssp_relogit
from ssppy.results.compare import compare

__all__ = [
    "DataError",
    "FitError",
    "FormulaError",
    "SsppyError",
    "SsppyWarning",
    "compare",
    "scan",
    "settings",
    "ssp_glm",
    "ssp_relogit",
]
