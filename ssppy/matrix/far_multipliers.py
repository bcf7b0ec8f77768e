"""Centres a number whose mean dwarfs its spread, such as a timestamp, where a factor has to take up its mean.

Otherwise g:t is nearly a multiple of g, as t is of g's sum in a model without an intercept, and cross products lose
the digits that tell them apart.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from ssppy.matrix.block import Block
from ssppy.matrix.design import Design
from ssppy.matrix.rank import is_well_conditioned

_FAR = 1000  # standard deviations from 0


def far_mean(values: np.ndarray) -> float:
    """The mean if it is far, and otherwise 0."""
    mean = float(values.mean())
    return mean if 0 < _FAR * values.std() < abs(mean) else 0.0


def main_effect(design: Design, position: int) -> slice | None:
    """The columns of Z that have the cells of the lookup at `position`, without its multiplier."""
    factors = design.lookups[position].factors
    same = (span for each, span in zip(design.lookups, design.spans) if each.factors == factors and not each.product)
    return next(same, None)


def _in_columns(design: Design, block: Block, cells: slice, values: np.ndarray) -> np.ndarray | None:
    """M such that X M has these `values` by cell. None if there is none, or if it needs a column that is aliased."""
    mix = design.expansion()
    by_cell, change = mix[0] + mix[cells], np.zeros((mix.shape[1], values.shape[1]))
    used = by_cell.any(axis=0)
    change[used] = linalg.lstsq(by_cell[:, used], values, lapack_driver="gelsy")[0]
    change[np.abs(change) < 1e-12] = 0
    earlier = slice(np.flatnonzero(used).max() + 1)
    is_sound = np.allclose(by_cell @ change, values) and is_well_conditioned(block.gram()[earlier, earlier])
    return change if is_sound else None


def constant_of(design: Design, block: Block) -> np.ndarray | None:
    """The m with X m = 1, in a model that has all of a factor's levels in place of an intercept."""
    for lookup, span in zip(design.lookups, design.spans):
        if not lookup.product:
            change = _in_columns(design, block, span, np.ones((lookup.size, 1)))
            return None if change is None else change[:, 0]
    return None


def centres_of(design: Design, block: Block) -> Iterator[tuple[int, float, np.ndarray]]:
    """Each lookup to centre, its centre c, and M such that the model's columns then become X - c X M."""
    for position, ((_, multiplier), span) in enumerate(zip(block.cells, design.spans)):
        if multiplier is not None and (cells := main_effect(design, position)) and (centre := far_mean(multiplier)):
            change = _in_columns(design, block, cells, design.expansion()[span])
            if change is not None:
                yield position, centre, change
