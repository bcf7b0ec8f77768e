"""Quadrature for a continuous SciPy distribution, so that its moments over intervals are quick sums."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from ssppy.errors import SsppyError

_GAUSS = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)
_CELLS = 128  # in a panel
_PANEL = 0.1  # a panel's width in asinh(z), so that a heavy tail takes few
_MOST_PANELS = 4000


@dataclass(frozen=True)
class StandardDistribution:
    """The distribution of z = (x - centre) / spread, from a frozen SciPy distribution or one of its newer objects."""

    distribution: Any
    centre: float  # the median
    spread: float  # half the interquartile range
    support: tuple[float, float]  # of x

    @classmethod
    def of(cls, distribution: Any) -> "StandardDistribution":
        if isinstance(distribution, stats.rv_continuous) and not distribution.numargs:
            distribution = distribution()
        inverse = getattr(distribution, "ppf", None) or getattr(distribution, "icdf", None)
        unfrozen = isinstance(distribution, type | stats.rv_continuous)
        if inverse is None or unfrozen or not hasattr(distribution, "pdf"):
            raise SsppyError(
                "distribution must be a continuous SciPy distribution with its parameters set, such as "
                f"scipy.stats.t(5), scipy.stats.Normal(), or a multivariate_normal or multivariate_t, "
                f"not {distribution!r}."
            )
        low, centre, high = quartiles = [inverse(share) for share in (0.25, 0.5, 0.75)]
        if np.shape(quartiles) != (3,) or not np.isfinite(quartiles).all():
            raise SsppyError("distribution must be one distribution of one variable, with valid parameters.")
        if (hasattr(distribution, "pmf") and distribution.pmf(centre) > 0) or not high > low:
            raise SsppyError("distribution must be continuous. For discrete values, use ssp_lm on the rows.")
        start, end = distribution.support()
        return cls(distribution, float(centre), float(high - low) / 2, (float(start), float(end)))

    def to_x(self, z: Any) -> Any:
        return self.centre + self.spread * z

    def to_z(self, x: Any) -> Any:
        return (x - self.centre) / self.spread

    def pdf(self, z: np.ndarray) -> np.ndarray:
        return np.nan_to_num(self.distribution.pdf(self.to_x(z)) * self.spread, posinf=0)

    def cdf(self, z: np.ndarray) -> np.ndarray:
        return self.distribution.cdf(self.to_x(z))

    def tail_cutoff(self, side: int, power: int) -> tuple[float, float]:
        """The z, on the `side` -1 or 1, beyond which the moment of order `power` gains nothing.

        Where floating point ends first, the second value is a point mass there with the same moment as the rest of
        the tail, taken to fall as a power of z.
        """
        end, limit = side * self.to_z(self.support[side > 0]), 550 / (power + 1)
        z, peak, before, beyond = 1.0, 0.0, np.inf, 1.0
        for z in np.exp(np.arange(1, limit)):
            if z >= end:
                return side * end, 0.0
            integrand = z ** (power + 1) * float(self.pdf(np.array(side * z)))
            peak = max(peak, integrand, 1e-3)
            if not integrand and 1e-8 * peak < before < 1e-200 * z ** (power + 1):
                decay = 0.0  # the density underflows where the moment still needs it
                break
            # A mixture can have a gap, and then more mass.
            beyond = min(beyond, abs(self.cdf(np.array(side * z)) - (side > 0)))
            if integrand < 1e-15 * peak and beyond < 1e-7:
                return side * z, 0.0
            decay, before = np.log(before / integrand) if integrand and before else np.inf, integrand
        if decay < 1e-6:
            raise SsppyError(
                f"A polynomial of degree {power // 2} needs moments up to order {power}, and this "
                "distribution's tails are too heavy: they are infinite, or beyond floating point. Lower the "
                "degree, or use ssp_lm on the rows."
            )
        return side * z, before / z**power / decay


@dataclass(frozen=True)
class Quadrature:
    """Two Gauss-Legendre nodes in each cell. Within a cell that an interval cuts, the density counts as flat."""

    edges: np.ndarray
    nodes: np.ndarray
    masses: np.ndarray  # of the nodes
    below: np.ndarray  # the mass below each edge

    @classmethod
    def of(cls, standard: StandardDistribution, power: int, tolerance: float) -> "Quadrature":
        """Exact enough for moments up to `power`, and for masses to within `tolerance`."""
        (start, first), (end, last) = standard.tail_cutoff(-1, power), standard.tail_cutoff(1, power)
        inner = np.sinh(_PANEL * np.arange(np.arcsinh(start) // _PANEL, np.arcsinh(end) // _PANEL + 1))
        cuts = np.concatenate([[start], inner[(inner > start + 1e-9) & (inner < end - 1e-9)], [end]])
        # A cdf that SciPy finds by integration can fall back far out in a tail, so it is made monotone.
        below = standard.cdf(cuts)
        below[cuts > 0] = np.fmax.accumulate(below[cuts > 0])
        below[cuts < 0] = np.fmin.accumulate(below[cuts < 0][::-1])[::-1]
        parts: list[tuple[np.ndarray, np.ndarray]] = []
        panels = np.column_stack([cuts[:-1], cuts[1:], below[:-1], below[1:]])
        for depth in range(60):
            edges = np.linspace(panels[:, 0], panels[:, 1], _CELLS + 1, axis=1)
            widths = np.diff(edges)[..., None]
            masses = standard.pdf(edges[:, :-1, None] + widths * _GAUSS) * widths / 2
            exact, total = panels[:, 3] - panels[:, 2], masses.sum(axis=(1, 2))
            missed = np.abs(exact - total) > tolerance
            to_split = missed | (np.abs(np.diff(masses)).max(axis=(1, 2)) > tolerance)
            to_split &= widths[:, 0, 0] > 1e-14 * (np.abs(edges[:, 0]) + abs(standard.centre) / standard.spread)
            to_split &= depth < 59 and sum(len(part[0]) for part in parts) + len(panels) < _MOST_PANELS
            # At a pole of the density, only the distribution function knows the mass.
            at_pole = missed & (depth > 10)
            masses[at_pole] = np.maximum(exact[at_pole], 0)[:, None, None] / (2 * _CELLS)
            parts.append((edges[~to_split, :-1], masses[~to_split]))
            if not to_split.any():
                break
            left, right = panels[to_split], panels[to_split]
            left[:, 1] = right[:, 0] = left[:, :2].mean(axis=1)
            left[:, 3] = right[:, 2] = np.clip(standard.cdf(left[:, 1]), left[:, 2], left[:, 3])
            panels = np.vstack([left, right])
        starts, masses = map(np.concatenate, zip(*parts))
        order = np.argsort(starts[:, 0])
        edges, masses = np.append(starts[order], end), masses[order].reshape(-1, 2)
        masses[0, 0] += first
        masses[-1, -1] += last
        masses /= masses.sum()
        nodes = edges[:-1, None] + np.diff(edges)[:, None] * _GAUSS
        return cls(edges, nodes.ravel(), masses.ravel(), np.append(0, np.cumsum(masses.sum(axis=1))))

    def cdf(self, z: np.ndarray) -> np.ndarray:
        return np.interp(z, self.edges, self.below)

    def quantile(self, share: Any) -> np.ndarray:
        return np.interp(share, self.below, self.edges)

    def pdf(self, z: np.ndarray) -> np.ndarray:
        cell = np.clip(np.searchsorted(self.edges, z) - 1, 0, len(self.edges) - 2)
        mass, width = self.masses.reshape(-1, 2)[cell].sum(axis=1), self.edges[cell + 1] - self.edges[cell]
        return np.where((z > self.edges[0]) & (z < self.edges[-1]), mass / np.maximum(width, 1e-300), 0)

    def gram(
        self, intervals: np.ndarray, f: Callable[[np.ndarray], np.ndarray], weighted_f: np.ndarray | None = None
    ) -> np.ndarray:
        """The integral of f f' over the intervals. `weighted_f` is f at the nodes times sqrt(masses)."""
        weighted_f = f(self.nodes) * np.sqrt(self.masses) if weighted_f is None else weighted_f
        total, cut = np.zeros((len(weighted_f),) * 2), []
        for low, high in np.clip(intervals, self.edges[0], self.edges[-1]):
            first, last = np.searchsorted(self.edges, low), np.searchsorted(self.edges, high, "right") - 1
            whole = weighted_f[:, 2 * first : 2 * max(first, last)]
            total += whole @ whole.T
            cut += [(low, high)] if first > last else [(low, self.edges[first]), (self.edges[last], high)]
        ends = np.reshape(cut, (-1, 2))
        masses = np.repeat(self.pdf(ends.mean(axis=1)) * np.diff(ends)[:, 0] / 2, 2)
        parts = f((ends[:, :1] + np.diff(ends) * _GAUSS).ravel()) * np.sqrt(masses)
        return total + parts @ parts.T
