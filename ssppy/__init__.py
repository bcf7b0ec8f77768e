"""Regression on data too large to fit whole."""

from ssppy.data.scanning import scan
from ssppy.data.threads import settings
from ssppy.errors import DataError, FitError, FormulaError, SsppyError, SsppyWarning
from ssppy.methods.coreset import coreset
from ssppy.methods.d_optimal_design import d_optimal_design
from ssppy.methods.glm import ssp_glm
from ssppy.methods.glm_rf import ssp_glm_rf
from ssppy.methods.lm import ssp_lm
from ssppy.methods.mr_regression import mr_regression
from ssppy.methods.quantreg import ssp_quantreg
from ssppy.methods.raproj import raproj
from ssppy.methods.relogit import ssp_relogit
from ssppy.methods.screen_variables import screen_variables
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
    "coreset",
    "d_optimal_design",
    "mr_regression",
    "raproj",
    "scan",
    "screen_variables",
    "settings",
    "ssp_glm",
    "ssp_glm_rf",
    "ssp_lm",
    "ssp_quantreg",
    "ssp_relogit",
    "ssp_softmax",
]
