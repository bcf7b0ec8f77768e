"""Coefficients with their covariance, and which of them are aliased or not estimable."""

from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ssppy.data.threads import single_threaded_blas
from ssppy.matrix.basis import Basis, stacked
from ssppy.matrix.block import as_dense
from ssppy.records import record
from ssppy.solvers.damped import inverse
from ssppy.solvers.maximum import stiffened

ALIASED, NOT_ESTIMABLE = "aliased", "not estimable"
_ROWS_AT_ONCE = 256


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
    # Beside a sandwich, a covariance of like shape that uses no residuals; see `inference.wald`. If it is the size of
    # one predictor's coefficients, it stands for each predictor.
    working_cov: np.ndarray | None = None

    @cached_property
    def to_original(self) -> Any:
        return stacked(self.basis.to_original, len(self.coef) // len(self.basis) if len(self.basis) else 1)

    @property
    def cluster_df(self) -> int | None:
        """The degrees of freedom of Student's t under clustered errors: G - 1, for the way with fewer clusters."""
        return min(self.n_clusters) - 1 if self.n_clusters else None

    @cached_property
    def status(self) -> np.ndarray:
        """For each original coefficient: "", ALIASED or NOT_ESTIMABLE."""
        d = len(self.basis.design.names)
        status = np.full((self.to_original.shape[0] // d if d else 1, d), ALIASED, object)
        status[:, self.basis.columns] = ""
        status = status.ravel()
        status[self.tends_to_infinity(self.to_original)] = NOT_ESTIMABLE
        return status

    @property
    def has_aliased(self) -> bool:
        return len(self.basis) < len(self.basis.design.names)

    def tends_to_infinity(self, combinations: Any) -> np.ndarray:
        """For each row of `combinations`, whether a `flat` direction moves its product with `coef`."""
        if not self.flat.size:
            return np.zeros(combinations.shape[0], bool)
        moved = np.abs(combinations @ (self.flat / np.linalg.norm(self.flat, axis=0))).max(axis=1)
        return moved > 1e-4 * np.sqrt((combinations**2).sum(axis=1))

    def stacked_working_cov(self) -> np.ndarray | None:
        if self.working_cov is None or len(self.working_cov) == len(self.cov):
            return self.working_cov
        return np.kron(np.eye(len(self.cov) // len(self.working_cov)), self.working_cov)

    def of_predictor(self, position: int) -> "Estimate":
        own = slice(position * len(self.basis), (position + 1) * len(self.basis))
        moving = np.linalg.norm(self.flat[own], axis=0) > 1e-4 * np.linalg.norm(self.flat, axis=0)
        working = self.working_cov
        working = working if working is None or len(working) == len(self.basis) else working[own, own]
        flat = self.flat[own][:, moving]
        return replace(self, coef=self.coef[own], cov=self.cov[own, own], flat=flat, working_cov=working)

    def original_coef(self) -> np.ndarray:
        """As users see them: NaN where `status` says why."""
        return np.where(self.status == "", self.to_original @ self.coef, np.nan)

    @cached_property
    def std_errors(self) -> np.ndarray:
        """Of `original_coef`. Do not change the array."""
        return np.where(self.status == "", self.std_errors_of(self.to_original), np.nan)

    def std_errors_of(self, combinations: Any) -> np.ndarray:
        """Of `combinations` @ `coef`, a few rows at a time, so that their covariance is never built."""
        variances = np.empty(combinations.shape[0])
        # After a small product BLAS's threads would spin on, and take a core from the next fit.
        with single_threaded_blas() if len(self.cov) <= 2 * _ROWS_AT_ONCE else nullcontext():
            for start in range(0, len(variances), _ROWS_AT_ONCE):
                rows = _dense_if_full(combinations[start : start + _ROWS_AT_ONCE])
                variances[start : start + _ROWS_AT_ONCE] = np.einsum("ij,ij->i", rows @ self.cov, as_dense(rows))
        return np.sqrt(np.maximum(variances, 0))

    def original_cov(self, cov: np.ndarray | None = None) -> np.ndarray:
        to_original = _dense_if_full(self.to_original)
        cov = to_original @ (to_original @ (self.cov if cov is None else cov)).T
        np.fill_diagonal(cov, np.maximum(np.diag(cov), 0))  # a variance of 0 can round below it
        cov[self.status != ""] = cov[:, self.status != ""] = np.nan
        return (cov + cov.T) / 2


def _dense_if_full(matrix: Any) -> Any:
    """A dense product is faster than a sparse one once a few entries in a hundred are filled."""
    return as_dense(matrix) if matrix.size > 0.03 * matrix.shape[0] * matrix.shape[1] else matrix


def covariance(information: np.ndarray, flat: np.ndarray) -> np.ndarray:
    """The inverse information, without the `flat` directions, about which there is none."""
    if not flat.size:
        return inverse(information)
    cov = inverse(stiffened(information, flat))
    cov -= flat @ (flat.T @ cov)
    return cov - (cov @ flat) @ flat.T
