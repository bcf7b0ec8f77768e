"""The leverage, cross-leverage and correlation of each variable of a table."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

_BLOCK_CELLS = 500_000


class VariableScores:
    """The variables as rows, read a block at a time. A missing value is its variable's mean."""

    def __init__(self, variables: np.ndarray, y: np.ndarray, standardize: bool) -> None:
        self.variables, self.standardize = variables, standardize
        self.is_wide = len(y) <= len(variables)
        self.y = _standardised(y[None])[0] if standardize else y

    def blocks(self) -> Iterator[np.ndarray]:
        step = max(4 * len(self.y) if self.is_wide else 1, _BLOCK_CELLS // len(self.y))
        for start in range(0, len(self.variables), step):
            block = np.array(self.variables[start : start + step], float, order="C")
            if self.variables.dtype.kind == "f" and (missing := np.isnan(block)).any():
                block[missing] = 0
                means = block.sum(axis=1) / np.maximum(np.count_nonzero(~missing, axis=1), 1)
                block += missing * means[:, None]
            yield _standardised(block) if self.standardize else block

    def _whitener(self) -> np.ndarray:
        """T such that [X, y]' T has orthonormal columns: the Q of a thin QR, which is never held whole."""
        gram = sum(block.T @ block for block in self.blocks()) + np.outer(self.y, self.y)
        squares, axes = np.linalg.eigh(gram)
        if squares[0] > 1e-7 * squares[-1]:
            return axes / np.sqrt(squares)
        # Cross products are many times faster than a QR decomposition, but here they would lose digits.
        factor = self.y[None]
        for block in self.blocks():
            factor = np.linalg.qr(np.vstack([factor, block]), mode="r")
        _, sizes, axes = linalg.svd(factor, full_matrices=False)
        kept = sizes > 1e-12 * sizes[0]
        return axes[kept].T / sizes[kept]

    def scores(self) -> dict[str, np.ndarray]:
        """With more rows than variables the hat matrix is the identity, or nearly, so its two scores are NaN."""
        whitener = self._whitener() if self.is_wide else None
        unit_y, parts = _standardised(self.y[None])[0] / len(self.y), []
        for block in self.blocks():
            part = np.full((3, len(block)), np.nan)
            if whitener is not None:
                q = block @ whitener
                part[:2] = q @ (self.y @ whitener), np.einsum("ij,ij->i", q, q)
            part[2] = _standardised(block) @ unit_y
            parts.append(part)
        return dict(zip(["cross_leverage", "leverage", "correlation"], np.concatenate(parts, axis=1)))


def _standardised(block: np.ndarray) -> np.ndarray:
    """A constant variable becomes zero."""
    centred = block - block[:, :1]
    centred -= centred.mean(axis=1, keepdims=True)
    spread = np.sqrt(np.einsum("ij,ij->i", centred, centred) / block.shape[1])
    centred /= np.where(spread > 0, spread, 1)[:, None]
    return centred
