"""The triangular factor of some columns, and the rule that says which of them are aliased.

Cross products are several times faster than a QR decomposition, but lose digits in a column that the others
nearly explain. So those columns alone are read again, as residuals, and decomposed by QR.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from ssppy.errors import DataError, FitError

# Given combinations C of the columns X: X'XC, and the triangular factor of XC.
Reread = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_ALIASED = 1e-7  # lm's tolerance: the share of a column's length that earlier columns must leave unexplained
_ROUNDING = 1e-12  # of the values that were taken off a column to centre it
LEAST_PIVOT = 1e-7  # the share of a squared length with which cross products keep eight digits
_WEAK = 1e-3  # the share of a squared length, left by the other columns, below which a column is read again
_UNRESOLVED = 1e-12  # the share that cross products alone cannot tell from 0


def triangle(*parts: np.ndarray) -> np.ndarray:
    """The square upper triangle with the same cross products as these rows."""
    factor = np.asarray(np.linalg.qr(np.concatenate(parts) if len(parts) > 1 else parts[0], mode="r"))
    missing = factor.shape[1] - len(factor)
    return np.pad(factor, ((0, missing), (0, 0))) if missing else factor


def square_root(gram: np.ndarray, reread: Reread | None = None, greatest_rank: float = np.inf) -> np.ndarray:
    """A square R with R'R = `gram`. It is triangular in some order of the columns."""
    if not np.isfinite(gram).all():
        raise DataError("The data holds values so large that their squares overflow. Rescale its columns.")
    lengths, matrix = np.sqrt(np.maximum(np.diag(gram), 0)), np.zeros_like(gram)
    if not (used := np.flatnonzero(lengths)).size:
        return matrix
    cosines = gram[np.ix_(used, used)] / lengths[used] / lengths[used, None]
    pivoted, order, rank, _ = linalg.lapack.dpstrf(cosines, tol=_WEAK if reread else _UNRESOLVED)
    order = used[order - 1]
    matrix[:rank, order] = np.triu(pivoted[:rank]) * lengths[order]
    if reread is None or rank >= min(greatest_rank, len(used)):
        return matrix
    strong, weak = order[:rank], order[rank:]
    root, combinations = matrix[:rank, strong], np.zeros((len(gram), len(weak)))
    combinations[weak] = np.eye(len(weak))
    combinations[strong] = -linalg.solve_triangular(root, matrix[:rank, weak])
    products, rest = reread(combinations)
    matrix[:rank, weak] += linalg.solve_triangular(root, products[strong], trans="T")
    matrix[rank : len(used), weak] = rest
    return matrix


def without_aliased_columns(root: np.ndarray, taken_off: np.ndarray | float = 0.0) -> np.ndarray:
    """The columns of `root` that earlier ones do not explain, as in lm.

    `taken_off` is the length of what centring took off each column, which leaves its own rounding error.
    """
    least = np.maximum(_ALIASED * np.linalg.norm(root, axis=0), _ROUNDING * np.abs(taken_off))
    factor = triangle(root) if np.tril(root, -1).any() else root[: root.shape[1]]
    if np.all(np.abs(np.diag(factor)) > least):
        return np.arange(len(least))
    directions, kept = np.zeros_like(factor), list[int]()
    for j, column in enumerate(factor.T):
        earlier = directions[: len(kept)]
        for _ in range(2):
            column = column - (earlier @ column) @ earlier
        if (length := np.linalg.norm(column)) > least[j]:
            directions[len(kept)] = column / length
            kept.append(j)
    return np.array(kept, int)


def require_columns(kept: np.ndarray) -> np.ndarray:
    if not len(kept):
        raise FitError("Every column of the model is zero in the rows used.")
    return kept


def is_well_conditioned(gram: np.ndarray) -> bool:
    """Whether earlier columns leave enough of each that cross products keep eight digits of a solution."""
    try:
        return bool(np.all(np.diag(np.linalg.cholesky(gram)) ** 2 > LEAST_PIVOT * np.diag(gram)))
    except np.linalg.LinAlgError:
        return False


def independent_columns(gram: np.ndarray) -> np.ndarray:
    """`without_aliased_columns`, for rows that cannot be read again."""
    return np.arange(len(gram)) if is_well_conditioned(gram) else without_aliased_columns(square_root(gram))
