"""The measures of a row's worth that heed rare features."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from ssppy.formula.block import Block
from ssppy.formula.frame import Frame
from ssppy.models.model import Model, Observed
from ssppy.models.rows import Sample
from ssppy.sampling.criteria import a_optimal, absolute_score, l_optimal
from ssppy.sampling.rare import RareFeatures
from ssppy.sampling.scores import Measure


@dataclass(frozen=True)
class RareOptions:
    criterion: str
    weighted_pilot: bool
    weighted: bool
    balance_x_plt: bool
    balance_y_plt: bool
    balance_y_ssp: bool
    balance_y_all: bool

    @property
    def one_step(self) -> bool:
        return self.criterion in ("Uni", "BL-Uni")

    @property
    def balances_y(self) -> bool:
        return self.balance_y_plt or self.balance_y_ssp or self.balance_y_all


@dataclass(frozen=True)
class BalanceScores:
    """The balance score, or 1, with each class's total made equal if `equal_classes`. They average 1."""

    model: Model
    rare: RareFeatures
    by_features: bool
    equal_classes: bool
    keeps_events: bool = False

    def __call__(self, frame: Frame, classes: np.ndarray | None = None) -> np.ndarray:
        counts = self.rare.strata.counts[()][0]
        totals = self.rare.balance_by_class() if self.by_features else counts
        scores = self.rare.balance(frame) if self.by_features else np.ones(len(frame))
        if not (self.equal_classes or self.keeps_events):
            return scores * (counts.sum() / totals.sum())
        by_class = [counts[0] / totals[0], np.inf] if self.keeps_events else counts.sum() / 2 / totals
        return scores * np.take(
            by_class, self.model.class_of(self.model.observe(frame).y) if classes is None else classes
        )


def two_step(criterion: str, rare: RareFeatures, model: Model, pilot: Sample, coef: np.ndarray) -> Measure:
    if criterion in ("Lopt", "Aopt") or not rare.names:
        return (a_optimal if criterion == "Aopt" else l_optimal)(absolute_score, model, pilot, coef)
    to_original = pilot.basis.to_original
    to_original = to_original.toarray() if sparse.issparse(to_original) else to_original
    # A rare column has no unit to standardise away, so it is put back to 0 and 1, or divided by its prevalence.
    stretch = np.ones(len(coef))
    stretch[rare.columns] = (
        1 / np.diag(to_original)[rare.columns] / (rare.prevalence if criterion == "R-Lopt" else 1)
    )
    measure = l_optimal(absolute_score, model, pilot, coef, np.diag(stretch**2))
    if criterion == "R-Lopt":
        return measure
    slopes = np.zeros(len(coef))
    slopes[rare.columns] = rare.balance_slopes
    return partial(_balanced, measure, len(rare.columns), np.linalg.solve(to_original, slopes))


def _balanced(
    measure: Measure, n_features: int, slopes: np.ndarray, block: Block, observed: Observed
) -> np.ndarray:
    return (n_features + block.times(slopes)) * measure(block, observed)
