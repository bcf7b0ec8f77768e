"""How the size of a residual varies with the covariates: a ridge regression of log |residual|.

Its columns are each level's indicator, and three slowly growing functions of each numeric column and of their part of
the fitted value. Each factor, and each function, has its own penalty, from the marginal likelihood (MacKay 1992). So a
factor that does not affect the scale drops out, and a level with few rows takes the scale of the others.
"""

from dataclasses import dataclass

import numpy as np

from ssppy.matrix.block import Block
from ssppy.matrix.numeric_columns import NumericColumns
from ssppy.solvers.damped import inverse

_PENALTY_STEPS = 8
_NEGLIGIBLE = 0.01
_FAR = 1.4


@dataclass(frozen=True)
class ResidualScale:
    slopes: np.ndarray  # of the numeric columns in the fit
    used: np.ndarray  # among their fitted sum and the numeric columns, in that order
    centres: np.ndarray
    spreads: np.ndarray
    coef: np.ndarray
    limits: tuple[float, float]  # of the log scale

    @classmethod
    def fit(cls, block: Block, fit_coef: np.ndarray, sizes: np.ndarray, counts: np.ndarray) -> "ResidualScale":
        """`sizes` are the logs of the absolute residuals, and `counts` what each row is worth in independent rows."""
        slopes = block.on_z(fit_coef)[0, 1 : len(block.dense)]
        values = np.vstack([slopes @ block.dense[1:], block.dense[1:]])
        some = values[:, :: len(block) // 512 + 1]
        centres = np.median(some, axis=1, keepdims=True)
        distances = np.abs(some - centres)
        spreads = np.quantile(distances, 0.7, axis=1, keepdims=True)
        spreads = np.where(spreads > 0, spreads, np.abs(values - centres).max(axis=1, keepdims=True) + 1e-300)
        scale = cls(slopes, np.arange(len(values)), centres, spreads, np.empty(0), (sizes.min(), sizes.max()))
        columns, k = scale._columns(block), len(centres)
        counted = [1, *[1, k - 1] * 3, *(span.stop - span.start for span in block.spans)]
        groups = np.repeat(np.arange(len(counted)), counted)
        mean = np.average(sizes, weights=counts)
        gram, sums = columns.gram(counts), columns.transposed_times(counts * (sizes - mean))
        total = counts @ (sizes - mean) ** 2 + 1e-12
        penalties, noise = np.where(groups > 0, 10.0, 1e-9), total / counts.sum()
        for _ in range(_PENALTY_STEPS):
            cov = inverse(gram + np.diag(penalties))
            coef = cov @ sums
            noise = max(total - coef @ (2 * sums - gram @ coef), 0.05 * total) / counts.sum()
            spent = np.bincount(groups, np.maximum(1 - penalties * np.diag(cov), 1e-9))
            best = np.clip(noise * spent / (np.bincount(groups, coef**2) + 1e-30), 2, 1e9)
            penalties[1:] = best[groups[1:]]
        coef[0] += mean
        kept = np.abs(coef[1 : 1 + 3 * k]).reshape(3, k).max(axis=0) > _NEGLIGIBLE
        coef = np.delete(coef, 1 + np.flatnonzero(np.tile(~kept, 3)))
        return cls(slopes, scale.used[kept], centres[kept], spreads[kept], coef, scale.limits)

    def _columns(self, block: Block) -> Block:
        """With u = log(1 + |x|) for a standardised x: u with the sign of x, u, and its excess over `_FAR`."""
        dense = np.ones((1 + 3 * len(self.used), len(block)))
        standard, size, far = np.split(dense[1:], 3)
        values = block.dense[self.used]
        if 0 in self.used:
            values[0] = self.slopes @ block.dense[1:]
        np.divide(values - self.centres, self.spreads, out=standard)
        np.log(np.add(np.abs(standard, out=size), 1, out=size), out=size)
        np.copysign(size, standard, out=standard)
        np.maximum(size - _FAR, 0, out=far)
        shift = len(dense) - len(block.dense)
        spans = [slice(span.start + shift, span.stop + shift) for span in block.spans]
        return Block(
            block.rows, NumericColumns.of_matrix(dense), [(codes, None) for codes, _ in block.cells], spans, None
        )

    def __call__(self, block: Block) -> np.ndarray:
        return np.exp(np.clip(self._columns(block).times(self.coef), *self.limits))
