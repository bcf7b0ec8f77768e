"""A block's predictors, scores and sums in one reading, for the models of `likelihoods.canonical`.

Elsewhere a block is read for its predictors, and again for its sums. Memory is what limits a pass, so here both are
done on one tile of rows at a time, while it is in the core's own cache.
"""

from typing import Any

import numpy as np

from ssppy.compiled import frozen, kernel
from ssppy.likelihoods.canonical import fill_terms
from ssppy.likelihoods.model import Response
from ssppy.matrix.block import Block
from ssppy.matrix.kernels import TILE, add_moments, add_products, add_sums
from ssppy.matrix.numeric_columns import Moments


def sweep(
    family: int, block: Block, coef: np.ndarray, response: Response, order: int
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, Moments]:
    """The loss, predictors, scores, curvatures and moments of rows without weights. Order 1 has `sums` alone."""
    on_z, numeric, by_row = block.on_z(coef), block.numeric, np.empty((3, len(block)))
    eta, scores, curvature = by_row
    eta[:] = on_z[0, 0] if response.offset is None else on_z[0, 0] + response.offset
    block.add_lookups(eta[None], on_z)
    out, own_coef = numeric.accumulator(), numeric.padded(on_z[:, : numeric.width])
    loss = _sweep(family, order, own_coef, frozen(response.y), eta, scores, curvature, *out)
    if order == 2:
        moments = block.with_lookup_moments(numeric.accumulated(out, curvature, scores), curvature, scores)
    else:
        sums = block.with_lookup_sums(np.append(scores.sum(), out.sums[0, : numeric.width - 1])[None], scores[None])
        moments = Moments(0.0, sums[:, 0])
    return loss, eta[None], scores[None], curvature[None, None], moments


@kernel
def _sweep(
    family: int,
    order: int,
    coef: Any,
    y: Any,
    eta: Any,
    scores: Any,
    curvature: Any,
    addresses: Any,
    shift: Any,
    tile: Any,
    sums: Any,
    largest: Any,
) -> float:
    loss, step = 0.0, 2 * TILE if len(addresses) <= 48 else TILE
    for start in range(0, len(y), step):
        own, at = slice(start, start + step), addresses + 8 * start
        n = len(y[own])
        add_products(at, shift, coef, 1, eta[own].reshape(1, n))
        loss += fill_terms(family, eta[own], y[own], scores[own], curvature[own])
        if order == 2:
            add_moments(at, shift, curvature[own], scores[own], tile, sums, largest)
        else:
            add_sums(at, shift, scores[own].reshape(1, n), sums[:1])
    return loss
