"""A GLM's rows in brief: the weighted least-squares problem that has its fit and its information.

New rows then count by their own likelihood, and the old by this quadratic.
"""

from functools import partial

import numpy as np

from ssppy.data.source import add
from ssppy.errors import FitError
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.formula.level_counts import LevelCounts
from ssppy.likelihoods.glm import Glm
from ssppy.matrix.basis import Basis
from ssppy.solvers.least_squares import factor_of, stacked, surveyed
from ssppy.solvers.newton import evaluate
from ssppy.solvers.reduced import Reduced, Solved
from ssppy.solvers.rows import AllRows

_MOST_STEPS, _TOLERANCE = 60, 1e-12


def working_factor(
    model: Glm, dataset: Dataset, basis: Basis, coef: np.ndarray, level_counts: LevelCounts | None
) -> Reduced:
    """One step of iteratively reweighted least squares from `coef`, before it is solved."""
    return factor_of(dataset, basis.design, level_counts, partial(_working, model, basis, coef))


def _working(model: Glm, basis: Basis, coef: np.ndarray, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
    observed = model.observe(frame)
    linear = np.concatenate([block.times(coef) for block in basis.blocks(frame)])
    eta = (linear if observed.offset is None else linear + observed.offset)[None]
    with np.errstate(all="ignore"):
        curvature = np.maximum(model.curvature(eta)[0, 0], 1e-100)
        return linear + model.score(eta, observed.y)[0] / curvature, observed.weighted(curvature)


def renewed(model: Glm, earlier: Reduced, dataset: Dataset) -> Reduced:
    """Two passes over the new rows for each Newton step."""
    dataset.fold(lambda frame: len(model.survey_classes(frame)), add, "Checking the response")
    dataset, design, level_counts = surveyed(dataset, earlier.level_counts)
    old = earlier.within(design)
    old = old.shifted(np.append(old.shift[:-1], 0))
    cells = Basis(design, old.shift[:-1], np.eye(old.matrix.shape[1] - 1), None, np.empty(0))

    def on_cells(solved: Solved) -> np.ndarray:
        coef = solved.basis.mix @ solved.coef
        coef[0] += (cells.shift - solved.basis.shift) @ coef[1 : 1 + len(cells.shift)]
        return coef

    def loss(coef: np.ndarray) -> float:
        new = evaluate(model, AllRows(dataset, cells, model), coef, order=1).loss
        return new + np.sum((old.matrix @ np.append(coef, -1)) ** 2) / 2

    coef, last_size = on_cells(old.solve()), np.inf
    if not np.isfinite(before := loss(coef)):
        raise FitError("The fit so far gives some of the new rows a mean that is not valid. Fit all rows at once.")
    for _ in range(_MOST_STEPS):
        joint = stacked(earlier, working_factor(model, dataset, cells, coef, level_counts))
        solved = joint.solve()
        step = on_cells(solved) - coef
        size = np.sum((joint.shifted(old.shift).matrix[:, :-1] @ step) ** 2)
        if size <= _TOLERANCE * solved.rss / min(joint.level_counts.n, 10_000):
            # Near a finite optimum the steps shrink ever faster. Running off, each is 1/e of the last.
            if model.can_separate and 0.3 < size / last_size < 0.45:
                break
            return joint
        for _ in range(60):
            if (after := loss(coef + step)) <= before + 1e-11 * abs(before):
                break
            step /= 2
        coef, before, last_size = coef + step, after, size
    raise FitError(
        "With the new rows the model has no finite fit, as when a new level has no events. "
        "Pass them together with later rows, or fit all rows at once."
    )
