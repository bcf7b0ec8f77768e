"""The design for a polynomial in one covariate."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ssppy.designs.density import Quadrature, StandardDistribution
from ssppy.designs.equivalence import DualProblem, Polynomials
from ssppy.designs.optimal_design import OptimalDesign, plot_grid
from ssppy.records import record


@record("polynomial design")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PolynomialDesign(OptimalDesign):
    """The sensitivity is |`root`' `polynomials`(z)|², for z = (x - `centre`) / `spread`."""

    centre: float
    spread: float
    polynomials: Polynomials
    root: np.ndarray
    efficiencies: dict[str, float]

    def _efficiency(self, design: str) -> float:
        return self.efficiencies[design]

    def _position(self, x: Any) -> np.ndarray:
        return np.asarray(x, float)

    def _sensitivity_at(self, position: np.ndarray) -> np.ndarray:
        z = (position.ravel() - self.centre) / self.spread
        return np.sum((self.root.T @ self.polynomials(z)) ** 2, axis=0).reshape(position.shape)


def polynomial_design(distribution: Any, alpha: float, degree: int, call: str) -> PolynomialDesign:
    standard, powers = StandardDistribution.of(distribution), np.arange(degree + 1)
    cells = Quadrature.of(standard, 2 * degree, tolerance=float(np.clip(1e-5 * alpha, 1e-9, 2e-8)))
    problem = DualProblem(cells, alpha, degree)
    region = problem.solve()
    masses = np.diff(cells.cdf(region.intervals))[:, 0]
    ends = np.clip(standard.to_x(region.intervals), *standard.support)
    in_support = (masses > 0) | (np.isinf(ends).any(axis=1) & (ends[:, 0] < ends[:, 1]))
    ends, names = ends[in_support], ["Intercept", "x", *(f"x^{power}" for power in powers[2:])]
    information = cells.gram(region.intervals, lambda z: standard.to_x(z) ** powers[:, None])
    best = np.linalg.slogdet(problem.moments(region.intervals))[1]
    # The polynomials are orthonormal, so uniform sampling has determinant 1.
    log_determinants = {"iboss": np.linalg.slogdet(problem.iboss_moments())[1], "uniform": 0.0}
    bulk, farthest = (standard.to_x(cells.quantile([tail, 1 - tail])) for tail in (0.002, 1e-9))
    x = plot_grid(np.append(bulk, np.clip(ends[np.isfinite(ends)], *farthest)), standard.support)
    return PolynomialDesign(
        model_call=call,
        alpha=alpha,
        degree=degree,
        threshold=float(region.threshold),
        information=pd.DataFrame(information, names, names),
        intervals=[(float(low), float(high)) for low, high in ends],
        masses=masses[in_support].tolist(),
        efficiencies={k: min(1.0, float(np.exp((v - best) / len(powers)))) for k, v in log_determinants.items()},
        density=np.array([x, standard.pdf(standard.to_z(x)) / standard.spread]),
        centre=standard.centre,
        spread=standard.spread,
        polynomials=problem.f,
        root=region.root,
    )
