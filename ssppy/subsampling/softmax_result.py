"""A softmax fit's coefficients under the summation constraint."""

from typing import Any

import numpy as np
import pandas as pd

from ssppy.likelihoods.softmax import Softmax
from ssppy.replay.result import ReplayFit
from ssppy.subsampling.result import Refinable, SubsampleFit


def _sum_zero(name: str) -> property:
    def convert(fit: Any) -> pd.DataFrame:
        model: Softmax = fit._model
        table, to_sum = getattr(fit, name), model.to_sum_zero()
        classes = pd.Index(model.classes, name=model.output_name)
        if name.startswith("coef"):
            return pd.DataFrame(table.to_numpy() @ to_sum.T, table.index, classes)
        terms = fit.coef.index
        blocks = table.to_numpy().reshape(model.k, len(terms), model.k, len(terms))
        cov = np.einsum("ca,aibj,eb->ciej", to_sum, blocks, to_sum, optimize=True)
        labels = pd.MultiIndex.from_product([classes, terms], names=table.index.names)
        return pd.DataFrame(cov.reshape(len(labels), -1), labels, labels)

    return property(convert, doc=f"`{name}` for all classes, with coefficients that sum to zero over them.")


class SumZero(Refinable):
    """As in R, `coef` is against the baseline class whatever `constraint` steered the draw."""

    coef_sum, cov_sum = _sum_zero("coef"), _sum_zero("cov")

    def _refined_type(self) -> type[Refinable]:
        return SumZero


class StagesSumZero(SumZero):
    coef_plt_sum, cov_plt_sum = _sum_zero("coef_plt"), _sum_zero("cov_plt")
    coef_ssp_sum, cov_ssp_sum = _sum_zero("coef_ssp"), _sum_zero("cov_ssp")


class SoftmaxFit(StagesSumZero, SubsampleFit):
    pass


class SoftmaxReplay(StagesSumZero, ReplayFit):
    pass
