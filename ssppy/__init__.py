"""Regression on data too large to fit whole."""

from ssppy.absorbed.result import AbsorbedFit
from ssppy.bayes.posterior import Posterior
from ssppy.bayes.priors import HierarchicalPrior, NormalPrior, QNormalPrior
from ssppy.coresets.coreset import coreset
from ssppy.coresets.result import Coreset
from ssppy.coresets.screen_variables import screen_variables
from ssppy.data.scanning import scan
from ssppy.data.threads import settings
from ssppy.designs.d_optimal_design import d_optimal_design
from ssppy.designs.optimal_design import OptimalDesign
from ssppy.designs.result import DesignFit, Selection
from ssppy.designs.ssp_lm import ssp_lm
from ssppy.errors import DataError, FitError, FormulaError, SsppyError, SsppyWarning
from ssppy.exact.anova import anova
from ssppy.exact.glm import glm
from ssppy.exact.result import ExactFit
from ssppy.loading.load import load
from ssppy.merge_reduce.mr_regression import mr_regression
from ssppy.merge_reduce.result import BlockFit
from ssppy.replay.stream import RStream
from ssppy.results.compare import compare
from ssppy.results.fit import Fit
from ssppy.sketches.fit import SketchFit
from ssppy.sketches.raproj import raproj
from ssppy.sketches.result import Sketch
from ssppy.subsampling.rare_result import RareFeatureFit
from ssppy.subsampling.result import SubsampleFit
from ssppy.subsampling.ssp_glm import ssp_glm
from ssppy.subsampling.ssp_glm_rf import ssp_glm_rf
from ssppy.subsampling.ssp_quantreg import ssp_quantreg
from ssppy.subsampling.ssp_relogit import ssp_relogit
from ssppy.subsampling.ssp_softmax import ssp_softmax
from ssppy.survival.coxph import coxph
from ssppy.survival.result import CoxFit

__all__ = [
    "AbsorbedFit",
    "BlockFit",
    "Coreset",
    "CoxFit",
    "DataError",
    "DesignFit",
    "ExactFit",
    "Fit",
    "FitError",
    "FormulaError",
    "HierarchicalPrior",
    "NormalPrior",
    "OptimalDesign",
    "Posterior",
    "QNormalPrior",
    "RStream",
    "RareFeatureFit",
    "Selection",
    "Sketch",
    "SketchFit",
    "SsppyError",
    "SsppyWarning",
    "SubsampleFit",
    "anova",
    "compare",
    "coreset",
    "coxph",
    "d_optimal_design",
    "glm",
    "load",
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
