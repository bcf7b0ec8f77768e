"""A subsample's fit by statsmodels' GLM, which Newton's method then checks and finishes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ssppy.likelihoods.glm import Glm
from ssppy.solvers.rows import Sample

_DENSE_CELLS = 400_000  # statsmodels needs dense dummies; past this, look-ups are far cheaper


def statsmodels_fit(model: Glm, sample: Sample, start: np.ndarray) -> np.ndarray:
    """statsmodels has no step control and clips the likelihood, so its answer counts only if it beats `start`."""
    from statsmodels.genmod.generalized_linear_model import GLM

    if len(sample) * len(start) > _DENSE_CELLS:
        return start
    y, offset, family = sample.observed.y, sample.observed.offset, model.family
    # Its warnings are switched off by arguments: a filter would change them for the process's other threads too.
    family.safe_links = [type(family.link)]
    quiet = {"disp": False, "warn_convergence": False, "skip_hessian": True}
    with np.errstate(all="ignore"):
        try:
            offset = None if offset is None else offset.ravel()
            glm = GLM(y, sample.block.matrix(), family, offset=offset, var_weights=sample.weights, hasconst=False)
            glm.hessian = partial(_regular, glm.hessian)
            coef = glm.fit(start, maxiter=6, method="newton", max_start_irls=0, tol=1e-5, **quiet).params
        except (ValueError, np.linalg.LinAlgError):
            return start
        before, after = (model.loss(sample.eta(each), sample.observed) for each in (start, coef))
    return coef if after <= before else start


def _regular(hessian_at: Callable[..., np.ndarray], *arguments: Any, **options: Any) -> np.ndarray:
    """Give up on a singular Hessian, of which statsmodels would warn."""
    if np.linalg.slogdet(hessian := hessian_at(*arguments, **options))[0] == 0:
        raise ValueError("The Hessian is singular.")
    return hessian
