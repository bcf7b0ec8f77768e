"""The options and criteria of `ssp_glm_rf`, which favour rows with rare features."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from ssppy.formula.frame import Frame
from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.block import Block
from ssppy.sampling.draw import solve_scale
from ssppy.solvers.rows import Sample
from ssppy.subsampling.criteria import a_optimal, absolute_score, l_optimal
from ssppy.subsampling.rare_features import RareFeatures
from ssppy.subsampling.scores import Measure

_ALL = 1e9  # a factor large enough to take every row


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
    """The balance score, or 1, times a factor for the row's class. They are scaled to be about the chances."""

    model: Model
    rare: RareFeatures | None
    by_class: np.ndarray

    @classmethod
    def of(
        cls,
        model: Model,
        rare: RareFeatures,
        size: int,
        by_features: bool,
        equal_classes: bool,
        keeps_events: bool = False,
    ) -> "BalanceScores":
        # As if no row had two features, each class is a few groups of rows with one score each.
        totals, counts = rare.strata.counts[()][0], rare.counts * by_features
        groups = np.column_stack([np.maximum(totals - counts.sum(axis=1), 0), counts])
        scores = (
            np.append(0, rare.balance_slopes) + max(len(rare.columns), 1) if by_features else np.ones(groups.shape[1])
        )
        if keeps_events:
            by_class = [min(solve_scale(scores, size, groups[0]), _ALL), np.inf]
        elif equal_classes:
            sizes = np.maximum(size / 2, size - totals[::-1])
            by_class = [min(solve_scale(scores, each, group), _ALL) for each, group in zip(sizes, groups)]
        else:
            by_class = [min(solve_scale(scores, size, groups.sum(axis=0)), _ALL)]
        return cls(model, rare if by_features else None, np.array(by_class))

    def __call__(self, frame: Frame, classes: np.ndarray | None = None) -> np.ndarray:
        scores = self.rare.balance(frame) if self.rare else np.ones(len(frame))
        if len(self.by_class) == 1:
            return scores * self.by_class[0]
        return scores * self.by_class.take(
            self.model.class_of(self.model.observe(frame).y) if classes is None else classes
        )


def rare_measure(criterion: str, rare: RareFeatures, model: Model, pilot: Sample, coef: np.ndarray) -> Measure:
    if criterion in ("Lopt", "Aopt") or not rare.names:
        return (a_optimal if criterion == "Aopt" else l_optimal)(absolute_score, model, pilot, coef)
    to_original = pilot.basis.to_original
    to_original = to_original.toarray() if sparse.issparse(to_original) else to_original
    # A rare column has no unit to standardise away, so it is put back to 0 and 1, or divided by its prevalence.
    stretch = np.ones(len(coef))
    stretch[rare.columns] = 1 / np.diag(to_original)[rare.columns] / (rare.prevalence if criterion == "R-Lopt" else 1)
    measure = l_optimal(absolute_score, model, pilot, coef, np.diag(stretch**2))
    if criterion == "R-Lopt":
        return measure
    slopes = np.zeros(len(coef))
    slopes[rare.columns] = rare.balance_slopes
    return partial(_balanced, measure, len(rare.columns), np.linalg.solve(to_original, slopes))


def _balanced(measure: Measure, n_features: int, slopes: np.ndarray, block: Block, observed: Response) -> np.ndarray:
    return (n_features + block.times(slopes)) * measure(block, observed)
