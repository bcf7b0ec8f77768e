"""Posterior modes for many likelihoods at once. They show how a prior that is not normal shrinks an error."""

from typing import NamedTuple

import numpy as np

_BATCH_CELLS = 2_000_000
_TOLERANCE = 1e-4  # of the squared Newton step, in posterior variances


class Penalty(NamedTuple):
    """Minus the log prior: the sum of |z|^q / q, for z = (`loadings` @ u - `centres`) / `scales`.

    `loadings` is contrasts by p. The others are problems by contrasts.
    """

    loadings: np.ndarray
    centres: np.ndarray
    scales: np.ndarray
    q: np.ndarray

    def of_problems(self, rows: np.ndarray) -> "Penalty":
        return Penalty(self.loadings, self.centres[rows], self.scales[rows], self.q[rows])

    def at(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each problem's value, and the first and second derivatives by each contrast.

        Below q = 2 the corner at z = 0 is rounded over the posterior's width, as the posterior mean rounds it.
        """
        z, q = (u @ self.loadings.T - self.centres) / self.scales, self.q
        width = np.minimum(1, np.linalg.norm(self.loadings, axis=1) / self.scales)
        squares = z**2 + np.maximum(2 - q, 1e-12) * width**2
        power = squares ** (q / 2 - 1)
        curvature = power * (1 + (q - 2) * z**2 / squares) / self.scales**2
        return np.sum(power * squares / q, axis=1), power * z / self.scales, curvature


def posterior_modes(fits: np.ndarray, t: np.ndarray, penalty: Penalty, start: np.ndarray) -> np.ndarray:
    """For each row of `fits`, the u that minimises |u - fit|² / 2t² + penalty, by Newton's method from `start`."""
    batches = np.array_split(np.arange(len(fits)), min(len(fits), fits.size * fits.shape[1] // _BATCH_CELLS + 1))
    with np.errstate(over="ignore", invalid="ignore"):  # a step that overflows is halved
        return np.vstack([_minimise(fits[rows], t[rows], penalty.of_problems(rows), start[rows]) for rows in batches])


def _minimise(fits: np.ndarray, t: np.ndarray, penalty: Penalty, u: np.ndarray) -> np.ndarray:
    precision, loadings, active = t[:, None] ** -2, penalty.loadings, np.arange(len(u))

    def objective(rows: np.ndarray, at: np.ndarray) -> np.ndarray:
        return np.sum(precision[rows] * (at - fits[rows]) ** 2, axis=1) / 2 + penalty.of_problems(rows).at(at)[0]

    for _ in range(200):
        _, slope, curvature = penalty.of_problems(active).at(u[active])
        gradient = precision[active] * (u[active] - fits[active]) + slope @ loadings
        hessian = (loadings.T * curvature[:, None]) @ loadings + precision[active, None] * np.eye(u.shape[1])
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        decrement, before = np.sum(step * gradient, axis=1), objective(active, u[active])
        lengths, trying = np.ones(len(active)), np.arange(len(active))
        while trying.size:
            after = objective(active[trying], u[active[trying]] - lengths[trying, None] * step[trying])
            enough = after <= before[trying] - 0.25 * lengths[trying] * decrement[trying]
            trying = trying[~enough & (lengths[trying] * decrement[trying] > 1e-12)]
            lengths[trying] /= 2
        u[active] -= lengths[:, None] * step
        if not (active := active[decrement > _TOLERANCE]).size:
            break
    return u
