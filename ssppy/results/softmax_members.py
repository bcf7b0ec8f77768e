"""The members that only a softmax fit has: its classes, and coefficients that sum to zero over them."""

from typing import Any

import numpy as np
import pandas as pd

from ssppy.likelihoods.model import Model
from ssppy.likelihoods.softmax import Softmax


class SoftmaxMembers:
    """A base of `Fit`."""

    model: Model
    design: Any
    coef: Any
    cov: Any

    @property
    def classes(self) -> list[Any]:
        """The classes of a softmax fit, the baseline first."""
        return list(self._softmax().classes)

    @property
    def coef_sum(self) -> pd.DataFrame:
        """A softmax fit's coefficients for all classes, which sum to zero over them."""
        return self._sum_zero_coef(self.coef)

    @property
    def cov_sum(self) -> pd.DataFrame:
        return self._sum_zero_cov(self.cov)

    def _softmax(self) -> Softmax:
        if not isinstance(self.model, Softmax):
            raise AttributeError("Only a softmax fit has classes, and coefficients that sum to zero over them.")
        return self.model

    def _sum_zero_coef(self, coef: pd.DataFrame) -> pd.DataFrame:
        to_sum_zero = self._softmax().to_sum_zero()
        return pd.DataFrame(coef.to_numpy() @ to_sum_zero.T, coef.index, pd.Index(self.classes, name="class"))

    def _sum_zero_cov(self, cov: pd.DataFrame) -> pd.DataFrame:
        to_sum_zero, k, terms = self._softmax().to_sum_zero(), self.model.k, self.design.names
        blocks = cov.to_numpy().reshape(k, len(terms), k, len(terms))
        mapped = np.einsum("ca,aibj,eb->ciej", to_sum_zero, blocks, to_sum_zero, optimize=True)
        labels = pd.MultiIndex.from_product([self.classes, terms], names=cov.index.names)
        return pd.DataFrame(mapped.reshape(len(labels), -1), labels, labels)
