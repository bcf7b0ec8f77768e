"""The options and criteria of `ssp_glm_rf`, which favour rows with rare features."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse, special

from ssppy.formula.frame import Frame
from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.basis import Basis
from ssppy.matrix.block import Block
from ssppy.sampling.deferred_missing_check import MissingCheck
from ssppy.sampling.draw import solve_scale
from ssppy.sampling.strata import Strata
from ssppy.solvers.rows import Sample
from ssppy.subsampling.criteria import a_optimal, absolute_score, l_optimal
from ssppy.subsampling.rare_features import RareFeatures
from ssppy.subsampling.scores import Measure

_ALL = 1e9  # a factor large enough to take every row
_UNUSUAL = 1e-5  # the share of rows of independent normal columns that count as far
_MOST_FAR_FACTOR = 100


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
    far_rows: Callable[[Frame], np.ndarray] | None = None  # a further factor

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
        if self.far_rows:
            scores *= self.far_rows(frame)
        if len(self.by_class) == 1:
            return scores * self.by_class[0]
        return scores * self.by_class.take(
            self.model.class_of(self.model.observe(frame).y) if classes is None else classes
        )


def far_row_factors(sample: Sample, strata: Strata, check: MissingCheck) -> Callable[[Frame], np.ndarray]:
    """1, or more for a row whose numeric columns lie farther out than normal ones ever would.

    A few such rows can decide a fit, and a draw that misses them has both a large error and a small sandwich.
    """
    design, form = sample.basis.design, np.zeros(len(sample.basis))
    is_amount = np.array([any(label not in strata.levels for label, _ in product) for product in design.numeric])
    # In a column that is constant in the sample, any other value is far.
    form[design.numeric_columns] = is_amount * np.where(np.ptp(sample.block.dense[1:], axis=1) > 0, 1, 1e30)
    usual = special.chdtri(max(is_amount.sum(), 1), _UNUSUAL)
    return partial(_far_factors, sample.basis, check.on_values(sample.basis.quadratic(np.diag(form / usual))))


@np.errstate(over="ignore", invalid="ignore")
def _far_factors(basis: Basis, distance: Callable[[Block], np.ndarray], frame: Frame) -> np.ndarray:
    distances = np.concatenate(list(map(distance, basis.blocks(frame))))
    return np.clip(distances, 1, np.sqrt(_MOST_FAR_FACTOR), out=distances) ** 2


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
