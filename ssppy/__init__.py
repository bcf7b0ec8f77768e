"""Regression on data too large to fit whole."""

from ssppy.data.scanning import scan
from ssppy.data.threads import settings
from ssppy.errors import DataError, FitError, FormulaError, SsppyError, SsppyWarning

__all__ = [
    "DataError",
    "FitError",
    "FormulaError",
    "SsppyError",
    "SsppyWarning",
    "scan",
    "settings",
]
