"""Regression on data too large to fit whole."""

from ssppy.data.scanning import scan
from ssppy.data.threads import settings
from ssppy.errors import DataError, FitError, FormulaError, SsppyError, SsppyWarning
from ssppy.methods.glm import ssp_glm
from ssppy.methods.glm_rf import ssp_glm_rf
from ssppy.methods.mr_regression import mr_regression
from ssppy.methods.quantreg import ssp_quantreg
from ssppy.methods.raproj import raproj
from ssppy.methods.relogit import ssp_relogit
from ssppy.methods.softmax import ssp_softmax
from ssppy.models.priors import HierarchicalPrior, NormalPrior, QNormalPrior
from ssppy.replay.stream import RStream
from ssppy.results.compare import compare

__all__ = [
    "DataError",
    "FitError",
    "FormulaError",
    "HierarchicalPrior",
    "NormalPrior",
    "QNormalPrior",
    "RStream",
    "SsppyError",
    "SsppyWarning",
    "compare",
    "mr_regression",
    "raproj",
    "scan",
    "settings",
    "ssp_glm",
    "ssp_glm_rf",
    "ssp_quantreg",
    "ssp_relogit",
    "ssp_softmax",
]
