"""The D-optimal subsampling design for a polynomial, from the equivalence theorem.

For a positive definite A, let S(A) be the share alpha of the distribution on which f'Af is highest, and M(A)
the mean of f f' there. The function trace(A M(A)) - log det A is convex, and least where A is the inverse of
M(A): the theorem's condition. Newton's method on it needs no guess at how many intervals there are.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from ssppy.designs.density import Quadrature
from ssppy.errors import FitError
from ssppy.records import record


@record("orthonormal polynomials")
@dataclass(frozen=True)
class Polynomials:
    """The distribution's orthonormal polynomials, by their three-term recurrence. Plain powers would lose digits."""

    centres: np.ndarray
    norms: np.ndarray

    @classmethod
    def of(cls, cells: Quadrature, degree: int) -> "Polynomials":
        before, current, centres, norms = np.zeros(1), np.sqrt(cells.masses), [], [0.0]
        for _ in range(degree):
            centres.append(current @ (cells.nodes * current))
            following = (cells.nodes - centres[-1]) * current - norms[-1] * before
            norms.append(float(np.linalg.norm(following)))
            before, current = current, following / norms[-1]
        return cls(np.array(centres), np.array(norms))

    def __call__(self, z: np.ndarray) -> np.ndarray:
        values = [np.zeros_like(z), np.ones_like(z)]
        for centre, before, norm in zip(self.centres, self.norms, self.norms[1:]):
            values.append(((z - centre) * values[-1] - before * values[-2]) / norm)
        return np.array(values[1:])

    @cached_property
    def knots(self) -> tuple[np.ndarray, np.ndarray]:
        """2 * degree points at which to interpolate the sensitivity, and their barycentric weights."""
        jacobi = np.diag(self.centres) + np.diag(self.norms[1:-1], -1)
        zeros = np.concatenate([np.linalg.eigvalsh(jacobi), np.linalg.eigvalsh(jacobi[:-1, :-1])])
        points = np.append(zeros, zeros[0] - np.abs(zeros[1:] - zeros[0]).min(initial=self.norms[1]) / 2)
        return points, 1 / np.prod(points[:, None] - points + np.eye(len(points)), axis=1)


class Region(NamedTuple):
    """Where the sensitivity |root' f|² passes `threshold`."""

    root: np.ndarray
    threshold: float
    ends: np.ndarray  # all finite ends, ascending
    slopes: np.ndarray  # of the sensitivity there

    @property
    def intervals(self) -> np.ndarray:
        return np.concatenate([[-np.inf], self.ends, [np.inf]]).reshape(-1, 2)


def equal_shares(alpha: float, degree: int) -> np.ndarray:
    """The IBOSS-like design as ranges of probability: both tails, and evenly spaced intervals between."""
    starts = np.arange(degree + 1) * (alpha / (degree + 1) + (1 - alpha) / degree)
    return np.column_stack([starts, starts + alpha / (degree + 1)])


class DualProblem:
    """Minimises trace(A M(A)) - log det A, with A held as root root'."""

    def __init__(self, cells: Quadrature, alpha: float, degree: int) -> None:
        self.cells, self.alpha, self.degree = cells, alpha, degree
        self.f = Polynomials.of(cells, degree)
        self._weighted_f = self.f(cells.nodes) * np.sqrt(cells.masses)

    def moments(self, intervals: np.ndarray) -> np.ndarray:
        """The mean of f f' on intervals of mass alpha."""
        return self.cells.gram(intervals, self.f, self._weighted_f) / self.alpha

    def iboss_moments(self) -> np.ndarray:
        intervals = self.cells.quantile(equal_shares(self.alpha, self.degree))
        intervals[0, 0], intervals[-1, -1] = -np.inf, np.inf
        return self.moments(intervals)

    def _above(self, root: np.ndarray, at_knots: np.ndarray, threshold: float) -> Region:
        """The ends are the real zeros of sensitivity - threshold: eigenvalues of its Lagrange companion matrix."""
        points, weights = self.f.knots
        leading = np.sum(root[-1] ** 2) / np.prod(self.f.norms[1:]) ** 2
        zeros = np.linalg.eigvals(np.diag(points) - (weights * (at_knots - threshold) / leading)[:, None])
        slopes = leading * np.abs(np.prod(zeros[:, None] - zeros + np.eye(len(zeros)), axis=1))
        real = np.flatnonzero(zeros.imag == 0)
        real = real[np.argsort(zeros[real].real)]
        return Region(root, threshold, zeros[real].real, slopes[real])

    def region(self, root: np.ndarray) -> Region:
        """S(A), by a search for the threshold that leaves the mass alpha."""
        above = partial(self._above, root, np.sum((root.T @ self.f(self.f.knots[0])) ** 2, axis=0))

        def excess(log_threshold: float) -> float:
            return np.diff(self.cells.cdf(above(np.exp(log_threshold)).intervals)).sum() - self.alpha

        low, high = -1.0, 3.0
        while excess(low) < 0 and low > -300:
            low *= 2
        while excess(high) > 0 and high < 300:
            high *= 2
        return above(np.exp(optimize.brentq(excess, low, high, xtol=1e-15, disp=False)))

    def _gradient(self, region: Region, root: np.ndarray) -> np.ndarray:
        """The objective's derivative by D, where A = root (I + D) root'."""
        relative_root = linalg.solve_triangular(region.root, root, lower=True)
        return root.T @ self.moments(region.intervals) @ root - relative_root.T @ relative_root

    def _step(self, region: Region, gradient: np.ndarray) -> np.ndarray:
        """Newton's step in D. The Hessian is the identity plus a term of low rank, from the intervals' ends."""
        # The mass that crosses each end, per unit of change in the sensitivity.
        crossing = self.cells.pdf(region.ends) / np.maximum(region.slopes, 1e-100) / self.alpha + 1e-300
        at_ends = region.root.T @ self.f(region.ends) * (crossing > 1e-300)
        outer = np.einsum("in,jn->nij", at_ends, at_ends).reshape(len(crossing), -1)
        spread = (outer - crossing @ outer / crossing.sum()) * np.sqrt(crossing)[:, None]
        _, singular_values, axes = np.linalg.svd(spread, full_matrices=False)
        along = axes @ gradient.ravel()
        step = ((along - along / (1 + singular_values**2)) @ axes).reshape(gradient.shape) - gradient
        return (step + step.T) / 2

    def _line_search(self, region: Region, step: np.ndarray, descent: float) -> Region:
        """Bisection on the slope along the step. Where an interval opens, the objective is too flat to compare."""
        short, far = 0.0, None
        length = min(1.0, 0.9 / max(-np.linalg.eigvalsh(step)[0], 1e-9))
        for _ in range(60):
            moved = self.region(region.root @ np.linalg.cholesky(np.eye(len(step)) + length * step))
            slope = np.sum(self._gradient(moved, region.root) * step)
            if abs(slope) <= 0.3 * descent or (slope < 0 and far is None):
                break
            short, far = (length, far) if slope < 0 else (short, length)
            length = (short + far) / 2  # type: ignore[operator]
        return moved

    def solve(self) -> Region:
        try:
            region = best = self.region(np.linalg.cholesky(np.linalg.inv(self.iboss_moments())))
            least, stalled = np.inf, 0
            for _ in range(300):
                gradient = self._gradient(region, region.root)
                error, stalled = float(np.linalg.norm(gradient)), stalled + 1
                if error < least:
                    best, least, stalled = region, error, stalled * (error > least / 2)
                if least < 1e-9 or (least < 1e-4 and stalled > 3) or stalled > 60:
                    break
                step = self._step(region, gradient)
                region = self._line_search(region, step, -np.sum(gradient * step))
        except (np.linalg.LinAlgError, ValueError):
            least = np.inf
        # The log determinant is within about least² / 2 of the best.
        if not least < 2e-3:
            raise FitError(
                f"With alpha={self.alpha:g} and degree={self.degree}, this distribution's design is beyond "
                "floating-point precision. Lower the degree, or raise alpha."
            )
        return best
