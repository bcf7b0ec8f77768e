"""The result of replaying one of R's recipes."""

from typing import Any

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.formula.dataset import Dataset
from ssppy.inference.estimate import Estimate
from ssppy.subsampling.estimator import Estimator
from ssppy.subsampling.result import RefinableFit


class ReplayFit(RefinableFit):
    """R's fields with R's values. `refine()` starts from a weighted fit of R's last draw."""

    def __init__(
        self,
        estimate: Estimate,
        estimator: Estimator,
        dataset: Dataset,
        rows: Chunk,
        weights: np.ndarray,
        **details: Any,
    ) -> None:
        super().__init__(estimate, estimator.solver.model, dataset, rows, weights, **details)
        self._estimator = estimator
        for name in ("coef_plt", "coef_ssp"):
            setattr(self, name, self._as_vector(details.get(name, estimate.coef)))
        for name in ("cov_plt", "cov_ssp"):
            if name in details or name.replace("cov", "coef") not in details:
                setattr(self, name, self._as_matrix(details.get(name, estimate.cov)))

    def _refine_from(self) -> Estimate:
        return self._estimator.fit("weighted").estimate
