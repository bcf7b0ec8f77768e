"""The covariance of the coefficients beside absorbed effects, with fixest's count of the parameters.

It is worked out for the columns less their effects, whitened so that the bread is the identity.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ssppy.absorbed.level_sums import LevelSums, subtract_levels
from ssppy.absorbed.maximum import Maximum
from ssppy.absorbed.rows import AbsorbedRows, Piece
from ssppy.formula.row_keys import cluster_name, combined, effect_variables
from ssppy.inference.clusters import ClusterScores, RepeatedPairs, count_pairs
from ssppy.inference.sandwich import LEVERAGE_POWERS, Meat, meat
from ssppy.matrix.basis import Basis
from ssppy.matrix.block import Block
from ssppy.matrix.design import Design
from ssppy.matrix.numeric_columns import NumericColumns


def count_parameters(rows: AbsorbedRows, is_nested: Any = False) -> int:
    """The columns, a constant, and all levels but one of each effect that is not nested in the clusters."""
    return int(rows.n_columns + 1 + np.sum((np.diff(rows.starts) - 1) * np.logical_not(is_nested)))


def absorbed_meat(found: Maximum, whiten: np.ndarray, cov_type: str) -> tuple[Meat, int]:
    """The meat of the columns times `whiten`, and the number of parameters for its correction. It costs a pass."""
    within, rows = found.within, found.within.rows
    scores = partial(_scores, rows, found.coef, within.padded_effects(), np.pad(whiten, ((1, 1), (1, 0))))
    if cov_type != "cluster":
        work = partial(_row_meat, scores, rows, found.coef, within.level_weights, LEVERAGE_POWERS.get(cov_type, 0))
        return rows.fold(work)[1:, 1:], count_parameters(rows)
    variables = rows.dataset.variables
    ways = [cluster_name(way) for way in variables.clusters]
    effects = [effect_variables(variables.absorbed[effect]) for effect in rows.order]
    names = list(map(":".join, effects))
    is_nested = np.array([bool({name, *parts} & set(ways)) for name, parts in zip(names, effects)])
    # fixest looks for nesting in the data only if some way of clustering is not itself an effect.
    checked = np.flatnonzero(~is_nested & (not set(ways) <= set(names)))
    repeated = RepeatedPairs(rows.fold(_count_pairs, clusters=True)) if len(ways) == 2 else None
    sums, *moments = rows.fold(partial(_cluster_sums, scores, repeated, checked, rows.n_levels), clusters=True)
    for table in (each.total() for each in moments):
        is_constant = table[:, 0] * table[:, 2] == table[:, 1] ** 2
        is_nested[checked] |= np.logical_and.reduceat(is_constant, rows.starts[:-1])[checked]
    return sums.meat(_plain_basis(rows, whiten.shape[1])), count_parameters(rows, is_nested)


def _plain_basis(rows: AbsorbedRows, width: int) -> Basis:
    """That of the blocks of `_scores`: `width` numeric columns, without the ones."""
    labels = list(map(str, range(width)))
    variables = replace(
        rows.dataset.variables, shapes=dict.fromkeys(labels, "number"), terms=tuple((label,) for label in labels)
    )
    return Basis.original(Design(variables, {}, set()))


def _scores(
    rows: AbsorbedRows, coef: np.ndarray, effects: np.ndarray, whiten: np.ndarray, piece: Piece
) -> tuple[Block, np.ndarray]:
    """The whitened columns less their effects, and the weighted scores. It overwrites `piece.x`."""
    eta, response = piece.eta(coef), piece.response
    scores = response.weighted(rows.model.score(eta, response.y))
    subtract_levels(piece.codes, effects, piece.x)
    dense = whiten.T @ piece.x.T
    dense[0] = 1
    return Block(piece.rows, NumericColumns.of_matrix(dense), [], [], None), scores


def _row_meat(
    scores_of: Any, rows: AbsorbedRows, coef: np.ndarray, level_weights: np.ndarray, power: int, piece: Piece
) -> np.ndarray:
    """A `power` above 0 is for one effect, where a row's leverage is w (1 / its level's weight + x'x)."""
    if not power:
        return meat(*scores_of(piece))
    weights = piece.response.weighted(rows.model.curvature(piece.eta(coef))[0, 0])
    block, scores = scores_of(piece)
    leverage = weights * (1 / level_weights[piece.codes[0]] + np.sum(block.dense[1:] ** 2, axis=0))
    return meat(block, scores, factor=np.maximum(1 - leverage, 1e-8) ** -power)


def _count_pairs(piece: Piece) -> Any:
    return count_pairs(piece.response.clusters)


def _cluster_sums(
    scores_of: Any, repeated: RepeatedPairs | None, checked: np.ndarray, n_levels: int, piece: Piece
) -> tuple:
    """The scores by cluster. Then for each way, the sums by level of 1, k and k², where k is a hash of the cluster.

    They wrap around, and a level lies in one cluster if its k has no variance.
    """
    clusters: Any = piece.response.clusters
    hashes = [combined([keys, keys]) for keys in clusters] if checked.size else []
    moments = [LevelSums(n_levels, piece.codes[checked], np.column_stack([np.ones_like(k), k, k * k])) for k in hashes]
    block, scores = scores_of(piece)
    return ClusterScores.of(block, scores, clusters, repeated), *moments
