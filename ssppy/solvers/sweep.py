"""A block's predictors, scores and sums in one reading, for the models of `likelihoods.canonical`.

Elsewhere a block is read for its predictors, and again for its sums. Memory is what limits a pass, so here both are
done on one tile of rows at a time, while it is in the core's own cache.
"""

from typing import Any, NamedTuple

import numpy as np

from ssppy.compiled import frozen, kernel
from ssppy.likelihoods.canonical import fill_terms
from ssppy.likelihoods.model import Response
from ssppy.matrix.block import Block, as_dense
from ssppy.matrix.kernels import TILE, add_moments, add_products, add_sums
from ssppy.matrix.numeric_columns import Moments

LONG_BLOCK = 1 << 16  # rows; a block that is read once need not fit in any cache


class BlockTerms(NamedTuple):
    """What a pass has worked out for a block."""

    loss: float
    eta: np.ndarray
    scores: np.ndarray
    curvature: np.ndarray  # observed, with the weights
    moments: Moments  # of the curvature and the weighted scores; without the Hessian, `sums` alone
    meat: Any = 0.0  # the weighted scores' cross products, if asked for


def sweep(family: int, block: Block, coef: np.ndarray, response: Response, order: int, with_meat: bool) -> BlockTerms:
    """For rows without weights. Order 1 leaves out the Hessian."""
    on_z, numeric = block.on_z(coef), block.numeric
    eta, scores, curvature, squares = by_row = np.empty((4, len(block)))
    eta[:] = on_z[0, 0] if response.offset is None else on_z[0, 0] + response.offset
    block.add_lookups(eta[None], on_z)
    out, own_coef = numeric.accumulator(), numeric.padded(on_z[:, : numeric.width])
    meat = np.zeros(out.sums.shape if with_meat else (0, 0))
    loss = _sweep(family, order, own_coef, frozen(response.y), by_row, meat, *numeric.layout, *out)
    if order == 2:
        moments = block.with_lookup_moments(numeric.accumulated(out, curvature, scores), curvature, scores)
    else:
        sums = block.with_lookup_sums(np.append(scores.sum(), out.sums[0, : numeric.width - 1])[None], scores[None])
        moments = Moments(0.0, sums[:, 0])
    terms = BlockTerms(loss, eta[None], scores[None], curvature[None, None], moments)
    if not with_meat:
        return terms
    of_numeric = numeric.accumulated(out._replace(sums=meat), squares, squares).gram
    return terms._replace(meat=as_dense(block.with_lookup_products(of_numeric, squares)))


@kernel
def _sweep(
    family: int,
    order: int,
    coef: Any,
    y: Any,
    by_row: Any,
    meat: Any,
    addresses: Any,
    shift: Any,
    tile: Any,
    sums: Any,
    largest: Any,
) -> float:
    loss, step = 0.0, 2 * TILE
    for start in range(0, len(y), step):
        rows, at = slice(start, start + step), addresses + 8 * start
        eta, scores, curvature, squares = by_row[0][rows], by_row[1][rows], by_row[2][rows], by_row[3][rows]
        add_products(at, shift, coef, 1, eta.reshape(1, len(eta)))
        loss += fill_terms(family, eta, y[rows], scores, curvature)
        if order == 2:
            add_moments(at, shift, curvature, scores, tile, sums, largest)
        else:
            add_sums(at, shift, scores.reshape(1, len(eta)), sums[:1])
        if len(meat):  # without numeric columns it has no cells, but the factors still need `squares`
            for i in range(len(eta)):
                squares[i] = scores[i] * scores[i]
            add_moments(at, shift, squares, squares, tile, meat, largest)
    return loss
