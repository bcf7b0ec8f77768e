"""Coefficients with their covariance, and which of them the data can tell."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from ssppy.errors import FitError
from ssppy.likelihoods.model import Model
from ssppy.matrix.basis import Basis
from ssppy.records import record
from ssppy.solvers.rows import Sample, predictors

ALIASED, NOT_ESTIMABLE = "aliased", "not estimable"


@record("estimate")
@dataclass(frozen=True)
class Estimate:
    """Held in the basis's working columns, where they are well conditioned."""

    basis: Basis
    coef: np.ndarray
    cov: np.ndarray
    flat: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))  # directions in which the fit runs off

    @cached_property
    def to_original(self) -> Any:
        k, each = len(self.coef) // len(self.basis), self.basis.to_original
        return sparse.block_diag([each] * k, "csr") if sparse.issparse(each) else np.kron(np.eye(k), each)

    @cached_property
    def status(self) -> np.ndarray:
        """For each original coefficient: "", ALIASED or NOT_ESTIMABLE."""
        d = len(self.basis.design.names)
        status = np.full((self.to_original.shape[0] // d, d), ALIASED, object)
        status[:, self.basis.columns] = ""
        status = status.ravel()
        if self.flat.size:
            moved = np.abs(self.to_original @ (self.flat / np.linalg.norm(self.flat, axis=0))).max(axis=1)
            status[moved > 1e-4 * np.sqrt((self.to_original**2).sum(axis=1))] = NOT_ESTIMABLE
        return status

    def of_predictor(self, position: int) -> "Estimate":
        own = slice(position * len(self.basis), (position + 1) * len(self.basis))
        moving = np.linalg.norm(self.flat[own], axis=0) > 1e-4 * np.linalg.norm(self.flat, axis=0)
        return Estimate(self.basis, self.coef[own], self.cov[own, own], self.flat[own][:, moving])

    def original_coef(self) -> np.ndarray:
        """As users see them: NaN where `status` says why."""
        return np.where(self.status == "", self.to_original @ self.coef, np.nan)

    def original_cov(self, cov: np.ndarray | None = None) -> np.ndarray:
        cov = self.to_original @ (self.to_original @ (self.cov if cov is None else cov)).T
        cov[self.status != ""] = cov[:, self.status != ""] = np.nan
        return (cov + cov.T) / 2


def invert(model: Model, hessian: np.ndarray, guide: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The inverse information, and the directions left out of it because they hold none: separation."""
    negligible = 1e-7 * guide.weights.mean()
    try:
        inverse = linalg.cho_solve(linalg.cho_factor(hessian), np.eye(len(hessian)))
        if not model.can_separate or np.trace(inverse) * negligible * len(guide) < 1e-3:
            return inverse, np.empty((0, 0))
    except linalg.LinAlgError:
        if not model.can_separate:
            raise FitError("The model's information matrix is singular on these rows.") from None
    ridge = 1e-12 * guide.weights.sum() * np.eye(len(guide.basis))
    information, directions = linalg.eigh(hessian, np.kron(np.eye(model.k), guide.gram + ridge))
    flat = information < 1e-3
    for j in np.flatnonzero(flat):
        flat[j] = information[j] <= negligible * np.max(predictors(guide.block, directions[:, j]) ** 2)
    if flat.all():
        raise FitError("The predictors separate the response perfectly in the rows used, so no fit exists.")
    firm = directions[:, ~flat]
    return (firm / information[~flat]) @ firm.T, directions[:, flat]
