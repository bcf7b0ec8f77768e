"""Poisson regression whose mean is the predictor or its square, with the predictor above a bound on every row."""

from dataclasses import dataclass, field

import numpy as np

from ssppy.formula.dataset import Dataset
from ssppy.inference.solver import Solver
from ssppy.likelihoods.glm import Tweedie
from ssppy.likelihoods.links import PowerLink
from ssppy.likelihoods.model import Response
from ssppy.records import NEVER_STORED, record
from ssppy.solvers.maximum import Search, null_start
from ssppy.solvers.rows import AllRows, Sample


@record("root poisson")
@dataclass(frozen=True)
class RootPoisson(Tweedie):
    bound: float

    classes = (0,)

    @classmethod
    def of(cls, exponent: float, bound: float) -> "RootPoisson":
        """The mean is the predictor to the power `exponent`."""
        return cls("poisson", PowerLink(1 / exponent), 1.0, bound)

    @property
    def bounds(self) -> tuple[float, float]:
        return self.bound, np.inf

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return super().mean(np.maximum(eta, 0))

    def null_predictor(self, response: Response) -> np.ndarray:
        return super().null_predictor(response) + self.bound


@record("bounded solver")
@dataclass(frozen=True)
class BoundedSolver(Solver):
    """Its fits hold the bound on the sample and, if it is given `everywhere`, on all those rows too."""

    everywhere: Dataset | None = field(default=None, metadata=NEVER_STORED)

    def fit(self, sample: Sample, start: np.ndarray | None = None) -> np.ndarray:
        search = Search(self.model, sample, sample)
        coef, bounds = search.maximum(null_start(self.model, sample) if start is None else start).coef, search.bounds
        assert bounds
        while self.everywhere and bounds.add_from(AllRows(self.everywhere, sample.basis, self.model), coef, 0.0):
            coef = search.maximum(bounds.inside(coef)).coef
        return coef

    def tilted(self, sample: Sample, start: np.ndarray, tilt: np.ndarray) -> np.ndarray:
        """A cheap step could break the bound on a row outside the sample, so none is taken."""
        return start
