"""The models that have coresets: each one's likelihood, its loss with the constants, and its complexity."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special

from ssppy.coresets.lq import Lq, LqSolver
from ssppy.coresets.root_poisson import BoundedSolver, RootPoisson
from ssppy.inference.linear import LinearSolver
from ssppy.inference.quantile import QuantileSolver
from ssppy.inference.solver import Solver
from ssppy.likelihoods.families import glm_for
from ssppy.likelihoods.model import Model, Response
from ssppy.likelihoods.quantile import Quantile
from ssppy.records import record
from ssppy.solvers.rows import Sample


@record("complexity")
class Complexity(NamedTuple):
    """The figure that a coreset's guaranteed size grows with. `kind` is "estimate" or "upper bound"."""

    name: str
    value: float
    kind: str


@dataclass(frozen=True)
class CoresetLoss:
    power: float

    def likelihood(self) -> tuple[Model, type[Solver]]:
        raise NotImplementedError

    def losses(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def loss(self, eta: np.ndarray, observed: Response) -> float:
        with np.errstate(all="ignore"):
            return float(observed.weighted(self.losses(eta, observed.y)).sum())

    def complexity(self, sample: Sample) -> Complexity:
        raise NotImplementedError


@record("power loss")
class PowerLoss(CoresetLoss):
    def likelihood(self) -> tuple[Model, type[Solver]]:
        if self.power == 2:
            return glm_for("gaussian"), LinearSolver
        return (Quantile(0.5), QuantileSolver) if self.power == 1 else (Lq(self.power), LqSolver)

    def losses(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.abs(y - eta) ** self.power

    def complexity(self, sample: Sample) -> Complexity:
        return Complexity("total sensitivity", len(sample.basis) + 1.0, "upper bound")


@record("logistic loss")
class Logistic(CoresetLoss):
    def likelihood(self) -> tuple[Model, type[Solver]]:
        return glm_for("binomial"), Solver

    def losses(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, eta) - y * eta

    def complexity(self, sample: Sample) -> Complexity:
        """The largest ratio of the positive to the negative part of the signed predictors."""
        x, y = _columns(sample), sample.observed.y
        signed, weights = sparse.hstack([x, -x]), np.concatenate([y, 1 - y]) * np.tile(sample.weights, 2)
        least = _reach(signed, -signed @ weights, np.outer(weights, [0, 1]))
        return Complexity("mu", 1 + 1 / least if least > 1e-9 else np.inf, "estimate")


@record("poisson loss")
@dataclass(frozen=True)
class Poisson(CoresetLoss):
    bound: float

    def likelihood(self) -> tuple[Model, type[Solver]]:
        return RootPoisson.of(self.power, self.bound), BoundedSolver

    def losses(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        losses = eta**self.power - self.power * special.xlogy(y, eta) + special.gammaln(y + 1)
        return np.where(eta < 0, np.inf, losses)

    def complexity(self, sample: Sample) -> Complexity:
        """The largest ratio of the sum of |x'b|^p to the sum of |x'b - y^(1/p)|^p."""
        weights, roots = sample.weights, sample.observed.y ** (1 / self.power)
        if self.power == 2:
            fitted = sample.block.times(np.linalg.solve(sample.gram, sample.block.transposed_times(weights * roots)))
            least = weights @ (roots - fitted) ** 2 / max(weights @ roots**2, 1e-300)
        else:
            x = _columns(sample)
            least = _reach(sparse.vstack([x, roots[None]]), np.append(x @ weights, 0), np.outer(weights, [-1, 1]))
        return Complexity("rho", float(1 / least) if least > 1e-12 else np.inf, "estimate")


def _columns(sample: Sample) -> sparse.csr_array:
    """X transposed, with its numeric columns standardised and its dummies left sparse."""
    design, block = sample.basis.design, sample.block
    rows = [sparse.csr_array(block.dense)]
    for (codes, by), lookup in zip(block.cells, design.lookups):
        entries = np.ones(len(codes)) if by is None else by, (codes, np.arange(len(codes)))
        rows.append(sparse.csr_array(entries, shape=(lookup.size, len(codes))))
    x = sparse.csr_array(design.expansion()[:, sample.basis.columns].T) @ sparse.vstack(rows)
    return sparse.csr_array(x.multiply(1 / np.maximum(abs(x).max(axis=1).toarray().reshape(-1, 1), 1e-300)))


def _reach(columns: sparse.csr_array, direction: np.ndarray, bounds: np.ndarray) -> float:
    """The largest t with columns @ u = t * direction for some u within `bounds`: the dual of both ratios."""
    unit = np.abs(bounds).mean()
    solved = optimize.linprog(
        np.append(np.zeros(len(bounds)), -1),
        A_eq=sparse.hstack([columns, -direction[:, None] / unit]),
        b_eq=np.zeros(len(direction)),
        bounds=np.vstack([bounds / unit, [0, 1e9]]),
    )
    return float(solved.x[-1]) if solved.success else np.nan
