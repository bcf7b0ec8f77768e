"""Drop the levels that say nothing about the coefficients, as fixest does: singletons, and perfect fits.

Dropping one level's rows can make another such a level, so this goes on until none is left.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ssppy.absorbed.level_sums import LevelSums
from ssppy.absorbed.rows import AbsorbedRows
from ssppy.compiled import kernel
from ssppy.errors import DataError
from ssppy.exact.response_totals import ResponseTotals, response_totals
from ssppy.formula.frame import Frame
from ssppy.likelihoods.glm import Glm


class Pruned(NamedTuple):
    rows: AbsorbedRows
    totals: ResponseTotals
    n: int  # the rows that are left, and have some weight
    mean: float  # of their response; for a linear model, less the offset
    n_singletons: int  # rows, as is the next
    n_perfect: int


def pruned(rows: AbsorbedRows) -> Pruned:
    """One pass, and another after each round of drops. It reads only the effects and the response."""
    n_singletons, n_first = 0, None
    while True:
        sums, totals, n, weight, total = rows.fold_frames(partial(_count, rows.model, rows.n_levels), "Counting")
        n_first, table = n if n_first is None else n_first, sums.total()
        n_singletons += _peel_singletons(table, len(rows.order))
        is_dropped = table[:, 0] == 0
        if rows.model.can_separate:
            is_dropped |= np.abs(table[:, -1]) == table[:, 0]
        if not is_dropped.any():
            return Pruned(rows, totals, n, total / weight, n_singletons, n_first - n - n_singletons)
        if is_dropped.all():
            raise DataError(
                "No rows are left to fit: each is alone in a level of an absorbed effect, or is fitted perfectly, as "
                "in a level whose responses are all 0."
            )
        used = rows.used.copy()
        used[rows.used] = ~is_dropped
        rows = replace(rows, used=used)


def _count(model: Glm, n_levels: int, frame: Frame, codes: np.ndarray) -> tuple:
    """By level: the rows, the sums of their codes, and the sum of the signs at which their predictors fit perfectly."""
    response = model.observe(frame)
    y = response.y - response.offset if model.is_linear and response.offset is not None else response.y
    values = np.ones((len(frame), 1 + len(codes) + model.can_separate), np.int32)
    values[:, 1 : 1 + len(codes)] = codes.T
    if model.can_separate:
        values[:, -1] = model.margins(np.ones(1), y)
    if response.weights is not None:
        values[response.weights == 0] = 0  # a binomial row with no trials
    weight = len(y) if response.weights is None else response.weights.sum()
    n = len(y) if response.weights is None else int(np.count_nonzero(response.weights))
    return LevelSums(n_levels, codes, values), response_totals(model, frame), n, weight, response.weighted(y).sum()


@kernel
def _peel_singletons(table: Any, n_effects: int) -> int:
    """A level's sums over one row are that row, so it can be taken out of its other levels without a pass."""
    waiting, removed = list(np.flatnonzero(table[:, 0] == 1)), 0
    while waiting:
        row = table[waiting.pop()].copy()
        if row[0] == 1:
            removed += 1
            for level in row[1 : 1 + n_effects]:
                for j in range(len(row)):
                    table[level, j] -= row[j]
                if table[level, 0] == 1:
                    waiting.append(np.int64(level))
    return removed
