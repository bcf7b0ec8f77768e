"""Coefficients with their covariance, and which of them are aliased or not estimable."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ssppy.matrix.basis import Basis, stacked
from ssppy.records import record
from ssppy.solvers.damped import inverse
from ssppy.solvers.maximum import stiffened

ALIASED, NOT_ESTIMABLE = "aliased", "not estimable"


@record("estimate")
@dataclass(frozen=True)
class Estimate:
    """Held in the basis's working columns, where they are well conditioned."""

    basis: Basis
    coef: np.ndarray
    cov: np.ndarray
    flat: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))  # columns: the directions that tend to infinity
    on_edge: bool = False  # whether some row's mean is at the end of its valid range
    n_clusters: tuple[int, ...] = ()  # in each way, if `cov` is clustered

    @cached_property
    def to_original(self) -> Any:
        return stacked(self.basis.to_original, len(self.coef) // len(self.basis))

    @property
    def cluster_df(self) -> int | None:
        """The degrees of freedom of Student's t under clustered errors: G - 1, for the way with fewer clusters."""
        return min(self.n_clusters) - 1 if self.n_clusters else None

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
        return replace(self, coef=self.coef[own], cov=self.cov[own, own], flat=self.flat[own][:, moving])

    def original_coef(self) -> np.ndarray:
        """As users see them: NaN where `status` says why."""
        return np.where(self.status == "", self.to_original @ self.coef, np.nan)

    def original_cov(self, cov: np.ndarray | None = None) -> np.ndarray:
        cov = self.to_original @ (self.to_original @ (self.cov if cov is None else cov)).T
        cov[self.status != ""] = cov[:, self.status != ""] = np.nan
        return (cov + cov.T) / 2


def covariance(information: np.ndarray, flat: np.ndarray) -> np.ndarray:
    """The inverse information, without the `flat` directions, about which there is none."""
    if not flat.size:
        return inverse(information)
    cov = inverse(stiffened(information, flat))
    cov -= flat @ (flat.T @ cov)
    return cov - (cov @ flat) @ flat.T
