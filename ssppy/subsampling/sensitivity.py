"""How much one row can matter to a sum of q-th powers: its Lewis weight, which for q = 2 is its leverage.

The weights w solve w = (x' (X' W^(1 - 2/q) X)⁻¹ x)^(q/2). They are the q-th powers of the rows' lengths in a
well-conditioned basis, and sum to the number of columns.
"""

from dataclasses import dataclass, replace

import numpy as np

from ssppy.likelihoods.model import Response
from ssppy.matrix.block import Block
from ssppy.matrix.quadratic import Quadratic
from ssppy.solvers.damped import inverse_of
from ssppy.solvers.rows import Rows, Sample, predictors

_PILOT_STEPS = 6


@dataclass(frozen=True)
class Sensitivity:
    q: float
    length: Quadratic | None  # None before the first step
    coef: np.ndarray | None  # if the response counts as a column: its regression on the others
    rss: float = np.inf

    @classmethod
    def learn(cls, q: float, with_response: bool, pilot: Sample, rows: Rows) -> "Sensitivity":
        """The pilot finds the basis roughly, and one pass corrects it for the far rows that it misses."""
        found = cls(q, None, np.zeros(len(pilot.basis)) if with_response else None)
        for _ in range(1 if q == 2 else _PILOT_STEPS):
            found = found._improved(pilot)
        return found._improved(rows)

    def _residuals(self, block: Block, observed: Response) -> np.ndarray:
        assert self.coef is not None
        return observed.y - predictors(block, self.coef, observed.offset)[0]

    def __call__(self, block: Block, observed: Response) -> np.ndarray:
        assert self.length
        squared = self.length(block)
        if self.coef is not None:
            squared += self._residuals(block, observed) ** 2 / self.rss
        return np.clip(squared, 1e-30, 1, out=squared) ** (self.q / 2)

    def _sums(self, block: Block, observed: Response) -> tuple:
        weights = observed.weights
        if self.q != 2 and self.length:
            weights = observed.weighted(self(block, observed) ** (1 - 2 / self.q))
        if self.coef is None:
            return (block.gram(weights),)
        residuals = self._residuals(block, observed)
        weighted = residuals if weights is None else residuals * weights
        return block.gram(weights), block.transposed_times(weighted), weighted @ residuals

    def _improved(self, rows: Rows) -> "Sensitivity":
        gram, *response = rows.fold(self._sums)
        inverse = inverse_of(gram, ridge=1e-10)
        improved = replace(self, length=rows.basis.quadratic(inverse))
        if self.coef is None:
            return improved
        step = inverse @ response[0]
        coef = self.coef + step
        # The floor keeps the rounding errors of an exact fit from steering the draw.
        rss = max(response[1] - step @ response[0], 1e-14 * coef @ gram @ coef, 1e-300)
        return replace(improved, coef=coef, rss=rss)
