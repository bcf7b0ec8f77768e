"""How far the sandwich would differ from model-based errors, estimated on a few thousand rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.inference.estimate import Estimate
from ssppy.likelihoods.model import Model
from ssppy.matrix.basis import Basis
from ssppy.solvers.rows import Sample

ROWS = 4000
_MOST_COEFFICIENTS = 200
_NOTABLE = 1.2


@dataclass(frozen=True)
class CheckRows:
    """Usable rows, with their sampling weights."""

    rows: Chunk
    weights: np.ndarray

    def sample(self, model: Model, basis: Basis) -> Sample:
        return Sample.of(model, basis, Frame(basis.design.variables, self.rows, checked=()), self.weights)

    def note(self, model: Model, estimate: Estimate, scale: float) -> str | None:
        """For coefficient j, row i has the influence a = (cov @ x)[j], and the squared ratio of the two errors is
        sum(a² score²) / sum(a² variance of the score). It is reported where it is notable, and beyond chance."""
        basis = estimate.basis
        if model.k > 1 or not scale > 0 or len(self.rows) <= 2 * len(basis):
            return None
        picked = np.arange(0, len(self.rows), len(self.rows) // ROWS + 1)
        sample = Sample.of(model, basis, Frame(basis.design.variables, self.rows.take(picked), checked=()))
        columns, eta = np.flatnonzero(estimate.status == "")[:_MOST_COEFFICIENTS], sample.eta(estimate.coef)
        with np.errstate(all="ignore"):
            shares = self.weights[picked] * sample.block.times((estimate.to_original[columns] @ estimate.cov).T) ** 2
            squares = (sample.weights * model.score(eta, sample.observed.y)[0]) ** 2
            variances = sample.weights * model.curvature(eta)[0, 0] * scale
            excess = shares * (squares - variances)
            ratios = np.sqrt(shares @ squares / (shares @ variances))
            # Rows that all happen to have small residuals understate their own spread, so that of all rows bounds it.
            kurtosis = max(self.weights[picked] @ (squares - variances) ** 2 / (self.weights[picked] @ variances**2), 2)
            by_chance = np.where(ratios < 1, kurtosis, 2) * (shares**2 @ variances**2)
            noise = np.sqrt(np.maximum(np.sum(excess**2, axis=1), by_chance))
            is_notable = (np.abs(np.log(ratios)) > np.log(_NOTABLE)) & (np.abs(excess.sum(axis=1)) > 3 * noise)
        if not is_notable.any():
            return None
        worst = np.flatnonzero(is_notable)[np.abs(np.log(ratios[is_notable])).argmax()]
        return (
            f"The model's variance does not fit these rows: the sandwich's standard error of "
            f"{basis.design.names[columns[worst]]} would be about {ratios[worst]:.2g} times this one. "
            'Pass cov_type="HC0" for errors that do not rely on it.'
        )


def picking_rows(dataset: Dataset, size: int = ROWS) -> "partial[list[Chunk]]":
    """The work of a fold that keeps a uniform sample of about `size` rows."""
    n = dataset.source.count_rows()
    return partial(_among, np.arange(n) if n <= size else np.unique(np.random.default_rng(0).integers(n, size=size)))


def _among(positions: np.ndarray, frame: Frame) -> list[Chunk]:
    rows = frame.chunk.rows
    assert isinstance(rows, range)
    picked = positions[slice(*np.searchsorted(positions, [rows.start, rows.stop]))] - rows.start
    return [frame.chunk.take(picked if frame.kept is None else np.intersect1d(picked, frame.kept, assume_unique=True))]
